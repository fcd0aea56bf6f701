"""Run the compiled step on a session's state, and put what it found into events."""

from math import isfinite

import numpy as np

from cutscore.exposure import decode_chances
from cutscore.kernels.data import CONSTRAINTS, NONE, REASONS, ROLES, Progress, Sitting, new_sitting
from cutscore.kernels.entry_points import History, deliver
from cutscore.plan import plan_for
from cutscore.state import State
from cutscore_schemas.design import Design
from cutscore_schemas.events import (
    Classified,
    EstimateUpdated,
    Event,
    ItemAdministered,
    Reason,
    SessionEnded,
)


def step(design: Design, state: State, nudge: float = 0.0, shortlist: int = 1) -> Sitting:
    """The step that follows the answers so far.

    Summing them afresh takes less time than building the events, and keeps `State` small.
    """
    started, plan = state.started, plan_for(design)
    assert started
    admission = decode_chances(design, started.admission) if plan.selector.max_rate else None
    sitting = new_sitting(plan, shortlist, admission)
    ids = state.items[: len(state.scores)] + started.excluded + state.withdrawn
    items = np.fromiter(map(design.pool.index.__getitem__, ids), np.int64, len(ids))
    start = plan.estimator.start if started.start is None else float(started.start)
    scores = bytes(state.scores)
    deliver(plan, sitting, History(started.seed, started.examinee, start, nudge, items, scores))
    return sitting


def estimate_event(sitting: Sitting, now: Progress, time_ms: int) -> EstimateUpdated:
    return EstimateUpdated(
        time_ms=time_ms,
        theta=now.theta,
        se=now.se,
        at_bound=now.at_bound,
        statistics=tuple(sitting.statistics.tolist()),
        lower=_if_finite(now.lower),
        upper=_if_finite(now.upper),
    )


def next_event(design: Design, now: Progress, time_ms: int) -> Event:
    """The next item, or the end."""
    if now.item == NONE:
        return ending_event(design, now.category, REASONS[now.reason], time_ms)
    return ItemAdministered(
        time_ms=time_ms,
        position=now.length + 1,
        item=design.pool.ids[now.item],
        criterion=_if_finite(now.criterion),
        at=_if_finite(now.aim),
        alt_z=_if_finite(now.alt_z),
        role=ROLES[now.role],
        gave_way=tuple([name for bit, name in CONSTRAINTS.items() if bit & now.gave_way]),
    )


def ending_event(design: Design, category: int, reason: Reason, time_ms: int) -> Event:
    if category == NONE:
        return SessionEnded(time_ms=time_ms, reason=reason)
    label, rule = design.labels[category], design.stopping.method
    return Classified(time_ms=time_ms, category=category, label=label, reason=reason, rule=rule)


def _if_finite(value: float) -> float | None:
    return value if isfinite(value) else None
