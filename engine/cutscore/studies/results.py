"""A study's results as tables, and the settings that tell its cells apart."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from cutscore.design.design import Design
from cutscore.design.study import Study
from cutscore.studies.bank_use import CAP_COLUMNS, cap_check, scored_items
from cutscore.studies.blueprint import RULE_COLUMNS, content_shares, rule_rows
from cutscore.studies.posterior import with_posterior_measures
from cutscore.studies.standard import Standard
from cutscore.studies.strata import PASS_RATE_COLUMNS, Z_95, strata_of, variances, window_rows
from cutscore.studies.supply import SHORTAGE_COLUMNS, SUPPLY_COLUMNS, shortages, supply_rows
from cutscore.studies.tally import Tally, measures, paired_sample
from cutscore.table import Row, Table
from cutscore_schemas.arrays import Ints

TABLES = (
    *("summary", "conditional", "pass_rates", "standards", "exposure", "categories"),
    *("content", "rules", "caps", "shortages", "supply", "differences"),
)
MOST_CELLS_FOR_ALL_PAIRS = 20
LONGEST_LIST = 80  # characters

Rows = Iterable[tuple[Any, ...]]


class Results:
    """A study's results, in tables with the columns of the files of the same names.

    Attributes:
        study: The study as it was run, in which a matched cell has the value that was found.
    """

    def __init__(self, study: Study, tallies: Iterable[Tally]) -> None:
        self.study = study
        self.strata = strata_of(study.examinees)
        self._tallies: list[Tally] = []
        self._supply: list[tuple[Any, ...]] = []
        of_cells = []
        for number, (tally, cell) in enumerate(zip(tallies, study.cells, strict=True), 1):
            counted = measures(tally, self.strata, scored_items(cell.design))
            of_cells.append(with_posterior_measures(counted, study, tally.expected))
            if not study.is_trial:
                self._supply += ((number, *row) for row in supply_rows(cell.design, tally))
            self._tallies.append(tally.slimmed())
        self._measures = Table.stacked(of_cells)  # for each cell: overall, and each stratum

    def __repr__(self) -> str:
        return f"Results of {self.study!r}: .summary, .conditional, .exposure, .differences, …"

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    @cached_property
    def summary(self) -> Table:
        """A row for each cell."""
        overall = self._measures[:: len(self.strata) + 1]
        cells, is_real = self.study.cells, self.study.examinees.are_real
        parameters = ["real answers" if is_real else cell.truth.parameters for cell in cells]
        of_cells = {
            "learnt_to_pass": np.array([own.learnt_to_pass for own in self._tallies], float),
            "parameters": np.array(parameters, object),
        }
        if any(cell.design.programme for cell in cells):
            held_open = np.array([own.held_open for own in self._tallies]) / self.study.examinees.n
            of_cells |= {"held_open": held_open[:, 0], "held_open_items": held_open[:, 1]}
        return Table(self._settings_of(np.arange(len(cells))) | overall.columns | of_cells)

    @cached_property
    def conditional(self) -> Table:
        """A row for each cell and each fixed θ, or band of θ, that has examinees."""
        cell, stratum = np.divmod(np.arange(len(self._measures)), len(self.strata) + 1)
        shown = (stratum > 0) & (self._measures["n"] > 0)
        cell, stratum, rows = cell[shown], stratum[shown] - 1, self._measures[shown]
        low, high = self.strata.low[stratum], self.strata.high[stratum]
        mean = np.array([own.theta_sums for own in self._tallies])[cell, stratum] / rows["n"]
        bands = {"theta": mean, "theta_low": low, "theta_high": high}
        where = {"theta": low} if self.strata.are_fixed else bands
        return Table(self._settings_of(cell) | where | rows.columns)

    @cached_property
    def pass_rates(self) -> Table:
        """A row for each cell, cutscore and θ on or near it: the share who reach that cutscore."""
        rows = self._rows(lambda design, own: window_rows(design, self.strata, own.windows))
        return Table.typed({"cell": int} | PASS_RATE_COLUMNS, rows)

    @cached_property
    def standards(self) -> Table:
        """A row for each cell and cutscore: the θ at which half of examinees reach it."""
        rows = self._rows(lambda _, own: ((*row, Standard(*row).held) for row in own.standards))
        return Table.typed({"cell": int} | Standard.__annotations__ | {"held": bool}, rows)

    @cached_property
    def exposure(self) -> Table:
        """A row for each cell and item: the share of examinees who were given it."""
        counts, n = [own.given for own in self._tallies], self.study.examinees.n
        cell = np.repeat(np.arange(1, len(counts) + 1), list(map(len, counts)))
        item = np.concatenate([np.array(c.design.item_ids, object) for c in self.study.cells])
        rate = np.concatenate(counts) / n
        se = np.sqrt(rate * (1 - rate) / n)
        return Table({"cell": cell, "item": item, "rate": rate, "rate_se": se})

    @cached_property
    def categories(self) -> Table:
        """A row for each cell, true category and assigned category."""
        rows = self._rows(self._category_rows)
        return Table.from_rows(("cell", "true", "assigned", "n", "share"), rows)

    @cached_property
    def content(self) -> Table:
        """A row for each cell with content targets and each of its areas."""
        rows = self._rows(lambda design, own: content_shares(design, own.given))
        return Table.from_rows(("cell", "area", "target", "share"), rows)

    @cached_property
    def rules(self) -> Table:
        """A row for each cell with a blueprint and each of its rules, over the finished tests."""
        rows = self._rows(
            lambda design, own: (
                rule_rows(design.programme, own.rule_sums, own.rule_extremes)
                if design.programme
                else ()
            )
        )
        return Table.from_rows(("cell", *RULE_COLUMNS), rows)

    @cached_property
    def caps(self) -> Table:
        """A row for each cell with an exposure cap."""
        n = self.study.examinees.n
        rows = self._rows(lambda design, own: cap_check(design, own.given, own.set_exposure, n))
        return Table.typed({"cell": int} | CAP_COLUMNS, rows)

    @cached_property
    def shortages(self) -> Table:
        """A row for each cell and area that has too few items for the cell's cap to hold."""
        n = self.study.examinees.n
        rows = self._rows(lambda design, own: shortages(design, own.given, n))
        return Table.typed({"cell": int} | SHORTAGE_COLUMNS, rows)

    @cached_property
    def supply(self) -> Table:
        """A row for each cell, area and band of difficulty: its items, and what more would gain."""
        return Table.typed({"cell": int} | SUPPLY_COLUMNS, self._supply)

    @cached_property
    def differences(self) -> Table:
        """A row for each pair of cells compared: all, or in a large grid each against the first.

        Matched pairs are always included.
        """
        cells = range(1, len(self._tallies) + 1)
        is_small = len(cells) <= MOST_CELLS_FOR_ALL_PAIRS
        pairs = combinations(cells, 2) if is_small else ((1, cell) for cell in cells[1:])
        matched = ((match.to, match.cell) for match in self.study.matches)
        return Table.from_rows(
            ("cell", "versus", "atl", "atl_se", "pcc", "pcc_se"),
            (self.compare(b, a).values() for a, b in dict.fromkeys([*pairs, *matched])),
        )

    @cached_property
    def matches(self) -> list[Row]:
        """For each match: the value found, the differences there, and whether the PCCs agree.

        Chance in the PCCs moves the value, and so the ATL by far more than its standard error.
        `atl_low` and `atl_high` bound the differences at which the PCCs would agree within chance.
        """
        found = []
        for match in self.study.matches:
            row, cell = self.compare(match.cell, match.to), self.study.cells[match.cell - 1]
            target, margin = self.summary[match.to - 1], Z_95 * row["pcc_se"]
            atl, pcc = np.array(sorted((tried["atl"], tried["pcc"]) for tried in cell.searched)).T
            reached, first = np.unique(np.maximum.accumulate(pcc), return_index=True)
            ends = np.interp(target["pcc"] + np.array([-margin, margin]), reached, atl[first])
            row["atl_low"], row["atl_high"] = (ends - target["atl"]).tolist()
            is_met = abs(row["pcc"]) <= margin
            found.append(
                row | {"vary": match.vary, "value": cell.settings[match.vary], "met": is_met}
            )
        return found

    def standards_of(self, cell: int) -> list[Standard]:
        return [Standard(*row) for row in self._tallies[self.study.index(cell)].standards]

    def most_exposed(self, cell: int, most: int) -> list[tuple[str, float]]:
        """Return a cell's most given scored items, each with its exposure rate."""
        design = self.study.cells[index := self.study.index(cell)].design
        rates = self._tallies[index].given * scored_items(design) / self.study.examinees.n
        top = np.argsort(-rates, kind="stable")[:most].tolist()
        return [(design.item_ids[item], float(rates[item])) for item in top if rates[item]]

    def compare(self, cell: int, versus: int) -> Row:
        """Subtract the ATL and PCC of `versus` from those of `cell`, with paired errors."""
        row: Row = {"cell": cell, "versus": versus}
        mine, theirs = self.study.index(cell), self.study.index(versus)
        for name, values in self._tallies[mine].paired.items():
            gaps = values.astype(float) - self._tallies[theirs].paired[name]
            sums = (np.bincount(self._paired_strata, weights) for weights in (gaps, gaps**2, None))
            se = np.sqrt(variances(*sums, within=True)[0] / self.study.examinees.n)
            row[name] = float(self.summary[name][mine] - self.summary[name][theirs])
            row[f"{name}_se"] = np.nan if np.isnan(row[name]) else float(se)
        return row

    @cached_property
    def _factors(self) -> dict[str, NDArray[Any]]:
        return {key: np.array(values, object) for key, values in factors(self.study).items()}

    @cached_property
    def _paired_strata(self) -> Ints:
        """The stratum of each examinee of `paired_sample`, where θ values are fixed; else 0."""
        examinees, sample = self.study.examinees, paired_sample(self.study.examinees)
        if examinees.thetas is None or not self.strata.are_fixed:
            return np.zeros(len(sample), np.int64)
        cycle = self.strata.of(examinees.thetas)
        return np.asarray(cycle[np.array(sample) % len(cycle)])

    def _settings_of(self, cells: Ints) -> dict[str, NDArray[Any]]:
        return {"cell": cells + 1} | {key: values[cells] for key, values in self._factors.items()}

    def _rows(self, of_cell: Callable[[Design, Tally], Rows]) -> Rows:
        """Yield each cell's rows in turn, with the cell's number in front."""
        for number, (cell, own) in enumerate(zip(self.study.cells, self._tallies, strict=True), 1):
            yield from ((number, *row) for row in of_cell(cell.design, own))

    def _category_rows(self, design: Design, own: Tally) -> Rows:
        for true, counts in zip(design.labels, own.categories.tolist(), strict=False):
            for assigned, n in zip([*design.labels, None], counts, strict=True):
                if n or assigned:
                    yield true, assigned, n, n / self.study.examinees.n


@lru_cache(maxsize=1)
def factors(study: Study) -> dict[str, list[Any]]:
    """Return each cell's value for each dotted key that varies, or None where it has no such key.

    Defaults count too: `selection.at` follows the stopping rule, and must not differ unseen.
    """
    unnamed = (key for cell in study.cells for key in cell.settings)
    varying = {}
    for key in dict.fromkeys([*study.keys, *unnamed]):
        values = [as_one_value(cell.settings.get(key)) for cell in study.cells]
        distinct = set(values) if key in study.keys else set(values) - {None}
        if len(distinct) > 1:
            varying[key] = values
    return varying


def as_one_value(value: Any) -> Any:
    """Turn a setting that is a list into one value for a table; a long one into its checksum."""
    if isinstance(value, dict):  # one of a list of tables, such as a break
        return "(" + ", ".join(f"{key} {inner}" for key, inner in value.items()) + ")"
    if not isinstance(value, list | tuple):
        return value
    text = " ".join(str(as_one_value(each) if isinstance(each, dict) else each) for each in value)
    if len(text) > LONGEST_LIST:
        return f"{len(value)} values ({crc32(text.encode()):08x})"
    return as_one_value(value[0]) if len(value) == 1 else text or None
