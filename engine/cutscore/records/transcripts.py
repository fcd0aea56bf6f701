"""Audit one log and, in the same pass, keep as much of its session as the reader needs."""

from collections.abc import Sequence
from enum import IntEnum
from math import nan
from typing import Any, NamedTuple, Self, cast

import msgspec
import numpy as np

from cutscore.audit.findings import Finding
from cutscore.audit.logs import Designs, audit_events
from cutscore.audit.seals import Trust
from cutscore.design.design import Design
from cutscore.outcome import score_of_record, time_taken
from cutscore.state import Adjustments, Clock, Ending, State, evolve
from cutscore_schemas.batches import Staged, in_step
from cutscore_schemas.session.events import Event, SessionStarted
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import StoredLog, decode

LONGEST_ANSWER_MS = 10**10
BATCH_SESSIONS = 32  # that are audited in step


class Keep(IntEnum):
    """What a reader needs of each session, besides its finding."""

    FINDING = 0
    ANSWERS = 1  # a transcript, with its score
    TIMES = 2  # a transcript, with how long each answer took
    LOG = 3  # the log and the state, which are too large to be worth sharing between workers


class Transcript(NamedTuple):
    """The answers of a session that passed audit, in values that MessagePack can carry."""

    session: str
    reference: str | None
    design: str  # digest
    started_ms: int
    ending: Ending | None  # of record; None while it is open
    used_ms: int
    has_extra_time: bool
    items: bytes  # int32, numbered as in the design's pool; those answered, in the order issued
    scores: bytes  # as amended
    times_ms: bytes  # float32; NaN where the log cannot tell
    earlier_sessions: tuple[str, ...]
    amendments: int  # of its whole sitting
    responses: dict[str, str]
    moments_ms: tuple[int, ...]  # of each answer, and then of the last event
    recorded_scores: bytes  # as the platform gave them
    # The rest serves only to rescore it.
    score: int | float | None  # of record
    first_record: bytes
    in_order: int  # how many answers come before the first unanswered item
    is_interrupted: bool
    # From here on, as in `State`.
    withdrawn: tuple[str, ...]
    withdrawn_at: tuple[int, ...]
    joined: tuple[int, ...]
    swaps: bytes
    panel: int
    adjustments: Adjustments
    unamended: tuple[Ending, Adjustments] | None

    def state(self, design: Design) -> State:
        """Rebuild what rescoring reads of the last state: the start, the answers and the ending."""
        items = map(design.pool.ids.__getitem__, np.frombuffer(self.items, np.int32).tolist())
        return State(
            started_of(self.first_record),
            tuple(items),
            tuple(self.recorded_scores[: self.in_order]),
            outcome=self.ending,
            ahead=tuple(enumerate(self.recorded_scores[self.in_order :], self.in_order + 1)),
            clock=Clock(is_interrupted=self.is_interrupted),
            responses=tuple(self.responses.items()),
            **{name: getattr(self, name) for name in _AS_IN_STATE},
        )


_AS_IN_STATE = Transcript._fields[Transcript._fields.index("withdrawn") :]


class Audited(NamedTuple):
    """A session as a source hands it out. What its audit does not vouch for is withheld."""

    finding: Finding
    transcript: Transcript | None = None  # if it passed
    state: State | None = None  # if it passed
    log: StoredLog | None = None  # if it is intact, even though it was decided differently

    @classmethod
    def unpacked(cls, values: Sequence[Any]) -> Self:
        """Rebuild a finding and its transcript that MessagePack has carried."""
        return cls(*msgspec.convert(values[:2], tuple[Finding, Transcript | None]))

    def events(self) -> list[Event]:
        """Return the events of the log and then any amendments, or none if it is withheld."""
        return list(decode(all_records(self.log))) if self.log else []


def audit_session(log: StoredLog, designs: Designs, trust: Trust, keep: Keep) -> Audited:
    return in_step([auditing(log, designs, trust, keep)])[0]


def auditing(log: StoredLog, designs: Designs, trust: Trust, keep: Keep) -> Staged[Audited]:
    """Turn a stored log into what readers get. Every source, and every worker, does it here."""
    finding, events, state = yield from audit_events(log, designs, trust)
    is_sound = finding.verdict.is_sound
    if keep is Keep.LOG and finding.verdict.is_intact:
        return Audited(finding, state=state if is_sound else None, log=log)
    if keep is Keep.FINDING or not is_sound:
        return Audited(finding)
    return Audited(finding, _transcript(log, events, state, designs, keep))


def _transcript(
    log: StoredLog, events: Sequence[Event], state: State, designs: Designs, keep: Keep
) -> Transcript:
    started, clock, (items, scores) = state.started, state.clock, state.answers
    assert started
    design = designs(started.design)
    times_ms = answer_times_ms(events, state) if keep is Keep.TIMES else ()
    moments = {e.position: e.time_ms for e in events if e.type == "ResponseRecorded"}
    return Transcript(
        log.session,
        started.reference,
        started.design,
        started.time_ms,
        state.outcome,
        time_taken(design, state)[0],
        clock.time_factor != 1 or clock.extra_ms > 0,
        np.fromiter(map(design.pool.index.__getitem__, items), np.int32, len(items)).tobytes(),
        bytes(scores),
        np.array(times_ms, np.float32).tobytes(),
        tuple(state.earlier_sessions),
        len(state.history),
        dict(state.responses),
        (*map(moments.__getitem__, _answered(state)), clock.time_ms),
        bytes(state.recorded_scores),
        score_of_record(design, state) if keep is Keep.ANSWERS else None,
        log.records[0],
        len(state.scores),
        clock.is_interrupted,
        *(getattr(state, name) for name in _AS_IN_STATE),
    )


def answer_times_ms(events: Sequence[Event], state: State) -> list[float]:
    """Return each answer's time, in the order of issue: the platform's, or else the clock's.

    The examinee's clock stands still in pauses, breaks, outages and waits. It cannot tell how the
    time of a turn was shared between several items, so those have none unless the platform gave it.
    """
    shared, times = {*state.joined, *(at + 1 for at in state.joined)}, dict[int, float]()
    timing, used_ms = State(), 0
    for event in events:
        if event.type == "ResponseRecorded":
            timing = timing._replace(clock=(clock := timing.clock.after_answer(event.time_ms)))
            taken_ms, used_ms = clock.used_ms - used_ms, clock.used_ms
            if event.duration_ms is not None:
                taken_ms = min(event.duration_ms, LONGEST_ANSWER_MS)
            elif event.position in shared:
                taken_ms = 0
            times[event.position] = taken_ms if taken_ms > 0 else nan
        elif event.type not in ("ItemAdministered", "EstimateUpdated"):
            timing = evolve(timing, event)
            if event.type == "SessionContinued":
                used_ms = min(used_ms, timing.clock.used_ms)
    return [times[position] for position in _answered(state)]


def _answered(state: State) -> list[int]:
    """List the positions whose answers count. A test that went back has had others."""
    return [*range(1, len(state.scores) + 1), *(position for position, _ in state.ahead)]


def started_of(first_record: bytes) -> SessionStarted:
    """Read the first record of a log that has passed audit."""
    return cast(SessionStarted, next(decode([first_record])))
