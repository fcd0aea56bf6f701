"""What a study's report claims, against the examinees themselves."""

import re

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore.design.study import Examinees
from cutscore.pages import Input
from cutscore.reports.bank import bank_page, verdict
from cutscore.reports.study import report
from cutscore.reports.study_charts import StudyCharts, accuracy_curve, by_ability
from cutscore.reports.study_conditions import describe_examinees
from cutscore.reports.study_headlines import headlines
from cutscore.studies.bank_use import cap_check
from cutscore.wording import margin, percent_beside
from tests.designs import make_design
from tests.studies import make_study

SHORT = {"method": "fixed", "max_items": 5}


def said(study):
    found = headlines(cutscore.simulate(study))
    return [headline.text for headline in found if headline.section != "standard"]


def test_pass_rates_count_those_in_a_narrow_window_on_and_beside_each_cutscore():
    study = make_study({"cutscores": [-0.37, 0.5]}, examinees={"n": 5000})
    rates, people = cutscore.simulate(study).pass_rates, cutscore.examinee_results(study)
    assert rates.where(cutscore=-0.37)["theta"] == approx(np.linspace(-0.77, 0.03, 9))
    assert len(rates) == 18
    for row in rates:
        labels = people["label"][abs(people["true_theta"] - row["theta"]) < 0.05]
        reached = ["level 1", "level 2"][row["cutscore"] > 0 :]
        assert row["n"] == len(labels)
        assert row["pass_rate"] == approx(np.isin(labels, reached).mean())


def test_pass_rates_at_fixed_thetas_are_those_of_the_nearest():
    results = cutscore.simulate(make_study(examinees={"thetas": np.arange(-6, 3) / 2, "n": 30}))
    assert list(results.pass_rates["pass_rate"]) == approx(results.conditional["pass_rate"])
    many = cutscore.simulate(make_study(examinees={"thetas": np.arange(-8, 12) / 4, "n": 2}))
    assert list(many.pass_rates["theta"]) == list(np.arange(-2, 7) / 4)


def test_accuracy_at_a_cutscore_is_what_examinees_exactly_there_get():
    cell = by_ability(cutscore.simulate(make_study(examinees={"n": 40_000})), 1)
    there = cutscore.simulate(make_study(examinees={"thetas": [0.5], "n": 20_000})).summary[0]
    x, y = accuracy_curve(cell, is_post_hoc=False)
    expected = [1 - there["pass_rate"], np.nan, there["pass_rate"]]
    assert y[x == 0.5] == approx(expected, abs=0.03, nan_ok=True)


def test_no_line_of_accuracy_crosses_a_cutscore():
    cell = by_ability(cutscore.simulate(make_study(examinees={"thetas": [-1, 2], "n": 20})), 1)
    assert np.isnan(accuracy_curve(cell, is_post_hoc=False)[1]).tolist() == [False, True, False]


def test_a_lead_within_chance_is_not_called_a_lead():
    close = said(make_study(grid={"stopping.delta": [0.3, 0.301]}))
    assert close[1].startswith("No cell is more accurate than the rest by more than chance")
    clear = said(make_study(examinees={"n": 2000}, grid={"stopping.max_items": [2, 29, 30]}))
    assert clear[0].startswith("The shortest is cell 1 (at most 2 items)")
    assert clear[1].startswith("The most accurate are cells 2 and 3")


def test_of_cells_that_are_equally_accurate_the_shortest_is_described():
    for lengths, cell in (([20, 21], 1), ([21, 20], 2)):
        grid = {"stopping": [{"method": "fixed", "max_items": n} for n in lengths]}
        accuracy, outcome, *_ = said(make_study(examinees={"n": 1000}, grid=grid))
        assert accuracy.startswith("No cell")
        assert outcome.startswith(f"In cell {cell} (at most 20 items), a test")


def test_a_fixed_form_is_set_beside_the_adaptive_test_though_it_is_the_more_accurate():
    study = make_study(examinees={"n": 2000}, grid={"stages": [{"form": 50}, {}]})
    _, accuracy, adaptive, form, *_ = said(study)
    assert accuracy.startswith("The most accurate is cell 1 (fixed form of 50 items)")
    assert adaptive.startswith("In cell 2 (adaptive test), a test has") and "Of 100" in adaptive
    assert form.startswith("In cell 1 (fixed form of 50 items), a test has 50.0 items")


@pytest.mark.parametrize("below", [0, 2])
def test_no_rate_of_100_is_quoted_from_a_handful_of_candidates(below):
    outcome, *_ = said(make_study(examinees={"thetas": [0.4] * below + [1] * 50, "n": 1}))
    assert "Of 100 candidates who deserve to pass" in outcome
    assert outcome.endswith("Too few of the candidates deserve to fail to say how many would pass.")


def test_with_several_cutscores_a_guesser_is_said_to_reach_the_lowest_by_its_name():
    study = make_study({"cutscores": [-1, 1], "labels": ["low", "fair", "good"]})
    assert said(study)[-1].endswith("would reach “fair” or above half the time.")


def test_the_headlines_name_a_broken_cap_and_an_item_that_everyone_gets():
    grid = {"exposure": [{"method": "sympson-hetter", "max_rate": 0.4}, {}]}
    *_, cap, everyone = said(make_study(examinees={"thetas": [0.5], "n": 3000}, grid=grid))
    assert cap.startswith("Cell 1 breaks its cap on exposure") and "against 40%. " in cap
    assert "of the 60 items in the bank, which needs about" in cap
    assert everyone.startswith("Cell 2 gives item") and "to 100.0% of candidates" in everyone


@pytest.mark.parametrize(("n", "rate", "held"), [(1000, 0.053, True), (10_000, 0.053, False)])
def test_the_allowance_on_a_cap_follows_sampling_error(n, rate, held):
    exposure, bank = {"method": "eligibility", "max_rate": 0.04}, {"recipe": {"n": 900}, "D": 1}
    design = make_design(exposure=exposure, bank=bank)
    counts = np.append(round(rate * n), np.zeros(899, int))
    [(_, _, highest, is_held, *_)] = cap_check(design, counts, np.zeros(0), n)
    assert (highest, is_held) == (rate, held)


def test_a_share_is_never_rounded_onto_what_it_is_compared_with():
    assert [percent_beside(x, 0.25, 1) for x in (0.25004, 0.9998, 1, 0.5)] == [
        *("25.004%", "99.98%", "100.0%", "50.0%")
    ]


@pytest.mark.parametrize(
    ("size", "words"),
    [(15, "cannot support"), (44, "is weak"), (45, "is thin"), (134, "best 45 items")],
)
def test_the_verdict_on_a_bank_follows_its_information_at_the_cutscore(size, words):
    # Each of these gives 1/4, and a standard error of 0.3 takes 11.1.
    items = [{"id": f"i{n}", "a": 1, "b": 0} for n in range(size)]
    first = verdict(make_design(bank={"items": items, "D": 1}, stopping=SHORT).bank, [0])[0]
    assert words in first.text and first.needs_action == (size < 134)


def test_no_verdict_on_a_bank_rests_on_a_suspect_item():
    items = [{"id": f"i{n}", "a": 1, "b": 0} for n in range(40)] + [{"id": "x", "a": 14.5, "b": 0}]
    bank = make_design(bank={"items": items, "D": 1}, stopping=SHORT).bank
    first, suspect = verdict(bank, [0])
    assert "is weak" in first.text and "leaves out its suspect items" in first.text
    assert "1 of 41" in suspect.text and "at no ability" in verdict(bank, [])[0].text
    assert "standard error of 0.32" in first.text  # as from the other 40 alone


def test_a_bank_of_nothing_but_suspects_has_a_page():
    items = [{"id": f"i{n}", "a": 9, "b": 0} for n in range(9)]
    bank = make_design(bank={"items": items, "D": 1}, stopping=SHORT).bank
    assert "leaves out its suspect items" in bank_page([Input("Items", "b.csv")], bank, [], [0])


def test_a_cell_that_the_clock_cuts_short_is_not_called_shortest_and_no_result_is_a_warning():
    grid = {
        "time": [
            {"limit_minutes": 3, "at_limit": "decide", "min_answers": 1},
            {"limit_minutes": 12},
            {"limit_minutes": 600},
        ],
        "stopping.max_items": [15, 30],
    }
    results = cutscore.simulate(make_study(grid=grid, truth={"times": {"seconds": 60}}))
    assert results.summary["atl"].argmin() < 2
    shortest, *rest = (found for found in headlines(results) if found.section == "results")
    assert shortest.text.startswith("The shortest is cell 5")
    assert set(StudyCharts(results).frontier) <= {4, 5}
    assert "cuts tests short in these cells: 1, 2, 3" in report(results)
    late, none = (found.text for found in rest if found.needs_action)
    worst = results.summary[2 + int(results.summary["out_of_time"][2:].argmax())]
    assert "run out of time" in late and "no such cell is ranked" in late
    assert none.startswith(
        f"Candidates get no result: {worst['out_of_time']:.1%} in cell {worst['cell']}"
    )
    assert "Allow more time" in headlines(results)[0].text


def test_a_study_of_efficiency_opens_with_it_and_details_few_of_many_cells():
    design = {"cutscores": [], "stopping": SHORT}
    grid = {"selection.method": ["random", "fisher"], "stopping.max_items": list(range(3, 10))}
    study = make_study(design, grid=grid, measures=["efficiency"], examinees={"n": 100})
    results = cutscore.simulate(study)
    first, *rest = (headline.text for headline in headlines(results))
    assert first.startswith("The most efficient") and "(random, at most" in first
    assert not any("shortest" in text for text in rest)  # every length was set
    assert report(results).count("<details") == 1


def test_a_population_from_a_list_is_described_by_its_mean_and_spread():
    listed = Examinees(3000, thetas=np.tile([-0.5, 1.5], 1000))
    assert describe_examinees(listed).endswith("a list of 2,000 with mean 0.50 and SD 1.00")
    fixed = Examinees(3000, thetas=np.array([-1.0, 1.0]))
    assert describe_examinees(fixed).endswith("1,500 at each ability (θ) of −1, 1")


def test_no_margin_claims_certainty():
    assert [margin(error) for error in (0, np.nan, 1e-9, 0.031)] == ["", "", "±0.01", "±0.03"]
    study = make_study(examinees={"thetas": [-3, 3], "n": 25}, grid={"stopping": [SHORT, SHORT]})
    page = report(cutscore.simulate(study))
    assert not re.search(r"± ?0\.0+\b", page)
