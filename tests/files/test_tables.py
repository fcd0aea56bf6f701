import pytest

from cutscore.files.sheets import find_sheet
from cutscore.files.table import find_small_sheet
from cutscore_schemas.cells import cell_text, normalised
from cutscore_schemas.errors import CutscoreError
from tests.tables import STYLES, rows_of, save

FRENCH = rows_of("Énoncé,Pente,Seuil Q1,1.25,-0.5 Q2,0.75,1.5 Q3,2.5,0.25")


@pytest.mark.parametrize(
    "text",
    [
        "Zoë Ng",
        "Zoe\u0308 Ng",
        "Zoë\xa0Ng",
        " Zoë   Ng\u202f",
        "\ufeffZo\u200bë \u200e Ng",
        "Zoe\u200d\u0308 N\xadg",
    ],
)
def test_texts_that_look_the_same_are_the_same(text):
    assert normalised(text) == cell_text(text) == "Zoë Ng"


@pytest.mark.parametrize("text", ["zoë ng", "ZoëNg", "Zoe Ng", "Zoë\nNg", "x²"])
def test_texts_that_look_different_are_kept(text):
    assert normalised(text) == text


@pytest.mark.parametrize("style", STYLES)
def test_a_header_in_any_language_is_found_by_its_shape(tmp_path, style):
    sheet = find_sheet(save(tmp_path, FRENCH, style), lambda _: 0)
    assert [name.lower() for name in sheet.first[1] if name] == ["énoncé", "pente", "seuil"]
    assert len(list(sheet.lines())) == 4


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("Nom,Pente (a),Seuil (b)\nQ 1 bis,1.5,0.25", "(b)"),
        ("Seuil et pente\nNom;Pente;Lieu\nQ1;1,5;0,25", "Seuil"),
    ],
)
def test_a_known_word_does_not_make_a_wrong_separator_right(tmp_path, text, known):
    (path := tmp_path / "table.csv").write_text(text)
    sheet = find_sheet(path, lambda cells: known in cells)
    assert (sheet.weight, sheet.first[1][0]) == (0, "Nom")


def test_rows_of_numbers_alone_have_no_header(tmp_path):
    assert find_sheet(save(tmp_path, FRENCH[1:]), lambda _: 0) is None


def test_a_table_of_too_many_rows_is_refused_before_it_is_read(tmp_path):
    (path := tmp_path / "bank.csv").write_text("id,b\n" + "q,1\n" * 1_600_000)
    with pytest.raises(CutscoreError, match="limit of 1,000,000 rows"):
        find_small_sheet(path, lambda cells: "id" in cells)


@pytest.mark.parametrize("row", ["q,1\n", '"two\nlines",1\r\n', "q,1\r"])
def test_only_rows_that_hold_something_count_towards_the_limit(tmp_path, row):
    (path := tmp_path / "bank.csv").write_bytes(f"id,b\n{row * 3}".encode() + b",\n" * 1_100_000)
    assert find_small_sheet(path, lambda cells: cells == ["id", "b"]).weight
