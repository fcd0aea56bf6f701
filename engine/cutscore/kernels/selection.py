"""The second half of a step: choose the items of the next turn.

The item with the highest value, less any price, wins. `take_aim` says at what θ items are valued
and how dear they are, `value_of` gives an item's criterion there, and `_shortlist` scans a ranking
for the best. The formulas of the criteria at a point, such as Thompson's Eq. 6, are in
`cutscore.irt.criteria`; here they are looked up.
"""

from math import exp, inf, log, nan, sqrt
from typing import NamedTuple

import numpy as np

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
    ADAPTIVE,
    AT_CUTSCORE,
    AT_ESTIMATE,
    CONTENT_GAVE_WAY,
    EXPOSURE_GAVE_WAY,
    NONE,
    OPENING,
    OPENING_GAVE_WAY,
    OUT_OF_POOL,
    PRETEST,
    PRETEST_GAVE_WAY,
    REACH,
    UNAIMED,
    Plan,
    Pricing,
    Ranking,
    StepState,
    Tables,
    Workspace,
)
from cutscore.kernels.eligibility import (
    at_random,
    first_eligible,
    is_eligible,
    nearest_to_admission,
)
from cutscore.kernels.estimation import aim_at_estimate, expected_a_posteriori, posterior_mass
from cutscore.kernels.jit import call, kernel
from cutscore_schemas.arrays import Floats

TIE = 1e-8  # values this close, relative to their size, are equal, and the earlier item wins
OUT_OF_REACH = 1e300  # lowers a value below any other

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
def select(plan: Plan, work: Workspace) -> None:
    """Fill `work.turn` with the next items, and say why. The turn stays empty if no item is left.

    Nothing is noted as given, since audit and rescoring go on with the recorded items whatever is
    chosen here.
    """
    state = work.state
    state.criterion = state.aim = state.alt_z = nan
    state.gave_way = 0
    if plan.blueprint.search_address:
        call(plan.blueprint.search_address, (plan, work))
    elif plan.stages.routing_address:
        call(plan.stages.routing_address, (plan, work))
    else:
        item = _next_item(plan, work)
        work.turn[0], state.turn_size = item, item != NONE
        if state.pays_prices and item != NONE and state.role == ADAPTIVE:
            state.markup *= plan.pricing.surcharges[work.admission[item]]


@kernel
def _next_item(plan: Plan, work: Workspace) -> int:
    """Return an opening item, a pretest item, or the best of the area that is due."""
    state, content = work.state, plan.content
    if state.length < len(content.opening):
        if work.status[content.opening[state.length]] != OUT_OF_POOL:
            state.role = OPENING
            return int(content.opening[state.length])
        state.gave_way |= OPENING_GAVE_WAY
    elif _is_pretest_position(state, content.pretest_count, plan.stopper.min_items):
        item, state.role = at_random(work, content.pretest), PRETEST
        if item != NONE:
            return item
        state.gave_way |= PRETEST_GAVE_WAY
    state.role = ADAPTIVE
    context, area = take_aim(plan, work), int(content.schedule[state.answers])
    while area != NONE:
        item = _choose_within(plan, work, context, area)
        if item != NONE:
            return item
        state.gave_way |= CONTENT_GAVE_WAY
        work.given[area] = inf  # it has nothing left, so it is never again the one behind
        area = _furthest_behind(content.shares, work.given, state.answers)
    return NONE


@kernel
def _is_pretest_position(state: StepState, count: int, min_items: int) -> bool:
    """Draw whether a pretest item comes next, evenly over the shortest test after item 1."""
    owed, positions = count - (state.length - state.answers), min_items - state.length
    if owed == 0 or state.length == 0 or positions <= 0:
        return False
    return draws.uniform(state.stream, draws.PRETEST_POSITION, state.length) * positions < owed


@kernel
def _furthest_behind(shares: Floats, given: Floats, answers: int) -> int:
    """Return the area that is furthest short of its share, or NONE if all are used up."""
    furthest, most = NONE, -inf
    for area in range(len(given)):
        behind = shares[area] * (answers + 1) - given[area]
        if behind > most + 1e-9:
            furthest, most = area, behind
    return furthest


@kernel
def _choose_within(plan: Plan, work: Workspace, context: SelectionContext, area: int) -> int:
    """Return the item chosen from one area, or NONE if it has none left."""
    state, lists = work.state, plan.pricing.rankings[context.tier]
    first, end = plan.content.first_rank[area], plan.content.first_rank[area + 1]
    candidates = lists[context.ranking][first:end]
    # An item never becomes eligible again, so each list is skipped through only once.
    cursor = (context.tier * len(lists) + context.ranking) * len(work.given) + area
    start = work.skipped[cursor] = first_eligible(work, candidates, work.skipped[cursor])
    if start == len(candidates):
        rank = nearest_to_admission(work, candidates)
        if rank == NONE:
            return NONE
        item, upper_bound = int(candidates[rank]["item"]), candidates[rank]["upper_bound"]
        state.criterion = _net_value(plan, work, context, item, upper_bound)
        state.gave_way |= EXPOSURE_GAVE_WAY
        return item
    if plan.selector.method == RANDOM:
        return at_random(work, candidates)
    candidates, may_rescan = candidates[start:], plan.selector.method == WEIGHTED
    while _shortlist(plan, work, context, candidates) and may_rescan:
        candidates, may_rescan = lists[-1][first:end], False  # this list settles near-ties
    pick, choices = 0, min(plan.selector.randomesque, state.listed)
    if choices > 1:
        pick = int(choices * draws.uniform(state.stream, draws.RANDOMESQUE, state.length))
    state.criterion = work.shortlist_values[pick]
    return int(work.shortlist[pick])


@kernel
def _shortlist(plan: Plan, work: Workspace, context: SelectionContext, candidates: Ranking) -> bool:
    """List the best few eligible items, and return whether any two were nearly tied.

    Near-ties can form a chain, whose winner depends on the order of the scan.
    """
    items, values = work.shortlist, work.shortlist_values
    rank, listed, floor, has_near_tie = NONE, 0, -inf, False
    while True:
        rank = _next_rival(plan.pricing, work, context, candidates, rank + 1, floor)
        if rank == NONE:
            break
        item, upper_bound = candidates[rank]["item"], candidates[rank]["upper_bound"]
        if not is_eligible(work, item):
            continue
        value = _net_value(plan, work, context, item, upper_bound)
        if value < floor:
            continue
        place = listed
        while place:
            lead = value - values[place - 1]
            is_tie = abs(lead) <= TIE * abs(value)
            has_near_tie |= is_tie and lead != 0
            if not (item < items[place - 1] if is_tie else lead > 0):
                break
            if place < len(items):
                items[place], values[place] = items[place - 1], values[place - 1]
            place -= 1
        if place < len(items):
            items[place], values[place] = item, value
        listed = min(listed + 1, len(items))
        if listed == len(items):
            floor = values[listed - 1] - TIE * abs(values[listed - 1])
    work.state.listed = listed
    return has_near_tie


@kernel
def _next_rival(
    pricing: Pricing,
    work: Workspace,
    context: SelectionContext,
    candidates: Ranking,
    start: int,
    floor: float,
) -> int:
    """Return the first rank from `start` whose item could be worth `floor`, or NONE.

    Under prices a scan is long, and passes items that are used, withheld or too dear in no order
    that a CPU can predict. So one comparison serves for all three, and indexes are unsigned.
    """
    prices, surcharges = pricing.prices, pricing.surcharges
    chances, status = work.admission, work.status
    for rank, ranked in enumerate(candidates[start:], start):
        item = np.uint32(ranked["item"])
        most = ranked["upper_bound"] * context.bound_factor + context.bound_excess
        if most < floor:
            break
        if context.markup:
            most -= _cost(context, prices[item], surcharges[chances[item]], True)
        if not most - status[item] * OUT_OF_REACH < floor:
            return rank
    return NONE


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
def _net_value(
    plan: Plan, work: Workspace, context: SelectionContext, item: int, upper_bound: float
) -> float:
    """Return an item's value, less what it costs this examinee."""
    value = value_of(plan, work, context, item, upper_bound)
    if not context.markup:
        return value
    price, surcharge = plan.pricing.prices[item], plan.pricing.surcharges[work.admission[item]]
    return value - _cost(context, price, surcharge, plan.selector.method == EXACT)


@kernel
def _cost(context: SelectionContext, price: float, surcharge: float, is_ranked: bool) -> float:
    """Return what an item costs this examinee, or only what its upper bound leaves out of that."""
    return (context.markup * surcharge - context.ranked_markup * is_ranked) * price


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
