"""What tuning must not buy its saving with: the standard, a wrong bank, or a worse design."""

from dataclasses import replace
from typing import get_args

import pytest
from pytest import approx

import cutscore
from cutscore.reports.tuning import effects, headlines, notes, report
from cutscore.studies.shards import InProcess
from cutscore.tuning.families import families
from cutscore.tuning.target import Target
from cutscore_schemas.design.selection import Selection
from tests.designs import SPRT, varied_bank, with_seconds
from tests.studies import make_study

RASCH = {
    "cutscores": [0.0],
    "bank": {"recipe": {"n": 100, "a": {"mean": 1, "sd": 0}, "c": 0}, "D": 1},
    "stopping": SPRT | {"max_items": 60},
}
ABLE = {"mean": 0.6, "sd": 0.5}
QUICK = {"effort": 0.05, "rule": "sprt"}


def half_pass(tuning):
    return [found.half_pass_theta for found in tuning.results.standards_of(2)]


def said(tuning):
    return " ".join(headline.text for headline in headlines(tuning))


def counted(tuning, **examinees):
    study = replace(make_study(examinees=examinees, seed=99), cells=(tuning.cell,))
    return cutscore.simulate(study).summary[0]


@pytest.mark.parametrize(("rule", "lax"), [("sprt", {"false_fail": 0.3}), ("optimal", {})])
@pytest.mark.slow
def test_a_pcc_is_not_bought_by_passing_more_of_an_able_population(rule, lax):
    study = make_study(RASCH, examinees=ABLE)
    tuning = cutscore.tune(study, pcc=0.91, **lax, **QUICK | {"rule": rule})
    assert tuning.is_met
    assert 0.45 < counted(tuning, thetas=[0], n=40_000)["pass_rate"] < 0.55
    half = half_pass(tuning)
    assert counted(tuning, thetas=half, n=40_000)["pass_rate"] == approx(0.5, abs=0.03)
    assert "Half of candidates pass at θ" in said(tuning)


def test_a_ceiling_that_is_easily_met_does_not_free_the_standard_for_a_pcc_out_of_reach():
    tuning = cutscore.tune(make_study(RASCH, examinees=ABLE), pcc=0.925, false_fail=0.3, **QUICK)
    assert not tuning.is_met and len(tuning.target.standard) == 2


def test_the_standard_moves_for_a_ceiling_that_cannot_be_met_otherwise():
    tuning = cutscore.tune(make_study(RASCH), pcc=0.8, false_pass_at={-0.05: 0.2}, **QUICK)
    assert tuning.is_met and half_pass(tuning)[0] > 0.15
    assert "The ceilings on errors have moved the passing standard." in said(tuning)


def test_the_standard_moves_little_further_than_a_ceiling_needs():
    study = make_study(RASCH, examinees=ABLE)
    tuning = cutscore.tune(study, pcc=0.91, false_fail_at={0.02: 0.38}, **QUICK)
    assert tuning.is_met and counted(tuning, thetas=[0.02], n=40_000)["false_fail"] < 0.39
    assert counted(tuning, thetas=[0], n=40_000)["pass_rate"] < 0.76  # 80% if left free
    assert "The ceilings on errors have moved the passing standard." in said(tuning)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_design_that_meets_the_target_is_never_made_longer(seed):
    study = make_study({"stopping": SPRT | {"delta": 0.3, "alpha": 0.1, "beta": 0.1}}, seed=seed)
    precise = replace(study, examinees=replace(study.examinees, n=50_000), measures=("posterior",))
    pcc = cutscore.simulate(precise).summary[0]["pcc"] - 0.001
    tuning = cutscore.tune(study, pcc=pcc, rule="sprt", effort=0.01)
    assert tuning.is_met and tuning.tuned["atl"] <= tuning.present["atl"]
    assert tuning.is_unchanged == (tuning.design == study.cells[0].design)


def test_the_target_is_met_under_the_truth():
    truth = {"drift": {"sd": 0.5}, "leak": {"items": ["I05", "I06"], "known_to": 0.3}}
    tuning = cutscore.tune(make_study(truth=truth), pcc=0.88, **QUICK)
    assert 0.878 < counted(tuning, n=200_000)["pcc"] < 0.89
    assert "30% of examinees know 2 leaked items." in notes(tuning)


def test_a_board_is_warned_if_far_fewer_learnt_answers_would_pass():
    long = {"stopping": {"method": "fixed", "max_items": 40}}
    tuning = cutscore.tune(make_study(long), pcc=0.85, **QUICK)
    (warning,) = (found for found in effects(tuning) if "A leak" in found.text)
    assert f"learnt {tuning.tuned['learnt_to_pass']:.0f} answer" in warning.text
    assert warning.needs_action and f"takes {tuning.present['learnt_to_pass']:.0f}." in warning.text


def test_a_blueprint_is_kept_and_the_tuned_design_is_saved_with_it(tmp_path):
    blueprint = {"rules": [{"where": 'content == "A"', "percent": [45, 55]}]}
    study = make_study({"bank": varied_bank(1, 90, D=1.702), "blueprint": blueprint})
    tuning = cutscore.tune(study, pcc=0.91, **QUICK)
    assert tuning.is_met and tuning.design.blueprint == study.cells[0].design.blueprint
    rates = tuning.results.exposure.where(cell=2)["rate"]
    assert 0.42 < rates[::3].sum() / rates.sum() < 0.58
    cutscore.save_design(tuning.cell, tmp_path / "tuned.toml")
    assert cutscore.load_design(tmp_path / "tuned.toml") == tuning.design


def test_tuning_for_minutes_trades_items_for_time():
    study = make_study({"bank": with_seconds(varied_bank(1, 150, D=1.702))})
    items, minutes = (
        cutscore.tune(study, pcc=0.92, minimise=what, **QUICK) for what in ("items", "minutes")
    )
    assert minutes.is_met and minutes.design.selection.per == "minute"
    assert minutes.tuned["minutes"] < 0.9 * items.tuned["minutes"]
    assert minutes.tuned["atl"] > items.tuned["atl"]


def test_a_length_that_the_blueprint_sets_is_not_blamed_on_min_items():
    design = {"blueprint": {"rules": [{"count": 24}]}, "stopping": {"method": "fixed"}}
    tuning = cutscore.tune(make_study(design), pcc=0.999, rule="sprt", effort=0.01)
    assert tuning.frontiers[0].designs[0].stopping.shortest == 24
    assert list(notes(tuning))[1:] == ["The blueprint allows no test of fewer than 24 items."]
    assert "a higher count in the blueprint" in said(tuning)


def test_no_search_is_made_for_a_shorter_test_than_the_blueprint_allows():
    studies = []

    def runner(study):
        studies.append(study)
        return InProcess()(study)

    design = {"blueprint": {"rules": [{"count": 24}]}, "stopping": {"method": "fixed"}}
    tuning = cutscore.tune(make_study(design), pcc=0.8, effort=0.02, runner=runner)
    assert tuning.is_met and tuning.is_unchanged and len(studies) == 1
    assert "allows no test of fewer than 24 items" in report(tuning)


@pytest.mark.parametrize("method", ["kl", "weighted-fisher"])
def test_every_built_in_criterion_but_random_is_tried(method):
    study = make_study({"selection": {"method": method}})
    (family, *_), *_ = families(study.cells[0], study.examinees, Target(pcc=0.9), "sprt")
    tried = [rival.cell([0.5]).design.selection.method for rival in family.other_criteria()]
    known = get_args(Selection.model_fields["method"].annotation)
    assert sorted([method, "random", "custom", *tried]) == sorted(known)


def test_prices_are_tried_under_a_lottery_and_saved_with_the_design(tmp_path):
    exposure = {"method": "eligibility", "max_rate": 0.25}
    study = make_study({"bank": varied_bank(1, 160, slope=(0.4, 2.5)), "exposure": exposure})
    tuning = cutscore.tune(study, pcc=0.91, rule="sprt", effort=0.02)
    assert tuning.is_met and tuning.design.exposure.prices
    assert tuning.design.exposure.max_rate == 0.25 and "with prices" in report(tuning)
    cutscore.save_design(tuning.cell, tmp_path / "tuned.toml")
    assert cutscore.load_design(tmp_path / "tuned.toml") == tuning.design
