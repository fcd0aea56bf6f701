"""Which rows of a file are the bank's items."""

import pytest

from cutscore.files.banks.reader import read_bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from tests.tables import rows_of, save

BOOKLETS = (
    "id,booklet,a,b,enemies M1,red,1.5,0,M2;M4 M2,red,1,1, M1,tan,1.50,0.0,M3 M3,tan,1,2, M4,tan,,,"
)


@pytest.fixture
def read(tmp_path):
    return lambda text, **keys: read_bank(
        BankSource(file=save(tmp_path, rows_of(text)).name, D=1, **keys), tmp_path
    )


def test_a_condition_chooses_rows_and_their_enemies_follow(read):
    bank, notes = read(BOOKLETS, where='Booklet == "red"')
    assert (bank.ids, bank.attributes["enemies"]) == (("M1", "M2"), ("M2", ""))
    assert "2 of 5 rows meet the condition." in notes


def test_a_condition_may_use_the_second_file_and_the_rows_own_numbers(tmp_path, read):
    (tmp_path / "areas.csv").write_text("id,area\n2,word\xa0problems\n3,law\n")
    where = 'area == "word  problems" | id == 3'
    assert read("b 0 1 2", attributes="areas.csv", where=where).bank.ids == ("2", "3")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ('booklet == "blue"', "no row meets"),
        ('boklet == "red"', "did you mean 'booklet'"),
        ("booklet == red", "text in quotes"),
    ],
)
def test_a_condition_that_cannot_choose_is_refused(read, where, message):
    with pytest.raises(CutscoreError, match=f"table.csv: .*{message}"):
        read(BOOKLETS, where=where)


def test_an_unknown_id_column_is_noticed_among_the_chosen_rows(read):
    with pytest.raises(CutscoreError, match="does the column 'Nr' hold the items' ids"):
        read("Nr,form,b 2,x,0 1,x,1 1,y,2 2,y,3", where='form == "x"')


def test_rows_without_parameters_are_left_out_only_on_request(read):
    with pytest.raises(CutscoreError, match=r"row 6, .*set skip_uncalibrated = true"):
        read(BOOKLETS)
    bank, notes = read(BOOKLETS, skip_uncalibrated=True)
    assert bank.ids == ("M1", "M2", "M3")
    assert "Left out, having no parameters: M4." in notes


def test_a_row_with_only_some_parameters_is_never_left_out(read):
    with pytest.raises(CutscoreError, match="row 3, column b: the difficulty is blank"):
        read("id,a,b M1,1,0 M2,1,", skip_uncalibrated=True)


def test_equal_repeats_are_one_item_with_the_attributes_of_each(read):
    bank, _ = read(BOOKLETS, skip_uncalibrated=True)
    assert bank.attributes == {"booklet": ("red;tan", "red", "tan"), "enemies": ("M2;M3", "", "")}


def test_a_mean_is_left_out_by_its_cells_and_a_letter_among_others_stays(read):
    assert read("id,a,b A,1.2,-0.5 B,1,0.1 C,0.8,0.7 M,1.0,0.1 SD,0.2,0.6").bank.ids == tuple("ABC")
    assert read("id,b L,-1 M,0 O,1 P,2 Q,-2").bank.ids == tuple("LMOPQ")


def test_ids_that_look_the_same_are_one_id(read):
    with pytest.raises(CutscoreError, match="row 3, column id: the id repeats that of row 2"):
        read("id,b É1,0 E\u03011\u200b,1")
