"""The user's file of who is in which group, and each group's results.

The file is joined to the sessions here, in memory, and stored nowhere. A group's results are
withheld if the results of a few people could be worked out from them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.disk import described
from cutscore.files.table import read_table
from cutscore.monitoring.blocks import SessionBlock
from cutscore.monitoring.exam import Exam
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.cells import is_missing
from cutscore_schemas.errors import CutscoreError, refuse

MAX_GROUPS = 50  # in one column
MAX_COLUMNS = 10
NOT_GIVEN = "(not given)"

FEWEST_IN_GROUP = 10  # sessions, for a figure that gives nobody's result away
THE_OTHERS = "(those without figures, together)"
NOISE = 1e-6  # of rounding, in sums over sessions

GROUP_COLUMNS: dict[str, type] = {"column": object, "group": object, "sessions": int}
GROUP_COLUMNS |= dict.fromkeys(
    ("pass_rate", "pass_rate_se", "no_category", "items", "theta"), float
)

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
        self._unlisted: list[int] = []  # for each column, the group of those with no value
        columns = []
        for at, name in enumerate(table.names):
            if at != key and (numbers := self._number(name, table.column(at))):
                columns.append(numbers)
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
        self.names += [(column, usual.get(key, NOT_GIVEN)) for key in numbers]
        self._unlisted.append(numbers[""])
        return [numbers[value.casefold()] for value in values]

    @property
    def columns(self) -> list[range]:
        """The numbers of each column's groups. The last of each is of those with no value."""
        firsts = [0, *(last + 1 for last in self._unlisted)]
        return [range(*ends) for ends in pairwise(firsts)]

    def of(self, references: Sequence[str | None]) -> Ints:
        """Return the groups of these candidates, as [candidate, column]."""
        return np.array([self._members.get(reference, self._unlisted) for reference in references])

    def unlisted(self, references: Sequence[str | None]) -> int:
        """Count those who have no row in the file."""
        return sum(reference not in self._members for reference in references)


class _Derivable:
    """All that a reader can get by adding and subtracting the sums of the groups shown so far.

    That is the span of their indicators. If any vector in it covers only k sessions, their
    leverages add up to 1 or more, so small leverages prove that there is none.
    """

    def __init__(self, cells: Ints, counts: Floats, groups: int) -> None:
        """`cells` is [cell, column]: each combination of groups, which has `counts` sessions."""
        self._cells, self._copies = cells, np.minimum(counts, FEWEST_IN_GROUP).astype(int)
        self._overlaps = np.zeros((groups, groups))
        for column in cells.T:
            np.add.at(self._overlaps, (column[:, None], cells), counts[:, None])
        self._basis = np.empty((0, groups))  # orthonormal; each row weighs the groups
        self._leverages = np.zeros(len(cells))

    def is_safe_with(self, group: int) -> bool:
        leverages = np.repeat(self._with(group)[1], self._copies)
        return bool(np.sort(leverages)[1 - FEWEST_IN_GROUP :].sum() < 1 - NOISE)

    def add(self, group: int) -> None:
        self._basis, self._leverages = self._with(group)

    def _with(self, group: int) -> tuple[Floats, Floats]:
        new = -(self._basis @ self._overlaps[group]) @ self._basis
        new[group] += 1
        if (square := new @ self._overlaps @ new) < NOISE:
            return self._basis, self._leverages
        new /= np.sqrt(square)
        return np.vstack([self._basis, new]), self._leverages + new[self._cells].sum(axis=1) ** 2


def showable(cells: Ints, counts: Floats, order: Sequence[int]) -> set[int]:
    """Choose the groups whose results can be shown without giving away those of a few people.

    Each is taken in `order` unless, with the totals and the groups before it, a reader could work
    out a sum over too few sessions. `counts` is [kind, cell], for each kind of session that some
    figure is a sum over.
    """
    everyone = len(order)
    cells = np.column_stack([cells, np.full(len(cells), everyone)])
    kinds, shown = [_Derivable(cells, own, everyone + 1) for own in counts], set()
    for group in (everyone, *order):
        if group == everyone or all(kind.is_safe_with(group) for kind in kinds):
            shown.add(group)
            for kind in kinds:
                kind.add(group)
    return shown - {everyone}


def group_outcomes(exam: Exam, groups: Groups, grouped: Grouped) -> Iterator[tuple[Any, ...]]:
    """Yield each group's row, and one for a column's hidden groups, whose sum the totals give."""
    cells, sums = _sums_by_cell(exam, grouped)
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


def _sums_by_cell(exam: Exam, grouped: Grouped) -> tuple[Ints, Floats]:
    """Sum over each combination of groups. Only a version with a cutscore can pass or fail."""
    sums = defaultdict[tuple[int, ...], Floats](lambda: np.zeros(7))
    has_cutscore = np.array([bool(design.cutscores) for design in exam.versions])
    for block, columns in grouped:
        category, could_pass = block.category, has_cutscore[block.version]
        kinds = np.ones(len(category)), could_pass, ~np.isnan(block.theta)
        results = category > 0, could_pass & (category < 0)
        terms = np.column_stack([*kinds, *results, block.lengths, np.nan_to_num(block.theta)])
        for cell, own in zip(map(tuple, columns.tolist()), terms, strict=True):
            sums[cell] += own
    return np.array(list(sums)), np.array(list(sums.values()))


def _figures(*sums: float) -> list[Any]:
    sessions, classified, estimated, passed, undecided, items, theta = sums
    n = classified or np.nan
    error = np.sqrt(passed * (n - passed) / n**3)
    return [passed / n, error, undecided / n, items / sessions, theta / (estimated or np.nan)]
