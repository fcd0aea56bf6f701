"""Word what a study was run on: its cells, its examinees, what it assumes, and its files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cutscore.design.study import Cell, Examinees, Study
from cutscore.pages import Input
from cutscore.reports.phrases import MOST_FEATURED, PLAIN_WORDS, plain_setting
from cutscore.studies.results import Results, factors
from cutscore.wording import counted, number, stated, stated_percent
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.selection import typical_seconds
from cutscore_schemas.study.settings import Times

MOST_SENTENCES = 8  # of assumptions
MOST_CELLS_NAMED = 8


def descriptions(study: Study, without: str = "") -> list[str]:
    """Describe each cell in a few words, from the keys that the grid sets: "SPRT, margin 0.2"."""
    named = {k: values for k, values in factors(study).items() if k in study.keys and k != without}
    telling = {key: values for key, values in named.items() if not _follows_method(key, named)}
    has_stages = any(key.startswith("stages.") for key in telling)

    def words(index: int) -> Iterator[str]:
        if has_stages and not study.cells[index].design.stages:
            yield "adaptive test"
        for key, values in telling.items():
            if values[index] is not None:
                yield plain_setting(key, values[index])
            elif key.endswith(".method"):
                yield f"no {key.partition('.')[0]} rule"

    # A cell that has none of the settings that tell the others apart is named for lacking one.
    lacking = next((f"no {PLAIN_WORDS.get(k, [k])[0].removeprefix('the ')}" for k in telling), "")
    return [", ".join(words(index)) or lacking for index in range(len(study.cells))]


def _follows_method(key: str, varying: dict[str, list[Any]]) -> bool:
    """Return whether a key's value is fixed by its section's method, and so adds nothing."""
    method = key.partition(".")[0] + ".method"
    if key == method or method not in varying:
        return False
    return len(set(zip(varying[method], varying[key], strict=True))) == len(set(varying[method]))


def cell_labels(study: Study) -> list[str]:
    """Label each cell for a table or a legend: "2: SPRT, margin 0.2"."""
    return [f"{n}: {words}" if words else str(n) for n, words in enumerate(descriptions(study), 1)]


def cell_named(study: Study, cell: int) -> str:
    """Name a cell in a sentence: "cell 2 (SPRT, margin 0.2)"."""
    words = descriptions(study)[cell - 1]
    return f"cell {cell}" + f" ({words})" * bool(words)


def cells_named(cells: Sequence[int]) -> str:
    """Name cells in a sentence: "cell 1", "cells 1 and 2", or a few and how many more."""
    most = len(cells) if len(cells) <= MOST_CELLS_NAMED + 1 else MOST_CELLS_NAMED
    *first, last = [*map(str, cells[:most]), *[f"{len(cells) - most:,} more"] * (len(cells) > most)]
    return f"cells {', '.join(first)} and {last}" if first else f"cell {last}"


def series(study: Study, key: str, lengths: Floats) -> dict[str, list[int]]:
    """Group the indexes of the cells that differ only in one key, each group by length."""
    names = descriptions(study, without=key)
    groups: dict[str, list[int]] = {name: [] for name in names}
    for index in np.argsort(lengths, kind="stable").tolist():
        groups[names[index]].append(index)
    return groups


def tradeoff_lines(results: Results) -> dict[str, list[int]]:
    """Group the cells that differ only in a stopping setting, if that makes a few lines."""
    keys = (key for key in factors(results.study) if key.startswith("stopping."))
    found = (
        series(results.study, k, results.summary["atl"]) for k in keys if k != "stopping.method"
    )
    most = min(MOST_FEATURED, len(results.summary) // 2)
    return min((lines for lines in found if 1 < len(lines) <= most), key=len, default={})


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
