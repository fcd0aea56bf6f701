"""Items in falling order of the most that they can be worth, so that a scan can stop early."""

import numpy as np

from cutscore import tables
from cutscore.criteria import CRITERIA, mutual_information_over
from cutscore.kernels.data import RANKED, REACH, Lattice, Ranking
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.bank import Bank
from cutscore_schemas.pool import Pool

# The kernels' interpolation, at half a cell above the middle of seven nodes.
_HALFWAY = np.array([-5, 42, -175, 700, 525, -70, 7]) / 1024


@tables.shared
def by_cell(bank: Bank, pool: Pool, lattice: Lattice, method: str, delta: float) -> Ranking:
    """A list for each node in the range, valid within half a cell of it."""
    values = tables.criterion(bank, lattice, method, delta).T
    around = [values[lattice.first + k : lattice.last + k + 1] for k in range(-REACH, REACH + 1)]
    above = sum(weight * shifted for weight, shifted in zip(_HALFWAY, around, strict=True))
    below = sum(weight * shifted for weight, shifted in zip(_HALFWAY[::-1], around, strict=True))
    sampled = np.maximum(around[REACH], np.maximum(above, below))
    # Between samples half a cell apart a curve rises by at most 1/32 of its second difference.
    bend = np.abs(np.diff(around[REACH - 2 : REACH + 3], n=2, axis=0)).max(axis=0)
    return _ranked(pool, sampled + bend / 24)


@tables.shared
def at_cutscores(
    bank: Bank, pool: Pool, cutscores: tuple[float, ...], method: str, delta: float
) -> Ranking:
    """A list for each cutscore, whose ceilings are the exact values."""
    centres = np.array(cutscores)
    if method == "mutual-information":  # Weissman (2004): one value, over all the cutscores
        points = np.concatenate([centres - delta, centres + delta])
        return _ranked(pool, mutual_information_over(bank, list(points[:, None])).T)
    return _ranked(pool, CRITERIA[method](bank, centres, delta).T)


@tables.shared
def by_peak(bank: Bank, pool: Pool, lattice: Lattice) -> Ranking:
    """One list, valid for any average of information."""
    return _ranked(pool, 1.01 * tables.information(bank, lattice).max(axis=1)[None, :])


@tables.shared
def in_bank_order(bank: Bank, pool: Pool) -> Ranking:
    return _ranked(pool, -np.arange(len(bank), dtype=float)[None, :])


def listed(items: Ints, ceilings: Floats | float = 0.0) -> Ranking:
    ranking = np.empty(items.shape, RANKED)
    ranking["item"], ranking["ceiling"] = items, ceilings
    return ranking


def _ranked(pool: Pool, ceilings: Floats) -> Ranking:
    areas, parts = pool.adaptive_areas, []
    for area in range(len(pool.shares)):
        members = np.flatnonzero(areas == area)
        parts.append(members[np.argsort(-ceilings.take(members, axis=1), axis=1)])
    order = np.concatenate(parts, axis=1)
    return listed(order, np.take_along_axis(ceilings, order, axis=1))
