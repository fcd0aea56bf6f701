"""Simulate examinees through the same compiled step that serves live sessions."""

import numpy as np
from numpy.typing import ArrayLike

from cutscore.exposure import encode_chances
from cutscore.kernels.data import REASONS
from cutscore.kernels.entry_points import BLOCK, Sittings
from cutscore.session import Session
from cutscore.simulation.calibration import calibrated
from cutscore.simulation.cohort import run_cohort, standard_normal
from cutscore_schemas.arrays import Floats, Ints, Scores
from cutscore_schemas.constraints import Eligibility
from cutscore_schemas.design import Design
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.events import Event

__all__ = ["BLOCK", "REASONS", "Sittings", "simulate_log", "simulate_sittings", "standard_normal"]


def simulate_sittings(
    design: Design,
    seed: int,
    first: int,
    thetas: Floats,
    *,
    strata: Ints | None = None,
    keep_paths: bool = False,
    keep_likelihoods: bool = False,
    answers: Scores | None = None,
    impute: bool = False,
) -> Sittings:
    """Test the examinees numbered from `first`, whose true abilities are `thetas`.

    Exposure is counted apart for each of the `strata`. Real `answers` replace drawn ones; where one
    is missing (−1) the item is ineligible or, with `impute`, answered from the examinee's θ.
    """
    return run_cohort(
        calibrated(design),
        seed,
        first,
        thetas,
        strata=strata,
        keep_paths=keep_paths,
        keep_likelihoods=keep_likelihoods,
        answers=answers,
        impute=impute,
    )


def simulate_log(
    design: Design, seed: int, examinee: int, theta: float, earlier: ArrayLike = ()
) -> list[Event]:
    """The event log of one simulated examinee.

    Under item eligibility it depends on those before in the same block, whose θ are `earlier`.
    """
    thetas, shares_counts = np.append(earlier, theta), isinstance(design.exposure, Eligibility)
    if shares_counts and len(thetas) <= examinee % BLOCK:
        raise CutscoreError(f"give the θ of the {examinee % BLOCK} earlier examinees of the block")
    path = simulate_sittings(design, seed, examinee + 1 - len(thetas), thetas, keep_paths=True)
    admission = encode_chances(path.admission) if shares_counts else None
    session = Session(design, seed, examinee=examinee, admission=admission)
    for score in path.scores[-1, : path.length[-1]]:
        session.respond(score)
    return session.events
