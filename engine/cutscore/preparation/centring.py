"""Aim a short test so that half of those at each cutscore pass.

A short test has few possible results, and all who share one pass or fail together. On 20 Rasch
items at the cutscore, 18% score exactly 10, so 41 or 59% pass whatever the rule. Slightly harder
or easier items move the cutscore between two scores, as whoever assembles a form would. The rule
that decides stays as it is, and hardly any information is lost.
"""

from functools import lru_cache

import numpy as np

from cutscore.design.design import Design
from cutscore.preparation.assembly import announce_gap, solved
from cutscore.simulation import simulate_cohort

SEED = 0x43454E
FEW, MANY = 2000, 16_000  # examinees: for a first look, and for a rate that is in doubt
NEAR, FAR = 0.02, 0.07  # from half: a first rate that is clearly good, or clearly not
GOOD_ENOUGH = 0.035  # from half; within 45 to 55%, with room for the error of simulation
SIZES = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
OFFSETS = [sign * size for size in SIZES for sign in (1, -1)]
ROUNDS = 2  # over the cutscores, since the items for one are sometimes given at the next


def centred(design: Design) -> Design:
    """Return a prepared design with the least offsets that centre it, if it needs and has any."""
    if design.stages and design.stages.assembled and design.stages.assembled.gap:
        return design  # each offset would take the solver another minute
    return _announced(design, offsets) if any(offsets := _offsets(design)) else design


@lru_cache(maxsize=64)  # so that each session does not assemble the form, and warn, again
def _announced(design: Design, offsets: tuple[float, ...]) -> Design:
    return announce_gap(_aimed(design, offsets))


@lru_cache(maxsize=1024)
def _offsets(design: Design) -> tuple[float, ...]:
    offsets = [0.0] * len(design.cutscores)
    for _ in range(ROUNDS):
        before = list(offsets)
        for k in range(len(offsets)):
            offsets[k] = _offset(design, offsets, k)
        if offsets == before or len(offsets) == 1:
            break
    return tuple(offsets)


def _offset(design: Design, offsets: list[float], k: int) -> float:
    """Return the first offset that is good enough at cutscore k, or else the best."""
    misses = {}
    for offset in dict.fromkeys([offsets[k], *OFFSETS]):
        misses[offset] = _miss(_aimed(design, (*offsets[:k], offset, *offsets[k + 1 :])), k)
        if misses[offset] <= GOOD_ENOUGH:
            return offset
    best = min(misses, key=misses.__getitem__)
    return best if misses[best] < min(misses[offsets[k]] - NEAR / 2, FAR) else offsets[k]


def _miss(design: Design, k: int) -> float:
    """Return how far from half the pass rate is at cutscore k."""
    for n in (FEW, MANY):
        sat = simulate_cohort(design, SEED, 0, np.full(n, design.cutscores[k]))
        miss = abs(float((sat.category > k).mean()) - 0.5)
        if not NEAR < miss < FAR:
            break
    return miss


def _aimed(design: Design, offsets: tuple[float, ...]) -> Design:
    pairs = list(zip(design.cutscores, offsets, strict=True))
    selection = design.settings()["selection"] | {"offsets": pairs}
    return solved(design.revised(selection=selection)) if any(offsets) else design
