"""What to write next: each area's supply of items, the demand on it, and what more would gain.

Nothing more is simulated. Among examinees whose items are aimed alike, an area's k-th most
informative item is taken to be given as often as its k-th most used one was. New items push the
others down that order. The rates are the study's own, so they carry any exposure control.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, floor, log2
from typing import Any, NamedTuple, Self

import numpy as np

from cutscore.blueprints.pool import NO_AREA, Pool
from cutscore.design.design import Design
from cutscore.irt.models import information
from cutscore.preparation.exposure import FULLEST, allowed_rate
from cutscore.studies.bank_use import capped_items, scored_items
from cutscore.studies.tally import Tally
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import some_of

SUPPLY_COLUMNS = {"area": object, "difficulty_low": float, "difficulty_high": float}
SUPPLY_COLUMNS |= {"supply": int, "demand": float, "gain": float, "write": int, "saving": float}
SHORTAGE_COLUMNS = {"area": object, "supply": int, "demand": float, "needed": int}

BATCH, BATCHES = 10, 5  # items are added so many at a time, so many times
LEAST_GAIN = 0.005  # items a test. A batch that gains less is not worth writing
BANDS, NARROWEST_BAND = 16, 0.5  # across the θ range, roughly
PLACES = np.array([1, 3, 5, 7]) / 8  # within a band, at which new items are tried
LEVELS = 64  # of information
MOST_MODELS = 100  # items of the bank that new ones are modelled on
REACH = {"cutscore": 0.0, "midway": 0.5}  # of the aim, from a cutscore towards the examinee's θ


class _Groups(NamedTuple):
    """Examinees whose items are aimed alike."""

    n: Floats
    cutscores: Floats  # the nearest
    offsets: Floats  # of their θ from it; 0 if that makes no difference to the aim
    lengths: Floats  # [group, length]: how many had such a test
    exposure: Floats  # [group, item]: how many were given it


def areas_of(design: Design) -> dict[str, Ints]:
    """Split the scored items by content target, or else by a blueprint's first disjoint minima."""
    pool, left, areas = design.pool, scored_items(design), {}
    if not design.content.targets:
        for name, members in _minima(design).items():
            if left[members].all():
                areas[name], left[members] = members, False
    if not areas:
        return {name: np.flatnonzero(pool.areas == n) for n, name in enumerate(pool.area_names)}
    rest = f"any area but {some_of(list(areas))}"
    return areas | ({rest: np.flatnonzero(left)} if left.any() else {})


def _minima(design: Design) -> dict[str, Ints]:
    """Return the items of each rule that asks for some, but not all, of a part of the bank."""
    scored = scored_items(design).sum()
    return {
        _common_value(design.bank, rule.members) or rule.name: rule.members
        for rule in (design.programme.requirements.ranges if design.programme else ())
        if not rule.of_sets and rule.low > 0 and 0 < len(rule.members) < scored
        if rule.kind == "percent" or (rule.kind == "count" and rule.low < len(rule.members))
    }


def _common_value(bank: Bank, items: Ints) -> str:
    """Name some items by a value that they alone have, as in "area law", or return ""."""
    for column, cells in bank.attributes.items():
        value, *others = {cells[item] for item in items}
        if value and not others and cells.count(value) == len(items):
            return f"{column} {value}"
    return ""


def shortages(design: Design, counts: Ints, n: int) -> Iterator[tuple[Any, ...]]:
    """Yield `SHORTAGE_COLUMNS` for each area or rule with too few items for the cap to hold."""
    if not (cap := design.exposure_cap):
        return
    is_capped, named = capped_items(design), set()
    for name, members in (areas_of(design) | _minima(design)).items():
        rates = counts[members[is_capped[members]]] / n
        needed = ceil(rates.sum() / (FULLEST * cap)) - len(rates)
        if needed > 0 and rates.max() > allowed_rate(cap, n) and members.tobytes() not in named:
            named.add(members.tobytes())
            yield name, len(rates), rates.sum(), needed


def supply_rows(design: Design, tally: Tally) -> list[tuple[Any, ...]]:
    """Return `SUPPLY_COLUMNS` for each area and band of difficulty.

    There are none unless items are chosen for their information, from the whole bank.
    """
    if design.stages or design.selection.method == "random":
        return []
    areas, edges = areas_of(design), _edges(*design.estimation.range)
    advice = _best_batches(_Market.of(design, tally, areas.values()), areas)
    bands = np.digitize(np.asarray(np.nanmean(design.bank.b, axis=1)), edges[1:-1])
    rates, size = tally.exposure.sum(axis=0) / tally.lengths.sum(), len(edges) - 1
    lows, highs = [-np.inf, *edges[1:-1]], [*edges[1:-1], np.inf]
    rows: list[tuple[Any, ...]] = []
    for (name, items), *advised in zip(areas.items(), *advice, strict=True):
        supply, demand = (np.bincount(bands[items], each, size) for each in (None, rates[items]))
        rows += zip([name] * size, lows, highs, supply, demand, *advised, strict=True)
    return rows


@dataclass(frozen=True)
class _Market:
    """What each group of examinees was given, and what more information is worth to it."""

    values: Floats  # [group, item]: its information where the group's items are aimed
    rates: Floats  # [group, item]; 0 for an item that every test must have
    levels: Floats  # of information, evenly spaced
    batch: Floats  # [band, group, level]: how many of a batch of new items would exceed it
    worth: Floats  # [group]: the share of length that a unit more information in its tests is worth
    length: float  # of the mean test

    @classmethod
    def of(cls, design: Design, tally: Tally, areas: Iterable[Ints]) -> Self:
        edges = _edges(*design.estimation.range)
        groups = _grouped(design, tally, edges[1] - edges[0])
        aims = groups.cutscores + groups.offsets * _reach(design)
        values, levels, batch = _tables(design.bank, design.pool, tuple(aims.tolist()), edges)
        given = (groups.exposure * scored_items(design))[:, : len(design.bank)]
        rates, length = given / groups.n[:, None], float(given.sum() / groups.n.sum())
        weights = _weights(design, groups, float((given * values).sum() / groups.n.sum()))
        is_chosen = capped_items(design)[: len(design.bank)]
        values, rates = values * is_chosen, rates * is_chosen
        by_length = sum(_by_length(values[:, items], rates[:, items]) for items in areas)
        # Where the bank has next to nothing, the prior bounds what is to be gained.
        worth = weights / np.maximum(by_length, design.estimation.population.sd**-2)
        return cls(values, rates, levels, batch, worth, length)

    def better(self, items: Ints) -> Floats:
        """Count the items whose information exceeds each level, as [group, level]."""
        rising = np.sort(self.values[:, items])
        return np.array([len(row) - row.searchsorted(self.levels) for row in rising], float)

    def rises(self, items: Ints, better: Floats) -> Floats:
        """Return the share of its length that a batch in each band is worth to a test.

        A test's information is the integral, over levels, of how many of its items exceed each.
        """
        falling = np.sort(self.rates[:, items])[:, ::-1]
        taken = np.pad(falling.cumsum(axis=1), [(0, 0), (1, 0)])  # of the best 0, 1, 2… items
        ranks, step, rise = np.arange(len(items) + 1), self.levels[1] - self.levels[0], 0.0
        for group, worth in enumerate(self.worth):
            before = np.interp(better[group], ranks, taken[group])
            after = np.interp(better[group] + self.batch[:, group], ranks, taken[group])
            rise += worth * step * (after - before).sum(axis=1)
        return np.asarray(rise)


def _by_length(values: Floats, rates: Floats) -> Floats:
    """Return how fast each group's information grows with the log of its tests' length.

    That is less than their information, since a longer test adds the poorest items.
    """
    ending = np.diff(np.sort(rates), prepend=0)  # the share of tests that stop at each rank
    return np.asarray((ending * np.sort(values)) @ np.arange(rates.shape[1], 0, -1))


def _weights(design: Design, groups: _Groups, of_test: float) -> Floats:
    """Weigh each group by how much the design gains when that group's tests tell more.

    Errors are near a cutscore, so information counts for less the more standard errors away it is.
    A test that already stops at the least length, while others go on, has nothing to gain.
    """
    z_squared = groups.offsets**2 * of_test * bool(design.cutscores)
    items = groups.lengths * np.arange(groups.lengths.shape[1])
    shortest = max(design.stopping.shortest, design.fewest_by_blueprint)
    share = items[:, shortest + 1 :].sum() / max(items.sum(), 1)
    share = share if shortest < design.stopping.longest else 1.0
    weights = items.sum(axis=1).clip(1) * np.exp((z_squared.min() - z_squared) / 2)
    return np.asarray(share * weights / weights.sum())


def _best_batches(market: _Market, areas: Mapping[str, Ints]) -> tuple[Floats, Ints, Floats]:
    """Return, as [area, band], what one batch saves, the items to write, and what those save.

    Each batch goes where it gains most after those before it, since a second gains less.
    """
    members = list(areas.values())
    better = list(map(market.better, members))
    first = np.array(list(map(market.rises, members, better)))
    rises, risen, write = first.copy(), np.zeros(first.shape), np.zeros(first.shape, np.int64)
    while write.sum() < BATCHES * BATCH and market.length * rises.max() >= LEAST_GAIN:
        area, band = np.unravel_index(rises.argmax(), rises.shape)
        write[area, band] += BATCH
        risen[area, band] += rises[area, band]
        better[area] += market.batch[band]
        rises[area] = market.rises(members[area], better[area])
    return market.length * first / (1 + first), write, market.length * risen / (1 + risen.sum())


def _edges(low: float, high: float) -> tuple[float, ...]:
    """Return the edges of the bands of difficulty, with one band beyond each end of the θ range."""
    width = max(2.0 ** round(log2((high - low) / BANDS)), NARROWEST_BAND)
    return tuple(width * n for n in range(floor(low / width) - 1, ceil(high / width) + 2))


def _reach(design: Design) -> float:
    return REACH.get(design.selection.at or "estimate", 1.0)


def _grouped(design: Design, tally: Tally, step: float) -> _Groups:
    """Join the strata that lie the same number of steps from their nearest cutscore."""
    n, cutscores = tally.lengths.sum(axis=1), np.array(design.cutscores or [0.0])
    thetas = (tally.theta_sums[n > 0] / n[n > 0]).clip(*design.estimation.range)
    nearest = cutscores[np.abs(thetas[:, None] - cutscores).argmin(axis=1)]
    offsets = step * np.rint((thetas - nearest) / step) * (_reach(design) > 0)
    _, first, group = np.unique(nearest + offsets, return_index=True, return_inverse=True)
    members = (group == np.arange(len(first))[:, None]).astype(float)
    lengths, exposure = members @ tally.lengths[n > 0], members @ tally.exposure[n > 0]
    return _Groups(lengths.sum(axis=1), nearest[first], offsets[first], lengths, exposure)


@lru_cache(maxsize=8)  # the cells of a grid share them
def _tables(
    bank: Bank, pool: Pool, aims: tuple[float, ...], edges: tuple[float, ...]
) -> tuple[Floats, Floats, Floats]:
    """Return a market's `values`, `levels` and `batch`.

    A new item is one of the bank's own, with its difficulty moved into the band.
    """
    scored = np.flatnonzero(pool.areas != NO_AREA)
    ranks = (np.arange(MOST_MODELS) + 0.5) * len(scored) / MOST_MODELS
    models = _centred(bank, np.unique(scored[bank.a[scored].argsort()][ranks.astype(int)]))
    places = np.add.outer(edges[:-1], (edges[1] - edges[0]) * PLACES)
    gaps = np.subtract.outer(aims, places).round(9)  # [group, band, place]
    distinct, which = np.unique(gaps, return_inverse=True)
    rising = np.sort(information(models, distinct).T)
    levels = (np.arange(LEVELS) + 0.5) * rising.max() / LEVELS
    exceeding = 1 - np.array([row.searchsorted(levels) for row in rising]) / len(models)
    batch = BATCH * exceeding[which.reshape(gaps.shape)].mean(axis=2).transpose(1, 0, 2)
    return information(bank, aims).T, levels, batch


def _centred(bank: Bank, items: Ints) -> Bank:
    """Return some of a bank's items, each moved to a difficulty of 0."""
    ids, models = (tuple(column[item] for item in items) for column in (bank.ids, bank.models))
    a, b, c, u = (column[items] for column in (bank.a, bank.b, bank.c, bank.u))
    b = b - np.nanmean(b, axis=1, keepdims=True)
    return replace(bank, ids=ids, models=models, a=a, b=b, c=c, u=u, attributes={})
