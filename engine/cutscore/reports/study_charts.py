"""The charts of a study's report. A cell keeps its colour, unless a line joins it to others."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cutscore.pages.charts import MUTED, Axis, Chart
from cutscore.reports.phrases import (
    FEWEST_IN_BAND,
    MOST_FEATURED,
    reaching,
    tradeoff_note,
    with_cutscores,
)
from cutscore.reports.study_conditions import cell_labels, series, tradeoff_lines
from cutscore.reports.study_headlines import accuracy_measure, is_cut_short, is_unranked
from cutscore.studies.bank_use import scored_items
from cutscore.studies.results import Results
from cutscore.studies.strata import Z_95
from cutscore.studies.tally import pass_rate_name
from cutscore.table import Table
from cutscore.wording import stated, stated_percent
from cutscore_schemas.arrays import Floats
from cutscore_schemas.errors import some_of

Curve = tuple[Floats, Floats]

MOST_IN_BACKGROUND = 200
MOST_SERIES = 12
MOST_PANELS = 9
EXPOSURE_POINTS = 150
GOLDEN_RATIO = (1 + 5**0.5) / 2


class ByAbility(NamedTuple):
    """One cell's results against θ: by stratum, and near a cutscore by narrower windows."""

    cutscores: tuple[float, ...]
    bands: Table  # rows of `conditional`
    windows: Table  # rows of `pass_rates`


def by_ability(results: Results, cell: int) -> ByAbility:
    """Pick the rows of a cell that rest on enough examinees."""
    bands, windows = results.conditional.where(cell=cell), results.pass_rates.where(cell=cell)
    cutscores = results.study.cells[cell - 1].design.cutscores
    if results.strata.are_fixed:  # these are exact already
        return ByAbility(cutscores, bands, windows[:0])
    enough = bands["n"] >= min(FEWEST_IN_BAND, bands["n"].max() // 2)
    return ByAbility(cutscores, bands[enough], windows[windows["n"] >= FEWEST_IN_BAND])


def band_curve(measure: str, cell: ByAbility) -> Curve:
    return cell.bands["theta"], cell.bands[measure]


def pass_curve(k: int, cell: ByAbility) -> Curve:
    """Return the share who reach cutscore `k`, counted from 0."""
    if k >= len(cell.cutscores):
        return np.zeros(0), np.zeros(0)
    near = cell.windows.where(cutscore=cell.cutscores[k])
    points = list(zip(near["theta"], near["pass_rate"], strict=True))
    return _joined(points + _beyond(cell.bands, pass_rate_name(k), [near]))


def accuracy_curve(cell: ByAbility, *, is_post_hoc: bool) -> Curve:
    """Return the share placed rightly. It jumps at a cutscore, so no line may cross one.

    Someone just below a cutscore answers as someone on it does, so both sides reach it. That does
    not hold of real answers, whose θ is itself an estimate.
    """
    cutscores, points = np.array(cell.cutscores), []
    near = [cell.windows.where(cutscore=cutscore) for cutscore in cell.cutscores]
    for cutscore, windows in zip(cell.cutscores, near, strict=True):
        rows = [r for r in windows if cutscores[abs(cutscores - r["theta"]).argmin()] == cutscore]
        rows = [row for row in rows if not (is_post_hoc and row["theta"] == cutscore)]
        points += [(row["theta"], row["just_below"]) for row in rows if row["theta"] <= cutscore]
        points.append((cutscore, np.nan))
        points += [(row["theta"], row["just_above"]) for row in rows if row["theta"] >= cutscore]
    return _joined(points + _beyond(cell.bands, "pcc", near))


def _beyond(bands: Table, measure: str, near: list[Table]) -> list[tuple[float, float]]:
    """Return the points of the bands that lie outside each run of windows."""
    spans = [(windows["theta"][0], windows["theta"][-1]) for windows in near if windows]
    points = zip(bands["theta"].tolist(), bands[measure].tolist(), strict=True)
    return [(x, y) for x, y in points if not any(low <= x <= high for low, high in spans)]


def _joined(points: list[tuple[float, float]]) -> Curve:
    """Put points in order of θ. Those at one θ keep the order that they came in."""
    x, y = np.reshape(sorted(points, key=lambda point: point[0]), (-1, 2)).T
    return x, y


class StudyCharts:
    """A study's charts. Of many cells a few are featured, the frontier first; the rest are grey."""

    def __init__(self, results: Results) -> None:
        self.results, self.study, self.summary = results, results.study, results.summary
        self.labels = cell_labels(self.study)
        self.classifies = accuracy_measure(results) == "pcc"
        self.is_post_hoc = self.study.examinees.are_real
        self.accuracy = "Agreement" if self.is_post_hoc else "PCC"
        self.theta = "θ from the full test" if self.is_post_hoc else "True θ"
        self.designs = [cell.design for cell in self.study.cells]
        self.frontier = self._frontier()
        cells = range(len(self.summary))
        # Scattered, since even steps could miss a level of some factor altogether.
        scattered = sorted(cells, key=lambda i: i * GOLDEN_RATIO % 1)
        ranked = list(dict.fromkeys([*_spread(self.frontier), *scattered]))
        self.featured = sorted(ranked[:MOST_FEATURED])
        self.background = sorted(ranked[MOST_FEATURED:][:MOST_IN_BACKGROUND])
        drawn = self.featured + self.background
        self._by_ability = {index: by_ability(results, index + 1) for index in drawn}

    def close_overlap(self, index: int) -> float:
        """Return a cell's highest overlap in a band of θ by a cutscore, or NaN if it has none."""
        cutscores, bands, _ = by_ability(self.results, index + 1)
        distances = np.abs(bands["theta"] - np.array(cutscores)[:, None])
        is_close = (distances <= self.results.strata.width + 1e-9).any(axis=0)
        return float(np.fmax.reduce(bands["overlap"][is_close], initial=np.nan))

    def tradeoff(self) -> Chart:
        measure = accuracy_measure(self.results)
        y = Axis(self.accuracy, percent=True) if self.classifies else Axis("RMSE of θ")
        lines = tradeoff_lines(self.results)
        note = tradeoff_note(measure) + " A line joins cells that differ in stopping." * bool(lines)
        if is_cut_short(self.results).any():
            cut = some_of([str(index + 1) for index in np.flatnonzero(is_cut_short(self.results))])
            note += f" But the clock cuts tests short in these cells: {cut}."
        chart = Chart(f"{y.label} against test length", "Average test length (items)", y, note)
        for label, cells in (lines or {self.labels[i]: [i] for i in self.featured}).items():
            rows, tips = self.summary[np.array(cells)], [self.labels[index] for index in cells]
            errors = Z_95 * rows["atl_se"], Z_95 * rows[f"{measure}_se"]
            if lines:
                chart.line(rows["atl"], rows[measure], label)
            chart.points(rows["atl"], rows[measure], label, tips=tips, errors=errors)
        if not lines and (rest := [i for i in range(len(self.summary)) if i not in self.featured]):
            xs, ys = self.summary["atl"][rest], self.summary[measure][rest]
            chart.points(xs, ys, "other cells", MUTED, [self.labels[i] for i in rest])
        return chart

    def against_theta(self) -> Iterator[Chart]:
        share = Axis("Share of candidates", 0, 1, percent=True)
        for k in range(max(len(design.cutscores) for design in self.designs)):
            having = (design for design in self.designs if k < len(design.cutscores))
            outcomes = dict.fromkeys(reaching(design, design.cutscores[k]) for design in having)
            title = f"Probability of {', or '.join(list(outcomes)[:3])}"
            yield self._conditional(title, share, partial(pass_curve, k))
        if self.classifies:
            right = Axis("Share placed where they belong", high=1, percent=True)
            curve = partial(accuracy_curve, is_post_hoc=self.is_post_hoc)
            yield self._conditional(f"{self.accuracy} by ability", right, curve)
        length, error = Axis("Average test length (items)", low=0), Axis("RMSE", low=0)
        yield self._conditional("Test length", length, partial(band_curve, "atl"))
        bias = partial(band_curve, "bias")
        yield self._conditional("Bias of the final estimate", Axis("Bias"), bias).horizontal(0)
        yield self._conditional("Error of the final estimate", error, partial(band_curve, "rmse"))

    def ever_passing(self) -> Chart:
        title = f"Probability of passing within {self.study.examinees.attempts} attempts"
        share = Axis("Share of candidates", 0, 1, percent=True)
        chart = self._conditional(title, share, partial(band_curve, "ever_pass_rate"))
        for index in self.featured:
            first = band_curve("pass_rate", self._by_ability[index])
            chart.line(*first, "at the first attempt", MUTED, tip=self.labels[index])
        return chart

    def efficiency(self) -> Iterator[Chart]:
        if "efficiency" not in self.study.measures:
            return
        yield self._efficiency("Efficiency, all examinees", self.summary)
        strata = self.results.strata
        if strata.are_fixed and 1 < len(strata) <= MOST_PANELS:
            for theta in strata.low:
                at_theta = self.results.conditional.where(theta=theta)
                yield self._efficiency(f"Efficiency at θ = {stated(theta)}", at_theta)

    def exposure(self) -> Chart:
        x = Axis("Scored items, from the most used to the least", low=0, whole=True)
        chart = Chart("Item exposure", x, Axis("Share of candidates given it", 0, percent=True))
        tables = _by_cell(self.results.exposure)
        for index in self.featured + self.background:
            scored = scored_items(self.study.cells[index].design)
            rates = np.sort(tables[index]["rate"][scored])[::-1]
            # Closest together at the start, where the rates fall fastest.
            ranks = np.unique(np.linspace(0, (len(rates) - 1) ** 0.5, EXPOSURE_POINTS) ** 2 // 1)
            self._draw(chart, index, ranks + 1, rates[ranks.astype(int)])
        for cap in np.unique(self.results.caps["cap"])[:MOST_FEATURED]:
            chart.horizontal(cap, f"cap {stated_percent(cap)}")
        return chart

    def _frontier(self) -> list[int]:
        """Return the ranked cells that no shorter one equals in accuracy, by length."""
        loss = -self.summary["pcc"] if self.classifies else self.summary["rmse"]
        loss = np.where(is_cut_short(self.results) | is_unranked(self.results), np.inf, loss)
        order = np.lexsort((loss, self.summary["atl"]))
        best_before = np.fmin.accumulate(np.append(np.inf, loss[order]))[:-1]
        return list(order[loss[order] < best_before].tolist())

    def _conditional(self, title: str, y: Axis, curve: Callable[[ByAbility], Curve]) -> Chart:
        chart = Chart(title, self.theta, y)
        for index in self.featured + self.background:
            self._draw(chart, index, *curve(self._by_ability[index]))
        return with_cutscores(chart, self.designs)

    def _efficiency(self, title: str, rows: Table) -> Chart:
        """Chart efficiency, joining the cells that differ only in length."""
        y = Axis("Median efficiency", high=1, percent=True)
        chart = Chart(title, "Average test length (items)", y)
        lines = series(self.study, "stopping.max_items", rows["atl"])
        is_crowded = len(lines) > MOST_SERIES
        for label, cells in lines.items():
            x, median = rows["atl"][cells], rows["efficiency_median"][cells]
            name, style = ("", MUTED) if is_crowded else (label, None)
            chart.line(x, median, name, style, tip=label)
            chart.points(x, median, name, style, [self.labels[index] for index in cells])
        for index in self.featured if is_crowded else ():
            chart.points(rows["atl"][index], rows["efficiency_median"][index], self.labels[index])
        return chart

    def _draw(self, chart: Chart, index: int, x: Floats, y: Floats) -> None:
        label = self.labels[index]
        name, style = (label, None) if index in self.featured else ("other cells", MUTED)
        name *= len(self.labels) > 1  # one cell needs no legend
        chart.line(x, y, name, style, tip=label)
        if np.isfinite(y).sum() <= (MOST_PANELS if style is None else 1):
            chart.points(x, y, name, style)


def _spread(cells: list[int]) -> list[int]:
    """Pick as many cells as can be featured, evenly spaced."""
    places = np.linspace(0, len(cells) - 1, min(MOST_FEATURED, len(cells))).round().astype(int)
    return [cells[place] for place in places]


def _by_cell(table: Table) -> list[Table]:
    """Split a table, which is in order of cell, in one pass."""
    starts = np.flatnonzero(np.diff(table["cell"], prepend=0)).tolist()
    return [table[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
