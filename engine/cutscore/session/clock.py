"""A session's time: when it runs out, and the rules of the commands that stop or add to it.

`State.clock` only counts. Here it is read against the design's limits and breaks.
"""

from collections.abc import Iterable

from cutscore.design.design import Design
from cutscore.kernels.deadline import UNLIMITED, time_left
from cutscore.state import State
from cutscore.wording import duration
from cutscore_schemas.design.constraints import Break, in_ms
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session.commands import (
    PROCTOR_EVENTS,
    ClockCommand,
    ContinueSession,
    CorrectClock,
    ExtendTime,
    PauseSession,
    ProctorCommand,
    ResumeSession,
)
from cutscore_schemas.session.events import (
    ANY_SCOPE,
    INTERRUPTIONS,
    OWN_SCOPE,
    BreakEnded,
    BreakStarted,
    ClockCorrected,
    Event,
    ProctorEvent,
    Reason,
    Span,
)

MAX_INTERVENTIONS = 500  # in one sitting


def deadline(design: Design, state: State) -> tuple[int, Reason]:
    """Return the last moment at which a session is open if left alone, and why it then ends."""
    time_ms, used_ms, idle_ms, break_ms, is_running, time_factor, _, _, _ = state.clock
    limit_ms, abandon_ms, pause_ms = design.limits_ms
    if not is_running:
        return time_ms + pause_ms - idle_ms, "closed"
    limit_ms = UNLIMITED if limit_ms is None else state.clock.allowed_ms(limit_ms)
    abandon_ms = UNLIMITED if abandon_ms is None else abandon_ms
    left_ms, is_abandoned = time_left(limit_ms, abandon_ms, time_factor, used_ms, idle_ms)
    return time_ms + break_ms + left_ms, "closed" if is_abandoned else "time-limit"


def allowed_ms(design: Design, state: State) -> int:
    """Return the time that this examinee has in all, under a design with a limit."""
    return state.clock.allowed_ms(design.limits_ms[0] or 0)


def remaining_ms(design: Design, state: State, time_ms: int) -> int | None:
    """Return the time that is left at `time_ms`, or None if the design has no limit."""
    if not design.time.limit_minutes:
        return None
    return max(allowed_ms(design, state) - state.clock.at(time_ms).used_ms, 0)


def is_paused(state: State, time_ms: int) -> bool:
    """Whether an open session takes no answer for now, being paused or on a break."""
    clock = state.clock
    is_on_break = clock.break_ms > 0 and time_ms < clock.time_ms + clock.break_ms
    return state.outcome is None and (is_on_break or not clock.is_running)


def break_on_offer(design: Design, state: State) -> Break | None:
    """Return the break that can be taken now. The next answer passes it up."""
    offer = _break_here(design, state)
    return offer if offer and not state.outcome and not _has_had_break(design, state) else None


def _has_had_break(design: Design, state: State) -> bool:
    """Whether a break has been started since the last answer."""
    taken = {event.after_items for event in state.interventions if event.type == "BreakStarted"}
    return (offer := _break_here(design, state)) is not None and offer.after_items in taken


def _break_here(design: Design, state: State) -> Break | None:
    """Find the break that is due now. Each falls at the first end of a turn at or after its point.

    Where several points lie within one turn, only the longest is offered.
    """
    answered = before = len(state.scores)
    if not design.time.breaks or state.ahead or answered in state.joined:
        return None
    while (before := before - 1) in state.joined:
        pass
    offers = (offer for offer in design.time.breaks if before < offer.after_items <= answered)
    return max(offers, key=lambda offer: offer.minutes, default=None)


def correct_clock(state: State, command: CorrectClock) -> list[Event]:
    """Give back the downtime since the last event, and any part of a wait that is still owed.

    Waits are in service time, so none of that is both. No more is given than has been counted.
    """
    clock, time_ms, total_ms = state.clock, command.time_ms, command.downtime_ms
    assert state.started
    life = state.started.time_ms - state.started.downtime_ms, time_ms - total_ms
    waits = outside(command.waits, state.waits, life)
    is_news = command.interrupted and not clock.is_interrupted
    if total_ms == clock.downtime_ms and not waits and not is_news:
        return []
    last_ms = clock.time_ms - clock.downtime_ms
    later_ms = sum(max(until - max(since, last_ms), 0) for since, until in waits)
    earlier_ms = sum(until - since for since, until in waits) - later_ms
    return [
        ClockCorrected(
            time_ms=time_ms,
            ms=min(total_ms - clock.downtime_ms + later_ms, time_ms - clock.time_ms),
            downtime_ms=total_ms,
            waits=waits,
            earlier_ms=min(earlier_ms, max(clock.used_ms, 0)),
            interrupted=command.interrupted,
        )
    ]


def outside(spans: Iterable[Span], taken: Iterable[Span], within: Span) -> tuple[Span, ...]:
    """Return the time `within` that is in any of `spans` and none of `taken`, in order."""
    (reached, end), parts = within, list[Span]()
    for since, until in sorted(spans):
        since, until = max(since, reached), min(until, end)
        for taken_since, taken_until in sorted(taken):
            if since < taken_until and taken_since < until:
                parts.append((since, taken_since))
                since = taken_until
        parts.append((since, until))
        reached = max(reached, until)
    return tuple((since, until) for since, until in parts if since < until)


def intervene(design: Design, state: State, command: ClockCommand) -> list[Event]:
    """Return the event of a break, pause, resumption or extension in an open session, if any."""
    clock = state.clock.at(command.time_ms)
    match command.type:
        case "StartBreak":
            return _start_break(design, state, command.time_ms)
        case "EndBreak":
            return [BreakEnded(time_ms=command.time_ms)] if clock.break_ms else []
        case "ExtendTime" if not design.time.limit_minutes:
            raise CutscoreError(f"{design.name} has no time limit to extend")
        case "ExtendTime" if command.extra_ms < 0:
            _check_taking_back(design, state, command)
        case "PauseSession" if command.scope in state.pauses:
            return _recorded_without_effect(state, command)
        case "ResumeSession" if {command.scope, ANY_SCOPE}.isdisjoint(state.pauses):
            return _recorded_without_effect(state, command)
    return [_recorded(state, command)]


def reopen(design: Design, state: State, command: ContinueSession) -> list[Event]:
    """Set aside an ending that gave no result, so that a sitting never has two decisions."""
    if (ending := state.outcome) is None:
        raise ConflictError("the session is still open; resume or extend it instead")
    if ending.label is not None:
        raise ConflictError(
            f"the session has a decision ({ending.label}), so it cannot be continued, unless "
            "`cutscore amend` sets that aside"
        )
    if ending.reason not in INTERRUPTIONS:
        raise ConflictError(f"the test ran to its end ({ending.reason}), so it cannot be continued")
    void_from = state.adjustments.void_from
    if not design.time.limit_minutes:
        return [_recorded(state, command, void_from=void_from)]
    left_ms = allowed_ms(design, state) - state.clock.used_ms + command.void_ms
    if left_ms <= 0 and not command.extra_ms:
        raise CutscoreError("the session has no time left; give the minutes to add")
    return [_recorded(state, command, void_from=void_from, overrun_ms=max(-left_ms, 0))]


def is_repeated_request(state: State, command: ClockCommand | ContinueSession) -> bool:
    """Whether this very request has been recorded. Raises if its id was used for another."""
    if not isinstance(command, ProctorCommand) or command.request is None:
        return False
    asked = command.model_dump(exclude={"type", "time_ms", "downtime_ms"})
    asked = {name: asked[name] for name in asked.keys() & PROCTOR_EVENTS[command.type].model_fields}
    for event in state.interventions:
        if isinstance(event, ProctorEvent) and event.request == command.request:
            if type(event) is PROCTOR_EVENTS[command.type] and asked.items() <= vars(event).items():
                return True
            raise ConflictError("this key has been used for another request")
    return False


def added_ms(state: State, scope: str = OWN_SCOPE) -> int:
    """Return the time that proctors have added, and that a command of this scope can take back.

    That is never the design's time, an accommodation or time given back. A room or a design can
    take back only what it was given as a whole.
    """
    assert state.started
    in_all_ms = state.clock.extra_ms - state.started.extra_ms
    given = (e for e in state.interventions if e.type == "TimeExtended" and e.scope == scope)
    return in_all_ms if scope == OWN_SCOPE else min(in_all_ms, sum(e.extra_ms for e in given))


def _check_taking_back(design: Design, state: State, command: ExtendTime) -> None:
    if -command.extra_ms > (most_ms := added_ms(state, command.scope)):
        how = "by a proctor" if command.scope == OWN_SCOPE else f"with its {command.scope}"
        added = f"only {duration(most_ms)}" if most_ms else "no time"
        raise CutscoreError(f"it has {added} that was added {how}, and no other can be taken back")
    if -command.extra_ms >= (left_ms := remaining_ms(design, state, command.time_ms) or 0):
        raise CutscoreError(f"that would end the session, which has {duration(left_ms)} left")


def _start_break(design: Design, state: State, time_ms: int) -> list[Event]:
    if _has_had_break(design, state):
        return []
    if (offer := break_on_offer(design, state)) is None:
        raise ConflictError("no break is on offer at this point of the test")
    return [BreakStarted(time_ms=time_ms, after_items=offer.after_items, ms=in_ms(offer.minutes))]


def _recorded_without_effect(state: State, command: PauseSession | ResumeSession) -> list[Event]:
    """Record the request's id all the same, or a late repeat could undo what is done next."""
    has_room = len(state.interventions) < MAX_INTERVENTIONS
    return [_recorded(state, command)] if command.request and has_room else []


def _recorded(state: State, command: ClockCommand | ContinueSession, **found: int) -> Event:
    """Return the event that records a proctor's command. A paused session can always resume."""
    if len(state.interventions) >= MAX_INTERVENTIONS and command.type != "ResumeSession":
        raise CutscoreError(f"a sitting takes at most {MAX_INTERVENTIONS} pauses and extensions")
    kind = PROCTOR_EVENTS[command.type]
    return kind.model_validate(command.model_dump(include={*kind.model_fields} - {"type"}) | found)
