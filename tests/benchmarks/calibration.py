"""Calibration beside mirt's, its recovery of known parameters, and a million examinees."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mirt
import numpy as np
import pyarrow
from pyarrow import csv

import cutscore
from tests.benchmarks.harness import Row, command_cost, cpu_seconds
from tests.forms import answers, errors, linked_forms, true_bank

MODELS = ["Rasch", "2PL", "3PL", "GRM", "GPCM", "PCM"]
SE_METHODS = ["oakes", "crossprod", "complete_data"]  # its default first; the last takes θ as known


def run():
    yield from beside_mirt()
    yield from recovery()
    yield from a_million()


def beside_mirt():
    """Both have the answers in memory. mirt fits one population to all, which is less work.

    Its usual 21 nodes are too few for a long test, and flatten its slopes, so it also gets 61.
    """
    random = np.random.default_rng(1)
    for case, size, people, common, means in [
        ("One form of 100 items, 2,400 people", 100, 2400, 0, [0]),
        ("Four forms of 130 items, 20,000 people", 400, 5000, 40, [-0.5, -0.2, 0.2, 0.5]),
    ]:
        bank = true_bank(random, ["2PL"], size)
        forms = linked_forms(random, bank, people, common, means)
        absent = np.full(people, -1)
        matrix = np.hstack([[form.get(item, absent) for item in bank.ids] for form in forms]).T
        calibrate = partial(cutscore.calibrate, forms if common else matrix)
        repeats, slopes = 1 if common else 5, calibrate().bank.a
        ours = cpu_seconds(calibrate, 5)
        for nodes in (21, 61):
            fit = partial(mirt.fit_mirt, matrix, "2PL", accelerate="squarem", n_quadpts=nodes)
            found = fit(compute_standard_errors=False)
            assert found.converged
            gap = np.mean(found.model.parameters["discrimination"] / slopes) - 1
            theirs = {how: cpu_seconds(partial(fit, se_method=how), repeats) for how in SE_METHODS}
            ratios = ", ".join(f"{seconds / ours:.1f} × `{how}`" for how, seconds in theirs.items())
            against = (
                f"As fast as mirt on {nodes} nodes, whose slopes differ by {gap:+.1%}: {ratios}"
            )
            yield Row(f"{case}, 2PL with standard errors", f"{ours:.2f} s", against)


def recovery(runs=20):
    """Two forms of 45 items, 20 in common, each sat by 3,000 people, a logit apart."""
    for model in MODELS:
        covered, offsets = [], []
        for seed in range(runs):
            random = np.random.default_rng([seed, MODELS.index(model)])
            bank = true_bank(random, [model], 70)
            result = cutscore.calibrate(linked_forms(random, bank, 3000, 20), model)
            found = list(errors(result, bank))
            covered += [abs(error) < 1.96 * se for *_, error, se in found]
            of_b = np.array([(item, error) for item, name, error, _ in found if name == "b"])
            forms = np.digitize(of_b[:, 0], [20, 45])
            offsets.append([of_b[forms == form, 1].mean() for form in (1, 2)])
        bias, spread = np.abs(np.mean(offsets, axis=0)).max(), np.std(offsets)
        yield Row(
            f"{model}, two forms a logit apart, {runs} runs",
            f"95% intervals cover {np.mean(covered):.1%}",
            f"a form's mean b is off by {bias:.3f}, with SD {spread:.3f}",
        )


def a_million():
    random = np.random.default_rng(2)
    form = answers(random, true_bank(random, ["2PL"], 100), random.normal(size=10**6))
    with TemporaryDirectory() as name:
        file = Path(name, "answers.csv")
        csv.write_csv(pyarrow.table({"id": np.arange(10**6), **form}), file)
        cost = command_cost("calibrate", file, "--out", Path(name, "bank.csv"))
    yield Row("A million people, 100 items, from CSV", f"{cost.wall_s:.0f} s", "", cost.peak_mib)
