"""Selection: aim at some θ, then give the eligible item that is worth most there.

The formulas of the point criteria are in `cutscore.criteria`; here they are only looked up.
"""

from math import exp, inf, log, nan, sinh, sqrt
from typing import NamedTuple

from cutscore.jit import kernel
from cutscore.kernels import draws
from cutscore.kernels.curves import Stencil, height_at, place_of, read, stencil_at
from cutscore.kernels.data import AT_CUTSCORE, AT_ESTIMATE, FREE, NONE, UNAIMED, Plan, Sitting
from cutscore.kernels.estimation import alternative_aim, log_posterior, posterior_mass
from cutscore.kernels.vectors import clip, dot_row

TIE = 1e-8  # values this close, relative to their size, are equal, and the earlier item wins
INTERVAL_Z = 1.96

METHODS = ("exact", "tabulated", "interval-fisher", "weighted-fisher", "posterior-mi", "random")
EXACT, TABULATED, INTERVAL, WEIGHTED, POSTERIOR_MI, RANDOM = range(len(METHODS))


class Focus(NamedTuple):
    """What one choice needs to value any item."""

    ranking: int  # the list to scan
    slack: float  # a value is at most its ceiling times this
    lower: Stencil
    upper: Stencil


@kernel
def select(plan: Plan, sitting: Sitting) -> None:
    """Set the next item, or NONE if no item is left."""
    now, selector = sitting.now, plan.selector
    cutscore = _nearest_undecided(plan, sitting) if selector.aim != AT_ESTIMATE else 0
    now.aim = _aim(plan, sitting, cutscore)
    focus = _focus(plan, sitting, cutscore)
    if selector.method == RANDOM:
        now.item, now.criterion = _at_random(plan, sitting), nan
        return
    _shortlist(plan, sitting, focus)
    now.item = sitting.shortlist[0] if now.listed else NONE
    now.criterion = sitting.shortlist_values[0]


@kernel
def _nearest_undecided(plan: Plan, sitting: Sitting) -> int:
    now, cutscores = sitting.now, plan.stopper.cutscores
    nearest, end = (now.lowest, now.highest) if now.lowest < now.highest else (0, len(cutscores))
    while nearest + 1 < end and 2 * now.theta > cutscores[nearest] + cutscores[nearest + 1] + 1e-9:
        nearest += 1
    return nearest


@kernel
def _aim(plan: Plan, sitting: Sitting, cutscore: int) -> float:
    now, aim = sitting.now, plan.selector.aim
    now.alt_z = nan
    if aim == UNAIMED:
        return nan
    if aim == AT_ESTIMATE:
        is_alt = len(plan.tables.on_target) > 0
        return alternative_aim(plan, sitting) if is_alt and now.length else now.theta
    theta = float(plan.stopper.cutscores[cutscore])
    return theta if aim == AT_CUTSCORE else (theta + now.theta) / 2


@kernel
def _focus(plan: Plan, sitting: Sitting, cutscore: int) -> Focus:
    now, lattice, selector = sitting.now, plan.lattice, plan.selector
    lower = upper = float(lattice.first)
    ranking, slack = 0, 1.0
    if selector.method == EXACT:
        ranking = cutscore if len(selector.rankings) > 1 else 0
    elif selector.method == TABULATED:
        lower = upper = place_of(lattice, now.aim)
        ranking = int(upper + 0.5) - lattice.first
    elif selector.method == INTERVAL:
        reach = INTERVAL_Z / sqrt(now.length + 1)
        low, high = max(now.aim - reach, lattice.low), min(now.aim + reach, lattice.high)
        lower, upper = place_of(lattice, low), place_of(lattice, high)
        ranking = int((lower + upper) / 2 + 0.5) - lattice.first
        slack = 2 * sinh(selector.growth * (high - low) / 2) / selector.growth
    elif selector.method == WEIGHTED:
        per_mass = 1 / posterior_mass(plan, sitting)
        for j in range(len(sitting.scratch)):
            sitting.scratch[j] = sitting.posterior[j] * plan.estimator.moments[0, j] * per_mass
    elif selector.method == POSTERIOR_MI:
        _weigh_points(plan, sitting)
    return Focus(ranking, slack, stencil_at(lower), stencil_at(upper))


@kernel
def _value(plan: Plan, sitting: Sitting, focus: Focus, item: int, ceiling: float) -> float:
    method, table = plan.selector.method, plan.selector.criterion
    if method == EXACT:
        return ceiling
    if method == TABULATED:
        return read(table[item], focus.upper)
    if method == INTERVAL:  # Veerkamp and Berger (1997): ∫ I over the interval
        return read(table[item], focus.upper) - read(table[item], focus.lower)
    if method == WEIGHTED:  # ∫ I · posterior
        return dot_row(sitting.scratch, table, item)
    return _mutual_information(plan, sitting, item)


@kernel
def _weigh_points(plan: Plan, sitting: Sitting) -> None:
    """Place θ₁ and θ₂ of each centre, within the range, and weight them by the posterior."""
    lattice, points, curve = plan.lattice, sitting.points, sitting.scratch
    log_posterior(plan, sitting, curve)
    top, total = -inf, 0.0
    for j in range(len(points)):
        centre = plan.stopper.cutscores[j // 2] if len(points) > 2 else sitting.now.aim
        theta = centre + (plan.selector.delta if j % 2 else -plan.selector.delta)
        points[j, 0] = place_of(lattice, clip(theta, lattice.low, lattice.high))
        points[j, 1] = height_at(curve, points[j, 0])
        top = max(top, points[j, 1])
    for j in range(len(points)):
        points[j, 1] = exp(points[j, 1] - top)
        total += points[j, 1]
    for j in range(len(points)):
        points[j, 1] /= total


@kernel
def _mutual_information(plan: Plan, sitting: Sitting, item: int) -> float:
    """Thompson, Eq. 8, with the posterior as f(θ)."""
    tables, points, value = plan.tables, sitting.points, 0.0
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
def _shortlist(plan: Plan, sitting: Sitting, focus: Focus) -> None:
    """The best few eligible items. The scan ends where no ceiling reaches the least of them."""
    order = plan.selector.rankings[focus.ranking]
    items, values = sitting.shortlist, sitting.shortlist_values
    start = _first_eligible(plan, sitting, focus.ranking)
    listed, floor = 0, -inf
    for rank in range(start, len(order)):
        item, ceiling = order[rank]["item"], order[rank]["ceiling"]
        if ceiling * focus.slack < floor:
            break
        if sitting.status[item] != FREE:
            continue
        value = _value(plan, sitting, focus, item, ceiling)
        if value < floor:
            continue
        place = listed
        while place and _beats(item, value, items[place - 1], values[place - 1]):
            if place < len(items):
                items[place], values[place] = items[place - 1], values[place - 1]
            place -= 1
        if place < len(items):
            items[place], values[place] = item, value
        listed = min(listed + 1, len(items))
        if listed == len(items):
            floor = values[listed - 1] - TIE * abs(values[listed - 1])
    sitting.now.listed = listed


@kernel
def _beats(item: int, value: float, rival: int, rival_value: float) -> bool:
    return item < rival if abs(value - rival_value) <= TIE * abs(value) else value > rival_value


@kernel
def _first_eligible(plan: Plan, sitting: Sitting, ranking: int) -> int:
    """An item never becomes eligible again, so each list is skipped through only once."""
    order, rank = plan.selector.rankings[ranking], int(sitting.skipped[ranking])
    while rank < len(order) and sitting.status[order[rank]["item"]] != FREE:
        rank += 1
    sitting.skipped[ranking] = rank
    return rank


@kernel
def _at_random(plan: Plan, sitting: Sitting) -> int:
    now, items, attempt = sitting.now, len(sitting.status), 0
    now.listed = 0
    if _first_eligible(plan, sitting, 0) == items:
        return NONE
    while True:
        draw = draws.uniform(now.stream, draws.RANDOM_ITEM, (now.length << 32) + attempt)
        if sitting.status[int(draw * items)] == FREE:
            return int(draw * items)
        attempt += 1
