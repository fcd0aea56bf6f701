"""A clean bank loads with no question, and any other takes one short message."""

import numpy as np
import pandas as pd
import pytest

import cutscore
from cutscore_schemas.design.selection import typical_seconds
from tests.clean_banks import MODELS, clean_bank
from tests.tables import rows_of, save


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "bank.csv").write_text(text.replace(" / ", "\n"))
        return cutscore.load_bank(tmp_path / "bank.csv", **{"D": 1} | keys)

    return read


def lines_of_refusal(read, text, **keys):
    with pytest.raises(cutscore.CutscoreError) as refusal:
        read(text, **keys)
    return str(refusal.value).splitlines()


@pytest.mark.parametrize("model", MODELS)
def test_a_clean_bank_loads_with_no_question(read, model):
    for seed in (*range(8), 17, 107, 221, 642):  # the last have many steps near 0
        text, keys, thresholds = clean_bank(model, seed)
        np.testing.assert_allclose(read(text, **keys).b, thresholds, atol=1e-9)


@pytest.mark.parametrize("model", ["GRM", "GPCM"])
def test_a_last_threshold_may_be_0(read, model):
    bank = read("id,a,b1,b2 / K1,1.10,-0.85,0.00 / K2,0.72,-0.20,1.35", model=model)
    assert bank.b[0].tolist() == [-0.85, 0]
    assert "A last step of 0, in K1, is read as a step, and not as padding." in bank.notes


def test_a_table_of_seven_items_takes_one_round(read):
    text = (
        "Nr;Steigung;b;tau1;tau2;Zeit;enemies / K7;1,2;0,1;;;1,5;K3 / K3;0,8;-0,4;;;2,5;K7 / "
        "K9;1,1;0,6;0,3;-0,3;1,0; / K2;0,9;1,2;0,5;-0,5;0,5; / K8;;;;;1,0; / K4;1,4;-1,1;;;2,0; / "
        "K5;1,0;0,9;;;1,5;"
    )
    columns = {"id": "Nr", "a": "Steigung"}
    lines = lines_of_refusal(read, text, D=None)
    for advice in ("'Steigung', 'Zeit'", "'id': 'Nr'", "D=1", "steps=", "model=", "skip_unc"):
        assert sum(advice in line for line in lines) == 1
    assert len(lines) == 6
    keys = {"keep": ["Zeit"], "steps": "subtract", "model": "GPCM", "skip_uncalibrated": True}
    assert len(read(text, columns=columns, **keys)) == 6


def test_a_difficulty_under_an_unknown_name_takes_one_round(read):
    text = "id,a,Lage / K1,1.2,-0.5 / K2,0.8,0.4 / K3,,"
    first, second, third = lines_of_refusal(read, text, D=None)
    assert "columns={'b': 'Lage'}" in first and "D=1" in second and "skip_unc" in third
    assert len(read(text, columns={"b": "Lage"}, skip_uncalibrated=True)) == 2


def test_a_message_is_short_and_has_what_a_setting_settles_first(read):
    rows = [f"M{n},-{n},x{n},{n}" for n in range(1, 600)]
    lines = lines_of_refusal(read, " / ".join(["id,a,b,c", *rows, "M0,,,"]), D=None)
    assert len(lines) == 5
    assert "D is required" in lines[0] and "skip_uncalibrated" in lines[1]


def test_a_column_whose_values_recur_holds_no_ids(read):
    rows = [f"{n % 3 - 1},{n % 20}" for n in range(60)]
    assert len(read(" / ".join(["b,Seite", *rows]))) == 60


def test_options_that_are_numbers_are_no_parameters(read):
    text = "id,Choice 1,Choice 2,Third,key,a,b / K1,1/3,0.25,1/4,1,1.1,0.2 / K2,5,1.5,12,2,0.9,0"
    assert list(read(text).attributes) == ["choice 1", "choice 2", "third", "key"]


@pytest.mark.parametrize("second", ["Which is right?", "Which is wrong?"])
def test_the_text_of_a_question_is_not_its_id_beside_its_number(read, second):
    assert read(f"question,b,Item Num / Which is right?,0,21 / {second},1,22").ids == ("21", "22")


@pytest.mark.parametrize(
    "text",
    [
        "id,question,A,B,C,answer / 1,Capital of Peru?,Lima,Quito,Cusco,A",
        "id,stem,A,B,C,D,key / 1,Two and two?,3,4,5,6,B",
        "id,stem,option 1,option 2,key / 1,Is it so?,yes,no,1",
        '<?xml version="1.0"?> / <quiz> / <question type="truefalse"></question> / </quiz>',
    ],
)
def test_questions_are_told_from_a_bank(read, text):
    (line,) = lines_of_refusal(read, text, D=None)
    assert "these are questions" in line and "cutscore calibrate" in line


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b,p,std / K1,2,0.1,95%,1.10 / K2,1.5,0.3,0.9,1.1 / K3,1,0,0.5,2.1 / K4,1,1,0.4,2.2",
        "id;b / K1;0,713 / K2;0,551 / K3;0,585 / K4;0,225 / K5;0,752",
        "id,a,b / Sum,1.2,-0.5 / Median,1.1,0.1 / Mode,0.9,0.7 / Range,1.5,-1 / Max,0.8,1.2",
        "id,b,dok,key / 1,0,2,A / 2,1,3,B / 3,2,1,A",
    ],
)
def test_what_no_parameter_or_summary_could_be_raises_no_question(read, text):
    assert len(read(text)) == text.count(" / ")


@pytest.mark.parametrize(
    ("text", "first", "keys"),
    [
        ("id,a,b,Anteil / K1,1,0,0.3 / K2,1,1,0.2", "keep=['Anteil']", {"keep": ["Anteil"]}),
        (
            "id,b,Steigung / K1,0,1.3 / K2,1,0.8",
            "{'a': 'Steigung'}",
            {"columns": {"a": "Steigung"}},
        ),
        ("id,Grenze1,Grenze2 / K1,-1.2,0.5 / K2,-0.1,0.4", "{'b1': 'Grenze1'}", None),
        ("item,easiness,se / A,1.2,.1 / B,-1,.1", "−easiness", None),
        ("id,xsi,se.xsi / K1,-1.2,0.1 / K2,0.4,0.1", "item_irt", None),
    ],
)
def test_the_first_remedy_is_the_likeliest(read, text, first, keys):
    message = "\n".join(lines_of_refusal(read, text, model="GRM" if "Grenze" in text else None))
    assert "=" not in message[: message.index(first)].removesuffix("columns=")
    assert "{'a': 'xsi'}" not in message
    assert ("{'b2': 'Grenze2'}" in message) == ("Grenze" in text)
    assert not keys or len(read(text, **keys)) == 2


def test_a_data_frame_stands_for_a_file_and_is_pointed_there_from_a_section():
    frame, advice = pd.DataFrame({"b": [0.5]}), r"^[^\n]*data frame as its file[^\n]*$"
    settings = {"stopping": {"method": "fixed", "max_items": 1}}
    with pytest.raises(cutscore.CutscoreError, match=advice):
        cutscore.load_design(settings | {"bank": frame})
    design = cutscore.load_design(settings | {"bank": {"file": frame, "D": 1}})
    assert design.bank.b.tolist() == [[0.5]]
    with pytest.raises(cutscore.CutscoreError, match=advice):
        cutscore.load_study({"design": design, "truth": frame})


def test_a_few_zeros_are_many_in_a_small_bank(read):
    text = "id,b1,b2,b3 / K1,-1.2,-0.6,0 / K2,-0.9,0.1,1.3 / K3,-0.3,0,0"
    assert "in K1, K3, may be padding" in lines_of_refusal(read, text, model="PCM")[0]
    assert read(text, model="PCM", padding=0).top_scores.tolist() == [2, 3, 1]


def test_the_thresholds_of_ltm_are_read(read):
    bank = read('"",Extrmt1,Extrmt2,Dscrmn / K1,-1.5,0.25,1.3', model="GRM")
    assert (bank.a.tolist(), bank.b.tolist()) == ([1.3], [[-1.5, 0.25]])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("id;b;seconds / K1;0,5;22,941 / K2;1;39,712", [22.941, 39.712]),
        ("id,b,seconds / K1,0.5,1.480 / K2,1,30", [1.48, 30]),
    ],
)
def test_the_parameters_show_the_decimal_mark(read, text, seconds):
    settings = {"bank": read(text), "stopping": {"method": "fixed", "max_items": 1}}
    assert typical_seconds(cutscore.load_design(settings).bank).tolist() == seconds


def test_enemies_are_told_by_their_cells_and_match_in_any_letter_case(read):
    text = "id,b,not with / K1,0,K2 K3 / K2,1, / K3,2,"
    assert "columns={'enemies': 'not with'}" in lines_of_refusal(read, text)[0]
    assert "enemies" not in read(text, keep=["not with"]).attributes
    assert read("id,b,enemies / K1,0,k2; K3 / K2,1, / K3,2,").attributes["enemies"][0] == "K2; K3"


def test_any_column_can_list_the_enemies(read, tmp_path):
    text = "id,b,Excludes / K1,0,K2 / K2,1,- / K3,2,"
    (line,) = lines_of_refusal(read, text)
    assert "columns={'enemies': 'excludes'}" in line
    assert read(text, columns={"enemies": "Excludes"}).attributes["enemies"] == ("K2", "", "")
    assert "enemies" not in read(text, columns={"enemies": ""}).attributes
    more = save(tmp_path, rows_of("id,foes K1,K2 K2,"))
    bank = read("id,b / K1,0 / K2,1", attributes=more, columns={"enemies": "foes"})
    assert bank.attributes["enemies"] == ("K2", "")
    assert "the roles are id" in lines_of_refusal(read, text, columns={"foes": "Excludes"})[0]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("Version,3 / id,b / K1,0.5", {"title_rows": 1}),
        ("id,b, / K1,0.5,checked", {"keep": [""]}),
        ("id,a1,a2,d / K1,1,0.3,-0.5", {"columns": {"a2": ""}, "keep": ["a2"]}),
        ("id,b,tau1 / K1,0.25,0.25", {"padding": "none"}),
    ],
)
def test_a_setting_dismisses_each_suspicion(read, text, keys):
    (line,) = lines_of_refusal(read, text, steps="add")
    assert "{}={!r}".format(*next(iter(keys.items()))) in line
    assert read(text, steps="add", **keys).b.tolist() == [[0.5]]


def test_one_padded_threshold_that_is_out_of_order_tells_of_the_others(read):
    rows = [f"M{n},-1.2{n % 10},{n / 50 - 0.31:.2f}" for n in range(40)]
    text = " / ".join(["id,b1,b2", *rows, "K1,-0.85,0.00", "K2,0.45,0.00"])
    assert "set padding=0 (item 'K2')" in lines_of_refusal(read, text, model="GRM")[0]
    assert read(text, model="GRM", padding=0).top_scores[-2:].tolist() == [1, 1]


def test_zeros_in_a_column_that_other_rows_leave_blank_are_asked_about(read):
    rows = [f"M{n},-1.2{n % 10},{n / 50 - 0.31:.2f}," for n in range(40)]
    text = " / ".join(["id,b1,b2,b3", *rows, *(f"K{n},-1.15,-0.45,0.00" for n in range(3))])
    assert "in K0, K1, K2, may be padding" in lines_of_refusal(read, text, model="GRM")[0]


def test_a_heading_may_be_wrapped_over_two_lines(read):
    bank = read('id,a,b,"content / area",key / K1,1.2,0.5,law,A / K2,1.3,-0.4,tax,B')
    assert bank.ids == ("K1", "K2") and bank.attributes["content\narea"] == ("law", "tax")


def test_a_stem_of_several_lines_is_no_run_of_rows(read):
    bank = read('id,b,stem / K1,0.5,"Which? / Red, green, or blue" / K2,-0.4,"Why? / "')
    assert bank.attributes["stem"] == ("Which?\nRed, green, or blue", "Why?")


def test_an_item_that_happens_to_be_its_name_can_be_kept(read):
    text = "id,b / K,-1.5 / L,0.5 / M,-0.5"
    assert read(text).ids == ("K", "L") and read(text, keep=["M"]).ids == ("K", "L", "M")


def test_decimal_commas_between_semicolons_under_unknown_names_are_not_split(read):
    text = "Nom;Pente;Seuil / Q1;1,5;0,25 / Q2;1,5;0,75"
    assert "among the columns Nom, Pente, Seuil" in lines_of_refusal(read, text)[0]
    bank = read(text, columns={"id": "Nom", "a": "Pente", "b": "Seuil"})
    assert (bank.a.tolist(), bank.b.tolist()) == ([1.5, 1.5], [[0.25], [0.75]])
