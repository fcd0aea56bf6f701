"""Measures of how a design uses its bank: exposure, overlap and efficiency."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cutscore.blueprints.pool import NO_AREA
from cutscore.design.design import Design
from cutscore.irt.models import information
from cutscore.preparation.exposure import allowed_rate
from cutscore.studies.strata import Strata, variances, with_total
from cutscore_schemas.arrays import Flags, Floats, Indexes, Ints

CAP_COLUMNS = {"cap": float, "item": object, "rate": float, "held": bool, "allowed": float}
CAP_COLUMNS |= {"outside_item": object, "outside_rate": float}

MOST_PATHS = 500  # enough tests to know the standard error of overlap to a few percent

MOST_INFORMATION_VALUES = 250_000  # in memory at once


def scored_items(design: Design) -> Flags:
    """Flag the items that are scored. Pretest items count towards length and nothing else."""
    return np.asarray(design.pool.areas != NO_AREA)


def in_every_test(design: Design) -> list[str]:
    """List the items that a design must give to everyone, which no exposure cap can bind."""
    return [*design.content.opening, *(design.assembly.forced if design.assembly else ())]


def capped_items(design: Design) -> Flags:
    """Flag the scored items that selection may pass over, and so that a cap can bind."""
    is_capped = scored_items(design)
    is_capped[[design.pool.index[item] for item in in_every_test(design)]] = False
    return is_capped


def cap_check(design: Design, counts: Ints, set_counts: Ints, n: int) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `CAP_COLUMNS` on whether `n` tests held the exposure cap, if there is one."""
    if not (cap := design.exposure_cap):
        return
    names, is_capped = list(design.item_ids), capped_items(design)
    others = counts / n * ~is_capped
    outside = (names[others.argmax()], others.max()) if others.any() else (None, None)
    if design.programme and len(set_counts):
        sets = design.programme.requirements.sets
        names, counts = [*names, *sets.names], np.append(counts, set_counts)
        is_capped = np.append(is_capped, np.isin(range(len(sets.names)), sets.of_item[is_capped]))
    rates, allowed = counts / n * is_capped, allowed_rate(cap, n)
    yield cap, names[rates.argmax()], rates.max(), rates.max() <= allowed, allowed, *outside


@np.errstate(divide="ignore", invalid="ignore")
def overlap(exposure: Ints, n: Ints) -> Floats:
    """Return test overlap: the items that two examinees share on average, over the ATL.

    `exposure` is [group, item], and `n` has the size of each group.
    """
    counts = exposure.astype(float)
    given = counts.sum(axis=1)
    return np.asarray((np.einsum("gi,gi->g", counts, counts) - given) / (n - 1) / given)


@np.errstate(divide="ignore", invalid="ignore")
def overlap_variance(
    paths: Indexes, stratum: Ints, exposure: Ints, strata: Strata, scored: Flags
) -> Floats:
    """Estimate n times the variance of overlap, overall and by stratum, by the delta method.

    An examinee with L items, who shares S with the average other, moves the overlap T by (2S − T·L)
    / ATL.
    """
    counts = with_total(exposure) * scored
    n = with_total(np.bincount(stratum, None, len(strata)))
    overlaps, atl = overlap(counts, n), counts.sum(axis=1) / n
    paths, stratum = paths[:MOST_PATHS], stratum[:MOST_PATHS]
    counted = paths >= 0 if scored.all() else (paths >= 0) & scored[paths]
    items, lengths = paths[counted], np.count_nonzero(counted, axis=1)
    person = np.repeat(np.arange(len(paths)), lengths)

    def variance_among(group: Ints) -> Floats:
        takers = counts.ravel()[np.repeat(group * counts.shape[1], lengths) + items]
        shared = (np.bincount(person, takers, len(paths)) - lengths) / (n[group] - 1)
        move = (2 * shared - overlaps[group] * lengths) / atl[group]
        sums = (np.bincount(stratum, move**power, len(strata)) for power in (1, 2, 0))
        return variances(*sums, within=strata.are_fixed)

    return np.append(variance_among(0 * stratum)[0], variance_among(stratum + 1)[1:])


def efficiency(design: Design, thetas: Floats, paths: Indexes) -> Floats:
    """Return Weissman's efficiency of selection for each examinee.

    That is the information of their items at their true θ, over that of the best set of as many
    items. `paths` is [examinee, position], and −1 past the end of a test.
    """
    bank, eligible = design.bank, scored_items(design)
    scored = (paths >= 0) & eligible[paths]
    items, lengths = np.where(scored, paths, 0), scored.sum(axis=1)
    values, which = np.unique(thetas, return_inverse=True)
    result = np.empty(len(thetas))
    step = max(MOST_INFORMATION_VALUES // len(bank), 1)
    for start in range(0, len(values), step):
        table = np.ascontiguousarray(information(bank, values[start : start + step]).T)
        table[:, ~eligible[: len(bank)]] = 0
        best = np.sort(table, axis=1)[:, ::-1][:, : max(lengths.max(), 1)].cumsum(axis=1)
        people = np.flatnonzero((which >= start) & (which < start + step))
        rows = which[people] - start
        attained = (table[rows[:, None], items[people]] * scored[people]).sum(axis=1)
        attainable = best[rows, lengths[people] - 1]
        result[people] = attained / np.maximum(attainable, np.finfo(float).tiny)
    return result
