"""Outcomes, lengths and differential item functioning, by group."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cutscore.monitoring import drift
from cutscore.monitoring.blocks import DiskList, SessionBlock
from cutscore.monitoring.drift import FALSE_ALARM, LEAST_LOGITS, ItemChange, Stretches
from cutscore.monitoring.exam import Exam, log_likelihoods, normalised
from cutscore.monitoring.groups import GROUP_COLUMNS, Grouped, Groups, group_outcomes
from cutscore.table import Table
from cutscore_schemas.arrays import Floats, Ints

FEWEST_ANSWERS = 50  # to an item, from each of the two groups
EM_STEPS = 12

DIF_COLUMNS: dict[str, type] = dict.fromkeys(("item", "flag", "column", "group", "against"), object)
DIF_COLUMNS |= {"answers": int, "rdif": float, "z": float, "logits": float}


class Fairness(NamedTuple):
    """Each group's results, and each comparison of two groups on an item."""

    groups: Table = Table.typed(GROUP_COLUMNS, ())
    dif: Table = Table.typed(DIF_COLUMNS, ())
    limit: float = np.inf  # of |z|


def residual_dif(focal: Floats, reference: Floats) -> tuple[Floats, Floats]:
    """Return RDIF and its z, from each group's count, sum of residuals and sum of variances."""
    (nf, rf, vf), (nr, rr, vr) = focal, reference
    gap = rf / nf - rr / nr
    return gap, gap / np.sqrt(vf / nf**2 + vr / nr**2)


def residual_sums(
    exam: Exam, grouped: Grouped, groups: int, population: Floats, changes: Sequence[ItemChange]
) -> tuple[Floats, Floats]:
    """Return the sums for `residual_dif` as [group, 3, item], and [group, node] of sessions.

    Each group's θ is integrated over its own distribution, or a gap in ability would pass for DIF.
    A leak or a wrong key flatters the less able group, and would pass for it too. So answers under
    a wrong key are left out, and those to a leaked item are held against its curve with the leak.
    """
    leaks = [c for c in changes if c.known_to > 0 and c.flag != drift.EASIER]
    miskeys = [change for change in changes if change.flag == drift.MISKEYED]
    miskeys += [change.before for change in changes if change.flag == drift.MENDED]
    leaking, miskeyed, changed = (Stretches(exam, c) for c in (leaks, miskeys, leaks + miskeys))
    known_to = np.zeros(len(exam.ids))
    known_to[[leak.item for leak in leaks]] = [leak.known_to for leak in leaks]
    kept = DiskList(
        (normalised(log_likelihoods(exam, changed.without(block))), own) for block, own in grouped
    )
    priors = np.tile(population, (groups, 1))

    def posterior(likelihood: Floats, own: Ints) -> Floats:
        weights = likelihood * (priors[own] + 1e-12)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    for _ in range(EM_STEPS):
        found = np.zeros_like(priors)
        for likelihood, columns in kept:
            for own in columns.T:
                found += (np.arange(groups)[:, None] == own) @ posterior(likelihood, own)
        priors = found
    sums, (mean, square) = np.zeros((3, groups * len(exam.ids))), exam.score_moments
    for (block, _), (likelihood, columns) in zip(grouped, kept, strict=True):
        rows = miskeyed.without(block)
        weights = np.stack([posterior(likelihood, own) for own in columns.T], 2, dtype=np.float32)
        means, is_scored = mean[rows], exam.is_scored[rows]
        expected, of_squares = means @ weights, np.square(means) @ weights
        squared = square[rows] @ weights
        variance = squared - of_squares
        # The answer has pulled θ towards itself, which takes this much from its residual.
        variance = np.maximum(variance - (of_squares - expected**2), variance / 10)
        leaked = leaking.answers(block)
        share, top = known_to[exam.item[rows[leaked]], None], exam.top[rows[leaked], None]
        expected[leaked] += share * (top - expected[leaked])
        variance[leaked] = (1 - share) * squared[leaked] + share * top**2 - expected[leaked] ** 2
        residual = exam.score[rows][..., None] - expected
        cells = columns[:, None] * len(exam.ids) + exam.item[rows][..., None]
        for total, terms in zip(sums, (np.ones_like(residual), residual, variance), strict=True):
            np.add.at(total, cells[is_scored].ravel(), terms[is_scored].ravel().astype(float))
    return sums.reshape(3, groups, -1).swapaxes(0, 1), priors


def assess_fairness(
    exam: Exam,
    groups: Groups,
    blocks: Iterable[SessionBlock],
    population: Floats,
    changes: Sequence[ItemChange],
    may_flag: bool,
) -> Fairness:
    """Compare each group with the largest of its column."""
    count, grouped = len(groups.names), DiskList((b, groups.of(b.references)) for b in blocks)
    sums, priors = residual_sums(exam, grouped, count, population, changes)
    sizes, rows = priors.sum(axis=1).round(), []
    for column in groups.columns:
        largest = max(column[:-1], key=sizes.__getitem__)
        for focal in (group for group in column[:-1] if group != largest):
            (items,) = np.nonzero(np.minimum(sums[focal, 0], sums[largest, 0]) >= FEWEST_ANSWERS)
            answers, _, variances = own = sums[focal][:, items]
            rdif, z = residual_dif(own, sums[largest][:, items])
            names = "", *groups.names[focal], groups.names[largest][1]
            figures = zip(items, answers, rdif, z, rdif * answers / variances, strict=True)
            rows += [(exam.ids[item], *names, *values) for item, *values in figures]
    dif = Table.typed(DIF_COLUMNS, rows)
    limit = -NormalDist().inv_cdf(FALSE_ALARM / 2 / len(rows)) if rows and may_flag else np.inf
    is_flagged = (np.abs(dif["z"]) > limit) & (np.abs(dif["logits"]) >= LEAST_LOGITS)
    dif["flag"][is_flagged] = np.where(dif["z"][is_flagged] > 0, drift.EASIER, drift.HARDER)
    return Fairness(Table.typed(GROUP_COLUMNS, group_outcomes(exam, groups, grouped)), dif, limit)
