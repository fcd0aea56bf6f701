"""Reduce simulated tests to a tally of counts and sums, and compute a cell's measures from it.

Tallies merge by adding and do not grow with the number of examinees, so a study can be sharded.
"""

from itertools import count
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.design.design import Design
from cutscore.design.study import Examinees, Study
from cutscore.kernels.data import OTHER_ENDINGS, REASONS, TIME_LIMIT
from cutscore.preparation.designs import prepared
from cutscore.preparation.guessers import learnt_to_pass
from cutscore.studies.bank_use import efficiency, overlap, overlap_variance, scored_items
from cutscore.studies.blueprint import rule_tallies, set_exposure
from cutscore.studies.cohorts import SimulatedCohort, retest
from cutscore.studies.posterior import posterior_terms
from cutscore.studies.retakes import retakes
from cutscore.studies.standard import standards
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
PERCENTILES = (5, 25, 50, 75, 95)
NOT_MEASURED: NDArray[Any] = np.zeros((0, 0), np.int64)

Estimates = dict[str, tuple[Floats, Floats]]  # by name: values, and their Monte Carlo errors
# For each mean: every examinee's value, and who counts towards it if not everyone.
Terms = dict[str, tuple[NDArray[Any], Flags | None]]


class Tally(NamedTuple):
    """Counts and sums over some of a cell's examinees.

    A study on a queue stores these by field name, and must be able to resume from them.
    """

    moments: dict[str, Floats]  # of each mean: [(sum, sum of squares, count), stratum]
    theta_sums: Floats  # [stratum]
    lengths: Ints  # [stratum, items given]
    exposure: Ints  # [stratum, item]
    categories: Ints  # [true, assigned]; the last column is for no category
    windows: Ints  # as `window_counts` gives them
    held_open: Ints  # the tests that went on for a blueprint's sake, and the items that this added
    # One value for each examinee of `paired_sample`, for the errors of differences between cells.
    paired: dict[str, NDArray[Any]]
    efficiency: Ints = NOT_MEASURED  # [stratum, thousandths]
    expected: Floats = NOT_MEASURED  # [stratum, (sum, sum of squares), posterior measure]
    minutes: Ints = NOT_MEASURED  # [stratum, bin]
    retakes: Ints = NOT_MEASURED  # [stratum, (asked for, refused)]
    rule_sums: Floats = NOT_MEASURED  # this and the next are as `rule_tallies` gives them
    rule_extremes: Floats = NOT_MEASURED
    set_exposure: Ints = NOT_MEASURED  # [set]
    # The rest need only a sample, and come from the first cohort alone.
    overlap_variance: Floats = NOT_MEASURED  # [overall and each stratum]
    learnt_to_pass: float = np.nan
    standards: tuple[tuple[float, ...], ...] = ()  # a `Standard` for each cutscore

    @property
    def given(self) -> Ints:
        """How many examinees were given each item."""
        return np.asarray(self.exposure.sum(axis=0))

    def slimmed(self) -> "Tally":
        """Drop the largest tables, once `measures` has read them, so that many cells fit."""
        dropped: dict[str, Any] = dict.fromkeys(("lengths", "efficiency", "minutes"), NOT_MEASURED)
        return self._replace(moments={}, exposure=self.given[None], **dropped)


def merged(earlier: Tally, later: Tally) -> Tally:
    """Join the tallies of two runs of a cell's examinees."""

    def merge(name: str, mine: Any, theirs: Any) -> Any:
        if name in ("overlap_variance", "learnt_to_pass", "standards"):
            return mine
        if isinstance(mine, dict):
            return {key: merge(name, mine[key], theirs[key]) for key in mine}
        if name == "paired":
            return np.append(mine, theirs)
        return np.maximum(mine, theirs) if name == "rule_extremes" else mine + theirs

    return Tally(*map(merge, Tally._fields, earlier, later))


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
    truth = cohort.true_theta

    def histogram(values: NDArray[Any], size: int) -> Ints:
        counts = np.bincount(stratum * size + values, minlength=len(strata) * size)
        return counts.reshape(len(strata), size)

    def total(values: NDArray[Any] | None) -> Floats:
        return np.bincount(stratum, values, len(strata)).astype(float)

    def moments(values: NDArray[Any], among: Flags | None = None) -> Floats:
        sums = total(values)
        squares = sums if values.dtype == bool else total(values * values)
        return np.array([sums, squares, everyone if among is None else total(among)])

    levels, everyone, error = len(design.cutscores) + 1, total(None), results.theta - truth
    assigned = np.where(results.category < 0, levels, results.category)
    pairs = np.bincount(cohort.true_category * (levels + 1) + assigned, None, levels * (levels + 1))
    exposure = np.zeros((len(strata), len(design.item_ids)), np.int64)
    exposure[: len(results.exposure)] = results.exposure  # the top strata may be empty
    terms: Terms = {"atl": (results.length, None), **_rates(study, design, cohort)}
    correct, others = assigned == cohort.true_category, dict[str, Any]()
    if study.has_retakes:
        passed, *counts = retakes(study, design, cohort)
        undeserving = cohort.true_category == 0
        terms["ever_pass_rate"] = passed, None
        terms["ever_false_pass"] = passed & undeserving, undeserving
        others["retakes"] = np.column_stack(list(map(total, counts))).astype(np.int64)
    if "consistency" in study.measures:
        again = retest(study, design, cohort).category
        terms["consistency"] = (again == results.category) & (again >= 0), terms["pcc"][1]
    terms |= {"bias": (error, None), "rmse": (error * error, None), "sem": (results.se, None)}
    if cohort.behaviour.seconds is not None:
        terms["minutes"] = (taken := results.time_ms / MINUTE_MS), None
        bins = np.searchsorted((MINUTE_BINS[1:] + MINUTE_BINS[:-1]) / 2, taken)
        others["minutes"] = histogram(bins, len(MINUTE_BINS))
    if "efficiency" in study.measures:
        steps = np.rint(efficiency(design, truth, results.items) * EFFICIENCY_STEPS)
        others["efficiency"] = histogram(steps.astype(np.int64), EFFICIENCY_STEPS + 1)
    if "posterior" in study.measures:
        chances = posterior_terms(study, design, cohort)
        members = (stratum == np.arange(len(strata))[:, None]).astype(float)
        others["expected"] = np.stack([members @ chances, members @ chances**2], axis=1)
        correct = chances[:, 0].astype(np.float32)
    if design.programme and not study.is_trial:
        others["rule_sums"], others["rule_extremes"] = rule_tallies(design.programme, results)
        others["set_exposure"] = set_exposure(design.programme, results)
    if cohort.first == 0:
        variance = overlap_variance(results.items, stratum, exposure, strata, scored_items(design))
        others["overlap_variance"] = variance
    if cohort.first == 0 and design.cutscores and not study.is_trial:
        others["learnt_to_pass"] = learnt_to_pass(prepared(design), exposure.sum(axis=0), truth)
        n = study.examinees.n // STANDARD_SHARE
        others["standards"] = tuple(standards(design, cohort.behaviour, n))
    stride = paired_sample(study.examinees).step
    sample = slice(-cohort.first % stride, None, stride)
    return Tally(
        moments={name: moments(*term) for name, term in terms.items()},
        theta_sums=total(truth),
        lengths=histogram(results.length, design.stopping.longest + 1),
        exposure=exposure,
        categories=pairs.reshape(levels, levels + 1),
        windows=window_counts(design, strata, truth, assigned),
        held_open=np.array([np.count_nonzero(results.held_open), results.held_open.sum()]),
        paired={"atl": results.length[sample].astype(np.int16), "pcc": correct[sample]},
        **others,
    )


def _rates(study: Study, design: Design, cohort: SimulatedCohort) -> Terms:
    """Flag whom each rate of a first attempt counts, and whom it is out of."""
    placed, true, reason = cohort.results.category, cohort.true_category, cohort.results.reason
    top, is_timed = len(design.cutscores), cohort.behaviour.seconds is not None
    classified = None if top else np.zeros(len(true), bool)  # so that there is no PCC, and not 0
    rates: Terms = {
        "pcc": (placed == true, classified),
        "false_pass": (placed > true, true < top),
        # Whoever runs out of time and earns no category has not passed.
        "false_fail": ((placed.clip(0) < true) & ((placed >= 0) | is_timed), true > 0),
        **{pass_rate_name(k): (placed > k, classified) for k in range(max(top, 1))},
        "forced": (reason != REASONS.index("rule"), None),
    }
    for key, ending in OTHER_ENDINGS.items():
        if key in study.other_endings:
            rates[f"ended_by_{REASONS[ending].replace('-', '_')}"] = reason == ending, None
    if is_timed:
        rates["out_of_time"] = (reason == TIME_LIMIT) | (reason == REASONS.index("closed")), None
    return rates


@np.errstate(divide="ignore", invalid="ignore")
def measures(tally: Tally, strata: Strata, scored: Flags) -> dict[str, NDArray[Any]]:
    """Compute a cell's measures. Each has the overall value, and then one for each stratum."""
    sums, squares, among = np.array(list(tally.moments.values())).transpose(1, 2, 0)
    values, errors = means(sums, squares, among, within=strata.are_fixed)
    estimates = dict(zip(tally.moments, zip(values.T, errors.T, strict=True), strict=True))
    mse, mse_se = estimates["rmse"]
    estimates["rmse"] = np.sqrt(mse), mse_se / (2 * np.sqrt(mse))
    n, counts = with_total(tally.lengths.sum(axis=1)), with_total(tally.exposure) * scored
    highest = counts.max(axis=1) / n
    estimates["max_exposure"] = highest, np.sqrt(highest * (1 - highest) / n)
    estimates["overlap"] = overlap(counts, n), np.sqrt(tally.overlap_variance / n)
    estimates |= _percentiles("length", tally.lengths, np.arange(tally.lengths.shape[1]))
    estimates |= _efficiency(tally.efficiency) if tally.efficiency.size else {}
    estimates |= _percentiles("minutes", tally.minutes, MINUTE_BINS) if tally.minutes.size else {}
    columns: dict[str, NDArray[Any]] = {"n": n}
    for name, (value, se) in estimates.items():
        columns[name], columns[f"{name}_se"] = value, se
    if tally.retakes.size:
        columns["retakes"], columns["retakes_refused"] = with_total(tally.retakes).T
    return columns | {"items_used": np.count_nonzero(counts, axis=1)}


def pass_rate_name(cutscore: int) -> str:
    """Name the column for the share of examinees placed above a cutscore, counted from 0."""
    return f"pass_rate_{cutscore + 1}" if cutscore else "pass_rate"


def _percentiles(name: str, histogram: Ints, bins: NDArray[Any]) -> Estimates:
    found, errors = quantiles(histogram, [p / 100 for p in PERCENTILES])
    values, widths = (np.interp(found, range(len(bins)), x) for x in (bins, np.gradient(bins)))
    pairs = zip(values.T, (errors * widths).T, strict=True)
    return {f"{name}_p{p}": pair for p, pair in zip(PERCENTILES, pairs, strict=True)}


def _efficiency(histogram: Ints) -> Estimates:
    values, errors = quantiles(histogram, [0.25, 0.5, 0.75])
    (low, median, high), (low_se, median_se, high_se) = values.T, errors.T
    # The two quartiles of a large sample correlate at 1/3.
    iqr_se = np.sqrt(low_se**2 + high_se**2 - 2 / 3 * low_se * high_se)
    return {
        "efficiency_median": (median / EFFICIENCY_STEPS, median_se / EFFICIENCY_STEPS),
        "efficiency_iqr": ((high - low) / EFFICIENCY_STEPS, iqr_se / EFFICIENCY_STEPS),
    }
