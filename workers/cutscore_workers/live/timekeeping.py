"""Bring a session's clock up to date before a request is decided, so that no fault costs it time.

This is the one place that says what a session is owed, and whether it may time out. The engine
only sees to it that nothing is given back twice.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cutscore.design.design import Design
from cutscore.session.clock import deadline, outside
from cutscore.session.reducer import advance
from cutscore.state import State
from cutscore_schemas.session.commands import CorrectClock
from cutscore_schemas.session.events import Event, Span
from cutscore_workers.live.doubts import is_in_doubt
from cutscore_workers.live.requests import AS_OF, Request
from cutscore_workers.live.waiting import SLOW_MS
from cutscore_workers.store.rooms import Stop
from cutscore_workers.store.service_clock import FRESH_SECONDS, OUTAGE_MS, UNWRITTEN_MS, ClockTime
from cutscore_workers.store.waits import RETURN_MS, Wait

STOPPING_MS = 600_000  # for a room's pause to reach everyone, even if it must be sent again


class Corrected(NamedTuple):
    """A session's corrections, and its state after them."""

    events: list[Event]
    state: State
    now: ClockTime  # as of which the request is to be decided
    must_hold: bool = False  # it is overdue, but a wait that would save it may yet be reported
    settled: Sequence[Wait] = ()  # nothing more is owed for these, once the events are stored


def due_ms(design: Design, state: State) -> int:
    """Return an open session's deadline in service time, which an outage does not move."""
    return deadline(design, state)[0] - state.clock.downtime_ms


def correct(design: Design, state: State, request: Request, now: ClockTime) -> Corrected:
    """Give an open session its downtime, its waits in the ledger, and this request's own wait."""
    events: list[Event] = []
    now_ms, ledger, asked_ms = now.service_ms, now.ledger, request.asked_ms
    settled: list[Wait] = []

    waits = ledger.waits.get(request.session, ())
    if all(wait.kind == "slow" and wait.since_ms > due_ms(design, state) for wait in waits):
        waits = ()  # to be told slowly that time is up is no interruption
    spans = [*_unreported(state, now)] if ledger.unreported else []
    if waits or spans or now.downtime_ms != state.clock.downtime_ms:
        owed = [(wait, *_owed(wait, state, request, now_ms)) for wait in waits]
        settled = [wait for wait, _, is_over in owed if is_over]
        spans += [_after_last_event(span, state, now) for _, span, _ in owed]
        state = _give_back(design, state, now, spans, events)

    if (as_of_ms := _stopped_since(request, state)) is not None:
        state = _give_back(design, state, now, [(as_of_ms, now_ms)], events, interrupted=False)

    last_ms = due_ms(design, state)
    if asked_ms is not None and asked_ms <= last_ms:
        is_slow, last_moment_ms = now_ms - asked_ms > SLOW_MS, last_ms + now.downtime_ms
        if not is_slow and state.clock.time_ms <= last_moment_ms < now.time_ms:
            # Were this given back, requests that overlap would put off the deadline for ever.
            return Corrected(events, state, now._replace(time_ms=last_moment_ms), False, settled)
        # Other waits are left to the API's report, since this may be a late copy of a request.
        if now_ms > last_ms or (is_slow and _is_awaited(request, state)):
            since_ms = max([asked_ms, *_turns_ms(state)[-1:]])
            state = _give_back(design, state, now, [(since_ms, now_ms)], events, is_slow)
            last_ms = due_ms(design, state)

    if now_ms > last_ms:
        if last_ms >= ledger.reported_ms:
            return Corrected(events, state, now, True, settled)
        if design.time.at_limit != "no-category" and is_in_doubt(state, now):
            state = _give_back(design, state, now, [], events)
    return Corrected(events, state, now, False, settled)


def awaits_its_pause(
    design: Design, state: State, now: ClockTime, stop_of: Callable[[str], Stop | None]
) -> bool:
    """Say whether a session is overdue only because its room's pause has yet to reach it."""
    room = state.started.room if state.started else None
    if room is None or state.pauses or now.service_ms <= (last_ms := due_ms(design, state)):
        return False
    if (stop := stop_of(room)) is None or _has_had(state, stop.request):
        return False
    return stop.since_ms <= last_ms and now.service_ms < stop.since_ms + STOPPING_MS


def next_check_ms(design: Design, state: State, session: str, now: ClockTime) -> int:
    """Say when the sweep should come back: at the deadline, or to end a stretch of refusals."""
    waits = now.ledger.waits.get(session, ())
    ends = (wait.until_ms + RETURN_MS for wait in waits if wait.kind == "refused")
    return min([due_ms(design, state), *(ms for ms in ends if ms >= now.service_ms)])


def _give_back(
    design: Design,
    state: State,
    now: ClockTime,
    waits: list[Span],
    events: list[Event],
    interrupted: bool = True,
) -> State:
    """Add the correction to `events`, if there is one, and return the state after it.

    A wait cost nothing while the session was paused or on a break. A pause that is still on is
    not left out, since time given back for it only puts off the closing of the session.
    """
    clock = state.clock
    stops = state.stops + (clock.stop_before(now.service_ms) if clock.is_running else ())
    owed = outside(waits, stops, (min(waits, default=(0, 0))[0], now.service_ms))
    command = CorrectClock(
        time_ms=now.time_ms, downtime_ms=now.downtime_ms, waits=owed, interrupted=interrupted
    )
    caused, state = advance(design, state, command)
    events += caused
    return state


def _stopped_since(request: Request, state: State) -> int | None:
    """Say from when a room's pause counts, unless this is another request, or a repeat of one."""
    if request.kind != "pause" or not (fields := request.fields):
        return None
    return fields[AS_OF] if AS_OF in fields and not _has_had(state, fields["request"]) else None


def _has_had(state: State, request_id: str) -> bool:
    return any(getattr(event, "request", None) == request_id for event in state.interventions)


def _owed(wait: Wait, state: State, request: Request, now_ms: int) -> tuple[Span, bool]:
    """Return the time that is owed for a wait so far, and whether that is all.

    A stretch of refusals lasts until the examinee is served again, or has had time to come back.
    """
    _, kind, since_ms, until_ms, _ = wait
    if kind != "refused":
        return _at_one_turn(state, since_ms, until_ms), until_ms <= now_ms
    answered = [ms for ms in state.answered_ms if ms > until_ms + UNWRITTEN_MS]
    if len(answered) + _is_awaited(request, state) > 1:  # so the first of those had its reply
        return _at_one_turn(state, since_ms, answered[0]), True
    is_back = request.asked_ms is not None and request.asked_ms >= until_ms
    return _at_one_turn(state, since_ms, now_ms), is_back or now_ms > until_ms + RETURN_MS


def _unreported(state: State, now: ClockTime) -> Iterator[Span]:
    """Yield the time in which an API process that has since been lost may have held a request.

    A machine that vanishes is noticed only after minutes, and is soon given no more requests. So
    past the start of a span, one request is all that it can have held.
    """
    last_ms = state.clock.time_ms - state.clock.downtime_ms
    # A loss that is noticed in an outage is dated from its start, which that event may follow.
    lead_ms = 1000 * FRESH_SECONDS if now.downtime_ms == state.clock.downtime_ms else OUTAGE_MS
    for reported_ms, lost_ms in now.ledger.unreported:
        if lost_ms + lead_ms < last_ms:  # so it was given back with that event
            return
        since_ms = reported_ms - SLOW_MS  # a report leaves out a read that is not yet slow
        yield since_ms, min(lost_ms, since_ms + RETURN_MS)
        yield _at_one_turn(state, since_ms, lost_ms)


def _at_one_turn(state: State, since_ms: int, until_ms: int) -> Span:
    """Cut a wait down to the longest that it can have kept the examinee from going on.

    A process that was frozen for long reports all of that, though another may have been serving
    the examinee. No wait holds up more than the end of one turn, and the time on either side.
    """
    ends = [since_ms, *(ms for ms in _turns_ms(state) if since_ms < ms < until_ms), until_ms]
    return max(zip(ends, ends[2:] or ends[1:], strict=False), key=lambda span: span[1] - span[0])


def _after_last_event(span: Span, state: State, now: ClockTime) -> Span:
    """Keep a wait that began in an outage from reaching back before the session's last event.

    An outage counts from the last heartbeat that was written, which that event may have followed.
    """
    last_ms = state.clock.time_ms - state.clock.downtime_ms
    began_in_it = now.downtime_ms != state.clock.downtime_ms and span[0] >= last_ms - UNWRITTEN_MS
    return (max(span[0], last_ms), span[1]) if began_in_it else span


def _turns_ms(state: State) -> list[int]:
    """List the service times at which turns were completed."""
    joined = set(state.joined)
    return [ms for count, ms in enumerate(state.answered_ms, 1) if count not in joined]


def _is_awaited(request: Request, state: State) -> bool:
    return any(position in state.pending for position in request.positions)
