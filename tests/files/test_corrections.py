"""A table of corrected scores is read as it was meant, or asked about."""

import tomllib

import pytest

from cutscore.files.answers.corrections import read_scores
from cutscore_schemas.errors import CutscoreError
from tests.tables import STYLES, rows_of, save


@pytest.fixture
def read(tmp_path):
    return lambda text, style="plain", **columns: read_scores(
        save(tmp_path, rows_of(text), style), columns
    )


@pytest.mark.parametrize("style", STYLES)
def test_a_reason_changes_nothing(read, style):
    assert read("item,score,reason M1,1,misprint M2,0,leak", style) == {
        (None, "M1"): 1,
        (None, "M2"): 0,
    }


def test_the_old_score_is_no_rival(read):
    assert read("session,item,old_score,score s1,M1,0,1") == {("s1", "M1"): 1}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("session,item,score,new_score s1,M1,0,1", {("s1", "M1"): 1}),
        ("item,score,new_score M1,0,1", {(None, "M1"): 1}),
        ("session,item,old_score,new_score s1,M1,0,1", {("s1", "M1"): 1}),
        ("Sitzung,item,score s1,M1,1", {("s1", "M1"): 1}),
        ("Sitzung,item,score 7,M1,1", None),
        ("candidate_ref,item,score,appeal_date s1,M1,1,2026-05-01", {("s1", "M1"): 1}),
        ("session,item,score,score_with_new_key s1,M1,0,1", {("s1", "M1"): 1}),
    ],
)
def test_a_column_that_would_change_the_meaning_is_asked_about(read, text, meant):
    with pytest.raises(CutscoreError, match="which column holds") as refusal:
        read(text)
    if meant:
        likeliest = str(refusal.value).partition("Set ")[2].partition(" or ")[0]
        assert read(text, **tomllib.loads(likeliest)["columns"]) == meant


def test_a_correction_is_for_everyone_once_that_is_said(read):
    assert read("item,score,Grund M1,1,Druckfehler", session="") == {(None, "M1"): 1}


@pytest.mark.parametrize("cell", ["#REF!", "NA", "0.5", "-1"])
def test_a_cell_that_is_no_score_is_refused(read, cell):
    with pytest.raises(CutscoreError, match=r"row 3: .* is not a score"):
        read(f"item,score M1,{cell}", "workbook")
