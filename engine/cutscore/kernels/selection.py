"""Choose the next item: an opening item, a pretest item, or the best of the area that is due."""

from math import inf, nan

from cutscore.jit import kernel
from cutscore.kernels import draws
from cutscore.kernels.data import (
    ADAPTIVE,
    CONTENT_GAVE_WAY,
    EXPOSURE_GAVE_WAY,
    FREE,
    NONE,
    OPENING,
    OPENING_GAVE_WAY,
    PRETEST,
    PRETEST_GAVE_WAY,
    Plan,
    Progress,
    Ranking,
    Sitting,
)
from cutscore.kernels.eligibility import (
    at_random,
    first_eligible,
    is_eligible,
    nearest_to_admission,
)
from cutscore.kernels.valuation import RANDOM, Focus, take_aim, value_of
from cutscore_schemas.arrays import Floats

TIE = 1e-8  # values this close, relative to their size, are equal, and the earlier item wins


@kernel
def select(plan: Plan, sitting: Sitting) -> None:
    """Set the next item, which stays NONE if no item is left."""
    now, blueprint = sitting.now, plan.blueprint
    now.criterion = now.aim = now.alt_z = nan
    now.gave_way = 0
    if now.length < len(blueprint.opening):
        if sitting.status[blueprint.opening[now.length]] == FREE:
            now.item, now.role = blueprint.opening[now.length], OPENING
            return
        now.gave_way |= OPENING_GAVE_WAY
    elif _is_pretest_position(now, blueprint.pretest_count, plan.stopper.min_items):
        now.item, now.role = at_random(sitting, blueprint.pretest), PRETEST
        if now.item != NONE:
            return
        now.gave_way |= PRETEST_GAVE_WAY
    now.role = ADAPTIVE
    focus, area = take_aim(plan, sitting), int(blueprint.schedule[now.answers])
    while area != NONE:
        _choose_within(plan, sitting, focus, area)
        if now.item != NONE:
            return
        now.gave_way |= CONTENT_GAVE_WAY
        sitting.given[area] = inf  # it has nothing left, so it is never again the one behind
        area = _furthest_behind(blueprint.shares, sitting.given, now.answers)


@kernel
def _is_pretest_position(now: Progress, count: int, min_items: int) -> bool:
    """Any positions after the first and within the shortest test are as likely as any others."""
    owed, positions = count - (now.length - now.answers), min_items - now.length
    if owed == 0 or now.length == 0 or positions <= 0:
        return False
    return draws.uniform(now.stream, draws.PRETEST_POSITION, now.length) * positions < owed


@kernel
def _furthest_behind(shares: Floats, given: Floats, answers: int) -> int:
    furthest, most = NONE, -inf
    for area in range(len(given)):
        behind = shares[area] * (answers + 1) - given[area]
        if behind > most + 1e-9:
            furthest, most = area, behind
    return furthest


@kernel
def _choose_within(plan: Plan, sitting: Sitting, focus: Focus, area: int) -> None:
    now, first_rank = sitting.now, plan.blueprint.first_rank
    candidates = plan.selector.rankings[focus.ranking][first_rank[area] : first_rank[area + 1]]
    # An item never becomes eligible again, so each list is skipped through only once.
    cursor = focus.ranking * len(sitting.given) + area
    start = sitting.skipped[cursor] = first_eligible(sitting, candidates, sitting.skipped[cursor])
    if start == len(candidates):
        rank = nearest_to_admission(sitting, candidates)
        if rank != NONE:
            item, ceiling = candidates[rank]["item"], candidates[rank]["ceiling"]
            now.item, now.criterion = item, value_of(plan, sitting, focus, item, ceiling)
            now.gave_way |= EXPOSURE_GAVE_WAY
    elif plan.selector.method == RANDOM:
        now.item = at_random(sitting, candidates)
    else:
        _shortlist(plan, sitting, focus, candidates[start:])
        pick, choices = 0, min(plan.selector.randomesque, now.listed)
        if choices > 1:
            pick = int(choices * draws.uniform(now.stream, draws.RANDOMESQUE, now.length))
        now.item, now.criterion = sitting.shortlist[pick], sitting.shortlist_values[pick]


@kernel
def _shortlist(plan: Plan, sitting: Sitting, focus: Focus, candidates: Ranking) -> None:
    """The best few eligible items. The scan ends where no ceiling reaches the least of them."""
    items, values = sitting.shortlist, sitting.shortlist_values
    listed, floor = 0, -inf
    for rank in range(len(candidates)):
        item, ceiling = candidates[rank]["item"], candidates[rank]["ceiling"]
        if ceiling * focus.slack < floor:
            break
        if not is_eligible(sitting, item):
            continue
        value = value_of(plan, sitting, focus, item, ceiling)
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
