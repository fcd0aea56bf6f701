"""The loops that Python calls. They differ only in where the answers come from."""

from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.jit import entry_point, kernel
from cutscore.kernels import draws
from cutscore.kernels.curves import Stencil, place_of, read, stencil_at
from cutscore.kernels.data import BARRED, NONE, Lattice, Plan, Sitting
from cutscore.kernels.estimation import estimate
from cutscore.kernels.step import begin, record, step
from cutscore.kernels.stopping import forced_category, weigh_evidence
from cutscore_schemas.arrays import Flags, Floats, Indexes, Ints, Scores


class Cohort(NamedTuple):
    """Simulated examinees, numbered from `first`."""

    seed: int
    first: int
    thetas: Floats
    strata: Ints
    answers: Scores  # [examinee, item]; empty unless there are real answers
    impute: bool
    lattice: Lattice
    at_least: NDArray[np.float32]


class Sittings(NamedTuple):
    """How each examinee's test went."""

    length: Ints
    category: Ints
    reason: Ints
    theta: Floats
    se: Floats
    exposure: Ints  # [stratum, item]
    items: Indexes  # [examinee, position]; empty unless paths are kept
    scores: Scores


class Patterns(NamedTuple):
    """What each row of finished answers earns."""

    theta: Floats
    se: Floats
    at_bound: Flags
    category: Ints


@entry_point
def deliver(
    plan: Plan, sitting: Sitting, seed: int, examinee: int, items: Ints, scores: bytes, nudge: float
) -> None:
    """Take the step that follows a session's recorded answers."""
    begin(plan, sitting, seed, examinee)
    sitting.now.nudge = nudge
    for position in range(len(scores)):
        record(plan, sitting, items[position], scores[position])
    step(plan, sitting, len(scores) > 0)


@entry_point
def simulate(plan: Plan, sitting: Sitting, cohort: Cohort, out: Sittings) -> None:
    now = sitting.now
    for e in range(len(cohort.thetas)):
        begin(plan, sitting, cohort.seed, cohort.first + e)
        ability = stencil_at(place_of(cohort.lattice, cohort.thetas[e]))
        if len(cohort.answers) and not cohort.impute:
            for item in range(cohort.answers.shape[1]):
                if cohort.answers[e, item] == NONE:
                    sitting.status[item] = BARRED
        while True:
            step(plan, sitting, plan.estimator.every_step)
            if now.item == NONE:
                break
            score = cohort.answers[e, now.item] if len(cohort.answers) else NONE
            if score == NONE:
                score = _draw_answer(plan, cohort, ability, now.stream, now.item)
            if len(out.items):
                out.items[e, now.length], out.scores[e, now.length] = now.item, score
            out.exposure[cohort.strata[e], now.item] += 1
            record(plan, sitting, now.item, score)
        if now.length and not plan.estimator.every_step:
            estimate(plan, sitting)
        out.length[e], out.category[e], out.reason[e] = now.length, now.category, now.reason
        out.theta[e], out.se[e] = now.theta, now.se


@entry_point
def score_rows(plan: Plan, sitting: Sitting, scores: Scores, out: Patterns) -> None:
    now = sitting.now
    for e in range(len(scores)):
        begin(plan, sitting, e, e)
        for item in range(scores.shape[1]):
            if scores[e, item] != NONE:
                record(plan, sitting, item, scores[e, item])
        if now.length:
            estimate(plan, sitting)
            weigh_evidence(plan, sitting)
        out.theta[e], out.se[e] = (now.theta, now.se) if now.length else (nan, nan)
        out.at_bound[e], out.category[e] = now.at_bound, forced_category(plan, sitting)


@entry_point
def draw_abilities(seed: int, first: int, out: Floats) -> None:
    for e in range(len(out)):
        out[e] = draws.normal(draws.stream_of(seed, first + e), draws.ABILITY)


@kernel
def _draw_answer(plan: Plan, cohort: Cohort, ability: Stencil, stream: np.uint64, item: int) -> int:
    """One draw for each item, so an examinee answers it the same way under every design."""
    draw, first_row, score = draws.uniform(stream, draws.ANSWER, item), plan.tables.first_row, 0
    for row in range(first_row[item] - item, first_row[item + 1] - item - 1):
        score += draw < read(cohort.at_least[row], ability)
    return score
