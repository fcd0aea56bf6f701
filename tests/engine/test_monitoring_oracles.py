"""Monitoring's statistics against those of aberrance, irtQ and cacIRT."""

import json

import numpy as np
import pytest
from scipy.stats import norm

from cutscore.calibration.em import Calibrator
from cutscore.calibration.items import ItemModel
from cutscore.calibration.people import People
from cutscore.irt import models
from cutscore.monitoring import session_checks
from cutscore.monitoring.exam import Exam, Peaks, log_likelihoods, posteriors
from cutscore.monitoring.fairness import residual_dif
from cutscore.monitoring.figures import agreement
from cutscore.monitoring.session_checks import TimeModel
from tests.designs import inline_bank, make_design


@pytest.fixture
def oracle(external_data):
    """Returns a file's contents, the exam of its items, and its answers as rows."""

    def read(name):
        found = json.loads((external_data / "monitoring" / f"{name}.json").read_text())
        bank = inline_bank(*({key: item[key] for key in "abc"} for item in found["items"]))
        exam = Exam([make_design(bank=bank)])
        return found, exam, exam.first_rows[0] + np.array(found.get("scores", 0))

    return read


def column(rows, name):
    return np.array([row[name] for row in rows])


def calibrated(item_model, scores, nodes, log_prior):
    """Fit five right/wrong items, to people who each have a prior."""
    given = np.repeat(scores.T, 2, axis=0) == np.tile([0, 1], 5)[:, None]
    people = People.of(np.arange(10), given, log_prior.T)
    return Calibrator([1] * 5, [people], nodes).fit(dict.fromkeys(range(5), item_model))


def test_person_fit_is_snijders_statistic(oracle):
    found, exam, rows = oracle("aberrance")
    likelihood = log_likelihoods(exam, rows)
    thetas = column(found["persons"], "theta")
    assert Peaks(exam, likelihood).theta == pytest.approx(thetas, abs=1e-3)
    fit = session_checks.person_fit(exam, rows, likelihood)
    assert fit == pytest.approx(column(found["person_fit"], "L_S_TS"), abs=1e-3)


def test_preknowledge_is_sinharays_statistic(oracle):
    found, exam, rows = oracle("aberrance")
    secure = log_likelihoods(exam, rows[:, 10:])
    gain = session_checks.preknowledge(exam, rows[:, :10], secure)
    assert gain == pytest.approx(column(found["preknowledge"], "L_S"), abs=1e-3)


def test_speed_and_time_fit_are_van_der_lindens(oracle):
    found, *_ = oracle("aberrance")
    model = TimeModel(column(found["items"], "beta"), column(found["items"], "alpha") ** 2)
    fit = model.fit(np.arange(30), np.array(found["log_times"]))
    assert fit.speed == pytest.approx(column(found["persons"], "tau"), abs=1e-6)
    assert fit.chi_square == pytest.approx(column(found["person_fit"], "L_T"), abs=1e-6)


def test_with_abilities_known_calibration_is_maximum_likelihood(oracle):
    found, *_ = oracle("irtq_est_item")
    scores, known = np.array(found["scores"])[:, :5], np.where(np.eye(600), 0, -1e3)
    ours = calibrated(ItemModel("logistic", 1), scores, np.array(found["theta"]), known)
    for item, value, se in zip(ours.values(), found["estimates"], found["se"], strict=True):
        assert (item.slope, *item.b) == pytest.approx((value["par.1"], value["par.2"]), abs=1e-3)
        assert (item.slope_se, *item.b_se) == pytest.approx((se["par.1"], se["par.2"]), abs=1e-3)


def test_calibration_agrees_with_fixed_item_calibration(oracle):
    """irtQ fits its histogram of θ to the end, and to all items, so it is not quite ours."""
    found, exam, rows = oracle("irtq_fipc")
    scored = posteriors(exam, log_likelihoods(exam, rows[:, :25]))
    item_model = ItemModel("logistic", 1, guessing=4 / 19)  # Beta(5, 16)
    ours = calibrated(item_model, np.array(found["scores"])[:, 25:], exam.nodes, np.log(scored))
    for item, theirs in zip(ours.values(), found["estimates"], strict=True):
        gaps = np.array([item.slope, *item.b, item.c]) - [theirs[f"par.{k}"] for k in (1, 2, 3)]
        assert np.abs(gaps).max() < 0.02
    assert scored.mean(axis=0) @ exam.nodes == pytest.approx(found["population"][0]["mu"], abs=0.02)


def test_dif_is_the_residual_statistic(oracle):
    found, exam, _ = oracle("irtq_rdif")
    p = models.probabilities(exam.latest.bank, found["theta"])[:, 1].T
    terms = np.array([np.ones_like(p), found["scores"] - p, p * (1 - p)])
    is_focal = np.array(found["group"]) == 1
    rdif, z = residual_dif(terms[:, is_focal].sum(axis=1), terms[:, ~is_focal].sum(axis=1))
    assert rdif == pytest.approx(column(found["rdif"], "rdifr"), abs=1e-4)
    assert z == pytest.approx(column(found["rdif"], "z.rdifr"), abs=1e-4)


def test_accuracy_and_consistency_are_rudners(oracle):
    found, exam, _ = oracle("cacirt")
    nodes, cutscore = np.array(found["nodes"]), found["theta_cut"]
    errors = models.information(exam.latest.bank, nodes).sum(axis=0) ** -0.5
    below = norm.cdf(cutscore, nodes, errors)
    each = agreement(np.column_stack([below, 1 - below]), (nodes >= cutscore).astype(int))
    theirs = found["rudner"][0]["Accuracy"], found["rudner"][0]["Consistency"]
    assert np.average(each, axis=1, weights=found["weights"]) == pytest.approx(theirs, abs=1e-8)
