"""A study's report, for those who must approve a design.

Its headlines and assumptions are plain sentences, which the terminal shows too.
"""

from collections.abc import Iterator, Sequence
from math import hypot, isnan
from statistics import NormalDist
from typing import Any

import numpy as np

from cutscore.design.study import Cell, Examinees, Study
from cutscore.pages import Input, render_page
from cutscore.reports import supply
from cutscore.reports.phrases import (
    HIGH_EXPOSURE,
    MOST_EXPOSED,
    NOTABLE_SHARE,
    Headline,
    place,
    reach,
    reaching,
    who_errs,
)
from cutscore.reports.standard import standard_headline
from cutscore.reports.study_charts import (
    FEWEST_IN_BAND,
    MOST_FEATURED,
    StudyCharts,
    accuracy_measure,
    is_cut_short,
    is_unranked,
    overuses,
    tradeoff_lines,
)
from cutscore.studies.results import Results, as_one_value, descriptions
from cutscore.studies.strata import Z_95, window_width
from cutscore.table import Row, Table
from cutscore.wording import (
    counted,
    exact,
    margin,
    number,
    number_beside,
    percent,
    percent_beside,
    stated,
    stated_percent,
)
from cutscore_schemas.arrays import Flags, Floats
from cutscore_schemas.design.selection import typical_seconds
from cutscore_schemas.errors import some_of
from cutscore_schemas.study.settings import Times

MOST_SENTENCES = 8  # of assumptions
MOST_CELLS_NAMED = 8
MOST_DETAILED = 12  # cells; of more, only those that the headlines point to get tables of their own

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

Heading = tuple[str, tuple[str, ...]]  # of a table: its title, and the names of its columns


def report(results: Results) -> str:
    """Render a study's report as one self-contained page."""
    study, charts = results.study, StudyCharts(results)
    shared, own = _settings(study)
    detailed = _detailed(results)
    tabled = sorted({*charts.featured, *detailed})
    return render_page(
        __package__,
        "study.html",
        results=results,
        study=study,
        charts=charts,
        headlines=headlines(results),
        who=describe_examinees(study.examinees),
        assumptions=assumptions(study),
        shared=shared,
        own=own,
        columns=columns(results),
        figure=figure,
        detailed=detailed,
        tabled=tabled,
        differences=_differences(results),
        pass_rates=_pass_rates(results, tabled),
        window=window_width(results.strata),
        inputs=inputs_of(results),
        fewest_in_band=FEWEST_IN_BAND,
        most_exposed=MOST_EXPOSED,
        are_few=len(study.cells) <= MOST_FEATURED,
        z=Z_95,
        advised=_advised_cell(results),
        supply=supply,
    )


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


def describe_examinees(examinees: Examinees) -> str:
    n, thetas = f"{examinees.n:,}", examinees.thetas
    if examinees.are_real:
        missing = "simulated" if examinees.impute else "avoided"
        return f"{n} people's real answers, with unanswered items {missing}"
    if thetas is None:
        spread = f"normal with mean {stated(examinees.mean)} and SD {examinees.sd:g}"
        return f"{n} simulated candidates, whose ability (θ) is {spread}"
    each, rest = divmod(examinees.n, len(thetas))
    if len(set(thetas)) == len(thetas) < 10 and not rest:
        values = ", ".join(map(stated, thetas))
        return f"{n} simulated candidates, {each:,} at each ability (θ) of {values}"
    return (
        f"{n} simulated candidates, whose abilities (θ) come from a list of {len(thetas):,} with "
        f"mean {number(thetas.mean())} and SD {number(thetas.std())}"
    )


def _settings(study: Study) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Split the settings into those that every cell has alike, and each cell's others."""
    cells = [
        {key: value for key, value in cell.settings.items() if value not in (None, [], ())}
        | ({"labels": ", ".join(cell.design.labels)} if cell.design.labels else {})
        for cell in study.cells
    ]
    shared = {k: as_one_value(v) for k, v in cells[0].items() if all(c.get(k) == v for c in cells)}
    return shared, [
        {k: as_one_value(v) for k, v in cell.items() if k not in shared} for cell in cells
    ]


def _detailed(results: Results) -> list[int]:
    """Return the index of each cell that gets tables of its own."""
    if len(results.summary) <= MOST_DETAILED:
        return list(range(len(results.summary)))
    checks = results.standards, results.caps, results.rules
    broken = (row["cell"] for check in checks for row in check.where(held=False))
    cells = list(dict.fromkeys([leading_cell(results), *broken]))
    return sorted(cell - 1 for cell in cells[:MOST_DETAILED])


def _differences(results: Results) -> list[Row]:
    """Compare each pair of cells, if they are few."""
    cells = range(1, len(results.summary) + 1) if len(results.summary) <= MOST_FEATURED else ()
    return [results.compare(a, b) for b in cells for a in cells if a > b]


def _pass_rates(results: Results, cells: list[int]) -> dict[Heading, dict[int, list[Row]]]:
    """Gather the pass rates near each cutscore into a table for the cells that share it."""
    tables: dict[Heading, dict[int, list[Row]]] = {}
    for index in cells:
        design = results.study.cells[index].design
        for cutscore in design.cutscores:
            if rows := list(results.pass_rates.where(cell=index + 1, cutscore=cutscore)):
                title = f"Share {reaching(design, cutscore)}, near {place(design, cutscore)}"
                headings = tuple(exact(row["theta"], 1) for row in rows)
                tables.setdefault((title, headings), {})[index] = rows
    return tables


def headlines(results: Results) -> list[Headline]:
    """Say how the cells rank, what the shortest of the most accurate would do, and any faults.

    A passing standard that has moved comes before all else.
    """
    best = leading_cell(results)
    measures = ["efficiency_median"] * ("efficiency" in results.study.measures)
    ranks = [_rank(results, name) for name in (*measures, "atl", accuracy_measure(results))]
    if unranked := results.summary["cell"][is_unranked(results)].tolist():
        ranks.insert(0, f"For overuse of items, the ranking leaves out {cells_named(unranked)}.")
    texts = *ranks, _at_equal_length(results), _outcome(results, best)
    found = [Headline(text, "results") for text in texts if text]
    found += [*_unfinished(results), *_matches(results)]
    if standard := _standard(results, best):
        found.insert(0 if standard.needs_action else len(found), standard)
    found += [
        *supply.what_to_write(results, _advised_cell(results)),
        *supply.retakes(results, best),
    ]
    return [*found, *_warnings(results)]


def leading_cell(results: Results) -> int:
    """Return the shortest of the most accurate cells, if possible one that is not cut short."""
    cells, is_cut = leaders(results, accuracy_measure(results)), is_cut_short(results)
    return min(cells, key=lambda cell: (is_cut[cell - 1], results.summary[cell - 1]["atl"]))


def _advised_cell(results: Results) -> int:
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
        cell = f"With {match['vary']} = {match['value']}, cell {match['cell']}"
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
    remedy = "Allow more time, since candidates run out of it." * bool(
        is_cut_short(results)[cell - 1]
    )
    headline = standard_headline(results.study.cells[cell - 1].design, standards, remedy)
    text = f"Cell {cell}: " * (len(results.summary) > 1) + headline.text
    if others := sorted(set(moved["cell"].tolist()) - {cell}):
        text += f" The standard has moved in {cells_named(others)} too."
    return headline._replace(text=text)


def leaders(results: Results, measure: str) -> list[int]:
    """Return the best cell on a measure, and then those whose gap to it is within chance.

    The best of many cells is lucky, so the 5% risk is shared among its comparisons.
    """
    values = np.where(_entrants(results, measure), results.summary[measure], np.nan)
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


def _entrants(results: Results, measure: str) -> Flags:
    """Flag the cells that may lead. One whose tests the clock cuts short cannot lead on length."""
    return ~(is_unranked(results) | is_cut_short(results) & (measure == "atl"))


def _rank(results: Results, measure: str) -> str:
    """Say which cells lead on a measure, if there is any contest."""
    summary, entrants = results.summary, _entrants(results, measure).sum()
    is_set = measure == "atl" and all(
        cell.design.stopping.method == "fixed" for cell in results.study.cells
    )
    if entrants < 2 or is_set:
        return ""
    cells = sorted(leaders(results, measure))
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
        text = f"The {best} is {_described(results, cells[0])}, with {shown}."
    else:
        words = [descriptions(results.study)[cell - 1] for cell in cells[:3]]
        named = cells_named(cells) + f" ({'; '.join(words)})" * (len(cells) <= 3 and all(words))
        text = f"The {best} are {named}, with {shown}. The gaps are within chance."
    if measure == "efficiency_median":
        last = summary[int(np.nanargmin(summary[measure]))]
        least, _ = figure(last, measure)
        text += f" It falls as low as {least}, in {_described(results, last['cell'])}."
    return text


def _described(results: Results, cell: int) -> str:
    words = descriptions(results.study)[cell - 1]
    return f"cell {cell}" + f" ({words})" * bool(words)


def _right(results: Results) -> str:
    return "as on the full test" if results.study.examinees.are_real else "right"


def _outcome(results: Results, cell: int) -> str:
    """Say how long one cell's tests are, and how many candidates they place wrongly."""
    row, design = results.summary[cell - 1], results.study.cells[cell - 1].design
    which = f"In cell {cell}, a" if len(results.summary) > 1 else "A"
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
    if high := summary[overuses(results) & ~np.isin(summary["cell"], caps["cell"])]:
        yield of_exposure(high, high["max_exposure"], "Some item goes to most candidates")
    if rules := results.rules.where(held=False):
        where = f" in {cells_named(np.unique(rules['cell']).tolist())}" * several
        text = f"Some tests broke the blueprint{where}, as with the rule {rules[0]['rule']}."
        yield Headline(text, "cells", True)


def assumptions(study: Study) -> list[str]:
    """Say how examinees answered and how long they took, naming the cells where those differ."""
    cells_of: dict[str, list[int]] = {}
    for n, cell in enumerate(study.cells, 1):
        answering = () if study.examinees.are_real else _answering(cell)
        for sentence in (*answering, *_timing(cell)):
            cells_of.setdefault(sentence, []).append(n)
    said = [
        f"{cells_named(cells).capitalize()}: " * (len(cells) < len(study.cells)) + sentence
        for sentence, cells in cells_of.items()
    ]
    more = ["The truth of each further cell is in the summary."] * (len(said) > MOST_SENTENCES)
    return said[:MOST_SENTENCES] + more


def _answering(cell: Cell) -> Iterator[str]:
    settings = cell.truth.settings
    match cell.truth.parameters:
        case "true bank":
            yield f"Examinees answer by the true parameters in {settings.file}."
        case "calibration sample":
            yield f"The figures allow for a calibration on {settings.calibration_n:,} people."
        case "standard errors":
            yield "The figures allow for the standard errors of the bank's parameters."
        case "assumed exact":
            advice = " To allow for calibration error, set truth.calibration_n."
            yield (
                "The figures assume exact item parameters, which flatters a real exam."
                + advice * (not settings.exact)
            )
    if settings.set_sd:
        yield f"An examinee's θ shifts from set to set, with SD {settings.set_sd:g}."
    elif cell.design.sets and settings.set_sd is None:
        yield "The items of a set are taken as independent. To allow otherwise, set truth.set_sd."
    if drift := settings.drift:
        yield f"Difficulties have drifted by {drift.mean:g} on average, with SD {drift.sd:g}."
    if leak := settings.leak:
        count = leak.items if isinstance(leak.items, int) else len(set(leak.items))
        yield f"{stated_percent(leak.known_to)} of examinees know {counted(count, 'leaked item')}."


def _timing(cell: Cell) -> Iterator[str]:
    settings, time = cell.truth.settings, cell.design.time
    times, usual = settings.times or Times(), settings.usual_seconds(cell.design.bank)
    if usual is None:
        if time.limit_minutes:
            yield (
                "The figures assume that nobody reaches the time limit. To check that, give the "
                "bank a column seconds, or set truth.times.seconds."
            )
        return
    spread = f"SD of log time {times.speed_sd:g} between people, {times.residual_sd:g} within"
    if (is_unknown := np.isnan(typical_seconds(cell.design.bank))).all():
        yield f"Each item typically takes {usual:g} seconds ({spread})."
    else:
        rest = f", or {usual:g} for {counted(int(is_unknown.sum()), 'item')} with none"
        yield f"Response times follow the bank's seconds{rest * bool(is_unknown.any())} ({spread})."
    if times.time_factor != 1:
        yield f"Everyone is allowed {times.time_factor:g} times the usual time."
    if time.limit_minutes and time.too_few != "fail" and cell.design.cutscores:
        early = f" before {counted(time.min_answers, 'scored answer')}" if time.min_answers else ""
        yield (
            f"Running out of time{early} earns no category, which counts as a wrong decision and "
            "as not passing."
        )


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


def inputs_of(results: Results) -> Iterator[Input]:
    """Name the files that a study was read from, and each bank as logs record it."""
    yield from (Input(*file, "SHA-256") for file in results.study.files)
    cells_of: dict[str, list[int]] = {}
    for cell, design in enumerate((cell.design for cell in results.study.cells), 1):
        cells_of.setdefault(design.bank.digest, []).append(cell)
    for digest, cells in cells_of.items():
        size = len(results.study.cells[cells[0] - 1].design.bank)
        where = f", in {cells_named(cells)}" * (len(cells_of) > 1)
        yield Input("Bank as read", f"{size:,} items{where}", digest)


def cells_named(cells: Sequence[int]) -> str:
    """Name cells in a sentence: "cell 1", "cells 1 and 2", or a few and how many more."""
    most = len(cells) if len(cells) <= MOST_CELLS_NAMED + 1 else MOST_CELLS_NAMED
    *first, last = [*map(str, cells[:most]), *[f"{len(cells) - most:,} more"] * (len(cells) > most)]
    return f"cells {', '.join(first)} and {last}" if first else f"cell {last}"
