"""Continue a sitting that ended with no result, in a new log.

The new log repeats the old one's events and amendments under a new id, and then names the old head.
So it can be audited and explained on its own, from the first item, and the old log never changes.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from cutscore.design.design import Design
from cutscore.session.reducer import advance_with_solver
from cutscore.state import State, continuation_id, replay
from cutscore_schemas.session.commands import YEAR_MS, ContinueSession
from cutscore_schemas.session.events import Event, SessionStarted
from cutscore_schemas.stored.log import encode
from cutscore_schemas.validation import validate


def continued_log(design: Design, events: Sequence[Event], **asked: Any) -> list[Event]:
    """Return the new log's events so far. `asked` holds the proctor's part of `ContinueSession`."""
    started = events[0]
    assert isinstance(started, SessionStarted)
    names = {"previous": started.session, "head": _head_of(events, started.session)}
    copy = _renamed(events, continuation_id(started.session))
    if (state := replay(copy)).adjustments.void_from:
        asked |= _going_back(design, copy, state, asked.get("withdrawn", ()))
    command = validate(ContinueSession, asked | names, "continue")
    return copy + advance_with_solver(design, state, command)[0]


def _going_back(
    design: Design, events: Sequence[Event], state: State, withdrawn: Iterable[str]
) -> dict[str, Any]:
    """Give back the time of the part that is void, and bar its items, which have been seen.

    A form or a module has no others to give in their place, so it gives them again.
    """
    position = state.adjustments.void_from
    issued = (
        n for n, e in enumerate(events) if e.type == "ItemAdministered" and e.position == position
    )
    void_ms = state.clock.used_ms - replay(events[: max(issued)]).clock.used_ms
    seen = set() if design.stages else {*state.items[position - 1 :]}
    seen = design.programme.with_sets(seen) if design.programme else seen
    return {"void_ms": min(max(void_ms, 0), YEAR_MS), "withdrawn": sorted(seen.union(withdrawn))}


def progress_ms(state: State) -> float:
    """Date a sitting's decision, or else its last answer, or give -inf if it has neither.

    That is in service time, which no jump of the store's clock puts back.
    """
    if state.outcome and state.outcome.label is not None:
        return state.clock.time_ms - state.clock.downtime_ms
    return max(state.answered_ms, default=-inf)


def is_replaced(state: State, other_progress_ms: float) -> bool:
    """Say whether another sitting has made progress since this one last did, or else began."""
    assert state.started
    started_ms = state.started.time_ms - state.started.downtime_ms
    return other_progress_ms > max(started_ms, progress_ms(state))


def false_continuation(events: Sequence[Event]) -> tuple[int, str] | None:
    """Find a `SessionContinued` that misnames the log before it. Returns its number and fault."""
    session = getattr(events[0], "session", "")
    for place, event in reversed(list(enumerate(events))):
        if event.type == "SessionContinued":
            if continuation_id(event.previous) != session:
                return place + 1, f"this is not the continuation of {event.previous!r:.80}"
            if _head_of(events[:place], session := event.previous) != event.head:
                return place + 1, f"the events before it are not those of {session!r:.80}"
    return None


def _head_of(events: Sequence[Event], session: str) -> str:
    return encode(_renamed(events, session))[1].digest.hex()


def _renamed(events: Sequence[Event], session: str) -> list[Event]:
    return [events[0].model_copy(update={"session": session}), *events[1:]]
