"""The first half of a step: weigh the evidence, and end the test if that is due.

A stopping rule is the statistic that it holds, for cutscore k, against its bounds. Every ending
that can earn a category is decided here, for delivery and simulation alike.
"""

from math import inf

from cutscore.kernels.curves import clip, dot_row, global_maximum, grid_position, read, stencil_at
from cutscore.kernels.data import (
    BY_RULE,
    MAX_ITEMS,
    MIN_INFORMATION,
    NONE,
    OUT_OF_POOL,
    POOL_EXHAUSTED,
    TIME_LIMIT,
    Plan,
    StepState,
    Stopper,
    Workspace,
)
from cutscore.kernels.eligibility import is_admitted
from cutscore.kernels.estimation import posterior_mass, update_estimate
from cutscore.kernels.jit import kernel, switch
from cutscore_schemas.arrays import Floats

ROUNDING = 1e-9  # a statistic this close to a bound is on it, whatever the CPU's last bits say


@kernel
def likelihood_ratio(plan: Plan, work: Workspace, k: int) -> float:
    """Wald's SPRT (Thompson, Eq. 10): ℓ(θ₂) − ℓ(θ₁)."""
    return float(work.log_ratio[k])


@kernel
def generalized_likelihood_ratio(plan: Plan, work: Workspace, k: int) -> float:
    """The highest ℓ at or above θ₂, less the highest at or below θ₁."""
    lattice, cutscore, delta = plan.lattice, plan.stopper.cutscores[k], plan.stopper.delta
    theta1, theta2 = (
        grid_position(lattice, cutscore - delta),
        grid_position(lattice, cutscore + delta),
    )
    _, above = global_maximum(work.log_likelihood, theta2, float(lattice.last))
    _, below = global_maximum(work.log_likelihood, float(lattice.first), theta1)
    return above - below


@kernel
def confidence_interval(plan: Plan, work: Workspace, k: int) -> float:
    """Thompson, Eq. 9: θ ± z·SE clears the cutscore when this lies beyond ±z."""
    state = work.state
    if state.at_bound:  # θ was cut off by the range, so its interval means nothing
        state.lower, state.upper = -inf, inf
    return float(state.theta - plan.stopper.cutscores[k]) / state.se


@kernel
def probability_of_passing(plan: Plan, work: Workspace, k: int) -> float:
    """The share of the posterior at or above the cutscore."""
    posterior_mass(plan, work)
    whole = dot_row(work.posterior, plan.stopper.regions, 0)
    return clip(dot_row(work.posterior, plan.stopper.regions, k + 1) / whole, 0.0, 1.0)


stopping_statistic, STOPPING_RULES = switch(
    {
        "sprt": likelihood_ratio,
        "glr": generalized_likelihood_ratio,
        "optimal": probability_of_passing,
        "posterior": probability_of_passing,
        "aci": confidence_interval,
        "fixed": confidence_interval,
        "precision": confidence_interval,
    }
)


@kernel
def assess(plan: Plan, work: Workspace, estimating: bool) -> None:
    """Set a reason and a category if the answers so far end the test."""
    state, stopper = work.state, plan.stopper
    if state.answers == 0:
        return
    if estimating or plan.estimator.sums_every_step:
        update_estimate(plan, work, estimating)
    weigh_evidence(plan, work)
    if state.length < stopper.min_items:
        return
    if len(stopper.cutscores) and state.lowest == state.highest:
        state.reason, state.category = BY_RULE, state.lowest
    elif stopper.target_se and state.se + state.nudge <= stopper.target_se + ROUNDING:
        end_test(stopper, work.statistics, state, stopper.reason_at_target)
    elif state.length >= stopper.max_items:
        end_test(stopper, work.statistics, state, MAX_ITEMS)
    elif stopper.min_information and _lacks_information(plan, work):
        end_test(stopper, work.statistics, state, MIN_INFORMATION)


@kernel
def weigh_evidence(plan: Plan, work: Workspace) -> None:
    """Hold each cutscore's statistic against its bounds, and note which categories remain."""
    state, stopper = work.state, plan.stopper
    state.lower, state.upper = stopper.bounds[state.answers, 0], stopper.bounds[state.answers, 2]
    state.lowest, state.highest = 0, len(stopper.cutscores)
    for k in range(len(stopper.cutscores)):
        statistic = work.statistics[k] = stopping_statistic(stopper.method, plan, work, k)
        if statistic + state.nudge > state.upper + ROUNDING:
            state.lowest = k + 1
        if statistic + state.nudge < state.lower - ROUNDING:
            state.highest = min(state.highest, k)


@kernel
def end_test(stopper: Stopper, statistics: Floats, state: StepState, reason: int) -> None:
    """End a test whose evidence has not singled out a category."""
    state.reason, state.category = reason, category_on_ending(stopper, statistics, state, reason)


@kernel
def category_on_ending(stopper: Stopper, statistics: Floats, state: StepState, reason: int) -> int:
    """Return the category that ending now for `reason` earns, or NONE.

    A test that was cut short needs enough answers, or a few lucky ones could pass.
    """
    is_cut_short = reason == POOL_EXHAUSTED and state.is_restricted
    if is_cut_short and state.length < stopper.fewest_to_force:
        return NONE
    if reason == TIME_LIMIT and not 0 <= stopper.answers_at_limit <= state.answers:
        return stopper.category_if_too_few
    if len(statistics) == 0 or state.answers == 0:
        return NONE
    by_estimate, passed = reason == TIME_LIMIT and stopper.by_estimate_at_limit, 0
    for k in range(len(statistics)):  # count those passed in a row; exactly on one is a pass
        margin = statistics[k] - stopper.bounds[state.answers, 1]
        if by_estimate:
            margin = state.theta - stopper.cutscores[k]
        if not margin + state.nudge >= -ROUNDING:
            break
        passed += 1
    return passed


@kernel
def _lacks_information(plan: Plan, work: Workspace) -> bool:
    """Whether no item left is informative enough for the test to go on.

    An estimate at an end of the range says nothing of which items suit, and exclusions must not
    bring on a decision that an empty pool would not have earned.
    """
    state, stopper = work.state, plan.stopper
    if state.at_bound or state.length < len(plan.content.opening):
        return False
    if state.is_restricted and state.length < stopper.fewest_to_force:
        return False
    return _has_only_weak_items(plan, work, stopper.min_information - state.nudge - ROUNDING)


@kernel
def _has_only_weak_items(plan: Plan, work: Workspace, least: float) -> bool:
    """Whether items remain, and each admitted one has less information than `least` at θ."""
    lattice, lists, first_rank = plan.lattice, plan.stopper.by_information, plan.content.first_rank
    x = grid_position(lattice, work.state.theta)
    share = (x - lattice.first) / (lattice.last - lattice.first)
    ranked, at = lists[int(share * (len(lists) - 1) + 0.5)], stencil_at(x)
    for area in range(len(first_rank) - 1):
        for rank in range(first_rank[area], first_rank[area + 1]):
            if ranked[rank]["upper_bound"] < least:
                break
            item = ranked[rank]["item"]
            if _remains(plan, work, item) and read(plan.stopper.information[item], at) >= least:
                sets = plan.blueprint.items  # a set is admitted as its first item
                if is_admitted(work, sets[item].first if len(sets) else item):
                    return False
    rank = 0
    while rank < len(ranked) and not _remains(plan, work, ranked[rank]["item"]):
        rank += 1
    return rank < len(ranked)


@kernel
def _remains(plan: Plan, work: Workspace, item: int) -> bool:
    """Whether an item is free, and neither its set nor its stage has had its turn."""
    state, stages, sets = work.state, plan.stages, plan.blueprint.items
    if work.status[item] == OUT_OF_POOL:
        return False
    if len(stages.slots):
        slot = stages.slot_of[state.panel, item]
        last = stages.slots[stages.slot_of[state.panel, work.path[state.length - 1]]].module
        return bool(slot != NONE and stages.slots[slot].module >= stages.modules[last].first_next)
    is_in_set = len(sets) > 0 and sets[item].lead != item
    for position in range(state.length if is_in_set else 0):
        if sets[work.path[position]].lead == sets[item].lead:
            return False
    return True
