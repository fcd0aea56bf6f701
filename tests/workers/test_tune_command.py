"""`cutscore tune`, and what becomes of the design that it writes."""

import json
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pandas
import pytest
from typer.testing import CliRunner

import cutscore
from cutscore.preparation.designs import prepared
from cutscore_workers.cli import app
from cutscore_workers.cli.tuning import load_for_tuning
from cutscore_workers.client import Client
from tests.designs import ACI, varied_bank
from tests.servers import Served
from tests.studies import AIMS, DESIGN, make_study

QUICK = ("--effort", 0.03)
ITEMS = varied_bank(2, 30, models=("3PL", "GRM"))["items"]
TABLE = pandas.DataFrame(varied_bank(1, 60)["items"])


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The study, its design and the bank each have a folder of their own."""
    monkeypatch.chdir(tmp_path)
    for folder in ("banks", "designs", "studies"):
        Path(folder).mkdir()
    TABLE.to_csv("banks/bank.csv", index=False)
    design = DESIGN | {"bank": {"file": "../banks/bank.csv", "D": 1.702}, "stopping": ACI}
    Path("designs/exam.json").write_text(json.dumps(design))
    grid = AIMS | {"stopping.max_items": [10, 20]}
    Path("studies/s.json").write_text(json.dumps({"design": "../designs/exam.json", "grid": grid}))
    return "studies/s.json"


@pytest.mark.slow
def test_a_tuned_design_is_served_audited_and_explained(study, tmp_path):
    out = Path("new/folder/tuned.toml")
    result = run("tune", study, "--pcc", 0.9, "--rule", "optimal", "--out", out, *QUICK)
    assert result.exit_code == 0 and "meets the target (PCC ≥ 90%)" in result.stdout
    design = cutscore.load_design(out)
    assert design.digest in out.with_suffix(".html").read_text()
    assert (design.name, len(design.stopping.boundaries)) == ("exam", 30)  # not the grid's 10

    with Served(tmp_path, out, "--live-workers=1", "--study-workers=0") as served:
        with Client(served.url, served.TOKEN) as client:
            for scores in ([1] * 30, [0] * 30, [1, 1, 0] * 10):
                at, twin = client.start("exam"), cutscore.Session(design, 0)
                while at.item:
                    assert at.item == twin.item
                    twin.respond(scores[at.position - 1])
                    at = client.answer(at, scores[at.position - 1])
                assert at.outcome.label == twin.outcome.label
        audit = run("audit", "--data", served.data)
        explanation = run("explain", at.session, "--data", served.data).stdout
    assert audit.exit_code == 0 and "3 " in audit.stdout
    assert "Audit: verified" in explanation and "probability of being above" in explanation


def test_the_pool_finds_the_very_design_that_one_process_does(study, real_store, study_workers):
    asked = ("tune", study, "--false-pass", 0.08, "--false-fail-at", "0.9=0.2", "--cell", 2, *QUICK)
    here = run(*asked, "--rule", "sprt", "--out", "here.toml")
    there = run(*asked, "--rule", "sprt", "--out", "there.toml", "--redis", real_store.url)
    assert here.stdout == there.stdout and "False fails at θ = 0.9" in here.stdout
    assert Path("here.toml").read_text() == Path("there.toml").read_text()
    assert cutscore.load_design("here.toml").stopping.max_items == 20
    said = "It is cell 2 of the study's grid, which changes the greatest length, from 30 to 20"
    assert said in here.stdout and said in unescape(Path("here.html").read_text())


def test_a_cap_that_the_grid_changes_is_named_in_plain_words(study):
    design = DESIGN | {"exposure": {"method": "eligibility", "max_rate": 0.3}}
    Path("exam.json").write_text(json.dumps(design))

    def origin(cell, **grid):
        Path("s.json").write_text(json.dumps({"design": "exam.json", "grid": grid}))
        return load_for_tuning(Path("s.json"), cell)[2]

    caps = {"exposure.max_rate": [0.3, 0.45]}
    assert "is not the design in exam.json. It is cell 2" in origin(2, **caps)
    assert "candidates who see an item, from 30% to 45%." in origin(2, **caps)
    assert "from 30% to 45%" in origin(None, **{"exposure.max_rate": [0.45]})
    assert "from 30% to none set" in origin(1, exposure=[{}])
    assert origin(None, **caps) == "" and "cell 1" in origin(1, **caps)


def test_a_target_out_of_reach_exits_with_1_and_leaves_the_named_file_alone(study):
    Path("tuned.toml").write_text("an earlier design")
    result = run("tune", study, "--pcc", 0.999, "--rule", "aci", *QUICK)
    assert result.exit_code == 1 and "The closest reaches PCC 9" in result.stdout
    assert Path("tuned.toml").read_text() == "an earlier design"
    assert (
        cutscore.load_design("tuned.closest.toml").digest in Path("tuned.closest.html").read_text()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--out", "designs/exam.json"), "being read"),
        (("--out", "banks/bank.csv"), r"\.toml or \.json"),
        (("--false-pass-at", "0,3:5%"), "THETA=SHARE"),
        (("--false-pass-at", "0=0.1", "--false-pass-at", "0.0=0.2"), "two upper bounds"),
        (("--cell", 5), "no cell 5"),
    ],
)
def test_bad_options_are_refused(study, options, message):
    with pytest.raises(cutscore.CutscoreError, match=message):
        run("tune", study, "--pcc", 0.9, *options)


@pytest.mark.parametrize("name", ["saved.toml", "saved.json"])
@pytest.mark.parametrize(
    "bank",
    [
        {"recipe": {"n": 40, "seed": 7, "a": {"mean": 1.2, "sd": 0.1}}},
        {"items": ITEMS},
        {"items": TABLE.assign(c=np.where(TABLE.b > 0, TABLE.c, np.nan))},
        {"file": "banks/bank.csv", "columns": {"c": ""}},
    ],
    ids=["recipe", "items", "data frame", "file"],
)
def test_a_saved_design_keeps_its_digest_when_its_project_moves(
    study, tmp_path_factory, bank, name
):
    stopping = {"method": "optimal", "false_pass_cost": 50, "false_fail_cost": 20, "max_items": 4}
    more = {"name": 'a "b"\n# c', "pretest": {"items": [f"P{n}" for n in range(9)], "count": 1}}
    (cell,) = make_study({"bank": bank | {"D": 1}, "stopping": stopping, **more}).cells
    cell = type(cell)(prepared(cell.design), cell.written, source=cell.source)
    cutscore.save_design(cell, f"studies/{name}", "two\nlines")
    moved = shutil.copytree(Path(), tmp_path_factory.mktemp("moved") / "project")
    Path("banks/bank.csv").unlink()
    assert cutscore.load_design(moved / "studies" / name).digest == cell.design.digest


def test_a_design_is_not_saved_against_a_bank_that_has_changed(study):
    cell = cutscore.load_study(study).cells[0]
    TABLE.assign(a=1).to_csv("banks/bank.csv", index=False)
    with pytest.raises(cutscore.CutscoreError, match="bank has changed"):
        cutscore.save_design(cell, "studies/saved.toml")
    assert [path.name for path in Path("studies").iterdir()] == ["s.json"]
