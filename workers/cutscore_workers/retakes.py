"""An examinee's other sittings, which bear on a start, a continuation and an amendment."""

from collections.abc import Iterator
from itertools import islice

from cutscore.design.design import Design
from cutscore.session.continuation import is_replaced, progress_ms
from cutscore.state import State, continuation_id, replay
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.stored.log import BrokenLogError, decode
from cutscore_workers.store.index import Search
from cutscore_workers.store.store import Store

MAX_EARLIER_SESSIONS = 200  # of one reference, which other sessions wait for a worker to read


def seen_by(store: Store, reference: str) -> set[str]:
    """Find every item that an examinee has been given, on any design."""
    seen = {item for state in _states_of(store, reference, "exclude_seen") for item in state.items}
    # Those of archived sessions last, in case a log is being archived meanwhile.
    return seen | store.retired.items_given(reference)


def later_sitting(store: Store, design: Design, state: State) -> str | None:
    """Say how an examinee has since sat an exam of the same name or bank, if they have.

    The earlier sitting must then not go on: it would repeat that one's items, and could end in a
    second decision. One that was closed with no answer replaces nothing, so a start made by
    mistake does no harm.
    """
    if (started := state.started) is None or not (reference := started.reference):
        return None
    sitting = {started.session, continuation_id(started.session), *state.earlier_sessions}
    for other in _states_of(store, reference, "continue"):
        if other.started is None or (session := other.started.session) in sitting:
            continue
        exam = store.designs.get(other.started.design)
        if exam.name == design.name or exam.bank.digest == design.bank.digest:
            if other.outcome is None:
                return f"the examinee has the open session {session}"
            if is_replaced(state, progress_ms(other)):
                return f"the examinee has sat this exam again since, in session {session}"
    # Of an archived session, the store knows no design. Its items stand in for that.
    for archived in store.retired.archived_for(reference):
        if archived.session in sitting:
            continue
        if archived.progress_ms is None:
            is_later = archived.started_ms > started.time_ms
        else:
            is_later = is_replaced(state, archived.progress_ms)
        if is_later and store.retired.items_given(reference) & design.pool.index.keys():
            return f"the examinee has sat again since, as {archived} shows"
    return None


def _states_of(store: Store, reference: str, key: str) -> Iterator[State]:
    """Yield the state of each of an examinee's sessions. `key` names what needs them."""
    found = store.catalog.sessions(Search(reference=reference))
    if len(sessions := list(islice(found, MAX_EARLIER_SESSIONS + 1))) > MAX_EARLIER_SESSIONS:
        raise CutscoreError(
            f"{key}: the store has over {MAX_EARLIER_SESSIONS} sessions of this "
            "reference. Give each examinee their own, or archive those that have ended"
        )
    for log in filter(lambda log: log.records, store.events.read(sessions)):
        try:
            yield replay(decode(log.records))
        except BrokenLogError as fault:
            raise CutscoreError(
                f"{key}: in session {log.session} of this reference, {fault}. "
                "Start a session that lists its items in `excluded` instead"
            ) from None
