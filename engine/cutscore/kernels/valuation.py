"""Where the next item is aimed, and what each candidate is worth there.

The formulas of the point criteria are in `cutscore.criteria`; here they are only looked up.
"""

from math import exp, inf, log, nan, sqrt
from typing import NamedTuple

from cutscore.jit import kernel
from cutscore.kernels.curves import Stencil, height_at, place_of, read, stencil_at
from cutscore.kernels.data import AT_CUTSCORE, AT_ESTIMATE, UNAIMED, Plan, Progress, Sitting, Tables
from cutscore.kernels.estimation import alternative_aim, posterior_mass
from cutscore.kernels.vectors import add, clip, dot_row
from cutscore_schemas.arrays import Floats

INTERVAL_Z = 1.96
# Intervals whose half-widths lie between two of these share their lists.
HALF_WIDTHS = (0.0, 0.2, 0.3, 0.5, 0.9, INTERVAL_Z)

# How an item's value is found.
EXACT, TABULATED, INTERVAL, WEIGHTED, POSTERIOR_MI, RANDOM = range(6)


class Focus(NamedTuple):
    """What one choice needs in order to value any item."""

    ranking: int  # the list to scan
    slack: float  # a value is at most its ceiling times this
    lower: Stencil
    upper: Stencil


@kernel
def take_aim(plan: Plan, sitting: Sitting) -> Focus:
    now, lattice, selector = sitting.now, plan.lattice, plan.selector
    cutscore = _nearest_undecided(plan.stopper.cutscores, now) if selector.aim != AT_ESTIMATE else 0
    now.aim = _aim(plan, sitting, cutscore)
    lower = upper = centre = float(lattice.first)
    ranking, slack = 0, 1.0
    if selector.method == TABULATED:
        upper = centre = place_of(lattice, now.aim)
    elif selector.method == INTERVAL:
        reach = INTERVAL_Z / sqrt(now.answers + 1)
        low, high = max(now.aim - reach, lattice.low), min(now.aim + reach, lattice.high)
        lower, upper = place_of(lattice, low), place_of(lattice, high)
        centre, slack = (lower + upper) / 2, high - low
        for half_width in HALF_WIDTHS[1:-1]:
            ranking += (lattice.last - lattice.first + 1) * (high - low > 2 * half_width)
    elif selector.method == WEIGHTED:
        per_mass = 1 / posterior_mass(plan, sitting)
        for j in range(len(sitting.scratch)):
            sitting.scratch[j] = sitting.posterior[j] * plan.estimator.moments[0, j] * per_mass
    elif selector.method == POSTERIOR_MI:
        now.aim = clip(now.aim, lattice.low + selector.delta, lattice.high - selector.delta)
        centre = place_of(lattice, now.aim)
        slack = 1.001 * len(sitting.points) * _weigh_points(plan, sitting)
    ranking += int((centre - lattice.first) * selector.lists_per_cell + 0.5)
    if selector.method == EXACT and len(selector.rankings) > 1:
        ranking = cutscore
    return Focus(ranking, slack, stencil_at(lower), stencil_at(upper))


@kernel
def value_of(plan: Plan, sitting: Sitting, focus: Focus, item: int, ceiling: float) -> float:
    method, table = plan.selector.method, plan.selector.criterion
    if method == EXACT:
        return ceiling
    if method == TABULATED:
        return read(table[item], focus.upper)
    if method == INTERVAL:  # Veerkamp and Berger (1997): ∫ I over the interval
        return read(table[item], focus.upper) - read(table[item], focus.lower)
    if method == WEIGHTED:  # ∫ I · posterior
        return dot_row(sitting.scratch, table, item)
    return _mutual_information(plan.tables, sitting.points, item) if method == POSTERIOR_MI else nan


@kernel
def _nearest_undecided(cutscores: Floats, now: Progress) -> int:
    nearest, end = (now.lowest, now.highest) if now.lowest < now.highest else (0, len(cutscores))
    while nearest + 1 < end and 2 * now.theta > cutscores[nearest] + cutscores[nearest + 1] + 1e-9:
        nearest += 1
    return nearest


@kernel
def _aim(plan: Plan, sitting: Sitting, cutscore: int) -> float:
    now, aim = sitting.now, plan.selector.aim
    if aim == UNAIMED:
        return nan
    if aim == AT_ESTIMATE:
        is_alt = len(plan.tables.on_target) > 0
        return alternative_aim(plan, sitting) if is_alt and now.answers else now.theta
    theta = float(plan.stopper.cutscores[cutscore])
    return theta if aim == AT_CUTSCORE else (theta + now.theta) / 2


@kernel
def _weigh_points(plan: Plan, sitting: Sitting) -> float:
    """Place θ₁ and θ₂ of each centre, weight them by the posterior, and return the top weight.

    That weight over an equal one bounds how far mutual information can exceed the equally weighted.
    """
    points, curve = sitting.points, sitting.scratch
    add(sitting.log_likelihood, plan.estimator.log_prior, curve)
    top, total = -inf, 0.0
    for j in range(len(points)):
        centre = plan.stopper.cutscores[j // 2] if len(points) > 2 else sitting.now.aim
        theta = centre + (plan.selector.delta if j % 2 else -plan.selector.delta)
        points[j, 0] = place_of(plan.lattice, theta)
        points[j, 1] = height_at(curve, points[j, 0])
        top = max(top, points[j, 1])
    for j in range(len(points)):
        points[j, 1] = exp(points[j, 1] - top)
        total += points[j, 1]
    for j in range(len(points)):
        points[j, 1] /= total
    return 1 / total


@kernel
def _mutual_information(tables: Tables, points: Floats, item: int) -> float:
    """Thompson, Eq. 8, with the posterior as f(θ)."""
    value = 0.0
    for row in range(tables.first_row[item], tables.first_row[item + 1]):
        marginal = 1e-300
        for j in range(len(points)):
            log_p = height_at(tables.log_probability[row], points[j, 0])
            joint = points[j, 1] * exp(log_p)
            marginal += joint
            value += joint * log_p
        value -= marginal * log(marginal)
    return value
