"""`decide` turns a command into events; `evolve` folds them. Both are pure."""

from math import isfinite

import numpy as np

from cutscore.kernels.data import NONE, REASONS, Progress, Sitting, new_sitting, progress_of
from cutscore.kernels.entry_points import deliver
from cutscore.plan import plan_for
from cutscore.state import INITIAL, State, evolve, replay
from cutscore_schemas.commands import CloseSession, Command, RecordResponse, StartSession
from cutscore_schemas.design import Design
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.events import (
    Classified,
    EstimateUpdated,
    Event,
    ItemAdministered,
    ResponseRecorded,
    SessionEnded,
    SessionStarted,
)
from cutscore_schemas.readers.design import load_design

__all__ = [
    "INITIAL",
    "REVISION",
    "State",
    "check_score",
    "decide",
    "evolve",
    "replay",
    "step",
    "warm_up",
]

# Raise this when the same design, seed and answers could lead to other items or decisions.
REVISION = 1


def decide(design: Design, state: State, command: Command, nudge: float = 0.0) -> list[Event]:
    """The events that `command` causes. One that has already taken effect causes none.

    `nudge` shifts the stopping statistic, so that audit can tell a near-tie from a difference.
    """
    if isinstance(command, StartSession):
        return _start(design, state, command)
    if state.started is None:
        raise ConflictError("the session has not started")
    if state.started.design != design.digest:
        raise CutscoreError(f"session {state.started.session} was started with another design")
    if isinstance(command, CloseSession):
        return [] if state.outcome else [SessionEnded(time_ms=command.time_ms, reason="closed")]
    return _respond(design, state, command, nudge)


def step(design: Design, state: State, nudge: float = 0.0, shortlist: int = 1) -> Sitting:
    """Run the compiled step on the answers so far.

    Summing them afresh takes less time than building the events, and keeps `State` small.
    """
    assert state.started
    plan = plan_for(design)
    sitting = new_sitting(plan, shortlist)
    items = np.fromiter(map(design.bank.index.__getitem__, state.items), np.int64)
    seed, examinee = state.started.seed, state.started.examinee
    deliver(plan, sitting, seed, examinee, items, bytes(state.scores), nudge)
    return sitting


def warm_up() -> None:
    """Load the compiled step, or compile it, so that no examinee waits for that."""
    bank = {"recipe": {"n": 1}, "D": 1}
    design = load_design({"bank": bank, "stopping": {"method": "fixed", "max_items": 1}})
    decide(design, INITIAL, StartSession(session="warm-up", seed=0))


def check_score(design: Design, item: str, score: int) -> None:
    top = design.bank.top_scores[design.bank.index[item]]
    if not 0 <= score <= top:
        raise CutscoreError(f"score {score} is out of range for item {item}: give 0 to {top}")


def _start(design: Design, state: State, command: StartSession) -> list[Event]:
    if state.started:
        if state.started.reference != command.reference:
            raise ConflictError(f"session {command.session} was started for another examinee")
        return []
    started = SessionStarted(
        **command.model_dump(exclude={"type"}),
        design=design.digest,
        bank=design.bank.digest,
        revision=REVISION,
    )
    now = progress_of(step(design, evolve(state, started)))
    return [started, _sequel(design, now, command.time_ms)]


def _respond(design: Design, state: State, command: RecordResponse, nudge: float) -> list[Event]:
    position, item, score, time_ms = command.position, command.item, command.score, command.time_ms
    if position <= len(state.scores):
        if (item, score) == (state.items[position - 1], state.scores[position - 1]):
            return []
        raise ConflictError(f"position {position} already has another answer")
    if state.outcome:
        raise ConflictError(f"the session has ended ({state.outcome.reason}); it takes no answer")
    if (position, item) != (state.position, state.item):
        raise ConflictError(
            f"the session awaits item {state.item} at position {state.position}, "
            f"not {item} at position {position}"
        )
    check_score(design, item, score)
    answered = ResponseRecorded(time_ms=time_ms, position=position, item=item, score=score)
    sitting = step(design, evolve(state, answered), nudge)
    now = progress_of(sitting)
    estimate = EstimateUpdated(
        time_ms=time_ms,
        theta=now.theta,
        se=now.se,
        at_bound=now.at_bound,
        statistics=tuple(sitting.statistics.tolist()),
        lower=_if_finite(now.lower),
        upper=_if_finite(now.upper),
    )
    return [answered, estimate, _sequel(design, now, time_ms)]


def _sequel(design: Design, now: Progress, time_ms: int) -> Event:
    if now.item != NONE:
        return ItemAdministered(
            time_ms=time_ms,
            position=now.length + 1,
            item=design.item_ids[now.item],
            criterion=_if_finite(now.criterion),
            at=_if_finite(now.aim),
            alt_z=_if_finite(now.alt_z),
        )
    if now.category == NONE:
        return SessionEnded(time_ms=time_ms, reason=REASONS[now.reason])
    return Classified(
        time_ms=time_ms,
        category=now.category,
        label=design.labels[now.category],
        reason=REASONS[now.reason],
        rule=design.stopping.method,
    )


def _if_finite(value: float) -> float | None:
    return value if isfinite(value) else None
