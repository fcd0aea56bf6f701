"""When a cap on exposure counts as held, and the chances of admission that suit it."""

from math import ceil, sqrt

import numpy as np

from cutscore.blueprints.pool import NO_AREA
from cutscore.compiler.admission import in_255ths
from cutscore.design.design import Design
from cutscore.kernels.data import ALWAYS
from cutscore.simulation import simulate_cohort, standard_normal
from cutscore_schemas.arrays import Flags, Floats
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.errors import CutscoreError

CAP_ERRORS = 4  # standard errors, which the highest of some hundred rates passes 1 time in 100
SEED = 0x53594D50  # fixed, so that a design has the same chances wherever it is prepared
ROUND = 2000  # examinees, at least
USES_IN_ROUND = 500  # of an item at the cap, so a tighter cap takes larger rounds
WARM_UP_ROUNDS, AVERAGING_ROUNDS = 8, 12
MOST_TRIALS = 3
LARGE_STUDY = 200_000  # examinees; the last trial is judged as strictly as a study of so many
FULLEST = 0.9  # the share of a cap that an area's mean rate can safely take


def sampling_margin(cap: float, n: int) -> float:
    """Return how far chance may move, among `n` examinees, a rate that is at the cap."""
    return CAP_ERRORS * sqrt(cap * (1 - cap) / n)


def allowed_rate(cap: float, n: int) -> float:
    """Return the highest exposure among `n` examinees at which the cap counts as held."""
    return min(cap + sampling_margin(cap, n), 1.0)


def chances_for_cap(design: Design, cap: float, population: Prior) -> Floats:
    """Return chances that hold a cap for fresh examinees, or refuse the cap.

    They rest on a sample, so they aim below the cap by its sampling error. `design` must have no
    exposure control of its own.
    """
    size = max(round(USES_IN_ROUND / cap), ROUND)
    n = AVERAGING_ROUNDS * size
    aim = cap - sampling_margin(cap, n)
    chances = chances_for_rate(design, aim, population, size)
    if design.programme:  # to which a cap gives way
        return chances
    for trial in range(1, MOST_TRIALS + 1):
        rates = _rates(design, chances, population, WARM_UP_ROUNDS * size + trial * n, n)
        if rates.max() <= cap or trial == MOST_TRIALS:
            break
        chances = _rounded_down(chances * np.where(rates > cap, aim / rates.clip(cap), 1))
    if rates.max() > allowed_rate(cap, LARGE_STUDY):
        raise _refusal(design, cap, rates)
    return chances


def chances_for_rate(design: Design, rate: float, population: Prior, size: int = ROUND) -> Floats:
    """Adjust each item's chance, in rounds of `size` examinees, until none exceeds `rate`."""
    chances = np.where(is_capped(design), rate, 1.0)
    for number in range(WARM_UP_ROUNDS + AVERAGING_ROUNDS):
        # Rounding only at the end would shift the use of hundreds of items onto the next few.
        tried = _rounded_down(chances)
        rates = _rates(design, tried, population, number * size, size) * chances / tried
        # Whole steps at first; then ever smaller ones, which average out the sampling error.
        gain = 1 / max(1, number - WARM_UP_ROUNDS + 1)
        steps = np.clip(rate / np.maximum(rates, 1e-9), 0.25, 4) ** gain
        chances = np.clip(chances * steps, 1 / ALWAYS, 1)
    return _rounded_down(chances)


def _rates(design: Design, chances: Floats, population: Prior, first: int, n: int) -> Floats:
    """Return the exposure of each item under the cap, among `n` examinees numbered from `first`."""
    thetas = population.mean + population.sd * standard_normal(SEED, first, n)
    results = simulate_cohort(design, SEED, first, thetas, admission=in_255ths(chances))
    return is_capped(design) * results.given[: len(chances)] / n


def is_capped(design: Design) -> Flags:
    return np.asarray(design.pool.adaptive_areas[: len(design.bank)] != NO_AREA)


def _rounded_down(chances: Floats) -> Floats:
    """Delivery takes the nearest 255th, which could lift a small chance well over the cap."""
    return np.asarray(np.floor(chances * ALWAYS + 1e-9).clip(1) / ALWAYS)


def _refusal(design: Design, cap: float, rates: Floats) -> CutscoreError:
    """Name the area that is most short of items, and a cap that leaves it room."""
    areas = design.pool.adaptive_areas[: len(rates)]
    area = max(set(areas.tolist()) - {NO_AREA}, key=lambda area: rates[areas == area].mean())
    own = rates[areas == area]
    roomy = min(ceil(100 * own.mean() / FULLEST) / 100, 1)
    advice = f"raise the cap to {roomy:g}" if roomy > cap else 'use the method "eligibility"'
    return CutscoreError(
        f"{design.name}: exposure.max_rate: {cap:g} cannot be held. Tests draw {own.sum():.1f} of "
        f"the {len(own)} items in {design.pool.area_names[area]} on average, and preparation "
        f"leaves item {design.bank.ids[rates.argmax()]} at {rates.max():.4f}; {advice}, shorten "
        "the test or add items"
    )
