"""Rebuild the store's indexes, deadlines, usage counts and feed from the logs."""

from collections import Counter

from cutscore.compiler.admission import is_at_full_cap
from cutscore.state import continuation_id, replay
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.live.timekeeping import due_ms
from cutscore_workers.store.commands import READ_BATCH, Write
from cutscore_workers.store.events import Append
from cutscore_workers.store.index import Search
from cutscore_workers.store.packing import unpack
from cutscore_workers.store.store import Store
from cutscore_workers.store.usage import counting_end, counting_start


def reindex(store: Store) -> int:
    """Index and count every readable log, and say how many. Safe while sessions are delivered."""
    indexed, counts = 0, Counter[Write]()
    sessions = set(store.catalog.scan())
    for batch in batched(sessions, READ_BATCH):
        while batch:  # again for any that grew meanwhile
            held = store.events.read_as_held(batch)
            listings = [append for log, _ in held if (append := _describe(store, log))]
            batch = []
            for append, done in zip(listings, store.events.append(listings), strict=True):
                session, design = append.started.session, append.started.design
                indexed += done
                if not done:
                    batch.append(session)
                elif continuation_id(session) not in sessions:  # which is counted in its place
                    counts.update(counting_start(design, append.is_at_full_cap))
                    last = (append.last, *append.amendments)[-1]
                    counts.update(counting_end(design, last, append.items, append.sets))
    store.usage.make_up(counts)
    complete_feed(store)
    return indexed


def complete_feed(store: Store) -> None:
    """Add to the feed, in order, the endings that it lacks, as those of releases without one."""
    lacking, length = store.feed.lacking(store.catalog.sessions(Search(status="ended")))
    endings = sorted(zip(store.catalog.last_times_ms(ids := sorted(lacking)), ids, strict=True))
    store.feed.catch_up((session for _, session in endings), length)


def _describe(store: Store, log: StoredLog) -> Append | None:
    """Make an append that adds no record. None for a log that audit will have to report."""
    try:
        events = list(decode(all_records(log._replace(records=unpack(log.records)))))
        state = replay(events)
    except NewerReleaseError:
        raise
    except CutscoreError:
        return None
    if not state.started or state.started.session != log.session:
        return None
    due = due_ms(design := store.designs.get(state.started.design), state)
    last = events[-1 - len(state.amendments)]
    append = Append(state.started, log.records[-1], [], last, log.seal, state.items, due)
    return append._replace(
        sets=state.sets,
        amendments=state.amendments,
        is_paused=bool(state.pauses),
        is_at_full_cap=is_at_full_cap(design, state.started.admission),
    )
