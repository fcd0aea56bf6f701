"""The work of the auditing workers: a store's sessions, and the engine's shards that need no store.

A shard hands back each session's finding and transcript, so no result depends on who made it. The
process that waits reads the references, since `erase` cannot reach a shard's result.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgpack
import msgspec

from cutscore.audit.seals import Trust
from cutscore.records.exports import SHARD_SESSIONS, ShardRunner
from cutscore.records.transcripts import (
    BATCH_SESSIONS,
    Audited,
    Keep,
    Transcript,
    auditing,
    started_of,
)
from cutscore.studies.shards import usable_cores
from cutscore_schemas.batches import batched, in_step
from cutscore_workers.opening import open_store
from cutscore_workers.processes.supervisor import supervise_shard_workers
from cutscore_workers.shards.runs import StreamedJob
from cutscore_workers.store.store import Store

LARGE_STORE_SESSIONS = 5000
SESSIONS_PER_WORKER = 2500  # or it would take longer to start than to audit them


@contextmanager
def audit_workers(store: Store, workers: int | None) -> Iterator[bool]:
    """Start the workers asked for, or those that a large store needs. Yield whether to shard."""
    sessions = store.index.count()
    is_large = workers is None and sessions >= LARGE_STORE_SESSIONS
    if is_large and not store.audit_queue.workers() and usable_cores() > 1:
        workers = min(usable_cores(), sessions // SESSIONS_PER_WORKER)
    with supervise_shard_workers(store.url, workers or 0, audits=True):
        yield is_large or bool(workers)


def audit_here(
    store: Store, sessions: Iterable[str], trust: Trust, keep: Keep
) -> Generator[Audited, None, None]:
    """Yield each session's finding and transcript, auditing them in this process."""
    for logs in batched(store.events.read(sessions), BATCH_SESSIONS):
        yield from in_step(auditing(log, store.designs.get, trust, keep) for log in logs)


def audit_in_shards(
    store: Store, sessions: Iterable[str], trust: Trust, keep: Keep
) -> Generator[Audited, None, None]:
    """Yield what `audit_here` would, in the same order, with the help of the workers."""
    shards = ((some, trust.packed(some), keep) for some in batched(sessions, SHARD_SESSIONS))
    for packed in AUDIT.map(store, shards):
        results = list(map(Audited.unpacked, msgpack.unpackb(packed)))
        passed = [each.transcript.session for each in results if each.transcript]
        firsts = iter(store.catalog.first_records(passed))
        for each in results:
            if (transcript := each.transcript) is None:
                yield each
            elif sha256(first := next(firsts)).digest() == transcript.first_record:
                reference = started_of(first).reference
                named = transcript._replace(reference=reference, first_record=first)
                yield Audited(each.finding, named)
            else:  # it has changed or left since the shard read it
                yield from audit_here(store, [transcript.session], trust, keep)


def _shard(store: Store, sessions: list[str], trust: Sequence[Any], keep: int) -> bytes:
    audited = audit_here(store, sessions, msgspec.convert(trust, Trust), Keep(keep))
    packed: bytes = msgpack.packb([(found, it and _unnamed(it)) for found, it, *_ in audited])
    return packed


def _unnamed(transcript: Transcript) -> Transcript:
    """Drop the reference, and put a hash in place of the first event, which holds it too."""
    digest = sha256(transcript.first_record).digest()
    return transcript._replace(reference=None, first_record=digest)


AUDIT = StreamedJob("audit", _shard)


def as_job(function: Callable[..., bytes]) -> StreamedJob:
    """Make a job of a function of the engine, which reads nothing from the store."""
    return StreamedJob(function.__name__, lambda _, *shard: function(*shard))


@contextmanager
def runner_for_exports(workers: int | None) -> Iterator[ShardRunner | None]:
    """Start so many workers on a temporary store, as a study does, or yield None for none.

    No other store will do. Its workers may be on other machines, and its files would keep
    references that `erase` cannot reach.
    """
    if not workers:
        yield None
        return
    with (
        TemporaryDirectory(prefix="cutscore-") as folder,
        open_store(Path(folder), None, create=True) as store,
        supervise_shard_workers(store.url, workers, audits=True, exports=True),
        ExitStack() as passes,  # closing one takes back any of its shards that still waits
    ):
        yield lambda work, shards: passes.enter_context(closing(as_job(work).map(store, shards)))
