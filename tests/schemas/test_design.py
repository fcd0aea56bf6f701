"""A design is completed with its defaults, or refused with the key and the reason."""

import json
from dataclasses import replace
from math import isfinite

import msgpack
import numpy as np
import pytest

from cutscore import CutscoreError, load_design
from cutscore.design.design import Design
from cutscore_schemas.design.bank import Bank
from tests.designs import ACI, SPRT, inline_bank, make_design, varied_bank

AREAS = varied_bank(1, 60)
RIVALS = inline_bank({"b": 0, "enemies": "M2 M3"}, {"b": 0, "enemies": "M3"}, {"b": 0}, {"b": 0})
TOML = """
cutscores = [0.5]
[bank]
file = "bank.csv"
D = 1
[stopping]
method = "sprt"
"""


def targets(**shares):
    return {"bank": AREAS, "content": {"targets": shares}}


def optimal(**keys):
    return {"stopping": {"method": "optimal", "max_items": 2, **keys}}


REFUSALS = [
    (
        {"bank": RIVALS, "stopping": {"method": "fixed", "max_items": 3}},
        "at least 3 items, but the bank's enemies leave room for at most 2",
    ),
    ({"cutscore": [1]}, "unknown key 'cutscore'; did you mean 'cutscores'"),
    ({"stopping": SPRT | {"max_item": 5}}, "stopping: unknown key 'max_item'; did you mean"),
    ({"stopping": {"method": "SPTR"}}, "stopping.method: unknown 'sptr'; did you mean 'sprt'"),
    ({"stopping": {"delta": 0.2}}, "stopping.method is required"),
    ({"stopping": {"method": "fixed"}}, "stopping.max_items is required"),
    ({"stopping": SPRT | {"max_items": True}}, "stopping.max_items: input should be a valid int"),
    ({"stopping": SPRT | {"max_items": 61}}, "stopping.max_items: 61 exceeds the 60 items"),
    ({"stopping": SPRT | {"min_items": 31}}, "stopping.min_items: 31 exceeds max_items, 30"),
    ({"stopping": SPRT | {"alpha": 0.6, "beta": 0.4}}, "alpha \\+ beta must be below 1"),
    ({"stopping": ACI | {"confidence": 95}}, "stopping.confidence: input should be less than 1"),
    ({"bank": {"recipe": {}}}, "D is required"),
    ({"cutscores": [4.5]}, "cutscores: 4.5 is outside the θ range"),
    ({"cutscores": [float("nan")]}, "cutscores\\[0\\]: input should be a finite number"),
    ({"cutscores": [3.9]}, "3.9 ± 0.3 leaves the θ range"),
    ({"cutscores": [1, 0]}, "must rise"),
    ({"cutscores": [0, 0.5]}, "indifference regions 0 ± 0.3 and 0.5 ± 0.3 overlap"),
    ({"cutscores": []}, "stopping by sprt needs at least one"),
    ({"labels": ["low", "middle", "high"]}, "labels: give 2 different ones"),
    ({"estimation": {"range": [4, -4]}}, "range must run upwards"),
    ({"estimation": {"start": 5}}, "start 5 is outside the θ range"),
    ({"estimation": {"critical_z": 1}}, "only ml-alt, map-alt and gss take critical_z"),
    ({"estimation": {"method": "ml-alt"}}, 'needs a selection method with at = "estimate"'),
    (
        {"estimation": {"method": "ml-alt"}, "stopping": ACI, "bank": varied_bank(1, 40, ["4PL"])},
        "defined for 1PL to 3PL items; M1 is not one",
    ),
    ({"selection": {"method": "random", "at": "cutscore"}}, "takes no `at`"),
    ({"selection": {"delta": 0.2}}, "fisher takes no delta"),
    (
        {"selection": {"method": "log-odds"}, "bank": varied_bank(1, 40, ["2PL", "GRM"])},
        "log-odds is defined for right/wrong items; M2",
    ),
    (targets(A=0.5, B=0.3, C=0.1), "must add up to 1 or to 100, but add up to 0.9"),
    (targets(A=0.5, B=0.3, C=0.1, D=0.1), "no item is in 'D'"),
    (targets(A=0.5, B=0.5), "item M3 is in 'C', which has no target"),
    (targets(A=0.8, B=0.1, C=0.1), "A needs 0.8 × 30 scored items = 24 at max_items, but has 20"),
    ({"content": {"targets": {"A": 1}}}, "the bank has no column 'content'"),
    (
        {
            "bank": AREAS,
            "content": {"targets": {"A": 34, "B": 33, "C": 33}, "opening": ["M1", "M4"]},
        },
        "stops at 2 scored items would have 2 from A, against a target of 0.7",
    ),
    ({"content": {"opening": ["I01", "I01"]}}, "'I01' is listed 2 times"),
    ({"content": {"opening": ["X"]}}, "content.opening: 'X' is not in the bank"),
    ({"bank": inline_bank({"b": 0, "enemies": "M9"})}, "item M1 has an unknown enemy 'M9'"),
    ({"pretest": {"items": ["P"], "count": 2}}, "2 exceeds the 1 listed"),
    ({"pretest": {"items": ["P"], "count": 1}}, "= 2 items, but stopping.min_items is 1"),
    (
        {
            "stopping": ACI | {"min_items": 20},
            "exposure": {"method": "eligibility", "max_rate": 0.25},
        },
        "mean rate is at least 20 / 60 = 0.333, above 0.25",
    ),
    ({"time": {"limit_minutes": 60, "at_limit": "decide"}}, "needs limit_minutes and min_answers"),
    (optimal(), "give either false_pass_cost and false_fail_cost, or threshold and boundaries"),
    (optimal(threshold=0.5, boundaries=[[0.1, 0.9]]), "has 1 pairs, but a test has up to 2"),
    (optimal(threshold=0.5, boundaries=[[0.1, 0.9], [0.6, 0.9]]), "pair 2 must lie either side"),
    (optimal(false_pass_cost=9, false_fail_cost=9) | {"cutscores": [0, 1]}, "takes one cutscore"),
]


@pytest.mark.parametrize(("settings", "message"), REFUSALS, ids=[m[:40] for _, m in REFUSALS])
def test_a_bad_design_is_refused_with_its_key_and_reason(settings, message):
    with pytest.raises(CutscoreError, match=message):
        make_design(**settings)


@pytest.mark.parametrize(
    ("stopping", "at", "min_items"),
    [
        ({"method": "sprt"}, "cutscore", 1),
        ({"method": "glr"}, "cutscore", 1),
        ({"method": "aci"}, "estimate", 20),
        ({"method": "aci", "max_items": 12}, "estimate", 12),
    ],
)
def test_defaults_follow_the_stopping_rule(stopping, at, min_items):
    design = make_design(stopping=stopping)
    assert (design.selection.at, design.stopping.min_items) == (at, min_items)


def test_selection_borrows_the_stopping_rules_delta():
    assert make_design(selection={"method": "kl"}).selection.delta == SPRT["delta"]
    assert make_design(selection={"method": "kl"}, stopping=ACI).selection.delta == 0.2


def test_toml_and_json_give_one_design_whose_bank_lies_beside_the_file(tmp_path):
    (tmp_path / "bank.csv").write_text("id,b\nM1,0\nM2,1\n")
    (tmp_path / "exam.toml").write_text(TOML)
    settings = {"stopping": {"method": "sprt", "beta": 0.05}, "cutscores": [0.5]}
    settings["bank"] = {"D": 1.0, "file": "bank.csv"}
    (tmp_path / "exam.json").write_text(json.dumps(settings))
    assert load_design(tmp_path / "exam.toml").digest == load_design(tmp_path / "exam.json").digest


@pytest.mark.parametrize(
    ("text", "message"),
    [(TOML, "bank.csv"), ("cutscores = 0,5", "line 1"), ("", "stopping is required")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "exam.toml").write_text(text)
    with pytest.raises(CutscoreError, match=f"exam.toml: .*{message}"):
        load_design(tmp_path / "exam.toml")


def test_the_stored_form_gives_back_the_design():
    design = make_design(**targets(A=50, B=30, C=20), pretest=None)
    restored = Design.from_stored(design.stored, Bank.from_stored(design.bank.stored))
    assert (restored.settings(), restored.digest) == (design.settings(), design.digest)
    assert restored.revised() == design != design.revised(cutscores=[0.4])


def test_a_default_for_new_designs_does_not_reach_stored_ones():
    design = make_design(stopping=ACI)
    opened = Design.from_stored(design.stored, design.bank)
    assert make_design(stopping=ACI, estimation={}).estimation.method == "mue"
    assert opened.estimation.method == opened.revised(name="next").estimation.method == "map"


def test_only_a_new_design_is_held_to_the_checks_on_what_is_written():
    crossed = {"method": "sprt", "alpha": 0.6, "beta": 0.6}
    stored = make_design().corrected(stopping=crossed)
    assert Design.from_stored(stored.stored, stored.bank) == stored
    with pytest.raises(CutscoreError, match=r"stopping: alpha \+ beta must be below 1"):
        stored.revised()


def test_a_design_cannot_be_built_without_its_checks():
    design = make_design()
    settings = {**design.settings(), "bank": design.bank, "cutscores": [9.0]}
    for build in (lambda: Design(**settings), lambda: Design.model_validate(settings)):
        with pytest.raises(ValueError, match=r"cutscore\.load_design"):
            build()


def test_the_default_greatest_length_is_what_the_blueprint_can_fill():
    design = make_design(**targets(A=50, B=25, C=25), stopping={"method": "sprt"})
    assert design.stopping.max_items == 40  # A has 20 items


def test_an_area_too_small_for_any_real_test_is_refused_not_fitted():
    bank = inline_bank({"b": 0, "content": "A"}, *[{"b": 0, "content": "B"}] * 59)
    with pytest.raises(CutscoreError, match=r"A needs 0\.5 × 20 scored items = 10"):
        make_design(bank=bank, content={"targets": {"A": 50, "B": 50}}, stopping={"method": "sprt"})


def test_the_default_least_length_is_one_that_enemies_allow():
    assert make_design(bank=RIVALS, stopping={"method": "aci"}).stopping.min_items == 2


def test_the_smallest_error_rates_have_finite_bounds():
    rule = make_design(stopping=SPRT | {"alpha": 1e-320, "beta": 1e-320}).stopping
    assert all(map(isfinite, rule.bounds(1)))


def test_a_copy_with_other_settings_is_checked_and_is_another_design():
    design = make_design()
    assert design.digest != design.model_copy(update={"cutscores": [1.0]}).digest
    with pytest.raises(CutscoreError, match="outside the θ range"):
        design.model_copy(update={"cutscores": [9.0]})


@pytest.mark.parametrize(
    "change",
    [
        {"ids": ("M1", "M1")},
        {"a": np.ones(1)},
        {"a": np.array([1, np.nan])},
        {"b": np.array([[0], [np.nan]])},
        {"b": np.array([[0.0, 1], [0, 1]])},
        {"b": np.array([[0.0, 1], [1, 0]]), "models": ("GRM", "GRM")},
        {"c": np.ones(2)},
        {"models": ("logistic", "nominal")},
    ],
)
def test_a_bank_built_by_hand_must_be_one_that_can_be_tabulated(change):
    bank = make_design(bank=inline_bank({"b": 0}, {"b": 1}), stopping={"method": "sprt"}).bank
    with pytest.raises(CutscoreError, match="bank: "):
        replace(bank, **change)


def test_a_bank_stored_by_a_later_release_is_refused():
    later = msgpack.unpackb(make_design().bank.stored) | {"format": 2}
    with pytest.raises(CutscoreError, match="format 2; upgrade"):
        Bank.from_stored(msgpack.packb(later))
