"""The compiled loop that tests simulated examinees, and how they answer and use their time."""

from math import exp, floor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.kernels import draws
from cutscore.kernels.curves import Stencil, add_row, clip, fill, grid_position, read, stencil_at
from cutscore.kernels.data import (
    ABANDONED,
    NONE,
    PRETEST,
    REACH,
    STOPPING_GAVE_WAY,
    TIME_LIMIT,
    Lattice,
    Plan,
    Workspace,
)
from cutscore.kernels.deadline import time_left
from cutscore.kernels.eligibility import admit_by_counts
from cutscore.kernels.estimation import update_estimate
from cutscore.kernels.jit import by_reference, entry_point, kernel
from cutscore.kernels.step import begin, record, restrict, step
from cutscore.kernels.stopping import category_on_ending, weigh_evidence
from cutscore_schemas.arrays import Chances, Flags, Floats, Indexes, Ints, Scores

BLOCK = 2000  # examinees who share exposure counts; a study is only ever split between blocks

_time_left = kernel(time_left)


class AnswerTables(NamedTuple):
    """How examinees really answer, which need not be as the design's bank says."""

    lattice: Lattice
    at_least: NDArray[np.float32]  # [row, node]: P(X ≥ k), for k from 1
    log_probability: Floats  # [row, node of the plan's lattice]; empty if it is the plan's own
    leaked: Flags  # [item]; empty if none is
    known_to: float  # the share of examinees who know every leaked item
    groups: Ints  # [item] → its group, or NONE; empty if there are no groups
    group_sd: float  # of the shift in θ that an examinee has on all the items of one group


class Pace(NamedTuple):
    """Van der Linden's lognormal times, ln t ~ N(β − τ, 1/α²), and the design's limits on them."""

    log_ms: Floats  # [item]: β; empty if time stands still
    speed_sd: float  # of τ
    residual_sd: float  # 1/α
    allowed_ms: int
    abandon_ms: int
    time_factor: float


class Memo(NamedTuple):
    """The item that followed each short run of scores, so that a recurring step can be skipped.

    Where nothing is drawn at random, the scores so far decide the step. A key numbers a run as a
    heap numbers a node. Threads may share a memo, since whoever writes an entry writes the same
    item.
    """

    items: Indexes  # [key] → the next item; NONE if no test has gone on from there
    branches: int  # the scores that keys tell apart; 1 if scores decide only when to stop


class Cohort(NamedTuple):
    """Simulated examinees, numbered from `first`."""

    seed: int
    first: int
    thetas: Floats
    strata: Ints
    answers: Scores  # [examinee, item]; empty unless there are real answers
    impute: bool
    seen: Flags  # [examinee, item]: those barred, to which those issued are added; may be empty
    admission: Chances  # [row, item]: taken in turn, in place of the design's; may be empty
    truth: AnswerTables
    pace: Pace
    memo: Memo


class CohortResults(NamedTuple):
    """How each examinee's test went."""

    length: Ints
    category: Ints
    reason: Ints
    theta: Floats
    se: Floats
    time_ms: Ints  # from the start to the end; 0 if time stands still
    held_open: Ints  # the items given after the stopping rule was first met, for a blueprint's sake
    exposure: Ints  # [stratum, item]
    items: Indexes  # [examinee, position]; empty unless paths are kept
    scores: Scores
    answered_ms: Ints  # when each answer came, and then any that came too late
    statistics: NDArray[np.float32]  # [examinee, answers], at the first cutscore; empty unless kept
    log_likelihood: Floats  # [examinee, node], at the end, under the truth; empty unless kept
    admission: Chances  # [examinee, item], under item eligibility; empty unless kept
    given: Ints  # [item]: as exposure control counts, with each set under its first item


@entry_point
def draw_abilities(seed: int, first: int, out: Floats) -> None:
    """Draw a standard normal number for each examinee, from the one numbered `first`."""
    for e in range(len(out)):
        out[e] = draws.normal(draws.stream_of(seed, first + e), draws.ABILITY, 0)


@entry_point
def simulate(plan: Plan, work: Workspace, cohort: Cohort, out: CohortResults) -> None:
    """Test each examinee of a cohort from start to end."""
    plan, work, cohort, out = (
        by_reference(plan),
        by_reference(work),
        by_reference(cohort),
        by_reference(out),
    )
    state = work.state
    for e in range(len(cohort.thetas)):
        _begin_examinee(plan, work, cohort, e, out)
        out.time_ms[e] = _take_test(plan, work, cohort, e, out)
        if not plan.estimator.every_step or state.reason == TIME_LIMIT or state.reason == ABANDONED:
            update_estimate(plan, work, state.answers > 0)
        if state.reason == TIME_LIMIT:  # the answers of an unfinished turn count
            if state.answers:
                weigh_evidence(plan, work)
            state.category = category_on_ending(plan.stopper, work.statistics, state, TIME_LIMIT)
        out.length[e], out.category[e], out.reason[e] = state.length, state.category, state.reason
        out.theta[e], out.se[e] = state.theta, state.se
        if out.log_likelihood.shape[1]:
            _true_log_likelihood(plan, work, cohort.truth, out.log_likelihood[e])


@kernel
def _begin_examinee(
    plan: Plan, work: Workspace, cohort: Cohort, e: int, out: CohortResults
) -> None:
    """Reset the workspace, and take what the examinee may not be given out of the pool."""
    selector = plan.selector
    if len(cohort.admission):
        chances = cohort.admission[e % len(cohort.admission)]
        for item in range(len(chances)):
            work.admission[item] = chances[item]
    elif selector.max_rate:
        ended = min(e, (cohort.first + e) % BLOCK)
        if ended == 0:
            fill(out.given, 0)
        admit_by_counts(selector.max_rate, selector.reserve, ended, 0, out.given, work.admission)
        for item in range(out.admission.shape[1]):
            out.admission[e, item] = work.admission[item]
    begin(plan, work, cohort.seed, cohort.first + e, plan.estimator.every_step)
    for item in range(cohort.seen.shape[1]):
        if cohort.seen[e, item]:
            restrict(work, item)
    for item in range(0 if cohort.impute else cohort.answers.shape[1]):
        if cohort.answers[e, item] == NONE:
            restrict(work, item)


@kernel
def _take_test(plan: Plan, work: Workspace, cohort: Cohort, e: int, out: CohortResults) -> int:
    """Answer turn after turn until the test has a reason to end, and return the time then."""
    state, theta, truth, pace = work.state, cohort.thetas[e], cohort.truth, cohort.pace
    ability = stencil_at(grid_position(truth.lattice, theta))
    speed, used_ms, key = _draw_speed(pace, state.stream), 0, 0
    while state.reason == NONE:
        _recall_or_step(plan, work, cohort.memo, key)
        if len(out.statistics):
            out.statistics[e, state.answers] = work.statistics[0]
        if plan.blueprint.search_address and state.turn_size:
            out.given[plan.blueprint.items[work.turn[0]].first] += 1  # a set is counted once
            if out.held_open[e] or state.gave_way & STOPPING_GAVE_WAY:
                out.held_open[e] += state.turn_size
        for k in range(state.turn_size):
            item = work.turn[k]
            out.exposure[cohort.strata[e], item] += 1  # it is seen, even if never answered
            out.given[item] += not plan.blueprint.search_address and state.role != PRETEST
            if cohort.seen.shape[1]:
                cohort.seen[e, item] = True
            if len(pace.log_ms):
                if state.reason != NONE:
                    continue
                due_ms, reason = _deadline(pace, used_ms)
                used_ms += _draw_time_ms(pace, speed, state.stream, item)
                if len(out.answered_ms):
                    out.answered_ms[e, state.length] = used_ms
                if used_ms > due_ms:  # an answer that comes late is not recorded
                    used_ms, state.reason = due_ms, reason
                    continue
            score = cohort.answers[e, item] if item < cohort.answers.shape[1] else NONE
            if score == NONE:
                score = _draw_score(
                    plan.tables.first_row, truth, theta, ability, state.stream, item
                )
            if len(out.items):
                out.items[e, state.length], out.scores[e, state.length] = item, score
            record(plan, work, item, score)
            key = _key_after(cohort.memo, key, score)
    return used_ms


@kernel
def _recall_or_step(plan: Plan, work: Workspace, memo: Memo, key: int) -> None:
    """Leave the turn and the reason as `step` would. The estimate may be left to a later step."""
    state, has_entry = work.state, key < len(memo.items)
    item = memo.items[key] if has_entry else NONE
    if item == NONE or memo.branches == 1:
        step(plan, work, plan.estimator.every_step, item == NONE)
    if state.reason != NONE:
        return
    if item != NONE:
        work.turn[0], state.turn_size = item, 1
    elif has_entry:
        memo.items[key] = work.turn[0]


@kernel
def _key_after(memo: Memo, key: int, score: int) -> int:
    """Return the key of a run with one more score. The empty run's is 0."""
    branch = score if memo.branches > 1 else 0
    return min(key * memo.branches + branch + 1, len(memo.items))


@kernel
def _draw_score(
    first_row: Ints, truth: AnswerTables, theta: float, at: Stencil, stream: np.uint64, item: int
) -> int:
    """Draw a score. The draw is per item, so an examinee answers alike under every design."""
    draw, score = draws.uniform(stream, draws.ANSWER, item), 0
    if item + 1 >= len(first_row):  # a pretest item with no parameters counts for nothing
        return 1 if draw < 0.5 else 0
    if _knows(truth, stream, item):
        return int(first_row[item + 1] - first_row[item] - 1)
    shift = _shift(truth, stream, item)
    if shift != 0:
        lattice = truth.lattice
        at = stencil_at(grid_position(lattice, clip(theta + shift, lattice.low, lattice.high)))
    for row in range(first_row[item] - item, first_row[item + 1] - item - 1):
        score += draw < read(truth.at_least[row], at)
    return score


@kernel
def _true_log_likelihood(plan: Plan, work: Workspace, truth: AnswerTables, out: Floats) -> None:
    """Write ℓ under the true curves, allowing for the examinee's leaked items and shifts."""
    state, table = work.state, truth.log_probability
    if len(table) == 0:
        for j in range(len(out)):
            out[j] = work.log_likelihood[j]
        return
    fill(out, 0.0)
    for answer in range(state.answers):
        item, row = work.items[answer], work.rows[answer]
        if _knows(truth, state.stream, item):
            continue
        shift = _shift(truth, state.stream, item)
        if shift != 0:
            _add_shifted(out, table[row], shift * plan.lattice.density)
        else:
            add_row(out, table, row)


@kernel
def _draw_speed(pace: Pace, stream: np.uint64) -> float:
    return pace.speed_sd * draws.normal(stream, draws.SPEED, 0) if len(pace.log_ms) else 0.0


@kernel
def _draw_time_ms(pace: Pace, speed: float, stream: np.uint64, item: int) -> int:
    residual = pace.residual_sd * draws.normal(stream, draws.RESPONSE_TIME, item)
    return int(exp(pace.log_ms[item] - speed + residual) + 0.5)


@kernel
def _deadline(pace: Pace, used_ms: int) -> tuple[int, int]:
    """Return when the next answer is due, and why the test then ends."""
    left_ms, is_abandoned = _time_left(
        pace.allowed_ms, pace.abandon_ms, pace.time_factor, used_ms, 0
    )
    return used_ms + left_ms, ABANDONED if is_abandoned else TIME_LIMIT


@kernel
def _knows(truth: AnswerTables, stream: np.uint64, item: int) -> bool:
    """Whether the examinee knew this item beforehand."""
    if item >= len(truth.leaked) or not truth.leaked[item]:
        return False
    return draws.uniform(stream, draws.PREKNOWLEDGE, 0) < truth.known_to


@kernel
def _shift(truth: AnswerTables, stream: np.uint64, item: int) -> float:
    """Return how far the examinee's θ is shifted on this item's group."""
    if item >= len(truth.groups) or truth.groups[item] == NONE:
        return 0.0
    return truth.group_sd * draws.normal(stream, draws.GROUP_SHIFT, truth.groups[item])


@kernel
def _add_shifted(total: Floats, curve: Floats, nodes: float) -> None:
    """Add a curve as read so many nodes further on. It is taken as level beyond its ends."""
    whole = floor(nodes + 0.5)
    weights, last = stencil_at(REACH + nodes - whole).weights, len(curve) - 1 - 2 * REACH
    for j in range(len(total)):
        total[j] += read(curve, Stencil(min(max(j + whole - REACH, 0), last), weights))
