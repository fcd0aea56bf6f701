"""Whether the items that exclusions or withdrawals leave are enough for a design.

Whoever starts can reach a decision. A start is refused unless its items are sure to be enough, and
a later withdrawal gives way for a session that they would then not be enough for.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from math import ceil

import numpy as np

from cutscore.blueprints.panels import Panels, Route, broken_rules, items_on
from cutscore.blueprints.pool import NO_AREA
from cutscore.blueprints.programme import Assembled
from cutscore.blueprints.solver import Solver, UndecidedError, conflicting_rules
from cutscore.design.design import Design
from cutscore_schemas.arrays import Flags, Ints
from cutscore_schemas.errors import CutscoreError

CHECK_SECONDS = 8.0  # of a withdrawal: well within what a worker allows the same search at a start


def check_start(design: Design, excluded: Collection[str], withdrawn: Collection[str]) -> None:
    """Refuse to start a session that has too few items for its content, length or decision."""
    needed = design.scored_lengths[0]
    for key, barred in (("withdrawn", withdrawn), ("excluded", (*withdrawn, *excluded))):
        if design.stages:
            fault = _shortfall_of_panels(design, barred, is_start=True)
        elif barred and (left := _scored_without(design, barred).sum()) < needed:
            fault = f"{left} items, and a test needs {needed}"
        else:
            fault = _shortfall_of_a_decision(design, barred)
            if barred and design.content.targets and not design.programme:
                fault = fault or _shortfall_of_areas(design, barred)
        if fault:
            raise CutscoreError(f"{key}: leaves {fault}")


def needed_for_a_decision(
    design: Design, news: list[str], barred: set[str], issued: Collection[str], panel: int
) -> tuple[str, ...]:
    """Return those of some newly withdrawn items that an open session cannot do without.

    `barred` holds what it has lost before. `panel` is from 0.
    """
    if design.panels:
        return _needed_for_modules(design, panel, barred - {*issued}, {*news} - {*issued})

    kept = _needed_for_areas(design, news, barred, issued)
    news = [item for item in news if item not in kept]

    def is_enough(count: int) -> bool:
        return not _shortfall_of_a_decision(design, barred.union(news[count:]), issued)

    if is_enough(0):
        return kept
    of_use = _scored_without(design, barred.union(issued))
    news = sorted(news, key=lambda item: not of_use[design.pool.index[item]])
    return kept + tuple(news[: bisect_left(range(len(news)), True, key=is_enough)])


def check_withdrawal(design: Design, withdrawn: Collection[str]) -> None:
    """Refuse withdrawals that leave a design unable to finish its tests, and say why."""
    if left := shortfall(design, withdrawn):
        raise CutscoreError(
            f"that would leave {design.name} only {left}. Nothing was withdrawn. "
            "Withdraw fewer, or first publish a version with more items or shorter tests"
        )


def shortfall(design: Design, withdrawn: Collection[str], may_solve: bool = True) -> str:
    """Say what withdrawals leave too little of, or return "" if the design can finish its tests.

    A blueprint must still be met, which only a solver can tell.
    """
    if design.stages:
        return _shortfall_of_panels(design, withdrawn)
    if design.assembled:
        return _shortfall_of_blueprint(design.assembled, withdrawn) if may_solve else ""
    pool, rule, usable = design.pool, design.stopping, _scored_without(design, withdrawn)
    pretest_left = len({pool.ids[item] for item in pool.pretest}.difference(withdrawn))
    length = pool.most_compatible(usable) + min(design.pretest_count, pretest_left)
    unhindered = pool.most_without_enemies + design.pretest_count
    if fault := _shortfall_of_areas(design, withdrawn):
        return fault
    if length < (needed := min(rule.shortest, unhindered)):
        return f"room for {length} items in a test, where the shortest has {needed}"
    return _shortfall_of_a_decision(design, withdrawn)


def shadow_test_among(assembled: Assembled, solver: Solver, allowed: Flags) -> Ints | None:
    """Find a test of the `allowed` columns. A withdrawal's check and a start search alike."""
    for test in assembled.shadow_tests:
        if allowed[test].all():
            return test
    return solver.solve(allowed=allowed)


def unmet_rules(assembled: Assembled, solver: Solver, allowed: Flags) -> str:
    """Name the rules that leave no test of the `allowed` columns."""
    rules = conflicting_rules(assembled.programme, solver, allowed)
    return " and ".join(rules) or "the length of a test"


@lru_cache(maxsize=64)
def _quotas(design: Design) -> Ints:
    """[area]: the items that it must keep, to be sure of its share of the longest test.

    Where that test could use up an area, or there are no areas to balance, no item could ever go.
    Half of each area is then enough, though never less than the shortest test takes.
    """
    pool, areas, longest = design.pool, len(design.pool.shares), design.scored_lengths[1]
    least, most = (np.bincount(pool.schedule(n), None, areas) for n in design.scored_lengths)
    if areas > 1 and not design.content.if_short:
        return pool.needed_in_areas(longest)
    if design.content.if_short == "stop":
        least = pool.needed_in_areas(design.fewest_to_decide)
    halves = (np.bincount(pool.areas[pool.areas != NO_AREA], None, areas) + 1) // 2
    return np.asarray(np.maximum(least, np.minimum(most, halves)), np.int64)


def _left_in_areas(design: Design, barred: Collection[str]) -> Ints:
    areas = design.pool.areas[_scored_without(design, barred)]
    return np.bincount(areas, None, len(design.pool.shares))


def _shortfall_of_areas(design: Design, barred: Collection[str]) -> str:
    counts = _left_in_areas(design, barred), _left_in_areas(design, ()), _quotas(design)
    return "; and ".join(
        f"{left:,} of the {size:,} items in {name}, where its tests need {needed:,}"
        for name, left, size, needed in zip(design.pool.area_names, *counts, strict=True)
        if left < needed
    )


def _needed_for_areas(
    design: Design, news: list[str], barred: set[str], issued: Collection[str]
) -> tuple[str, ...]:
    """Return enough of the `news` to leave each content area its quota."""
    if not design.content.targets or design.programme:
        return ()
    lack, kept = _quotas(design) - _left_in_areas(design, barred.union(news) - {*issued}), []
    for item in news:
        area = design.pool.areas[design.pool.index[item]]
        if area != NO_AREA and lack[area] > 0 and item not in barred and item not in issued:
            lack[area] -= 1
            kept.append(item)
    return tuple(kept)


def _shortfall_of_a_decision(
    design: Design, barred: Collection[str], issued: Collection[str] = ()
) -> str:
    """Say so if a test could run out of items before it has enough to earn a category.

    With no item barred, an empty pool always earns one. A blueprint's shadow test never runs out.
    """
    pool, needed = design.pool, design.stopping.fewest_to_force
    gone = {pool.index[item] for item in barred if item in pool.index}
    if gone and not design.assembled:
        length = pool.sure_length(gone, {pool.index[item] for item in issued}, needed)
        if length < needed:
            return f"{length} items that a test is sure of, where a decision needs {needed}"
    return ""


def _shortfall_of_blueprint(assembled: Assembled, withdrawn: Collection[str]) -> str:
    programme, matrix, index = assembled.programme, assembled.matrix, assembled.programme.pool.index
    left = programme.without([index[item] for item in withdrawn if item in index])
    allowed = np.resize(left, len(matrix.usable))
    try:
        if shadow_test_among(assembled, Solver(matrix, CHECK_SECONDS), allowed) is not None:
            return ""
    except UndecidedError as error:
        return f"items among which {error}"
    return f"items that cannot meet {unmet_rules(assembled, Solver(matrix), allowed)}"


def _scored_without(design: Design, barred: Collection[str]) -> Flags:
    index = design.pool.index
    usable: Flags = design.pool.areas != NO_AREA
    usable[[index[item] for item in barred if item in index]] = False
    return usable


def _shortfall_of_panels(design: Design, barred: Collection[str], is_start: bool = False) -> str:
    """Say what is wrong with leaving these items out of their modules, or return "".

    A session that starts is given one of the panels that lose fewest items, so only those count.
    """
    panels, pool = design.panels, design.pool
    gone = {pool.index[item] for item in barred if item in pool.index}
    if panels is None or not gone:
        return ""
    losses = Counter(m.panel for m in panels.modules for _ in gone.intersection(m.items))
    fewest = min(losses[panel] for panel in range(panels.count))
    hit = {panel for panel, lost in losses.items() if lost == fewest or not is_start}
    for module in (module for module in panels.modules if module.panel in hit):
        scored = {item for item in module.items if pool.areas[item] != NO_AREA}
        if 2 * (left := len(scored - gone)) < len(scored):
            return f"{left} of the {len(scored)} scored items in {module.name}, which needs half"
    routes = [r for r in panels.routes if r[0].panel in hit and gone.intersection(items_on(r))]
    faults = broken_rules(design.programme, panels, routes, design.stopping.shortest, gone)
    return next((f"items with which {fault}" for fault in faults), "")


def _needed_for_modules(
    design: Design, panel: int, barred: set[str], news: set[str]
) -> tuple[str, ...]:
    """Return enough of the `news` to leave each module of a panel half of its scored items."""
    pool, kept = design.pool, set[str]()
    assert design.panels
    for module in (module for module in design.panels.modules if module.panel == panel):
        scored = [pool.ids[item] for item in module.items if pool.areas[item] != NO_AREA]
        left = [item for item in scored if item not in barred]
        leaving = [item for item in left if item in news and item not in kept]
        kept.update(leaving[max(len(left) - ceil(len(scored) / 2), 0) :])
    return tuple(sorted(kept))


@lru_cache(maxsize=256)
def indispensable(
    design: Design, panel: int, excluded: tuple[str, ...], unissued: tuple[tuple[str, ...], ...]
) -> tuple[str, ...]:
    """Return the withdrawn items that a session must still be given, or break its blueprint.

    A withdrawal is checked alone, without what a session has excluded or been given. `unissued`
    has, at each withdrawal, all the withdrawn items that it had not been given. `panel` is from 0.
    """
    panels, index = design.panels, design.pool.index
    assert panels
    routes = [route for route in panels.routes if route[0].panel == panel]
    in_panel = {item for route in routes for item in items_on(route)}
    gone, kept = {index[item] for item in excluded}, list[int]()
    for ids in unissued:
        kept = []
        for item in (index[item] for item in ids):
            if item in in_panel and item not in gone:
                kept.append(item)
                # A share or a set can spare several items, and yet not just one of them.
                for first in range(len(kept)):
                    if _can_spare(design, panels, routes, gone.union(kept[first:])):
                        gone, kept = gone.union(kept[first:]), kept[:first]
                        break
    return tuple(design.pool.ids[item] for item in kept)


def _can_spare(design: Design, panels: Panels, routes: list[Route], gone: set[int]) -> bool:
    """Whether every route meets the blueprint, and none is cut off by an empty stage within it."""
    is_cut_off = any(
        all(gone.issuperset(panels.modules[n].items) for n in module.following)
        for route in routes
        for module in route[:-2]
    )
    faults = broken_rules(design.programme, panels, routes, design.stopping.shortest, gone)
    return not is_cut_off and not any(faults)
