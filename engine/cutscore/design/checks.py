"""Refuse a new design whose parts make no sense together, or that cannot be met.

A stored design is never put through these, so they may grow stricter from release to release.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from cutscore.blueprints.panels import Route, broken_rules, items_on
from cutscore.blueprints.pool import NO_AREA
from cutscore.blueprints.programme import Programme
from cutscore.blueprints.requirements import NO_SET
from cutscore.design.draft import Draft, route_lengths
from cutscore.design.soundness import refuse_misfit
from cutscore_schemas.design.constraints import Priced, Randomesque
from cutscore_schemas.design.selection import GIVE_THE_FUNCTION
from cutscore_schemas.design.stopping import CustomBounds, Optimal


def check_design(design: Draft) -> None:
    """Raise ValueError for the first fault, naming its key."""
    _check_lists(design)
    if design.stages:
        _check_stages(design)
    _check_length(design)
    _check_alt(design)
    _check_log_odds(design)
    _check_fixed_positions(design)
    _check_time(design)
    _check_optimal(design)
    _check_custom_bounds(design)
    if table := design.selection.table:
        misfit = table.misfit(design.bank, design.estimation.range, design.cutscores)
        refuse_misfit(design.selection, misfit)
    shortest, longest = design.scored_lengths
    if design.programme:
        _check_programme(design, design.programme)
    if design.content.if_short or not design.programme:
        design.pool.check_targets(shortest, longest, is_planned=bool(design.programme))
    _check_exposure(design, shortest)


def _check_lists(design: Draft) -> None:
    opening, pool = design.content.opening, design.pool
    for key, names in (
        ("pretest.items", design.pretest.items if design.pretest else ()),
        ("content.opening", opening),
        ("content.targets", tuple(map(str.casefold, design.content.targets))),
    ):
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ValueError(f"{key}: {name!r} is listed {count} times")
    for place, item in enumerate(opening):
        for earlier in opening[:place]:
            if pool.index[earlier] in pool.enemies.get(pool.index[item], ()):
                raise ValueError(f"content.opening: {earlier} and {item} are enemies")


def _check_stages(design: Draft) -> None:
    """Raise ValueError for the first fault of a new design's routes."""
    (shortest, longest), rule = route_lengths(design), design.stopping
    if rule.method == "fixed" and rule.longest != longest:
        raise ValueError(f"stopping.max_items: the longest route has {longest} items")
    if rule.method != "fixed" and rule.shortest > shortest:
        raise ValueError(f"stopping.min_items: the shortest route has {shortest} items")
    if (panels := design.panels) is None:
        return
    for route in panels.routes:
        for fault in _route_faults(design, route):
            raise ValueError(f"stages: {panels.describe(route)} {fault}")
    for fault in broken_rules(design.programme, panels, panels.routes, rule.shortest):
        raise ValueError(f"blueprint: {fault}")


def _route_faults(design: Draft, route: Route) -> Iterator[str]:
    pool, items = design.pool, items_on(route)
    pretest, held = set(pool.pretest.tolist()), set(items)
    for item in items:
        if pool.areas[item] == NO_AREA and item not in pretest:
            yield f"has {pool.ids[item]}, whose area has no share"
        for enemy in held.intersection(pool.enemies.get(item, ())):
            yield f"has both {pool.ids[item]} and its enemy {pool.ids[enemy]}"
    if (count := len(held & pretest)) != design.pretest_count:
        yield f"has {count} pretest items, but pretest.count is {design.pretest_count}"
    if items[0] in pretest:
        yield "begins with a pretest item; put a scored one first"
    if design.programme:
        names = design.programme.set_names
        runs = (groupby(names[item] for item in module.items) for module in route)
        for name, times in Counter(name for run in runs for name, _ in run if name).items():
            if times > 1:
                yield f"splits the set {name}; put its items side by side in one module"


def _check_length(design: Draft) -> None:
    shortest, longest = design.stopping.shortest, design.stopping.longest
    if longest > design.available:
        raise ValueError(
            f"stopping.max_items: {longest} exceeds the {design.available} items of the bank "
            "that a session can be given"
        )
    if shortest > (most := design.pool.most_without_enemies + design.pretest_count):
        raise ValueError(
            f"stopping: every test is to have at least {shortest} items, "
            f"but the bank's enemies leave room for at most {most}"
        )


def _check_alt(design: Draft) -> None:
    if not design.estimation.is_alt:
        return
    method, bank = design.estimation.method, design.bank
    if design.selection.at != "estimate":
        raise ValueError(
            f"estimation.method: {method} only moves the point where the next item is aimed, "
            'so it needs a selection method with at = "estimate"'
        )
    for item, model, u in zip(bank.ids, bank.models, bank.u, strict=True):
        if model != "logistic" or u < 1:
            raise ValueError(
                f"estimation.method: {method} is defined for 1PL to 3PL items; {item} is not one"
            )


def _check_log_odds(design: Draft) -> None:
    bank = design.bank
    if design.selection.method == "log-odds" and bank.top_scores.max() > 1:
        raise ValueError(
            "selection.method: log-odds is defined for right/wrong items; "
            f"{bank.ids[(bank.top_scores > 1).argmax()]} has partial credit, which kl can use"
        )


def _check_fixed_positions(design: Draft) -> None:
    opening, shortest = len(design.content.opening), design.stopping.shortest
    if opening > design.stopping.longest:
        raise ValueError(f"content.opening: {opening} items exceed stopping.max_items")
    if not design.pretest:
        return
    stated, listed = design.pretest.top_score, design.pretest.top_scores
    for item, top in stated.items() if isinstance(stated, dict) else ():
        if item not in listed:
            raise ValueError(f"pretest.top_score: {item!r} is not one of pretest.items")
        if top != (in_bank := design.pool.top_scores[design.pool.index[item]]):
            raise ValueError(f"pretest.top_score: the bank scores {item} from 0 to {in_bank}")
    count, first = design.pretest.count, max(opening, 1)
    if count > len(design.pretest.items):
        raise ValueError(f"pretest.count: {count} exceeds the {len(design.pretest.items)} listed")
    if first + count > shortest:
        raise ValueError(
            f"pretest.count: even the shortest test holds {first} scored + {count} pretest "
            f"= {first + count} items, but stopping.min_items is {shortest}"
        )


def _check_time(design: Draft) -> None:
    scored = design.scored_lengths[1]
    if design.time.at_limit != "no-category" and not design.cutscores:
        raise ValueError(f'time.at_limit: "{design.time.at_limit}" needs a cutscore')
    for offer in design.time.breaks or ():
        if offer.after_items >= design.stopping.longest:
            raise ValueError(f"time.breaks: no test goes on after {offer.after_items} items")
    if (design.time.min_answers or 0) > scored:
        raise ValueError(f"time.min_answers: a test has at most {scored} scored answers")


def _check_optimal(design: Draft) -> None:
    rule, scored = design.stopping, design.scored_lengths[1]
    if not isinstance(rule, Optimal):
        return
    if len(design.cutscores) > 1:
        raise ValueError("stopping.method: optimal takes one cutscore; sprt, glr and aci take more")
    if rule.boundaries is not None and len(rule.boundaries) != scored:
        raise ValueError(
            f"stopping.boundaries: has {len(rule.boundaries)} pairs, but a test has up to {scored} "
            "scored items; tune the design again"
        )


def _check_custom_bounds(design: Draft) -> None:
    rule, scored = design.stopping, design.scored_lengths[1]
    if not isinstance(rule, CustomBounds):
        return
    if len(rule.boundaries) != scored:
        raise ValueError(
            f"stopping.boundaries: {rule.name} was worked out for {len(rule.boundaries)} scored "
            f"items, but a test has up to {scored}; {GIVE_THE_FUNCTION}"
        )
    for answers, (lower, upper) in enumerate(rule.boundaries, 1):
        if lower > upper:
            raise ValueError(
                f"stopping: the bounds of {rule.name} cross at n = {answers}, where the lower is "
                f"{lower:g} and the upper {upper:g}"
            )
    lower, threshold, upper = rule.bounds(scored)
    is_certain = any(low > 1 or high < 0 for low, high in rule.boundaries)
    if rule.needs_posterior and (is_certain or not 0 < threshold < 1):
        raise ValueError(
            f"stopping: the posterior is a probability, so {rule.name} would decide without regard "
            "to the answers; give its bounds and threshold from 0 to 1, such as 0.95 for 95%"
        )
    if rule.on in ("sprt", "glr") and all(0 < low < 1 < high for low, high in rule.boundaries):
        raise ValueError(
            f"stopping: the bounds of {rule.name} lie either side of 1, as for a likelihood ratio, "
            "but the statistic is its logarithm; give the logarithms of the bounds"
        )
    if not lower <= threshold <= upper:
        raise ValueError(
            f"stopping.threshold: a forced decision passes from {threshold:g} up, which is outside "
            f"the last bounds of {rule.name}; give a threshold from {lower} to {upper}"
        )


def _check_exposure(design: Draft, shortest: int) -> None:
    exposure = design.exposure
    if isinstance(exposure, Randomesque):
        if design.selection.method == "random":
            raise ValueError("exposure.method: random selection has no best items to draw from")
    elif exposure:
        design.pool.check_cap(exposure.max_rate, shortest)
    # Prices that were prepared are found again after an edit, and so may name any item till then.
    key = "prices" if isinstance(exposure, Priced) and not exposure.calibrated_for else "admission"
    for item in set(getattr(exposure, key, None) or ()) - design.bank.index.keys():
        raise ValueError(f"exposure.{key}: {item!r} is not in the bank")


def _check_programme(design: Draft, programme: Programme) -> None:
    """Raise ValueError for a fault that shows without solving anything."""
    requirements, pool = programme.requirements, design.pool
    if design.sets and not requirements.sets.names:
        raise ValueError(f"sets.attribute: no item has a value for {design.sets.attribute}")
    for item in pool.opening:
        if requirements.order:
            raise ValueError(f"content.opening: the order is given by {requirements.order}")
        if requirements.sets.of_item[item] != NO_SET:
            raise ValueError(f"content.opening: {pool.ids[item]} is in a set, so cannot come alone")
