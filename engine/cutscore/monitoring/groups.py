"""The user's file of who is in which group, and each group's results.

The file is joined to the sessions here, in memory, and stored nowhere. A group's results are
withheld if the results of a few people could be worked out from them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, starmap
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
