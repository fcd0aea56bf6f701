"""Take sessions out of the store: into an archive, or for good. Each removal leaves a record."""

import json
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.seals import Signer
from cutscore.files.disk import durable_file, sha256_of
from cutscore.records.exports import ExportFile
from cutscore.session.continuation import progress_ms
from cutscore.state import State, continuation_id, replay
from cutscore.wording import printable
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import INTERRUPTIONS
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.opening import OpenedStore
from cutscore_workers.retention.exporting import write_export
from cutscore_workers.sources import StoreSource
from cutscore_workers.store.commands import READ_BATCH, Write
from cutscore_workers.store.index import Search
from cutscore_workers.store.removals import Archived, archiving
from cutscore_workers.store.store import Store
from cutscore_workers.store.tombstones import leave_tombstones, remove_traces

READ_ONLY = 0o400
CONTINUABLE_DAYS = 30  # for which a sitting that is owed a result stays in the store


def archive(
    source: StoreSource,
    sessions: Iterator[str],
    path: Path,
    signer: Signer,
    report: Callable[[Finding], None],
    leave: Callable[[str], None] = lambda _: None,
) -> tuple[int, bool]:
    """Export ended sessions, audit the file on disk, and delete those that it verifies.

    Returns how many were moved, and whether that was all of them. The others are reported.
    A session whose sitting is going on, or waiting to be continued, stays and is given to `leave`.
    """
    if path.exists():
        raise CutscoreError(f"{path}: already exists, and an archive never replaces a file")
    store, forged = source.store, list[Finding]()
    with store.replication.confirmed():
        copy = store.removals.note_copy("archive", path)
    with durable_file(path, replace=False, mode=READ_ONLY) as file:
        logs = source.copies(_of_ended_sittings(store, sessions, leave), forged.append)
        count = write_export(file, logs, store.designs, signer)
    written, kept = ExportFile(path, source.trust), set()
    for finding in chain(forged, written.audit()):
        if finding.verdict is not Verdict.VERIFIED:
            report(finding)
            kept.add(finding.session)
    moved = 0
    if None not in kept and (verified_count := count + len(forged) - len(kept)):
        digest = sha256_of(path)
        store.removals.record("archive", verified_count, file=path.name, sha256=digest)
        verified = (log for log in written.logs() if log.session not in kept)
        moved = _move_out(store, verified, path, digest)
    if moved == count:
        store.removals.note_listed(copy)
    return moved, not kept


class Erasure(NamedTuple):
    sessions: int  # that were deleted
    archives: list[str]  # that hold the examinee
    copies: list[str]  # backups, and archives that are unfinished or forgotten, which may
    unreached: list[str]  # where the store's own files may still hold them, and what to do
    untold: list[str]  # where no tombstones could be left, and what to do


def erase(store: OpenedStore, reference: str, note: str | None = None) -> Erasure:
    """Delete an examinee's sessions, have the servers rewrite their files, and say what remains.

    All that archiving kept of them goes too, except that their ids were used.
    """
    if not reference or reference in (note or ""):
        raise CutscoreError("give a reference, and keep it out of the note, which stays on record")
    term, strays = store.replication.term(), store.server.stray_files() if store.server else []
    sessions = {
        *store.catalog.sessions(Search(reference=reference)),
        *store.catalog.started_for(reference),
    }
    if sessions or store.retired.knows(reference):
        archived = (found.session for found in store.retired.archived_for(reference))
        hashes = sorted(sha256(session.encode()).hexdigest() for session in {*sessions, *archived})
        store.removals.record("erase", len(sessions), session_hashes=hashes, note=note)
        store.removals.delete(sessions)
    # Only now, since whatever has read a log before its deletion was noted before that.
    copies = [*store.removals.copies(), *_forgotten_copies(store)]
    store.retired.forget(reference)
    # An amendment may have brought one back from its archive meanwhile. None can from now on.
    store.removals.delete(
        [*filter(store.retired.has, store.catalog.sessions(Search(reference=reference)))]
    )
    untold = leave_tombstones(store)
    store.audit_queue.wait_for_running()  # whose results may hold what was just deleted
    archives = store.retired.archives_of_forgotten(reference)
    # Even with nothing left to delete, since an earlier attempt may have stopped at this point.
    unreached = remove_traces(store)
    unreached += (
        f"{path}, which the store does not need. Delete it" for path in strays if path.exists()
    )
    store.replication.require_term(term)
    if not unreached:
        store.retired.note_erased(reference)
    copies = [copy for copy in copies if copy not in archives]
    return Erasure(len(sessions), archives, copies, unreached, untold)


def _forgotten_copies(store: Store) -> Iterator[str]:
    """Describe the files whose notes went with the writes that a restore or a loss took back."""
    for removal in map(json.loads, store.removals.read()):
        if removal["action"] in ("restore", "loss"):
            since = f"after {removal['after']} and " if removal.get("after") else ""
            until = f"before the {removal['action']} of {removal['time']}"
            yield f"any archive or backup made {since}{until}"


def _of_ended_sittings(
    store: Store, sessions: Iterable[str], leave: Callable[[str], None]
) -> Iterator[str]:
    """Yield the ended sessions whose sitting is neither going on nor waiting to be continued."""
    since_ms = store.clock.heartbeats().time_ms - CONTINUABLE_DAYS * 86_400_000

    def is_under_way(log: StoredLog, is_continued: bool) -> bool:
        if not is_continued:
            return _awaits_continuation(log, since_ms)
        (later,) = store.events.read([continuation_id(log.session)])
        (is_continued,) = store.catalog.exist([continuation_id(later.session)])
        return bool(later.records) and (later.seal is None or is_under_way(later, is_continued))

    for batch in batched(sessions, READ_BATCH):
        are_continued = store.catalog.exist(map(continuation_id, batch))
        for log, is_continued in zip(store.events.read(batch), are_continued, strict=True):
            if is_under_way(log, is_continued):
                leave(log.session)
            else:
                yield log.session


def _awaits_continuation(log: StoredLog, since_ms: int) -> bool:
    """Say whether a time-out, a fault or an amendment has lately left a session with no result."""
    try:
        state = replay(decode(all_records(log)))
    except CutscoreError:
        return False  # the archive's audit reports it
    ending, amendments = state.outcome, state.amendments
    if not ending or ending.label is not None or ending.reason not in INTERRUPTIONS:
        return False
    is_unchosen = ending.reason == "time-limit" or state.clock.is_interrupted or bool(amendments)
    return is_unchosen and (amendments[-1] if amendments else state.clock).time_ms > since_ms


def _move_out(store: Store, logs: Iterable[StoredLog], path: Path, digest: str) -> int:
    """Delete archived logs, and count them.

    A continuation goes only after the log before it, which would otherwise pass for the sitting.
    """
    moved, continuations = 0, []
    for batch in batched(logs, READ_BATCH):
        leaving: dict[str, list[Write]] = {}
        for log in batch:
            state = replay(decode(log.records))
            writes = leaving_for(state, path, digest)
            if earlier := state.earlier_sessions:
                continuations.append((earlier, log.session, writes, log.seal))
            else:
                leaving[log.session] = writes
        moved += store.removals.delete(leaving, leaving, {log.session: log.seal for log in batch})
    for earlier, session, writes, seal in sorted(continuations, key=lambda found: len(found[0])):
        if not any(store.catalog.exist(earlier)):
            moved += store.removals.delete([session], {session: writes}, {session: seal})
    return moved


def leaving_for(state: State, path: Path, digest: str) -> list[Write]:
    """List the writes that note which archive holds a session, and what its examinee has seen."""
    started = state.started
    assert started
    file = printable(path.name), bytes.fromhex(digest)
    archived = Archived(started.session, started.time_ms, *file, progress_ms(state))
    return archiving(archived, started.reference, state.items)
