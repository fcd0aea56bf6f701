import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cutscore.files.banks.reader import load_bank
from cutscore.files.banks.writer import write_bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import validate
from tests.tables import STYLES, rows_of, save, save_workbook

MIXED = rows_of("""
    id,model,a,b,c,u,b1,b2,Content
    007,3PL,1.25,-0.5,0.2,,,,Algèbre
    B1,4PL,8,17.5,0.1,0.95,,,NA
    M3,GRM,1.5,,,,-1.25,0.75,geometry
    M4,GPCM,0.5,,,,1,-1,
""")


def load(folder=Path(), **keys):
    return load_bank(validate(BankSource, {"D": 1} | keys, "bank"), folder)


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "bank.csv").write_text(text.replace(" / ", "\n"))
        return load(tmp_path, file="bank.csv", **keys)

    return read


@pytest.mark.parametrize("style", STYLES)
def test_a_bank_reads_the_same_however_it_was_saved(tmp_path, style):
    bank = load(file=save(tmp_path, MIXED, style))
    assert bank.ids == ("007", "B1", "M3", "M4")
    assert bank.models == ("logistic", "logistic", "GRM", "GPCM")
    assert_array_equal(bank.a, [1.25, 8, 1.5, 0.5])
    assert_array_equal(bank.b, [[-0.5, np.nan], [17.5, np.nan], [-1.25, 0.75], [1, -1]])
    assert_array_equal([bank.c, bank.u], [[0.2, 0.1, 0, 0], [1, 0.95, 1, 1]])
    assert bank.attributes == {"content": ("Algèbre", "NA", "geometry", "")}


@pytest.mark.parametrize(
    "header",
    [
        "Item ID,Discrimination,Difficulty,Guessing",
        "name,slope,location,g",
        "item,a_param,b_param,c_param",
        '"",IRT a,IRT b,IRT c',
    ],
)
def test_columns_go_by_their_usual_names(read, header):
    assert read(f"{header} / M1,1.5,-1,0.2") == read("id,a,b,c / M1,1.5,-1,0.2")


def test_a_bank_with_only_b_is_rasch_and_numbered(read):
    bank = read("b / -1 / 0.5")
    assert (bank.ids, bank.a.tolist(), bank.c.tolist()) == (("1", "2"), [1, 1], [0, 0])


def test_a_short_name_wins_over_a_long_one_which_becomes_an_attribute(read):
    bank = read("name,id,difficulty,b / Fractions,M1,easy,-1")
    assert (bank.ids, bank.b[0, 0]) == (("M1",), -1)
    assert bank.attributes == {"name": ("Fractions",), "difficulty": ("easy",)}


def test_settings_settle_what_a_file_leaves_open(read):
    columns = {"id": "Aufgabe", "a": "Steigung", "b": "Lage", "c": ""}
    bank = read("Aufgabe;Steigung;Lage;c / M1;1,5;-1;0,2", columns=columns)
    assert (bank.ids, bank.a[0], bank.b[0, 0], bank.c[0]) == (("M1",), 1.5, -1, 0)
    assert read("a,b1,b2 / 1,0,1", model="GPCM").models == ("GPCM",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b / M1,1,", "row 2, column b: the difficulty is blank"),
        ("id,a,b / M1,,0", "row 2, column a: the discrimination is blank"),
        ("id,a,b / M1,0,0", "row 2, column a: the discrimination must be above 0"),
        ("id,a,b / M1,51,0", "row 2, column a: D·a is 51; .* another scale"),
        ("id,a,b / M1,1,inf", "row 2, column b: expected a number, got 'inf'"),
        ("id,b,Guessing / M1,0,1.25", "row 2, column Guessing: the lower asymptote"),
        ("id,b,c,u / M1,0,0.3,0.2", "row 2, column u: the upper asymptote"),
        ("id,b / M1,0 /  / M1,1", "row 4, column id: the id repeats that of row 2"),
        ("id,b / ,0", "row 2, column id: an id is"),
        ("id,b / #REF!,0", "row 2, column id: an id is"),
        ("id,a,b / M1,1,5,0,3", "row 2: .* decimal comma"),
        ('id,b,note / M1,0,"open / M2,1,x', "row 2: a quote is never closed"),
        ('id,b,note / M1,0,"open / M2,1,x / M3,2,"y"', 'row 2: a stray " joins'),
        ('id;area;b / M1;law;0 / M2;";1 / M3;";2', 'row 3: a stray " joins'),
        ("id,b / M1,0.5 / id,a,b / M2,1,0", "row 3: the table has 2 columns"),
        ("id,b, / M1,0,0.2", "row 2: '0.2' is in a column with no name"),
        ("id,model,a,b / M1,NRM,1,0", "row 2, column model: unknown model 'NRM'"),
        ("id,model,b / M1,2PL,0", "row 2, column a: the discrimination is blank"),
        ("id,model,a,b / M1,3PL,1,0", "row 2, column c: a 3PL item needs"),
        ("id,model,a,b,c / M1,2PL,1,0,0.2", "row 2, column c: a 2PL item has no lower"),
        ("model,a,b1,b2 / GRM,1,1,1", "row 2, column b2: graded thresholds must rise"),
        ("model,a,b1,b2,b3 / GRM,1,-1,,1", "row 2, column b2: the difficulty is blank"),
        ("model,a,b,b1 / GPCM,1,0,1", "row 2, column b1: beside b, set steps"),
        ("a,b1,b2 / 1,0,1", "row 2, column b2: several thresholds need a model"),
        ("id,b / M1,450 / M2,520", "another scale"),
        ("id,b / M1,0 / M2,1 / M3,125", "row 4, column b: .* another scale"),
        ("a1,a2,d / 1,0.5,0", "column a2 .* one dimension"),
        ("id,b,tau1,tau2 / M1,0,-1,1", "row 2, column tau1: beside b, set steps"),
        ("id,discrimation,b / M1,1.5,0", 'columns.a = "discrimation"'),
        ("id,alpha,b / M1,1.5,0", 'columns.a = "alpha"'),
        ("id,a,b,gamma / M1,1.5,0,0.2", 'columns.c = "gamma"'),
        ("id,a,b,D / M1,1,0,1.702", "the column D states D = 1.702, but D is 1"),
        ("id,a,b,d / M1,1,0,2.5", 'row 2, column d: .* set columns.d = ""'),
        ("id,b,par1 / M1,0,1.5", "column par1 looks like a parameter"),
        ("id,cats,a,b / M1,3,1,0", "row 2, column cats: says 3 categories"),
        ("A1,0.5 / id,b / M1,1", "row 1: looks like data, but is above the table"),
        ("id,b,B / M1,0,1", "'b' and 'B' could both be b"),
        ("id,a,c / M1,1,0.2", "no difficulty among the columns"),
        ("B1,1.5,0.5 / B2,1.1,0.2", "no header row"),
        ("id,a,b", "has 0 items"),
        ("", "no header row"),
    ],
)
def test_a_bad_bank_is_refused_with_the_cause_and_the_place(read, text, message):
    with pytest.raises(CutscoreError, match=f"bank.csv.*{message}"):
        read(text)


def test_all_bad_rows_are_reported_at_once(read):
    with pytest.raises(CutscoreError) as refusal:
        read("id,a,b,c / M1,1,,0 / M2,1,0,0 / M3,-1,0,1.25 / M1,1,0,0")
    places = [line.split(".csv, ")[1].split(":")[0] for line in str(refusal.value).splitlines()]
    assert places == ["row 5, column id", "row 2, column b", "row 4, column a", "row 4, column c"]


def test_a_fault_of_many_rows_is_reported_once():
    with pytest.raises(CutscoreError) as refusal:
        load(items=[{"a": 1, "b": None}] * 50 + [{"a": -1, "b": 0}])
    common, rare = str(refusal.value).splitlines()
    assert "row 1, column b: the difficulty is blank (item '1'; also rows 2, 3," in common
    assert common.endswith("13 and 37 more)")
    assert "row 51, column a" in rare


def test_an_item_has_at_most_twenty_categories():
    assert load(items=[{"model": "GPCM", "b": [0] * 19}]).top_scores.tolist() == [19]
    with pytest.raises(CutscoreError, match="20 categories"):
        load(items=[{"model": "GPCM", "b": [0] * 20}])


def test_d_is_never_guessed(read):
    with pytest.raises(CutscoreError, match="D is required"):
        read("id,a,b / M1,1,0", D=None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bank.csv", "id,b\né,0".encode("cp1252"), "not UTF-8"),
        ("bank.csv", "id,b\nM1,0".encode("utf-16-le"), "not UTF-8"),
        ("bank.xlsx", b"id,b\nM1,0", "cannot be read as a workbook"),
        ("bank.PAR", b"EXAM\n\n  1  12\nITEM0001TEST0001  1.0  0.5", "export a table"),
        ("other.csv", None, "No such file"),
    ],
)
def test_a_file_that_is_no_table_is_refused(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(CutscoreError, match=f"{name}: .*{message}"):
        load(tmp_path, file=name)


def test_a_pipe_is_refused_since_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(CutscoreError, match="not an ordinary file"):
        load(tmp_path, file="pipe")


def test_of_two_sheets_with_items_one_must_be_chosen(tmp_path):
    path = save_workbook(tmp_path, May=rows_of("id,b 7,0.5"), June=rows_of("id,b 7,1.5"))
    with pytest.raises(CutscoreError, match="'May', 'June' could each be meant"):
        load(file=path)
    assert load(file=path, sheet="June") == load(items=[{"id": "7", "b": 1.5}])


@pytest.mark.parametrize("keys", [{"file": "x.csv"}, {"items": [{"b": 0}], "attributes": "x.csv"}])
def test_with_no_folder_no_file_can_be_named(keys):
    with pytest.raises(CutscoreError, match="no file can be named"):
        load(None, **keys)


def test_attributes_from_a_second_file_are_matched_by_id(tmp_path, read):
    (tmp_path / "more.csv").write_text("Item areas\nID;Area;Enemies\nM9;x;\nM2;y;NA\nM1;z;M2\n")
    bank = read("id,b / M1,0 / M2,1", attributes="more.csv")
    assert bank.attributes == {"area": ("z", "y"), "enemies": ("M2", "")}
    with pytest.raises(CutscoreError, match=r"more\.csv: no row for the item 'M3'"):
        read("id,b / M1,0 / M3,1", attributes="more.csv")


COLUMNS = {
    "id": ["M1", "M2"],
    "model": ["2PL", "GRM"],
    "a": np.array([1 / 3, 2]),
    "b1": [0.5, -1],
    "b2": np.array([np.nan, 1]),
}


@pytest.mark.parametrize(
    "items",
    [
        COLUMNS,
        {name: COLUMNS[name] for name in ("id", "model", "a")}
        | {"b": np.array([[0.5, np.nan], [-1, 1]])},
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).set_index("id"),
        pd.DataFrame(COLUMNS).set_index("id").rename_axis(None),
    ],
)
def test_a_dict_of_arrays_or_a_data_frame_is_a_bank(items):
    rows = [
        {"id": "M1", "a": 1 / 3, "b": 0.5},
        {"id": "M2", "model": "GRM", "a": 2, "b": [-1, 1]},
    ]
    assert load(items=items) == load(items=rows)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"a": [1, 1], "b": [0]}, "differ in length"),
        ({"a": 1, "b": [0]}, "column a must hold a value for each item"),
        ([{"b": 0}, {"b": True}], "row 2, column b: expected a number"),
        ([{"b": 0, "note": {"deep": 1}}], "row 1, column note: expected a number or text"),
        ([{"b": 0, "id": "\ud800"}], "row 1, column id"),
        ([{"b": 0, f"note{n}": ""} for n in range(400)], "limit of 300 columns"),
        ([], "has 0 items"),
    ],
)
def test_bad_inline_items_are_refused(items, message):
    with pytest.raises(CutscoreError, match=message):
        load(items=items)


thetas = st.floats(-15, 15)
logistic = st.fixed_dictionaries(
    {"a": st.floats(0.01, 9), "b": thetas, "c": st.floats(0, 0.4), "u": st.floats(0.5, 1)}
)
polytomous = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["GRM", "GPCM"]),
        "a": st.floats(0.01, 9),
        "b": st.sets(thetas, min_size=1, max_size=4).map(sorted),
    }
)


@given(st.lists(logistic | polytomous, min_size=1, max_size=4), st.text('=+-@0é,;" ', max_size=4))
def test_the_clean_form_reads_back_as_the_same_bank(tmp_path, items, text):
    named = [item | {"id": f"{text}{n}", "content": text} for n, item in enumerate(items)]
    bank = load(items=named)
    write_bank(tmp_path / "clean.csv", bank)
    assert load(tmp_path, file="clean.csv") == bank


@given(st.lists(st.lists(st.sampled_from(sorted({*np.ravel(MIXED), "d", "a1", "par1", "1"})))))
def test_any_table_is_a_bank_or_a_refusal(tmp_path, rows):
    try:
        assert np.isfinite(load(file=save(tmp_path, rows)).b[:, 0]).all()
    except CutscoreError as error:
        assert "table.csv" in str(error)


def test_the_clean_form_keeps_attributes_that_look_like_parameters(tmp_path, read):
    names = ["upper", "beta", "alpha", "tau.cat1", "rating 2", "d", "dconstant"]
    bank = read(f"id,a,b,{','.join(names)} / M1,1,0,.9,.1,.2,.3,.4,1.7,1.7", keep=names)
    write_bank(tmp_path / "clean.csv", bank)
    assert load(tmp_path, file="clean.csv") == bank


def test_items_may_be_called_questions(read):
    assert read("Question ID,b / Q7,0 / Q9,1").ids == ("Q7", "Q9")
