"""Answers, keys, corrections and ratings are read as meant, or the first remedy is right."""

import tomllib

import pandas as pd
import pytest

from cutscore.files.answers.corrections import read_scores
from cutscore.files.answers.forms import read_forms
from cutscore.files.settings.standard import read_ratings
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings
from tests.answers import advice_in, bank_with, scores_of
from tests.tables import rows_of, save

BANK = bank_with(Q1=1, Q2=1, Q3=1)


def refusal(read, *arguments, **settings):
    with pytest.raises(CutscoreError) as caught:
        read(*arguments, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("id,Q1,Q2 / a,1,0 / id,Q1,Q2 / b,0,0", "row 3: repeats the header; remove it"),
        (
            "id,Q1,Q2 / a,1,0 / id,Q2,Q1 / b,0,1",
            "row 3: repeats the header; give each table a file",
        ),
        ("id,item,score / a,Q1,1 / id,item,score", "row 3: repeats the header; remove it"),
    ],
)
def test_a_second_header_is_the_only_fault(read_answers, text, fault):
    assert str(refusal(read_answers, text, BANK)).split(", ", 1)[1] == fault


@pytest.mark.parametrize(("separator", "ids"), [(",", "12"), (",", "ab"), (";", "75")])
def test_row_names_from_r_need_no_heading_with_any_separator(read_answers, separator, ids):
    text = 'Q1,Q2,Q3 / "{}",1,0,1 / "{}",0,0,1'.format(*ids).replace(",", separator)
    read = read_answers(text, BANK)
    assert (read.ids, scores_of(read)) == ([*ids], [[1, 0, 1], [0, 0, 1]])


def test_a_decimal_comma_makes_no_row_names(read_answers):
    assert "decimal comma" in str(refusal(read_answers, "Q1,Q2 / 2,0,1 / 1,0,1", BANK))


def test_full_marks_under_no_id_are_settled_either_way(read_answers):
    text = "id,Q1,Q2,Q3 / a,1,0,0 / b,1,1,0 / ,1,1,1"
    out, kept = advice_in(refusal(read_answers, text, BANK))
    assert read_answers(text, BANK, **out).ids == ["a", "b"]
    assert read_answers(text, BANK, **kept).ids == ["a", "b", ""]


@pytest.mark.parametrize("text", ["id,Q1,Q2 / a,#N/A,-", "id,item,score / a,Q1,#N/A / a,Q2,-"])
def test_a_failed_lookup_is_a_missing_answer_only_when_declared(read_answers, text):
    with pytest.raises(CutscoreError, match=r"lookup failed, mend it.*missing_marks = ..#N/A"):
        read_answers(text, BANK)
    notes = read_answers(text, BANK, missing_marks=["#N/A"]).notes
    assert "Missing answers, which are neither right nor wrong: 2." in notes


def test_an_address_is_offered_as_the_id_before_a_timestamp(read_answers):
    text = "Timestamp,Email,Q1,Q2 / 1/2/2026 9:00,a@x.org,1,0 / 1/2/2026 9:03,b@x.org,0,1"
    with pytest.raises(CutscoreError, match='Set id_column = "Email" or'):
        read_answers(text, BANK)


def test_an_item_with_two_columns_is_not_called_unknown(read_answers):
    with pytest.raises(CutscoreError, match=r"^[^\n]*two columns are for the item 'Q1'$"):
        read_answers("id,Q1,Q1 / a,1,0", BANK)


def test_items_in_rows_need_no_heading_however_many_the_people(read_answers):
    people = [f"p{n}" for n in range(150)]
    text = f",{','.join(people)} / Q1{',1' * 150} / Q2{',0' * 150}"
    assert read_answers(text, BANK).ids == people


def test_a_date_names_nobody(read_answers):
    text = "item,score,taken / Q1,1,2026-03-04 / Q2,0,2026-03-05"
    assert "no column examinee" in str(refusal(read_answers, text, BANK))


def test_a_single_1_does_not_suggest_that_scores_start_there(read_answers):
    read = read_answers("id,A,B,C / p,3,1,2 / q,2,2,3", bank_with(A=3, B=3, C=3))
    assert scores_of(read) == [[3, 1, 2], [2, 2, 3]]


def test_someone_among_several_summaries_is_kept(read_answers):
    text = "id,Q1,Q2 / Max,1,1 / a,0,1 / Min,0,0 / Sum,1,0 / M,0.5,0.5 / SD,0.58,0.58"
    assert read_answers(text, BANK).ids == ["Max", "a", "Min", "Sum"]


def test_a_key_of_two_options_does_not_mark_everyone_wrong():
    def marked(*given):
        table = pd.DataFrame({"Q1": given, "Q2": ["A", "B"]})
        return read_forms([table], AnswerSettings(), {"Q1": "A,B", "Q2": "A"}).forms[0].scores

    assert "nobody gave all the keys of Q1" in str(refusal(marked, "A", "B"))
    assert marked("A,B", "B").tolist() == [[1, 0], [1, 0]]


def test_numbers_beside_a_correction_with_no_session_may_be_the_sessions():
    table = {"reference": ["007"], "item": ["Q1"], "score": [1]}
    first = str(refusal(read_scores, table)).partition("Set ")[2].partition(" or ")[0]
    assert read_scores(table, tomllib.loads(first)["columns"]) == {("007", "Q1"): 1}


def test_an_index_names_the_sessions_unless_it_only_counts(tmp_path):
    table = pd.DataFrame({"item": ["Q1"], "score": [1]}, index=["s1"])
    assert read_scores(table) == {("s1", "Q1"): 1}
    numbered = save(tmp_path, rows_of(",item,score 1,Q1,1 2,Q2,0"))
    assert read_scores(numbered) == {(None, "Q1"): 1, (None, "Q2"): 0}


@pytest.fixture
def ratings(tmp_path):
    return lambda text, **settings: read_ratings(
        save(tmp_path, rows_of(text)), BANK, AnswerSettings(**settings)
    )[0]


MEANS = pytest.approx({"Q1": 0.6, "Q2": 0.5})


@pytest.mark.parametrize(
    "text",
    [
        "item,Ann,Bo,Mean,SD Q1,50,70,60,14.1 Q2,40,60,50,14.1",
        "item,L,M,N Q1,50,70,60 Q2,40,60,50",
        "item,Ann,Bo Q1,50%,70% Q2,40%,60% Mean,45%,65%",
        "item,Ann,Bo,Mean q1,.5,.7,.6 q2,.4,.6,.5 Total,.9,1.3,1.1",
    ],
)
def test_only_the_summaries_of_ratings_are_left_out(ratings, text):
    assert ratings(text) == MEANS


@pytest.mark.parametrize(
    "text",
    [
        "item,Ann,Bo,Seite Q1,50,70,11 Q2,40,60,12",
        "item,Ann,Bo,Spread Q1,50,70,40 Q2,40,60,40",
        "item,Ann_round1,Ann_round2,Bo_round2 Q1,90,50,70 Q2,90,40,60",
        "item,Ann,Bo Q1,50,70 Q2,40,60 Mean,50,50",
    ],
)
def test_what_is_no_final_rating_is_left_out_by_the_first_remedy(ratings, text):
    assert ratings(text, **advice_in(refusal(ratings, text))[0]) == MEANS


def test_a_harsh_judge_is_kept_on_request(ratings):
    text = "item,Ann,Bo,Cy Q1,80,80,20 Q2,65,65,20"
    assert ratings(text, **advice_in(refusal(ratings, text))[1]) == MEANS
