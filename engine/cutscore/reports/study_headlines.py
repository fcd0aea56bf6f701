"""The plain sentences with which a study's report opens, and which the terminal shows too."""

from collections.abc import Iterator
from math import hypot, isnan
from statistics import NormalDist

import numpy as np

from cutscore.reports import supply
from cutscore.reports.phrases import (
    FEWEST_IN_BAND,
    HIGH_EXPOSURE,
    NOTABLE_SHARE,
    Headline,
    plain_setting,
    reach,
    who_errs,
)
from cutscore.reports.standard import standard_headline
from cutscore.reports.study_conditions import (
    MOST_CELLS_NAMED,
    cell_named,
    cells_named,
    descriptions,
    tradeoff_lines,
)
from cutscore.studies.results import Results
from cutscore.table import Row, Table
from cutscore.wording import (
    counted,
    margin,
    number,
    number_beside,
    percent,
    percent_beside,
    stated_percent,
)
from cutscore_schemas.arrays import Flags, Floats
from cutscore_schemas.errors import some_of

COLUMNS = {  # of the summary, by heading
    "atl": "ATL",
    "pcc": "PCC",
    "false_pass": "False pass",
    "false_fail": "False fail",
    "consistency": "Consistency",
    "efficiency_median": "Efficiency",
    "forced": "Forced",
    "ended_by_precision": "Ended by precision",
    "ended_by_min_information": "Ended by information",
    "out_of_time": "Out of time",
    "minutes": "Minutes",
    "bias": "Bias",
    "rmse": "RMSE",
}
DECIMALS = {"atl": 1, "minutes": 1, "bias": 3, "rmse": 3}  # the other columns are shares


def headlines(results: Results) -> list[Headline]:
    """Say how the cells rank, what the shortest of the most accurate would do, and any faults.

    A fixed form among adaptive tests is their baseline, and is set beside the best of them.
    A passing standard that has moved comes before all else.
    """
    best, is_form = leading_cell(results), _is_form(results)
    baseline = [_shortest_leader(results, is_form)] if is_form.any() and not is_form.all() else []
    measures = ["efficiency_median"] * ("efficiency" in results.study.measures)
    ranks = [_rank(results, name) for name in (*measures, "atl", accuracy_measure(results))]
    if unranked := results.summary["cell"][is_unranked(results)].tolist():
        ranks.insert(0, f"For overuse of items, the ranking leaves out {cells_named(unranked)}.")
    texts = *ranks, _at_equal_length(results), *(_outcome(results, n) for n in (best, *baseline))
    found = [Headline(text, "results") for text in texts if text]
    found += [*_unfinished(results), *_matches(results)]
    if standard := _standard(results, best):
        found.insert(0 if standard.needs_action else len(found), standard)
    found += [
        *supply.what_to_write(results, advised_cell(results)),
        *supply.retakes(results, best),
    ]
    return [*found, *_warnings(results)]


def accuracy_measure(results: Results) -> str:
    """Name the column by which cells are compared: the PCC, or with no cutscore the RMSE."""
    return "pcc" if np.isfinite(results.summary["pcc"]).any() else "rmse"


def is_cut_short(results: Results) -> Flags:
    """Tell, for each cell, whether the clock ends so many of its tests that its length misleads."""
    late = results.summary.columns.get("out_of_time", np.zeros(len(results.summary)))
    return np.asarray(late > NOTABLE_SHARE)


def _is_form(results: Results) -> Flags:
    stages = (cell.design.stages for cell in results.study.cells)
    return np.array([bool(each and each.form) for each in stages])


def _overuses(results: Results) -> Flags:
    """Tell which cells break a cap or give an item to most candidates, as only a form may."""
    summary, is_form = results.summary, _is_form(results)
    is_broken = np.isin(summary["cell"], results.caps.where(held=False)["cell"])
    return np.asarray(is_broken | (summary["max_exposure"] > HIGH_EXPOSURE) & ~is_form)


def is_unranked(results: Results) -> Flags:
    """Tell which cells overuse items, if another holds a cap: they would win by doing so."""
    overusing = _overuses(results)
    return np.asarray(overusing & (~overusing[results.caps["cell"] - 1]).any())


def leading_cell(results: Results) -> int:
    """Return the cell that the report follows. That is a fixed form only if they all are."""
    is_form = _is_form(results)
    return _shortest_leader(results, ~is_form | is_form.all())


def _shortest_leader(results: Results, among: Flags) -> int:
    """Return the shortest of the most accurate cells, if possible one that is not cut short."""
    ranked, is_cut = among & ~is_unranked(results), is_cut_short(results)
    cells = leaders(results, accuracy_measure(results), ranked if ranked.any() else among)
    return min(cells, key=lambda cell: (is_cut[cell - 1], results.summary[cell - 1]["atl"]))


def advised_cell(results: Results) -> int:
    """Return the cell to write items for: the leading one, unless only others have advice."""
    best, unranked = leading_cell(results), is_unranked(results)
    cells = np.unique(results.supply["cell"]).tolist()
    return int(min(cells, key=lambda cell: (cell != best, unranked[cell - 1]), default=best))


def _at_equal_length(results: Results) -> str:
    """Read the lines of the chart of accuracy at a length that most of them reach."""
    summary, measure = results.summary, accuracy_measure(results)
    lines = {name: summary[np.array(cells)] for name, cells in tradeoff_lines(results).items()}

    def spanning(length: float) -> list[str]:
        return [name for name, rows in lines.items() if rows["atl"][0] <= length <= rows["atl"][-1]]

    def reading(rows: Table, length: float) -> str:
        row = {key: np.interp(length, rows["atl"], rows[key]) for key in (measure, f"{measure}_se")}
        return " ".join(figure(row, measure)).strip()

    counts = np.array([len(spanning(length)) for length in summary["atl"]])
    length = float(np.median(summary["atl"][counts == counts.max()]))
    if len(spanning(length)) < 2 or is_cut_short(results).any():
        return ""
    each = "; ".join(f"{reading(lines[name], length)} ({name})" for name in spanning(length))
    heading = columns(results)[measure]
    return f"At an equal length of {number(length, 1)} items, {heading} is about {each}."


def _unfinished(results: Results) -> Iterator[Headline]:
    """Warn of the cells whose tests the clock cuts short, and of those that give no result."""

    def listed(shares: Floats) -> str:
        cells = [index for index in np.argsort(-shares).tolist() if shares[index] > NOTABLE_SHARE]
        each = [percent(shares[at]) + f" in cell {at + 1}" * (len(shares) > 1) for at in cells]
        return some_of(each, MOST_CELLS_NAMED)

    if is_cut_short(results).any():
        ranked = ", so no such cell is ranked for length" * (len(results.summary) > 1)
        late = listed(results.summary["out_of_time"])
        text = f"Candidates run out of time: {late}. That makes tests look short{ranked}."
        yield Headline(text, "results", True)
    shares = np.zeros(len(results.summary))
    for row in results.categories:
        shares[row["cell"] - 1] += row["share"] * (row["assigned"] is None)
    if shares.max() > NOTABLE_SHARE:
        yield Headline(f"Candidates get no result: {listed(shares)}.", "results", True)


def _matches(results: Results) -> Iterator[Headline]:
    """Say how long each matched cell is, once it is as accurate as the other."""
    for match in results.matches:
        cell = f"With {plain_setting(match['vary'], match['value'])}, cell {match['cell']}"
        pcc = f"the PCC of cell {match['versus']}"
        if match["met"]:
            low, high = (number(match[key], 1) for key in ("atl_low", "atl_high"))
            gap = f"{number(abs(match['atl']), 1)} {'fewer' if match['atl'] < 0 else 'more'}"
            text = (
                f"{cell} matches {pcc}, and gives {gap} items on average. Allowing for chance in "
                f"the match, the difference is from {low} to {high}."
            )
        else:
            gap = number_beside(100 * match["pcc"], [0])
            text = f"{cell} comes closest, but cannot match {pcc}: it differs by {gap} points."
        yield Headline(text, "results", not match["met"])


def _standard(results: Results, best: int) -> Headline | None:
    """Say where half pass in the cell whose standard has moved most or, if none has, the best."""
    moved = results.standards.where(held=False)
    cell = moved[int(np.abs(moved["pass_rate"] - 0.5).argmax())]["cell"] if moved else best
    if not (standards := results.standards_of(cell)):
        return None
    is_late = is_cut_short(results)[cell - 1]
    remedy = "Allow more time, since candidates run out of it." if is_late else ""
    headline = standard_headline(results.study.cells[cell - 1].design, standards, remedy)
    text = f"Cell {cell}: " * (len(results.summary) > 1) + headline.text
    if others := sorted(set(moved["cell"].tolist()) - {cell}):
        text += f" The standard has moved in {cells_named(others)} too."
    return headline._replace(text=text)


def leaders(results: Results, measure: str, among: Flags) -> list[int]:
    """Return the best cell on a measure, and then those whose gap to it is within chance.

    The best of many cells is lucky, so the 5% risk is shared among its comparisons.
    """
    values = np.where(among, results.summary[measure], np.nan)
    errors = results.summary[f"{measure}_se"]
    is_gain = measure in ("pcc", "efficiency_median")
    best = int(np.nanargmax(values) if is_gain else np.nanargmin(values)) + 1
    others = [cell for cell, value in enumerate(values, 1) if cell != best and not isnan(value)]
    z = NormalDist().inv_cdf(1 - 0.025 / max(len(others), 1))

    def is_behind(cell: int) -> bool:
        unpaired = hypot(errors[cell - 1], errors[best - 1])
        se = results.compare(cell, best).get(f"{measure}_se", unpaired)
        return bool(abs(values[cell - 1] - values[best - 1]) > z * se)

    return [best, *(cell for cell in others if not is_behind(cell))]


def _rank(results: Results, measure: str) -> str:
    """Say which cells lead on a measure, if there is any contest.

    One whose tests the clock cuts short cannot lead on length.
    """
    study, summary = results.study, results.summary
    entrants = ~(is_unranked(results) | is_cut_short(results) & (measure == "atl"))
    is_set = measure == "atl" and all(c.design.stopping.method == "fixed" for c in study.cells)
    if entrants.sum() < 2 or is_set:
        return ""
    cells = sorted(leaders(results, measure, entrants))
    better, best, form = {
        "atl": ("shorter", "shortest", "{} items on average"),
        "pcc": ("more accurate", "most accurate", "{} of decisions " + _right(results)),
        "rmse": ("more precise", "most precise", "a typical error of {} in ability"),
        "efficiency_median": ("more efficient", "most efficient", "a median efficiency of {}"),
    }[measure]
    rows = sorted((summary[cell - 1] for cell in cells), key=lambda row: row[measure])
    shown = form.format(" to ".join(dict.fromkeys(figure(rows[at], measure)[0] for at in (0, -1))))
    if len(cells) == len(summary):
        return f"No cell is {better} than the rest by more than chance: they have {shown}."
    if len(cells) == 1:
        text = f"The {best} is {cell_named(study, cells[0])}, with {shown}."
    else:
        words = [descriptions(study)[cell - 1] for cell in cells[:3]]
        named = cells_named(cells) + f" ({'; '.join(words)})" * (len(cells) <= 3 and all(words))
        text = f"The {best} are {named}, with {shown}. The gaps are within chance."
    if measure == "efficiency_median":
        last = summary[int(np.nanargmin(summary[measure]))]
        least, _ = figure(last, measure)
        text += f" It falls as low as {least}, in {cell_named(study, last['cell'])}."
    return text


def _right(results: Results) -> str:
    return "as on the full test" if results.study.examinees.are_real else "right"


def _outcome(results: Results, cell: int) -> str:
    """Say how long one cell's tests are, and how many candidates they place wrongly."""
    row, design = results.summary[cell - 1], results.study.cells[cell - 1].design
    which = f"In {cell_named(results.study, cell)}, a" if len(results.summary) > 1 else "A"
    length = f"{which} test has {number(row['atl'], 1)} items on average"
    if "efficiency" in results.study.measures:
        length += f", chosen with a median efficiency of {percent(row['efficiency_median'])}"
    if not design.cutscores:
        return f"{length}, and measures ability with a typical error of {number(row['rmse'], 3)}."
    judge = " by the full test" * results.study.examinees.are_real
    placed = results.categories.where(cell=cell)
    immune = {"false_fail": design.labels[0], "false_pass": design.labels[-1]}

    def sentence(error: str, who: str, what: str) -> str:
        if placed["n"][placed["true"] != immune[error]].sum() < FEWEST_IN_BAND:
            return f" Too few of the candidates {who}{judge} to say how many {what}."
        return f" Of 100 candidates who {who}{judge}, {number(100 * row[error], 1)} {what}."

    errors = (sentence(error, *words) for error, words in who_errs(design).items())
    return f"{length}, with {percent(row['pcc'])} of decisions {_right(results)}." + "".join(errors)


def _warnings(results: Results) -> Iterator[Headline]:
    """Describe the worst case of each fault, and name the other cells that have it."""
    summary, caps = results.summary, results.caps.where(held=False)
    several = len(summary) > 1

    def of_exposure(rows: Table, excess: Floats, fault: str) -> Headline:
        worst = rows[int(excess.argmax())]["cell"]
        text = f"{f'Cell {worst}' if several else 'The test'} {exposure_warning(results, worst)}."
        text += supply.shortage(results, worst)
        if others := [cell for cell in rows["cell"].tolist() if cell != worst]:
            text += f" {fault} in {cells_named(others)} too."
        return Headline(text, "exposure", True)

    if caps:
        yield of_exposure(caps, caps["rate"] / caps["cap"], "A cap is broken")
    if high := summary[_overuses(results) & ~np.isin(summary["cell"], caps["cell"])]:
        yield of_exposure(high, high["max_exposure"], "Some item goes to most candidates")
    if rules := results.rules.where(held=False):
        where = f" in {cells_named(np.unique(rules['cell']).tolist())}" * several
        text = f"Some tests broke the blueprint{where}, as with the rule {rules[0]['rule']}."
        yield Headline(text, "cells", True)


def exposure_warning(results: Results, cell: int) -> str:
    """Say, to follow a cell's name, how it breaks its cap or overuses an item, if it does."""
    for cap in results.caps.where(cell=cell, held=False):
        rate, limit = percent_beside(cap["rate"], cap["cap"], 1), stated_percent(cap["cap"])
        return f"breaks its cap on exposure: {rate} were given {cap['item']}, against {limit}"
    summary = results.summary[cell - 1]
    if summary["max_exposure"] > HIGH_EXPOSURE:
        [(item, top)] = results.most_exposed(cell, 1)
        text = f"gives item {item} to {percent_beside(top, 1)} of candidates"
        if isnan(learnt := summary["learnt_to_pass"]):
            return text
        design = results.study.cells[cell - 1].design
        answers, verb = counted(int(learnt), "answer"), reach(design, design.cutscores[0])
        return f"{text}, and a guesser who learnt {answers} would {verb} half the time"
    return ""


def columns(results: Results) -> dict[str, str]:
    """Return the heading of each of the summary's `COLUMNS` that has something to show."""
    summary, is_real = results.summary, results.study.examinees.are_real
    headings = COLUMNS | {"pcc": "Agreement"} if is_real else COLUMNS
    shown = [name for name in headings if name in summary.columns]
    return {name: headings[name] for name in shown if np.isfinite(summary[name]).any()}


def figure(row: Row, column: str) -> tuple[str, str]:
    """Format a figure of the summary, and its Monte Carlo error."""
    value, se = row[column], row[f"{column}_se"]
    if column in DECIMALS:
        return number(value, DECIMALS[column]), margin(se, max(DECIMALS[column], 2))
    return percent_beside(value, 0, 1), margin(100 * se)
