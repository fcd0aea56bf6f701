"""Decide in what order to try the units that could come next.

What the rules ask for comes first, then admission by exposure control, and then *net value*. That
is a unit's criterion less its price, which is what it uses up of the rules that bind and,
under priced exposure, of its own cap.

The shadow test guarantees the rules at the shortest and the longest length. Looking ahead keeps
them holding in between, so that the test can stop as soon as the evidence allows.
"""

from math import isnan

import numpy as np

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import (
    AVAILABLE,
    HIGHEST_PRICE,
    TOP_VALUE,
    UNADMITTED,
    CompiledBlueprint,
    ShadowTest,
)
from cutscore.kernels.blueprints.shadow import bounds_at, distance, meet
from cutscore.kernels.curves import clip, grid_position
from cutscore.kernels.data import NONE, Plan, Workspace
from cutscore.kernels.eligibility import surcharge
from cutscore.kernels.jit import kernel, large_kernel
from cutscore.kernels.selection import EXACT, RANDOM, TABULATED, SelectionContext, value_of
from cutscore_schemas.arrays import Floats, Indexes

UNADMITTED_LOSS = 2 * TOP_VALUE  # for each item, so that a search prefers any that is admitted
FADING = 1 / 3  # the share of the shortest test over which prices fall to nothing

# A key packs, from its highest bits down, the rules' favour, net value, and the unit's number.
UNIT_BITS = 19
LAST_RESORT, FAVOUR, NO_KEY = 2**24, 2**27 << UNIT_BITS, -(2**62)
HORIZON = 30  # how many items to look ahead


@kernel
def value_units(plan: Plan, work: Workspace, context: SelectionContext) -> None:
    """Work out the value and the net value of each unit, in the present part of the test.

    With kinds, that is left to `refresh`, for all but those ahead. Only in these two does the
    search meet a figure that depends on the CPU. Each is rounded once, with audit's nudge added.
    """
    blueprint, shadow, state = plan.blueprint, work.shadow, work.state
    search, lattice, method = shadow.search, plan.lattice, plan.selector.method
    values = shadow.values[search.offset : search.offset + len(shadow.keys)]
    theta = state.theta if isnan(state.aim) else state.aim
    if method in (EXACT, TABULATED):
        row = float(context.ranking) if method == EXACT else grid_position(lattice, theta)
        search.value_row = row = clip(row, 0.0, len(blueprint.values) - 1.0)
        if len(blueprint.kinds) == 0:
            _read_between(blueprint.values, row, 1.0, state.nudge, values)
        top = _height_between(blueprint.tops, row)
    else:
        raw, top = shadow.raw_values[: len(plan.tables.first_row) - 1], 1e-300
        for item in range(len(raw)):
            if method == RANDOM:
                raw[item] = draws.uniform(
                    state.stream, draws.RANDOM_ITEM, state.length << 32 | item
                )
            else:
                raw[item] = max(value_of(plan, work, context, item, 0.0), 0.0)
            top = max(top, raw[item])
        for item in range(len(raw)):
            values[item] = int(raw[item] / top * TOP_VALUE + 0.5 + state.nudge)
    place = (theta - lattice.low) / (lattice.high - lattice.low) if method != RANDOM else -1.0
    search.markup, search.scarce = context.markup / top, plan.pricing.scarce
    search.nudge = state.nudge
    # Prices are for the whole of the shortest test, and say ever less about its last few items.
    left = max(blueprint.shortest - search.taken, 0)
    weight = min(left / (FADING * blueprint.shortest), 1.0) if place >= 0 else 0.0
    last_row = len(blueprint.prices) - 1.0
    _set_net_values(blueprint, shadow, clip(place * last_row, 0.0, last_row), weight)


@large_kernel
def refresh(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    """Where there are kinds, work out one column's status and net value for this step."""
    if len(blueprint.kinds) == 0:
        return
    search, units = shadow.search, len(shadow.keys)
    start = units if column >= units else 0
    unit = column - start
    meet(blueprint, shadow, unit)
    first, net_value = blueprint.kinds[blueprint.kind_of[unit]].first_unit, 0
    shadow.status[column] = max(shadow.status[column], shadow.kind_status[start + first])
    if start == search.offset and unit < blueprint.values.shape[1]:
        value = _read_one(blueprint.values, search.value_row, 1.0, search.nudge, unit)
        shadow.values[column] = value - _charge(blueprint, shadow, unit)
        net_value = shadow.values[column] - shadow.prices[first]
    shadow.net_values[column] = net_value


@kernel
def _height_between(curve: Floats, x: float) -> float:
    below = min(int(x), len(curve) - 1)
    above = min(below + 1, len(curve) - 1)
    return float(curve[below] + (x - below) * (curve[above] - curve[below]))


@kernel
def _charge(blueprint: CompiledBlueprint, shadow: ShadowTest, item: int) -> int:
    """Return what an item's exposure costs this examinee."""
    search = shadow.search
    if not search.markup:
        return 0
    markup = search.markup * surcharge(search.scarce, shadow.admission[blueprint.items[item].first])
    charge = markup * shadow.exposure_prices[item] * TOP_VALUE
    return int(min(charge, HIGHEST_PRICE) + 0.5 + search.nudge)


@kernel
def _read_one(table: Floats, row: float, weight: float, nudge: float, j: int) -> np.int32:
    """Read a table between two of its rows, weight that, and round."""
    below, above = table[int(row), j], table[min(int(row) + 1, len(table) - 1), j]
    return np.int32(weight * (below + (row - int(row)) * (above - below)) + (0.5 + nudge))


@large_kernel
def _read_between(table: Floats, row: float, weight: float, nudge: float, out: Indexes) -> None:
    for j in range(table.shape[1]):
        out[j] = _read_one(table, row, weight, nudge, j)


@large_kernel
def _set_net_values(
    blueprint: CompiledBlueprint, shadow: ShadowTest, price_row: float, weight: float
) -> None:
    """Value each set by its items, and take each unit's price off its value."""
    search, prices = shadow.search, shadow.prices
    if len(blueprint.kinds):
        for kind in blueprint.kinds:
            unit = kind.first_unit
            prices[unit] = _read_one(blueprint.prices, price_row, weight, search.nudge, unit)
        for k in range(search.ahead):
            refresh(blueprint, shadow, shadow.ahead[k])
        return
    first, units, items = search.offset, len(shadow.keys), len(blueprint.items)
    values = shadow.values[first : first + units]
    net_values = shadow.net_values[first : first + units]
    _read_between(blueprint.prices, price_row, weight, search.nudge, prices)
    for unit in range(items, units):
        about, values[unit] = blueprint.columns[unit], 0
        item = about.first_item if about.size else NONE
        while item != NONE:
            values[unit] += values[item] if blueprint.items[item].carrier == unit else 0
            item = blueprint.items[item].following
    for unit in range(units):
        net_values[unit] = values[unit] - prices[unit]
    for unit in range(items, units):
        about = blueprint.columns[unit]
        if about.size == 0 and about.first_item != NONE:
            net_values[unit] += _best_picks(blueprint, shadow, unit + first)
        if shadow.shortfalls[unit]:
            loss = UNADMITTED_LOSS * min(max(about.size, blueprint.longest_turn), 1000)
            values[unit] -= loss + shadow.shortfalls[unit]
            net_values[unit] -= loss + shadow.shortfalls[unit]
    # The prices of rules cancel over a whole test. Those of exposure do not, so values fall too.
    for item in range(len(shadow.exposure_prices) if search.markup else 0):
        if shadow.exposure_prices[item]:
            unit, charge = blueprint.items[item].lead, _charge(blueprint, shadow, item)
            prices[unit] += charge
            values[unit] -= charge
            net_values[unit] -= charge


@kernel
def _best_picks(blueprint: CompiledBlueprint, shadow: ShadowTest, opener: int) -> int:
    """Return the highest net value that the items picked from a set can have, rules aside."""
    about, first, total, ceiling = blueprint.columns[opener], shadow.search.offset, 0, 2**62
    for picked in range(about.most):
        best, item = -(2**62), about.first_item
        while item != NONE:
            key = (shadow.net_values[item + first] << 20) - item
            if shadow.status[item + first] == AVAILABLE and best < key < ceiling:
                best = key
            item = blueprint.items[item].following
        if best == -(2**62) or (picked >= about.fewest and best < 0):
            break
        total, ceiling = total - (-best >> 20), best
    return total


@kernel
def rank_units(blueprint: CompiledBlueprint, shadow: ShadowTest) -> int:
    """Give each unit that can lead a turn a key, which is higher the sooner it should be tried.

    Returns the highest rank that may come next, where the blueprint sets an order.
    """
    first, keys, shortfalls = shadow.search.offset, shadow.keys, shadow.shortfalls
    status, net_values = shadow.status[first:], shadow.net_values[first:]
    for kind in blueprint.kinds:
        keys[kind.first_unit] = 0
    for unit in range(0 if len(blueprint.kinds) else len(keys)):
        keys[unit] = _own_key(unit, status[unit], shortfalls[unit], net_values[unit])
    for unit in range(len(blueprint.items), len(keys)):
        _rank_set(blueprint, shadow, unit)
    start, lookahead = 0, blueprint.lookahead
    for k in range(len(lookahead)):
        family = blueprint.rows[lookahead[k]].family
        if shadow.search.taken >= blueprint.shortest:
            _favour_holding(blueprint, shadow, lookahead[k])
        if k + 1 == len(lookahead) or blueprint.rows[lookahead[k + 1]].family != family:
            if family != NONE:
                _favour_due(blueprint, shadow, start, k + 1)
            start = k + 1
    return _keep_order(blueprint, shadow)


@kernel
def _own_key(unit: int, status: int, shortfall: int, net_value: int) -> int:
    """Return a unit's key before the rules favour it."""
    score = -LAST_RESORT - shortfall if shortfall else net_value
    return NO_KEY if status > UNADMITTED else (score << UNIT_BITS) - unit


@kernel
def key_of(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> int:
    """Return a unit's key. With kinds, it must have been refreshed."""
    if len(blueprint.kinds) == 0:
        return int(shadow.keys[unit])
    column = unit + shadow.search.offset
    own = _own_key(unit, shadow.status[column], shadow.shortfalls[unit], shadow.net_values[column])
    return int(own + shadow.keys[blueprint.kinds[blueprint.kind_of[unit]].first_unit])


@kernel
def unit_of(key: int) -> int:
    return -key & (1 << UNIT_BITS) - 1


@kernel
def _rank_set(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> None:
    """Rank a set by its net value for each item, and none of its items on its own."""
    about, first = blueprint.columns[unit], shadow.search.offset
    net_value, size = int(shadow.net_values[unit + first]), about.size or about.fewest
    item = about.first_item
    if about.size == 0 and shadow.places[unit + first].is_held:  # its items have been picked
        net_value, size = -shadow.prices[unit], 0
    while item != NONE:
        shadow.keys[item] = NO_KEY
        if shadow.places[item + first].is_held:
            net_value, size = net_value + shadow.net_values[item + first], size + 1
        item = blueprint.items[item].following
    if shadow.status[unit + first] == AVAILABLE:
        shadow.keys[unit] = (net_value // max(size, 1) << UNIT_BITS) - unit


@kernel
def _keep_order(blueprint: CompiledBlueprint, shadow: ShadowTest) -> int:
    """Rule out what would come too late, or before something ahead that has a lower rank."""
    ranks, keys, last, lowest = blueprint.ranks, shadow.keys, shadow.search.last_rank, 2**31
    for k in range(shadow.search.ahead if len(ranks) else 0):
        if ranks[shadow.ahead[k]] != NONE:
            lowest = min(lowest, ranks[shadow.ahead[k]])
    for unit in range(len(ranks)):
        is_out = (ranks[unit] != NONE) & ((ranks[unit] < last) | (ranks[unit] > lowest))
        keys[unit] = NO_KEY if is_out else keys[unit]
    return lowest


@kernel
def _favour_holding(blueprint: CompiledBlueprint, shadow: ShadowTest, row: int) -> None:
    """Favour what brings a rule nearer to holding after the next turn, and not what breaks it."""
    about, given, search = blueprint.rows[row], shadow.totals[row].given, shadow.search
    low, high = bounds_at(about, search.taken + 1)
    if about.heaviest > 0 and low <= given <= high - about.heaviest:
        return
    size, weight, favour = NONE, 0.0, 0
    for member in blueprint.members[about.first_member : blueprint.rows[row + 1].first_member]:
        if member.other < search.offset:
            continue
        # Nearly all members are single items of one weight, and so are favoured alike.
        if blueprint.columns[member.other].size != size or member.weight != weight:
            size, weight = blueprint.columns[member.other].size, member.weight
            low, high = bounds_at(about, search.taken + max(size, 1))
            before, after = distance(given, low, high), distance(given + weight, low, high)
            favour = FAVOUR * ((after < before) - (after > before))
        shadow.keys[member.other - search.offset] += favour


@kernel
def _favour_due(blueprint: CompiledBlueprint, shadow: ShadowTest, start: int, end: int) -> None:
    """Favour the rules of a family that need every position up to some length.

    No item counts for two of them, so the earliest such length must be served now.
    """
    taken, keys = shadow.search.taken, shadow.keys
    nearest = max(taken + 1, blueprint.shortest)
    for length in range(nearest, min(nearest + HORIZON, blueprint.longest) + 1):
        owed, due = 0.0, 0
        for k in range(start, end):
            row = blueprint.lookahead[k]
            lack = max(bounds_at(blueprint.rows[row], length)[0] - shadow.totals[row].given, 0.0)
            owed, due = owed + lack, due | (lack > 0) << k - start
        if owed + (end - start) < length - taken:  # rounding cannot make up for so much room
            return
        if owed >= length - taken:
            family_rows = blueprint.family_rows[blueprint.rows[blueprint.lookahead[start]].family]
            for kind in blueprint.kinds:
                keys[kind.first_unit] += FAVOUR * (due >> family_rows[kind.first_unit] & 1)
            for unit in range(0 if len(blueprint.kinds) else len(keys)):
                keys[unit] += FAVOUR if due >> family_rows[unit] & 1 else 0
            return
