"""The checks on each session: preknowledge, response times and person fit.

Times follow van der Linden's lognormal model, ln t ~ N(β − τ, 1/α²), under which their statistics
are normal. Those of the answers are not, so their limits come from simulated answers.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.monitoring.exam import Exam, Peaks, SessionBlock, log_likelihoods
from cutscore_schemas.arrays import Floats, Ints

FEWEST_TIMES = 20  # of an item, for it to have a usual time
FEWEST_TIMED_ANSWERS = 5  # of a session, for it to have a speed
FEWEST_TIMED_SESSIONS = 100
TIME_MODEL_PASSES = 4
LEAST_SD = 0.05  # of log time; people vary far more, so below this a program set the pace

FLAGGED_SHARE = 0.01  # of ordinary sessions, shared equally between the checks that can be made
FEWEST_FOR_FIT = 5  # scored answers

# Each check's flag, its statistic's column, and the sign of that which is suspect.
CHECKS = {
    "preknowledge": ("preknowledge", 1),
    "too quick": ("speed", 1),
    "uneven times": ("time_fit", 1),
    "misfit": ("person_fit", -1),
}
_SIGNS = np.array([sign for _, sign in CHECKS.values()])


class TimeFit(NamedTuple):
    """How fast each session was, and how evenly."""

    speed: Floats  # τ̂; NaN with too few times
    chi_square: Floats  # Σα²(ln t − β + τ̂)², on one degree fewer than there are times
    answers: Ints  # that have a time

    @property
    def z(self) -> Floats:
        """The χ² as a normal deviate (Wilson and Hilferty), so that lengths can be compared."""
        degrees = np.maximum(self.answers - 1, 1)
        spread = 2 / (9 * degrees)
        return np.asarray((np.cbrt(self.chi_square / degrees) - 1 + spread) / np.sqrt(spread))


class TimeModel(NamedTuple):
    """The fitted model of response times, with what is usual among these sessions."""

    intensity: Floats  # [item]: β, in log seconds; NaN with too few times
    precision: Floats  # [item]: α²
    median_speed: float = 0.0  # of those who had no extra time
    observed_sd: float = 1.0  # of their τ̂, from its quartiles so that a few racers do not widen it
    speed_sd: float = 0.0  # of their τ
    residual_sd: float = 0.0  # 1/α, over all items
    median_fit: float = 0.0  # of the sessions' z
    fit_sd: float = 1.0  # wider than the model says, since real people differ in steadiness

    def fit(self, items: Ints, log_seconds: Floats) -> TimeFit:
        """Estimate the speed of each row of times, and how well one speed explains them."""
        gaps = self.intensity[items] - log_seconds
        is_timed = ~np.isnan(gaps)
        gaps, weights = np.where(is_timed, gaps, 0), is_timed * self.precision[items]
        count = is_timed.sum(axis=1)
        total = np.where(count >= FEWEST_TIMED_ANSWERS, weights.sum(axis=1), np.nan)
        speed = (weights * gaps).sum(axis=1) / total
        return TimeFit(speed, (weights * (gaps - speed[:, None]) ** 2).sum(axis=1), count)


def fit_times(exam: Exam, blocks: Iterable[SessionBlock]) -> TimeModel | None:
    """Fit the model by turns on items and people, or return None if too few answers have times.

    Each person has a speed of their own, so extra time moves no item's parameters. It would move
    the usual speed, so those who had it are left out of that.
    """
    size = len(exam.ids)
    model = TimeModel(np.zeros(size), np.ones(size))
    for done in range(TIME_MODEL_PASSES):
        sums, speeds, fits = np.zeros((4, size)), list[float](), list[float]()
        for block in blocks:
            items, log_seconds = exam.item[block.rows], block.log_seconds.astype(float)
            fit = model.fit(items, log_seconds)
            own = log_seconds + (fit.speed if done else 0 * fit.speed)[:, None]
            sessions, places = np.nonzero(~np.isnan(own))
            own, items = own[sessions, places], items[sessions, places]
            terms = None, own, own**2, 1 / fit.answers[sessions]
            sums += [np.bincount(items, term, size) for term in terms]
            speeds += fit.speed[~block.has_extra_time & ~np.isnan(fit.speed)].tolist()
            fits += fit.z[~np.isnan(fit.speed)].tolist()
        if len(speeds) < FEWEST_TIMED_SESSIONS or sums[0].max() < FEWEST_TIMES:
            return None
        count, total, squares, spent = np.where(sums[0] >= FEWEST_TIMES, sums, np.nan)
        # A degree of freedom goes to the item's mean, and a share of one to each person's speed.
        scatter, degrees = squares - total**2 / count, count - 1 - spent
        pooled = max(np.nansum(scatter) / np.nansum(degrees), LEAST_SD**2)
        variance = (scatter + FEWEST_TIMES * pooled) / (degrees + FEWEST_TIMES)
        model = TimeModel(total / count, np.nan_to_num(1 / variance))
    median, sd = _median_and_sd(speeds, 0.5)
    median_fit, fit_sd = _median_and_sd(fits, 0.3)  # a leak can make a third of the sessions uneven
    speed_sd = sqrt(max(sd**2 - pooled * np.nansum(spent) / np.nansum(count), 0))
    usual = median, sd, speed_sd, sqrt(pooled), median_fit, max(fit_sd, 1)
    return TimeModel(model.intensity, model.precision, *usual) if pooled > LEAST_SD**2 else None


def _median_and_sd(values: list[float], middle: float) -> tuple[float, float]:
    """Return the median, and an SD from the `middle` share alone to keep outliers out."""
    low, median, high = np.quantile(values, [0.5 - middle / 2, 0.5, 0.5 + middle / 2]).tolist()
    return median, max((high - low) / 2 / NormalDist().inv_cdf(0.5 + middle / 2), 0.002)


def person_fit(exam: Exam, rows: NDArray[np.int32], log_likelihood: Floats) -> Floats:
    """Return Snijders' lz* at the ML estimate, with partial credit as Sinharay extends it.

    lz* = Σ(w − Ew) / √(ΣVar w − (ΣCov(w, r))² / ΣVar r), where w = ln P and r = P′/P of the score.
    """
    peaks = Peaks(exam, log_likelihood)
    table = exam.fit_moments
    cells = rows.T[:, :, None] * np.int64(table.shape[1]) + peaks.nodes
    near = table.reshape(-1, table.shape[2]).take(cells, axis=0).sum(axis=0, dtype=float)
    excess, variance, covariance, information = np.einsum("snm,sn->ms", near, peaks.weights)
    left = variance - covariance**2 / np.maximum(information, 1e-12)
    is_enough = (exam.is_scored[rows].sum(axis=1) >= FEWEST_FOR_FIT) & (left > 1e-6)
    return np.asarray(excess / np.sqrt(np.where(is_enough, left, np.nan)))


def preknowledge(exam: Exam, rows: NDArray[np.int32], secure: Floats) -> Floats:
    """Return Sinharay's signed likelihood ratio: sign(θ̂c − θ̂s)·√(2(ℓ̂c + ℓ̂s − ℓ̂)).

    `rows` are the compromised answers and `secure` is ℓ of the rest. Without both, it is NaN.
    """
    compromised = log_likelihoods(exam, rows)
    c, s, both = (Peaks(exam, part) for part in (compromised, secure, compromised + secure))
    ratio = np.sign(c.theta - s.theta) * np.sqrt(2 * (c.height + s.height - both.height).clip(0))
    return np.where(compromised.any(axis=1) & secure.any(axis=1), ratio, np.nan)


def timing(exam: Exam, block: SessionBlock, times: TimeModel | None) -> tuple[Floats, Floats]:
    """Return each session's speed and the fit of its times, as normal deviates.

    Times are taken as they are. Extra time makes nobody quicker, and the fit of times allows for
    each person's own speed, so neither check can flag a candidate for an accommodation.
    """
    if times is None:
        return np.full(len(block.rows), np.nan), np.full(len(block.rows), np.nan)
    fit = times.fit(exam.item[block.rows], block.log_seconds.astype(float))
    speed = (fit.speed - times.median_speed) / times.observed_sd
    return speed, (fit.z - times.median_fit) / times.fit_sd


def session_limits(gains: Floats, fits: Floats, has_times: bool) -> Floats:
    """Return each check's limit, or NaN if it is not made.

    `gains` and `fits` are the preknowledge and the person fit of ordinary sessions. The fits are of
    simulated tests, too few to count a tail in, so it comes from their skew (Cornish and Fisher).
    """
    fits = fits[~np.isnan(fits)]
    has_fit = len(fits) > 1 and fits.std() > 0
    is_made = np.array([not np.isnan(gains).all(), has_times, has_times, has_fit])
    level = 1 - FLAGGED_SHARE / max(is_made.sum(), 1)
    limits = np.full(len(CHECKS), z := NormalDist().inv_cdf(level))
    if is_made[0]:
        limits[0] = np.quantile(np.nan_to_num(gains), level, method="higher")
    if has_fit:
        skew = np.mean(((fits - fits.mean()) / fits.std()) ** 3)
        limits[-1] = fits.std() * (z - skew * (z**2 - 1) / 6) - fits.mean()
    # Where a check applies to very few, its share must not be spent on ordinary values.
    return np.asarray(np.where(is_made, np.maximum(limits, 1.645), np.nan) * _SIGNS)


def past_limits(values: Floats, limits: Floats) -> Floats:
    """Return how far each statistic is past its limit, on its suspect side."""
    return np.asarray((values - limits) * _SIGNS)


def flags(excess: Floats) -> Sequence[str]:
    """Name the checks that each session fails, given `past_limits`."""
    return ["; ".join(compress(CHECKS, fails)) for fails in (excess > 0).tolist()]
