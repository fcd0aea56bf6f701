"""Which signing key a store accepts, and how it goes on when that key is lost."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cutscore.audit.seals import Signer, load_signer, read_public_keys
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import is_ending
from cutscore_schemas.stored.log import StoredLog, decode, head_after
from cutscore_schemas.stored.seal import key_id
from cutscore_workers.signing import keyring
from cutscore_workers.store.commands import READ_BATCH
from cutscore_workers.store.index import Search
from cutscore_workers.store.store import Store
from cutscore_workers.store.tags import TagKeys


def is_stores_key(store: Store, path: Path) -> bool:
    """Tell whether `store_signer` would take the key that is at `path`."""
    latest = _latest_keys(store)
    return _continues(path, latest) and not _is_replaced(store, path) if latest else path.exists()


def store_signer(store: Store, path: Path, *, may_make: bool = False) -> Signer:
    """Load the key at `path`, if it is the store's own or has been rotated from it.

    A store that has never had a key takes any, and with `may_make` a new one. A key from before a
    rotation is refused, since it cannot serve or vouch for the sessions that have followed.
    """
    latest = _latest_keys(store)
    if latest and not is_stores_key(store, path):
        fault = "is not this store's key" if path.exists() else "no signing key is here"
        if _is_replaced(store, path):
            fault = "holds a key that has since been replaced"
        raise CutscoreError(
            f"{path}: {fault}. The store's sessions are sealed with key {', '.join(_ids(latest))}. "
            f"Restore that file and {keyring.public_path(path).name} from a backup that has it, or "
            "name it with --key. If it is lost for good, run `cutscore key replace`"
        )
    signer = keyring.ensure_signer(path) if may_make else load_signer(path)
    store.signers.add(signer.public_key, replacing=keyring.tag_secrets(path))
    return signer


def signer_beside_workers(store: Store, path: Path) -> Signer:
    """Do as `store_signer` does for a command, unless no live worker could read what it seals."""
    if is_stores_key(store, path) and (known := store.signers.registered()):
        is_new = load_signer(path).public_key not in known
        if is_new and store.live_queue.workers():
            raise CutscoreError(
                f"{path}: has been rotated, and the service still runs with the key before. "
                "Restart `serve` and every live worker first"
            )
    return store_signer(store, path)


def replace_lost_key(
    store: Store, path: Path, brought: Sequence[Path], note: str | None
) -> tuple[Signer, list[str]]:
    """Give the store the key at `path`, or a new one. Also name the earlier keys that it trusts.

    Those are the public keys brought, or else those beside the key if the lost one is among them,
    or else those in the store.
    """
    known = store.signers.registered() | set(store.signers.in_seals())
    if not known or is_stores_key(store, path):
        raise CutscoreError(f"{path}: the store has lost no key; `cutscore key rotate` changes one")
    earlier = [key for file in brought for key in read_public_keys(file)]
    beside = known.intersection(keyring.own_public_keys(path))
    earlier = earlier or sorted(beside if beside & _latest_keys(store) else known)
    for public_key in earlier:
        keyring.remember(path, public_key)
    # A key that was replaced may have leaked, so it never signs again.
    signer = keyring.rotate(path) if _is_replaced(store, path) else keyring.ensure_signer(path)
    store.removals.record("key-loss", None, keys=_ids(known), new_key=signer.id, note=note)
    store.signers.add(signer.public_key, replacing=known)
    return signer, _ids(earlier)


def _latest_keys(store: Store) -> frozenset[bytes]:
    known = store.signers.registered() or frozenset(store.signers.in_seals())
    return known - store.signers.replaced() or known


def _is_replaced(store: Store, path: Path) -> bool:
    return path.exists() and load_signer(path).public_key in store.signers.replaced()


def _continues(path: Path, known: Iterable[bytes]) -> bool:
    """Tell whether the key is a known one, or was rotated from one.

    The key's own file names the keys before it. Rotations by 0.1.0 show only in the public file.
    """
    if not path.exists():
        return False
    current, listed = load_signer(path).public_key, keyring.listed_public_keys(path)
    lineage = {*keyring.tag_secrets(path), *(listed if current in listed else ())}
    return not lineage.isdisjoint(known)


def _ids(public_keys: Iterable[bytes]) -> list[str]:
    return sorted(map(key_id, public_keys))


def take_over_logs(store: Store, key: Path, note: str | None) -> list[str]:
    """Tag every open log as it stands, whoever wrote it, and list those that needed it."""
    tag_keys, taken = keyring.tag_keys(key), list[str]()
    if count := sum(1 for _ in untagged(store, tag_keys)):
        store.removals.record("take-over", count, note=note)
    for logs in batched(untagged(store, tag_keys), READ_BATCH):
        store.tags.put((log, tag_keys.tag(log.session, head_after(log.records))) for log in logs)
        taken += (log.session for log in logs)
    store.tags.note_use()
    return taken


def untagged(store: Store, tag_keys: TagKeys) -> Iterator[StoredLog]:
    """Yield the open logs that lack a true tag, except those whose chain is broken."""
    for batch in batched(store.catalog.sessions(Search(status="open")), READ_BATCH):
        for log, tag in store.events.read_as_held(batch):
            if log.records and not tag_keys.is_true(log.session, head_after(log.records), tag):
                with suppress(CutscoreError):
                    if not is_ending([*decode(log.records)][-1]):
                        yield log
