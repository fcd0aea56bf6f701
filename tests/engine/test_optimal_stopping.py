"""Boundaries on the probability of passing, and the posterior that they rest on."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import simpson
from scipy.stats import norm

from cutscore.design.study import Examinees
from cutscore.preparation.designs import prepared
from cutscore.simulation import simulate_cohort, standard_normal
from cutscore.studies.posterior import posterior
from cutscore_schemas.design.estimation import Prior
from tests.designs import ACI, SPRT, make_design, of_type
from tests.logs import decide_again
from tests.reference import Examinee
from tests.studies import simulate_log

COST, N = 300, 30_000


def optimal(false_pass_cost=COST, false_fail_cost=COST, **more):
    costs = {"false_pass_cost": false_pass_cost, "false_fail_cost": false_fail_cost}
    return {"method": "optimal", "min_items": 1, "max_items": 30, **costs, **more}


def mass_above(design, answers, cutscore, population):
    def mass(low):
        grid = np.linspace(low, 4, 4001)
        likelihood = np.exp(Examinee(design, answers).log_likelihood(grid))
        return simpson(likelihood * norm.pdf(grid, population.mean, population.sd), x=grid)

    return mass(cutscore) / mass(-4)


def outcomes(stopping, at="estimate"):
    """ATL, and the shares of false passes and of false fails."""
    design = make_design(stopping=stopping, selection={"at": at})
    sat = simulate_cohort(prepared(design), 2, 0, standard_normal(2, 0, N), keep_likelihoods=True)
    below, above = posterior(design, sat.log_likelihood, Examinees(N)).categories.T
    return sat.length.mean(), (below * sat.category).mean(), (above * (1 - sat.category)).mean()


def test_the_statistic_is_the_posterior_probability_under_the_rules_own_population():
    population = Prior(mean=0.4, sd=1.3)
    design = prepared(make_design(cutscores=[0.33], stopping=optimal(population=population)))
    events = simulate_log(design, 1, 0, 0.5)
    answers = [(design.bank.index[e.item], e.score) for e in of_type(events, "ResponseRecorded")]
    for n, estimate in enumerate(of_type(events, "EstimateUpdated"), 1):
        expected = mass_above(design, answers[:n], 0.33, population)
        assert estimate.statistics[0] == approx(expected, abs=1e-5)
        assert (estimate.lower, estimate.upper) == design.stopping.boundaries[n - 1]
        assert n == len(answers) or estimate.lower <= expected <= estimate.upper
    assert decide_again(design, events) == (0, None, "")


def test_category_probabilities_agree_with_plain_integration():
    design, population = make_design(cutscores=[-0.57, 0.5]), Prior(mean=-0.2, sd=0.9)
    thetas = np.array([-0.6, 0.1, 0.5])
    sat = simulate_cohort(prepared(design), 1, 0, thetas, keep_paths=True, keep_likelihoods=True)
    examinees = Examinees(3, population.mean, population.sd)
    for e, found in enumerate(posterior(design, sat.log_likelihood, examinees).categories):
        answers = list(zip(sat.items[e], sat.scores[e], strict=True))[: sat.length[e]]
        above = [mass_above(design, answers, c, population) for c in design.cutscores]
        assert found == approx(-np.diff([1, *above, 0]), abs=1e-5)


@pytest.mark.parametrize(
    "rival",
    [SPRT | {"delta": d} for d in (0.3, 0.5, 0.7)] + [ACI | {"confidence": c} for c in (0.8, 0.95)],
    ids=str,
)
def test_no_other_rule_has_a_lower_expected_loss(rival):
    weights = [1, COST, COST]
    assert np.dot(outcomes(optimal()), weights) < np.dot(outcomes(rival), weights)


def test_a_dearer_false_pass_buys_fewer_of_them():
    _, false_pass, false_fail = outcomes(optimal(false_pass_cost=5 * COST))
    assert 3 * false_pass < false_fail
    assert false_pass < outcomes(optimal())[1] / 2


def test_boundaries_combine_with_pretest_items_and_a_cap():
    pretest, exposure = (
        {"items": ["P1", "P2"], "count": 2},
        {"method": "sympson-hetter", "max_rate": 0.4},
    )
    design = prepared(
        make_design(stopping=optimal(min_items=5), pretest=pretest, exposure=exposure)
    )
    sat = simulate_cohort(prepared(design), 2, 0, standard_normal(2, 0, 10_000))
    assert len(design.stopping.boundaries) == 28
    assert (sat.length.min(), sat.length.max()) == (5, 30)
    assert sat.exposure[0, : len(design.bank)].max() <= 0.42 * 10_000
