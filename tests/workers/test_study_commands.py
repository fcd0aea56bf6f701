"""`simulate`, `paper`, `examples` and `demo`."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas
import pytest
from pytest import approx
from typer.testing import CliRunner

import cutscore
from cutscore.studies import thompson
from cutscore_workers.cli import app
from tests.designs import SPRT
from tests.studies import AIMS, DESIGN


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_process(*arguments, **options):
    command = [sys.executable, "-m", "cutscore_workers", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@pytest.fixture
def study_file(tmp_path):
    def write(**settings):
        usual = {"design": DESIGN, "examinees": {"n": 500}, "grid": AIMS}
        (path := tmp_path / "study.json").write_text(json.dumps(usual | settings))
        return path

    return write


def test_simulate_writes_its_tables_and_on_request_each_examinee(study_file, tmp_path):
    out = tmp_path / "out"
    result = run("simulate", study_file(), "--out", out, "--examinees", "--items")
    assert result.exit_code == 0 and "2: aimed at the estimate" in result.stdout
    summary, people = (pandas.read_csv(out / f"{name}.csv") for name in ("summary", "examinees"))
    assert list(summary)[:7] == ["cell", "selection.at", "n", "atl", "atl_se", "pcc", "pcc_se"]
    assert people.groupby("cell")["length"].mean().tolist() == approx(summary["atl"].tolist())
    exposure = pandas.read_csv(out / "exposure.csv")
    assert exposure.groupby("cell")["rate"].sum().tolist() == approx(summary["atl"].tolist())
    assert pandas.read_csv(out / "conditional.csv")["n"].sum() == 1000
    assert len(pandas.read_csv(out / "examinee_items.csv")) == people["length"].sum()
    assert pandas.read_csv(out / "supply.csv")["demand"].sum() == approx(summary["atl"].sum())


def test_the_licensure_example_keeps_its_blueprint_and_cap_and_its_logs_pass_audit(tmp_path):
    run("examples", tmp_path)
    study = tmp_path / "licensure/study.toml"
    study.write_text(study.read_text().replace("n = 10000", "n = 2100"))
    assert run("simulate", study, "--out", tmp_path, "--log", 700, "--log", 2050).exit_code == 0
    content, caps = (pandas.read_csv(tmp_path / f"{name}.csv") for name in ("content", "caps"))
    assert len(content) == 4 * 8
    assert content["share"].tolist() == approx(content["target"].tolist(), abs=1 / 70)
    assert caps["cell"].tolist() == [1, 2] and caps["held"].all() and caps["rate"].max() < 0.27
    audit = run("audit", tmp_path / "logs.export")
    assert audit.exit_code == 0 and "Checked 8 sessions" in audit.stdout


def test_a_pool_of_its_own_writes_the_same_files(study_file, tmp_path):
    run("simulate", study_file(), "--out", tmp_path / "here")
    result = run_process("simulate", study_file(), "--out", tmp_path / "pool", "--workers", 1)
    assert result.returncode == 0, result.stderr
    for path in (tmp_path / "here").iterdir():
        assert path.read_bytes() == (tmp_path / "pool" / path.name).read_bytes()


def test_a_bad_study_is_named_and_nothing_is_written(study_file, tmp_path):
    result = run_process("simulate", study_file(sead=1), "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "study.json: unknown key 'sead'; did you mean 'seed'?" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_match_that_cannot_be_met_exits_with_1(study_file, tmp_path):
    grid = {"stopping": [SPRT, {"method": "fixed", "max_items": 60}]}
    path = study_file(grid=grid, match=[{"cell": 1, "to": 2, "between": [2, 3]}])
    result = run("simulate", path, "--out", tmp_path)
    assert result.exit_code == 1 and "cannot match" in result.stdout


def test_the_examples_can_be_copied_but_never_over_other_files(tmp_path):
    run("examples", tmp_path)
    assert len(cutscore.load_study(tmp_path / "weissman/study.toml").cells) == 40
    with pytest.raises(cutscore.CutscoreError, match="not empty"):
        run("examples", tmp_path)


def test_two_scalings_explain_the_columns_of_thompsons_table_2():
    table = thompson.table_2()
    assert table["FI"] == approx([0.150000, 0.146543, 0.121500], abs=1e-6)
    assert table["KL"] == approx([0.070641, 0.069400, 0.057700], abs=1e-6)
    assert table["P(1)−P(0)"] == approx([0.183689, 0.183258, 0.165959], abs=1e-6)
    assert table["FI·(1−c)²"].round(4).tolist() == [0.0844, 0.0824, 0.0683]
    assert table["KL/ln 10"].round(4).tolist() == [0.0307, 0.0301, 0.0251]


@pytest.mark.slow
def test_thompsons_interaction_shows_beyond_monte_carlo_error(tmp_path):
    assert run("paper", "thompson", "--out", tmp_path).exit_code == 0
    differences = pandas.read_csv(tmp_path / "closest/differences.csv", index_col=[0, 1])
    z = differences["atl"] / differences["atl_se"]
    assert z[2, 1] > 3  # the estimate is the worse aim for the SPRT
    assert z[4, 3] < -3  # and the better one for the interval rule
    assert abs(differences["pcc"][6, 5]) < 0.001
    # From an independent implementation, on another bank drawn by the same recipe.
    for setting, atl, pcc in [
        ("closest", [13.7, 14.4, 39.3, 26.5], [0.968, 0.967, 0.975, 0.972]),
        ("as-worded", [68.6, 70.4, 67.3, 58.8], [0.954, 0.954, 0.947, 0.946]),
    ]:
        summary = pandas.read_csv(tmp_path / setting / "summary.csv")[:4]
        assert summary["atl"].tolist() == approx(atl, rel=0.1)
        assert summary["pcc"].tolist() == approx(pcc, abs=0.008)
    capped = pandas.read_csv(tmp_path / "exposure/summary.csv")["atl"].to_numpy().reshape(2, 3, 2)
    gain = capped[..., 0] - capped[..., 1]  # from aiming at the estimate, by rule and cap
    assert np.all(gain[:, 1:] > gain[:, :1])
    assert pandas.read_csv(tmp_path / "ranks.csv")["their information"].min() > 0.98


def test_weissmans_main_findings_hold(tmp_path):
    assert "Table 3" in run("paper", "weissman", "--out", tmp_path).stdout
    rows = pandas.read_csv(tmp_path / "conditional.csv")
    assert (len(rows), set(rows["n"])) == (2 * 5 * 5 * 4, {1000})
    median = rows["efficiency_median"].to_numpy().reshape(2, 5, 4, 5)  # rule, estimator, length, θ
    ml, map_ = median[0, 0, 0], median[0, 2, 0]
    assert (map_ > ml).tolist() == [False, True, True, True, False]
    assert np.all(median[:, :, 3] > median[:, :, 0])


@pytest.mark.parametrize("has_server", [True, False])
@pytest.mark.slow
def test_the_demo_simulates_delivers_and_audits(tmp_path, has_server):
    result = run_process(
        "demo", cwd=tmp_path, env=os.environ | ({} if has_server else {"PATH": ""})
    )
    assert result.returncode == 0, result.stderr
    assert "300 of 300 decisions are as simulated" in result.stdout
    assert "300 verified" in result.stdout
    assert (tmp_path / "cutscore-demo/report.html").exists()
    assert (tmp_path / "cutscore-demo/data").exists() == has_server
    assert ("nothing was kept" in result.stdout) != has_server
