"""Search one setting for the shortest test that meets a requirement."""

from collections.abc import Callable
from dataclasses import replace
from math import floor, log10

import numpy as np

from cutscore.studies.results import Results
from cutscore.studies.runners import Runner
from cutscore.studies.shards import cell_tallies
from cutscore.studies.table import Row
from cutscore_schemas.study import Cell, Study

FIRST_POINTS, LATER_POINTS, ROUNDS = 6, 3, 4  # together they resolve 1/320 of the range


def evaluate(study: Study, runner: Runner) -> Results:
    """Run the cells as they stand."""
    return Results(study, cell_tallies(study, runner(study)))


def trial(study: Study, cells: list[Cell], runner: Runner) -> list[Row]:
    """The summary rows of other cells, on the study's own examinees."""
    bare = replace(study, cells=tuple(cells), keys=(), measures=(), matches=())
    return list(evaluate(bare, runner).summary)


def shortest_meeting(
    study: Study,
    cell: Cell,
    key: str,
    between: tuple[float, float],
    shortfall: Callable[[Row], float],
    runner: Runner,
) -> Cell:
    """`cell` with the value of `key` that has the lowest ATL among those with no `shortfall`.

    If every value falls short, the one that falls least. Accuracy is a noisy step function of any
    setting, and not always monotone, so this scans the range and then closes in on the best value
    so far from the side where tests are shorter. Each round is one study, which a pool can share.
    """
    is_whole = isinstance(cell.settings[key], int)
    digits = 3 - floor(log10(between[1] - between[0]))
    tried: dict[float, Row] = {}
    points = np.linspace(*between, FIRST_POINTS)
    for _ in range(ROUNDS):
        inside = (min(max(round(x, digits), between[0]), between[1]) for x in points.tolist())
        fresh = sorted({round(x) if is_whole else x for x in inside} - tried.keys())
        if fresh:
            rows = trial(study, [cell.varied(key, value) for value in fresh], runner)
            tried.update(zip(fresh, rows, strict=True))
        best = min(tried, key=lambda value: (max(shortfall(tried[value]), 0), tried[value]["atl"]))
        values = sorted(tried)
        place = values.index(best)
        shorter = min(values[max(place - 1, 0) : place + 2], key=lambda value: tried[value]["atl"])
        points = np.linspace(best, shorter, LATER_POINTS + 2)
    return replace(cell.varied(key, best), searched=tuple(tried.values()))


def matched(study: Study, runner: Runner) -> Study:
    """Thompson's matching step: vary each matched cell until it is as accurate as its target."""
    if not study.matches:
        return study
    cells = list(study.cells)
    targets = sorted({match.to for match in study.matches})
    rows = trial(study, [cells[number - 1] for number in targets], runner)
    for match in study.matches:
        shortfall = _below(rows[targets.index(match.to)]["pcc"])
        cells[match.cell - 1] = shortest_meeting(
            study, cells[match.cell - 1], match.vary, match.between, shortfall, runner
        )
    return replace(study, cells=tuple(cells))


def _below(pcc: float) -> Callable[[Row], float]:
    return lambda row: float(pcc - row["pcc"])
