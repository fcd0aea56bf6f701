"""Priced exposure beside no cap, the lottery of item eligibility, and a-stratified selection.

Prices were tuned on none of these banks. Every test has 20 to 100 items, and stops by an interval
around the posterior mean.
"""

from functools import cache
from itertools import product
from statistics import NormalDist

import numpy as np

from cutscore import load_design, load_study, simulate
from cutscore.compiler.admission import admission_now, decode_chances, is_at_full_cap
from cutscore.compiler.lattice import nodes, quadrature
from cutscore.compiler.plan import plan_for
from cutscore.irt import models
from cutscore.pages.charts import Axis, Chart
from cutscore.preparation.designs import prepared
from cutscore.preparation.guessers import learnt_to_pass
from cutscore.simulation import simulate_cohort, standard_normal
from tests.benchmarks.harness import Row, cpu_seconds
from tests.designs import inline_bank

# Items, the SD of ln a, c, D, the cap and the cutscore.
UNEQUAL = [
    (600, 0.3, 0.2, 1.702, 0.2, 0.3),
    (500, 0.25, 0.25, 1.702, 0.15, -0.8),
    (800, 0.35, 0.0, 1.0, 0.25, 0.0),
    (1000, 0.3, 0.0, 1.0, 0.1, -0.5),
    (400, 0.4, 0.15, 1.0, 0.25, 0.7),
]
RASCH = (800, 0.0, 0.0, 1.0, 0.15, -0.5)
METHODS = {"No cap": None, "Lottery": "eligibility", "Prices": "priced"}
CONFIDENCES, USUAL = (0.5, 0.7, 0.85, 0.95, 0.99), 3
EXAMINEES = (10_000, 10_000, 10_000, 90_000, 30_000)  # most where the methods are compared
SHORTEST, LONGEST = 20, 100
STRATA = 4
SITTINGS = (2, 4, 12)  # in one, the two methods give the same tests
STRICTER = {"sprt": {"alpha": 0.035, "beta": 0.035}, "aci": {"confidence": 0.97}}


def run():
    for name, people in (("exact", None), ("calibration_n = 500", 500)):
        figures = np.array([gains(*frontiers(case, people)) for case in UNEQUAL])
        for number, found in enumerate(figures, 1):
            yield _gain_row(f"Bank {number}, {name}", *found)
        errors = np.hypot.reduce(figures[:, -3:]) / len(figures)
        yield _gain_row(f"Mean of five, {name}", *figures[:, :-3].mean(axis=0), *errors)
    length, free, lottery, priced, *_ = gains(*frontiers(RASCH, None))
    against = f"lottery {lottery:.2%}, no cap {free:.2%}"
    yield Row(f"Rasch bank, {length:.0f} items", f"{priced:.2%}", against)
    yield a_stratified_row()
    yield from sittings()
    yield from guessers()
    yield from security()
    yield from costs()


def settings(case, method, **changes):
    n, spread, c, D, cap, cutscore = case
    random = np.random.RandomState(1000 + n)
    parameters = zip(np.exp(random.normal(0, spread, n)), random.normal(0, 1.1, n), strict=True)
    return {
        "bank": inline_bank(*({"a": a, "b": b, "c": c} for a, b in parameters), D=D),
        "cutscores": [cutscore],
        "estimation": {"method": "eap"},
        "stopping": {"method": "aci", "min_items": SHORTEST, "max_items": LONGEST},
        "exposure": method and {"method": method, "max_rate": cap},
    } | changes


@cache
def frontiers(case, people):
    """Return [method, figure, confidence], with the bank calibrated on so many people.

    The figures are the ATL, the PCC and its standard error.
    """

    def figures(method, confidence, n):
        study = {
            "design": settings(case, method),
            "grid": {"stopping.confidence": [confidence]},
            "examinees": {"n": n},
            "measures": ["posterior"],
            "truth": {"calibration_n": people} if people else {},
        }
        [row] = simulate(load_study(study)).summary
        return row["atl"], row["pcc"], row["pcc_se"]

    cells = list(zip(CONFIDENCES, EXAMINEES, strict=True))
    return np.array([np.transpose([figures(m, *cell) for cell in cells]) for m in METHODS.values()])


def gains(free, lottery, priced):
    """Return the lottery's usual length, each PCC there, and the items that its best PCC takes.

    Last come the standard errors of the three PCCs.
    """
    length, best = lottery[0, USUAL], lottery[1].argmax()
    needed = np.interp(lottery[1, best], np.maximum.accumulate(priced[1]), priced[0], right=np.nan)
    accuracies, errors = (
        [np.interp(length, curve[0], curve[figure]) for curve in (free, lottery, priced)]
        for figure in (1, 2)
    )
    return length, *accuracies, needed, lottery[0, best], *errors


def _gain_row(case, length, free, lottery, priced, needed, taken, *errors):
    won = (priced - lottery) / (free - lottery)
    # As if the methods met different examinees, which overstates it.
    error = np.hypot.reduce(np.multiply(errors, [won, 1 - won, 1])) / (free - lottery)
    against = f"lottery {lottery:.2%}, no cap {free:.2%}: {won:.1%} ± {error:.1%} won back; "
    against += f"the lottery's best with {needed:.0f} items, not {taken:.0f}"
    return Row(f"{case}, {length:.0f} items", f"{priced:.2%}", against)


def a_stratified_row():
    lengths = [frontiers(case, None)[1, 0, USUAL] for case in UNEQUAL]
    found = [a_stratified(case, length) for case, length in zip(UNEQUAL, lengths, strict=True)]
    pcc, top = np.mean(found, axis=0)
    case = f"a-stratified, mean of five, {np.mean(lengths):.0f} items"
    return Row(case, f"{pcc:.2%}", f"with no cap, so that the top exposure is {top:.0%}")


def a_stratified(case, length, n=8000):
    """Return the PCC at this mean length, and the top exposure (Chang and Ying, 1999).

    Each quarter of the longest test takes, from a steeper stratum, the b nearest to the estimate.
    """
    bank, cutscore = load_design(settings(case, None)).bank, case[-1]
    grid, people = cutscore + np.arange(-3.95, 4, 0.1), np.arange(n)
    p, random = models.probabilities(bank, grid), np.random.RandomState(1)
    right = models.probabilities(bank, standard_normal(1, 0, n))[:, 1]
    posterior, steps = np.tile(np.exp(-(grid**2) / 2), (n, 1)), []
    mean = np.zeros(n)
    for stratum in np.array_split(np.argsort(bank.a), STRATA):
        b = np.tile(bank.b[stratum, 0], (n, 1))
        for _ in range(LONGEST // STRATA):
            nearest = np.abs(b - mean[:, None]).argmin(axis=1)
            b[people, nearest], items = np.inf, stratum[nearest]
            posterior *= p[items, (random.random_sample(n) < right[items, people]).astype(int)]
            posterior /= posterior.sum(axis=1, keepdims=True)
            mean, above = posterior @ grid, posterior @ (grid > cutscore)
            z = (mean - cutscore) / np.sqrt(posterior @ grid**2 - mean**2)
            steps.append((np.abs(z), np.where(z >= 0, above, 1 - above), items))
    z, correct, items = map(np.array, zip(*steps, strict=True))
    z[: SHORTEST - 1], z[-1] = 0, np.inf
    stops = [(z > NormalDist().inv_cdf(0.5 + c / 2)).argmax(axis=0) for c in CONFIDENCES]
    curve = [(stop.mean() + 1, correct[stop, people].mean()) for stop in stops]
    given = items[np.arange(LONGEST)[:, None] <= stops[USUAL]]
    return np.interp(length, *np.transpose(curve)), np.bincount(given).max() / n


def sittings(n=12_000, batch=100):
    """Compare the two caps where a whole sitting starts before any of it ends.

    The lottery is also run with a stricter rule, to find its PCC at the length that prices take.
    """
    thetas = standard_normal(3, 0, n)

    def length_and_pcc(case, method, rule, together):
        stopping = rule | {"min_items": SHORTEST, "max_items": LONGEST}
        design = prepared(load_design(settings(case, method, stopping=stopping, estimation={})))
        lattice, given = plan_for(design).lattice, np.zeros(len(design.bank), np.int64)
        at_full_cap = 0
        regions = np.array([quadrature(lattice, low) for low in (None, case[5])])
        regions, tests = regions * np.exp(-(nodes(lattice) ** 2) / 2), []
        for first in range(0, n, batch):
            if not (under_way := first % together):
                counted, full = dict(zip(design.bank.ids, given.tolist(), strict=True)), at_full_cap
            ended, others = first - under_way, under_way + batch // 2
            admission = admission_now(design, ended, others, counted, None, full)
            at_full_cap += batch * is_at_full_cap(design, admission)
            own, chances = thetas[first : first + batch], decode_chances(design, admission).copy()
            results = simulate_cohort(
                design, 3, first, own, admission=chances, keep_likelihoods=True
            )
            given += results.given
            whole, above = regions @ np.exp(results.log_likelihood).T
            tests.append([results.length, np.where(results.category, above, whole - above) / whole])
        return np.hstack(tests)

    for (name, stricter), count in product(STRICTER.items(), SITTINGS):
        rule = {"method": name}
        priced, lottery, strict = (
            np.hstack([length_and_pcc(case, *design, n // count) for case in UNEQUAL])
            for design in (
                ("priced", rule),
                ("eligibility", rule),
                ("eligibility", rule | stricter),
            )
        )
        share = (priced[0] - lottery[0]).mean() / (strict[0] - lottery[0]).mean()
        gain = 100 * (priced[1] - lottery[1] - share * (strict[1] - lottery[1]))
        error = gain.std() / np.sqrt(len(gain))
        ours, theirs = (f"{x[0].mean():.1f} items, {x[1].mean():.2%}" for x in (priced, lottery))
        against = f"lottery {theirs}; at equal length, {gain.mean():+.3f} ± {error:.3f} points"
        yield Row(f"Sittings: {count}, {name}, mean of five", ours, against)


def guessers(repeats=6):
    """Count the learnt answers that pass a guesser, over several draws of everyone."""
    thetas = standard_normal(4, 0, 2000)

    def learnt(case, method, rule):
        stopping = {"method": rule, "min_items": SHORTEST, "max_items": LONGEST}
        design = prepared(load_design(settings(case, method, stopping=stopping, estimation={})))
        exposure = simulate_cohort(design, 4, 0, thetas).exposure[0]
        found = [learnt_to_pass(design, exposure, thetas, 2 * seed) for seed in range(repeats)]
        return f"{np.mean(found):.1f} ± {np.std(found, ddof=1) / np.sqrt(repeats):.1f}"

    for rule in STRICTER:
        lottery, priced = (
            ", ".join(learnt(case, method, rule) for case in UNEQUAL)
            for method in ("eligibility", "priced")
        )
        yield Row(f"Learnt answers to pass, {rule}, banks 1 to 5", priced, f"lottery {lottery}")


def security():
    """Compare the two caps under the default estimator, at 95%."""
    found = []
    for case in UNEQUAL:
        grid = {"exposure.method": ["eligibility", "priced"]}
        design = settings(case, "priced", estimation={})
        results = simulate(load_study({"design": design, "grid": grid, "examinees": {"n": 4000}}))
        bands = results.conditional
        is_near = (bands["theta_low"] <= case[-1]) & (case[-1] < bands["theta_high"])
        found.append([100 * bands["overlap"][is_near], 100 * results.standards["pass_rate"]])
    names = "Overlap near the cutscore, %", "Pass rate at it, %"
    for name, (lottery, priced) in zip(names, np.transpose(found, (1, 2, 0)), strict=True):
        listed = [", ".join(f"{x:.0f}" for x in figures) for figures in (priced, lottery)]
        yield Row(f"{name}, banks 1 to 5", listed[0], f"lottery {listed[1]}")


def costs():
    thetas = standard_normal(1, 0, 4000)
    for rule in ("aci", "sprt"):
        stopping = {"method": rule, "min_items": SHORTEST, "max_items": LONGEST}
        step_s, preparing_s = {}, {}
        for method in ("eligibility", "sympson-hetter", "priced"):
            design = load_design(settings(UNEQUAL[0], method, stopping=stopping, estimation={}))
            preparing_s[method] = cpu_seconds(lambda d=design: plan_for(prepared(d)), 1)
            design = prepared(design)
            items = simulate_cohort(design, 1, 0, thetas).length.sum()
            step_s[method] = cpu_seconds(lambda d=design: simulate_cohort(d, 1, 0, thetas)) / items
        against = f"{step_s['priced'] / step_s['eligibility']:.1f} × eligibility"
        yield Row(f"A step, {rule}", f"{step_s['priced'] * 1e9:.0f} ns", against)
        against = f"{preparing_s['priced'] / preparing_s['sympson-hetter']:.1f} × Sympson-Hetter"
        yield Row(f"Preparing, {rule}", f"{preparing_s['priced']:.1f} s", against)


def chart():
    """Draw the manual's chart of length against accuracy."""
    note = "The mean of five banks with unequal slopes, at confidences from 50% to 99%."
    accuracy = Axis("Classified correctly", percent=True)
    drawn = Chart("What an exposure cap costs", "Mean test length", accuracy, note, height=300)
    curves = np.mean([frontiers(case, None) for case in UNEQUAL], axis=0)
    for name, (lengths, accuracies, _) in zip(METHODS, curves, strict=True):
        drawn.line(lengths, accuracies, name).points(lengths, accuracies, name)
    return drawn
