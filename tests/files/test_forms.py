"""Answer sheets that are read with no bank, and marked against a key."""

import pandas as pd
import pytest

from cutscore.files.answers.forms import read_forms, read_key
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings
from tests.tables import STYLES, save

KEY = {"Q1": "A", "Q2": "C", "Q3": ""}
LETTERS = "id,Q1,Q2,Q3\nP1,A,b,2\nP2,D,c,0\nP3,a,,1\n"
MARKED = {"Q1": [1, 0, 1], "Q2": [0, 1, -1], "Q3": [2, 0, 1]}


@pytest.fixture
def read(tmp_path):
    """Read texts as files. Returns each form's scores by item."""

    def read(*texts, key=None, group=None, **settings):
        paths = [tmp_path / f"{n}.csv" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return scores_of(read_forms(paths, AnswerSettings(**settings), key, group))

    return read


def scores_of(sheets):
    return [
        {sheets.items[at]: row.tolist() for at, row in zip(form.items, form.scores, strict=True)}
        for form in sheets.forms
    ]


@pytest.mark.parametrize("style", STYLES)
def test_answers_and_their_key_are_read_however_they_were_saved(style, tmp_path):
    (tmp_path / "key").mkdir()
    key = read_key(save(tmp_path / "key", [["item", "key"], *map(list, KEY.items())], style))
    path = save(tmp_path, [line.split(",") for line in LETTERS.split()], style)
    assert scores_of(read_forms([path], AnswerSettings(), key)) == [MARKED]


@pytest.mark.parametrize(
    "text",
    [
        "id,Q1,Q2,Q3,Total,Town\nP1,1,0,2,3,Ayr\nP2,0,1,0,1,Ely\nP3,1,NA,1,2,Rye\n",
        "item,P1,P2,P3\nQ1,1,0,1\nQ2,0,1,\nQ3,2,0,1\n",
        "person,item,score\nP1,Q1,1\nP1,Q2,0\nP1,Q3,2\nP2,Q1,0\nP2,Q2,1\nP2,Q3,0\nP3,Q1,1\nP3,Q3,1",
    ],
)
def test_with_no_key_the_table_lists_its_items(text, read):
    assert read(text) == [MARKED]


def test_a_data_frame_is_read_as_its_file_is():
    frame = pd.DataFrame({"Q1": list("ADa"), "Q2": ["b", "c", None], "Q3": [2.0, 0.0, 1.0]})
    assert scores_of(read_forms([frame], AnswerSettings(), KEY)) == [MARKED]


@pytest.mark.parametrize("text", ["Q1,Q2,Q3,Form\nA,C,,June\n", "Q1,A\nQ2,C\nQ3,\n"])
def test_a_key_needs_its_two_headings_and_no_other_column_is_an_item(text, tmp_path):
    (path := tmp_path / "key.csv").write_text(text)
    with pytest.raises(CutscoreError, match="the columns item and key"):
        read_key(path)
    path.write_text("id,answer,form\nQ1,A,June\nQ2,C,June\nQ3,-,June")
    assert read_key(path) == KEY


def test_an_omitted_answer_is_wrong_and_an_item_of_another_form_is_not(read):
    text = "id,form,Q1,Q2,Q3\nP1,x,0,1,\nP2,x,,2,\nP3,y,1,,0\nP4,y,0,,\n"
    forms = read(text, key={"Q1": "0", "Q2": "2", "Q3": "0"}, group="Form", wrong_marks=[""])
    assert forms == [{"Q1": [1, 0], "Q2": [0, 1]}, {"Q1": [0, 1], "Q3": [1, 0]}]


def test_groups_of_a_long_table_are_forms(read):
    text = "person,form,item,response\nP1,x,Q1,A\nP2,y,Q1,B\nP1,x,Q2,C\n"
    assert read(text, key=KEY, group="form") == [{"Q1": [1], "Q2": [1]}, {"Q1": [0]}]
    with pytest.raises(CutscoreError, match="row 5, column form: this examinee is also in 'y'"):
        read(text + "P2,x,Q2,C\n", key=KEY, group="form")


def test_an_item_is_the_same_in_each_file_however_it_is_spelt(read):
    assert [*read("a,M-1,c\n0,1,1\n1,0,1\n", "A,M.1,d\n0,1,1\n1,0,1\n")[1]] == ["a", "M-1", "d"]


def test_only_a_lone_file_may_lack_a_header(read):
    assert read("0,1,1\n1,0,0\n1,0,1\n") == [{"1": [0, 1, 1], "2": [1, 0, 0], "3": [1, 0, 1]}]
    with pytest.raises(CutscoreError, match="header row"):
        read(*["0,1,1\n1,0,0\n"] * 2)


@pytest.mark.parametrize(
    ("text", "key", "complaint"),
    [
        (LETTERS, None, "column Q1: 'A' is an option .*; give its key with answer_key"),
        (LETTERS, {"Q1": "A", "Q3": ""}, "'Q2' holds scores, but is no item of the answer key"),
        (LETTERS.replace("D", "X"), KEY, "row 3, column Q1: 'X' is neither"),
        (LETTERS.replace("D", "1"), KEY, "row 3, column Q1: '1' is not an option of the same kind"),
        (LETTERS.replace(",2", ",9"), KEY, "row 2, column Q3: '9' is no score, as nobody has 2"),
        ("Q1,Q2\n1,9\n2,3\n", {"Q1": "1", "Q2": "3"}, "'9' is above every option"),
        ("Q1,Q2,Q3\n1,2,2\n2,3,3\n", None, "no score is 0.*answer_key.*lowest = 1"),
        ("Q1,Q2,booklet\n1,0,1\n0,1,0\n0,1,0\n", None, 'group = "booklet"'),
    ],
)
def test_what_could_be_misread_is_refused(text, key, complaint, read):
    with pytest.raises(CutscoreError, match=complaint):
        read(text, key=key)


@pytest.mark.parametrize("other", ["ANN", "Ann."])
def test_a_person_is_not_split_in_two_by_the_spelling_of_a_name(other, read):
    text = f"person,item,score\nAnn,Q1,1\nBo,Q1,0\n{other},Q2,0\n"
    with pytest.raises(CutscoreError, match=f"'Ann' and '{other}' are one person.*people = "):
        read(text)
    assert read(text, people=[other])[0]["Q1"] == [1, 0, -1]
    assert read(f"{text}{other},Q1,0\n")[0]["Q1"] == [1, 0, 0]
