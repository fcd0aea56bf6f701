"""Every shape of answers gives the same scores."""

import numpy as np
import pandas as pd
import pytest

from cutscore.files.answers.reader import read_responses
from cutscore_schemas.errors import CutscoreError
from tests.answers import SHAPES, as_moodle, bank_with, follow_advice, scores_of

BANK = bank_with(Q1=1, Q2=1, Q3=1, Q4=2)
EXTRAS = {
    "Schule": lambda n: "Nord",
    "age": lambda n: str(20 + n),
    "weight": lambda n: f"1.{n}5",
    "form": lambda n: "1",
    "e-mail": lambda n: f"p{n}@example.org",
}
MOODLE = "Surname,First name,ID number,Email address,State,Grade/6.00,Q. 1 /2.00,Q. 4 /4.00"


def drawn(seed):
    random = np.random.default_rng(seed)
    tops = random.choice([[1], [4], [1, 2, 3]][seed % 3], random.integers(3, 9))
    bank = bank_with(**{f"Q{k}": int(top) for k, top in enumerate(tops, 1)})
    scores = random.integers(0, tops + 1, (random.integers(6, 30), len(bank)))
    scores[random.random(scores.shape) < 0.1] = -1
    scores[0], scores[1] = 0, tops
    return random, bank, scores


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_coding_and_columns_give_the_same_scores_once_advice_is_taken(tmp_path, shape):
    for seed in range(30):
        random, bank, scores = drawn(seed)
        lowest, no_answer = int(random.integers(2)), random.choice(["", "9"])
        people = [f"P{n:03}" for n in range(len(scores))]
        id_name = str(random.choice(["examinee", "Student ID", "Matrikel"]))
        extras = {name: extra for name, extra in EXTRAS.items() if random.random() < 0.4}
        cells = np.where(scores < 0, no_answer, (scores + lowest).astype(str)).tolist()
        answers = {
            p: dict(zip(bank.ids, row, strict=True)) for p, row in zip(people, cells, strict=True)
        }
        if random.random() < 0.5:
            answers["Total"] = dict.fromkeys(bank.ids, "7")
        path = SHAPES[shape](tmp_path, answers, id_name, extras, random)
        truth = {"lowest": lowest, "missing_marks": ["9"], "id_column": id_name}
        told = {"id_column": id_name} if id_name == "Matrikel" and "e-mail" in extras else {}
        told = {} if "rows" in shape or shape == "strings" else told

        def is_true(truth=truth, ignore=(), **one):
            return one.items() <= truth.items() and {*ignore} <= {"Total", "area"}

        read = follow_advice(path, bank, is_true, **told)
        assert (read.ids, scores_of(read)) == (people, scores.tolist()), seed


def test_any_moodle_report_gives_the_same_scores(tmp_path):
    for seed in range(30):
        random, bank, scores = drawn(seed)
        scores = scores.clip(0)
        read = read_responses(as_moodle(tmp_path, bank, scores, random), bank)
        assert scores_of(read) == scores.tolist(), seed
        assert read.ids == [f"p{n}@example.org" for n in range(len(scores))]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("P1   1102 / P2   0.01", ["P1", "P2"]),
        ("P1 1102 / P22 0-01", ["P1", "P22"]),
        ("0001 1102 / 0010 0?01", ["0001", "0010"]),
        ("Ann Lee  1102 / Bo       0 01", ["Ann Lee", "Bo"]),
        ("P1*1102 / P2*0*01", ["P1", "P2"]),
        ("Lee, Ann\t1102 / Roe, Bo\t0.01", ["Lee, Ann", "Roe, Bo"]),
        ("Lee, Ann 1102 / Roe, Bo 0.01", ["Lee, Ann", "Roe, Bo"]),
        ("1102 / 0.01", ["1", "2"]),
        ("1102 / 0 01", ["1", "2"]),
        ("June sitting /  / a 1102 / b 0.01", ["a", "b"]),
        ('"person","answers" / "a","1102" / "b","0.01"', ["a", "b"]),
        ("KEY 1112 / a   1102 / b   0.01", ["a", "b"]),
    ],
)
def test_a_string_holds_an_answer_to_each_item(read_answers, text, ids):
    read = read_answers(text, BANK)
    assert (read.ids, scores_of(read)) == (ids, [[1, 1, 0, 2], [0, -1, 0, 1]])


def test_spaces_at_either_end_of_a_string_are_missing_answers(read_answers):
    read = read_answers("a 1102 / b  10 / c    1 / d", BANK)
    assert scores_of(read) == [[1, 1, 0, 2], [-1, 1, 0, -1], [-1, -1, -1, 1], [-1] * 4]


@pytest.mark.parametrize(
    "text",
    [
        "P1     110 / P2     011",
        "P1 11021 / P2 01101",
        "P11102 / P20101",
        "1*1102 / 0*0101",
        "1 10 / 2 01",
        "1001 110 / 1010 011",
        "a 1102 / " * 60 + "bb 110",
        "a ABCD / b BBCA",
        "a,1102 / " * 9 + "b,1",
        "a*1102 / " * 9 + "b",
        "1001 1102 / " * 60 + "1010",
        "1102 Ann Lee / 0.01 Bo",
        "site,person,answers / x,a,1102 / x,b,0.01",
    ],
)
def test_strings_that_do_not_fit_the_bank_are_never_shifted_to_fit(read_answers, text):
    with pytest.raises(CutscoreError, match=r"string of 4|columns for the bank's 4"):
        read_answers(text, BANK)


@pytest.mark.parametrize("text", ["101 / A,B,C / 1.0,0.0,1.0", "1.0 0.0 1.0"])
def test_scores_with_decimals_are_no_strings(read_answers, text):
    assert scores_of(read_answers(text, bank_with(A=1, B=1, C=1))) == [[1, 0, 1]]


def test_an_id_as_long_as_the_bank_is_no_string(read_answers):
    read = read_answers("Q1,Q2,id / 1,0,1001 / 0,1,1010", BANK)
    assert scores_of(read) == [[1, 0, -1, -1], [0, 1, -1, -1]]


@pytest.mark.parametrize(
    "text",
    [
        "item,101,102 / Q4,2,0 / Q1,1,",
        "June,, / item,101,102 / Q4,2,0 / Q1,1,",
        ",101,102 / Q4,2,0 / Q1,1,",
        "question,101,102,p-value,Total / Q4,2,0,1,2 / Q1,1,,1,1",
    ],
)
def test_items_may_be_in_rows(read_answers, text):
    read = read_answers(text, BANK)
    assert (read.ids, scores_of(read)) == (["101", "102"], [[1, -1, -1, 2], [-1, -1, -1, 0]])


def test_a_column_of_text_beside_items_in_rows_is_left_out_on_request(read_answers):
    text = "area,item,101,102 / law,Q4,2,0 / tax,Q1,1,"
    with pytest.raises(CutscoreError, match=r'may describe the items.*ignore = \["area"\]'):
        read_answers(text, BANK)
    assert read_answers(text, BANK, ignore=["area"]).ids == ["101", "102"]


def test_a_fault_among_items_in_rows_is_placed_as_the_file_has_it(read_answers):
    with pytest.raises(CutscoreError, match=r"column 3, row Q2: '7'"):
        read_answers("item,Ann,Bo / Q1,1,0 / Q2,0,7", BANK)
    with pytest.raises(CutscoreError, match=r"row 'Q_3' holds scores"):
        read_answers("item,Ann,Bo / Q1,1,0 / Q2,0,1 / Q_3,0,1", BANK)


def test_numbered_people_are_not_taken_for_numbered_items(read_answers):
    bank = bank_with(**{"1": 1, "2": 1, "3": 1})
    rows = " / 1,1,0,0 / 2,1,1,0 / 3,0,0,0"
    assert scores_of(read_answers(",1,2,3" + rows, bank))[0] == [1, 0, 0]
    assert scores_of(read_answers("task,1,2,3" + rows, bank))[0] == [1, 0, 0]
    assert scores_of(read_answers("item,1,2,3" + rows, bank))[0] == [1, 1, 0]
    with pytest.raises(CutscoreError, match="its columns are P1, P2, P3"):
        read_answers(",P1,P2,P3" + rows, bank)


def test_the_columns_of_a_matrix_from_r_are_numbered_items_if_they_are_as_many(read_answers):
    bank = bank_with(**{"1": 1, "2": 1, "3": 1})
    assert scores_of(read_answers("V1,V2,V3 / 0,1,1 / 1,0,0", bank)) == [[0, 1, 1], [1, 0, 0]]
    assert read_answers('"",V1,V2,V3 / Ann,0,1,1 / Bo,1,0,0', bank).ids == ["Ann", "Bo"]
    with pytest.raises(CutscoreError, match="its columns are V1, V2, V3, V4"):
        read_answers("V1,V2,V3,V4 / 1,0,1,1 / 0,1,0,0", bank)


@pytest.mark.parametrize("header", ["", "Ann,Bo / "])
def test_rows_that_are_as_many_as_the_items_are_pointed_out(read_answers, header):
    with pytest.raises(CutscoreError, match=r"its 4 rows match them.*Transpose.*headed item"):
        read_answers(header + "1,0 / 1,1 / 0,0 / 2,1", BANK)


def test_parquet_keeps_its_index_flags_and_nulls(tmp_path):
    columns = {"Q1": [True, False], "Q4": pd.array([None, 2]), "Q2": [0.0, np.nan], "Q3": None}
    frame = pd.DataFrame(columns | {"tags": [[1], []]}, index=["007", "Zoë"])
    frame.to_parquet(path := tmp_path / "answers.parquet")
    read = read_responses(path, BANK)
    assert (read.ids, scores_of(read)) == (["007", "Zoë"], [[1, 0, -1, -1], [0, -1, -1, 2]])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(CutscoreError, match=r"answers\.parquet: cannot be read as Parquet"):
        read_responses(path, BANK)


def test_moodle_marks_are_shares_of_their_maximum_and_its_averages_are_nobody(read_answers):
    text = f"""{MOODLE}
        Roe,A,s1,a@example.org,Finished,4.00,2.00,2.00
        Roe,B,s2,b@example.org,Finished,4.00,-,4.00
        Roe,C,s3,c@example.org,In progress,-,2.00,-
        Group average,5b,,,,4.00,1.00,3.00
        Overall average,,,,,4.00,1.00,3.00"""
    read = read_answers(text, BANK)
    assert read.ids == ["s1", "s2", "s3"]
    assert scores_of(read) == [[1, -1, -1, 1], [0, -1, -1, 2], [-1] * 4]
    told = read_answers(text, BANK, missing_marks=["-"], id_column="first name")
    assert (told.ids, scores_of(told)[1:]) == (["A", "B", "C"], [[-1, -1, -1, 2], [-1] * 4])


def test_someone_with_two_attempts_is_named(read_answers):
    attempt = " / Roe,A,s1,a@example.org,Finished,2.00,2.00,-"
    read = read_answers(MOODLE + 2 * attempt, BANK)
    assert read.ids == ["s1", "s1"]
    assert "Warning: more than one attempt, each of which counts apart: s1." in read.notes


@pytest.mark.parametrize("heading", ["P. {}", "{}. kérdés", "第{}题", "प्रश्न {}"])
def test_moodle_in_any_language_may_end_with_averages_under_no_label(read_answers, heading):
    questions = ";".join(f"{heading.format(n)}/1,00" for n in (1, 2))
    text = f"Nom;Lieu;Courriel;Note/10;{questions} / Roe;X;a@x.org;5,00;1,00;0,00 / ;;;5;1;0"
    read = read_answers(text, BANK)
    assert (read.ids, scores_of(read)) == (["a@x.org"], [[1, 0, -1, -1]])
    assert "Left out, as averages: row 3." in read.notes


def test_a_subtotal_beside_plain_items_is_no_moodle_question(read_answers):
    read = read_answers(
        "id,Q2,Q3,Part 1 total/2 / p,1,1,2 / q,0,0,0", BANK, ignore=["Part 1 total/2"]
    )
    assert scores_of(read) == [[-1, 1, 1, -1], [-1, 0, 0, -1]] and not any(
        "Moodle" in n for n in read.notes
    )


def test_a_bank_may_keep_moodles_headings_as_its_ids(read_answers):
    bank = bank_with(**{"Q. 4 /4.00": 1, "Q. 1 /2.00": 1})
    assert scores_of(read_answers(f"{MOODLE} / R,A,,a@x.org,Finished,2,2.00,0.00", bank)) == [
        [0, 1]
    ]


@pytest.mark.parametrize(
    ("mark", "message"),
    [("1.00", "'1.00' out of 2 is none"), ("Requires grading", "finish grading")],
)
def test_a_moodle_mark_that_is_no_score_is_refused(read_answers, mark, message):
    with pytest.raises(CutscoreError, match=f"row 2, column Q. 1 /2.00: .*{message}"):
        read_answers(f"{MOODLE} / Roe,A,s1,a@example.org,Finished,1,{mark},0", BANK)


def test_a_moodle_penalty_is_a_wrong_answer_once_that_is_said(read_answers):
    text = f"{MOODLE} / Roe,A,s1,a@example.org,Finished,3.33,-0.67,4.00"
    with pytest.raises(CutscoreError, match=r'penalty.*wrong_marks = \["-0.67"\]'):
        read_answers(text, BANK)
    assert scores_of(read_answers(text, BANK, wrong_marks=["-0.67"])) == [[0, -1, -1, 2]]
