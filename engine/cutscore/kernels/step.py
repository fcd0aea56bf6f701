"""One examinee's progress: `begin`, then `step` and `record` in turn until there is no item."""

from math import inf, nan, sqrt

from cutscore.jit import kernel
from cutscore.kernels.data import FREE, NONE, POOL_EXHAUSTED, Plan, Sitting
from cutscore.kernels.draws import stream_of
from cutscore.kernels.eligibility import bar_with_enemies
from cutscore.kernels.estimation import estimate
from cutscore.kernels.selection import select
from cutscore.kernels.stopping import force_decision, stop_if_due, weigh_evidence
from cutscore.kernels.vectors import add_row, add_rows, fill, multiply_by_rows


@kernel
def begin(plan: Plan, sitting: Sitting, seed: int, examinee: int, estimates_often: bool) -> None:
    now = sitting.now
    now.sums_information = estimates_often or plan.estimator.searches_information
    now.stream = stream_of(seed, examinee)
    now.length = now.answers = now.summed = now.total_score = 0
    now.on_target_sum = now.on_target_variance = 0.0
    now.theta, now.at_bound = plan.estimator.start, False
    now.se = 1 / sqrt(plan.estimator.prior_precision)
    now.lower, now.upper = -inf, inf
    now.lowest, now.highest = 0, len(plan.stopper.cutscores)
    now.reason = now.category = NONE
    for sums in (
        sitting.log_likelihood,
        sitting.information,
        sitting.warm_j,
        sitting.expected_score,
        sitting.log_ratio,
        sitting.given,
    ):
        fill(sums, 0.0)
    for j in range(len(sitting.posterior)):
        sitting.posterior[j] = plan.estimator.prior[j]
    fill(sitting.statistics, nan)
    fill(sitting.status, FREE)
    fill(sitting.skipped, 0)


@kernel
def record(plan: Plan, sitting: Sitting, item: int, score: int) -> None:
    now, tables = sitting.now, plan.tables
    now.length += 1
    bar_with_enemies(plan.blueprint, sitting.status, item)
    if plan.blueprint.areas[item] == NONE:
        return
    row = tables.first_row[item] + score
    sitting.items[now.answers], sitting.rows[now.answers] = item, row
    now.answers += 1
    sitting.given[plan.blueprint.areas[item]] += 1
    add_row(sitting.log_ratio, tables.log_ratio, row)
    if len(tables.on_target):
        p = tables.on_target[item]
        now.total_score += score
        now.on_target_sum += p
        now.on_target_variance += p * (1 - p)
        add_row(sitting.expected_score, tables.probability, tables.first_row[item] + 1)


@kernel
def catch_up(plan: Plan, sitting: Sitting, estimating: bool) -> None:
    """Fold the answers recorded since last time into the running sums over the lattice."""
    now, tables = sitting.now, plan.tables
    items, rows = sitting.items[now.summed : now.answers], sitting.rows[now.summed : now.answers]
    now.summed = now.answers
    add_rows(sitting.log_likelihood, tables.log_probability, rows)
    if now.sums_information:
        add_rows(sitting.information, tables.information, items)
    add_rows(sitting.warm_j, tables.warm_j, items)
    multiply_by_rows(sitting.posterior, tables.probability, rows)
    if estimating:
        estimate(plan, sitting)


@kernel
def step(plan: Plan, sitting: Sitting, estimating: bool) -> None:
    """Decide what follows the answers so far: the next item, or a reason and a category."""
    now = sitting.now
    now.item, now.listed = NONE, 0
    if now.answers:
        if estimating or plan.estimator.sums_every_step:
            catch_up(plan, sitting, estimating)
        weigh_evidence(plan, sitting)
        stop_if_due(plan.stopper, sitting.statistics, now)
    if now.reason == NONE:
        select(plan, sitting)
        if now.item == NONE:
            force_decision(plan.stopper, sitting.statistics, now, POOL_EXHAUSTED)
