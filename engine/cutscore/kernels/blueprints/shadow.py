"""Keep track of a shadow test: what it holds, what has been given, and each row's totals."""

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import (
    AVAILABLE,
    BARRED,
    GIVEN,
    UNADMITTED,
    WHOLE,
    CompiledBlueprint,
    CompiledRow,
    ShadowTest,
)
from cutscore.kernels.data import (
    ALWAYS,
    NONE,
    OUT_OF_POOL,
    CompiledContent,
    Plan,
    Workspace,
)
from cutscore.kernels.jit import kernel, large_kernel
from cutscore_schemas.arrays import Scores

MOST_SHORTFALL = 2**20  # that of the unit furthest from admission


@kernel
def catch_up(plan: Plan, work: Workspace) -> None:
    """Bring the shadow test up to date with the items answered, and with a log's swaps."""
    blueprint, shadow, state, recorded = plan.blueprint, work.shadow, work.state, work.recorded
    search = shadow.search
    if state.caught_up == NONE:
        search.stream, search.certain = state.stream, state.certain
        clear(blueprint, shadow)
        for item in range(len(work.status) if state.is_restricted or state.length else 0):
            if work.status[item]:
                bar(blueprint, shadow, item)
    while search.replayed + 1 < len(recorded) and recorded[search.replayed] <= state.length:
        column = recorded[search.replayed + 1]
        if 0 <= column < len(shadow.status):  # a forged log may name any column
            meet(blueprint, shadow, column % len(shadow.keys))
            if shadow.status[column] != GIVEN:
                flip(blueprint, shadow, column)
        search.replayed += 2
    for position in range(max(state.caught_up, 0), state.length):
        give(blueprint, plan.content, shadow, work.status, work.path[position])
    state.caught_up = state.length


@large_kernel
def clear(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Empty the shadow test for a new examinee."""
    search, units = shadow.search, len(shadow.keys)
    search.taken = search.offset = search.ahead = search.violated = search.trail = 0
    search.clock, search.gain, search.replayed, search.last_rank = 0, 0, 0, NONE
    search.examinee += 1
    for row in blueprint.shared_rows:
        _clear_row(blueprint, shadow, row)
        _note_if_violated(shadow, row)
    for kind in blueprint.kinds:
        for column in range(kind.first_unit, len(shadow.status), units):
            is_usable = blueprint.columns[column].first_item != NONE
            shadow.kind_status[column] = AVAILABLE if is_usable else BARRED
    for unit in range(0 if len(blueprint.kinds) else units):
        _clear_unit(blueprint, shadow, unit)
    for unit in blueprint.openers:
        meet(blueprint, shadow, unit)


@large_kernel
def meet(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> None:
    """Set a unit's state up for this examinee, unless that has been done."""
    if shadow.met_by[unit] != shadow.search.examinee:
        _clear_unit(blueprint, shadow, unit)


@kernel
def _clear_unit(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int) -> None:
    """Empty a unit's columns, and draw whether it is admitted. A set draws as its first item."""
    item, admission, shortfall = blueprint.columns[unit].first_item, shadow.admission, 0
    if 0 <= item < len(admission) and blueprint.items[item].lead == unit:
        shadow.costs[unit] = shadow.item_costs[item] if len(shadow.item_costs) else 0.0
        draw = draws.uniform(shadow.search.stream, draws.ADMISSION, item) * ALWAYS
        if admission[item] <= draw and admission[item] < shadow.search.certain:
            share = min(draw / (admission[item] + 0.5) / (2 * ALWAYS), 1.0)
            shortfall = 1 + int(share * MOST_SHORTFALL)
    shadow.met_by[unit], shadow.shortfalls[unit] = shadow.search.examinee, shortfall
    column = unit
    while column < len(shadow.status):
        place = shadow.places[column]
        place.is_held = place.is_swapped = place.is_depleted = False
        place.tabu_until = 0
        shadow.status[column] = BARRED if item == NONE else UNADMITTED if shortfall else AVAILABLE
        shadow.values[column] = shadow.net_values[column] = 0
        column += len(shadow.keys)
    if blueprint.own_rows[unit] != NONE:
        _clear_row(blueprint, shadow, blueprint.own_rows[unit])


@kernel
def _clear_row(blueprint: CompiledBlueprint, shadow: ShadowTest, row: int) -> None:
    total = shadow.totals[row]
    total.low, total.high = blueprint.rows[row].low, blueprint.rows[row].high
    total.held, total.given, total.penalty, total.slot = 0.0, 0.0, 1.0, NONE


@large_kernel
def flip(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    """Put a column into the shadow test, or take it out. It must not have been given."""
    search, place = shadow.search, shadow.places[column]
    place.is_held = not place.is_held
    sign = 1 if place.is_held else -1
    if place.is_held:
        place.slot, shadow.ahead[search.ahead] = search.ahead, column
        search.ahead += 1
    else:
        _unlist(shadow, column)
    search.gain += sign * shadow.values[column]
    for k in entries_of(blueprint, column):
        entry = blueprint.entries[k]
        shadow.totals[entry.other].held += sign * entry.weight
        _note_if_violated(shadow, entry.other)


@large_kernel
def rewind(blueprint: CompiledBlueprint, shadow: ShadowTest, length: int) -> None:
    """Take back the latest flips, until the trail has this length."""
    search = shadow.search
    while search.trail > length:
        search.trail -= 1
        flip(blueprint, shadow, shadow.trail[search.trail])


@kernel
def list_swaps(shadow: ShadowTest) -> int:
    """List the columns that this step leaves flipped, for the log, and return their number."""
    search, swaps = shadow.search, 0
    for column in shadow.trail[: search.trail]:
        shadow.places[column].is_swapped ^= True
    for column in shadow.trail[: search.trail]:
        if shadow.places[column].is_swapped:
            shadow.places[column].is_swapped = False
            shadow.swaps[swaps] = column
            swaps += 1
    return swaps


@kernel
def bar(blueprint: CompiledBlueprint, shadow: ShadowTest, item: int) -> None:
    """Rule out an item, and with it any set that is given only whole."""
    unit = blueprint.items[item].carrier
    if unit != NONE:
        meet(blueprint, shadow, unit)
        for column in range(unit, len(shadow.status), len(shadow.keys)):
            _bar_in(blueprint, shadow, shadow.status, column)


@kernel
def _bar_in(blueprint: CompiledBlueprint, shadow: ShadowTest, status: Scores, column: int) -> None:
    status[column] = max(status[column], BARRED)
    if len(blueprint.openers) and blueprint.columns[column].opener != NONE:
        shadow.places[blueprint.columns[column].opener].is_depleted = True


@large_kernel
def give(
    blueprint: CompiledBlueprint,
    content: CompiledContent,
    shadow: ShadowTest,
    status: Scores,
    item: int,
) -> None:
    """Note that an item has been given, and bar whatever no longer fits beside it."""
    search, about = shadow.search, blueprint.items[item]
    for k in range(content.first_enemy[item], content.first_enemy[item + 1]):
        bar(blueprint, shadow, content.enemies[k])
    sibling = about.first if about.lead != item else NONE
    while sibling != NONE:  # a set has one turn
        status[sibling] = OUT_OF_POOL
        bar(blueprint, shadow, sibling)
        sibling = blueprint.items[sibling].following
    if about.carrier == NONE:
        return
    for unit in (about.lead, about.carrier):
        meet(blueprint, shadow, unit)
        if shadow.status[unit + search.offset] != GIVEN:
            _give_column(blueprint, shadow, unit + search.offset)
    search.last_rank = max(search.last_rank, blueprint.columns[about.lead].rank)
    search.taken += 1
    if search.taken == blueprint.shortest:
        search.offset = len(shadow.status) - len(shadow.keys)
        for column in range(search.offset):  # the first part, if there are two, is over
            shadow.kind_status[column] = max(shadow.kind_status[column], BARRED)


@large_kernel
def rules_hold(blueprint: CompiledBlueprint, shadow: ShadowTest) -> bool:
    """Whether the items given so far meet every rule, so that the test may stop here."""
    for row in blueprint.shared_rows:
        if blueprint.rows[row].is_rule:
            low, high = bounds_at(blueprint.rows[row], shadow.search.taken)
            if not low <= shadow.totals[row].given <= high:
                return False
    return shadow.search.taken >= blueprint.shortest


@kernel
def bounds_at(row: CompiledRow, length: int) -> tuple[float, float]:
    """Return a rule's bounds for a test of this length. A share is rounded outwards."""
    if not row.is_share:
        return row.low, row.high
    return float(row.low_share * length // WHOLE), float(-(-row.high_share * length // WHOLE))


@kernel
def target_at(row: CompiledRow, length: int) -> tuple[float, float]:
    """Return the bounds to steer for: a share as it was written, if whole items can make it up."""
    if row.steers_inside:
        low, high = -(-row.low_share * length // WHOLE), row.high_share * length // WHOLE
        if low <= high:
            return float(low), float(high)
    return bounds_at(row, length)


@kernel
def distance(total: float, low: float, high: float) -> float:
    """Return how far a total lies outside its bounds."""
    return max(low - total, total - high, 0.0)


@kernel
def span_of(
    blueprint: CompiledBlueprint, row: int, column: int, weight: float
) -> tuple[float, float]:
    """Return the least and the greatest weight in a row, of the kind of a column that has this."""
    grade, units = blueprint.rows[row].grade, len(blueprint.kind_of)
    if grade == NONE:
        return weight, weight
    kind = blueprint.kind_of[column - units * (column >= units)]
    return blueprint.spans[grade, kind, 0], blueprint.spans[grade, kind, 1]


@kernel
def _give_column(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    """Note a column as given, and bar those that would now take a row over its upper bound."""
    if not shadow.places[column].is_held:  # a rescored or forged log can give any item
        flip(blueprint, shadow, column)
    _unlist(shadow, column)
    shadow.status[column] = GIVEN
    for k in entries_of(blueprint, column):
        row = blueprint.entries[k].other
        total, heaviest = shadow.totals[row], blueprint.rows[row].heaviest
        total.given += blueprint.entries[k].weight
        room = total.high - total.given
        if 0 < heaviest > room:
            status = shadow.status if blueprint.rows[row].is_own else shadow.kind_status
            for m in range(blueprint.rows[row].first_member, blueprint.rows[row + 1].first_member):
                member = blueprint.members[m]
                if span_of(blueprint, row, member.other, member.weight)[0] > room:
                    _bar_in(blueprint, shadow, status, member.other)


@kernel
def _unlist(shadow: ShadowTest, column: int) -> None:
    """Take a column off the list of those ahead."""
    search, slot = shadow.search, shadow.places[column].slot
    search.ahead -= 1
    last = shadow.ahead[slot] = shadow.ahead[search.ahead]
    shadow.places[last].slot = slot


@kernel
def _note_if_violated(shadow: ShadowTest, row: int) -> None:
    """Put a row on the list of violated rows, or take it off, as its total requires."""
    search, total = shadow.search, shadow.totals[row]
    is_violated = (total.held < total.low) | (total.held > total.high)
    if is_violated == (total.slot != NONE):
        return
    if is_violated:
        total.slot, shadow.violated[search.violated] = search.violated, row
        search.violated += 1
    else:
        search.violated -= 1
        last = shadow.violated[total.slot] = shadow.violated[search.violated]
        shadow.totals[last].slot = total.slot
        total.slot = NONE


@kernel
def entries_of(blueprint: CompiledBlueprint, column: int) -> range:
    """Return where a column's rows and weights lie in `blueprint.entries`."""
    return range(blueprint.columns[column].first_entry, blueprint.columns[column + 1].first_entry)
