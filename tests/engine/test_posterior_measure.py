"""Accuracy from posterior probabilities, against plain counting."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import cutscore
from tests.designs import ACI, SPRT
from tests.studies import make_study

POSTERIOR = ["posterior"]


def summary(study):
    return cutscore.simulate(study).summary[0]


def agree(row, column, counted, counted_column=None):
    other = counted_column or column
    chance = 3.5 * np.hypot(row[f"{column}_se"], counted[f"{other}_se"])
    return row[column] == approx(counted[other], abs=chance)


@pytest.mark.parametrize(
    ("design", "who"),
    [
        ({}, {"mean": 0.4, "sd": 1.3, "n": 40_000}),
        ({"cutscores": [-0.6, 0.5], "estimation": {"range": [-2.5, 2.5]}}, {"n": 40_000}),
        ({}, {"thetas": [-5.0] + [-1.0, 0.3, 0.5, 0.505, 2.0] * 4, "n": 2000}),
    ],
    ids=["normal", "two cutscores", "listed"],
)
def test_it_agrees_with_counting_and_is_more_precise(design, who):
    counted = summary(make_study(design, examinees=who))
    expected = summary(make_study(design, examinees=who, measures=POSTERIOR))
    for column in ("pcc", "false_pass", "false_fail"):
        assert agree(expected, column, counted)
        assert expected[f"{column}_se"] < 0.8 * counted[f"{column}_se"]


@pytest.mark.parametrize(
    ("theta", "error"),
    [(-3.5, "false_pass"), (-1.8, "false_pass"), (-1.5, "false_fail"), (-1.2, "false_fail")],
)
def test_the_rate_at_a_theta_is_that_of_examinees_who_all_have_it(theta, error):
    design = {"cutscores": [-1.5], "stopping": ACI}  # passes lucky guessers, however weak
    population = make_study(design, examinees={"n": 20_000}, measures=POSTERIOR)
    weighted = summary(replace(population, error_thetas=(theta,)))
    counted = summary(make_study(design, examinees={"thetas": [theta], "n": 10_000}))
    assert counted[error] > 0.02
    assert agree(weighted, f"{error}_at_{theta}", counted, error)


def test_its_standard_errors_are_the_spread_over_seeds():
    study = replace(make_study(examinees={"n": 1000}, measures=POSTERIOR), error_thetas=(0.3,))
    rows = [summary(replace(study, seed=seed)) for seed in range(80)]
    for column in ("pcc", "false_pass", "false_fail", "false_pass_at_0.3"):
        values, errors = np.array([(row[column], row[f"{column}_se"]) for row in rows]).T
        assert values.std(ddof=1) == approx(errors.mean(), rel=0.25)


def test_it_narrows_the_range_of_a_match():
    def width(**more):
        grid = {"stopping": [SPRT, ACI | {"confidence": 0.8}]}
        match = [{"cell": 1, "to": 2, "between": [0.2, 1.0]}]
        study = make_study(examinees={"n": 4000}, grid=grid, match=match, **more)
        (found,) = cutscore.simulate(study).matches
        assert found["met"]
        return found["atl_high"] - found["atl_low"]

    assert width(measures=POSTERIOR) < 0.7 * width()


def test_it_is_refused_where_many_examinees_are_out_of_range():
    with pytest.raises(cutscore.CutscoreError, match=r"wider estimation.range: 18%"):
        make_study(examinees={"sd": 3}, measures=POSTERIOR)
