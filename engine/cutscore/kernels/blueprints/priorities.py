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
    BARRED,
    HIGHEST_PRICE,
    TOP_VALUE,
    UNADMITTED,
    CompiledBlueprint,
    ShadowTest,
)
from cutscore.kernels.blueprints.shadow import distance, entries_of, meet, target_at
from cutscore.kernels.curves import clip, grid_position
from cutscore.kernels.data import NONE, Plan, Workspace
from cutscore.kernels.jit import kernel, large_kernel
from cutscore.kernels.valuation import EXACT, RANDOM, TABULATED, SelectionContext, value_of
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

    With kinds, that is left to `refresh`, for all but those ahead. Values and prices are the only
    figures of the search that depend on the CPU. Each is rounded once, with audit's nudge added.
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
    search.markup, search.nudge = context.markup / top, state.nudge
    # Prices are for the whole of the shortest test, and say ever less about its last few items.
    left = max(blueprint.shortest - search.taken, 0)
    search.price_weight = min(left / (FADING * blueprint.shortest), 1.0) if place >= 0 else 0.0
    last_row = len(blueprint.prices) - 1.0
    search.price_row, search.step = clip(place * last_row, 0.0, last_row), search.step + 1
    _set_net_values(blueprint, shadow)


@kernel
def refresh(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    """Where there are kinds, work out one column's status and net value for this step."""
    if len(blueprint.kinds) and shadow.places[column].refreshed != shadow.search.step:
        _refresh(blueprint, shadow, column)


@large_kernel
def _refresh(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    units, search = len(shadow.keys), shadow.search
    start = units if column >= units else 0
    unit, is_valued = column - start, start == search.offset
    is_set = unit >= len(blueprint.items)
    item = blueprint.columns[unit].first_item if is_set else NONE
    while item != NONE:
        _refresh_alone(blueprint, shadow, item, start)
        item = blueprint.items[item].following
    _refresh_alone(blueprint, shadow, unit, start)
    if is_valued and is_set:
        _value_set(blueprint, shadow, unit)
    if is_valued and search.markup:
        _charge(shadow, unit, unit + 1)


@kernel
def _refresh_alone(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int, start: int) -> None:
    """Work out a unit's status in the part from `start`, and its value as if it were in no set."""
    search, column = shadow.search, unit + start
    meet(blueprint, shadow, unit)
    first = blueprint.kinds[blueprint.kind_of[unit]].first_unit
    status = max(shadow.status[column], shadow.kind_status[start + first])
    for k in entries_of(blueprint, column) if len(blueprint.weights) else range(0):
        entry = blueprint.entries[k]  # a sum may have room for only the lighter of a kind
        total, about = shadow.totals[entry.other], blueprint.rows[entry.other]
        if about.heaviest > 0 and total.given > 0 and entry.weight > total.high - total.given:
            status = max(status, BARRED)
    shadow.status[column], shadow.places[column].refreshed = status, search.step
    shadow.net_values[column] = 0
    if start == search.offset:
        row, weight = search.price_row, search.price_weight
        price = _read_one(blueprint.unit_prices.T, row, weight, search.nudge, unit) if weight else 0
        shadow.prices[unit], shadow.values[column] = price, 0
        if unit < blueprint.values.shape[1]:
            value = _read_one(blueprint.unit_values.T, search.value_row, 1.0, search.nudge, unit)
            shadow.values[column] = value
        shadow.net_values[column] = shadow.values[column] - price


@kernel
def _height_between(curve: Floats, x: float) -> float:
    below = min(int(x), len(curve) - 1)
    above = min(below + 1, len(curve) - 1)
    return float(curve[below] + (x - below) * (curve[above] - curve[below]))


@kernel
def _charge(shadow: ShadowTest, start: int, end: int) -> None:
    """Take what their exposure costs this examinee off a range of units.

    The prices of rules cancel over a whole test. Those of exposure do not, so values fall too.
    """
    search, costs, prices = shadow.search, shadow.costs[start:end], shadow.prices[start:]
    first = start + search.offset
    values, net_values = shadow.values[first:], shadow.net_values[first:]
    markup, half = search.markup * TOP_VALUE, 0.5 + search.nudge
    for k in range(len(costs)):
        charge = np.int32(min(markup * costs[k], HIGHEST_PRICE) + half)
        prices[k] += charge
        values[k] -= charge
        net_values[k] -= charge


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
def _set_net_values(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Value each set by its items, and take each unit's price off its value."""
    search, prices, units = shadow.search, shadow.prices, len(shadow.keys)
    row, weight = search.price_row, search.price_weight
    if len(blueprint.kinds):
        _read_between(blueprint.least_prices, row, weight, search.nudge, shadow.least_prices)
        _bound_openers(blueprint, shadow)
        for k in range(search.ahead):
            refresh(blueprint, shadow, shadow.ahead[k])
        return
    values, net_values = shadow.values[search.offset :], shadow.net_values[search.offset :]
    _read_between(blueprint.prices, row, weight, search.nudge, prices)
    for unit in range(units):
        net_values[unit] = values[unit] - prices[unit]
    for unit in range(len(blueprint.items), units):
        _value_set(blueprint, shadow, unit)
    _charge(shadow, 0, units if search.markup else 0)


@kernel
def _bound_openers(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Give each set that is picked from the most that its net value can be, until it is refreshed.

    That rests on the sum of its fewest best picks, which fails once any is barred, and on the next.
    """
    first, prices = shadow.search.offset, shadow.least_prices
    bounds = blueprint.pick_bounds[int(shadow.search.value_row)]
    for k, unit in enumerate(blueprint.openers):
        about, price = blueprint.columns[unit], prices[blueprint.leading_kinds + k]
        picks = bounds[k, 0] - about.fewest * price
        picks += (about.most - about.fewest) * max(bounds[k, 1] - price, 0.0)
        shadow.net_values[unit + first] = int(picks) - prices[blueprint.kind_of[unit]]
        if shadow.places[unit + first].is_depleted:
            refresh(blueprint, shadow, unit + first)


@kernel
def _value_set(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> None:
    """Value a set by its items, all of which have been valued."""
    about, first, value, picks = blueprint.columns[unit], shadow.search.offset, 0, 0
    item = about.first_item if about.size else NONE
    while item != NONE:
        value += shadow.values[item + first] if blueprint.items[item].carrier == unit else 0
        item = blueprint.items[item].following
    if about.size == 0 and about.first_item != NONE:
        picks = _best_picks(blueprint, shadow, unit + first)
    if shadow.shortfalls[unit]:
        value -= UNADMITTED_LOSS * min(max(about.size, blueprint.longest_turn), 1000)
        value -= shadow.shortfalls[unit]
    shadow.values[unit + first] = value
    shadow.net_values[unit + first] = value + picks - shadow.prices[unit]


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
def rank_units(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Give each unit that can lead a turn a key, which is higher the sooner it should be tried."""
    first, keys, shortfalls = shadow.search.offset, shadow.keys, shadow.shortfalls
    status, net_values = shadow.status[first:], shadow.net_values[first:]
    for kind in blueprint.kinds[: blueprint.leading_kinds]:
        keys[kind.first_unit] = 0
    units = 0 if len(blueprint.kinds) else len(keys)
    for unit in range(units):
        keys[unit] = _item_key(unit, status[unit], shortfalls[unit], net_values[unit])
    for unit in range(len(blueprint.items), units):
        keys[unit] = _set_key(blueprint, shadow, unit)
    start, lookahead = 0, blueprint.lookahead
    for k in range(len(lookahead)):
        family = blueprint.rows[lookahead[k]].family
        if shadow.search.taken >= blueprint.shortest:
            _favour_holding(blueprint, shadow, lookahead[k])
        if k + 1 == len(lookahead) or blueprint.rows[lookahead[k + 1]].family != family:
            if family != NONE:
                _favour_due(blueprint, shadow, start, k + 1)
            start = k + 1
    if len(blueprint.ranks):
        _keep_order(blueprint, shadow)


@kernel
def _item_key(unit: int, status: int, shortfall: int, net_value: int) -> int:
    """Return a unit's key before the rules favour it."""
    score = -LAST_RESORT - shortfall if shortfall else net_value
    return NO_KEY if status > UNADMITTED else (score << UNIT_BITS) - unit


@kernel
def _set_key(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> int:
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
    status, shortfall = shadow.status[unit + first], shadow.shortfalls[unit]
    return _item_key(unit, status, shortfall, net_value // max(size, 1))


@large_kernel
def key_of(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> int:
    """Return a unit's key."""
    if len(blueprint.kinds) == 0:
        return int(shadow.keys[unit])
    column, rank = unit + shadow.search.offset, blueprint.columns[unit].rank
    refresh(blueprint, shadow, column)
    key = _item_key(unit, shadow.status[column], shadow.shortfalls[unit], shadow.net_values[column])
    if unit >= len(blueprint.items):
        key = _set_key(blueprint, shadow, unit)
    favour = shadow.keys[blueprint.kinds[blueprint.kind_of[unit]].first_unit]
    if NO_KEY in (key, favour) or _is_out_of_order(shadow, rank, rank):
        return NO_KEY
    for row in blueprint.graded_lookahead:
        weight = blueprint.weights[blueprint.rows[row].grade, unit]
        favour += graded_favour(blueprint, shadow, row, weight, weight)
    return int(key + favour)


@kernel
def unit_of(key: int) -> int:
    return -key & (1 << UNIT_BITS) - 1


@kernel
def _keep_order(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Rule out what would come too late, or before something ahead that has a lower rank."""
    ranks, keys, search = blueprint.ranks, shadow.keys, shadow.search
    search.next_rank = 2**31
    for k in range(search.ahead):
        if ranks[shadow.ahead[k]] != NONE:
            search.next_rank = min(search.next_rank, ranks[shadow.ahead[k]])
    for kind in blueprint.kinds[: blueprint.leading_kinds]:
        if _is_out_of_order(shadow, kind.lowest_rank, kind.highest_rank):
            keys[kind.first_unit] = NO_KEY
    for unit in range(0 if len(blueprint.kinds) else len(ranks)):
        keys[unit] = NO_KEY if _is_out_of_order(shadow, ranks[unit], ranks[unit]) else keys[unit]


@kernel
def _is_out_of_order(shadow: ShadowTest, lowest: int, highest: int) -> bool:
    """Whether no unit with a rank between these may come next."""
    search = shadow.search
    return (lowest != NONE) & ((highest < search.last_rank) | (lowest > search.next_rank))


@kernel
def graded_favour(
    blueprint: CompiledBlueprint, shadow: ShadowTest, row: int, lightest: float, heaviest: float
) -> int:
    """Return the most favour that `_favour_holding` would show to a weight between these two."""
    if shadow.search.taken < blueprint.shortest:
        return 0
    total = shadow.totals[row]
    before = distance(total.given, total.low, total.high)
    after = distance(total.given, total.low - heaviest, total.high - lightest)
    return FAVOUR * ((after < before) - (after > before))


@kernel
def _favour_holding(blueprint: CompiledBlueprint, shadow: ShadowTest, row: int) -> None:
    """Favour what brings a rule nearer to holding after the next turn, and not what breaks it."""
    about, given, search = blueprint.rows[row], shadow.totals[row].given, shadow.search
    low, high = target_at(about, search.taken + 1)
    if about.heaviest > 0 and low <= given <= high - about.heaviest:
        return
    size, weight, favour = NONE, 0.0, 0
    for member in blueprint.members[about.first_member : about.first_pick]:
        if member.other < search.offset:
            continue
        # Nearly all members are single items of one weight, and so are favoured alike.
        if blueprint.columns[member.other].size != size or member.weight != weight:
            size, weight = blueprint.columns[member.other].size, member.weight
            low, high = target_at(about, search.taken + max(size, 1))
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
            lack = max(target_at(blueprint.rows[row], length)[0] - shadow.totals[row].given, 0.0)
            owed, due = owed + lack, due | (lack > 0) << k - start
        if owed + (end - start) < length - taken:  # rounding cannot make up for so much room
            return
        if owed >= length - taken:
            family_rows = blueprint.family_rows[blueprint.rows[blueprint.lookahead[start]].family]
            for kind in blueprint.kinds[: blueprint.leading_kinds]:
                keys[kind.first_unit] += FAVOUR * (due >> family_rows[kind.first_unit] & 1)
            for unit in range(0 if len(blueprint.kinds) else len(keys)):
                keys[unit] += FAVOUR if due >> family_rows[unit] & 1 else 0
            return
