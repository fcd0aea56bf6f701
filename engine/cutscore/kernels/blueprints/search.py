"""Change a shadow test and keep it feasible, by a short tabu search.

Each move takes one violated row, and flips the column that helps it and leaves the least violation
overall. A flipped column is left alone for some moves, and a row counts for more each time it comes
up, so the search does not go round in circles. Its arithmetic is exact and its ties go by number,
so the result depends neither on the CPU nor on the order of any list.
"""

from math import inf
from typing import NamedTuple

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import (
    AVAILABLE,
    BARRED,
    GIVEN,
    TOP_VALUE,
    TRAIL,
    UNADMITTED,
    CompiledBlueprint,
    ShadowTest,
)
from cutscore.kernels.blueprints.kinds import least_added_violation
from cutscore.kernels.blueprints.priorities import UNADMITTED_LOSS, refresh
from cutscore.kernels.blueprints.shadow import distance, entries_of, flip, rewind, span_of
from cutscore.kernels.data import NONE
from cutscore.kernels.jit import kernel, large_kernel

FITTING_MOVES, REPAIR_MOVES = 8, 200  # to take in a better item, and to get round a barred one
FIT_FIRST = 4.0 * TOP_VALUE  # a cost of violation so high that net value only settles ties
TABU_TENURE = 4  # the fewest moves for which a flipped column is left alone
ORDERLY_MOVES = 24  # after so many, rows are taken at random

NARROW = 8  # times the columns ahead. A row with fewer members is searched member by member

EXCHANGES = 30  # of one set for another, tried in a step
EXCHANGE_MOVES, PICK_MOVES = 24, 5
VIOLATION_COST = TOP_VALUE / 4  # of being one item out of a bound, while exchanging
LONG_SHOT = TOP_VALUE // 10  # a set that promises so much less may still fit better
NEAR_ENOUGH = TOP_VALUE // 7  # a loss that better picks may make good


class Limits(NamedTuple):
    """What a search may do."""

    moves: int
    worst_status: int  # of a column that it adds
    lowest_rank: int  # likewise
    violation_cost: float  # the net value that it will give up to be one item nearer to a bound


class Goal(NamedTuple):
    """What one move is for."""

    row: int
    wanted: float  # 1 to raise its total, −1 to lower it
    kept: int  # a column that it may not flip
    most_gain: float  # in score, if it left no row violated
    limits: Limits


Flip = tuple[float, int]  # its score and minus its column, so that of two the greater is the better


@kernel
def start_from_best(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Start from the prepared shadow test that is of most value to this examinee."""
    best, most = 0, -(2**62)
    for number in range(len(blueprint.shadow_tests)):
        value = 0
        for column in blueprint.shadow_tests[number]:
            if column != NONE:
                refresh(blueprint, shadow, column)
                value += shadow.values[column] - UNADMITTED_LOSS * shadow.status[column] ** 4
        if value > most:
            best, most = number, value
    for column in blueprint.shadow_tests[best]:
        if column != NONE:
            move(blueprint, shadow, column)


@kernel
def repair(blueprint: CompiledBlueprint, shadow: ShadowTest, is_start: bool) -> bool:
    """Replace the barred columns ahead and, at the start of a test, the unadmitted ones.

    Returns whether every barred one could be replaced.
    """
    search, column, is_repaired = shadow.search, NONE, True
    while True:
        previous, column = column, len(shadow.status)
        for k in range(search.ahead):  # in order of number, since the list's order is arbitrary
            other = shadow.ahead[k]
            is_unadmitted = (
                is_start and shadow.status[other] == UNADMITTED and other < len(shadow.keys)
            )
            if previous < other < column and (is_unadmitted or shadow.status[other] == BARRED):
                column = other
        if column == len(shadow.status):
            return is_repaired
        limits = Limits(FITTING_MOVES, AVAILABLE, search.last_rank, FIT_FIRST)
        if not try_flip(blueprint, shadow, column, limits):
            limits = Limits(REPAIR_MOVES, UNADMITTED, search.last_rank, FIT_FIRST)
            if shadow.status[column] == BARRED and not try_flip(blueprint, shadow, column, limits):
                is_repaired = False


@large_kernel
def try_flip(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int, limits: Limits) -> bool:
    """Flip a column, and search for a feasible test around it. If that fails, undo it all."""
    start = shadow.search.trail
    if start < TRAIL:
        move(blueprint, shadow, column)
        if restore_feasibility(blueprint, shadow, column, limits):
            return True
    rewind(blueprint, shadow, start)
    return False


@large_kernel
def move(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> None:
    """Flip a column, and note that on the trail. Closing a set takes its items out too."""
    search, about = shadow.search, blueprint.columns[column]
    item = about.first_item if about.size == 0 and shadow.places[column].is_held else NONE
    while True:
        pick = column if item == NONE else item + column - column % len(shadow.keys)
        if item == NONE or is_ahead(shadow, pick):
            shadow.trail[search.trail] = pick
            search.trail += 1
            flip(blueprint, shadow, pick)
        if item == NONE:
            return
        item = blueprint.items[item].following


@kernel
def is_ahead(shadow: ShadowTest, column: int) -> bool:
    return shadow.places[column].is_held and shadow.status[column] != GIVEN


@large_kernel
def restore_feasibility(
    blueprint: CompiledBlueprint, shadow: ShadowTest, kept: int, limits: Limits
) -> bool:
    """Flip columns other than `kept` until no row is violated, and return whether that worked."""
    search, start, moves = shadow.search, shadow.search.trail, 0
    search.clock += 2 * TABU_TENURE + 1
    while search.violated and moves < limits.moves and search.trail < TRAIL:
        row = _next_row(shadow, moves)
        column = _best_flip(blueprint, shadow, row, kept, limits)
        if column != NONE:
            move(blueprint, shadow, column)
            tenure = TABU_TENURE + (moves + column) % TABU_TENURE
            shadow.places[column].tabu_until = search.clock + tenure
            shadow.totals[row].penalty += 1
        elif limits.moves <= ORDERLY_MOVES:
            break
        moves += 1
        search.clock += 1
    for k in range(start, search.trail):
        for entry in entries_of(blueprint, shadow.trail[k]):
            shadow.totals[blueprint.entries[entry].other].penalty = 1.0
    return search.violated == 0


@kernel
def _next_row(shadow: ShadowTest, moves: int) -> int:
    """Choose a violated row: one that is over before one that is under, and a narrow one first."""
    chosen, least = NONE, inf
    for k in range(shadow.search.violated):
        row = shadow.violated[k]
        total = shadow.totals[row]
        turn = float(row + len(shadow.totals) * (total.held < total.low))
        if moves >= ORDERLY_MOVES:
            turn = draws.uniform(draws.stream_of(moves, row), draws.RANDOM_ITEM, 0)
        if turn < least:
            chosen, least = row, turn
    return chosen


@kernel
def _best_flip(
    blueprint: CompiledBlueprint, shadow: ShadowTest, row: int, kept: int, limits: Limits
) -> int:
    """Return the flip that helps this row at least cost in violation and net value, or NONE."""
    about, search, members = blueprint.rows[row], shadow.search, blueprint.members
    wanted = 1.0 if shadow.totals[row].held < shadow.totals[row].low else -1.0
    goal = Goal(row, wanted, kept, limits.violation_cost * _total_violation(shadow), limits)
    may_add, may_drop = wanted > 0 or not about.heaviest, wanted < 0 or not about.heaviest
    best, first, end = (-inf, -NONE), about.first_member, blueprint.rows[row + 1].first_member
    if about.is_by_kind or end - first > search.ahead * (NARROW if may_add else 1):
        end = about.first_pick if may_add else first  # a pick can be added only to an open set
        for k in range(search.ahead if may_drop or len(blueprint.openers) else 0):
            column = shadow.ahead[k]
            best = _better(blueprint, shadow, goal, best, column) if may_drop else best
            is_open = may_add and blueprint.columns[column].size == 0
            item = blueprint.columns[column].first_item if is_open else NONE
            while item != NONE:
                pick = item + len(shadow.keys) * (column >= len(shadow.keys))
                if not shadow.places[pick].is_held:
                    best = _better(blueprint, shadow, goal, best, pick)
                item = blueprint.items[item].following
    if about.is_by_kind:
        return -(_best_of_kinds(blueprint, shadow, goal, best) if may_add else best)[1]
    for m in range(first, end):
        column = members[m].other
        refresh(blueprint, shadow, column)
        if (wanted * members[m].weight < 0) == shadow.places[column].is_held:
            best = _better(blueprint, shadow, goal, best, column)
    return -best[1]


@kernel
def _best_of_kinds(
    blueprint: CompiledBlueprint, shadow: ShadowTest, goal: Goal, best: Flip
) -> Flip:
    """Walk each kind in a row for the best column to add, from the kind that promises most."""
    about, search, units = blueprint.rows[goal.row], shadow.search, len(shadow.keys)
    members = blueprint.members[about.first_member : about.first_pick]
    by_value, ceilings, top = blueprint.rankings[int(search.value_row)], shadow.ceilings, 0
    for m in range(len(members)):
        column, ceilings[m] = members[m].other, -inf
        lightest, heaviest = span_of(blueprint, goal.row, column, members[m].weight)
        helps = heaviest > 0 if goal.wanted > 0 else lightest < 0
        if helps and shadow.kind_status[column] != BARRED:
            added = least_added_violation(blueprint, shadow, column)
            ceilings[m] = -goal.limits.violation_cost * added
            top = m if ceilings[m] > ceilings[top] else top
    for turn in range(len(members)):
        m = top if turn == 0 else turn - (turn <= top)
        start = units if members[m].other >= units else 0
        number = blueprint.kind_of[members[m].other - start]
        kind, is_valued = blueprint.kinds[number], start == search.offset
        if ceilings[m] == -inf or NONE != kind.highest_rank < goal.limits.lowest_rank:
            continue
        # Columns of the other part are all worth nothing, so the lowest number wins.
        ranked = by_value if is_valued else blueprint.rankings[-1]
        price = shadow.least_prices[number] if is_valued else 0
        for place in range(kind.start, kind.end):
            column = ranked[place]["item"] + start
            most = ranked[place]["upper_bound"] - price
            if is_valued and blueprint.columns[column].size == 0:
                most = shadow.net_values[column]
            if (most + ceilings[m], -column) <= best:
                break
            refresh(blueprint, shadow, column)
            best = _better(blueprint, shadow, goal, best, column)
    return best


@kernel
def _better(
    blueprint: CompiledBlueprint, shadow: ShadowTest, goal: Goal, best: Flip, column: int
) -> Flip:
    """Return the flip of this column, if that is allowed, serves the goal and beats the best."""
    place = shadow.places[column]
    sign = -1.0 if place.is_held else 1.0
    gain = sign * shadow.net_values[column]
    if (gain + goal.most_gain, -column) <= best:
        return best
    if place.is_held:
        if not is_ahead(shadow, column):
            return best
    elif not _may_add(blueprint, shadow, column, goal.limits):
        return best
    if column == goal.kept or place.tabu_until > shadow.search.clock:
        return best
    added, weight = _added_violation(blueprint, shadow, column, sign, goal.row)
    flipped = gain - goal.limits.violation_cost * added, 0 - column
    return flipped if sign * goal.wanted * weight > 0 and flipped > best else best


@kernel
def _may_add(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int, limits: Limits) -> bool:
    """Whether a column's status, its set and its place in the order allow it to be added."""
    if shadow.status[column] > limits.worst_status:
        return False
    about = blueprint.columns[column]
    if about.opener != NONE:
        return shadow.places[about.opener].is_held
    return about.rank == NONE or about.rank >= limits.lowest_rank


@kernel
def _total_violation(shadow: ShadowTest) -> float:
    """Sum how far each row is out of its bounds, weighted by its penalty."""
    violation = 0.0
    for k in range(shadow.search.violated):
        total = shadow.totals[shadow.violated[k]]
        violation += total.penalty * distance(total.held, total.low, total.high)
    return violation


@kernel
def _added_violation(
    blueprint: CompiledBlueprint, shadow: ShadowTest, column: int, sign: float, row: int
) -> tuple[float, float]:
    """Return how much a flip adds to the total violation, and the column's weight in this row."""
    added, weight = 0.0, 0.0
    for k in entries_of(blueprint, column):
        entry = blueprint.entries[k]
        total = shadow.totals[entry.other]
        after = distance(total.held + sign * entry.weight, total.low, total.high)
        added += total.penalty * (after - distance(total.held, total.low, total.high))
        weight = entry.weight if entry.other == row else weight
    return added, weight


@large_kernel
def improve_sets(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Try the most promising sets in place of those ahead, and keep what adds value.

    A set's turn settles several items at once, and with them much of what the other sets must
    supply. So it pays to make the whole shadow test good before its best set is given.
    """
    search, net_values = shadow.search, shadow.net_values
    limits = Limits(EXCHANGE_MOVES, AVAILABLE, search.last_rank, VIOLATION_COST)
    _improve_picks(blueprint, shadow)
    tries, incoming = EXCHANGES, NONE
    while tries > 0:
        incoming, outgoing = _next_incoming(blueprint, shadow, incoming, limits), NONE
        if incoming == NONE:
            return
        tries_before = tries
        while tries > 0 and search.trail < TRAIL:
            outgoing = _next_outgoing(blueprint, shadow, outgoing)
            if outgoing == NONE or net_values[incoming] + LONG_SHOT < net_values[outgoing]:
                break
            start, before, tries = search.trail, search.gain, tries - 1
            move(blueprint, shadow, outgoing)
            move(blueprint, shadow, incoming)
            is_feasible = restore_feasibility(blueprint, shadow, incoming, limits)
            if is_feasible and search.gain + NEAR_ENOUGH > before:
                _improve_picks(blueprint, shadow)
                if search.gain > before:
                    break
            rewind(blueprint, shadow, start)
        if tries == tries_before:  # the sets after this one promise less still
            return


@large_kernel
def _improve_picks(blueprint: CompiledBlueprint, shadow: ShadowTest) -> None:
    """Try each item that was left out of a set ahead, if it is better than one that is in."""
    search, first = shadow.search, shadow.search.offset
    limits, least = Limits(PICK_MOVES, AVAILABLE, search.last_rank, VIOLATION_COST), TOP_VALUE
    for k in range(search.ahead):
        if blueprint.columns[shadow.ahead[k]].opener != NONE:
            least = min(least, shadow.net_values[shadow.ahead[k]])
    for unit in blueprint.openers:
        item = blueprint.columns[unit].first_item if is_ahead(shadow, unit + first) else NONE
        while item != NONE:
            pick, start, before = item + first, search.trail, search.gain
            if (
                shadow.net_values[pick] > least
                and not shadow.places[pick].is_held
                and _may_add(blueprint, shadow, pick, limits)
                and try_flip(blueprint, shadow, pick, limits)
                and search.gain <= before
            ):
                rewind(blueprint, shadow, start)
            item = blueprint.items[item].following


@kernel
def _next_incoming(
    blueprint: CompiledBlueprint, shadow: ShadowTest, previous: int, limits: Limits
) -> int:
    """Return the set that can be opened after `previous`, from the highest net value down."""
    floor = -(2**62) if previous == NONE else previous - (shadow.net_values[previous] << 20)
    chosen, least = NONE, 2**62
    for unit in blueprint.openers:
        opener = unit + shadow.search.offset
        if opener - (shadow.net_values[opener] << 20) >= least:  # which may be only a bound
            continue
        refresh(blueprint, shadow, opener)
        key = opener - (shadow.net_values[opener] << 20)
        is_next = floor < key < least and not shadow.places[opener].is_held
        if is_next and _may_add(blueprint, shadow, opener, limits):
            chosen, least = opener, key
    return chosen


@kernel
def _next_outgoing(blueprint: CompiledBlueprint, shadow: ShadowTest, previous: int) -> int:
    """Return the open set in the present part after `previous`, from the lowest net value up."""
    floor = -(2**62) if previous == NONE else previous + (shadow.net_values[previous] << 20)
    chosen, least, first = NONE, 2**62, shadow.search.offset
    for opener in shadow.ahead[: shadow.search.ahead]:
        key = opener + (shadow.net_values[opener] << 20)
        is_set = first + len(blueprint.items) <= opener < first + len(shadow.keys)
        if is_set and floor < key < least and blueprint.columns[opener].size == 0:
            chosen, least = opener, key
    return int(chosen)
