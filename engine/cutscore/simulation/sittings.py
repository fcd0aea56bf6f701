"""Simulate examinees through the same compiled step that serves live sessions."""

from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

from cutscore import lattice as lattices
from cutscore import tables
from cutscore.kernels.data import NONE, REASONS, Lattice, new_sitting
from cutscore.kernels.entry_points import Cohort, Sittings, draw_abilities, simulate
from cutscore.plan import plan_for
from cutscore.scoring import checked_answers
from cutscore.session import Session
from cutscore_schemas.arrays import Floats, Ints, Scores
from cutscore_schemas.bank import Bank
from cutscore_schemas.design import Design
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.events import Event

__all__ = ["BLOCK", "REASONS", "Sittings", "simulate_log", "simulate_sittings", "standard_normal"]

BLOCK = 2000  # examinees; a study is only ever split between blocks


def standard_normal(seed: int, first: int, n: int) -> Floats:
    """A draw for each of n examinees, which depends only on the seed and the examinee's number."""
    out = np.empty(n)
    draw_abilities(seed, first, out)
    return out


def simulate_sittings(
    design: Design,
    seed: int,
    first: int,
    thetas: Floats,
    *,
    strata: Ints | None = None,
    keep_paths: bool = False,
    answers: Scores | None = None,
    impute: bool = False,
) -> Sittings:
    """Test the examinees numbered from `first`, whose true abilities are `thetas`.

    Exposure is counted apart for each of the `strata`. Real `answers` replace drawn ones; where one
    is missing (−1) the item is ineligible or, with `impute`, answered from the examinee's θ.
    """
    n, plan = len(thetas), plan_for(design)
    thetas = np.array(thetas, np.float64)
    strata = np.zeros(n, np.int64) if strata is None else np.array(strata, np.int64)
    if not np.isfinite(thetas).all():
        raise CutscoreError("every true θ must be a finite number")
    if len(strata) != n or strata.min(initial=0) < 0 or (answers is not None and len(answers) != n):
        raise CutscoreError("give one stratum, and one row of answers, for each examinee")
    answers = np.empty((0, 0), np.int8) if answers is None else checked_answers(design, answers)
    reach = 6.0 * max(1, ceil(np.abs(thetas).max(initial=0) / 6))  # true θ may leave the range
    cohort = Cohort(seed, first, thetas, strata, answers, impute, *_answering(design.bank, reach))
    paths = (n if keep_paths else 0, design.stopping.longest)
    out = Sittings(
        length=np.empty(n, np.int64),
        category=np.empty(n, np.int64),
        reason=np.empty(n, np.int64),
        theta=np.empty(n),
        se=np.empty(n),
        exposure=np.zeros((strata.max(initial=0) + 1, len(design.item_ids)), np.int64),
        items=np.full(paths, NONE, np.int32),
        scores=np.full(paths, NONE, np.int8),
    )
    simulate(plan, new_sitting(plan), cohort, out)
    return out


def simulate_log(design: Design, seed: int, examinee: int, theta: float) -> list[Event]:
    """The event log of one simulated examinee."""
    path = simulate_sittings(design, seed, examinee, np.array([theta]), keep_paths=True)
    session = Session(design, seed, examinee=examinee)
    for score in path.scores[0, : path.length[0]]:
        session.respond(score)
    return session.events


@lru_cache(maxsize=4)
def _answering(bank: Bank, reach: float) -> tuple[Lattice, NDArray[np.float32]]:
    """It depends on the bank alone, so that every design meets the same answers."""
    lattice = lattices.cover(bank, -reach, reach, 1.5 * lattices.spacing_for_curves(bank))
    return lattice, tables.at_least(bank, lattice)
