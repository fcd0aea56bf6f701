import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cutscore.files import blocks
from cutscore.files.answers.reader import read_responses
from cutscore_schemas.errors import CutscoreError
from tests.answers import bank_with, scores_of
from tests.tables import STYLES, rows_of, save


def bank_of(*ids):
    """The last item is scored 0 to 2."""
    return bank_with(**dict.fromkeys(ids, 1) | {ids[-1]: 2})


BANK = bank_of("m1", "M-2", "007")
SCORES = [[1, 0, 2], [-1, 1, -1], [0, -1, 1]]
SHAPES = {
    "wide": rows_of("007,age,Student_ID,M-2,m1 2.0,31,003,0,1 NA,19,Zoë,1, 1,22,p3,.,0"),
    "long": rows_of("""
        Item,Person,Score 007,003,2.0 M-2,Zoë,1 m1,003,1 m1,p3,0 m1,Zoë,NA M-2,003,0 007,p3,1
    """),
    "no header": rows_of("1,0,2.0 ,1,NA 0,.,1"),
}


@pytest.fixture(params=["small", "large"], autouse=True)
def either_size(request, monkeypatch):
    """Large files take another route, in several blocks. Every rule must hold on both."""
    if request.param == "large":
        monkeypatch.setattr(blocks, "ARROW_FROM_BYTES", 0)
        monkeypatch.setattr(blocks, "ARROW_BLOCK_BYTES", 64)
        monkeypatch.setattr(blocks, "BLOCK_CELLS", 20)


@pytest.fixture
def read(read_answers):
    return lambda text, bank=BANK, **settings: read_answers(text, bank, **settings)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("shape", SHAPES)
def test_answers_read_the_same_however_they_were_saved(tmp_path, shape, style):
    responses = read_responses(save(tmp_path, SHAPES[shape], style), BANK)
    assert scores_of(responses) == SCORES
    assert responses.block(1, 2).tolist() == SCORES[1:2]
    assert responses.ids == (["1", "2", "3"] if shape == "no header" else ["003", "Zoë", "p3"])


@pytest.mark.parametrize("mark", ["", " ", "NA", "n/a", "NaN", ".", "-", "?", "NULL"])
def test_a_missing_answer_is_never_a_wrong_one(read, mark):
    assert scores_of(read(f"m1,M-2 / {mark},0")) == [[-1, 0, -1]]


def test_a_code_for_missing_counts_only_when_declared(read):
    with pytest.raises(CutscoreError, match="missing_marks"):
        read("m1,007 / 9,1")
    declared = read("m1,M-2,007 / 9.0,Omit,1", missing_marks=["9", "omit"])
    assert scores_of(declared) == [[-1, -1, 1]]


def test_names_as_r_respells_them_still_match(read):
    responses = read('"","X007","M.2","m1" / "a",2,FALSE,TRUE')
    assert (responses.ids, scores_of(responses)) == (["a"], [[1, 0, 2]])


def test_ids_that_are_numbers_are_told_from_scores(read):
    bank = bank_of("1", "2", "3")
    assert scores_of(read("3,2,1 / 2,0,1", bank)) == [[1, 0, 2]]
    assert scores_of(read("1,0,2 / 1,1,1", bank)) == [[1, 0, 2], [1, 1, 1]]


def test_someone_with_no_answers_keeps_their_row(read):
    assert scores_of(read("m1,M-2 / NA,NA / 1,0")) == [[-1, -1, -1], [1, 0, -1]]
    assert scores_of(read("pupil,item,score / a,m1, / b,m1,1")) == [[-1, -1, -1], [1, -1, -1]]


def test_items_outside_the_bank_are_left_out_on_request(read):
    assert scores_of(read("id,m1,pilot / a,1,0", ignore=["Pilot"])) == [[1, -1, -1]]
    long = read("id,item,score / a,m1,1 / a,pilot,7", ignore=["Pilot"])
    assert scores_of(long) == [[1, -1, -1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m1,007 / 1,2 /  / 2,2", "row 4, column m1: '2' is not a score from 0 to 1"),
        ("m1,007" + " / 1,2" * 40 + " / 1,3 / 1,3", r"row 42, column 007: '3' .*1 more like it"),
        ("m1,007 / 0.5,1", "row 2, column m1: '0.5' is not a score"),
        ("m1,007 / -1,1", "row 2, column m1: '-1' is not a score"),
        ("m1,007 / B,1", "row 2, column m1: 'B' is not a score"),
        ("m1,007" + " / 1,2" * 40 + " / 1", "row 42: the table has 2 columns, but this row 1"),
        ("m1,007 / 1,0,1", "row 2: the table has 2 columns"),
        ('m1,id / 1,"a / 0,b', "row 2: a quote is never closed"),
        ('m1,id / 1,"a / 0,b / 1,"c"', 'row 2: a stray " joins'),
        ("m1,M_2,007 / 1,0,1", "'M_2' holds scores, but is no item.*did you mean 'M-2'"),
        ("m1,M_2" + " / 1," * 40 + " / ,1", "'M_2' holds scores"),
        ("Ann,1,0 / id,m1,007 / Zoe,0,1", "row 1: looks like data, but is above the table"),
        ("m1,M1 / 1,0", "two columns are for the item"),
        ("V1,V2,V3 / 1,0,1", "no column is named after an item"),
        ("1,0 / 0,1", "2 columns for the bank's 3 items"),
        ("1,0 / 0,1,1", "2 columns|no column is named"),
        ("a,1,0,1 / b,0,1,1", "4 columns for the bank's 3 items"),
        ("m1,007", "holds no answers"),
        ("id,item,score", "holds no answers"),
        ("item,score / m1,1", "no column examinee"),
        (
            "id,item,score / a,m9,1",
            "row 2, column item: the item 'm9' holds scores, but is no item",
        ),
        ("id,item,score / a,007,2 / a,m1,2", "row 3, column score: '2' is not a score .* on m1"),
        ("id,item,score / a,m1,1 / ,m1,1", "row 3, column id"),
        ("id,item,score / a,m1,1 / b,m1,1 / a,m1,0", "rows 2 and 4: 'a' has two different scores"),
    ],
)
def test_bad_answers_are_refused_with_the_cause_and_the_place(read, text, message):
    with pytest.raises(CutscoreError, match=f"answers.csv.*({message})"):
        read(text)


@pytest.mark.parametrize("oddity", ["", "  ", ",,,", '"two\nlines",NA,NA,NA'])
def test_an_odd_row_late_in_a_file_loses_and_repeats_nobody(read, oddity):
    scores = np.random.default_rng(1).integers(0, 2, (60, 3))
    lines = [",".join(map(str, [f"p{n}", *row])) for n, row in enumerate(scores)]
    responses = read("\n".join(["id,m1,M-2,007", *lines[:40], oddity, *lines[40:]]))
    regular = [at for at, name in enumerate(responses.ids) if name != "two\nlines"]
    assert [responses.ids[at] for at in regular] == [f"p{n}" for n in range(60)]
    assert_array_equal(np.array(scores_of(responses))[regular], scores)
