"""Answers that could be misread are asked about, and ordinary ones are not."""

import numpy as np
import pytest

from cutscore.files.answers.reader import read_responses
from cutscore_schemas.errors import CutscoreError
from tests.answers import advice_in, bank_with, scores_of
from tests.tables import save

RIGHT_WRONG = bank_with(A=1, B=1, C=1)
RATINGS = bank_with(A=4, B=4, C=4)
MIXED = bank_with(A=1, B=1, C=4)


@pytest.fixture
def advice(read_answers):
    """The settings that the refusal of a file suggests."""

    def advice(*arguments, **settings):
        with pytest.raises(CutscoreError) as refusal:
            read_answers(*arguments, **settings)
        return advice_in(refusal.value)

    return advice


def wide(rows):
    return "id,A,B,C / " + " / ".join(f"p{n},{','.join(row)}" for n, row in enumerate(rows.split()))


@pytest.mark.parametrize(
    ("bank", "rows", "settings"),
    [
        (RATINGS, "121 232 443", {}),
        (RATINGS, "121 232 555", {}),
        (RATINGS, "455 545 444", {"missing_marks": ["5"]}),
        (RATINGS, "455 545 444", {"wrong_marks": ["5"]}),
        (RATINGS, "102 210 313", {"missing_marks": ["0"]}),
        (RIGHT_WRONG, "121 222", {}),
        (MIXED, "125 211", {}),
    ],
)
def test_scores_that_may_start_at_1_are_asked_about_and_never_advised_away(
    advice, bank, rows, settings
):
    assert advice(wide(rows), bank, **settings) == [{"lowest": 1}, {"lowest": 0}]


def test_lowest_settles_where_scores_start(read_answers):
    assert scores_of(read_answers(wide("121 435"), RATINGS, lowest=1)) == [[0, 1, 0], [3, 2, 4]]
    assert scores_of(read_answers(wide("121 432"), RATINGS, lowest=0)) == [[1, 2, 1], [4, 3, 2]]
    marked = read_answers(wide("095"), RATINGS, lowest=1, missing_marks=["0"], wrong_marks=["9"])
    assert scores_of(marked) == [[-1, 0, 4]]


def test_a_mark_left_over_from_reading_at_0_cannot_drop_the_top_score(read_answers):
    with pytest.raises(CutscoreError, match="with lowest = 1, '5' is a score"):
        read_answers(wide("125"), RATINGS, lowest=1, missing_marks=["5"])


def test_some_items_that_start_at_1_among_others_that_do_not_must_be_recoded(read_answers):
    with pytest.raises(CutscoreError, match=r"items with 5 categories.*subtract 1") as refusal:
        read_answers(wide("015 101"), MIXED)
    assert {"lowest": 0} in advice_in(refusal.value)
    with pytest.raises(CutscoreError, match="'0' is not a score from 1"):
        read_answers(wide("015 101"), MIXED, lowest=1)


@pytest.mark.parametrize("rows", ["123 341 442", "ABC DBA"])
def test_options_that_were_never_scored_are_to_be_scored_before_any_is_a_mark(read_answers, rows):
    with pytest.raises(
        CutscoreError, match=r"replace it with its score.*if not, say what it marks"
    ):
        read_answers(wide(rows), RIGHT_WRONG)


@pytest.mark.parametrize(
    ("bank", "rows", "settings"),
    [
        (RIGHT_WRONG, "111 " * 50, {}),
        (RIGHT_WRONG, "101 121", {"missing_marks": ["2"]}),
        (RATINGS, "123", {}),
        (RATINGS, "232 343 444", {}),
        (RATINGS, "121 232 440", {}),
        (MIXED, "101 011 002 103 111 012", {}),
        (MIXED, "111 112 113 114 114 113", {}),
    ],
)
def test_small_and_ordinary_files_are_read_unasked(read_answers, bank, rows, settings):
    assert len(read_answers(wide(rows), bank, **settings)) == len(rows.split())


def test_an_able_cohort_is_read_unasked(read_answers):
    scores = np.random.default_rng(1).choice([1, 2, 3, 4], (200, 3), p=[0.02, 0.1, 0.38, 0.5])
    rows = " ".join("".join(map(str, row)) for row in scores)
    assert scores_of(read_answers(wide(rows), RATINGS)) == scores.tolist()


def test_an_omission_is_wrong_on_request(read_answers):
    text = "id,A,B,C,note / a,-,–,, / b,NA,9,1,"
    told = read_answers(text, RIGHT_WRONG, wrong_marks=["-", "9"])
    assert scores_of(told) == [[0, 0, -1], [-1, 0, 1]]
    assert scores_of(read_answers("id,A,note / a,,", RIGHT_WRONG, wrong_marks=[""])) == [
        [0, -1, -1]
    ]
    with pytest.raises(CutscoreError, match="both no answer and a wrong one"):
        read_answers(text, RIGHT_WRONG, wrong_marks=["9"], missing_marks=["9.0"])


def test_advice_keeps_the_marks_that_were_given(advice):
    both = [{"missing_marks": ["9", "8"]}, {"wrong_marks": ["8"]}]
    assert advice(wide("980"), RIGHT_WRONG, missing_marks=["9"]) == both


def test_names_that_look_the_same_are_the_same(read_answers):
    text = "who,item,score / Zoë Roe,A,1 / Zoe\u0308\xa0Roe,B\u200b,0 / Zoë  Roe,Pilot 1,1"
    read = read_answers(text, RIGHT_WRONG, ignore=["pilot\xa01"])
    assert (read.ids, scores_of(read)) == (["Zoë Roe"], [[1, 0, -1]])


@pytest.mark.parametrize(
    "row",
    [
        "Total,1,1,0",
        "TOTAL:,1,1,0",
        "Sum,1,1,0",
        "Mean,0.5,0.5,0",
        "Class average (n=2),0.5,0.5,0",
        "SD,0.7,0.7,0",
        "Summe,1,1,0",
        "KEY,1,1,1",
        "Answer key,B,D,A",
        "Points possible,1,1,1",
    ],
)
def test_a_summary_or_a_key_is_not_a_person(read_answers, row):
    for rows in (f"{row} / a,1,1,0 / b,0,0,0", f"a,1,1,0 / b,0,0,0 / {row}"):
        read = read_answers(f"id,A,B,C / {rows}", RIGHT_WRONG)
        assert (read.ids, scores_of(read)) == (["a", "b"], [[1, 1, 0], [0, 0, 0]])
        assert any("not a person" in note for note in read.notes)


def test_a_summary_may_be_labelled_outside_the_id_column(read_answers):
    text = "surname,id,A / Key,1,1 / Total,2,0 / Total,,1"
    assert read_answers(text, RIGHT_WRONG).ids == ["1", "2"]


def test_people_whose_names_could_be_labels_are_kept(read_answers):
    names = ["Max", "weak", "average", "Totalia", "SD", "Keys Roe", "Min"]
    text = "name,A,B / " + " / ".join(f"{name},1,0" for name in names)
    assert read_answers(text, RIGHT_WRONG).ids == names


@pytest.mark.parametrize("row", ["Sum,1,0,0", "Mean,1,0,0", "Max,1,1,0", "Key,1,1,1"])
def test_a_label_alone_leaves_nobody_out(read_answers, row):
    rows = ["a,1,1,0", "b,0,1,0", row]
    read = read_answers(" / ".join(["name,A,B,C", *rows]), RIGHT_WRONG)
    assert read.ids == ["a", "b", row.split(",")[0]]
    long = [
        f"{r.split(',')[0]},{i},{x}"
        for r in rows
        for i, x in zip("ABC", r.split(",")[1:], strict=True)
    ]
    assert read_answers(" / ".join(["name,item,score", *long]), RIGHT_WRONG).ids == read.ids


def test_a_total_counts_the_person_named_sum(read_answers):
    text = "name,A,B,C / a,1,1,0 / b,0,1,0 / Sum,1,0,1 / c,0,0,0 / Sum (all),2,2,1"
    assert read_answers(text, RIGHT_WRONG).ids == ["a", "b", "Sum", "c"]


@pytest.mark.parametrize("last", ["Yhteensä,2,1,0", ",2,1,0", "Keskiarvo,1,0.5,0"])
def test_a_last_row_that_no_person_could_have_is_a_summary_in_any_language(read_answers, last):
    assert read_answers(f"id,A,B,C / a,1,1,0 / b,1,0,0 / {last}", RIGHT_WRONG).ids == ["a", "b"]


@pytest.mark.parametrize("last", ["Max,1,1,0 / Total,2,1,0", "KEY,1,0,1"])
def test_a_row_that_may_not_be_a_person_is_settled_either_way(read_answers, last):
    text = f"id,A,B,C / a,1,1,0 / b,1,0,0 / {last}"
    with pytest.raises(CutscoreError, match=f"'{last[:3]}' may be a summary or a key") as refusal:
        read_answers(text, RIGHT_WRONG)
    out, kept = advice_in(refusal.value)[-2:]
    assert read_answers(text, RIGHT_WRONG, **out).ids == ["a", "b"]
    assert read_answers(text, RIGHT_WRONG, **kept, ignore=["Total"]).ids == ["a", "b", last[:3]]


@pytest.mark.parametrize(
    "text",
    [
        "id,A,B / a,1,0 / b,0,0 / Total,9,9",
        "id,item,score / a,A,1 / b,A,0 / Total,A,1 / Total,,1",
    ],
)
def test_a_total_that_its_cells_do_not_bear_out_is_left_out_on_request(read_answers, advice, text):
    assert advice(text, RIGHT_WRONG)[0] == {"ignore": ["Total"]}
    assert read_answers(text, RIGHT_WRONG, ignore=["Total"]).ids == ["a", "b"]


def test_a_row_that_is_neither_scores_nor_a_summary_is_left_out_only_on_request(read_answers):
    text = "id,A,B,C / a,1,1,0 / b,1,0,0 / Ziel,0.7,0.7,0.7"
    with pytest.raises(CutscoreError, match=r"row 4, column A: .*give its id to ignore"):
        read_answers(text, RIGHT_WRONG)
    assert read_answers(text, RIGHT_WRONG, ignore=["ziel"]).ids == ["a", "b"]


def test_all_that_must_be_settled_is_said_at_once_in_a_few_lines(read_answers):
    rows = " / ".join(f"5b,{40100 + n},{1 + n % 2},{n % 2},{9 if n % 3 else 2}" for n in range(600))
    with pytest.raises(CutscoreError) as refusal:
        read_answers("Klasse,Matrikel,A,Bb,C / " + rows, RIGHT_WRONG)
    assert len(str(refusal.value).splitlines()) <= 5
    told = {"id_column": "Matrikel", "ignore": ["Bb"], "lowest": 1, "missing_marks": ["9"]}
    assert all({key: told[key]} in advice_in(refusal.value) for key in told)


@pytest.mark.parametrize("style", ["plain", "workbook"])
def test_a_formula_that_failed_is_no_blank(tmp_path, style):
    path = save(tmp_path, [["id", "A", "B"], ["p", "1", "#REF!"], ["q", "0", "1"]], style)
    with pytest.raises(CutscoreError, match=r"column B: '#REF!' is not a score.*mend the formula"):
        read_responses(path, RIGHT_WRONG)


def test_ids_under_an_unknown_name_are_asked_about(read_answers, advice):
    text = "Klasse,Matrikel,Alter,A / 5b,40117,11,1 / 5b,40252,12,0"
    named, numbered = advice(text, RIGHT_WRONG)
    assert read_answers(text, RIGHT_WRONG, **named).ids == ["40117", "40252"]
    assert read_answers(text, RIGHT_WRONG, **numbered).ids == ["1", "2"]
    with pytest.raises(CutscoreError, match=r"no column 'Matrikl'.*did you mean 'Matrikel'"):
        read_answers(text, RIGHT_WRONG, id_column="Matrikl")


def test_a_refusal_lists_the_columns_in_any_language(read_answers):
    with pytest.raises(CutscoreError, match="its columns are Prüfling, Frage 1, Frage 2"):
        read_answers("Prüfling;Frage 1;Frage 2 / x;1,0;0,0 / y;0,0;1,0", RIGHT_WRONG)


@pytest.mark.parametrize(
    "rows",
    [
        "id,subject,A,B,C / p1,maths,1,0,1 / p2,maths,0,0,1",
        "id,subject,item,score / p1,maths,A,1 / p2,maths,B,0",
    ],
)
def test_a_school_subject_is_not_taken_for_the_examinee(advice, read_answers, rows):
    assert advice(rows, RIGHT_WRONG) == [{"id_column": "id"}, {"id_column": "subject"}]
    assert read_answers(rows, RIGHT_WRONG, id_column="id").ids == ["p1", "p2"]


def test_subjects_who_are_all_different_are_the_examinees(read_answers):
    rows = "id,subject,A,B,C / 1,p1,1,0,1 / 2,p2,0,0,1"
    assert read_answers(rows, RIGHT_WRONG).ids == ["p1", "p2"]


def test_the_key_of_a_row_is_not_its_score(read_answers):
    rows = "person,item,response_id,response / p1,A,0,1 / p1,B,1,0"
    assert scores_of(read_answers(rows, RIGHT_WRONG))[0][:2] == [1, 0]


@pytest.mark.parametrize(
    "rows",
    ["id,A,B,C / Ito,1,0,1 / Key,1,1,1 / Lee,0,0,1", "id,item,score / Key,A,1 / Lee,A,0"],
)
def test_someone_named_key_is_not_left_out(read_answers, rows):
    assert "Key" in read_answers(rows, RIGHT_WRONG).ids


def test_an_id_that_only_numbers_the_answers_does_not_make_a_person_of_each(advice, read_answers):
    text = "id,Kandidat,item,score / 1,Ann,A,1 / 2,Ann,B,0 / 3,Bo,A,0"
    assert advice(text, RIGHT_WRONG) == [{"id_column": "Kandidat"}, {"id_column": "id"}]
    assert read_answers(text, RIGHT_WRONG, id_column="Kandidat").ids == ["Ann", "Bo"]


def test_row_numbers_from_r_do_not_hide_the_ids_beside_them(advice):
    text = ",Matrikel,A,B,C / 1,5521,1,1,0 / 2,5533,0,0,1"
    assert advice(text, RIGHT_WRONG) == [{"id_column": "Matrikel"}, {"id_column": ""}]


def test_items_in_rows_with_their_points_are_not_taken_for_a_row_per_answer(advice, read_answers):
    text = "item,points,Ann,Bo / A,1,1,0 / B,1,1,0 / C,1,0,1"
    *_, settings = advice(text, RIGHT_WRONG)
    assert scores_of(read_answers(text, RIGHT_WRONG, **settings)) == [[1, 1, 0], [0, 0, 1]]


def test_a_row_for_each_answer_under_unknown_names_is_refused_with_its_own_columns(read_answers):
    rows = " / Ann,A,1 / Ann,B,0 / Bo,A,0"
    with pytest.raises(CutscoreError, match="item and score; they are Wer, Frage, Punkte"):
        read_answers("Wer,Frage,Punkte" + rows, RIGHT_WRONG)
    assert read_answers("Wer,question_id,is_correct" + rows, RIGHT_WRONG).ids == ["Ann", "Bo"]


def test_a_key_or_a_total_may_be_labelled_beside_its_id(read_answers):
    head = "id,name,A,B,C / 7,Ann,1,0,1 / "
    assert read_answers(head + "0,KEY,1,1,1", RIGHT_WRONG).ids == ["7"]
    assert read_answers(head + "8,Key,1,0,1", RIGHT_WRONG).ids == ["7", "8"]
    assert read_answers(head + ",Итого,1,0,1", RIGHT_WRONG).ids == ["7"]


def test_a_word_that_may_be_an_answer_is_not_advised_away(read_answers):
    assert scores_of(read_answers("id;A;B;C / p;WAHR;FALSCH;WAHR", RIGHT_WRONG)) == [[1, 0, 1]]
    with pytest.raises(CutscoreError, match="if it is an answer, replace it with its score"):
        read_answers("id,A,B,C / p,right,0,1", RIGHT_WRONG)


def test_row_names_need_no_heading_as_r_writes_them(read_answers):
    answers = read_answers("A B C / Ann 1 1 0 / Bo 0 1 1 / Cy 0 0 1", RIGHT_WRONG)
    assert (answers.ids, scores_of(answers)[0]) == (["Ann", "Bo", "Cy"], [1, 1, 0])
