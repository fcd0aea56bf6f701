"""Tell whether two banks share a scale, from the items that they have in common.

A botched linking moves all the items together: it shifts the scale, or stretches it. Drift moves
some of them, perhaps all one way, and leaves the rest. So the scale is taken from the line that
most items follow, and items far from that line have no say in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutscore.irt import models
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank

TOLERANCE = 0.05  # of θ; a smaller shift counts as none
FEWEST_COMMON, FEWEST_FOR_STRETCH = 3, 10
CRITICAL_Z = 2.5
BISQUARE = 2.5  # robust SDs from the line, past which an item has no weight
INEFFICIENCY = 1.4  # the standard error of that fit, over the error of least squares
LEAST_SD = 0.002  # of the moves about the line; what rounding the parameters gives
ROUNDING = 0.005  # of θ; an item that has moved by less has the same difficulty
RECALIBRATED = 0.25  # how far a typical item may move; unrelated items are about 1 apart
LEAST_CORRELATION = 0.8  # between two calibrations of the same items
STEPS = 20
USUAL_THETAS = (-1.0, 0.0, 1.0)
_AROUND = np.linspace(-4, 4, 81)  # an item's difficulty


@dataclass(frozen=True)
class Link:
    """How the scale of a later bank lies against that of an earlier one.

    A person at θ on the earlier scale is at θ + shift + stretch · (θ − centre) on the later.
    """

    moves: dict[str, float]  # by how much each common item has become harder
    steepness: float = 1.0  # how many times as steep a typical one has become
    shift: float = 0.0
    stretch: float = 0.0
    centre: float = 0.0
    shift_se: float = 0.0
    stretch_se: float = 0.0

    @property
    def is_known(self) -> bool:
        """Whether there are enough common items to tell. If not, the scale is taken as shared."""
        return len(self.moves) >= FEWEST_COMMON

    def shift_at(self, theta: float) -> float:
        return self.shift + self.stretch * (theta - self.centre)

    def margin_at(self, theta: float) -> float:
        """Return the greatest shift at θ that ordinary recalibration explains."""
        se = np.hypot(self.shift_se, self.stretch_se * (theta - self.centre))
        return TOLERANCE + CRITICAL_Z * float(se)

    def is_shared(self, cutscores: Sequence[float] = ()) -> bool:
        """Tell whether θ means the same in both banks: at the cutscores, or else from −1 to 1."""
        return all(abs(self.shift_at(at)) <= self.margin_at(at) for at in cutscores or USUAL_THETAS)


def link_between(earlier: Bank, later: Bank) -> Link:
    """Find how the scale has moved, from the items with the same id and top score in both banks."""
    common, before, after = _difficulties(earlier, later)
    link = Link(dict(zip(common, (after - before).tolist(), strict=True)))
    if not link.is_known:
        return link
    old, new = (b.D * b.a * (b.u - b.c) for b in (earlier.only(common), later.only(common)))
    return _fitted(replace(link, steepness=float(np.median(new / old))), before, after)


def are_one_bank(first: Bank, second: Bank) -> bool:
    """Tell whether the ids that two banks share name the same items, recalibrated or not.

    Ids alone cannot say, since unrelated banks may both number their items from 1. Nor can like
    difficulties, if there are few, or if both banks are numbered in order of difficulty.
    """
    common, before, after = _difficulties(first, second)
    moves = after - before
    if common and np.median(np.abs(moves)) < ROUNDING:
        return True
    is_ordered = all((np.diff(b) >= 0).all() or (np.diff(b) <= 0).all() for b in (before, after))
    if len(common) < FEWEST_FOR_STRETCH or is_ordered:
        return False
    is_alike = np.cov(before, after, ddof=0)[0, 1] > LEAST_CORRELATION * before.std() * after.std()
    return bool(is_alike and np.median(np.abs(moves - np.median(moves))) < RECALIBRATED)


def _difficulties(earlier: Bank, later: Bank) -> tuple[list[str], Floats, Floats]:
    """Return the common items, and how hard they are in each bank."""
    tops = dict(zip(later.ids, later.top_scores, strict=True))
    pairs = zip(earlier.ids, earlier.top_scores, strict=True)
    if not (common := [item for item, top in pairs if tops.get(item) == top]):
        return [], np.empty(0), np.empty(0)
    old, new = earlier.only(common), later.only(common)
    # Not b, which means another thing once c or the model changes, and is less well estimated.
    halfway = old.top_scores * (old.c + old.u) / 2
    return common, _theta_of_score(old, halfway), _theta_of_score(new, halfway)


def _theta_of_score(bank: Bank, scores: Floats) -> Floats:
    """Return the θ at which each item's expected score is the one given."""
    difficulty = np.nanmean(bank.b, axis=1)
    p = models.probabilities(replace(bank, b=bank.b - difficulty[:, None]), _AROUND)
    expected = np.arange(p.shape[1]) @ p
    found = [np.interp(s, curve, _AROUND) for s, curve in zip(scores, expected, strict=True)]
    return np.asarray(difficulty + found)


def _fitted(link: Link, before: Floats, after: Floats) -> Link:
    """Fit the moves with a line if its slope is clear, and otherwise with a constant."""
    # Against the mean of the two, since an error in either alone would look like a stretch.
    moves, middle = after - before, (before + after) / 2
    x = middle - np.median(middle)
    level, slope, sd = _robust_line(x, moves, _median_slope(x, moves))
    slope_se = INEFFICIENCY * sd / max(float(np.sqrt(x @ x)), 1e-9)
    if len(x) < FEWEST_FOR_STRETCH or not CRITICAL_Z * slope_se < abs(slope) < 2:
        (level, slope, sd), slope_se = _robust_line(0 * x, moves, 0.0), 0.0
    return replace(
        link,
        shift=level,
        stretch=slope / (1 - slope / 2),
        centre=float(np.median(middle)) - level / 2,
        shift_se=INEFFICIENCY * sd / len(x) ** 0.5,
        stretch_se=slope_se,
    )


def _median_slope(x: Floats, y: Floats) -> float:
    """Return the median slope between each point and the one that is half the points further on."""
    order, half = np.argsort(x), len(x) // 2
    low, high = order[:half], order[-half:]
    return float(np.median((y[high] - y[low]) / np.maximum(x[high] - x[low], 1e-9)))


def _robust_line(x: Floats, y: Floats, slope: float) -> tuple[float, float, float]:
    """Return the level at 0, the slope and the SD of Tukey's bisquare fit, from a first slope."""
    level, terms = float(np.median(y - slope * x)), np.column_stack([np.ones(len(x)), x])
    for _ in range(STEPS):
        residuals = y - level - slope * x
        # The median absolute residual, with Rousseeuw and Leroy's factor for small samples.
        sd = max(1.4826 * (1 + 5 / len(x)) * float(np.median(np.abs(residuals))), LEAST_SD)
        roots = (1 - (residuals / (BISQUARE * sd)) ** 2).clip(0)
        level, slope = np.linalg.lstsq(terms * roots[:, None], y * roots, rcond=None)[0].tolist()
    return level, slope, sd
