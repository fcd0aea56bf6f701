"""The second half of a step: choose the items of the next turn.

The item with the highest value, less any price, wins. `_shortlist` scans a ranking for it.
"""

from math import inf, nan

import numpy as np

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import Ranking
from cutscore.kernels.data import (
    ADAPTIVE,
    CONTENT_GAVE_WAY,
    EXPOSURE_GAVE_WAY,
    NONE,
    OPENING,
    OPENING_GAVE_WAY,
    OUT_OF_POOL,
    PRETEST,
    PRETEST_GAVE_WAY,
    Plan,
    Pricing,
    StepState,
    Workspace,
)
from cutscore.kernels.eligibility import (
    at_random,
    first_eligible,
    is_eligible,
    nearest_to_admission,
    surcharge,
)
from cutscore.kernels.jit import call, kernel
from cutscore.kernels.valuation import EXACT, RANDOM, WEIGHTED, SelectionContext, take_aim, value_of
from cutscore_schemas.arrays import Floats

TIE = 1e-8  # values this close, relative to their size, are equal, and the earlier item wins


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
    if state.pays_prices and state.turn_size and state.role == ADAPTIVE:
        sets, item = plan.blueprint.items, work.turn[0]
        chance = work.admission[sets[item].first if len(sets) else item]
        state.markup *= surcharge(plan.pricing.scarce, chance)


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
    if context.markup and plan.selector.method == EXACT and len(work.shortlist) == 1:
        rank = _clear_winner(plan.pricing, work, context, candidates)
        if rank != NONE and is_eligible(work, candidates[rank]["item"]):
            candidates = candidates[rank : rank + 1]
    while _shortlist(plan, work, context, candidates) and may_rescan:
        candidates, may_rescan = lists[-1][first:end], False  # this list settles near-ties
    pick, choices = 0, min(plan.selector.randomesque, state.listed)
    if choices > 1:
        pick = int(choices * draws.uniform(state.stream, draws.RANDOMESQUE, state.length))
    state.criterion = work.shortlist_values[pick]
    return int(work.shortlist[pick])


@kernel
def _clear_winner(
    pricing: Pricing, work: Workspace, context: SelectionContext, candidates: Ranking
) -> int:
    """Return the rank with the highest net value, where bounds are exact; NONE if nearly tied.

    Under prices the lead changes hands often, and this scan has no branch to mispredict for that.
    """
    prices, costs, winner, best, second = pricing.prices, work.costs, 0, -inf, -inf
    for rank, ranked in enumerate(candidates):
        most, item = ranked["upper_bound"], np.uint32(ranked["item"])
        if most < best:
            second = max(second, most)
            break
        value = most + context.ranked_markup * prices[item] - context.markup * costs[item]
        loser = value if value < best else best
        second = loser if loser > second else second
        winner, best = rank if value > best else winner, value if value > best else best
    return winner if best - second > TIE * (1 + 2 * abs(best)) else NONE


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
            if context.markup:
                work.costs[item] = inf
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
    prices, costs, least = pricing.prices, work.costs, floor - context.bound_excess
    for rank, ranked in enumerate(candidates[start:], start):
        most, item = ranked["upper_bound"] * context.bound_factor, np.uint32(ranked["item"])
        if most < least:
            break
        if not context.markup:
            return rank
        if most + context.ranked_markup * prices[item] - context.markup * costs[item] >= least:
            return rank
    return NONE


@kernel
def _net_value(
    plan: Plan, work: Workspace, context: SelectionContext, item: int, upper_bound: float
) -> float:
    """Return an item's value, less what it costs this examinee."""
    value = value_of(plan, work, context, item, upper_bound)
    if not context.markup:
        return value
    markup = context.markup * surcharge(plan.pricing.scarce, work.admission[item])
    if plan.selector.method == EXACT:  # the value is the upper bound, which has paid a part
        markup -= context.ranked_markup
    return float(value - markup * plan.pricing.prices[item])
