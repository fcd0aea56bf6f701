"""Blueprints beside a shadow test, and what they cost tests that stop early and live answers.

The shadow test needs TestDesign's files, under the folder that CUTSCORE_EXTERNAL_DATA names.
"""

import json
import os
import time
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from cutscore import Session, load_design, load_study, simulate
from cutscore.irt import models
from cutscore.preparation.designs import prepared
from cutscore.simulation import simulate_cohort, standard_normal
from cutscore_workers.examples import EXAMPLES
from tests.benchmarks.harness import Row, command_cost, cpu_seconds
from tests.benchmarks.shadow import ShadowTest
from tests.blueprint_checker import published
from tests.blueprints import RANGES, attributed_items, blueprinted, simulated
from tests.designs import MAP

THETAS = (-2, -1, 0, 1, 2)
WEIGHTS = np.array([0.067, 0.242, 0.382, 0.242, 0.067])  # of N(0, 1), nearest to each
AT_EACH_THETA = int(os.environ.get("SHADOW_EXAMINEES", 40))
GROWING = {  # the rules beside ranges on two attributes, and the sets for each item
    "alone": ([], 0),
    "with a mean": ([{"mean": "words", "range": [45, 55]}], 0),
    "with an order": ([{"order": "dok"}], 0),
    "with whole sets": ([], 0.1),
    "with sets to pick from": ([{"size": [2, 4]}], 0.1),
}
SIMULATED = {"science": 200_000, "reading": 20_000}


def run():
    if folder := os.environ.get("CUTSCORE_EXTERNAL_DATA"):
        for name in SIMULATED:
            yield from beside_shadow(name, *published(Path(folder), name))
    yield from variable_length()
    yield from (growth(name, *case) for name, case in GROWING.items())
    yield from large()
    for name in ("reading", "nursing"):
        yield live(
            f"the {name} example", load_design(EXAMPLES / name / "design.toml").with_usual_prior
        )


def beside_shadow(name, settings, checker):
    design = load_design(settings)
    yield Row(f"{name}: preparing", f"{cpu_seconds(lambda: prepared(design), 1):.1f} s")
    design, thetas = prepared(design), np.repeat(THETAS, AT_EACH_THETA).astype(float)
    answers, shadow = _answers(design.bank, thetas), ShadowTest(design.bank, checker, 30)
    information = models.information(design.bank, thetas).T
    ours, theirs = (
        np.take_along_axis(information, items, 1).sum(axis=1).reshape(len(THETAS), -1).mean(axis=1)
        for items in (
            simulate_cohort(design, 1, 0, thetas, answers=answers, keep_paths=True).items,
            np.array([shadow.sit(scores) for scores in answers]),
        )
    )
    by_theta = ", ".join(f"{share:.0%}" for share in ours / theirs)
    share = f"{WEIGHTS @ ours / (WEIGHTS @ theirs):.1%} of a shadow test's"
    yield Row(f"{name}: information", share, f"{by_theta} at θ = −2 to 2")
    each_s, peer_s = through_simulate(name, settings), shadow.cpu_s / shadow.solves
    against = f"{peer_s / each_s:,.0f} × as fast as a shadow test ({peer_s * 1e3:.0f} ms)"
    yield Row(f"{name}: `cutscore simulate`", f"{each_s * 1e6:.1f} µs an item", against)
    yield live(name, design)


def through_simulate(name, settings):
    """CPU seconds an item, with start-up, preparation, the check of every rule and the report."""
    with TemporaryDirectory() as folder:
        study = Path(folder, "study.json")
        study.write_text(json.dumps({"design": settings, "examinees": {"n": SIMULATED[name]}}))
        return command_cost("simulate", study, "--out", folder).cpu_s / (30 * SIMULATED[name])


def variable_length():
    stopping = {"method": "aci", "min_items": 20, "max_items": 100}
    bank = {"items": attributed_items(600), "D": 1, "keep": ["words"]}
    design = {"bank": bank, "cutscores": [0.3], "stopping": stopping} | MAP
    grid = {"blueprint": [{}, {"rules": RANGES}]}
    results = simulate(load_study({"design": design, "grid": grid, "examinees": {"n": 20_000}}))
    free, ruled = (f"ATL {row['atl']:.1f}, PCC {row['pcc']:.2%}" for row in results.summary)
    held = f"{results.rules['held'].mean():.0%} of ranges held in every test"
    late = f"{results.summary[1]['held_open']:.2%} of tests stopped late"
    yield Row(
        "20 to 100 items, ranges on three attributes", ruled, f"{free} with none; {held}; {late}"
    )


def growth(name, rules, sets):
    """Time a step under ranges on two attributes, on a bank and on one ten times its size."""
    stopping, each_s = {"method": "aci", "min_items": 20, "max_items": 100}, []
    for size in (800, 8000):
        items = attributed_items(size, int(sets * size))
        design = prepared(blueprinted([*RANGES[:5], *rules], items, stopping=stopping)[0])
        thetas = standard_normal(1, 0, 300)
        sit = partial(simulate_cohort, design, 1, 0, thetas)
        given = sit().length.sum()
        each_s.append(cpu_seconds(sit) / given)
    against = f"{each_s[1] / each_s[0]:.1f} × on 800 items"
    return Row(f"8,000 items, ranges {name}", f"{each_s[1] * 1e6:.1f} µs an item", against)


def large():
    random, items = Random(1), attributed_items(10_000)
    for item in items:
        item["objective"] = random.randrange(200)
    pairs = (random.sample(range(10_000), 2) for _ in range(200))
    rules = [*RANGES, {"each": "objective", "count": [0, 2]}, {"mean": "words", "range": [45, 55]}]
    rules += [{"enemies": f'id %in% c("M{one}", "M{other}")'} for one, other in pairs]
    stopping = {"method": "aci", "min_items": 40, "max_items": 100}
    design, checker = blueprinted(rules, items, stopping=stopping)
    preparing_s = cpu_seconds(lambda: prepared(design), 1)
    results, tests = simulated(design, 200)
    each_s = cpu_seconds(lambda: simulated(design, 200), 1) / results.length.sum()
    broken = sum(bool(checker.broken(test)) for test in tests)
    measured = f"{each_s * 1e6:.0f} µs an item; {preparing_s:.0f} s to prepare"
    yield Row("10,000 items, 409 ranges", measured, f"{broken} of 200 tests break one")


def live(name, design):
    plain = design.revised(blueprint=None, sets=None)
    ruled_s, plain_s = _respond_seconds(prepared(design)), _respond_seconds(plain)
    against = f"{ruled_s / plain_s:.2f} × the same without its blueprint"
    return Row(f"`Session.respond`, {name}", f"{ruled_s * 1e6:.0f} µs", against)


def _respond_seconds(design):
    times = []
    for _ in range(5):
        sessions, answers = [Session(design, seed) for seed in range(20)], 0
        start, random = time.process_time(), Random(0)
        for session in sessions:
            while session.item:
                session.respond(random.random() < 0.6)
                answers += 1
        times.append((time.process_time() - start) / answers)
    return min(times)


def _answers(bank, thetas):
    """Each examinee's score on every item, so that both methods meet the same answers."""
    first, scores = models.first_rows(bank), []
    for examinee, theta in enumerate(thetas):
        chances = np.exp(models.curves(bank, theta).log_p[:, 0])
        draws = np.random.RandomState(examinee).random_sample(len(bank))
        rows = zip(first[:-1], first[1:], draws, strict=True)
        scores.append([(chances[low : high - 1].cumsum() < draw).sum() for low, high, draw in rows])
    return np.array(scores, np.int8)
