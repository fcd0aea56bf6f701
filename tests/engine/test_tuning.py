"""The search for the shortest design, and the honesty of what it reports."""

from copy import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore.design.study import Cell
from cutscore.reports.tuning import effects, report
from cutscore.studies.search import SCAN, LineSearch, shortest_meeting
from cutscore.studies.shards import InProcess
from cutscore.table import Table
from cutscore.tuning.families import families
from cutscore.tuning.target import Target
from tests.designs import ACI, SPRT, varied_bank
from tests.studies import AIMS, make_study

QUICK, PCC = 0.1, 0.9


def counted(tuning, **examinees):
    """The tuned design on yet other examinees, with nothing but counting."""
    study = replace(make_study(examinees=examinees, seed=99), cells=(tuning.cell,))
    return cutscore.simulate(study)


def all_families(design):
    study = make_study(design)
    rules = families(study.cells[0], study.examinees, Target(false_pass=0.1, false_fail=0.1), None)
    return [family for aims in rules for family in aims]


@pytest.fixture(scope="module")
def watched():
    """A tuning, and every study that it ran."""
    studies = []

    def runner(study):
        studies.append(study)
        return InProcess()(study)

    study = make_study({"stopping": ACI, "name": "<img src=x>"}, seed=5)
    return cutscore.tune(study, pcc=PCC, effort=QUICK, runner=runner), studies


def test_the_target_is_met_with_little_to_spare(watched):
    tuning, _ = watched
    row = counted(tuning, n=200_000).summary[0]
    assert tuning.is_met
    assert PCC - 2 * row["pcc_se"] < row["pcc"] < PCC + 0.005


def test_no_sprt_that_is_as_accurate_is_shorter(watched):
    tuning, _ = watched
    rates = [0.05, 0.12, 0.25]
    grid = {"stopping.delta": [0.2, 0.3, 0.45], "stopping.alpha": rates, "stopping.beta": rates}
    study = make_study(grid=grid | AIMS, examinees={"n": 6000}, measures=["posterior"])
    rivals = cutscore.simulate(study).summary
    as_accurate = rivals["atl"][rivals["pcc"] >= tuning.tuned["pcc"]]
    assert 0 < len(as_accurate) < len(rivals)
    assert tuning.tuned["atl"] < as_accurate.min()


def test_the_search_never_meets_the_examinees_that_are_reported(watched):
    tuning, studies = watched
    *search, check, frontiers = studies
    assert check.seed == frontiers.seed == 5
    assert 5 not in {study.seed for study in search}
    assert check.cells[1].design == tuning.design and tuning.design.is_prepared
    again = make_study(examinees={"n": check.examinees.n}, seed=5, measures=["posterior"])
    row = cutscore.simulate(replace(again, cells=(tuning.cell,))).summary[0]
    assert (row["atl"], row["pcc"]) == approx((tuning.tuned["atl"], tuning.tuned["pcc"]), abs=1e-9)


def test_the_report_shows_every_rule_and_both_designs(watched, browser, tmp_path):
    tuning, _ = watched
    (path := tmp_path / "tuned.html").write_text(report(tuning), encoding="utf-8")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: requests.append(message.text))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    assert page.locator("h1").inner_text() == "Tuning <img src=x>"
    assert f"{tuning.tuned['pcc']:.2%} ±" in page.locator(".comparison").inner_text()
    [(item, _)] = tuning.results.most_exposed(2, 1)
    assert page.locator(".most-exposed tbody th").first.inner_text() == item
    assert page.locator("figcaption").first.inner_text() == "Wrong decisions near a cutscore"
    assert set(page.locator(".chart").last.locator(".legend li").all_inner_texts()) == {
        *("optimal boundaries", "SPRT", "GLR", "confidence interval", "fixed length"),
        *("present design", "tuned design"),
    }


def test_the_report_opens_with_who_would_be_wrongly_placed(watched):
    tuning, _ = watched
    for present, tuned, limit, said, warns in [
        (0.094, 0.171, None, "17 would fail, up from 9.", True),
        (0.094, 0.0941, None, "9 would fail, about as now.", False),
        (0.104, 0.096, None, "9.6 would fail, down from 10.4.", False),
        (0.2, 0.166, 0.168, "16.6 would fail, down from 20.0.", False),
    ]:
        results = copy(tuning.results)
        rates = {"false_fail": [present, tuned], "false_fail_se": [0.001, 0.001]}
        results.summary = Table(results.summary.columns | rates)
        target = Target(pcc=PCC, false_fail=limit)
        first, *_ = effects(replace(tuning, results=results, target=target))
        assert first.text == f"Of 100 candidates who deserve to pass, {said}"
        assert first.needs_action == warns


def test_ceilings_at_stated_thetas_hold_for_examinees_at_those_thetas():
    ceilings = {"false_pass_at": {0.1: 0.05}, "false_fail_at": {0.9: 0.2}}
    tuning = cutscore.tune(make_study(), **ceilings, rule="sprt", effort=QUICK)
    below, above = counted(tuning, thetas=[0.1, 0.9], n=50_000).conditional
    assert tuning.is_met and [frontier.rule for frontier in tuning.frontiers] == ["sprt"]
    assert 0.04 < below["false_pass"] < 0.052 and 0.16 < above["false_fail"] < 0.204
    assert tuning.design.stopping.alpha < tuning.design.stopping.beta


def test_several_cutscores_are_tuned_on_a_sorted_list_of_thetas():
    thetas = np.sort(np.random.default_rng(1).normal(size=30_000).clip(-3, 3)).tolist()
    study = make_study({"cutscores": [-0.5, 0.5]}, examinees={"thetas": thetas, "n": 1})
    tuning = cutscore.tune(study, false_pass=0.15, false_fail=0.18, effort=QUICK / 2)
    row = counted(tuning, thetas=thetas, n=3).summary[0]
    assert "optimal" not in [frontier.rule for frontier in tuning.frontiers]
    assert 0.92 < max(row["false_pass"] / 0.15, row["false_fail"] / 0.18) < 1.01


@pytest.mark.slow
def test_a_target_out_of_reach_gets_what_the_longest_test_would():
    tuning = cutscore.tune(make_study(), pcc=0.99, effort=QUICK / 2)
    longest = {"stopping": {"method": "fixed", "max_items": 30}}
    ceiling = cutscore.simulate(make_study(longest, examinees={"n": 50_000})).summary[0]["pcc"]
    assert not tuning.is_met
    assert tuning.tuned["pcc"] == approx(ceiling, abs=0.005)


@pytest.mark.slow
def test_a_target_out_of_reach_is_missed_with_the_exposure_cap_held():
    design = {"bank": varied_bank(1, 90), "stopping": SPRT | {"delta": 0.9, "max_items": 50}}
    study = make_study(design | {"exposure": {"method": "sympson-hetter", "max_rate": 0.2}})
    tuning = cutscore.tune(study, pcc=0.99, rule="sprt", effort=0.02)
    assert tuning.holds_cap(tuning.tuned) and not tuning.is_met
    assert tuning.present["atl"] < tuning.tuned["atl"] < 0.2 * 90


def test_everything_but_stopping_and_selection_is_kept():
    design = {
        "bank": varied_bank(1, 90, D=1.702),
        "selection": {"method": "kl"},
        "stopping": SPRT | {"min_items": 8},
        "content": {"targets": {"A": 0.5, "B": 0.3, "C": 0.2}},
        "pretest": {"items": ["P1", "P2"], "count": 2},
        "exposure": {"method": "sympson-hetter", "max_rate": 0.3},
        "time": {"limit_minutes": 60},
    }
    study = make_study(design)
    tuning = cutscore.tune(study, pcc=0.88, rule="glr", effort=QUICK / 2)
    before, after = study.cells[0].settings, tuning.cell.settings
    changed = {k for k in before if not k.startswith("selection") and before[k] != after[k]}
    assert changed == {f"stopping.{key}" for key in ("method", "delta", "alpha", "beta")}
    assert tuning.is_met and counted(tuning, n=10_000).caps[0]["held"]


@pytest.mark.parametrize(
    ("stopping", "ratios", "posteriors"),
    [
        (SPRT, 1, 20),
        ({"method": "aci", "max_items": 30}, 20, 20),
        ({"method": "fixed", "max_items": 30}, 20, 20),
        (SPRT | {"min_items": 25}, 25, 25),
        (ACI, 1, 1),
    ],
)
def test_the_minimum_length_is_never_loosened(stopping, ratios, posteriors):
    least = {"sprt": ratios, "glr": ratios, "fixed": ratios}
    for family in all_families({"stopping": stopping}):
        rule = family.cell([0.0]).design.stopping
        assert rule.min_items == least.get(family.rule, posteriors)
        assert family.cell([1.0]).design.stopping.max_items == 30


@pytest.mark.parametrize("cutscores", [[0.5], [-3.9], [0.0, 0.1]])
def test_every_corner_of_every_family_is_a_valid_design(cutscores):
    for family in all_families({"cutscores": cutscores, "stopping": ACI}):
        corners = {family.cell(point).design for point in product([0, 1], repeat=family.dimensions)}
        assert len(corners) == 2**family.dimensions


def test_only_aims_that_the_design_allows_are_tried():
    alt = {"stopping": ACI, "estimation": {"method": "map-alt"}}
    assert {family.selection.at for family in all_families(alt)} == {"estimate"}
    assert {
        family.selection.at for family in all_families({"selection": {"method": "random"}})
    } == {None}


@pytest.mark.parametrize(("first", "slope"), [(SCAN, 0), ([0.3], -50), ([0.5], -200)])
def test_the_search_finds_the_step_at_which_a_requirement_is_first_met(first, slope):
    tried = []

    def run(cells):
        tried.extend(cell.design for cell in cells)
        return [{"atl": cell.design} for cell in cells]

    line = LineSearch(
        lambda x: Cell(round(100 * x), {}), lambda row: (36.5 - row["atl"]) / 10, slope=slope / 10
    )
    assert shortest_meeting(line, run, first, 12)[0].design == 37
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize(
    ("design", "study", "asked", "message"),
    [
        ({}, {}, {}, "give a PCC"),
        ({}, {}, {"pcc": 96}, "pcc: input should be less than 1"),
        ({}, {}, {"false_pass": 0.01}, "fails everyone"),
        ({}, {}, {"pcc": PCC, "false_pass_at": {0.5: 0.1}}, "below 0.5"),
        ({}, {}, {"pcc": PCC, "false_fail_at": {5: 0.1}}, "outside"),
        ({}, {}, {"pcc": PCC, "rule": "sprtt"}, "did you mean 'sprt'"),
        ({}, {}, {"pcc": PCC, "minimise": "minutes"}, "a column seconds"),
        ({}, {}, {"pcc": PCC, "effort": 0}, "effort"),
        ({}, {"grid": AIMS}, {"pcc": PCC}, "which `cell`"),
        ({}, {"examinees": {"thetas": [1, 2]}}, {"pcc": PCC}, "both sides"),
        ({}, {"examinees": {"thetas": [-2, 2]}}, {"pcc": PCC, "false_pass_at": {0: 0.1}}, "near"),
        ({}, {"examinees": {"responses": [{"I01": 1}]}}, {"pcc": PCC}, "simulated examinees"),
        ({"cutscores": [-1, 1]}, {}, {"pcc": PCC, "rule": "optimal"}, "one cutscore"),
        (
            {"cutscores": [], "stopping": {"method": "precision", "se": 1}},
            {},
            {"pcc": PCC},
            "cutsc",
        ),
    ],
)
def test_what_cannot_be_tuned_is_refused(design, study, asked, message):
    with pytest.raises(cutscore.CutscoreError, match=message):
        cutscore.tune(make_study(design, **study), **asked)


@pytest.mark.parametrize(
    "slip",
    [
        lambda: cutscore.tune("study.toml", pcc=PCC),
        lambda: cutscore.simulate({"design": "exam.toml"}),
        lambda: cutscore.examinee_results("study.toml"),
        lambda: cutscore.examinee_log("study.toml", 1),
        lambda: cutscore.save_design("exam.toml", "tuned.toml"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(slip):
    with pytest.raises(cutscore.CutscoreError, match=r"load_study|a tuning's cell"):
        slip()
