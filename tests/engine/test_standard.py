"""Half of those exactly at a cutscore pass it, unless a design asks for otherwise."""

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore.design.design import Design
from cutscore.preparation.designs import prepared
from cutscore.reports.standard import standard_headline
from cutscore.reports.study_headlines import headlines
from cutscore.simulation import Behaviour, simulate_cohort
from cutscore.studies.standard import standards
from cutscore.tuning.families import families
from cutscore.tuning.target import Target
from tests.designs import MAP, SPRT, inline_bank, make_design, varied_bank
from tests.studies import make_study

BANKS = {
    "3PL": {"recipe": {"n": 300}, "D": 1.702},
    "thin": {"recipe": {"n": 60}, "D": 1.702},
    "Rasch": {"recipe": {"n": 300, "a": {"mean": 1, "sd": 0}, "c": 0}, "D": 1},
    "polytomous": varied_bank(1, 90, ("GRM", "GPCM", "2PL")),
}
FIXED = {"method": "fixed", "max_items": 20}
OPTIMAL = {"method": "optimal", "false_pass_cost": 200, "false_fail_cost": 200, "max_items": 24}
TIED = {"method": "sprt", "max_items": 20}
SLOW = Behaviour(seconds=np.full(300, 60.0))
RULES = {
    "fixed": FIXED,
    "short": FIXED | {"max_items": 12},
    "aci": {"method": "aci", "max_items": 30},
    "precision": {"method": "precision", "se": 0.25, "max_items": 30},
    "loose": {"method": "precision", "se": 0.5, "max_items": 30},
    "sprt": SPRT,
    "glr": SPRT | {"method": "glr"},
    "custom posterior": {"method": lambda n: (0.001, 0.999), "on": "posterior", "max_items": 30},
}


def unnamed(cutscores, stopping, bank="3PL", **more):
    return cutscore.load_design(
        {"cutscores": cutscores, "bank": BANKS[bank], "stopping": stopping, **more}
    )


def reaching(design, theta, category=1, n=3000, **more):
    sat = simulate_cohort(prepared(design), 5, 0, np.full(n, theta), **more)
    return (sat.category >= category).mean()


@pytest.mark.parametrize(
    ("rule", "bank"),
    [
        *((rule, "3PL") for rule in RULES),
        *((rule, "polytomous") for rule in ("short", "precision", "loose", "sprt")),
        *((rule, "thin") for rule in ("fixed", "aci", "custom posterior")),
    ],
)
def test_half_pass_at_each_cutscore_under_every_rule(rule, bank):
    for cutscores in ([-1.5], [1.5], [-1.2, 0, 1.1]):
        design = unnamed(cutscores, RULES[rule], bank)
        for category, theta in enumerate(cutscores, 1):
            assert 0.45 < reaching(design, theta, category) < 0.55, (cutscores, theta)


@pytest.mark.parametrize(("theta", "bank"), [(-1.5, "thin"), (1.5, "3PL")])
def test_half_pass_under_optimal_boundaries_with_equal_costs(theta, bank):
    assert 0.45 < reaching(unnamed([theta], OPTIMAL, bank), theta) < 0.55


@pytest.mark.parametrize("rule", ["sprt", "glr"])
def test_half_pass_by_likelihood_ratio_where_the_bank_has_few_items(rule):
    """About 54% pass at 1.5, so it takes many examinees to show that this is within the band."""
    for theta, n in ((-1.5, 8000), (1.5, 60_000)):
        assert 0.45 < reaching(unnamed([theta], RULES[rule], "thin"), theta, n=n) < 0.55
    design = unnamed([-1.2, 0, 1.1], RULES[rule], "thin")
    for category, theta in enumerate(design.cutscores, 1):
        assert 0.45 < reaching(design, theta, category, n=20_000) < 0.55


def out_of_time(answers):
    time = {"limit_minutes": answers, "at_limit": "estimate", "min_answers": 5}
    return unnamed([-1.2], SPRT | {"min_items": 30}, time=time)


def test_half_pass_when_time_runs_out_and_the_estimate_decides():
    for answers, n in ((15, 60_000), (25, 3000)):  # 54% pass on the shorter
        assert 0.45 < reaching(out_of_time(answers), -1.2, n=n, behaviour=SLOW) < 0.55
        assert reaching(out_of_time(answers).with_usual_prior, -1.2, behaviour=SLOW) > 0.58


@pytest.mark.parametrize(
    "design",
    [
        lambda: out_of_time(10),
        lambda: unnamed([0], TIED, "Rasch", **MAP),
        lambda: unnamed([0], FIXED | {"max_items": 10}, "3PL", selection={"at": "cutscore"}),
    ],
    ids=["10 in time", "Rasch ties", "10 fixed"],
)
def test_a_test_with_few_possible_results_passes_half_or_is_warned_of(design):
    """Like items, aimed at the cutscore, put many on one total score, who pass or fail together."""
    design = design()
    rate = reaching(design, design.cutscores[0], n=8000, behaviour=SLOW)
    is_warned = standard_headline(design, standards(design, SLOW)).needs_action
    assert is_warned != (0.45 < rate < 0.55)


@pytest.mark.parametrize(
    ("cutscores", "stopping", "bank"),
    [
        ([0], TIED, "Rasch"),
        ([-0.8, 0.6], TIED | {"max_items": 30}, "Rasch"),
        ([0.3], FIXED | {"max_items": 10}, "Rasch"),
        ([0], FIXED | {"max_items": 10}, "3PL"),
    ],
)
def test_a_short_test_is_aimed_so_that_half_pass(cutscores, stopping, bank):
    design = unnamed(cutscores, stopping, bank, selection={"at": "cutscore"})
    for category, theta in enumerate(cutscores, 1):
        assert 0.45 < reaching(design, theta, category, n=10_000) < 0.55
    assert prepared(prepared(design)) == prepared(design)


@pytest.mark.parametrize(("cutscore", "length"), [(0, 20), (1.1, 20), (-0.5, 40)])
def test_an_assembled_form_is_aimed_so_that_half_pass(cutscore, length):
    design = unnamed([cutscore], FIXED | {"max_items": length}, "Rasch", stages={"form": length})
    assert prepared(design).selection.offsets
    assert 0.45 < reaching(design, cutscore, n=10_000) < 0.55


@pytest.mark.parametrize("method", ["priced", "eligibility"])
def test_a_short_test_under_a_loose_cap_is_aimed_too(method):
    design = prepared(unnamed([1.1], TIED, "Rasch", exposure={"method": method, "max_rate": 0.8}))
    thetas = np.random.default_rng(0).normal(size=20_000)
    thetas[::4] = 1.1  # among others, since a cap goes by what everyone is given
    assert 0.45 < simulate_cohort(design, 5, 0, thetas).category[::4].mean() < 0.55
    assert design.selection.offsets and prepared(design) == design


@pytest.mark.parametrize("cutscore", [-1.2, 1.1])
def test_aiming_costs_no_accuracy_for_people_on_both_sides_of_the_cutscore(cutscore):
    """Where most are on one side, a standard that leans their way only seems more accurate."""
    design = unnamed([cutscore], TIED, "Rasch")
    thetas = cutscore + np.linspace(-1.5, 1.5, 20_000)
    plain, aimed = (
        np.mean(simulate_cohort(each, 5, 0, thetas).category == (thetas >= cutscore))
        for each in (design, prepared(design))
    )
    assert prepared(design).selection.offsets and aimed > plain - 0.005


def test_only_a_new_design_that_asks_for_no_other_standard_is_centred():
    design = unnamed([0], TIED, "Rasch")
    stored = Design.from_stored(design.stored, design.bank)
    assert prepared(design).selection.offsets and reaching(stored, 0) > 0.55
    others = unnamed([0], TIED, "Rasch", **MAP), unnamed([0], TIED | {"alpha": 0.01}, "Rasch")
    for kept in (stored, design.succeeding([stored]), *others):
        assert prepared(kept) == kept


def test_a_study_simulates_the_centred_design_that_is_delivered():
    design = {"cutscores": [0], "bank": BANKS["Rasch"], "stopping": TIED, "estimation": {}}
    results = cutscore.simulate(make_study(design))
    assert results.standards["held"].all()
    assert results.study.cells[0].design == cutscore.Session(cutscore.load_design(design)).design


def test_a_bank_too_small_to_centre_is_warned_of():
    bank = inline_bank(*[{"a": 1, "b": 0}] * 6)
    design = cutscore.load_design({"cutscores": [0], "bank": bank, "stopping": {"method": "sprt"}})
    headline = standard_headline(design, standards(design))
    assert headline.needs_action and "lengthen the test" in headline.text


def test_precision_gives_enough_items_only_where_its_estimate_decides_unaided():
    def shortest(cutscores=(0,), stopping=RULES["loose"], **more):
        return unnamed(cutscores, stopping, **more).stopping.min_items

    assert shortest() == shortest(estimation={"method": "mue"}) == 20
    assert shortest([]) == shortest(**MAP) == shortest(estimation={"method": "ml"}) == 1
    assert shortest(stopping=RULES["loose"] | {"min_items": 3}) == 3
    assert shortest(stopping=RULES["loose"] | {"max_items": 12}) == 12


@pytest.mark.parametrize("stopping", [RULES["aci"], RULES["precision"], OPTIMAL], ids=str)
def test_a_guesser_does_not_pass_on_one_answer(stopping):
    session = cutscore.Session(unnamed([-1.5], stopping), 0)
    session.respond(1)
    assert session.outcome is None


@pytest.mark.parametrize("asked", [{"method": "map"}, {"method": "eap"}, {"prior": {"sd": 1}}])
def test_a_design_that_asks_for_a_prior_keeps_it(asked):
    assert reaching(unnamed([-1.2], FIXED, estimation=asked), -1.2) > 0.58
    assert unnamed([-1.2], OPTIMAL, estimation=asked).stopping.population is None


def test_a_design_whose_estimate_decides_nothing_is_as_it_was():
    for cutscores, stopping in (([-1.2], SPRT), ([], FIXED)):
        assert unnamed(cutscores, stopping) == unnamed(cutscores, stopping, **MAP)


def test_tuning_brings_no_prior_to_a_rule_that_decides_on_the_estimate():
    study = make_study({"estimation": {}})
    ((family, *_),) = families(study.cells[0], study.examinees, Target(pcc=0.9), "aci")
    assert family.cell([0.5]).design.estimation.method == "mue"


@pytest.mark.parametrize("stopping", [FIXED, SPRT | {"alpha": 0.001, "beta": 0.3}], ids=str)
def test_half_pass_at_the_theta_that_is_reported(stopping):
    design = make_design(cutscores=[-1.2, 1.1], bank=BANKS["3PL"], stopping=stopping)
    for category, found in enumerate(standards(design), 1):
        assert not found.held
        assert reaching(design, found.cutscore, category) == approx(found.pass_rate, abs=0.03)
        assert reaching(design, found.half_pass_theta, category) == approx(0.5, abs=0.03)


def test_a_study_leads_with_a_standard_that_has_moved():
    design = {"cutscores": [-1.2], "bank": BANKS["3PL"], "stopping": FIXED}
    results = cutscore.simulate(make_study(design, grid={"estimation.method": ["mue", "map"]}))
    assert results.standards["held"].tolist() == [True, False]
    first = headlines(results)[0]
    assert first.needs_action and first.text.startswith("Cell 2: The passing standard is not")
    fair = headlines(cutscore.simulate(make_study(design | {"estimation": {}})))
    assert not fair[0].needs_action and fair[1].text.startswith("Half of candidates pass at θ")
