"""Studies and tuning under a blueprint."""

from dataclasses import replace
from html import unescape

import numpy as np
import pytest

from cutscore import CutscoreError, load_design, load_study, save_design, simulate, tune
from cutscore.design.study import Study
from cutscore.preparation import assembly
from cutscore.preparation.designs import prepared
from cutscore.reports.study import report
from cutscore.studies.blueprint import rule_rows, rule_tallies
from tests.blueprints import RANGES, attributed_items, blueprinted, simulated

RULES = [
    RANGES[0],
    {"of": "sets", "count": [1, 3]},
    {"mean": "words", "range": [40, 60]},
    {"sum": "words", "where": "dok == 1", "range": [0, 300]},
    {"all_or_none": 'id %in% c("M70", "M71")'},
]
ITEMS = attributed_items(100, sets=6, seed=3)
DESIGN = {
    "bank": {"items": ITEMS, "D": 1.702, "keep": ["words"]},
    "cutscores": [0.3],
    "stopping": {"method": "aci", "min_items": 8, "max_items": 24},
    "estimation": {"method": "map"},
    "sets": {"attribute": "passage"},
    "blueprint": {"rules": RULES},
}


def test_a_study_gives_each_rules_least_mean_and_greatest():
    results = simulate(load_study({"design": DESIGN, "examinees": {"n": 2500}}))
    _, tests = simulated(load_design(DESIGN), 2500, results.study.seed)
    items = {item["id"]: item for item in ITEMS}
    figures = [
        [100 * np.mean([items[i]["area"] == "A" for i in test]) for test in tests],
        [len({items[i]["passage"] for i in test} - {""}) for test in tests],
        [np.mean([items[i]["words"] for i in test]) for test in tests],
        [sum(items[i]["words"] for i in test if items[i]["dok"] == 1) for test in tests],
        [len({"M70", "M71"} & set(test)) for test in tests],
    ]
    for row, values in zip(results.rules, figures, strict=True):
        found = row["least"], row["mean"], row["greatest"]
        assert found == pytest.approx((min(values), np.mean(values), max(values))) and row["held"]
    assert "Every rule held in every test" in report(results)


def test_percentages_hold_as_written_unless_the_design_was_prepared_to_round_them():
    rules = [{"where": 'format == "essay"', "percent": [42, 55]}]
    design = prepared(blueprinted(rules, stopping=DESIGN["stopping"] | {"min_items": 10})[0])
    older = design.revised(assembly=design.assembly.model_dump(exclude={"inside"}))
    shares = []
    for each in (design, older):
        results, tests = simulated(each, 300)
        (row,) = rule_rows(each.programme, *rule_tallies(each.programme, results))
        essays = {item["id"] for item in attributed_items() if item["format"] == "essay"}
        shares.append(np.mean([42 <= 100 * len(essays & {*t}) / len(t) <= 55 for t in tests]))
        assert row[-2:] == (True, pytest.approx(shares[-1]))
    assert shares[0] == 1 and shares[1] < 0.6


def test_a_misspelt_id_is_named_on_loading_and_in_the_report(caplog):
    design = DESIGN | {"blueprint": {"rules": [{"exclude": "id %in% c('M40', 'M4O')"}]}}
    study = load_study({"design": design, "examinees": {"n": 20}})
    assert "no id is 'M4O'." in caplog.text
    assert "no id is 'M4O'." in unescape(report(simulate(study)))


def test_a_report_would_show_a_rule_that_was_broken():
    programme = blueprinted([*RANGES[:2], {"order": "dok"}])[0].programme
    unruled, _ = simulated(blueprinted([])[0], 100)
    assert [row[-2] for row in rule_rows(programme, *rule_tallies(programme, unruled))] == [
        False
    ] * 3


def test_a_report_gives_the_sizes_of_sets_and_would_show_one_that_was_broken():
    items = attributed_items(100, sets=30)
    design, _ = blueprinted([{"size": [2, 3]}], items)
    for tested, expected in ((design, (3, True)), (blueprinted([], items)[0], (6, False))):
        tallies = rule_tallies(design.programme, simulated(tested, 100)[0])
        ((name, _, low, high, *_, greatest, held, _),) = rule_rows(design.programme, *tallies)
        assert "each set" in name and (low, high) == (2, 3) and (greatest, held) == expected


def test_a_blueprint_is_prepared_once_and_travels_with_the_study(monkeypatch):
    calls, lengths = [], assembly._lengths
    monkeypatch.setattr(assembly, "_lengths", lambda *given: calls.append(1) or lengths(*given))
    grid = {"stopping.confidence": [0.9, 0.95], "selection.method": ["fisher", "kl"]}
    design = DESIGN | {"blueprint": {"rules": RULES[:2]}}
    study = simulate(load_study({"design": design, "grid": grid, "examinees": {"n": 50}})).study
    assert len(calls) == 1
    assert all(cell.design.is_prepared for cell in Study.from_stored(study.stored).cells)


def test_a_study_names_the_cell_whose_blueprint_cannot_be_met():
    rules = [RULES[:1], [RULES[0], {"where": 'area != "A"', "count": [0, 5]}]]
    with pytest.raises(CutscoreError, match=r"cell 2: .* cannot meet"):
        simulate(load_study({"design": DESIGN, "grid": {"blueprint.rules": rules}}))


@pytest.mark.parametrize("rule", ["optimal", "fixed"])
@pytest.mark.slow
def test_a_tuned_design_keeps_its_blueprint_and_is_saved_prepared(tmp_path, rule):
    study = load_study({"design": DESIGN | {"blueprint": {"rules": RULES[:2]}}})
    study = replace(study, examinees=replace(study.examinees, n=500))
    tuning = tune(study, pcc=0.9, rule=rule, effort=0.02)
    assert tuning.results.rules["held"].all()
    save_design(tuning.cell, tmp_path / "tuned.toml")
    assert (saved := load_design(tmp_path / "tuned.toml")) == tuning.design and saved.is_prepared
