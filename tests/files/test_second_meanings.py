"""What could mean two things is read as its author meant it, or is named before it counts."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cutscore
from cutscore import CutscoreError
from cutscore.appeals.rescoring import Correction
from cutscore.files.answers.corrections import read_scores
from cutscore.files.answers.forms import read_key

ITEMS = {"id": ["A", "B", "C", "D"], "b": [0, 1, 2, -1]}


def design(tables=None, **columns):
    bank = {"items": ITEMS | columns, "D": 1, "keep": [*columns.keys() - {"a"}]}
    stopping = {"method": "fixed", "max_items": 2}
    return cutscore.load_design(
        {"cutscores": [0], "bank": bank, "stopping": stopping} | (tables or {})
    )


def rules(*rules):
    return {"blueprint": {"rules": rules}}


def test_a_formula_that_was_never_calculated_is_no_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "b", "c"], ["A", 0.5, "=1/4"]):
        book.active.append(row)
    book.save(tmp_path / "bank.xlsx")
    with pytest.raises(CutscoreError, match="formula in C2 was never calculated"):
        cutscore.load_bank(tmp_path / "bank.xlsx", D=1)


def test_an_index_names_the_rows_unless_it_only_counts_them():
    answers = pd.DataFrame({"A": [1, 0], "B": [0, 0]})
    for index, ids in (([101, 102], ["101", "102"]), ([0, 1], ["1", "2"])):
        assert list(cutscore.score(design(), answers.set_axis(index))["examinee"]) == ids
        items = pd.DataFrame({"b": [0.5, -1]}, index)
        assert list(cutscore.load_bank(items, D=1).ids) == ids


def test_an_array_is_matched_to_the_items_by_position():
    scored = cutscore.score(design(), np.array([[1, 0, 0, 1]]))
    assert scored["theta"][0] == cutscore.score(design(), {"A": 1, "B": 0, "C": 0, "D": 1}).theta


@pytest.mark.parametrize(
    ("columns", "question"),
    [
        ({"id": "pp", "item": "AB", "score": "11", "new_score": "00"}, "or in 'new_score'"),
        ({"id": "pp", "item": "AB", "score": "11", "attempt": "12"}, "several sittings"),
        ({"A": "10", "B": "10", "C": "10", "D": "10", "D.1": "01"}, "'D.1' holds scores"),
    ],
)
def test_a_second_version_of_the_answers_is_asked_about(columns, question):
    table = pd.DataFrame({name: list(cells) for name, cells in columns.items()})
    with pytest.raises(CutscoreError, match=question):
        cutscore.score(design(), table)
    assert len(cutscore.score(design(), table, ignore=[table.columns[-1]])["theta"])


def test_a_column_that_takes_back_a_key_or_a_correction_is_not_passed_over():
    with pytest.raises(CutscoreError, match="in 'key' or in 'new_key'"):
        read_key(pd.DataFrame({"item": ["A"], "key": ["B"], "new_key": ["C"]}))
    with pytest.raises(CutscoreError, match="status has 'rejected'"):
        read_scores({"session": ["s"], "item": ["A"], "score": [1], "status": ["rejected"]})


@pytest.mark.parametrize("cell", ["law/tax", "law\ntax", "['law', 'tax']", "law and tax"])
def test_a_cell_that_holds_the_sought_value_among_others_is_named(cell):
    rule = rules({"exclude": 'area == "tax"'})
    with pytest.raises(CutscoreError, match=r"rule 1 .*for C, the column area holds .*law"):
        design(rule, area=["tax", "law", cell, "tax law"])
    assert not design(rule, area=["tax", "law", "law and order", "tax law"]).notes


@pytest.mark.parametrize(
    ("rule", "cells", "fault", "mended"),
    [
        ({"each": "mark", "count": [0, 1]}, "1.1 1.10 2 3", "for A.* 1.1 and 1.10", "1 1.0 2 3"),
        ({"order": "mark"}, "9 10 2 K", "for D.* 10 would come before 2", "09 10 02 K"),
        ({"exclude": "mark == TRUE"}, "TRUE yes 0 0", "for B.* neither TRUE", "1 WAHR FALSCH 0"),
    ],
)
def test_cells_that_a_rule_would_misread_are_refused(rule, cells, fault, mended):
    with pytest.raises(CutscoreError, match=fault):
        design(rules(rule), mark=cells.split())
    assert not design(rules(rule), mark=mended.split()).notes


def test_a_set_has_no_column_in_which_its_items_differ():
    tables = rules({"of": "sets", "exclude": "words > 9"}) | {"sets": {"attribute": "text"}}
    with pytest.raises(CutscoreError, match="the items of q differ in words"):
        design(tables, text=list("ppqq"), words=[5, 5, 12, ""])


def test_a_set_is_the_same_in_any_letter_case():
    read = design({"sets": {"attribute": "passage"}}, passage=["P1", "p1", "n.a.", "--"])
    assert read.programme.set_names == ["P1", "P1", None, None]


def test_a_set_has_one_name_in_the_bank_and_in_its_table():
    sets = {"attribute": "passage", "attributes": {"id": ["1.00", "p2", "1.10"]}}
    read = design({"sets": sets}, passage=["1", "1.0", "P2", "1.10"])
    assert read.programme.set_names == ["1", "1", "P2", "1.10"]


@pytest.mark.parametrize("lone", ["0", "FALSE", "standalone"])
def test_a_set_that_may_stand_for_none_is_asked_about(lone):
    def names(**keys):
        sets = {"attribute": "passage", **keys}
        return design({"sets": sets}, passage=[lone, lone, "7", "7"]).programme.set_names

    with pytest.raises(CutscoreError, match=f'set sets.standalone = "{lone}"; if they form one'):
        names()
    assert names(standalone=lone) == [None, None, "7", "7"]
    assert names(standalone="") == names(attributes={"id": [lone, "7"]}) == [lone, lone, "7", "7"]


def test_a_passage_whose_two_tables_disagree_is_refused():
    def read(words, own):
        sets = {"attribute": "passage", "attributes": {"id": ["P", "Q"], "words": own}}
        tables = {"sets": sets} | rules({"of": "sets", "exclude": "words > 1000"})
        return design(tables, passage=list("PPQQ"), words=words)

    with pytest.raises(CutscoreError, match="P has the words '200', but '1500' in the bank"):
        read([1500, 1500, 300, 300], ["200", "300"])
    with pytest.raises(CutscoreError, match=r"sets\.attributes: .*for Q, the column words .*#REF!"):
        read([15, 20, 30, 30], ["200", "#REF!"])
    assert read([200, 200, 300, 300], ["200.0", "300"]).sets
    assert read([15, 20, 30, 30], ["200", "300"]).sets  # these are the items' own words


def test_a_column_that_a_rule_names_is_an_attribute_unless_it_is_likely_a_parameter():
    def read(name, cells):
        tables = {"bank": {"items": ITEMS | {name: cells}, "D": 1}}
        return design(tables | rules({"exclude": f"{name} > 0.85"}))

    assert "share" in read("share", [0.9, 0.4, 0.3, 0.6]).bank.attributes
    with pytest.raises(CutscoreError, match=r'columns\.a = "alpha"'):
        read("alpha", [0.9, 0.4, 0.3, 0.6])


def test_a_rule_that_matches_too_few_is_named_with_the_other_faults():
    with pytest.raises(CutscoreError, match=r"matches only 1 scored items\n.*no column 'dok'"):
        design(rules({"where": 'id == "A"', "count": 2}, {"exclude": "dok == 1"}))


@pytest.mark.parametrize("tables", [{"x" * 30_000: 1}, {"stopping": {"method": "x" * 30_000}}])
def test_a_long_unknown_word_is_cut_short(tables):
    with pytest.raises(CutscoreError, match="unknown") as refusal:
        design(tables)
    assert len(str(refusal.value)) < 400


def test_a_person_whom_the_total_counts_is_no_summary():
    rows = {"name": ["Ann", "Bo", "Min", "Total"], "A": [1, 1, 1, 3], "B": [1, 0, 0, 1]}
    assert list(cutscore.score(design(), pd.DataFrame(rows))["examinee"]) == ["Ann", "Bo", "Min"]


def test_new_parameters_may_not_reset_a_slope_that_they_leave_out():
    steep, moved = design(a=[1.4] * 4), cutscore.load_bank({"id": ["A"], "b": [0.5]}, D=1)
    with pytest.raises(CutscoreError, match="gives no a, which A has"):
        Correction(parameters=moved).recalibrated(steep, (), frozenset())
    assert Correction(parameters=moved).recalibrated(design(), (), frozenset())[0][3] == (0.5,)
