"""Back up a local store while it runs, and see to what must follow a restore."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from cutscore.files.disk import sync
from cutscore.wording import timestamp
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.clock import now_ms
from cutscore_workers.opening import OpenedStore
from cutscore_workers.signing.keyring import key_path, public_path, tag_keys
from cutscore_workers.store.tombstones import ORIGIN, apply_tombstones, leave_tombstones, own_files

TAKEN = "backup-taken"  # holds the time, until the backup is first served


def back_up(store: OpenedStore, key: Path | None, out: Path) -> None:
    """Copy the store and its keys to `out`, which appears only once it is whole and on disk."""
    if out.exists():
        raise CutscoreError(f"{out} already exists; name a new directory")
    server = store.server
    assert server
    out.parent.mkdir(parents=True, exist_ok=True)
    store.removals.note_copy("backup", out)
    with TemporaryDirectory(dir=out.parent.absolute()) as scratch:
        copy = Path(scratch) / "backup"
        copy.mkdir(mode=0o700)
        (copy / TAKEN).write_text(timestamp(now_ms()))
        (copy / ORIGIN).write_bytes(bytes(server.folder.resolve()))
        server.snapshot(copy)
        _copy_keys(key_path(server.folder, key), key_path(copy, None))
        for path in [*copy.rglob("*"), copy]:
            sync(path)
        copy.rename(out)
    sync(out.parent)
    leave_tombstones(store)  # only now, since an erasure may have found no backup here yet


def _copy_keys(key: Path | None, copy: Path | None) -> None:
    assert key and copy
    if not key.exists():
        raise CutscoreError(f"{key}: no signing key is here; name it with --key")
    copy.parent.mkdir()
    shutil.copy(key, copy)
    if public_path(key).exists():
        shutil.copy(public_path(key), public_path(copy))


def take_up_restore(store: OpenedStore, say: Callable[[str], None]) -> None:
    """Note a restore, if a data directory is a backup that is served at last."""
    if store.server and (taken := store.server.folder / TAKEN).exists():
        store.clock.note_restore()
        store.removals.record("restore", None, after=(time := taken.read_text(errors="replace")))
        taken.unlink(missing_ok=True)
        for line in (f"This store is a backup of {time}.", *_steps_left(store)):
            say(line)


def accept_lost_writes(store: OpenedStore, key: Path | None, note: str | None) -> list[str]:
    """Let a store that has gone backwards be used again. Return what to tell the operator.

    Workers go on with the logs that it shortened only once the store's `key` is given, now or in
    a later call. It counts as a restore even if no loss is known, since whatever could have shown
    one may have been put back too.
    """
    store.clock.note_restore()
    loss, cut_to = store.loss_detector.loss(), store.server and store.server.damaged_tail
    rollbacks = store.loss_detector.rollbacks(tag_keys(key)) if key else None
    held, acknowledged = loss.times() if loss else (None, None)
    if loss:
        said = [f"Recorded the loss of the writes from {held or 'the start'} until {acknowledged}."]
    elif cut_to:
        said = ["Recorded the loss of whatever the damaged tail held."]
    elif rollbacks and rollbacks.needs_acceptance():
        said = ["Sessions that lost answers can now go on."]
    else:
        said = []
    action = "loss" if said else "restore"
    store.removals.record(action, None, after=held, until=acknowledged, note=note)
    if loss:
        store.loss_detector.accept(loss)
    if said and rollbacks:
        rollbacks.accept(only_the_loss=not (loss or cut_to))
    elif said:
        said.append("Sessions that lost answers wait until you run this again with --key FILE.")
    return said or ["The store has lost nothing that is known here. Recorded a restore."]


def make_good(store: OpenedStore) -> list[str]:
    """Apply every tombstone within reach. Return what to tell the operator."""
    return apply_tombstones(store) + _steps_left(store)


def _steps_left(store: OpenedStore) -> list[str]:
    return [
        "Repeat the amendments, withdrawals and publications that it lacks, "
        "and make any newer tokens again.",
        f"If there is a later copy of {own_files(store)[0]}, put it there and run `cutscore "
        "accept-loss`. If none is left, repeat the erasures and revocations that it lacks.",
    ]
