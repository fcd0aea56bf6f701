"""Stopping rules. Each is the statistic that it holds, for cutscore k, against its bounds."""

from math import inf

from cutscore.jit import kernel, switch
from cutscore.kernels.curves import place_of, summit
from cutscore.kernels.data import BY_RULE, MAX_ITEMS, NONE, Plan, Progress, Sitting, Stopper
from cutscore.kernels.estimation import posterior_mass
from cutscore.kernels.vectors import clip, dot_row
from cutscore_schemas.arrays import Floats

ROUNDING = 1e-9  # a statistic this close to a bound is on it, whatever the CPU's last bits say


@kernel
def likelihood_ratio(plan: Plan, sitting: Sitting, k: int) -> float:
    """Wald's SPRT (Thompson, Eq. 10): ℓ(θ₂) − ℓ(θ₁)."""
    return float(sitting.log_ratio[k])


@kernel
def generalized_likelihood_ratio(plan: Plan, sitting: Sitting, k: int) -> float:
    """The highest ℓ at or above θ₂, less the highest at or below θ₁."""
    lattice, cutscore, delta = plan.lattice, plan.stopper.cutscores[k], plan.stopper.delta
    theta1, theta2 = place_of(lattice, cutscore - delta), place_of(lattice, cutscore + delta)
    _, above = summit(sitting.log_likelihood, theta2, float(lattice.last))
    _, below = summit(sitting.log_likelihood, float(lattice.first), theta1)
    return above - below


@kernel
def confidence_interval(plan: Plan, sitting: Sitting, k: int) -> float:
    """Thompson, Eq. 9: θ ± z·SE clears the cutscore when this lies beyond ±z."""
    now = sitting.now
    if now.at_bound:  # θ was cut off by the range, so its interval means nothing
        now.lower, now.upper = -inf, inf
    return float(now.theta - plan.stopper.cutscores[k]) / now.se


@kernel
def probability_of_passing(plan: Plan, sitting: Sitting, k: int) -> float:
    """The share of the posterior at or above the cutscore."""
    posterior_mass(plan, sitting)
    whole = dot_row(sitting.posterior, plan.stopper.regions, 0)
    return clip(dot_row(sitting.posterior, plan.stopper.regions, k + 1) / whole, 0.0, 1.0)


_statistic, STOPPING_RULES = switch(
    {
        "sprt": likelihood_ratio,
        "glr": generalized_likelihood_ratio,
        "optimal": probability_of_passing,
        "aci": confidence_interval,
        "fixed": confidence_interval,
        "precision": confidence_interval,
    }
)


@kernel
def weigh_evidence(plan: Plan, sitting: Sitting) -> None:
    """Test each cutscore afresh, and note which categories remain possible."""
    now, stopper = sitting.now, plan.stopper
    now.lower, now.upper = stopper.bounds[now.answers, 0], stopper.bounds[now.answers, 2]
    now.lowest, now.highest = 0, len(stopper.cutscores)
    for k in range(len(stopper.cutscores)):
        statistic = sitting.statistics[k] = _statistic(stopper.method, plan, sitting, k)
        if statistic + now.nudge > now.upper + ROUNDING:
            now.lowest = k + 1
        if statistic + now.nudge < now.lower - ROUNDING:
            now.highest = min(now.highest, k)


@kernel
def stop_if_due(stopper: Stopper, statistics: Floats, now: Progress) -> None:
    if now.length < stopper.min_items:
        return
    if len(stopper.cutscores) and now.lowest == now.highest:
        now.reason, now.category = BY_RULE, now.lowest
    elif stopper.target_se and now.se + now.nudge <= stopper.target_se + ROUNDING:
        force_decision(stopper, statistics, now, BY_RULE)
    elif now.length >= stopper.max_items:
        force_decision(stopper, statistics, now, MAX_ITEMS)


@kernel
def force_decision(stopper: Stopper, statistics: Floats, now: Progress, reason: int) -> None:
    now.reason, now.category = reason, forced_category(stopper, statistics, now)


@kernel
def forced_category(stopper: Stopper, statistics: Floats, now: Progress) -> int:
    """The number of cutscores passed in a row from the lowest. Exactly on one is a pass."""
    if len(statistics) == 0 or now.answers == 0:
        return NONE
    passed, middle = 0, stopper.bounds[now.answers, 1]
    while passed < len(statistics) and statistics[passed] + now.nudge >= middle - ROUNDING:
        passed += 1
    return passed
