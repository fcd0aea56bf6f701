"""Choose the next turn under a blueprint: the best that can be fitted into the shadow test.

Whatever is ahead in it fits already, so a turn is always found. The limits on the search can cost
information, and never a rule. Pretest items go in between, since a blueprint takes no notice of
them.
"""

from math import nan

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import (
    AVAILABLE,
    BARRED,
    UNADMITTED,
    CompiledBlueprint,
    ShadowTest,
)
from cutscore.kernels.blueprints.kinds import highest_key_below
from cutscore.kernels.blueprints.priorities import (
    FAVOUR,
    NO_KEY,
    key_of,
    rank_units,
    refresh,
    unit_of,
    value_units,
)
from cutscore.kernels.blueprints.search import (
    FIT_FIRST,
    FITTING_MOVES,
    REPAIR_MOVES,
    Limits,
    improve_sets,
    is_ahead,
    repair,
    start_from_best,
    try_flip,
)
from cutscore.kernels.blueprints.shadow import catch_up, list_swaps, meet, rewind, rules_hold
from cutscore.kernels.curves import clip
from cutscore.kernels.data import (
    ADAPTIVE,
    EXPOSURE_GAVE_WAY,
    FREE,
    NONE,
    OPENING,
    OPENING_GAVE_WAY,
    PRETEST,
    PRETEST_GAVE_WAY,
    STOPPING_GAVE_WAY,
    WITHDRAWAL_GAVE_WAY,
    CompiledContent,
    Plan,
    StepState,
    Workspace,
)
from cutscore.kernels.jit import called_by_address, kernel, large_kernel
from cutscore.kernels.valuation import EXACT, RANDOM, take_aim, value_of
from cutscore_schemas.arrays import Ints, Scores

FAILURES = 8  # units that are tried and do not fit, before one that is ahead is taken
THETA_PER_NUDGE = 0.01  # so that audit's nudge moves θ by its last digit


@called_by_address
def select_by_blueprint(plan: Plan, work: Workspace) -> None:
    """Fill `work.turn`, and list the swaps that fit it in.

    The turn stays empty if the stopping rule is met and every rule of the blueprint holds.
    """
    blueprint, shadow, state = plan.blueprint, work.shadow, work.state
    catch_up(plan, work)
    if state.reason != NONE:
        if rules_hold(blueprint, shadow):
            return
        state.gave_way |= STOPPING_GAVE_WAY
    theta = state.theta  # another CPU may have rounded it the other way, which audit's nudge tries
    state.theta = clip(theta + state.nudge * THETA_PER_NUDGE, plan.lattice.low, plan.lattice.high)
    context = take_aim(plan, work)
    value_units(plan, work, context)
    state.theta = theta
    size = plan.selector.randomesque
    _fill_turn(blueprint, plan.content, shadow, state, work.status, size, work.turn)
    state.swaps = list_swaps(shadow)
    if state.is_recorded:  # a log is followed, whatever was chosen here
        rewind(blueprint, shadow, 0)
    shadow.search.trail = 0
    if state.role != ADAPTIVE:
        state.aim = state.alt_z = nan
    elif plan.selector.method != RANDOM:
        total, scored = 0.0, 0
        for item in work.turn[: state.turn_size]:
            if blueprint.items[item].carrier != NONE:
                is_exact = plan.selector.method == EXACT
                exact = plan.selector.criterion[item, context.ranking] if is_exact else 0.0
                total, scored = total + value_of(plan, work, context, item, exact), scored + 1
        state.criterion = total / scored


@kernel
def _fill_turn(
    blueprint: CompiledBlueprint,
    content: CompiledContent,
    shadow: ShadowTest,
    state: StepState,
    status: Scores,
    choices: int,
    turn: Ints,
) -> None:
    """Choose an opening item, pretest items or the best unit, and list the items to give."""
    search, first, lead = shadow.search, NONE, NONE
    if search.ahead == 0 and search.taken == 0:
        start_from_best(blueprint, shadow)
    state.is_stuck = not repair(blueprint, shadow, state.length == 0)
    state.role, state.turn_size = ADAPTIVE, 0
    if state.is_stuck and state.length == 0:  # no test begins that would need a barred item
        return
    owed = content.pretest_count - (state.length - search.taken)
    if state.length < len(content.opening):
        lead = content.opening[state.length]
        refresh(blueprint, shadow, lead + search.offset)
        is_allowed = shadow.status[lead + search.offset] <= UNADMITTED
        if is_allowed and _fits(blueprint, shadow, lead, REPAIR_MOVES):
            state.role = OPENING
        else:
            lead, state.gave_way = NONE, state.gave_way | OPENING_GAVE_WAY
    elif _is_pretest_due(blueprint, state, content.pretest_count, search.taken):
        first = _draw_pretest(blueprint, content, shadow, status, state)
        state.role = ADAPTIVE if first == NONE else PRETEST
        state.gave_way |= PRETEST_GAVE_WAY * (first == NONE)
    if state.role == ADAPTIVE:
        draw = draws.uniform(state.stream, draws.RANDOMESQUE, state.length)
        lead = _choose(blueprint, shadow, choices, int(choices * draw))
        state.gave_way |= EXPOSURE_GAVE_WAY * (lead != NONE and shadow.shortfalls[lead] > 0)
    item = first if lead == NONE else blueprint.columns[lead].first_item
    while item != NONE:
        carrier = blueprint.items[item].carrier
        is_given = carrier != NONE and is_ahead(shadow, carrier + search.offset)
        if is_given and shadow.status[carrier + search.offset] == BARRED:
            state.gave_way |= WITHDRAWAL_GAVE_WAY
        if carrier == NONE and content.areas[item] == NONE and owed > 0:
            is_given = _may_pretest(blueprint, content, shadow, status, item)
            owed -= is_given
        if is_given and state.turn_size < len(turn):
            turn[state.turn_size] = item
            state.turn_size += 1
        item = blueprint.items[item].following


@kernel
def _choose(
    blueprint: CompiledBlueprint, shadow: ShadowTest, choices: int, passed_over: int
) -> int:
    """Fit in and return the unit with the highest key, after passing over so many that fit."""
    search = shadow.search
    if len(blueprint.openers) and choices == 1:
        improve_sets(blueprint, shadow)
    rank_units(blueprint, shadow)
    for unit in blueprint.openers:
        if choices == 1 and not shadow.places[unit + search.offset].is_held:
            shadow.keys[unit] = NO_KEY  # it has had its chance
    start, chosen, best, key, failures = search.trail, NONE, NO_KEY, -NO_KEY, 0
    while failures < FAILURES:
        key = _take_highest(blueprint, shadow, key)
        unit = unit_of(key)
        if key < NO_KEY // 2:
            break
        if chosen != NONE and (shadow.shortfalls[unit] or key < best - FAVOUR // 2):
            break
        if not _fits(blueprint, shadow, unit, FITTING_MOVES):
            failures += 1
            continue
        if passed_over == 0:
            chosen = unit
            break
        chosen, best, passed_over = unit, key, passed_over - 1
        rewind(blueprint, shadow, start)
    if chosen == NONE:
        return _best_ahead(blueprint, shadow)
    _fits(blueprint, shadow, chosen, FITTING_MOVES)
    return chosen


@large_kernel
def _fits(blueprint: CompiledBlueprint, shadow: ShadowTest, unit: int, moves: int) -> bool:
    """Whether the shadow test holds a unit, or can take it in with so many moves an item."""
    search, about = shadow.search, blueprint.columns[unit]
    column, moves = unit + search.offset, moves * (about.size or about.most)
    limits = Limits(moves, AVAILABLE, max(about.rank, search.last_rank), FIT_FIRST)
    return shadow.places[column].is_held or try_flip(blueprint, shadow, column, limits)


@kernel
def _take_highest(blueprint: CompiledBlueprint, shadow: ShadowTest, last: int) -> int:
    """Return the highest key after `last`, which was the one taken before it."""
    if len(blueprint.kinds):
        return highest_key_below(blueprint, shadow, last)
    keys, highest = shadow.keys, NO_KEY
    if last != -NO_KEY:
        keys[unit_of(last)] = NO_KEY
    for unit in range(len(keys)):
        highest = max(highest, keys[unit])
    return highest


@kernel
def _best_ahead(blueprint: CompiledBlueprint, shadow: ShadowTest) -> int:
    """Return the unit with the highest key among those that the shadow test already holds."""
    best, highest, next_rank = NONE, NO_KEY, shadow.search.next_rank
    for k in range(shadow.search.ahead):
        about, unit = blueprint.columns[shadow.ahead[k]], shadow.ahead[k] - shadow.search.offset
        if 0 <= unit < len(shadow.keys) and about.opener == NONE and about.rank <= next_rank:
            key = max(key_of(blueprint, shadow, unit), NO_KEY // 2 - unit)
            if key > highest:
                best, highest = unit, key
    return best


@kernel
def _is_pretest_due(blueprint: CompiledBlueprint, state: StepState, count: int, taken: int) -> bool:
    """Whether a pretest turn comes next. Each falls at random within its share of the test."""
    given = state.length - taken
    if given >= count or taken == 0:
        return False
    draw = draws.uniform(state.stream, draws.PRETEST_POSITION, given)
    reached = given + draw * min(blueprint.pretest_turn, count - given)
    return taken * count >= blueprint.pretest_span * reached


@kernel
def _draw_pretest(
    blueprint: CompiledBlueprint,
    content: CompiledContent,
    shadow: ShadowTest,
    status: Scores,
    state: StepState,
) -> int:
    """Draw a lone pretest item, or the first of a pretest set. One that fits whole comes first."""
    chosen, least = NONE, 2.0
    owed = content.pretest_count - (state.length - shadow.search.taken)
    for k in range(len(content.pretest)):
        first = item = int(content.pretest[k]["item"])
        if blueprint.items[first].first != first:
            continue
        size = 0
        while item != NONE and content.areas[item] == NONE:
            size += _may_pretest(blueprint, content, shadow, status, item)
            item = blueprint.items[item].following
        draw = draws.uniform(state.stream, draws.RANDOM_ITEM, state.length << 32 | first)
        draw += size > owed
        if size and item == NONE and draw < least:
            chosen, least = first, draw
    return chosen


@kernel
def _may_pretest(
    blueprint: CompiledBlueprint,
    content: CompiledContent,
    shadow: ShadowTest,
    status: Scores,
    item: int,
) -> bool:
    """Whether a pretest item is free, and no enemy of anything in the shadow test."""
    for k in range(content.first_enemy[item], content.first_enemy[item + 1]):
        enemy = blueprint.items[content.enemies[k]]
        if enemy.first == blueprint.items[item].first and content.enemies[k] < item:
            return False
        if enemy.carrier != NONE:
            meet(blueprint, shadow, enemy.carrier)
            for column in range(enemy.carrier, len(shadow.status), len(shadow.keys)):
                if shadow.places[column].is_held:
                    return False
    return bool(status[item] == FREE)
