"""Optimal stopping: boundaries on the probability of passing, by backward induction.

The loss of a test is its length, plus the cost of a wrong decision times that decision's
posterior probability. Working back from the longest test, each boundary is put where stopping the
simulated paths beyond it saves most, against letting them go on under the later boundaries.
"""

from itertools import pairwise
from math import sqrt
from threading import Condition
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from cutscore.design.design import Design
from cutscore.simulation import simulate_cohort, standard_normal
from cutscore_schemas.arrays import Floats, Indexes
from cutscore_schemas.design.estimation import Prior

SEED = 0x4F5054  # fixed, so that a design has the same boundaries wherever they are found
STEPS, FEWEST_PATHS, MOST_PATHS = 4_000_000, 8_000, 40_000
ROUGH_STEPS = 15  # so few answers form few patterns, each to be stopped or not on its own merits
LUCK = 2.5  # × √cost: the total saving, in items, that chance alone can add


class UnstoppedPaths(NamedTuple):
    """Tests that never stop early, as [answers − 1, rank], each row in rising order."""

    probability: NDArray[np.float32]
    examinee: Indexes


@cached(LRUCache(8), condition=Condition())
def unstopped_paths(design: Design, population: Prior, admission: bytes | None) -> UnstoppedPaths:
    """Simulate tests that never stop early, which then serve any pair of costs.

    `design` must have boundaries that nothing crosses.
    """
    longest = design.scored_lengths[1]
    n = min(max(STEPS // longest, FEWEST_PATHS), MOST_PATHS)
    thetas = population.mean + population.sd * standard_normal(SEED, 0, n)
    chances = (
        np.frombuffer(admission, np.uint8).reshape(-1, len(design.bank)) if admission else None
    )
    results = simulate_cohort(design, SEED, 0, thetas, keep_statistics=True, admission=chances)
    probability = np.ascontiguousarray(results.statistics.T[1 : longest + 1])
    np.nan_to_num(probability[0], copy=False, nan=0.5)  # the first turn was a set
    for earlier, later in pairwise(probability):
        np.copyto(later, earlier, where=np.isnan(later))  # within a set, or the pool ran out
    order = probability.argsort(axis=1).astype(np.int32)
    return UnstoppedPaths(np.take_along_axis(probability, order, axis=1), order)


def find_boundaries(
    paths: UnstoppedPaths, false_pass_cost: float, false_fail_cost: float
) -> list[tuple[float, float]]:
    """Find a lower and an upper boundary for each number of answers."""
    threshold = false_pass_cost / (false_pass_cost + false_fail_cost)
    last, n = len(paths.examinee) - 1, paths.examinee.shape[1]
    errors = np.tile([threshold, 1 - threshold], (last + 1, 1))  # below which to fail, and to pass
    loss_ahead, p_ahead = np.zeros(n), np.zeros(n)  # by examinee, from where they will stop
    for step in range(last, -1, -1):
        p, examinees = paths.probability[step].astype(float), paths.examinee[step]
        loss = np.minimum(false_fail_cost * p, false_pass_cost * (1 - p))
        if step < last:
            going_on, p_later = 1 + loss_ahead[examinees], p_ahead[examinees]
            saving, split = going_on - loss, np.searchsorted(p, threshold)
            # A probability's later drift averages zero, so taking it out removes only noise.
            drift, below, above = (p_later - p) / 2, slice(split), slice(split, None)
            fails = p[below], saving[below] - false_fail_cost * drift[below]
            passes = 1 - p[above][::-1], (saving[above] + false_pass_cost * drift[above])[::-1]
            found = (
                _boundary(*fails, threshold, false_fail_cost),
                _boundary(*passes, 1 - threshold, false_pass_cost),
            )
            # The true boundaries are smooth. Smoothing as we go lets earlier steps allow for it.
            weight = min(max(ROUGH_STEPS / (step + 1), 1 / (last - step)), 1)
            errors[step] = np.power(found, weight) * errors[step + 1] ** (1 - weight)
            stops = (p < errors[step, 0]) | (1 - p < errors[step, 1])
            loss, p = np.where(stops, loss, going_on), np.where(stops, p, p_later)
        loss_ahead[examinees], p_ahead[examinees] = loss, p
    errors[last] = 0  # so that a decision at the greatest length is recorded as forced
    return [
        (min(round(fail, 6), threshold), max(round(1 - pass_, 6), threshold))
        for fail, pass_ in errors.tolist()
    ]


def _boundary(error: Floats, saving: Floats, most: float, cost: float) -> float:
    """Find the chance of error below which to stop, from paths in rising order of that chance.

    Which boundary saves most is largely luck, so all that save nearly as much are averaged. Below
    1/cost, an error costs less than one more item, so stopping is always right there.
    """
    saved, luck = saving.cumsum(), LUCK * sqrt(cost)
    if len(saved) == 0 or (best := saved.max()) <= 0:
        return min(1 / cost, most)
    good = np.flatnonzero(saved > best - 10 * luck)
    following = np.append(error[1:], min(most, 2 * error[-1]))[good]
    weights = np.exp((saved[good] - best) / luck)
    return min(max(float(np.average(error[good] + following, weights=weights)) / 2, 1 / cost), most)
