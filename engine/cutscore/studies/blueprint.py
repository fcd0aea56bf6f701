"""How well simulated tests kept to their content targets and to each rule of their blueprint.

The rules are counted afresh from the items given, so a fault in the blueprint search would show.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cutscore.blueprints.programme import Programme
from cutscore.blueprints.requirements import Requirement
from cutscore.design.design import Design
from cutscore.kernels.data import BY_RULE, MAX_ITEMS, NONE, OTHER_ENDINGS
from cutscore.kernels.simulation import CohortResults
from cutscore.studies.bank_use import scored_items
from cutscore_schemas.arrays import Flags, Floats, Ints

ROUNDING = 1e-9
RULE_COLUMNS = ("rule", "figure", "low", "high", "least", "mean", "greatest", "held", "inside")


def content_shares(design: Design, counts: Ints) -> Iterator[tuple[str, float, float]]:
    """Yield each area, its target, and its share of the scored items that were given."""
    if design.content.targets:
        pool, scored = design.pool, scored_items(design)
        given = np.bincount(pool.areas[scored], counts[scored], len(pool.shares))
        yield from zip(pool.area_names, pool.shares, given / max(given.sum(), 1), strict=True)


def rule_tallies(programme: Programme, results: CohortResults) -> tuple[Floats, Floats]:
    """Tally each rule over the finished tests: its ranges, then any set sizes and any order.

    Returns [rule, (tests, sum of their figures, tests that broke it, tests outside its range as
    written)], which merges by adding, and [rule, (greatest figure, greatest of its negative)],
    which merges by the maximum.
    """
    is_whole = np.isin(results.reason, (BY_RULE, MAX_ITEMS, *OTHER_ENDINGS.values()))
    items = results.items[is_whole].astype(np.int64)
    items[np.append(programme.pool.areas < 0, True)[items]] = NONE  # pretest items
    sums, extremes = [], []
    for (_, kind, low, high), figures, held in _checks(programme, items):
        inside = _is_within(low, high, figures) if kind == "percent" else held
        sums.append([len(figures), figures.sum(), (~held).sum(), (~inside).sum()])
        extremes.append([(sign * figures).max(initial=-np.inf) for sign in (1.0, -1.0)])
    return np.reshape(sums, (-1, 4)).astype(float), np.reshape(extremes, (-1, 2))


def _checks(
    programme: Programme, items: Ints
) -> Iterator[tuple[tuple[str, str, float, float], Floats, Flags]]:
    """Yield each rule's name, figure and range, with the tests' figures and whether each met it."""
    asked = programme.requirements
    for rule, found in zip(asked.ranges, range_checks(programme, items), strict=True):
        figure = "count" if rule.kind == "all_or_none" else rule.kind
        yield (rule.name, figure, float(rule.low), float(rule.high)), *found
    if asked.is_sized:
        usable = asked.sizes[asked.sizes[:, 0] <= asked.sizes[:, 1]].ravel().tolist() or [0]
        span = float(min(usable)), float(max(usable))
        yield ("items from each set that is used", "count", *span), *_set_sizes(programme, items)
    if asked.order_in_sets:
        is_in_one_set = np.diff(np.append(programme.leads, NONE)[items]) == 0
        late = (is_in_one_set & (np.diff(np.append(asked.places, NONE)[items]) < 0)).sum(axis=1)
        yield (asked.order_in_sets, "out of order", 0.0, 0.0), late, late == 0
    if asked.order:
        ranks = np.append(asked.ranks, NONE)[items]
        late = ((ranks != NONE) & (ranks < np.maximum.accumulate(ranks, axis=1))).sum(axis=1)
        yield (asked.order, "out of order", 0.0, 0.0), late, late == 0


def range_checks(programme: Programme, items: Ints) -> list[tuple[Floats, Flags]]:
    """Return each range's figures and whether each test met it, from paths of scored items."""
    paths = {False: items, True: _sets_given(programme, items)}
    sizes = {False: len(programme.leads), True: len(programme.requirements.sizes)}
    lengths = {of_sets: (path != NONE).sum(axis=1) for of_sets, path in paths.items()}
    return [
        _figures(rule, paths[rule.of_sets], lengths[rule.of_sets], sizes[rule.of_sets])
        for rule in programme.requirements.ranges
    ]


def set_exposure(programme: Programme, results: CohortResults) -> Ints:
    """Count the tests that gave each set."""
    sets = _sets_given(programme, results.items)
    return np.bincount(sets[sets != NONE], minlength=len(programme.requirements.sizes))


def rule_rows(programme: Programme, sums: Floats, extremes: Floats) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `RULE_COLUMNS` for each rule, from the results of `rule_tallies`."""
    rules = _checks(programme, np.empty((0, 1), np.int64))  # of no tests, for the rules alone
    for (rule, *_), (n, total, broken, outside), (most, negated) in zip(
        rules, sums.tolist(), extremes.tolist(), strict=False
    ):
        figures = (0.0 - negated, total / n, most) if n else (np.nan,) * 3
        yield *rule, *figures, not broken, 1 - outside / (n or 1)


def _sets_given(programme: Programme, items: Any) -> Ints:
    """Turn paths of items into paths that name each set once, and are otherwise NONE."""
    sets = np.append(programme.requirements.sets.of_item, NONE)[items]
    sets = np.sort(sets, axis=1)
    return np.where(np.diff(sets, axis=1, prepend=NONE) != 0, sets, NONE)


def _set_sizes(programme: Programme, items: Ints) -> tuple[Floats, Flags]:
    """Return the size of each set in each test, and whether it was within that set's range."""
    sizes = programme.requirements.sizes
    sets = np.append(programme.requirements.sets.of_item, NONE)[items]
    in_tests = sets + len(sizes) * np.arange(len(sets))[:, None]
    given, counts = np.unique(in_tests[sets != NONE], return_counts=True)
    fewest, most = sizes[given % len(sizes)].T
    return counts.astype(float), (fewest <= counts) & (counts <= most)


def _figures(rule: Requirement, paths: Ints, lengths: Ints, size: int) -> tuple[Floats, Flags]:
    """Return each test's figure, where it has one, and whether it met the range."""

    def total(values: Floats | np.int16) -> Floats:
        weights = np.zeros(size + 1, values.dtype)
        weights[rule.members] = values
        return np.asarray(weights.take(paths).sum(axis=1, dtype=values.dtype), float)

    counts = figures = total(np.int16(1))
    if rule.kind == "all_or_none":
        return counts, (counts == 0) | (counts == rule.high)
    if rule.kind == "percent":  # which holds if it is less than one item out
        low, high = rule.low * lengths / 100, rule.high * lengths / 100
        held = (counts >= np.floor(low + ROUNDING)) & (counts <= np.ceil(high - ROUNDING))
        return 100 * counts[lengths > 0] / lengths[lengths > 0], held
    if rule.values is not None:
        figures = total(rule.values)
    if rule.kind == "mean":
        figures = figures / counts.clip(1)
        return figures[counts > 0], (counts == 0) | _is_within(rule.low, rule.high, figures)
    return figures, _is_within(rule.low, rule.high, figures)


def _is_within(low: float, high: float, figures: Floats) -> Flags:
    margin = ROUNDING * (1 + np.abs(figures))
    return np.asarray((figures >= low - margin) & (figures <= high + margin))
