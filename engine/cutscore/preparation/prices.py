"""Find the prices of priced exposure, such that they are of no help to a guesser.

Close decisions share the steepest items, which is the whole gain of prices. But someone who has
learnt those items and guesses the rest is a close decision too. A gentler markup does not hinder
them. Spreading exposure over more items does, and costs only a part of the gain.
"""

import logging
from functools import lru_cache
from math import ceil, isnan
from statistics import NormalDist

import numpy as np

from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.irt.models import information
from cutscore.kernels.data import ALWAYS, RESERVE
from cutscore.preparation.exposure import SEED, is_capped
from cutscore.preparation.guessers import learnt_to_pass
from cutscore.simulation import simulate_cohort
from cutscore_schemas.arrays import Chances, Floats, Ints
from cutscore_schemas.design.constraints import Markup, Priced
from cutscore_schemas.design.estimation import Prior

# Of newly priced designs. Under a normal posterior, information is worth √(n/N)·exp(−z²/2) to the
# final decision, which is early = clear = 0.5. A test that is clear late also tends to stop.
# With more steps, clear tests get such poor items that they drag on, and use up the bank.
MARKUP = Markup(early=0.6, clear=0.55, late=0.7, scarce=0.5, step=0.3, steps=14)

ROUNDS, AVERAGED_ROUNDS = 14, 4
USES_IN_ROUND = 50  # of an item at the cap, so a tighter cap takes larger rounds
USUAL_LACK = 0.75  # the share of its reserve that an item lacks, on average, at the right price
GAIN = 1.7  # of a step in log price, for each unit by which the lack exceeds that
FIRST_PRICE = 0.005  # of an item's highest value; a price that grows by factors needs a start
GOLDEN = 0.6180339887498949

GUESSERS, CANDIDATES = 300, 500
MARGIN = 1.1  # on the answers that the lottery asks of a guesser, for the error of simulation
SHARES = 1, 0.88, 0.8, 0.65  # of the cap, tried in turn; any less would cost all that prices gain
MOST_GROWTH = 1.25  # of the mean length, which soars once a lower rate leaves only poor items
CLOSE = 0.2  # the share of candidates, nearest to the cutscore, whom prices must still serve


def with_safe_prices(design: Design, population: Prior) -> Design:
    """Price a design at the highest rate at which a guesser must learn no fewer answers.

    `design` must have no prices yet. It is then the lottery, and comes back if no rate will do.
    """
    assert design.exposure_cap
    cap, thetas = design.exposure_cap, _spread(population, 0, CANDIDATES)
    if not design.cutscores:
        return with_prices(design, population, cap)[0]
    usual, by_lottery = _trial(design, thetas)
    learnt = learnt_to_pass(design, usual, thetas, SEED, GUESSERS)
    needed = 0 if isnan(learnt) else min(round(MARGIN * learnt), len(design.bank))
    for share in SHARES:
        priced, _ = with_prices(design, population, round(share * cap, 6))
        if not priced.prices:  # no item is scarce
            return design
        exposure, by_prices = _trial(priced, thetas)
        if share < 1 and (by_prices < by_lottery or exposure.sum() > MOST_GROWTH * usual.sum()):
            break
        if isnan(learnt_to_pass(priced, exposure, thetas, SEED, GUESSERS, below=needed)):
            return priced
    _mention_lottery(design.name)
    return design


@lru_cache  # a study prepares many designs of one name
def _mention_lottery(name: str) -> None:
    note = "%s: wherever prices would help a guesser, the cap is held by lottery."
    logging.getLogger("cutscore").info(note, name)


def with_prices(design: Design, population: Prior, rate: float) -> tuple[Design, Chances]:
    """Price a design so that no item is wanted at more than `rate`. Give its usual chances too.

    Each round raises the price of an item whose reserve runs low, and lowers the others, which is
    subgradient descent on the dual of the caps. Prices need not be exact, since admission holds
    the cap.
    """
    assert isinstance(design.exposure, Priced)
    asked = design.exposure.model_dump() | {"rate": rate}
    trial = design.revised(exposure=asked | {"prices": {design.bank.ids[0]: 0}})
    size, peaks = ceil(USES_IN_ROUND / rate), _peaks(trial) * is_capped(design)
    prices, first_price, tried = np.zeros(len(peaks)), FIRST_PRICE * peaks, []
    for number in range(ROUNDS):
        thetas = _spread(population, number * size, size)
        sat = simulate_cohort(trial, SEED + number, 0, thetas, keep_admission=True, prices=prices)
        chances = sat.admission[size // 2 :: 4]  # by then, the reserves have had time to fill
        lack = np.minimum(ALWAYS - chances, RESERVE).mean(axis=0) / RESERVE
        gain = GAIN * min(ROUNDS / 2 / (number + 1), 1) ** 2
        factors = np.exp(gain * (lack - USUAL_LACK))
        prices = ((prices + first_price) * factors - first_price).clip(0, peaks)
        tried.append(prices)
    pairs = zip(design.bank.ids, np.mean(tried[-AVERAGED_ROUNDS:], axis=0).tolist(), strict=True)
    stored = {item: float(f"{price:.4g}") for item, price in pairs if price}
    return design.revised(exposure=asked | {"prices": stored}), chances


def _trial(design: Design, thetas: Floats) -> tuple[Ints, float]:
    """Return each item's exposure, and the mean information of those given in close decisions."""
    distances = np.abs(thetas - design.cutscores[0])
    is_close = distances <= np.quantile(distances, CLOSE)
    given = simulate_cohort(design, SEED, 0, thetas, strata=is_close.astype(int)).exposure
    values = information(design.bank, design.cutscores[:1])[:, 0]
    return given.sum(axis=0), float(np.average(values, weights=given[1, : len(values)] + 1e-9))


def _spread(population: Prior, first: int, n: int) -> Floats:
    """Return evenly spread quantiles, which are as steady as a far larger random sample."""
    shares = (0.5 + GOLDEN * np.arange(first, first + n)) % 1
    return np.array([*map(NormalDist(population.mean, population.sd).inv_cdf, shares.tolist())])


def _peaks(design: Design) -> Floats:
    """Return the most that each item is worth at any θ where items are aimed."""
    lists, peaks = plan_for(design).selector.rankings, np.zeros(len(design.bank))
    np.maximum.at(peaks, lists["item"].ravel(), lists["upper_bound"].ravel())
    return peaks
