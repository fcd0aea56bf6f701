"""What an item is worth to an examinee now.

`take_aim` says at what θ items are valued and how dear they are, and `value_of` gives an item's
criterion there. The formulas of the criteria at a point, such as Thompson's Eq. 6, are in
`cutscore.irt.criteria`; here they are looked up.
"""

from math import exp, inf, log, nan, sqrt
from typing import NamedTuple

from cutscore.kernels import draws
from cutscore.kernels.curves import (
    Stencil,
    add,
    clip,
    dot_row,
    grid_position,
    height_at,
    read,
    stencil_at,
)
from cutscore.kernels.data import (
    AT_CUTSCORE,
    AT_ESTIMATE,
    REACH,
    UNAIMED,
    Plan,
    Pricing,
    StepState,
    Tables,
    Workspace,
)
from cutscore.kernels.estimation import aim_at_estimate, expected_a_posteriori, posterior_mass
from cutscore.kernels.jit import kernel
from cutscore_schemas.arrays import Floats

# Prices give all who start well the same few cheap items, which a guesser could learn. So for this
# many answers, `midway` is drawn from anywhere between the cutscore and the estimate.
SCATTERED = 12

INTERVAL_Z = 1.96
# Intervals whose half-widths lie between two of these share their lists.
HALF_WIDTHS = (0.0, 0.2, 0.3, 0.5, 0.9, INTERVAL_Z)

# How an item's value is found: as its upper bound, which is exact at a cutscore; read from a table
# at the aim; or by one of the methods that integrate, weight or draw.
EXACT, TABULATED, INTERVAL, WEIGHTED, POSTERIOR_MI, RANDOM = range(6)


class SelectionContext(NamedTuple):
    """What one choice needs in order to value any item."""

    ranking: int  # the list to scan
    bound_factor: float  # a value is at most its upper bound times this,
    bound_excess: float  # plus this
    lower: Stencil
    upper: Stencil
    tier: int  # of the rankings
    markup: float  # what prices are multiplied by; 0 if none is paid
    ranked_markup: float  # the part of it that the tier's upper bounds allow for


@kernel
def take_aim(plan: Plan, work: Workspace) -> SelectionContext:
    """Set the θ that the next item is aimed at, and work out how to value items there."""
    state, lattice, selector = work.state, plan.lattice, plan.selector
    cutscore = (
        _nearest_undecided(plan.stopper.cutscores, state) if selector.aim != AT_ESTIMATE else 0
    )
    state.aim = _aim(plan, work, cutscore)
    lower = upper = stencil_at(REACH)  # constants, for the methods that read no curve
    centre, ranking, bound_factor, bound_excess = float(lattice.first), 0, 1.0, 0.0
    if selector.method == TABULATED:
        centre = grid_position(lattice, state.aim)
        upper = stencil_at(centre)
    elif selector.method == INTERVAL:
        reach = INTERVAL_Z / sqrt(state.answers + 1)
        low, high = max(state.aim - reach, lattice.low), min(state.aim + reach, lattice.high)
        left, right = grid_position(lattice, low), grid_position(lattice, high)
        lower, upper = stencil_at(left), stencil_at(right)
        centre, bound_factor = (left + right) / 2, high - low
        for half_width in HALF_WIDTHS[1:-1]:
            ranking += (lattice.last - lattice.first + 1) * (high - low > 2 * half_width)
    elif selector.method == WEIGHTED:
        ranking, bound_excess = _weigh_nodes(plan, work)
    elif selector.method == POSTERIOR_MI:
        state.aim = clip(state.aim, lattice.low + selector.delta, lattice.high - selector.delta)
        centre = grid_position(lattice, state.aim)
        bound_factor = 1.001 * len(work.points) * _weigh_points(plan, work)
    ranking += int((centre - lattice.first) * selector.lists_per_cell + 0.5)
    if selector.method == EXACT and len(selector.rankings) > 1:
        ranking = cutscore
    pricing, tier, markup, ranked = plan.pricing, 0, 0.0, 0.0
    if state.pays_prices:
        level = _markup_level(pricing, work)
        tier = pricing.tiers[level]
        markup = pricing.markups[level] * bound_factor  # so that prices keep to the scale of values
        ranked = pricing.ranked_markups[tier] * bound_factor
    state.markup = markup
    return SelectionContext(ranking, bound_factor, bound_excess, lower, upper, tier, markup, ranked)


@kernel
def _markup_level(pricing: Pricing, work: Workspace) -> int:
    """Return how dear items are to this examinee: the less in doubt the result, the dearer.

    Doubt is judged by the score test, z = ℓ′/√(I + 1), at the cutscore where that is least. It
    takes no estimate and no prior, so it is the same on either side of the cutscore.
    """
    state, sums = work.state, work.score_sums
    z_squared = inf if len(sums) else 0.0
    for k in range(0, len(sums), 2):
        z_squared = min(z_squared, sums[k] ** 2 / (sums[k + 1] + 1))
    level = pricing.by_length[state.answers] + pricing.per_z_squared[state.answers] * z_squared
    return int(clip(level + state.nudge, 0.0, len(pricing.markups) - 1.0))


@kernel
def _aim(plan: Plan, work: Workspace, cutscore: int) -> float:
    state = work.state
    aim = plan.selector.aim if state.pays_prices else plan.pricing.unpriced_aim
    if aim == UNAIMED:
        return nan
    if aim == AT_ESTIMATE:
        return aim_at_estimate(plan, work)
    theta = float(plan.stopper.cutscores[cutscore])
    if aim == AT_CUTSCORE:
        return theta
    if state.pays_prices and state.answers < SCATTERED:
        return theta + (state.theta - theta) * draws.uniform(state.stream, draws.AIM, state.answers)
    return (theta + state.theta) / 2


@kernel
def _nearest_undecided(cutscores: Floats, state: StepState) -> int:
    """Return the number of the cutscore nearest to θ, among those that are still in doubt."""
    nearest, end = (
        (state.lowest, state.highest) if state.lowest < state.highest else (0, len(cutscores))
    )
    while (
        nearest + 1 < end and 2 * state.theta > cutscores[nearest] + cutscores[nearest + 1] + 1e-9
    ):
        nearest += 1
    return nearest


@kernel
def value_of(
    plan: Plan, work: Workspace, context: SelectionContext, item: int, upper_bound: float
) -> float:
    """Return an item's criterion, divided by its minutes if the design asks for that."""
    selector = plan.selector
    if selector.method == EXACT:
        return upper_bound
    value = _criterion(plan, work, context, item)
    return float(value * selector.per_minute[item]) if len(selector.per_minute) else value


@kernel
def _criterion(plan: Plan, work: Workspace, context: SelectionContext, item: int) -> float:
    method, table = plan.selector.method, plan.selector.criterion
    if method == TABULATED:
        return read(table[item], context.upper)
    if method == INTERVAL:  # Veerkamp and Berger (1997): ∫ I over the interval
        return read(table[item], context.upper) - read(table[item], context.lower)
    if method == WEIGHTED:  # ∫ I · posterior
        return dot_row(work.scratch, table, item)
    return _mutual_information(plan.tables, work.points, item) if method == POSTERIOR_MI else nan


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


@kernel
def _weigh_nodes(plan: Plan, work: Workspace) -> tuple[int, float]:
    """Weight the nodes by the posterior, and choose the ranking of the normal nearest to it.

    Returns that ranking, and how far a value may exceed its upper bound there. The means of a curve
    under two distributions differ by at most its steepest slope times the area between their
    distribution functions, which is the earth mover's distance.
    """
    lattice, normals, weights = plan.lattice, plan.selector.normals, work.scratch
    mean, sd = expected_a_posteriori(plan, work)
    per_mass = 1 / posterior_mass(plan, work)
    for j in range(len(weights)):
        weights[j] = work.posterior[j] * plan.estimator.moments[0, j] * per_mass
    sds, means, _ = normals.below.shape
    row = _nearest(sd / normals.sd_step - 1, sds)
    column = _nearest((mean - lattice.low) / (lattice.high - lattice.low) * (means - 1), means)
    normal, below, distance = normals.below[row, column], 0.0, 0.0
    for j in range(len(weights)):
        below += weights[j]
        distance += abs(below - normal[j])
    return row * means + column, max(distance - normals.allowance, 0.0) * normals.steepest


@kernel
def _nearest(place: float, count: int) -> int:
    """Round to an index below `count`, whatever the place is."""
    return int(min(place, count - 1) + 0.5) if place > 0 else 0


@kernel
def _weigh_points(plan: Plan, work: Workspace) -> float:
    """Place θ₁ and θ₂ of each centre, weight them by the posterior, and return the top weight.

    That weight over an equal one bounds how far mutual information can exceed the equally weighted.
    """
    points, curve = work.points, work.scratch
    add(work.log_likelihood, plan.estimator.log_prior, curve)
    top, total = -inf, 0.0
    for j in range(len(points)):
        centre = plan.stopper.cutscores[j // 2] if len(points) > 2 else work.state.aim
        theta = centre + (plan.selector.delta if j % 2 else -plan.selector.delta)
        points[j, 0] = grid_position(plan.lattice, theta)
        points[j, 1] = height_at(curve, points[j, 0])
        top = max(top, points[j, 1])
    for j in range(len(points)):
        points[j, 1] = exp(points[j, 1] - top)
        total += points[j, 1]
    for j in range(len(points)):
        points[j, 1] /= total
    return 1 / total
