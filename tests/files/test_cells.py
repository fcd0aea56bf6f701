"""A cell means the same wherever it is read, and a stored design keeps the meaning that it had."""

import numpy as np
import pandas as pd
import pyarrow as arrow
import pytest

import cutscore
from cutscore.blueprints.requirements import read_requirements
from cutscore.design.design import Design, design_from
from cutscore.files.answers.corrections import read_scores
from cutscore.files.table import Coded, frame_table, summary_rows
from cutscore.irt.items import Items
from cutscore.monitoring.fairness import NOT_GIVEN, Groups
from cutscore_schemas.cells import NONE_SPELLINGS
from cutscore_schemas.design.selection import typical_seconds
from tests.tables import rows_of, save, save_workbook

NONE = sorted({*NONE_SPELLINGS, "NA", "NULL", "None"})
SETS = {"sets": {"attribute": "x"}}


def bank_with(cells, **settings):
    columns = {"id": list("ABCD"), "b": [-1, 0, 1, 2], "x": cells}
    return cutscore.load_bank(columns, D=1, keep=["x"], **settings)


def settings_with(tables):
    return {"cutscores": [0], "stopping": {"method": "fixed", "max_items": 2}} | tables


def design_with(cells, tables):
    return cutscore.load_design(settings_with(tables) | {"bank": bank_with(cells)})


def excluding(condition):
    return {"blueprint": {"rules": [{"exclude": condition}]}}


def requirements(design):
    return read_requirements(design.bank, design.pool, design.blueprint, design.sets)


def excluded(design):
    return "".join(np.array(design.bank.ids)[~requirements(design).offered])


@pytest.mark.parametrize("none", NONE)
def test_each_spelling_of_none_is_no_value_wherever_it_is_read(none):
    cells = ["1", "1", none, none]
    assert bank_with(cells, where="is.na(x)").ids == ("C", "D")
    assert np.isnan(Items(bank_with(cells))["x"]).ravel().tolist() == [False, False, True, True]
    assert requirements(design_with(cells, SETS)).sets.names == ("1",)
    design = design_with(cells, excluding("is.na(x)"))
    assert excluded(design) == "CD"
    marks = [none] if none == "#n/a" else None  # which may be a lookup that failed
    scored = cutscore.score(design, {"A": 1, "B": none}, missing_marks=marks)
    assert scored == cutscore.score(design, {"A": 1})


def test_a_table_of_sets_is_read_as_the_bank_is():
    sets = {"attribute": "x", "attributes": {"id": ["p", "q"], "words": ["NULL", "300"]}}
    rules = [{"of": "sets", "where": "words > 100", "count": 1}]
    design = design_with(list("ppqq"), {"sets": sets, "blueprint": {"rules": rules}})
    assert requirements(design).ranges[0].members.tolist() == [1]


def test_a_spelling_that_a_rule_asks_for_is_a_value():
    cells = ["basic", "None", "-", "basic"]
    assert excluded(design_with(cells, excluding('x == "None"'))) == "B"
    assert bank_with(cells, where='x == "none"').ids == ("B",)


@pytest.mark.parametrize("word", ["None", "-"])
@pytest.mark.parametrize(
    "rule",
    [
        {"each": "x", "count": [0, 1]},
        {"order": "x"},
        {"exclude": 'x != "basic"'},
        {"exclude": '!(x == "basic" | id == "A")'},
        {"exclude": 'x < "basic"'},
    ],
)
def test_a_rule_that_depends_on_whether_a_word_is_a_value_is_refused(rule, word):
    tables = {"blueprint": {"rules": [rule]}}
    with pytest.raises(cutscore.CutscoreError, match=f"column x holds '{word}'.*rename it"):
        design_with(["basic", word, "basic", "graphing"], tables)
    for as_advised in ("", "no calculator"):
        design_with(["basic", as_advised, "basic", "graphing"], tables)


def test_a_rule_that_does_not_depend_on_it_is_kept():
    cells = ["basic", "None", "NA", "graphing"]
    assert excluded(design_with(cells, excluding('x == "basic"'))) == "A"
    assert excluded(design_with(cells, excluding('!(x != "basic")'))) == "A"
    assert excluded(design_with(cells, excluding('x != "None"'))) == "AD"
    with pytest.raises(cutscore.CutscoreError, match="column x holds 'None'"):
        bank_with(cells, where='x != "basic"')


@pytest.mark.parametrize("none", ["NA", "NULL", "-"])
def test_an_item_whose_module_is_none_is_in_no_module_unless_a_panel_names_it(none):
    def modules(cells, name):
        design = design_with(cells, {"stages": {"attribute": "x", "panels": [[[name]]]}})
        return [module.items for module in design.panels.modules]

    assert modules(["p", "p", none, none], "p") == [(0, 1)]
    assert modules(["", "", none, none], none) == [(2, 3)]


def test_a_varied_cell_reads_its_table_of_sets_as_the_cell_did():
    sets = {"attribute": "x", "attributes": {"id": ["p", "q"], "words": ["NULL", "300"]}}
    rules = [{"of": "sets", "exclude": "is.na(words)"}]
    tables = {"bank": bank_with(list("ppqq")), "sets": sets, "blueprint": {"rules": rules}}
    (cell,) = cutscore.load_study({"design": settings_with(tables)}).cells
    assert cell.varied("cutscores", [0]).design == cell.design


def test_a_rule_reads_any_number_that_a_parameter_can_be():
    assert excluded(design_with(["１２", "3", "1,5e1", "−20"], excluding("x > 10"))) == "AC"


def test_a_column_that_no_rule_reads_is_kept_as_it_was_written():
    cells = ["NULL", "-", "p", "p"]
    assert design_with(cells, excluding('id == "A"')).bank == bank_with(cells)


def test_a_stored_design_keeps_its_set_named_null():
    bank = bank_with(["p", "p", "NULL", "NULL"])
    stored = design_from(settings_with(SETS), bank, "exam").stored
    assert requirements(Design.from_stored(stored, bank)).sets.names == ("p", "NULL")


def test_a_stored_design_keeps_its_times():
    items = {"id": list("ABC"), "b": [-1, 0, 1], "seconds": ["1_0", "2,5", "30." + "0" * 100]}
    bank = cutscore.load_bank(items, D=1, keep=["seconds"])
    stored = design_from(settings_with({"selection": {"per": "minute"}}), bank, "exam").stored
    assert typical_seconds(Design.from_stored(stored, bank).bank).tolist() == [10, 2.5, 30]


def test_each_cell_of_a_study_reads_the_bank_by_its_own_rules():
    design = settings_with({"bank": bank_with(["None", "p", "p", "p"])})
    grid = {"blueprint": [excluding(text)["blueprint"] for text in ("is.na(x)", 'x == "None"')]}
    study = cutscore.load_study({"design": design, "grid": grid})
    assert [excluded(cell.design) for cell in study.cells] == ["A", "A"]


def test_a_candidate_whose_group_is_none_is_in_no_group(tmp_path):
    rows = [f"r{n},{group}" for n, group in enumerate(["north", *NONE])]
    (path := tmp_path / "groups.csv").write_text("\n".join(["reference,region", *rows]))
    assert Groups(path).names == [("region", "north"), ("region", NOT_GIVEN)]


def test_a_corrected_score_is_spelt_as_an_answer_is(tmp_path):
    (path := tmp_path / "scores.csv").write_text("item,score\nA,TRUE\nB,falsch\nC,2.0\n")
    assert list(read_scores(path).values()) == [1, 0, 2]


@pytest.mark.parametrize(
    ("cells", "mark", "other"),
    [
        (["2,150", "730", "90", ""], ".", ","),
        (["2.150", "730", "90", ""], ",", "."),
        (["2.150", "7,5", "90", ""], ",", "."),
    ],
)
def test_a_mark_that_may_group_thousands_is_settled_by_a_setting(cells, mark, other):
    rule = settings_with(excluding("x > 1000"))
    with pytest.raises(cutscore.CutscoreError, match=f'is 2150, set bank.decimal = "{mark}"'):
        design_with(cells, rule)
    for decimal, long in ((mark, "A"), (other, "")):
        design = cutscore.load_design(rule | {"bank": bank_with(cells, decimal=decimal)})
        assert excluded(design) == long
    assert bank_with(cells, decimal=mark, where="x > 1000").ids == ("A",)


@pytest.mark.parametrize("cells", [["2,150", "0,5", "3", "1"], ["2.150", "1.125", "3", "1"]])
def test_the_other_cells_of_its_column_show_a_decimal_mark(cells):
    assert excluded(design_with(cells, excluding("x > 2"))) == "AC"


@pytest.mark.parametrize(
    ("b", "long", "short", "mark"),
    [("0,5", "2,150", "730", "."), ("0.5", "2.150", "730", ","), ("0,5", "2.150", "1.100", ",")],
)
def test_the_parameters_mark_does_not_settle_a_count_of_words(b, long, short, mark):
    bank = {"items": {"id": list("ABC"), "b": [b, -1, 1], "words": [long, short, short]}, "D": 1}
    rule = settings_with(excluding("words > 2000"))
    with pytest.raises(cutscore.CutscoreError, match=rf'is \d{{4}}, set bank.decimal = "{mark}"'):
        cutscore.load_design(rule | {"bank": bank})
    assert excluded(cutscore.load_design(rule | {"bank": bank | {"decimal": mark}})) == "A"


def test_a_passages_size_is_a_number_or_none(tmp_path):
    (path := tmp_path / "texts.csv").write_text("x,LB,UB\np,NA,2\nq,two,2\n")
    with pytest.raises(cutscore.CutscoreError, match="csv, row 3, column LB: 'two' is no number"):
        design_with(list("ppqq"), {"sets": {"attribute": "x", "attributes": str(path)}})


def test_times_and_a_custom_rules_column_are_not_a_thousandth_of_what_they_are():
    cells = ["1,480", "950", "60", "90"]
    with pytest.raises(ValueError, match="decimal in"):
        Items(bank_with(cells))["x"]
    assert Items(bank_with(cells, decimal="."))["x"][0] == 1480
    timed = {"items": {"b": [-1, 0, 1, 2], "seconds": cells}, "D": 1}
    with pytest.raises(cutscore.CutscoreError, match=r"seconds holds '1,480'.*bank\.decimal"):
        cutscore.load_design(settings_with({"bank": timed}))
    design = cutscore.load_design(settings_with({"bank": timed | {"decimal": "."}}))
    assert typical_seconds(design.bank)[0] == 1480


def test_every_set_that_its_file_lacks_or_repeats_is_named_with_the_file(tmp_path):
    (path := tmp_path / "texts.csv").write_text("x,words\np,300\nP,510\n")
    faults = r"texts\.csv: the set 'p' is listed twice\n.*texts\.csv: has no row .* 'q', 'r'$"
    with pytest.raises(cutscore.CutscoreError, match=faults):
        design_with(list("pqqr"), {"sets": {"attribute": "x", "attributes": str(path)}})


def test_a_passages_words_are_not_a_thousandth_of_what_they_are(tmp_path):
    (path := tmp_path / "texts.csv").write_text('x,words\np,"3,020"\nq,510\n')
    rules = [{"of": "sets", "where": "words > 600", "count": [0, 1]}]
    tables = {"sets": {"attribute": "x", "attributes": str(path)}, "blueprint": {"rules": rules}}
    with pytest.raises(cutscore.CutscoreError, match=r"texts\.csv: .*words holds '3,020'"):
        design_with(list("ppqq"), tables)
    bank = bank_with(list("ppqq"), decimal=".")
    design = cutscore.load_design(settings_with(tables) | {"bank": bank})
    assert requirements(design).ranges[0].members.tolist() == [0]


@pytest.mark.parametrize("several", ["law; tax", "tax|law", "Law, Tax", "tax;", "tax.", "ｔａｘ"])
def test_a_rule_does_not_pass_over_a_cell_with_several_values(several):
    cells, each = [several, "tax", "law", "torts"], {"each": "x", "count": [0, 1]}
    for tables in (excluding('x == "tax"'), {"blueprint": {"rules": [each]}}, SETS):
        with pytest.raises(cutscore.CutscoreError, match="a value of its own"):
            design_with(cells, tables)
    assert excluded(design_with(cells, excluding(f'x %in% c("tax", "{several}")'))) == "AB"
    assert excluded(design_with(cells, excluding(f'x == "tax" & x != "{several}"'))) == "B"
    assert excluded(design_with(cells, excluding('x == "torts"'))) == "D"


def test_two_whole_numbers_in_a_cell_are_no_decimal():
    with pytest.raises(cutscore.CutscoreError, match="'3,4', which would count as a value"):
        design_with(["3,4", "4", "3", "3"], excluding("x == 4"))
    assert excluded(design_with(["3,4", "4", "3", "2,5"], excluding("x == 4"))) == "B"


def test_a_name_with_a_comma_is_one_name():
    design = design_with(["Tides", "Tides", "Tides, part 2", "Tides, part 2"], SETS)
    assert len(requirements(design).sets.names) == 2


@pytest.mark.parametrize("style", ["plain", "workbook"])
@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("id,b,c A,0,0.2 B,1,#NAME?", "row ., column c: expected a number, got '#NAME"),
        ("id,model,b1,b2 A,PCM,0,1 B,PCM,1,#NUM!", "row ., column b2: .* '#NUM!'"),
        ("id,b,x A,0,p B,1,#VALUE!", "column x holds a spreadsheet's error, #VALUE!"),
    ],
)
def test_a_spreadsheets_error_is_no_blank(tmp_path, style, text, place):
    bank = {"file": save(tmp_path, rows_of(text), style), "D": 1}
    with pytest.raises(cutscore.CutscoreError, match=place):
        cutscore.load_design(settings_with(SETS) | {"bank": bank})


def test_an_error_in_a_column_that_nothing_reads_is_kept(tmp_path):
    path = save_workbook(tmp_path, Items=rows_of("id,b,pvalue A,0,#DIV/0!"))
    assert cutscore.load_bank(path, D=1).attributes == {"pvalue": ("#DIV/0!",)}


@pytest.mark.parametrize(
    ("label", "cells", "is_it"),
    [
        ("Sum", "2 1 ", True),
        ("Sum", "1 0 1", False),
        ("Sum", "1 1 1", False),  # which is the greatest
        ("Max", "1 1 1", True),
        ("Class average", "0,67 0,33 1", True),
        ("Mean", "67% 33% 100%", True),
        ("Mean", "1 0 1", False),
        ("SD", ".58 .58 0", True),
        ("Total", "  ", False),
        ("Ann", "2 1 2", False),
    ],
)
def test_a_summary_row_is_one_whose_cells_are_that_summary(label, cells, is_it):
    columns = zip("101", ["1", "1", ""], "001", cells.split(" "), strict=True)
    assert summary_rows({3: label}, list(map(Coded.of, columns))) == [3] * is_it


TABLE = {"id": ["007", "8"], "n": [1, None]}


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        [{"id": "007", "n": 1.0}, {"id": 8}],
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).convert_dtypes().set_index("id"),
        arrow.table(TABLE),
    ],
)
def test_a_table_in_memory_is_read_as_a_file_is(frame):
    table = frame_table("it", frame)
    assert (table.names, table.row(0), table.row(1)[0]) == (["id", "n"], ["007", "1"], "8")
    assert table.row(1)[1].lower() in NONE_SPELLINGS
    bank = cutscore.load_bank({"id": ["8", "007"], "b": [0, 1]}, D=1, attributes=frame)
    assert bank.attributes == {"n": ("", "1")}
