"""A session's state, and how events fold into it. No rule lives here, so old logs always open."""

from array import array
from bisect import bisect
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from cutscore_schemas.session.events import (
    ANY_SCOPE,
    Classified,
    ClockCorrected,
    EstimateUpdated,
    Event,
    Intervention,
    Parameters,
    Reason,
    ResultAmended,
    SessionEnded,
    SessionStarted,
    Span,
)


class Ending(NamedTuple):
    """How a session ended, by its log or an amendment. `cutscore.outcome` adds to it."""

    category: int | None  # 0 is the lowest
    label: str | None
    reason: Reason
    theta: float | None  # None if nothing was answered
    se: float | None


class Adjustments(NamedTuple):
    """How a session's answers count, where that is not as its log and its design say."""

    dropped: tuple[str, ...] = ()  # they count towards the length, and score nothing
    scores: tuple[tuple[str, int], ...] = ()  # by item
    parameters: tuple[Parameters, ...] = ()
    cutscores: tuple[float, ...] = ()
    set_aside: bool = False  # they earn no result, so that the sitting can be continued
    void_from: int = 0  # and then from this position, which begins a turn, and not from its end

    @classmethod
    def of(cls, amendment: object) -> "Adjustments":
        """Take them from an amendment's event or command."""
        return cls._make(getattr(amendment, name) for name in cls._fields)

    def left_for(self, items: tuple[str, ...]) -> "Adjustments":
        """Return those that stand once a test has gone back to only these items."""
        dropped = tuple(item for item in self.dropped if item in items)
        scores = tuple(pair for pair in self.scores if pair[0] in items)
        return self._replace(dropped=dropped, scores=scores, void_from=0)


UNADJUSTED = Adjustments()


class Clock(NamedTuple):
    """The examinee's time, as it stood at `time_ms`."""

    time_ms: int = 0
    used_ms: int = 0
    idle_ms: int = 0  # since the last answer, or since the clock last stopped or started
    break_ms: int = 0  # left of a break, which passes before any more time is used
    is_running: bool = False  # False while paused, and after the end
    time_factor: float = 1.0
    extra_ms: int = 0
    downtime_ms: int = 0  # the service's total, as far as it has been given back
    is_interrupted: bool = False  # by the service, since the last answer

    def at(self, time_ms: int) -> "Clock":
        """Return the clock as it stands at a later time, if nothing happens until then."""
        then_ms, used_ms, idle_ms, break_ms, is_running, *terms = self
        elapsed_ms = time_ms - then_ms
        if is_running:
            on_break_ms = break_ms and min(max(elapsed_ms, 0), break_ms)
            elapsed_ms, break_ms = elapsed_ms - on_break_ms, break_ms - on_break_ms
            used_ms += elapsed_ms
        return Clock._make((time_ms, used_ms, idle_ms + elapsed_ms, break_ms, is_running, *terms))

    def after_answer(self, time_ms: int) -> "Clock":
        """Return the clock after an answer, which can come only once any break is over."""
        then_ms, used_ms, _, break_ms, is_running, time_factor, extra_ms, downtime_ms, _ = self
        used_ms += time_ms - then_ms - break_ms
        fields = time_ms, used_ms, 0, 0, is_running, time_factor, extra_ms, downtime_ms, False
        return tuple.__new__(Clock, fields)  # quicker than Clock(…)

    def stop_before(self, service_ms: int) -> tuple[Span, ...]:
        """Return the span of service time, if any, that a pause or a break takes up until then."""
        since_ms = self.time_ms - self.downtime_ms
        until_ms = min(service_ms, since_ms + self.break_ms) if self.is_running else service_ms
        return ((since_ms, until_ms),) if since_ms < until_ms else ()

    def allowed_ms(self, limit_ms: int) -> int:
        """Return the time that this examinee is allowed, given the design's limit."""
        return round(limit_ms * self.time_factor) + self.extra_ms


class State(NamedTuple):
    """Where a session stands.

    A turn is one or more items that are issued together, and may be answered in any order.

    Attributes:
        items: The ids of the items issued so far. An item's position is its place here, from 1.
        estimate: The latest `theta` and `se`; None until the first turn is complete.
        outcome: The `category`, `label`, `reason`, `theta` and `se`; None while it is open.
        clock: The examinee's time, with `used_ms` and `extra_ms`.
        interventions: The events of breaks, and of what proctors have done.
        amendments: The events that have amended the `outcome` since the session ended.
        earlier_amendments: Those of the sessions that this one continues.
    """

    started: SessionStarted | None = None
    items: tuple[str, ...] = ()
    scores: tuple[int, ...] = ()  # of those before the first unanswered one
    estimate: EstimateUpdated | None = None
    outcome: Ending | None = None
    withdrawn: tuple[str, ...] = ()
    ahead: tuple[tuple[int, int], ...] = ()  # position and score of answers after that one
    joined: tuple[int, ...] = ()  # positions whose item shares its turn with the next
    clock: Clock = Clock()
    interventions: tuple[Intervention, ...] = ()
    sets: tuple[str, ...] = ()  # issued so far
    # Each change to the shadow test, as two 32-bit integers: the position, and the column.
    swaps: bytes = b""
    panel: int = 0  # from 1, once a design with stages has drawn one
    withdrawn_at: tuple[int, ...] = ()  # how many items had been issued at each of `withdrawn`
    pauses: tuple[str, ...] = ()  # the scope of each that has not been resumed
    answered_ms: tuple[int, ...] = ()  # the service time of each answer, in order of arrival
    waits: tuple[Span, ...] = ()  # that have been given back
    kept: tuple[str, ...] = ()  # withdrawn, and yet not in `withdrawn`, since it may need them
    responses: tuple[tuple[str, str], ...] = ()  # item and response, where given; "" for a skip
    adjustments: Adjustments = UNADJUSTED  # a continuation keeps those of the session before
    amendments: tuple[ResultAmended, ...] = ()
    unamended: tuple[Ending, Adjustments] | None = None  # as they were before the first of those
    stops: tuple[Span, ...] = ()  # spent paused, on a break or awaiting a continuation, so far
    earlier_amendments: tuple[ResultAmended, ...] = ()
    recovered_ms: tuple[int, ...] = ()  # the service time of each return from an outage

    @property
    def is_turn_complete(self) -> bool:
        """Whether every item issued has been answered."""
        return len(self.scores) >= len(self.items)

    @property
    def pending(self) -> dict[int, str]:
        """The items that await an answer, by position."""
        if self.outcome:
            return {}
        first = len(self.scores)
        unanswered = dict(enumerate(self.items[first:], first + 1))
        for position, _ in self.ahead:
            unanswered.pop(position, None)
        return unanswered

    @property
    def position(self) -> int | None:
        """The position of the first item that awaits an answer."""
        return None if self.outcome or self.is_turn_complete else len(self.scores) + 1

    @property
    def item(self) -> str | None:
        """The first item that awaits an answer."""
        answered = len(self.scores)
        return None if self.outcome or answered >= len(self.items) else self.items[answered]

    @property
    def answers(self) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """The items that have been answered, in the order issued, and their scores as amended."""
        items, scores = self.items[: len(self.scores)], self.scores
        for position, score in self.ahead:
            items, scores = items + self.items[position - 1 : position], (*scores, score)
        if amended := self.adjustments.scores:
            scores = tuple(map(dict(amended).get, items, scores))
        return items, scores

    @property
    def recorded_scores(self) -> tuple[int, ...]:
        """The scores of `answers`, as the platform gave them."""
        return self.scores + tuple(score for _, score in self.ahead)

    @property
    def earlier_sessions(self) -> list[str]:
        """The sessions of this sitting that this one continues, the latest first."""
        return [e.previous for e in reversed(self.interventions) if e.type == "SessionContinued"]

    @property
    def history(self) -> tuple[ResultAmended, ...]:
        """Every amendment of this sitting, oldest first."""
        return self.earlier_amendments + self.amendments

    def score_at(self, position: int) -> int | None:
        """Return the score recorded for a position, if there is one."""
        if position <= len(self.scores):
            return self.scores[position - 1]
        return dict(self.ahead).get(position)


INITIAL = State()


def continuation_id(session: str) -> str:
    """Return the id of a session's continuation. There is only one, so a sitting cannot fork."""
    return sha256(f"cutscore continuation 1\n{session}".encode()).hexdigest()[:32]


def evolve(state: State, event: Event) -> State:
    """Return the state after one more event."""
    return replay((event,), state)


def replay(events: Iterable[Event], state: State = INITIAL) -> State:
    """Return the `State` after the last of `events`, such as a slice of `Session.events`."""
    started, items, scores, estimate, outcome, withdrawn, ahead, joined, clock = state[:9]
    interventions, sets, swaps, panel, withdrawn_at, pauses, answered_ms, waits = state[9:17]
    kept, responses, adjustments, amendments, unamended, stops = state[17:23]
    earlier_amendments, recovered_ms = state[23:]
    for event in events:
        match event.type:
            case "ItemAdministered":
                items += (event.item,)
                if event.more:
                    joined += (event.position,)
                elif event.set:
                    sets += (event.set,)
                if event.swaps:
                    swaps += _packed(len(items), event.swaps)
                panel = event.panel or 0
            case "ResponseRecorded":
                if clock.break_ms:
                    stops += clock.stop_before(event.time_ms - clock.downtime_ms)
                clock = clock.after_answer(event.time_ms)
                answered_ms += (event.time_ms - clock.downtime_ms,)
                if event.response or event.skipped:
                    responses += ((event.item, event.response or ""),)
                if ahead or event.position > len(scores) + 1:
                    scores, ahead = _in_order(scores, [*ahead, (event.position, event.score)])
                else:
                    scores += (event.score,)
            case "EstimateUpdated":
                estimate = event
            case "SessionStarted":
                terms = event.time_factor, event.extra_ms, event.downtime_ms
                started, clock = event, Clock(event.time_ms, 0, 0, 0, True, *terms)
            case "ItemsWithdrawn":
                withdrawn, kept = withdrawn + event.items, kept + event.kept
                withdrawn_at += (len(items),) * len(event.items)
            case "WitnessRepaired":
                swaps += _packed(len(items), event.swaps)
            case "Classified" | "SessionEnded":
                outcome = _ending(event, estimate)
                clock = clock.at(event.time_ms)._replace(is_running=False, break_ms=0)
            case "ClockCorrected":
                stops += clock.stop_before(event.time_ms - event.downtime_ms)
                if event.downtime_ms != clock.downtime_ms:
                    recovered_ms += (event.time_ms - event.downtime_ms,)
                clock, waits = _corrected(event, clock), waits + event.waits
            case "ResultAmended":
                if outcome and not amendments:
                    unamended = outcome, adjustments
                amendments += (event,)
                outcome = Ending._make(getattr(event, name) for name in Ending._fields)
                adjustments = Adjustments.of(event)
            case _:
                downtime_ms = getattr(event, "downtime_ms", clock.downtime_ms)
                stops += clock.stop_before(event.time_ms - downtime_ms)
                interventions, clock = (*interventions, event), _after(event, clock)
                if pauses != (pauses := _pauses_after(event, pauses)):
                    clock = clock._replace(idle_ms=0)
                clock = clock._replace(is_running=not pauses)
                if event.type == "SessionContinued":
                    if started and event.room:
                        started = started.model_copy(update={"room": event.room})
                    earlier_amendments += amendments
                    if unamended and unamended[0].label is not None:
                        recovered_ms = ()  # it had its result, so no outage before can hide one
                    outcome, amendments, unamended = None, (), None
                    adjustments = adjustments._replace(set_aside=False)
                    estimate = estimate if adjustments == UNADJUSTED else None
                    if (n := event.void_from - 1) >= 0:  # as if only n items had been issued
                        items, scores, ahead = items[:n], scores[:n], ()
                        answered_ms = answered_ms[:n]
                        joined, swaps = tuple(p for p in joined if p <= n), _swaps_up_to(n, swaps)
                        withdrawn_at = tuple(min(length, n) for length in withdrawn_at)
                        responses = tuple(pair for pair in responses if pair[0] in items)
                        adjustments, panel = adjustments.left_for(items), panel if n else 0
    fields = started, items, scores, estimate, outcome, withdrawn, ahead, joined, clock
    rest = interventions, sets, swaps, panel, withdrawn_at, pauses, answered_ms, waits, kept
    last = responses, adjustments, amendments, unamended, stops, earlier_amendments, recovered_ms
    return tuple.__new__(State, (*fields, *rest, *last))


def _packed(position: int, columns: tuple[int, ...]) -> bytes:
    pairs = array("i", (position,)) * (2 * len(columns))
    pairs[1::2] = array("i", columns)
    return pairs.tobytes()


def _swaps_up_to(position: int, swaps: bytes) -> bytes:
    values = array("i", swaps)
    return values[: 2 * bisect(values[::2], position)].tobytes()


def _corrected(event: ClockCorrected, clock: Clock) -> Clock:
    skipped = clock._replace(
        time_ms=clock.time_ms + event.ms,
        used_ms=clock.used_ms - event.earlier_ms,
        idle_ms=clock.idle_ms - min(event.earlier_ms, max(clock.idle_ms, 0)),
        downtime_ms=event.downtime_ms,
        is_interrupted=clock.is_interrupted or event.interrupted,
    )
    return skipped.at(event.time_ms)


def _pauses_after(event: Intervention, pauses: tuple[str, ...]) -> tuple[str, ...]:
    match event.type:
        case "SessionPaused" if event.scope not in pauses:
            return (*pauses, event.scope)
        case "SessionResumed":
            return tuple(scope for scope in pauses if scope not in (event.scope, ANY_SCOPE))
    return () if event.type == "SessionContinued" else pauses


def _after(event: Intervention, clock: Clock) -> Clock:
    clock = clock.at(event.time_ms)
    match event.type:
        case "BreakStarted":
            return clock._replace(break_ms=event.ms, idle_ms=0)
        case "BreakEnded":
            return clock._replace(break_ms=0)
        case "SessionPaused" | "SessionResumed":
            return clock
        case "TimeExtended":
            return clock._replace(extra_ms=clock.extra_ms + event.extra_ms)
        case "SessionContinued":
            used_ms = clock.used_ms - event.overrun_ms - event.void_ms
            extra_ms = clock.extra_ms + event.extra_ms
            clock = clock._replace(used_ms=used_ms, extra_ms=extra_ms, idle_ms=0)
            return clock._replace(downtime_ms=event.downtime_ms)


def _ending(ending: Classified | SessionEnded, estimate: EstimateUpdated | None) -> Ending:
    theta, se = (estimate.theta, estimate.se) if estimate else (None, None)
    if ending.type == "Classified":
        return Ending(ending.category, ending.label, ending.reason, theta, se)
    return Ending(None, None, ending.reason, theta, se)


def _in_order(
    scores: tuple[int, ...], ahead: list[tuple[int, int]]
) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    """Move into `scores` the answers that no unanswered item comes before."""
    ahead.sort()
    while ahead and ahead[0][0] == len(scores) + 1:
        scores += (ahead.pop(0)[1],)
    return scores, tuple(ahead)
