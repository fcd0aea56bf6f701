"""One examinee's progress: `begin`, then `step` and `record` until a step issues no turn.

`deliver` does that on a session's recorded answers, and `score_rows` on finished patterns.
"""

from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.kernels.curves import add_row, fill
from cutscore.kernels.data import (
    ALWAYS,
    FREE,
    MAX_ITEMS,
    NONE,
    OUT_OF_POOL,
    POOL_EXHAUSTED,
    TIME_LIMIT,
    Plan,
    Workspace,
)
from cutscore.kernels.draws import stream_of
from cutscore.kernels.eligibility import bar_with_enemies, is_counted, surcharge
from cutscore.kernels.estimation import update_estimate
from cutscore.kernels.jit import by_reference, entry_point, kernel
from cutscore.kernels.selection import select
from cutscore.kernels.stopping import assess, category_on_ending, end_test, weigh_evidence
from cutscore_schemas.arrays import Flags, Floats, Indexes, Ints, Scores


@kernel
def begin(plan: Plan, work: Workspace, seed: int, examinee: int, estimates_often: bool) -> None:
    """Reset the workspace for a new examinee, whose chances of admission it already holds."""
    state = work.state
    state.sums_information = estimates_often or plan.estimator.searches_information
    state.stream, state.is_restricted = stream_of(seed, examinee), False
    state.certain = ALWAYS - plan.selector.reserve
    state.pays_prices = len(plan.pricing.prices) > 0 and is_counted(work)
    costs, prices, chances = work.costs, plan.pricing.prices, work.admission
    for item in range(len(costs)):
        costs[item] = prices[item] * surcharge(plan.pricing.scarce, chances[item])
    state.length = state.answers = state.summed = state.total_score = 0
    state.on_target_sum = state.on_target_variance = 0.0
    state.theta, state.at_bound = plan.estimator.start, False
    state.se = 1 / sqrt(plan.estimator.prior_precision)
    state.lower, state.upper = -inf, inf
    state.lowest, state.highest = 0, len(plan.stopper.cutscores)
    state.reason = state.category = state.caught_up = state.panel = state.module = NONE
    for sums in (
        work.log_likelihood,
        work.information,
        work.warm_j,
        work.expected_score,
        work.log_ratio,
        work.score_sums,
        work.given,
    ):
        fill(sums, 0.0)
    for j in range(len(work.posterior)):
        work.posterior[j] = plan.estimator.prior[j]
    fill(work.statistics, nan)
    fill(work.status, FREE)
    fill(work.skipped, 0)


@kernel
def restrict(work: Workspace, item: int) -> None:
    """Take an item out of this examinee's pool."""
    work.status[item], work.state.is_restricted = OUT_OF_POOL, True


@kernel
def record(plan: Plan, work: Workspace, item: int, score: int) -> None:
    """Note one answer. A pretest item's counts towards the length alone."""
    state, tables = work.state, plan.tables
    work.path[state.length] = item
    state.length += 1
    bar_with_enemies(plan.content, work.status, item)
    if item < len(work.costs) and not plan.blueprint.search_address:
        work.costs[item] = inf
    if plan.content.areas[item] == NONE:
        return
    row = tables.first_row[item] + score
    work.items[state.answers], work.rows[state.answers] = item, row
    state.answers += 1
    work.given[plan.content.areas[item]] += 1
    add_row(work.log_ratio, tables.log_ratio, row)
    add_row(work.score_sums, plan.pricing.score_terms, row)
    if len(tables.on_target):
        p = tables.on_target[item]
        state.total_score += score
        state.on_target_sum += p
        state.on_target_variance += p * (1 - p)
        add_row(work.expected_score, tables.probability, tables.first_row[item] + 1)


@kernel
def step(plan: Plan, work: Workspace, estimating: bool, selecting: bool) -> None:
    """Decide what follows a complete turn: the next turn, or a reason and a category."""
    state = work.state
    state.turn_size = state.listed = state.swaps = 0
    state.is_stuck = False
    assess(plan, work, estimating)
    # A test may stop only where its blueprint holds, or between modules. Elsewhere, it goes on.
    may_go_on = plan.blueprint.search_address | plan.stages.routing_address
    if selecting and (state.reason == NONE or (state.reason != MAX_ITEMS and may_go_on)):
        select(plan, work)
        if state.turn_size:
            state.reason = state.category = NONE
        elif state.reason == NONE:
            # If pretest items gave way, a blueprint is complete short of the greatest length.
            is_complete = 0 < plan.blueprint.longest <= state.answers
            reason = MAX_ITEMS if is_complete else POOL_EXHAUSTED
            end_test(plan.stopper, work.statistics, state, reason)


class History(NamedTuple):
    """What a live session brings to its next step."""

    seed: int
    examinee: int
    start: float
    nudge: float
    items: Ints  # those answered, and after them any that may not be given
    scores: bytes
    panel: int = NONE
    steps_after: bytes = b""  # [answer]: whether to take a step after it


class Trace(NamedTuple):
    """Where `deliver` writes each step that it takes on the way. Empty unless they are wanted."""

    states: NDArray[np.void]  # [step] of STEP_STATE
    statistics: Floats  # [step, cutscore]
    turns: Ints  # [step, item of the turn]
    swaps: Indexes  # [step, any]


@entry_point
def deliver(plan: Plan, work: Workspace, history: History, trace: Trace) -> bool:
    """Take the step that follows a session's answers, and any earlier ones in `steps_after`.

    Those are written to the trace. With no trace, the first that ends the test is the last. Returns
    False, with nothing done, if the history would lead outside the plan's tables. Python passes the
    plan and the workspace as `Pinned`.
    """
    if not _fits(plan, history):
        return False
    state, answered, is_traced = work.state, len(history.scores), len(trace.states) > 0
    steps_often, row = len(history.steps_after) == answered > 0, 0
    begin(plan, work, history.seed, history.examinee, steps_often)
    state.theta, state.nudge, state.is_recorded = history.start, history.nudge, True
    state.panel = history.panel
    for barred in range(answered, len(history.items)):
        restrict(work, history.items[barred])
    for position in range(max(answered, 1)):
        if answered:
            record(plan, work, history.items[position], history.scores[position])
        is_due = steps_often and history.steps_after[position] != 0
        if is_due or (position >= answered - 1 and not is_traced):
            state.reason = state.category = NONE  # a log goes on whatever an earlier step found
            step(plan, work, state.answers > 0, True)
            state.forced = category_on_ending(plan.stopper, work.statistics, state, MAX_ITEMS)
            state.at_limit = category_on_ending(plan.stopper, work.statistics, state, TIME_LIMIT)
        if is_due and row < len(trace.states):
            trace.states[row] = state
            for k in range(len(work.statistics)):
                trace.statistics[row, k] = work.statistics[k]
            for k in range(state.turn_size):
                trace.turns[row, k] = work.turn[k]
            for k in range(min(state.swaps, trace.swaps.shape[1])):
                trace.swaps[row, k] = work.shadow.swaps[k]
            row += 1
        elif is_due and not state.turn_size:
            break
    return True


@kernel
def _fits(plan: Plan, history: History) -> bool:
    """Whether a history stays within the plan's tables, since kernels do not check indexes."""
    first_row, answered = plan.tables.first_row, len(history.scores)
    if answered > plan.stopper.max_items or not NONE <= history.panel < len(plan.stages.slot_of):
        return False
    for position in range(answered):
        item, score = history.items[position], history.scores[position]
        if item + 1 < len(first_row) and first_row[item] + score >= first_row[item + 1]:
            return False
    return plan.lattice.low <= history.start <= plan.lattice.high


class Patterns(NamedTuple):
    """The estimate and the category for each row of finished answers."""

    theta: Floats
    se: Floats
    at_bound: Flags
    category: Ints


@entry_point
def score_rows(plan: Plan, work: Workspace, scores: Scores, out: Patterns) -> None:
    """Estimate and classify each row of finished answers."""
    plan, work = by_reference(plan), by_reference(work)
    state = work.state
    for e in range(len(scores)):
        begin(plan, work, e, e, False)
        for item in range(scores.shape[1]):
            if scores[e, item] != NONE:
                record(plan, work, item, scores[e, item])
        update_estimate(plan, work, state.answers > 0)
        if state.answers:
            weigh_evidence(plan, work)
        out.theta[e], out.se[e] = (state.theta, state.se) if state.answers else (nan, nan)
        out.at_bound[e] = state.at_bound
        out.category[e] = category_on_ending(plan.stopper, work.statistics, state, MAX_ITEMS)
