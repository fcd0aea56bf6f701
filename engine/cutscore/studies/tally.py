"""Reduce simulated tests to a tally of counts and sums, and compute a cell's measures from it.

Tallies merge by adding and do not grow with the number of examinees, so a study can be sharded.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from math import gcd, prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cutscore.design.design import Design
from cutscore.design.study import Examinees, Study
from cutscore.kernels.data import OTHER_ENDINGS, REASONS
from cutscore.preparation.designs import prepared
from cutscore.preparation.guessers import learnt_to_pass
from cutscore.studies.bank_use import (
    efficiency,
    overlap,
    overlap_variance,
    scored_items,
)
from cutscore.studies.blueprint import rule_tallies, set_exposure
from cutscore.studies.cohorts import SimulatedCohort, retest
from cutscore.studies.posterior import posterior_terms
from cutscore.studies.retakes import retakes
from cutscore.studies.standard import Standard, standards
from cutscore.studies.strata import Strata, means, quantiles, strata_of, window_counts, with_total
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.design.constraints import MINUTE_MS

EFFICIENCY_STEPS = 1000
MOST_PAIRED = 20_000
STANDARD_SHARE = 8  # one examinee is put at each cutscore for so many of a study's own
# A test's time is counted at the nearest of these, in minutes.
MINUTE_BINS = np.concatenate(
    [np.arange(200) / 10, np.arange(40, 200) / 2, np.arange(100, 600), np.arange(600, 3001, 10)]
)
MERGES: dict[str, Any] = {
    "paired_lengths": np.append,
    "paired_correct": np.append,
    "rule_extremes": np.maximum,
}

PERCENTILES = (5, 25, 50, 75, 95)

Estimates = dict[str, tuple[Floats, Floats]]  # by name: values, and their Monte Carlo errors
Moments = tuple[NDArray[Any], NDArray[Any], Ints]  # by stratum: sum, sum of squares, count


@dataclass(frozen=True)
class Tally:
    """Counts and sums over some of a cell's examinees.

    A study on a queue stores these by field name, and must be able to resume from them.
    """

    lengths: Ints  # [stratum, items given]
    categories: Ints  # [stratum, true, assigned]; the last column is for no category
    windows: Ints  # as `window_counts` gives them
    reasons: Ints  # [stratum, reason]
    exposure: Ints  # [stratum, item]
    sums: Floats  # [stratum, (θ, error, error², error⁴, SE, SE²)]
    overlap_variance: Floats  # [overall and each stratum]; zero except from the first cohort
    efficiency: Ints  # [stratum, thousandths]; no columns unless asked for
    consistent: Ints  # [stratum, whether a retest agreed]; likewise
    expected: Floats  # [stratum, (sum, sum of squares), posterior measure]; likewise
    minutes: Ints  # [stratum, bin]; no columns unless answers take time
    minute_sums: Floats  # [stratum, (sum, sum of squares)]; likewise
    # [stratum, (ever passed, did so wrongly, retakes, refused)]; no columns without retakes
    retakes: Ints
    learnt_to_pass: Floats  # one value, which is zero except from the first cohort
    standards: Floats  # [cutscore, field of `Standard`]; likewise
    rule_sums: Floats  # this and the next are as `rule_tallies` gives them
    rule_extremes: Floats
    set_exposure: Ints  # [set]
    held_open: Ints  # the tests that went on for a blueprint's sake, and the items that this added
    # One value for each examinee of `paired_sample`, for the errors of differences between cells.
    paired_lengths: NDArray[np.int16]
    paired_correct: NDArray[np.bool_ | np.float32]

    def __add__(self, later: Self) -> Self:
        theirs = vars(later)
        merged = {k: MERGES.get(k, np.add)(mine, theirs[k]) for k, mine in vars(self).items()}
        return type(self)(**merged)


def paired_sample(examinees: Examinees) -> range:
    """Choose whose results are kept, for the errors of differences between cells.

    That is everyone or, in a large study, evenly spaced examinees that take in every fixed θ.
    """
    cycle = 1 if examinees.thetas is None else len(examinees.thetas)
    stride = next(s for s in count(-(-examinees.n // MOST_PAIRED)) if gcd(s, cycle) == 1)
    return range(0, examinees.n, stride)


def tally(study: Study, design: Design, cohort: SimulatedCohort) -> Tally:
    """Reduce a cohort's results to counts and sums."""
    results, stratum, strata = cohort.results, cohort.stratum, strata_of(study.examinees)

    def histogram(values: NDArray[Any], *shape: int) -> Ints:
        size = prod(shape)
        counts = np.bincount(stratum * size + values, minlength=len(strata) * size)
        return counts.reshape(len(strata), *shape)

    levels = len(design.cutscores) + 1
    assigned = np.where(results.category < 0, levels, results.category)
    error = results.theta - cohort.true_theta
    squared = error * error
    terms = cohort.true_theta, error, squared, squared * squared, results.se, results.se**2
    exposure = np.zeros((len(strata), len(design.item_ids)), np.int64)
    exposure[: len(results.exposure)] = results.exposure  # the top strata may be empty
    efficiencies = consistent = np.zeros((len(strata), 0), np.int64)
    if "efficiency" in study.measures:
        shares = efficiency(design, cohort.true_theta, results.items)
        steps = np.rint(shares * EFFICIENCY_STEPS).astype(np.int64)
        efficiencies = histogram(steps, EFFICIENCY_STEPS + 1)
    if "consistency" in study.measures:
        again = retest(study, design, cohort).category
        consistent = histogram((again == results.category) & (again >= 0), 2)
    expected, correct = np.zeros((len(strata), 2, 0)), assigned == cohort.true_category
    if "posterior" in study.measures:
        chances = posterior_terms(study, design, cohort)
        members = (stratum == np.arange(len(strata))[:, None]).astype(float)
        expected = np.stack([members @ chances, members @ chances**2], axis=1)
        correct = chances[:, 0].astype(np.float32)
    minutes, minute_sums = np.zeros((len(strata), 0), np.int64), np.zeros((len(strata), 0))
    if cohort.behaviour.seconds is not None:
        taken = results.time_ms / MINUTE_MS
        bins = np.searchsorted((MINUTE_BINS[1:] + MINUTE_BINS[:-1]) / 2, taken)
        minutes = histogram(bins, len(MINUTE_BINS))
        minute_sums = np.column_stack([np.bincount(stratum, taken**k, len(strata)) for k in (1, 2)])
    retaken = np.zeros((len(strata), 0), np.int64)
    if study.has_retakes:
        passed, asked, refused = retakes(study, design, cohort)
        figures = passed, passed & (cohort.true_category == 0), asked, refused
        retaken = np.column_stack([np.bincount(stratum, x, len(strata)) for x in figures])
    rules, sets = (np.zeros((0, 3)), np.zeros((0, 2))), np.zeros(0, np.int64)
    if design.programme and not study.is_trial:
        rules = rule_tallies(design.programme, results)
        sets = set_exposure(design.programme, results)
    variance, learnt = np.zeros(len(strata) + 1), 0.0
    found = np.zeros((0 if study.is_trial else levels - 1, len(Standard._fields)))
    if cohort.first == 0:  # these need only a sample
        variance = overlap_variance(results.items, stratum, exposure, strata, scored_items(design))
        learnt = np.nan
        if design.cutscores and not study.is_trial:
            learnt = learnt_to_pass(prepared(design), exposure.sum(axis=0), cohort.true_theta)
            found[:] = standards(design, cohort.behaviour, study.examinees.n // STANDARD_SHARE)
    stride = paired_sample(study.examinees).step
    paired = slice(-cohort.first % stride, None, stride)
    return Tally(
        lengths=histogram(results.length, design.stopping.longest + 1),
        categories=histogram(cohort.true_category * (levels + 1) + assigned, levels, levels + 1),
        windows=window_counts(design, strata, cohort.true_theta, assigned),
        reasons=histogram(results.reason, len(REASONS)),
        exposure=exposure,
        sums=np.column_stack([np.bincount(stratum, term, len(strata)) for term in terms]),
        overlap_variance=variance,
        efficiency=efficiencies,
        consistent=consistent,
        expected=expected,
        minutes=minutes,
        minute_sums=minute_sums,
        retakes=retaken.astype(np.int64),
        learnt_to_pass=np.array([learnt]),
        standards=found,
        rule_sums=rules[0],
        rule_extremes=rules[1],
        set_exposure=sets,
        held_open=np.array([np.count_nonzero(results.held_open), results.held_open.sum()]),
        paired_lengths=results.length[paired].astype(np.int16),
        paired_correct=correct[paired],
    )


@np.errstate(divide="ignore", invalid="ignore")
def measures(
    tally: Tally, strata: Strata, scored: Flags, endings: Collection[str]
) -> dict[str, NDArray[Any]]:
    """Compute a cell's measures. Each has the overall value, and then one for each stratum.

    `endings` has the keys of the other endings that any cell of the study asks for.
    """
    by_stratum = tally.lengths.sum(axis=1)
    n = with_total(by_stratum)
    estimates = _averages(tally, by_stratum, strata, endings)
    mse, mse_se = estimates["rmse"]
    estimates["rmse"] = np.sqrt(mse), mse_se / (2 * np.sqrt(mse))
    counts = with_total(tally.exposure) * scored
    highest = counts.max(axis=1) / n
    estimates["max_exposure"] = highest, np.sqrt(highest * (1 - highest) / n)
    estimates["overlap"] = overlap(counts, n), np.sqrt(tally.overlap_variance / n)
    estimates |= _length_percentiles(tally) | _efficiency(tally) | _minute_percentiles(tally)
    columns: dict[str, NDArray[Any]] = {"n": n}
    for name, (value, se) in estimates.items():
        columns[name], columns[f"{name}_se"] = value, se
    if tally.retakes.size:
        columns["retakes"], columns["retakes_refused"] = with_total(tally.retakes).T[2:]
    return columns | {"items_used": np.count_nonzero(counts, axis=1)}


def pass_rate_name(cutscore: int) -> str:
    """Name the column for the share of examinees placed above a cutscore, counted from 0."""
    return f"pass_rate_{cutscore + 1}" if cutscore else "pass_rate"


def _averages(tally: Tally, n: Ints, strata: Strata, endings: Collection[str]) -> Estimates:
    length = np.arange(tally.lengths.shape[1])
    _, error, squared, fourth, se, se_squared = tally.sums.T
    moments: dict[str, Moments] = {
        "atl": (tally.lengths @ length, tally.lengths @ length**2, n),
        **{name: (hits, hits, among) for name, (hits, among) in _shares(tally, n, endings).items()},
        "bias": (error, squared, n),
        "rmse": (squared, fourth, n),
        "sem": (se, se_squared, n),
    }
    if tally.minutes.size:
        moments["minutes"] = tally.minute_sums[:, 0], tally.minute_sums[:, 1], n
    sums, squares, counts = np.array(list(moments.values()), float).transpose(1, 2, 0)
    values, errors = means(sums, squares, counts, within=strata.are_fixed)
    return dict(zip(moments, zip(values.T, errors.T, strict=True), strict=True))


def _shares(tally: Tally, n: Ints, endings: Collection[str]) -> dict[str, tuple[Ints, Ints]]:
    """Return, for each rate, how many examinees it counts and how many it is out of."""
    placed, levels = tally.categories[:, :, :-1], tally.categories.shape[1]
    truly = tally.categories.sum(axis=2)
    too_low = np.tri(levels, k=-1, dtype=np.int64)
    classified = n if levels > 1 else 0 * n  # with no cutscore there is no PCC, rather than 0
    shares = {
        "pcc": (placed.trace(axis1=1, axis2=2), classified),
        "false_pass": ((placed * too_low.T).sum(axis=(1, 2)), truly[:, :-1].sum(axis=1)),
        "false_fail": ((placed * too_low).sum(axis=(1, 2)), truly[:, 1:].sum(axis=1)),
    }
    for cutscore in range(max(levels - 1, 1)):
        shares[pass_rate_name(cutscore)] = placed[:, :, cutscore + 1 :].sum(axis=(1, 2)), classified
    shares["forced"] = n - tally.reasons[:, REASONS.index("rule")], n
    for reason in (reason for key, reason in OTHER_ENDINGS.items() if key in endings):
        shares[f"ended_by_{REASONS[reason].replace('-', '_')}"] = tally.reasons[:, reason], n
    if tally.minutes.size:
        late = [REASONS.index(reason) for reason in ("time-limit", "closed")]
        shares["out_of_time"] = tally.reasons[:, late].sum(axis=1), n
        # Whoever runs out of time and earns no category has not passed.
        failed, among = shares["false_fail"]
        shares["false_fail"] = failed + tally.categories[:, 1:, -1].sum(axis=1), among
    if tally.retakes.size:
        shares["ever_pass_rate"] = tally.retakes[:, 0], n
        shares["ever_false_pass"] = tally.retakes[:, 1], truly[:, 0]
    if tally.consistent.size:
        shares["consistency"] = tally.consistent[:, 1], classified
    return shares


def _length_percentiles(tally: Tally) -> Estimates:
    values, errors = quantiles(tally.lengths, [p / 100 for p in PERCENTILES])
    return {f"length_p{p}": (values[:, k], errors[:, k]) for k, p in enumerate(PERCENTILES)}


def _minute_percentiles(tally: Tally) -> Estimates:
    if not tally.minutes.size:
        return {}
    bins, errors = quantiles(tally.minutes, [p / 100 for p in PERCENTILES])
    places = np.arange(len(MINUTE_BINS))
    values = np.asarray(np.interp(bins, places, MINUTE_BINS), float)
    errors = errors * np.interp(bins, places, np.gradient(MINUTE_BINS))
    return {f"minutes_p{p}": (values[:, k], errors[:, k]) for k, p in enumerate(PERCENTILES)}


def _efficiency(tally: Tally) -> Estimates:
    if not tally.efficiency.size:
        return {}
    values, errors = quantiles(tally.efficiency, [0.25, 0.5, 0.75])
    (low, median, high), (low_se, median_se, high_se) = values.T, errors.T
    # The two quartiles of a large sample correlate at 1/3.
    iqr_se = np.sqrt(low_se**2 + high_se**2 - 2 / 3 * low_se * high_se)
    return {
        "efficiency_median": (median / EFFICIENCY_STEPS, median_se / EFFICIENCY_STEPS),
        "efficiency_iqr": ((high - low) / EFFICIENCY_STEPS, iqr_se / EFFICIENCY_STEPS),
    }
