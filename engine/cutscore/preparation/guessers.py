"""How many answers someone who knows nothing must learn, in order to pass by guessing the rest."""

from bisect import bisect_left
from functools import lru_cache, partial

import numpy as np

from cutscore.blueprints.pool import NO_AREA
from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.kernels.simulation import CohortResults
from cutscore.simulation import Behaviour, TrueCurves, simulate_cohort
from cutscore_schemas.arrays import Chances, Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.constraints import Eligibility

SEED, GUESSERS = 0x4755455353, 100
OTHERS = 5  # candidates for each guesser, whose tests decide which items a cap admits
OPENINGS = (8, 4, 16, 32, None)  # how many of a test's first items guessers may set out to learn
GUESSING_CHANCE = 0.25  # of guessing a right/wrong item that has no lower asymptote


def learnt_to_pass(
    design: Design,
    exposure: Ints,
    thetas: Floats,
    seed: int = SEED,
    guessers: int = GUESSERS,
    below: int | None = None,
) -> float:
    """Find the fewest learnt answers with which half of all guessers pass the lowest cutscore.

    They learn items in the best of several orders: by `exposure`, by how often each opens the
    test of someone who makes no mistake, or by what each weighs in the tests of those at the
    cutscore. They sit among candidates at `thetas`, since a cap that counted guessers alone would
    keep them from their items. NaN means that no number would do, or none `below` the one given.
    """
    size, curves = len(design.bank), _guessing(design.bank)
    at_cutscore = np.full(guessers, design.cutscores[0])
    chances = _chances_among(design, seed + 1, np.resize(thetas, OTHERS * guessers))
    sit = partial(simulate_cohort, design, seed, 0, at_cutscore, admission=chances)

    def guess(learnt: Ints) -> CohortResults:
        leaked = np.zeros(size, bool)
        leaked[learnt] = True
        return sit(behaviour=Behaviour(curves, leaked, known_to=1.0), keep_paths=True)

    def passes(order: Ints, count: int) -> bool:
        return bool((guess(order[:count]).category > 0).mean() >= 0.5)

    scored, paths = design.pool.areas[:size] != NO_AREA, guess(np.arange(size)).items
    openings = [paths[:, :length][paths[:, :length] >= 0] for length in OPENINGS]
    counts = [np.bincount(items, minlength=size)[:size] * scored for items in openings]
    information = models.information(design.bank, at_cutscore[:1])[:, 0]
    weights = sit().exposure[0, :size] * np.sqrt(information) * scored
    usual = exposure[:size] * scored
    fewest = too_many = size + 1 if below is None else below
    for first in (*counts, usual, weights):
        order = np.lexsort((-usual, -counts[-1], -first))
        if fewest and passes(order, fewest - 1):
            fewest = bisect_left(range(fewest - 1), True, key=partial(passes, order))
    return fewest if fewest < too_many else np.nan


def _chances_among(design: Design, seed: int, thetas: Floats) -> Chances | None:
    """Return the chances of admission that guessers meet, if those follow others' tests."""
    if not isinstance(design.exposure, Eligibility):
        return None
    counted = simulate_cohort(design, seed, 0, thetas, keep_admission=True)
    return counted.admission[OTHERS - 1 :: OTHERS]


@lru_cache(maxsize=4)
def _guessing(bank: Bank) -> TrueCurves:
    """Return a guesser's curves, which are level in θ. A guess earns no partial credit."""
    right = np.where(bank.top_scores > 1, 0.0, np.where(bank.c > 0, bank.c, GUESSING_CHANCE))
    first = models.first_rows(bank)
    chances = np.zeros(first[-1])
    chances[first[:-1]], chances[first[:-1] + 1] = 1 - right, right
    return TrueCurves(bank, lambda thetas: np.repeat(chances[:, None], len(thetas), axis=1))
