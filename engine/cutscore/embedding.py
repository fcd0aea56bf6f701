"""One examinee's test, held in the memory of a program that uses no service."""

from collections.abc import Callable, Iterable
from copy import copy
from numbers import Real
from secrets import randbits
from typing import Any, Self

from cutscore.compiler.admission import admission_now
from cutscore.design.design import Design
from cutscore.outcome import Outcome, outcome_of
from cutscore.preparation.designs import prepared
from cutscore.records.saved import restore_events, save_events
from cutscore.session.clock import break_on_offer, deadline, is_paused, remaining_ms
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import advance_with_solver
from cutscore.state import State, replay
from cutscore_schemas.design.constraints import MINUTE_MS, in_ms
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session.commands import (
    YEAR_MS,
    CloseSession,
    EndBreak,
    ExpireSession,
    ExtendTime,
    PauseSession,
    RecordResponse,
    ResumeSession,
    StartBreak,
    StartSession,
)
from cutscore_schemas.session.events import EstimateUpdated, Event
from cutscore_schemas.validation import expect, validate, whole_number

PROCTOR = "proctor"


class Session:
    """One examinee's test, held in memory.

    Show `item`, `respond` with its score, and repeat until there is an `outcome`. Once
    its time is up, there is an outcome and no item, and an answer is too late to count.

    Args:
        design: From `load_design`.
        seed: Fixes the random draws, such as those of exposure control. By default each
            session has a random one, which its first event records.
        reference: Your opaque reference for the examinee, which the log keeps.
        start: Replaces the design's starting θ.
        excluded: The ids of items not to give.
        time_factor, extra_minutes: The time allowed is the design's limit times the factor, plus
            the minutes.
        clock_ms: A function that tells the time in milliseconds. Without one, no time passes.
        examinee, admission: As in the first event of a simulated session, to repeat it.
    """

    _continuation: tuple[int, Self] | None = None  # with the time that it added
    _has_clock = True
    _forgives_an_answer = False  # which is late, and so no error, whoever saw the time first

    def __init__(
        self,
        design: Design,
        seed: int | None = None,
        *,
        reference: str | None = None,
        start: float | None = None,
        excluded: Iterable[str] = (),
        time_factor: float = 1.0,
        extra_minutes: float = 0.0,
        clock_ms: Callable[[], float] = int,
        examinee: int = 0,
        admission: str | None = None,
    ) -> None:
        self._hold(_prepared(design), [], clock_ms)
        seed = randbits(63) if seed is None else whole_number(seed, "seed")
        examinee = whole_number(examinee, "examinee")
        self._send(
            StartSession,
            session=f"{seed}-{examinee}",
            seed=seed,
            examinee=examinee,
            reference=reference,
            start=start,
            excluded=excluded,
            admission=admission or admission_now(self.design),
            time_factor=time_factor,
            extra_ms=_checked_ms(extra_minutes, "extra_minutes"),
        )

    @classmethod
    def from_bytes(
        cls, design: Design, data: bytes, *, clock_ms: Callable[[], float] | None = None
    ) -> Self:
        """Restore what `to_bytes` saved, with the design that it began with and the same clock.

        Every answer is decided again, so damaged bytes are refused. A timed session that had a
        clock needs it to go on, but not to give its outcome or to be exported.
        """
        if not isinstance(data, bytes | bytearray | memoryview):  # as database drivers give them
            raise CutscoreError(f"data: expected what `to_bytes` gave, got {type(data).__name__}")
        events = restore_events(design := _prepared(design), bytes(data))
        session = cls.__new__(cls)
        session._hold(design, events, clock_ms or _stopped_clock(design, events[-1].time_ms))
        session._has_clock = clock_ms is not None
        return session

    def to_bytes(self) -> bytes:
        """Return the whole session, without its design, to keep in a database of your own."""
        return save_events(self._events)

    @property
    def id(self) -> str:
        """The name that it has in an export."""
        assert self.state.started
        return self.state.started.session

    @property
    def items(self) -> list[str]:
        """The ids of this turn's unanswered items; empty once the test has ended."""
        return list(self._state_now().pending.values())

    @property
    def item(self) -> str | None:
        """The first of `items`; None once the test has ended."""
        return self._state_now().item

    @property
    def estimate(self) -> EstimateUpdated:
        """The `theta` and `se` so far; before any answer, the starting θ and the prior's SD."""
        started, estimation = self.state.started, self.design.estimation
        theta = started.start if started and started.start is not None else estimation.first_theta
        return self.state.estimate or EstimateUpdated(
            time_ms=0, theta=theta, se=estimation.prior.sd
        )

    @property
    def outcome(self) -> Outcome | None:
        """The decision, the score and the results by area; None until the test has ended."""
        return outcome_of(self.design, self._state_now())

    @property
    def events(self) -> list[Event]:
        """The session's log so far."""
        return list(self._events)

    @property
    def remaining_ms(self) -> int | None:
        """The time that is left; None if the design has no limit."""
        return remaining_ms(self.design, self.state, self._clock_ms())

    @property
    def paused(self) -> bool:
        """Whether the session takes no answer for now, being paused or on a break."""
        return is_paused(self._state_now(), self._clock_ms())

    @property
    def break_minutes(self) -> float | None:
        """The length of the break that can be started now, if one can."""
        offer = break_on_offer(self.design, self._state_now())
        return offer.minutes if offer else None

    def respond(
        self,
        score: int,
        item: str | None = None,
        *,
        duration_ms: int | None = None,
        response: str | None = None,
    ) -> None:
        """Record a score (0, 1, … up to the top category) on `self.item`, or on one of `items`.

        `duration_ms` is your own measure of how long the answer took, and `response` the option
        chosen, such as "B". Both are only recorded.
        """
        self._answer(whole_number(score), item, duration_ms=duration_ms, response=response)

    def skip(self, item: str | None = None, *, duration_ms: int | None = None) -> None:
        """Record that `self.item`, or one of `items`, was skipped, which scores 0."""
        self._answer(None, item, duration_ms=duration_ms)

    def close(self) -> None:
        """End the test early, with no category."""
        self._send(CloseSession)

    def start_break(self) -> None:
        """Take the break that is on offer. It ends by itself, or by `end_break`."""
        self._send(StartBreak)

    def end_break(self) -> None:
        """Come back from a break early."""
        self._send(EndBreak)

    def pause(self, note: str | None = None, *, by: str = PROCTOR) -> None:
        """Stop the clock, and take no answer until `resume`."""
        self._intervene(PauseSession, by=by, note=note)

    def resume(self, note: str | None = None, *, by: str = PROCTOR) -> None:
        """Start the clock again after `pause`."""
        self._intervene(ResumeSession, by=by, note=note)

    def extend(self, minutes: float, note: str | None = None, *, by: str = PROCTOR) -> None:
        """Add to the time allowed."""
        if not (extra_ms := _checked_ms(minutes, "minutes")):
            raise CutscoreError(f"minutes must be above 0, got {minutes:g}")
        self._intervene(ExtendTime, extra_ms=extra_ms, by=by, note=note)

    def continued(self, minutes: float = 0, note: str | None = None, *, by: str = PROCTOR) -> Self:
        """Return a new session that goes on from this one, which ended with no category.

        It has the time that this one had left, plus `minutes`. Asking again returns the same
        session, so that a sitting never has two decisions.
        """
        extra_ms = _checked_ms(minutes, "minutes")
        if self._continuation:
            added_ms, session = self._continuation
            if added_ms != extra_ms:
                raise ConflictError("the session has been continued, with other minutes")
            return session
        self._send(ExpireSession)  # its time may have run out with nobody looking
        session, asked = copy(self), {"extra_ms": extra_ms, "by": by, "note": note}
        session._events = continued_log(
            self.design, self._events, time_ms=self._clock_ms(), **asked
        )
        session.state, session._forgives_an_answer = replay(session._events), False
        self._continuation = extra_ms, session
        return session

    def _hold(self, design: Design, events: list[Event], clock_ms: Callable[[], float]) -> None:
        self.design, self.state = design, replay(events)
        self._events, self._clock = events, clock_ms

    def _clock_ms(self) -> int:
        now = self._clock()
        expect(Real, now, "clock_ms must tell the time in milliseconds")
        return int(now)

    def _state_now(self) -> State:
        """Return the state, having ended the session if its time ran out with nobody looking."""
        is_running = self._has_clock and not self.state.outcome
        if is_running and self._clock_ms() > deadline(self.design, self.state)[0]:
            self._send(ExpireSession)
            self._forgives_an_answer = True
        return self.state

    def _intervene(self, kind: Any, **fields: Any) -> None:
        """Send a proctor's command, and say so if it came after the session was due to end."""
        self._send(kind, **fields)
        if ending := self.state.outcome:
            raise ConflictError(f"the session has ended ({ending.reason})")

    def _answer(self, score: int | None, item: str | None, **recorded: object) -> None:
        state = self.state
        if self._forgives_an_answer:
            self._forgives_an_answer = False
            return
        if state.outcome:
            raise ConflictError("the session has ended; it takes no answer")
        if item is None:
            position = len(state.scores) + 1
            item = state.items[position - 1]
        elif item in (pending := {awaited: at for at, awaited in state.pending.items()}):
            position = pending[item]
        else:
            raise ConflictError(f"the session awaits {', '.join(pending)}, not {item!r:.80}")
        self._send(RecordResponse, position=position, item=item, score=score, **recorded)

    def _send(self, kind: Any, **fields: Any) -> None:
        fields["time_ms"] = self._clock_ms()
        command = validate(kind, fields, "Session")
        events, self.state = advance_with_solver(self.design, self.state, command)
        self._events += events


def _prepared(design: Design) -> Design:
    expect(Design, design, "read one with cutscore.load_design")
    return prepared(design)


def _stopped_clock(design: Design, last_ms: int) -> Callable[[], float]:
    """Stand in for a clock that was not restored, unless that would lift a time limit."""

    def clock_ms() -> float:
        if last_ms and design.time.limit_minutes:
            raise CutscoreError("this session is timed; give `from_bytes` its `clock_ms`")
        return last_ms

    return clock_ms


def _checked_ms(minutes: float, name: str) -> int:
    if not (isinstance(minutes, Real) and 0 <= minutes * MINUTE_MS <= YEAR_MS):
        raise CutscoreError(f"{name} must be a number from 0 to a year's, got {minutes!r:.60}")
    return in_ms(minutes)
