"""A user's own criterion and stopping bounds, given as functions and stored as tables."""

import subprocess
import sys
from base64 import b64encode
from dataclasses import replace
from functools import partial
from math import log

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore import CutscoreError
from cutscore.appeals.rescoring import Correction, rescore
from cutscore.design.design import Design
from cutscore.design.study import Study
from cutscore.preparation.designs import prepared
from cutscore.records.exports import DesignsInMemory, ExportWriter
from cutscore.reports.study_conditions import cell_labels
from cutscore.reports.tuning import describe
from cutscore.simulation import simulate_cohort
from cutscore.state import replay
from cutscore.tuning.families import Family
from tests.designs import SPRT, of_type, thompson_eq_6, varied_bank, with_seconds
from tests.logs import SIGNER, decide_again, log_of, sit
from tests.studies import DESIGN, make_study

OWN = {"method": thompson_eq_6, "at": "estimate"}
AREAS = with_seconds(varied_bank(3, 60, ("3PL", "4PL", "GRM", "GPCM")))


def triangle(n):
    return -3 + n / 10, 3 - n / 10


BOUNDS = {"method": triangle, "on": "sprt", "delta": 0.3, "max_items": 30}


def load(**settings):
    return cutscore.load_design(DESIGN | settings)


def paths(design, n=300):
    results = simulate_cohort(prepared(design), 1, 0, np.linspace(-3, 3, n), keep_paths=True)
    given = [
        row[:length] for row, length in zip(results.items.tolist(), results.length, strict=True)
    ]
    return given, results.category.tolist(), results.reason.tolist()


@pytest.mark.parametrize(
    ("aim", "settings"),
    [
        ({"at": "estimate"}, {}),
        ({"at": "cutscore"}, {"cutscores": [-1, 0.37]}),
        ({"at": "midway", "per": "minute"}, {"bank": AREAS}),
        ({"at": "estimate"}, {"estimation": {"method": "eap", "range": [-3.1, 2.7]}}),
        ({"at": "estimate"}, {"estimation": {"method": "wle"}}),
        (
            {"at": "estimate"},
            {"bank": AREAS, "blueprint": {"rules": [{"where": 'content == "A"', "count": [0, 4]}]}},
        ),
    ],
    ids=["estimate", "cutscores", "per minute", "a finer lattice", "a wider one", "a blueprint"],
)
def test_thompsons_eq_6_as_a_function_gives_the_same_tests_as_kl(aim, settings):
    own, kl = (load(selection={"method": m, **aim}, **settings) for m in (thompson_eq_6, "kl"))
    assert paths(own) == paths(kl)


def test_its_logs_pass_audit_in_a_process_that_has_never_seen_the_functions(tmp_path):
    design = load(selection=OWN, stopping=BOUNDS)
    with (path := tmp_path / "own.export").open("wb") as file:
        logs = [log_of(sit(design, seed)) for seed in range(5)]
        ExportWriter(file, DesignsInMemory(design)).write(logs, SIGNER, 0)
    code = f"import cutscore; a = cutscore.audit_export({str(path)!r}); print(a.is_sound, a.counts)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == "True {'consistent, signer not checked': 5}\n"
    explanation = cutscore.explain(path, "s0")._repr_html_()
    assert "Highest value of custom thompson_eq_6" in explanation
    assert of_type(sit(design), "Classified")[0].rule == "custom triangle"


def test_a_function_reaches_parameters_attributes_and_information():
    def value(items, theta):
        weight = np.where(items["content"] == "A", 2, 1) / items["seconds"]
        return weight * items.information(theta) + items.D * items.a * items.c

    design = load(bank=AREAS, selection={"method": value, "at": "estimate"})
    bank, fisher = design.bank, cutscore.irt.models.information
    weights = np.where(np.arange(60) % 3, 1, 2) / np.array(bank.attributes["seconds"], float)
    left = list(range(60))
    for event in of_type(sit(design), "ItemAdministered"):
        values = (weights * fisher(bank, event.at)[:, 0] + bank.a * bank.c)[left]
        assert bank.ids[left.pop(values.argmax())] == event.item
        assert event.criterion == approx(values.max(), rel=1e-4)


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (lambda items, theta: 1 / np.hypot(theta - items.b, 0.1), "estimate"),
        (lambda items, theta: np.exp(-(((theta - items.b) / 0.5) ** 2)), "estimate"),
        (lambda items, theta: items.a, "estimate"),
        (lambda items, theta: items.a * (abs(theta - items.b) < 0.5), "cutscore"),
    ],
    ids=["a sharp peak", "a narrow window", "no θ", "a step at the cutscore"],
)
def test_each_item_given_is_the_best_by_the_function_itself(function, at):
    design = load(selection={"method": function, "at": at})
    items = cutscore.irt.items.Items(design.bank)
    for seed in range(5):
        left = list(range(60))
        for event in of_type(sit(design, seed), "ItemAdministered"):
            values = function(items, np.array([event.at]))[left, 0]
            chosen = left.index(design.bank.index[event.item])
            assert values[chosen] == approx(values.max(), rel=2e-4, abs=1e-6)
            del left[chosen]


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda items, theta: theta**2, r"returned the shape \(1,\) for 60 items"),
        (lambda items, theta: items.information(theta).T, r"the shape \(1, 60\)"),
        (lambda items, theta: items.probabilities(theta), r"the shape \(2, 60, 1\)"),
        (lambda items, theta: None, "returned None, where real numbers"),
        (lambda items, theta: items.a * 1j, "array of complex128"),
        (lambda items, theta: items.a * np.log(theta + 1) ** 2, "nan for item I01 at θ = -4"),
        (lambda items, theta: items.a / (items.id != "I07"), "inf for item I07 at θ = 0.5"),
        (lambda items, theta: -items.a, r"returned -[\d.]+ for item I01 .* from 0 to 1e.100"),
        (lambda items, theta: items["area"], r"LookupError at line \d+ of .*no attribute 'area'"),
        (lambda theta: theta, "raised TypeError: .* takes 1 positional argument"),
        (lambda items, theta: 1 / (1 + abs(theta - items.b)), r"a kink .* item I\d+ near θ"),
        (lambda items, theta: items.a * (theta > 1.23), "a jump.* near θ = 1.2"),
    ],
)
def test_a_faulty_criterion_is_refused_with_its_cause_and_place(function, fault):
    with pytest.raises(CutscoreError, match=f"^design: selection.method: lambda .*{fault}"):
        load(selection={"method": function, "at": "estimate"})


def test_a_table_has_a_limit_of_size_that_the_cutscore_alone_stays_under():
    bank = {"recipe": {"n": 7000}, "D": 1}
    with pytest.raises(CutscoreError, match=r"7,000 items .* over the limit of 600,000 values"):
        load(bank=bank, selection=OWN)
    assert load(bank=bank, selection=OWN | {"at": "cutscore"}).selection.table.cells == 0


@pytest.mark.parametrize(
    ("own", "usual"),
    [
        ({"on": "sprt", "method": lambda n: (-log(19), log(19))}, {"method": "sprt"}),
        (
            {
                "on": "glr",
                "method": lambda n: (log(0.2 / 0.9), log(8)),
                "threshold": log(16 / 9) / 2,
            },
            {"method": "glr", "alpha": 0.1, "beta": 0.2},
        ),
        ({"on": "aci", "method": lambda n: (-1.95996398454, 1.95996398454)}, {"method": "aci"}),
        (
            {"on": "posterior", "method": lambda n: (n / 100, 0.99)},
            {
                "method": "optimal",
                "threshold": 0.5,
                "boundaries": [(n / 100, 0.99) for n in range(1, 31)],
            },
        ),
    ],
    ids=["sprt", "glr", "aci", "posterior"],
)
def test_a_rules_own_bounds_as_a_function_give_the_same_tests(own, usual):
    limits = {"min_items": 2, "max_items": 30}
    assert paths(load(stopping=own | limits)) == paths(load(stopping=usual | limits))


def test_bounds_go_by_scored_answers():
    pretest = {"items": ["P1", "P2"], "count": 2}
    events = sit(load(stopping=BOUNDS | {"min_items": 5}, pretest=pretest))
    for at, event in enumerate(events):
        if event.type == "EstimateUpdated":
            scored = sum(item[0] == "I" for item in replay(events[:at]).items)
            assert (event.lower, event.upper) == approx(triangle(scored))


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda n: n, r"one array of int64, of shape \(30,\), where a tuple of 2"),
        (lambda n: (-n[1:], n[1:]), r"lower bounds of shape \(29,\)"),
        (lambda n: (-3, np.sqrt(9 - n)), "nan as the upper bound at n = 10"),
        (lambda n: (-np.inf, 3), "-inf as the lower bound at n = 1; .* out of reach"),
        (lambda n: (n / 5 - 2, 2 - n / 5), "cross at n = 11, where the lower is 0.2"),
        (lambda n: (1, 2), "stopping.threshold: .* give a threshold from 1.0 to 2.0"),
        (lambda n: (-1, 1) if n < 5 else (0, 0), r"raised ValueError at line \d+ of"),
    ],
)
def test_faulty_bounds_are_refused_with_their_cause_and_place(function, fault):
    with pytest.raises(CutscoreError, match=fault):
        load(stopping=BOUNDS | {"method": function})


@pytest.mark.parametrize("name", ["own.toml", "own.json"])
def test_a_saved_design_is_the_same_design(tmp_path, name):
    settings = {"bank": AREAS, "selection": OWN, "stopping": BOUNDS}
    for saved in (load(**settings), make_study(settings).cells[0]):
        cutscore.save_design(saved, tmp_path / name)
        assert cutscore.load_design(tmp_path / name) == load(**settings)


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("bank.recipe.seed", 2, "thompson_eq_6 was worked out for another bank"),
        ("bank.recipe.n", 61, "another bank"),
        ("bank.D", 1, "another bank"),
        ("estimation.range", [-3, 3], r"estimation.range = \[-4.0, 4.0\]"),
        ("cutscores", [0.6], r"cutscores = \[0.5\]"),
        ("selection.at", "estimate", 'at = "cutscore" alone'),
        ("stopping.max_items", 29, "triangle was worked out for 30 scored items"),
    ],
)
def test_a_grid_works_a_function_out_afresh_and_refuses_a_stale_table(key, value, fault):
    functions = {"selection": {"method": thompson_eq_6}, "stopping": BOUNDS}
    assert make_study(functions, grid={key: [value]}).cells[0].design != load(**functions)
    with pytest.raises(CutscoreError, match=f"{fault}.*give the function itself"):
        make_study(load(**functions).settings(), grid={key: [value]})


@pytest.mark.parametrize("values", ["AAAA", "not base 64", "////////+P8="])
def test_a_damaged_table_is_refused_even_in_a_stored_design(values):
    design = load(selection={"method": thompson_eq_6})
    selection = design.settings()["selection"]
    selection["table"]["values"] = values
    with pytest.raises(CutscoreError, match="its values are damaged"):
        design.corrected(selection=selection)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"method": "fisher"}, "fisher takes no name or table"),
        ({"function": "os.system"}, "give a function as the method"),
        ({"function": 0}, "give a function as the method"),
    ],
)
def test_a_stored_design_is_custom_in_whole_or_not_at_all(change, fault):
    design = load(selection=OWN)
    with pytest.raises(CutscoreError, match=fault):
        design.corrected(selection=design.settings()["selection"] | change)


def test_a_table_too_fine_to_compile_is_refused_however_few_its_items():
    design = load(selection=OWN, bank=varied_bank(1, 2), stopping={"method": "sprt"})
    selection, cells = design.settings()["selection"], 299_000
    values = b64encode(np.ones((2, cells + 8), "<f8").tobytes()).decode()
    selection["table"] |= {"cells": cells, "values": values}
    with pytest.raises(CutscoreError, match=r"selection\.table\.cells"):
        design.corrected(selection=selection)


@pytest.mark.parametrize(
    ("bounds", "threshold"), [((5, 95), None), ((5, 95), 50), ((-1000, 1000), 50)]
)
def test_percentages_are_not_taken_for_posterior_probabilities(bounds, threshold):
    stopping = {"method": lambda n: bounds, "on": "posterior", "threshold": threshold}
    with pytest.raises(CutscoreError, match=r"such as 0\.95 for 95%"):
        load(stopping=stopping)


def test_walds_ratios_are_not_taken_for_their_logarithms():
    with pytest.raises(CutscoreError, match="give the logarithms"):
        load(stopping={"method": lambda n: (1 / 19, 19), "on": "sprt"})


@pytest.mark.parametrize(
    "bank",
    [
        {"items": {"b": [0, 1], "old b": [0.5, 1.5], "upper": [1, 2]}, "keep": ["old b", "upper"]},
        {"items": {"b": [0.1, 0.2, 0.3, 0.4, 0.5]}, "layout": "table"},
        {"items": {"b1": [-1, -2], "b2": [0, 0], "cats": [3, 3]}, "model": "GRM"},
        {"items": [{"b": 1, "c": 0.2}, {"b": [0, 0], "model": "PCM"}, {"b": [1], "model": "GRM"}]},
    ],
)
def test_a_bank_that_needed_settings_is_saved_with_its_design_and_varied(tmp_path, bank):
    design = load(bank=bank | {"D": 1}, stopping={"method": "sprt"})
    cutscore.save_design(design, tmp_path / "own.toml")
    assert cutscore.load_design(tmp_path / "own.toml") == design
    study = cutscore.load_study({"design": design.settings() | {"bank": design.bank}})
    assert study.cells[0].design == design


def test_a_grid_sets_a_saved_criterion_beside_another_by_following_the_advice():
    design = load(selection=OWN)
    saved = design.settings() | {"bank": design.bank}
    with pytest.raises(CutscoreError, match="vary the whole section: selection = "):
        cutscore.load_study({"design": saved, "grid": {"selection.method": ["fisher"]}})
    grid = {"selection": [{"method": "fisher"}, saved["selection"]]}
    assert cutscore.load_study({"design": saved, "grid": grid}).cells[1].design == design


def test_a_grid_sets_functions_beside_built_in_rules_and_names_them():
    methods = ["kl", thompson_eq_6, partial(thompson_eq_6, delta=1.5)]
    study = make_study(grid={"selection.method": methods, "stopping": [SPRT, BOUNDS]})
    assert cell_labels(study)[1::2] == [
        "2: kl, custom triangle",
        "4: custom thompson_eq_6, custom triangle",
        "6: custom thompson_eq_6(delta=1.5), custom triangle",
    ]
    lengths = cutscore.simulate(Study.from_stored(study.stored)).summary["atl"].tolist()
    assert lengths[:2] == lengths[2:4] != lengths[4:] and lengths[0] != lengths[1]


def test_a_match_works_bounds_out_again_for_each_length_that_it_tries():
    [cell] = make_study({"stopping": BOUNDS}).cells
    assert cell.varied("stopping.max_items", 20).design == load(stopping=BOUNDS | {"max_items": 20})


def test_a_fault_beside_a_function_names_the_key_as_it_was_written():
    with pytest.raises(CutscoreError, match=r"^design: stopping\.on is required$"):
        load(stopping={"method": triangle})


def test_sessions_are_rescored_as_under_the_built_in_rule():
    own, kl = load(selection=OWN), load(selection=OWN | {"method": "kl"})
    own = Design.from_stored(own.stored, own.bank)
    correction = Correction(parameters=replace(kl.bank, a=2 * kl.bank.a), cutscores=(0.2,))
    for seed in range(5):
        events = sit(own, seed)
        assert decide_again(own, events).event is None
        expected = rescore(kl, replay(sit(kl, seed)), correction)
        assert rescore(own, replay(events), correction)[:3] == expected[:3]


def test_tuning_keeps_a_users_criterion_and_other_endings_and_names_them():
    study = make_study({"selection": OWN, "stopping": BOUNDS | {"se": 0.2}})
    [present] = study.cells
    family = Family(present, study.examinees, "glr", present.design.selection, 3)
    tried = family.cell([0.5]).design
    assert (tried.selection, tried.stopping.se) == (present.design.selection, 0.2)
    assert family.other_criteria() == []
    assert describe(present.design) == (
        "custom triangle on sprt, delta 0.3, se 0.2, 1 to 30 items, "
        "selected by custom thompson_eq_6, aimed at the estimate"
    )
