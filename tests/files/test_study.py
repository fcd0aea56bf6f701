import numpy as np
import pytest

from cutscore import CutscoreError, load_study
from cutscore.design.study import Study
from cutscore.files.settings.examinees import read_thetas
from cutscore.files.settings.study import parse_study
from cutscore.reports.study_conditions import cell_labels
from cutscore.studies.results import factors
from cutscore_schemas.study.settings import ExamineeSource
from tests.designs import ACI, SPRT
from tests.studies import AIMS, DESIGN, make_study

FIXED = {"method": "fixed", "max_items": 5}
MATCH = {"cell": 1, "to": 2, "between": [0.1, 0.5]}


def test_the_grid_is_fully_crossed_with_the_last_key_fastest():
    study = make_study(grid={"stopping": [SPRT, ACI], **AIMS})
    assert cell_labels(study) == [
        "1: SPRT, aimed at the cutscore",
        "2: SPRT, aimed at the estimate",
        "3: confidence interval, aimed at the cutscore",
        "4: confidence interval, aimed at the estimate",
    ]
    assert factors(study)["stopping.delta"] == [0.3, 0.3, None, None]
    assert "stopping.max_items" not in factors(study)


def test_a_default_that_differs_between_cells_is_shown():
    assert factors(make_study(grid={"stopping": [SPRT, ACI]}))["selection.at"] == [
        "cutscore",
        "estimate",
    ]


def test_each_section_of_a_grid_names_its_own_keys_and_an_empty_one_is_left_out():
    exposure = [{}, {"method": "randomesque"}, {"method": "randomesque", "size": 2}]
    assert cell_labels(make_study(grid={"exposure": exposure})) == [
        "1: no exposure rule",
        "2: randomesque, size 5",
        "3: randomesque, size 2",
    ]


def test_a_cell_is_named_by_the_setting_that_it_lacks():
    grid = {"time": [{}, {"limit_minutes": 90}]}
    assert cell_labels(make_study(grid=grid)) == [
        "1: no time limit in minutes",
        "2: time limit 90 min",
    ]


def test_a_key_overrides_its_section_whichever_comes_first():
    study = make_study(grid={"stopping.max_items": [7], "stopping": [SPRT, ACI]})
    assert [cell.design.stopping.max_items for cell in study.cells] == [7, 7]


def test_a_grid_may_be_nested_tables_arrays_or_ranges():
    grid = {"stopping": {"delta": np.array([0.1, 0.2]), "max_items": range(10, 30, 10)}}
    assert factors(make_study(grid=grid)) == {
        "stopping.delta": [0.1, 0.1, 0.2, 0.2],
        "stopping.max_items": [10, 20, 10, 20],
    }


def test_defaults_follow_a_varied_setting():
    cell = make_study({"selection": {"method": "kl"}}).cells[0]
    assert cell.varied("stopping.delta", 0.45).design.selection.delta == 0.45


def test_cells_share_each_bank():
    cells = make_study(grid={**AIMS, "bank.recipe.seed": [1, 2]}).cells
    assert cells[0].design.bank is cells[2].design.bank
    assert cells[0].design.bank != cells[1].design.bank


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (tmp_path / "designs").mkdir()
    (tmp_path / "designs/bank.csv").write_text("id,a,b\nnear,1,0\n")
    (tmp_path / "bank.csv").write_text("id,a,b\nfar,1,0\n")
    (tmp_path / "designs/exam.toml").write_text(
        'bank = { file = "bank.csv", D = 1 }\nstopping = { method = "fixed", max_items = 1 }'
    )
    path = tmp_path / "study.toml"
    for grid, item in [("", "near"), ('grid = { "bank.file" = ["bank.csv"] }', "far")]:
        path.write_text(f'design = "designs/exam.toml"\n{grid}')
        assert load_study(path).cells[0].design.bank.ids == (item,)


@pytest.mark.parametrize(
    "settings",
    [
        {"design": "exam.toml"},
        {"design": DESIGN | {"bank": {"file": "bank.csv", "D": 1}}},
        {"grid": {"bank": [{"file": "bank.csv", "D": 1}]}},
        {"examinees": {"file": "thetas.csv"}},
        {"examinees": {"responses": "real.csv"}},
    ],
)
def test_with_no_folder_no_file_may_be_named(settings):
    with pytest.raises(CutscoreError, match="no file can be named"):
        parse_study({"design": DESIGN} | settings, "study", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"examines": {}}, "did you mean 'examinees'"),
        ({"examinees": {"n": 0}}, "examinees.n"),
        ({"examinees": {"n": 10**10}}, "limit of 1,000,000,000 sittings"),
        ({"examinees": {"thetas": [0], "sd": 2}}, "thetas takes neither"),
        ({"examinees": {"thetas": [0], "file": "x"}}, "only one of thetas and file"),
        ({"examinees": {"missing": "simulate"}}, "only to responses"),
        ({"examinees": {"responses": [{"I01": 2}]}}, r"responses\[0\], column I01: .*0 to 1"),
        ({"examinees": {"responses": [{"I1": 1, "I02": 0}]}}, "'I1' holds .*did you mean"),
        ({"examinees": {"responses": [{"I01": None}]}}, "nobody has answered"),
        ({"grid": {"stopping.delta": 0.2}}, "stopping.delta needs a list"),
        ({"grid": {"stopping.delta": []}}, "stopping.delta needs a list"),
        ({"grid": {"stopping.detla": [0.2]}}, "cell 1 .*did you mean 'delta'"),
        ({"grid": {"stopping.max_items": [10, 61]}}, "cell 2 .*61 exceeds"),
        ({"grid": {"stopping.method": ["sprt", "aci"]}}, "vary the whole section"),
        ({"grid": {"a": range(200), "b": range(200)}}, "40,000 cells exceed"),
        ({"grid": AIMS, "match": [MATCH | {"to": 3}]}, "no cell 3"),
        ({"grid": AIMS, "match": [MATCH | {"to": 1}]}, "cannot be a target"),
        ({"grid": AIMS, "match": [MATCH | {"vary": "stopping.delt"}]}, "did you mean"),
        ({"grid": AIMS, "match": [MATCH | {"between": [0.1, 9]}]}, "leaves the θ range"),
        ({"design": {"cutscores": [], "stopping": FIXED}, "measures": ["consistency"]}, "cutscore"),
    ],
)
def test_a_bad_study_is_refused_with_its_cause(settings, message):
    with pytest.raises(CutscoreError, match=message):
        make_study(**settings)


@pytest.mark.parametrize(
    "text",
    [
        "theta\n-1.5\n0\n2.25\n",
        "\ufeffTHETA\r\n-1,5\r\n\r\n0\r\n2,25\r\n",
        "Abilities of 2024\n\nid;Theta\na;-1,5\nb;0\nc;2,25\n",
        '"","theta"\n"1",-1.5\n"2",0\n"3",2.25\n',
        "-1.5e0\n0\n2.25",
        "-1,5\n0\n2,25",
    ],
)
def test_a_file_of_thetas_is_read_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "thetas.csv").write_text(text, encoding="utf-8")
    assert read_thetas(path, ExamineeSource(file=path)).tolist() == [-1.5, 0, 2.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("theta\n1\nhigh\n", "row 3"),
        ("theta,n\n-1,3\n1,2\n", 'count_column = "n".*count_column = ""'),
        ("theta,Anzahl\n-1,3\n0.5,7\n", 'count_column = "Anzahl"'),
        ("theta\n500\n", "row 2"),
        ("id,theta\na,\n", "row 2"),
        ("id,theta\na,1,5\n", "row 2"),
        ("1;0.5\n2;0.7\n", "with a column theta"),
        ("id,ability\n1,2\n2,0\n", "with a column theta"),
        ("theta\n", "has 0 values"),
        ("", "is empty"),
    ],
)
def test_a_doubtful_file_of_thetas_is_refused(tmp_path, text, message):
    (path := tmp_path / "thetas.csv").write_text(text)
    with pytest.raises(CutscoreError, match=message):
        read_thetas(path, ExamineeSource(file=path))


def test_a_table_of_thetas_may_count_its_people_and_end_with_their_mean(tmp_path):
    (path := tmp_path / "thetas.csv").write_text(
        "name,theta,n\nAnn,-1,3\nSum,0.5,0\nBo,1,2\nCy,2,1\nMean,0.63,"
    )
    counted, plain = (ExamineeSource(file=path, count_column=name) for name in ("N", ""))
    assert read_thetas(path, counted).tolist() == [-1, -1, -1, 1, 1, 2]
    assert read_thetas(path, plain).tolist() == [-1, 0.5, 1, 2]
    path.write_text("name,theta\nMean,1\nAnn,0.5\nBo,1.5")
    assert read_thetas(path, plain).tolist() == [0.5, 1.5]


def test_a_stored_study_is_the_same_study():
    study = make_study(grid=AIMS, match=[MATCH], examinees={"thetas": [-1, 1], "n": 5})
    copy = Study.from_stored(study.stored)
    assert [cell.design for cell in copy.cells] == [cell.design for cell in study.cells]
    assert (copy.matches, factors(copy)) == (study.matches, factors(study))
    assert (copy.examinees.n, copy.examinees.thetas.tolist()) == (10, [-1, 1])
