"""Rank items by an upper bound on their value, so that a scan for the best can stop early.

With `timed`, an item's value is its criterion divided by its minutes.
"""

from itertools import pairwise
from math import ceil, floor, isqrt

import numpy as np

from cutscore.blueprints.pool import Pool
from cutscore.compiler import tables
from cutscore.compiler.lattice import interpolations, nodes, quadrature
from cutscore.irt.criteria import CRITERIA, mutual_information_over
from cutscore.kernels.blueprints.data import RANKED, Ranking
from cutscore.kernels.data import Lattice, Normals
from cutscore.kernels.valuation import HALF_WIDTHS
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.selection import CriterionTable

Method = str | CriterionTable  # the name of a criterion, or a user's own

MOST_RIVALS = 24  # items that a scan may have to value before finer lists pay
MOST_ENTRIES = 2**23
MOST_SDS = 10  # of the normals that stand in for a posterior
WIDEST_SD = 8  # goes so many times into the range
ALLOWANCE = 0.4  # of the step between normals; about half of all posteriors lie so near one


@tables.shared
def by_cell(
    bank: Bank, pool: Pool, lattice: Lattice, method: Method, delta: float, timed: bool
) -> Ranking:
    """Rank the items at evenly spaced θ, with bounds that hold half-way to the next θ.

    There is a list for each node, or several where many items are all but equal, as in a Rasch
    bank.
    """
    values, cells = tables.criterion(bank, lattice, method, delta), lattice.last - lattice.first
    values = _value(bank, values.T, timed).T
    on_nodes = values[:, lattice.first : lattice.last + 1]
    upper_bounds = _upper_bounds(values, lattice, cells, range(cells + 1))
    rivals = (upper_bounds >= on_nodes.max(axis=0)[:, None]).sum(axis=1).max()
    parts = min(rivals // MOST_RIVALS, MOST_ENTRIES // upper_bounds.size)
    if parts <= 1:
        return _ranked(pool, upper_bounds)
    lists = range(parts * cells + 1)
    pieces = (lists[first : first + cells] for first in lists[::cells])  # to bound the memory
    return np.concatenate(
        [_ranked(pool, _upper_bounds(values, lattice, lists[-1], p)) for p in pieces]
    )


def _upper_bounds(values: Floats, lattice: Lattice, steps: int, lists: range) -> Floats:
    """Return [list, item]: each item's highest value within half a step of the list's θ."""
    halves = np.arange(2 * lists.start - 1, 2 * lists.stop)
    thetas = lattice.low + halves * (lattice.high - lattice.low) / (2 * steps)
    sampled = np.concatenate([block.T @ values.T for block in interpolations(lattice, thetas)])
    below, middle, above = sampled[:-1:2], sampled[1::2], sampled[2::2]
    # The top of the parabola through the three, and a margin for how the curve departs from it.
    slope, bend = np.abs(above - below) / 2, 2 * middle - below - above
    top = np.divide(slope, bend, out=np.ones_like(slope), where=bend > slope)
    margin = np.abs(bend) / 40 + 1e-9 * np.abs(middle)
    upper_bounds: Floats = middle + top * (slope - top * bend / 2) + margin
    return upper_bounds


@tables.shared
def by_interval(bank: Bank, pool: Pool, lattice: Lattice, timed: bool) -> Ranking:
    """Rank the items by mean information around each node, for each band of half-widths."""
    area = np.ascontiguousarray(tables.cumulative_information(bank, lattice).T)
    centres, bands = np.arange(lattice.first - 1, lattice.last + 2), []
    for narrowest, widest in pairwise(np.multiply(HALF_WIDTHS, lattice.density)):
        most = tables.information(bank, lattice).T[centres] * (narrowest < 1)
        for reach in range(max(floor(narrowest), 1), ceil(widest) + 1):
            low, high = np.maximum(centres - reach, 0), np.minimum(centres + reach, len(area) - 1)
            mean = (area[high] - area[low]) * (lattice.density / (high - low))[:, None]
            np.maximum(most, mean, out=most)
        most = _value(bank, most, timed)
        # On a lattice this fine, no curve rises by 1% above the nodes around it.
        bands.append(_ranked(pool, 1.01 * np.maximum(np.maximum(most[:-2], most[2:]), most[1:-1])))
    return np.concatenate(bands)


@tables.shared
def at_cutscores(
    bank: Bank, pool: Pool, cutscores: tuple[float, ...], method: Method, delta: float, timed: bool
) -> Ranking:
    """Rank the items at each cutscore, where the upper bounds are the exact values."""
    centres = np.array(cutscores)
    if isinstance(method, CriterionTable):
        values = tables.custom_at_cutscores(method)
    elif method == "mutual-information":  # Weissman (2004): one value, over all the cutscores
        points = np.concatenate([centres - delta, centres + delta])
        values = mutual_information_over(bank, list(points[:, None]))
    else:
        values = CRITERIA[method](bank, centres, delta)
    return _ranked(pool, _value(bank, values.T, timed))


def normals_for(bank: Bank, lattice: Lattice, timed: bool) -> Normals:
    """Choose normal distributions whose means and SDs go up by the same step."""
    sds = min(MOST_SDS, max(isqrt(MOST_ENTRIES // (WIDEST_SD * len(bank))), 1))
    step = (lattice.high - lattice.low) / (WIDEST_SD * sds)
    return Normals(
        below=_normal_shares(lattice, step, sds),
        sd_step=step,
        allowance=ALLOWANCE * step * lattice.density,
        steepest=float(_slopes(bank, lattice, timed).max()),
    )


@tables.shared
def by_normal(bank: Bank, pool: Pool, lattice: Lattice, timed: bool) -> Ranking:
    """Rank the items for each normal, by mean information under any posterior near to it.

    The last list is by peak information. It holds for any posterior, and its order is the one in
    which revision 1 settles near-ties.
    """
    normals, information = normals_for(bank, lattice, timed), tables.information(bank, lattice)
    margin = normals.allowance * _slopes(bank, lattice, timed)
    means = (np.diff(below, prepend=0) @ information.T for below in normals.below)
    lists = [_ranked(pool, _value(bank, mean, timed) + margin) for mean in means]
    peaks = information.max(axis=1)[None, :]
    return np.concatenate([*lists, _ranked(pool, 1.01 * _value(bank, peaks, timed))])


@tables.shared
def _normal_shares(lattice: Lattice, step: float, count: int) -> Floats:
    """Return [SD, mean, node]: each normal's distribution function, cut off at the range."""
    sds = step * np.arange(1, count + 1)
    means = np.linspace(lattice.low, lattice.high, WIDEST_SD * count + 1)
    z = (nodes(lattice) - means[:, None]) / sds[:, None, None]
    below: Floats = (np.exp(-z * z / 2) * quadrature(lattice)).cumsum(axis=2)
    return below / below[..., -1:]


def _slopes(bank: Bank, lattice: Lattice, timed: bool) -> Floats:
    """Return the most that each item's value changes from one node to the next."""
    return _value(bank, np.abs(np.diff(tables.information(bank, lattice))).max(axis=1), timed)


@tables.shared
def in_bank_order(bank: Bank, pool: Pool) -> Ranking:
    return _ranked(pool, -np.arange(len(bank), dtype=float)[None, :])


def listed(items: Ints, upper_bounds: Floats | float = 0.0) -> Ranking:
    """Pair items with their upper bounds, in the order given."""
    ranking = np.empty(items.shape, RANKED)
    ranking["item"], ranking["upper_bound"] = items, upper_bounds
    return ranking


def _value(bank: Bank, values: Floats, timed: bool) -> Floats:
    return values * tables.per_minute(bank) if timed else values


def _ranked(pool: Pool, upper_bounds: Floats) -> Ranking:
    """Sort each list by falling upper bound, area by area."""
    areas, parts = pool.adaptive_areas, []
    for area in range(len(pool.shares)):
        members = np.flatnonzero(areas == area)
        parts.append(members[np.argsort(-upper_bounds.take(members, axis=1), axis=1)])
    order = np.concatenate(parts, axis=1)
    return listed(order, np.take_along_axis(upper_bounds, order, axis=1))
