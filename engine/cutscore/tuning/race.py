"""Race the rules and aims against each other, giving more examinees to fewer of them in turn."""

from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from math import sqrt
from typing import NamedTuple

import numpy as np

from cutscore.studies.search import SCAN, Line, shortest_meeting
from cutscore.tuning.bench import Bench
from cutscore.tuning.families import Family
from cutscore.tuning.surfaces import Box, Surface, best_of_scan
from cutscore_schemas.arrays import Floats
from cutscore_schemas.study import Cell

# Examinees for each design, and the box that is tried: its reach in strictness and in other knobs.
SCAN_N = 2000
SURVEYS = ((2000, 0.12, 0.25), (4000, 0.08, 0.16))
HEAT_N = 10_000
REFINEMENT = (12_000, 0.05, 0.08)
RUN_OFF_N = 24_000
SIGHTING_N = 60_000
FINAL_N, FINAL_TRIALS = 200_000, 4

FINALISTS, BEHIND = 2, 0.2  # the most rules, and how far behind the best one may be, in log ATL
DOUBT = 1.5  # standard errors by which a rule or an aim must beat one that is usually better
MARGIN, SLACK = 1.2, 1.0  # the result meets the target by 1.2 to 2.2 standard errors
NEGLIGIBLE = 0.01  # of the ATL

Starts = dict[Family, Floats]


class Entrant(NamedTuple):
    family: Family
    surface: Surface
    noise: Floats  # the standard error of each figure at its latest trial


def race(bench: Bench, rules: list[list[Family]]) -> tuple[Cell, list[Entrant]]:
    """The winning design, and the best of each rule with the winner's first."""
    aims = {families[0].rule: families for families in rules}
    starts = _scanned(bench, [families[0] for families in rules])
    for number, survey in enumerate(SURVEYS, 1):
        field = _refined(bench, f"Survey {number} of the rules", starts, *survey)
        starts = {entrant.family: entrant.surface.best for entrant in field}
    field = _levelled(bench, "Comparing rules", HEAT_N, field)

    leaders = _ranked(field)[:FINALISTS]
    last = leaders[0].surface.standing() + BEHIND
    chosen = {entrant.family.rule for entrant in leaders if entrant.surface.standing() <= last}
    starts = {e.family: e.surface.best for e in field if e.family.rule in chosen}
    finalists = _refined(bench, "Refining", starts, *REFINEMENT)

    aimed = [e._replace(family=family) for e in finalists for family in aims[e.family.rule]]
    aimed = _levelled(bench, "Comparing aims", RUN_OFF_N, aimed)
    by_rule = groupby(aimed, key=lambda entrant: entrant.family.rule)
    winner, *others = _ranked([_ranked(list(of_one_rule))[0] for _, of_one_rule in by_rule])
    (winner,) = _levelled(bench, "Sighting the target", SIGHTING_N, [winner])
    others += [entrant for entrant in field if entrant.family.rule not in chosen]
    return _settled(bench, winner), [winner, *others]


def _scanned(bench: Bench, families: list[Family]) -> Starts:
    """Strictness alone, over its whole range."""
    cells = [family.cell([place]) for place in SCAN for family in families]
    rows = bench.trial("Scanning the rules", SCAN_N, cells)
    figures = np.array([bench.figures(row) for row in rows]).reshape(len(SCAN), len(families), -1)
    return {
        family: np.array(
            [best_of_scan(figures[:, k], bench.size(SCAN_N)), 0.5, 0.5][: family.knobs]
        )
        for k, family in enumerate(families)
    }


def _refined(bench: Bench, stage: str, starts: Starts, n: int, *reach: float) -> list[Entrant]:
    """Fit a surface about each point."""
    boxes = [(family, Box.about(point, *reach)) for family, point in starts.items()]
    cells = [family.cell(point) for family, box in boxes for point in box.trial_points().tolist()]
    entrants, rows = [], iter(bench.trial(stage, n, cells))
    for family, box in boxes:
        own = list(islice(rows, len(box.trial_points())))
        surface = Surface.fitted(box, np.array([bench.figures(row) for row in own]), bench.size(n))
        entrants.append(Entrant(family, surface, bench.noise(own[0])))
    return entrants


def _levelled(bench: Bench, stage: str, n: int, entrants: list[Entrant]) -> list[Entrant]:
    """Try each one's best point. That sets the level of its surface, which a fit flatters."""
    rows = bench.trial(stage, n, [e.family.cell(e.surface.best.tolist()) for e in entrants])
    return [
        Entrant(family, surface.levelled(bench.figures(row), bench.size(n)), bench.noise(row))
        for (family, surface, _), row in zip(entrants, rows, strict=True)
    ]


def _ranked(field: list[Entrant]) -> list[Entrant]:
    """Best first. The one that is listed first has the benefit of the doubt."""
    return sorted(field, key=lambda e: e.surface.standing(DOUBT * e.noise * (e is field[0])))


def _settled(bench: Bench, winner: Entrant) -> Cell:
    """Set the strictness on examinees who have had no say so far, with a margin for chance."""
    family, surface, noise = winner
    noise = noise * sqrt(surface.n / bench.size(FINAL_N))
    cautious = surface.at(surface.best) + noise * (MARGIN + SLACK / 2)
    surface = surface.levelled(cautious, bench.size(FINAL_N))
    start, *others = surface.best.tolist()
    tightest = 1 + int(surface.at(surface.best)[1 : 1 + len(bench.target.requirements)].argmax())
    line = Line(
        lambda place: family.cell([place, *others], final=True),
        lambda row: float(bench.figures(row, MARGIN)[1:].max()),
        tolerance=SLACK * float(noise[tightest]),
        negligible=NEGLIGIBLE,
        slope=float(surface.slopes[tightest]),
    )
    run = partial(bench.trial, "Meeting the target", FINAL_N)
    return replace(shortest_meeting(line, run, [start], FINAL_TRIALS), searched=())
