"""Each group's results, and differential item functioning (DIF) between groups.

The user's file of groups is joined to the sessions here, in memory, and stored nowhere. A group's
results are withheld if the results of a few people could be worked out from them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, starmap
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from cutscore.files.disk import described
from cutscore.files.table import read_table
from cutscore.monitoring import drift
from cutscore.monitoring.drift import FALSE_ALARM, LEAST_LOGITS, ItemChange, Stretches
from cutscore.monitoring.exam import DiskList, Exam, SessionBlock, log_likelihoods, normalised
from cutscore.table import Table
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.cells import is_missing
from cutscore_schemas.errors import CutscoreError, refuse

MAX_GROUPS = 50  # in one column
MAX_COLUMNS = 10
NOT_GIVEN = "(not given)"

FEWEST_IN_GROUP = 10  # sessions, for a figure that gives nobody's result away
THE_OTHERS = "(those without figures, together)"
FEWEST_ANSWERS = 50  # to an item, from each of two groups, for them to be compared
EM_STEPS = 12
NOISE = 1e-6  # of rounding, in sums over sessions

GROUP_COLUMNS: dict[str, type] = {"column": object, "group": object, "sessions": int}
GROUP_COLUMNS |= dict.fromkeys(
    ("pass_rate", "pass_rate_se", "no_category", "items", "theta"), float
)
DIF_COLUMNS: dict[str, type] = dict.fromkeys(("item", "flag", "column", "group", "against"), object)
DIF_COLUMNS |= {"answers": int, "rdif": float, "z": float, "logits": float}

Grouped = Iterable[tuple[SessionBlock, Ints]]  # each block with its [session, column] of groups


class Groups:
    """The file of groups. Each column but `reference` sorts candidates, in any letter case."""

    def __init__(self, given: Path | Any) -> None:
        table = read_table(
            given,
            lambda cells: 2 * ("reference" in map(str.lower, cells)),
            "a column named reference",
            "groups",
        )
        path = table.source
        key = [name.lower() for name in table.names].index("reference")
        self.path, self.skipped = path, list[str]()  # columns such as names, which group nobody
        self.description = described(given) if isinstance(given, Path) else "a table in memory"
        self.names: list[tuple[str, str]] = []  # each group's column and value
        self.columns: list[range] = []  # each one's groups; the last is of those with no value
        named = ((name, table.column(at)) for at, name in enumerate(table.names) if at != key)
        columns = list(filter(None, starmap(self._number, named)))
        if not 1 <= len(columns) <= MAX_COLUMNS:
            raise CutscoreError(
                f"{path}: beside reference, expected 1 to {MAX_COLUMNS} columns with up to "
                f"{MAX_GROUPS} groups each, but found {len(columns)}"
            )
        self._members: dict[str | None, tuple[int, ...]] = {}
        rows = zip(table.rows, zip(*columns, strict=True), strict=True)
        refuse(
            [
                f"{path}, row {line}: an earlier row puts this reference in another group"
                for (line, cells), own in rows
                if cells[key] and self._members.setdefault(cells[key], own) != own
            ]
        )

    def _number(self, column: str, values: list[str]) -> list[int]:
        """Number a column's groups, and return each row's; nothing if it is no grouping."""
        values = ["" if is_missing(value) else value for value in values]
        spellings = Counter(values).most_common()
        usual = {value.casefold(): value for value, _ in reversed(spellings) if value}
        if not 0 < len(usual) <= MAX_GROUPS:
            self.skipped.append(column)
            return []
        numbers = {key: number for number, key in enumerate([*sorted(usual), ""], len(self.names))}
        self.columns.append(range(len(self.names), len(self.names) + len(numbers)))
        self.names += [(column, usual.get(key, NOT_GIVEN)) for key in numbers]
        return [numbers[value.casefold()] for value in values]

    def of(self, references: Sequence[str | None]) -> Ints:
        """Return the groups of these candidates, as [candidate, column]."""
        unlisted = [column[-1] for column in self.columns]
        return np.array([self._members.get(reference, unlisted) for reference in references])

    def unlisted(self, references: Sequence[str | None]) -> int:
        """Count those who have no row in the file."""
        return sum(reference not in self._members for reference in references)


def showable(cells: Ints, counts: Floats, order: Sequence[int]) -> set[int]:
    """Choose the groups whose results can be shown without giving away those of a few people.

    `cells` is [cell, column], for each combination of groups. `counts` is [kind, cell], for each
    kind of session that some figure is a sum over.

    A reader can add and subtract the totals and the groups shown, and so get the whole span of
    their indicators. If any vector in it covers only k sessions, their leverages add up to 1 or
    more. So each group is taken in `order` if the leverages stay small.
    """
    everyone, kinds, shown = len(order), len(counts), set()
    cells = np.column_stack([cells, np.full(len(cells), everyone)])
    copies = np.minimum(counts, FEWEST_IN_GROUP).astype(int)
    overlaps = np.zeros((kinds, everyone + 1, everyone + 1))
    for own, column in product(range(kinds), cells.T):
        np.add.at(overlaps[own], (column[:, None], cells), counts[own, :, None])
    # Gram and Schmidt's basis of that span, in which each vector weighs the groups.
    basis, leverages = np.empty((kinds, 0, everyone + 1)), np.zeros(counts.shape)
    for group in (everyone, *order):
        new = (np.arange(everyone + 1) == group) - overlaps[:, [group]] @ basis.mT @ basis
        square = new @ overlaps @ new.mT
        new *= (square > NOISE) / np.sqrt(square.clip(NOISE))
        tried = leverages + new[:, 0, cells].sum(axis=2) ** 2
        few = (np.sort(own)[1 - FEWEST_IN_GROUP :] for own in map(np.repeat, tried, copies))
        if group == everyone or max(map(np.sum, few)) < 1 - NOISE:
            basis, leverages = np.concatenate([basis, new], axis=1), tried
            shown.add(group)
    return shown - {everyone}


def group_outcomes(exam: Exam, groups: Groups, grouped: Grouped) -> Iterator[tuple[Any, ...]]:
    """Yield each group's row, and one for a column's hidden groups, whose sum the totals give."""
    by_cell = defaultdict[tuple[int, ...], Floats](lambda: np.zeros(7))
    has_cutscore = np.array([bool(design.cutscores) for design in exam.versions])
    for block, columns in grouped:
        category, could_pass = block.category, has_cutscore[block.version]
        kinds = np.ones(len(category)), could_pass, ~np.isnan(block.theta)
        results = category > 0, could_pass & (category < 0)
        terms = np.column_stack([*kinds, *results, block.lengths, np.nan_to_num(block.theta)])
        for cell, own in zip(map(tuple, columns.tolist()), terms, strict=True):
            by_cell[cell] += own
    cells, sums = np.array(list(by_cell)), np.array(list(by_cell.values()))
    totals = np.zeros((len(groups.names), sums.shape[1]))
    np.add.at(totals, cells, sums[:, None])
    sizes = totals[:, 0]
    order = sorted(range(len(sizes)), key=lambda g: (groups.names[g][1] == NOT_GIVEN, -sizes[g]))
    shown = showable(cells, sums.T[:3], order)
    for column in groups.columns:
        present = [group for group in column if sizes[group]]
        for group in present:
            figures = _figures(*totals[group]) if group in shown else [None] * 5
            yield *groups.names[group], sizes[group], *figures
        if 0 < len(hidden := [group for group in present if group not in shown]) < len(present):
            together = totals[hidden].sum(axis=0)
            yield groups.names[column[0]][0], THE_OTHERS, together[0], *_figures(*together)


def _figures(*sums: float) -> list[Any]:
    sessions, classified, estimated, passed, undecided, items, theta = sums
    n = classified or np.nan
    error = np.sqrt(passed * (n - passed) / n**3)
    return [passed / n, error, undecided / n, items / sessions, theta / (estimated or np.nan)]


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
