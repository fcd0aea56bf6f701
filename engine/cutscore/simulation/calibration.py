"""Sympson-Hetter: find by simulation the chances of admission that hold each item to the cap."""

from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from cutscore.kernels.data import ALWAYS
from cutscore.simulation.cohort import run_cohort, standard_normal
from cutscore_schemas.constraints import SympsonHetter
from cutscore_schemas.design import Design
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.estimation import Prior
from cutscore_schemas.pool import NO_AREA

SEED = 0x53594D50  # fixed, so that a design has one calibration wherever it is made
ROUND = 2000  # examinees
SETTLING_ROUNDS, AVERAGING_ROUNDS = 8, 12
TOLERANCE = 0.02  # of a rate, above the cap


def calibrated(design: Design) -> Design:
    """The design with its calibration stored in it. One that needs none comes back as it is."""
    if isinstance(design.exposure, SympsonHetter) and design.exposure.admission is None:
        return _calibrate(design, design.exposure.max_rate, design.exposure.population)
    return design


@cached(LRUCache(1024), condition=Condition())
def _calibrate(design: Design, max_rate: float, population: Prior | None) -> Design:
    (low, high), prior = design.estimation.range, design.estimation.prior
    # A prior that is wider than the range stands for ignorance, not for a population.
    population = population or Prior(mean=prior.mean, sd=min(prior.sd, (high - low) / 4))
    capped = design.pool.adaptive_areas[: len(design.bank)] != NO_AREA
    chances, settled = np.where(capped, max_rate, 1.0), np.zeros(len(capped))
    for number in range(SETTLING_ROUNDS + AVERAGING_ROUNDS):
        thetas = population.mean + population.sd * standard_normal(SEED, number * ROUND, ROUND)
        admission = np.rint(chances * ALWAYS).astype(np.uint8)
        sittings = run_cohort(design, SEED, number * ROUND, thetas, admission=admission)
        rates = capped * sittings.exposure[0, : len(capped)] / ROUND
        # Whole steps at first; then ever smaller ones, which average out the sampling error.
        gain = 1 / max(1, number - SETTLING_ROUNDS + 1)
        steps = np.clip(max_rate / np.maximum(rates, 1e-9), 0.25, 4) ** gain
        chances = np.clip(chances * steps, 1 / ALWAYS, 1)
        settled += (number >= SETTLING_ROUNDS) * rates / AVERAGING_ROUNDS
    if settled.max() > max_rate + TOLERANCE:
        raise CutscoreError(
            f"{design.name}: exposure.max_rate: {max_rate:g} cannot be held. Tests draw "
            f"{settled.sum():.1f} of {capped.sum()} items on average, and calibration leaves item "
            f"{design.bank.ids[settled.argmax()]} at {settled.max():.3f}; "
            "raise the cap, shorten the test or add items"
        )
    below_one = {
        item: round(chance, 4)
        for item, chance in zip(design.bank.ids, chances.tolist(), strict=True)
        if chance < 1
    }
    return design.revised(exposure={**design.settings()["exposure"], "admission": below_one})
