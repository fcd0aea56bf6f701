"""What a study's report says of the supply of items: what to write next, and retakes."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from cutscore.pages.charts import Axis, Chart
from cutscore.reports.phrases import MOST_FEATURED, Headline, reach, with_cutscores
from cutscore.studies.results import Results
from cutscore.studies.supply import BATCH
from cutscore.table import Row, Table
from cutscore.wording import counted, number, percent, percent_beside, stated

MOST_PLACES = 8  # in the table that leads
MOST_SHORTAGES = 3  # in a sentence
LEAST_GAIN = 0.1  # items a test, for which a batch is worth writing


def band(row: Row) -> str:
    """Word a band of difficulty: "−0.5 to 0", or "below −4"."""
    low, high = row["difficulty_low"], row["difficulty_high"]
    if np.isinf(low):
        return f"below {stated(high)}"
    return f"{stated(low)} or above" if np.isinf(high) else f"{stated(low)} to {stated(high)}"


def best_places(supply: Table) -> Table:
    """Return the rows where the next items should go, and then those that gain most."""
    return supply[np.lexsort((-supply["gain"], -supply["write"]))[:MOST_PLACES]]


def what_to_write(results: Results, cell: int) -> Iterator[Headline]:
    """Say where a cell's next items would do most good."""
    if not (supply := results.supply.where(cell=cell)):
        return
    which = f" for cell {cell}" * (len(results.study.cells) > 1)
    places = [row for row in best_places(supply) if row["write"]]
    if max((row["gain"] for row in places), default=0) < LEAST_GAIN:
        yield Headline(f"More items like the bank's own would gain little{which}.", "supply")
        return
    has_areas, bands = len(set(supply["area"])) > 1, dict[str, list[str]]()
    for row in places:
        where = f" in {row['area']}," if has_areas else ""
        bands.setdefault(band(row), []).append(f"{row['write']}{where}")
    batches = "; ".join(f"{' '.join(own)} of difficulty {b}" for b, own in bands.items())
    saving = supply["saving"].sum()
    yield Headline(
        f"The next {supply['write'].sum()} items to write{which}: {batches}. At the same accuracy, "
        f"they would save about {number(saving, 1)} items a test.",
        "supply",
    )


def shortage(results: Results, cell: int) -> str:
    """Say, to follow a warning, which areas keep a cell's cap from holding."""
    short = results.shortages.where(cell=cell)
    worst = short[np.argsort(-short["demand"] / short["supply"])[:MOST_SHORTAGES]]
    return "".join(
        f" A test takes {number(row['demand'], 1)} of the {counted(row['supply'], 'item')} in "
        f"{row['area']}, which needs about {row['needed']:,} more."
        for row in worst
    )


def retakes(results: Results, cell: int) -> Iterator[Headline]:
    """Say how many of a cell's candidates pass in the end, and warn of the most refused retakes."""
    study, summary = results.study, results.summary
    if not study.has_retakes:
        return
    row, design = summary[cell - 1], study.cells[cell - 1].design
    verb, several = reach(design, design.cutscores[0]), len(summary) > 1
    text = (
        f"With up to {study.examinees.attempts} attempts{f' in cell {cell}' * several}, "
        f"{percent(row['ever_pass_rate'])} of candidates would {verb}, against "
        f"{percent(row['pass_rate'])} at the first."
    )
    if np.isfinite(wrongly := row["ever_false_pass"]):
        text += f" Of 100 who do not deserve to {verb}, {number(100 * wrongly, 1)} would in the end"
        at_first = f", against {number(100 * row['false_pass'], 1)} at the first attempt"
        text += at_first * (len(design.cutscores) == 1) + "."
    yield Headline(text, "retakes")
    shares = summary["retakes_refused"] / summary["retakes"].clip(1)
    if shares.any():
        worst = summary[int(shares.argmax())]
        where = f" in cell {worst['cell']}" * several
        yield Headline(
            f"Of {counted(worst['retakes'], 'retake')}{where}, {worst['retakes_refused']:,} "
            f"({percent_beside(shares.max(), 0, 1)}) would be refused for want of unseen items."
            + "".join(_running_out(results, worst["cell"])),
            "retakes",
            True,
        )


def _running_out(results: Results, cell: int) -> list[str]:
    """Name the areas that have too few items for every attempt to run to its end."""
    supply, study = results.supply.where(cell=cell), results.study
    longest, attempts = study.cells[cell - 1].design.scored_lengths[1], study.examinees.attempts
    areas, short = dict.fromkeys(supply["area"]), {}
    for area in areas:
        own = supply.where(area=area)
        need = attempts * ceil(own["demand"].sum() / supply["demand"].sum() * longest)
        if need > (has := own["supply"].sum()):
            where = f"in {area}, which" if len(areas) > 1 else "and the bank"
            text = f" {attempts} attempts can take about {need:,} items {where} has {has:,}."
            short[text] = has / need
    return sorted(short, key=short.__getitem__)[:MOST_SHORTAGES]


def gain_chart(results: Results, cell: int) -> Chart:
    """Chart what more items would gain against their difficulty, for the areas that gain most."""
    supply = results.supply.where(cell=cell)
    supply = supply[np.isfinite(supply["difficulty_low"] + supply["difficulty_high"])]
    areas = list(dict.fromkeys(supply["area"][np.argsort(-supply["gain"], kind="stable")]))
    y = Axis("Items saved in a test, at the same accuracy", low=0)
    chart = Chart(f"What {BATCH} more items would gain", "Their difficulty", y)
    for area in areas[:MOST_FEATURED]:
        own = supply.where(area=area)
        middles = (own["difficulty_low"] + own["difficulty_high"]) / 2
        chart.line(middles, own["gain"], area if len(areas) > 1 else "")
    return with_cutscores(chart, [results.study.cells[cell - 1].design])
