"""A rule of a blueprint is never broken, and one that cannot be met is refused."""

import logging

import numpy as np
import pytest

from cutscore import CutscoreError, Session, load_design
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import NO_TRUST
from cutscore.preparation.designs import prepared
from cutscore.simulation import simulate_cohort, standard_normal
from tests.blueprint_checker import TESTDESIGN, published
from tests.blueprints import RANGES, attributed_items, blueprinted, random_blueprint, simulated
from tests.designs import of_type
from tests.logs import audit_log, log_of
from tests.studies import simulate_log

CAP = {"method": "eligibility", "max_rate": 0.25}
FIXED = {"method": "fixed", "max_items": 12}


def broken(checker, tests):
    return [faults for test in set(tests) if (faults := checker.broken(test))]


@pytest.mark.parametrize("exposure", [None, CAP], ids=["free", "capped"])
@pytest.mark.parametrize("name", TESTDESIGN)
@pytest.mark.slow
def test_no_rule_of_a_published_blueprint_is_broken_in_10000_tests(external_data, name, exposure):
    settings, checker = published(external_data, name, exposure=exposure)
    design = prepared(load_design(settings))
    results, tests = simulated(design, 10_000)
    assert broken(checker, tests) == []
    if exposure:
        rates = dict(zip(design.item_ids, results.exposure[0] / 10_000, strict=True))
        assert {item for item, rate in rates.items() if rate > 0.26} == {*design.assembly.forced}


@pytest.mark.slow
def test_random_blueprints_are_met_and_are_delivered_as_simulated():
    met = 0
    for seed in range(24):
        rules, items, settings = random_blueprint(seed)
        design, checker = blueprinted(rules, items, **settings)
        try:
            design = prepared(design)
        except CutscoreError as refusal:
            assert "cannot meet" in str(refusal)
            continue
        results, tests = simulated(design, 150)
        assert broken(checker, tests) == [], seed
        assert set(results.reason) <= {0, 1}  # by the rule, or at the greatest length
        assert {sum(item[0] == "T" for item in test) for test in tests} == {design.pretest_count}
        thetas = standard_normal(1, 0, 4)
        for examinee, theta in enumerate(thetas):
            events = simulate_log(design, 1, examinee, theta, thetas[:examinee])
            assert tuple(e.item for e in of_type(events, "ItemAdministered")) == tests[examinee]
            finding = audit_log(log_of(events, None), {design.digest: design}.get, NO_TRUST)
            assert finding.verdict is Verdict.CONSISTENT
        met += 1
    assert met >= 18


def test_the_checker_finds_what_tests_with_no_blueprint_break():
    _, checker = blueprinted(RANGES)
    assert len(broken(checker, simulated(blueprinted([])[0], 100)[1])) > 50


@pytest.mark.parametrize("exposure", [None, CAP], ids=["free", "capped"])
def test_ranges_on_three_attributes_let_a_test_stop_at_any_length(exposure):
    stopping = {"method": "aci", "min_items": 6, "max_items": 50}
    design, checker = blueprinted(
        RANGES, attributed_items(500), stopping=stopping, exposure=exposure
    )
    results, tests = simulated(design, 2000)
    assert broken(checker, tests) == []
    assert set(results.length) >= set(range(6, 30)) and not results.held_open.any()


def test_a_test_goes_on_until_its_rules_hold_and_the_log_says_so():
    design, checker = blueprinted([{"order": "dok"}, {"each": "dok", "count": [6, 10]}])
    session = Session(design, 0)
    while session.item:
        session.respond(1)
    issued = of_type(session.events, "ItemAdministered")
    assert checker.broken([event.item for event in issued]) == []
    assert [event.gave_way for event in issued[7:9]] == [(), ("stopping",)]
    assert session.outcome.reason == "rule"


@pytest.mark.parametrize(
    ("rules", "sets", "listed", "allowed"),
    [
        ([{"size": [3, 3]}], 30, "9, 12, 15, 18, 21 or 24", {9, 12, 15, 18, 21, 24}),
        ([{"size": [5, 6]}], 30, "12, 18 or 24", {12, 18, 24}),
    ],
)
def test_preparation_lists_the_lengths_at_which_a_test_can_stop(rules, sets, listed, allowed):
    design, _ = blueprinted(rules, attributed_items(90, sets))
    note = f"Under these rules, a test can stop only at {listed} scored items."
    assert note in prepared(design).assembly.notes
    assert set(simulated(design, 500)[0].length) <= allowed


def test_the_shortest_test_is_raised_to_what_the_counts_need():
    design = prepared(blueprinted([{"each": "area", "count": [3, 10]}])[0])
    assert simulated(design, 200)[0].length.min() == 12
    assert "only at 12 to 24 scored items" in design.assembly.notes[0]


@pytest.mark.parametrize(
    "selection", [{"at": "estimate"}, {"at": "cutscore"}, {"method": "weighted-fisher"}]
)
def test_a_blueprint_that_binds_nothing_chooses_as_the_plain_ranking_does(selection):
    free, bound = (
        simulated(blueprinted(rules, stopping=FIXED, selection=selection)[0], 200)[1]
        for rules in ([], [{"count": 12}])
    )
    assert np.mean([set(one) == set(other) for one, other in zip(free, bound, strict=True)]) > 0.9


def test_content_targets_and_opening_items_hold_beside_a_blueprint():
    content = {
        "attribute": "area",
        "targets": {"A": 50, "B": 25, "C": 25, "D": 0},
        "opening": ["M7"],
    }
    design, _ = blueprinted([{"where": "dok == 1", "count": [2, 3]}], content=content)
    shares = [{"where": f'area == "{a}"', "percent": [p, p]} for a, p in content["targets"].items()]
    _, checker = blueprinted([{"where": "dok == 1", "count": [2, 3]}, *shares[:3]])
    _, tests = simulated(design, 300)
    assert broken(checker, tests) == [] and {test[0] for test in tests} == {"M7"}


def test_a_percentage_with_many_decimals_is_not_rounded_past_itself():
    rules = [{"where": "a_lot == 1", "percent": [0, 66.66666]}]
    items = [item | {"a_lot": int(item["a"] > 1)} for item in attributed_items()]
    design, checker = blueprinted(rules, items, stopping=FIXED)
    assert broken(checker, simulated(design, 50)[1]) == []


def test_the_shortest_test_is_raised_to_what_the_opening_items_need():
    opening = [item["id"] for item in attributed_items() if item["area"] == "A"][:5]
    design, checker = blueprinted(RANGES[:1], content={"opening": opening})
    results, tests = simulated(design, 200)
    assert broken(checker, tests) == [] and {test[:5] for test in tests} == {tuple(opening)}
    assert results.length.min() == 11  # 40% of 11 items, rounded outwards, is 5


def test_real_answers_that_cannot_meet_the_blueprint_are_never_made_up():
    design, _ = blueprinted(
        [{"include": 'id == "M5"'}], stopping=FIXED, content={"opening": ["M7"]}
    )
    answers = np.ones((2, len(design.bank)), np.int8)
    answers[1, design.bank.index["M5"]] = -1
    results = simulate_cohort(prepared(design), 1, 0, np.zeros(2), answers=answers)
    assert results.length.tolist() == [12, 0] and results.category.tolist() == [1, -1]


def test_a_conflict_is_refused_with_just_the_rules_that_make_it():
    rules = [
        {"where": 'area == "A"', "count": [1, 6]},
        {"name": "essays", "where": 'format == "essay"', "count": [0, 2]},
        {"each": "dok", "count": [1, 12]},
        {"name": "deep essays", "where": 'format == "essay" & dok == 3', "count": [3, 5]},
    ]
    with pytest.raises(CutscoreError) as refusal:
        prepared(blueprinted(rules, stopping=FIXED)[0])
    heading, *named = str(refusal.value).splitlines()
    assert "a test of 12 scored items cannot meet" in heading
    assert [line.split(" (")[0].strip() for line in named] == ["essays", "deep essays"]


def test_the_rules_that_force_an_item_are_named_and_its_exposure_gives_way(caplog):
    rules = [
        {"name": "pair", "where": 'id %in% c("M1", "M2")', "count": 1},
        {"where": 'area == "B"', "count": [0, 9]},
        {"name": "flawed", "exclude": 'id == "M2"'},
    ]
    with caplog.at_level(logging.WARNING):
        design = prepared(blueprinted(rules, stopping=FIXED, exposure=CAP)[0])
    (note,) = design.assembly.notes
    assert design.assembly.forced == ("M1",) and note in caplog.text
    assert (
        "M1 is in every test" in note and "pair" in note and "flawed" in note and "area" not in note
    )
    session = Session(design, 0, admission="A" * 160)  # no item is admitted
    while session.item:
        session.respond(0)
    gave_way = {event.item: event.gave_way for event in of_type(session.events, "ItemAdministered")}
    assert gave_way["M1"] == ("exposure",)


def test_optimal_stopping_and_sympson_hetter_are_prepared_under_a_blueprint():
    stopping = {"method": "optimal", "false_pass_cost": 200, "false_fail_cost": 200}
    design, checker = blueprinted(
        RANGES[:2],
        stopping=stopping | {"min_items": 6, "max_items": 14},
        exposure={"method": "sympson-hetter", "max_rate": 0.3},
    )
    results, tests = simulated(design, 3000)
    assert broken(checker, tests) == [] and results.exposure.max() < 0.33 * 3000
