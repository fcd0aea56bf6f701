"""`bank`, `init`, `score` and post-hoc studies, from users' files to ours."""

import io
import json
import re
import shlex
import sys
import tomllib
from io import StringIO
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

import cutscore
from cutscore.preparation.designs import prepared
from cutscore_schemas.study import responses
from cutscore_workers.cli import main
from cutscore_workers.cli.commands import bank as bank_commands
from cutscore_workers.cli.terminal import print_table

BANK = """\
id,a,b,c,content
=M1,1,2,0,[bold]algebra
M2,1,2.5,0,<i>geometry</i>
M3,8,-0.5,0,<i>geometry</i>
M4,0.1,17,0.2,<i>geometry</i>
"""
FULL_TEST = {"method": "fixed", "max_items": 100}
DESIGN = """\
cutscores = [0.0]
bank = {{ file = '{bank}', D = 1 }}
estimation = {{ method = "eap" }}
stopping = {{ method = "{rule}" }}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a bank and a design. Returns stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    Path("bank.csv").write_text(BANK)
    Path("design.toml").write_text(DESIGN.format(bank="bank.csv", rule="sprt"))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["cutscore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return run


def test_bank_says_what_it_read_where_it_measures_and_what_is_suspect(run):
    out = run("bank", "bank.csv", "--D", 1, "--cutscore", -0.5).out
    assert "4 items" in out
    assert "D = 1, as given" in out
    assert re.search(r"\[bold\]algebra +1 +25.0%", out)
    assert re.search(r"cutscore −0.50 +16.12 +0.25", out)  # 8²/4 from M3, and 0.12 from the rest
    assert re.search(r"Suspect items: 2.*M3 +implausibly steep.*M4 +barely", out, re.DOTALL)


def test_a_table_spells_out_control_characters(capsys):
    print_table("By \x1b[2J", ["Area\x07", "Two\nlines"], [["al\x1b[2Jgebra", "1"]])
    out = capsys.readouterr().out
    assert all(map(str.isprintable, out.splitlines()))
    assert r"By \x1b[2J" in out and r"al\x1b[2Jgebra" in out and r"Two\n" not in out


def test_bank_writes_a_clean_form_and_a_page_in_which_text_stays_text(run):
    run("bank", "bank.csv", "--D", 1, "--out", "clean.csv", "--plot", "bank.html")
    assert Path("clean.csv").read_text().splitlines()[:2] == [
        "id,a,b,c,content",
        "'=M1,1.0,2.0,0.0,[bold]algebra",
    ]
    page = Path("bank.html").read_text(encoding="utf-8")
    assert page.count("<figure") == 4
    assert "&lt;i&gt;geometry" in page
    assert "<i>" not in page


def test_advice_on_the_command_line_names_options(run):
    Path("unclear.csv").write_text("a,d\n2,1\n")
    assert '--layout "mirt"' in run("bank", "unclear.csv", status=2).err
    assert "d as b" in run("bank", "unclear.csv", "--column", "b=d", "--D", 1).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bank bank.csv", "D is required"),
        ("bank bank.csv --D 0", "error: --D: input should be greater than 0"),
        ("bank bank.csv --D 1 --cutscore nan", "θ scale"),
        ("bank bank.csv --D 1 --out bank.csv", "is being read"),
        ("bank bank.csv --D 1 --plot bank.png", "bank.html"),
        ("bank bank.csv --D 1 --out clean.xlsx", "name it clean.csv"),
        ("bank absent.csv --D 1 --out bank.csv", "absent.csv: No such file"),
        ("init bank.csv --D 1 --out bank.csv", "bank.csv: is a file, where a folder is needed"),
        ("score design.toml answers.csv --out bank.csv", "bank.csv is being read"),
        ("score bank.csv design.toml", "bank.csv: not valid TOML"),
        ("simulate design.toml", "this is a design; give a study"),
        ("rescore --file bank.csv --drop M2 --out bank.csv", "is being read"),
        ("explain SESSION --file bank.csv --html bank.csv", "is being read"),
        ("init bank.csv --D 1 --cutscore 7", "outside the θ range"),
        ("score design.toml bank.csv --out scores.csv", "bank.csv"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, arguments, message):
    assert message in run(*arguments.split(), status=2).err
    assert {path.name for path in Path().iterdir()} == {"bank.csv", "design.toml"}
    assert Path("bank.csv").read_text() == BANK


def test_init_writes_files_that_run_as_they_are_and_meet_their_schemas(run):
    Path('my "bank".csv').write_text("Aufgabe;Lage\nM1;0,5\nM2;-1\n")
    options = ["--D", 1.702, "--column", "id=Aufgabe", "--column", "b=Lage", "--out", "new"]
    run("init", 'my "bank".csv', *options)
    study = cutscore.load_study("new/study.toml")
    assert study.cells[0].design.bank.ids == ("M1", "M2")
    assert list(cutscore.simulate(study).summary["n"]) == [10_000] * 4
    for name, kind in (("exam", "design"), ("study", "study")):
        text = Path(f"new/{name}.toml").read_text(encoding="utf-8")
        schema = json.loads(Path("new", text.split()[1]).read_text())
        assert schema == json.loads(run("schema", kind).out)
        jsonschema.validate(tomllib.loads(text), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(text) | {"misspelt": 1}, schema)


def write_bank_with_areas():
    areas, formats = 40 * ["law", "law", "care"], 30 * ["essay", "MC", "MC", "MC"]
    rows = (f"M{n},{1 + n % 5 / 4},{n % 13 / 4 - 1.5},{areas[n]},{formats[n]}" for n in range(120))
    Path("areas.csv").write_text("\n".join(["id,a,b,Content Area,Item type", *rows]))


def test_init_writes_a_design_that_is_fit_to_serve(run):
    write_bank_with_areas()
    run("init", "areas.csv", "--D", 1.702, "--calibration-n", 300)
    results = cutscore.simulate(cutscore.load_study("study.toml"))
    assert all(results.caps["held"]) and results.summary["max_exposure"].max() < 0.7
    assert set(results.summary["parameters"]) == {"calibration sample"}
    written = results.summary[1]  # the other cells vary it
    assert prepared(results.study.cells[1].design) == prepared(cutscore.load_design("exam.toml"))
    assert written["length_p5"] >= 20 and written["learnt_to_pass"] > 12
    rates = results.exposure.where(cell=1)["rate"]
    assert rates[2::3].sum() / rates.sum() == pytest.approx(1 / 3, abs=0.1)
    assert len(results.study.cells[0].design.blueprint.rules) == 4


def test_init_prices_the_items_of_even_a_small_bank(run):
    rows = (f"Q{k},{1 + k % 5 / 5},{k % 31 / 10 - 1.5}" for k in range(120))
    Path("plain.csv").write_text("\n".join(["id,a,b", *rows]))
    run("init", "plain.csv", "--D", 1)
    assert cutscore.load_design("exam.toml").exposure.method == "priced"


@pytest.mark.parametrize(("typed", "written"), [("many\n1,200\n", 1200), ("\n", None), ("", None)])
def test_init_asks_someone_at_a_terminal_for_the_sample_size(run, monkeypatch, typed, written):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    monkeypatch.setattr(bank_commands, "is_interactive", lambda: True)
    run("init", "bank.csv", "--D", 1)
    assert cutscore.load_study("study.toml").cells[0].truth.settings.calibration_n == written


def test_init_without_a_terminal_waits_for_no_answer_and_says_what_it_lacks(run):
    assert "truth.calibration_n" in run("init", "bank.csv", "--D", 1).err


def test_init_never_overwrites_a_design(run):
    Path("exam.toml").write_text("mine")
    assert "exists" in run("init", "bank.csv", "--D", 1, status=2).err
    assert Path("exam.toml").read_text() == "mine"


def test_score_writes_a_row_for_each_examinee(run, monkeypatch):
    monkeypatch.setattr(responses, "BLOCK_CELLS", 12)
    Path("answers.csv").write_text("id,M2,=M1,M3\na,NA,0,\n@b,0,0,\nc,,,\nd,1,1,1\n")
    printed = run("score", "design.toml", "answers.csv")
    assert "fail: 2; pass: 1; not classified, having no answers: 1" in printed.err
    scores = pd.read_csv(StringIO(printed.out))
    assert scores.examinee.tolist() == ["a", "'@b", "c", "d"]
    assert scores.theta[:2].tolist() == pytest.approx([-0.137, -0.212], abs=0.001)
    assert scores.label.fillna("").tolist() == ["fail", "fail", "", "pass"]
    assert scores.category.fillna(-1).tolist() == [0, 0, -1, 1]
    assert scores.answered.tolist() == [1, 2, 0, 3]
    assert np.isnan(scores.theta[2])


def test_score_ends_each_row_with_the_reported_score(run):
    Path("answers.csv").write_text("id,M2,=M1,M3\na,0,0,0\nb,,,\nc,1,1,1\n")
    plain = pd.read_csv(StringIO(run("score", "design.toml", "answers.csv").out))
    assert plain.columns[-1] == "score" and plain.score.equals(plain.theta)
    with Path("design.toml").open("a") as design:
        design.write("scale = { slope = 100, intercept = 500 }\n")
    rows = run("score", "design.toml", "answers.csv").out.splitlines()[1:]
    low, high = (round(500 + 100 * theta) for theta in plain.theta.dropna())
    assert [row.split(",")[-1] for row in rows] == [str(low), "", str(high)]
    design = cutscore.load_design("design.toml")
    assert cutscore.score(design, {"M2": 1, "=M1": 1, "M3": 1})[-1] == high


def test_each_interface_words_its_advice_so_that_it_can_be_followed(run):
    Path("answers.csv").write_text("group,code,M2,M3,M4\nx,ann,2,1,skip it\nx,bo,1,2,2\n")
    design, expected = cutscore.load_design("design.toml"), {"M2": 1, "M3": 0, "M4": 0}
    theta, options = cutscore.score(design, expected).theta, []
    for advice in ('--id-column "code"', "--lowest 1", '--wrong "skip it"'):
        assert advice in run("score", "design.toml", "answers.csv", *options, status=2).err
        options += shlex.split(advice)
    first = pd.read_csv(StringIO(run("score", "design.toml", "answers.csv", *options).out)).iloc[0]
    assert (first.examinee, first.theta) == ("ann", pytest.approx(theta, abs=1e-6))

    for given in ("answers.csv", pd.read_csv("answers.csv")):
        study = {"design": "design.toml", "examinees": {"responses": given}}
        for advice in ('id_column = "code"', "lowest = 1", 'wrong_marks = ["skip it"]'):
            with pytest.raises(cutscore.CutscoreError, match=re.escape(advice)):
                cutscore.load_study(study)
            study["examinees"] |= tomllib.loads(advice)
        first = cutscore.examinee_results(cutscore.load_study(study))[0]
        assert (first["examinee"], first["true_theta"]) == ("ann", pytest.approx(theta))

    given, keywords = {"M2": 2, "M3": 1, "M4": "skip it"}, {}
    for key, value in (("lowest", 1), ("wrong_marks", ["skip it"])):
        with pytest.raises(cutscore.CutscoreError, match=re.escape(f"{key}={value!r}")):
            cutscore.score(design, given, **keywords)
        keywords[key] = value
    assert cutscore.score(design, given, **keywords).theta == theta


def test_extreme_items_score_as_their_formula_says(run):
    Path("answers.csv").write_text("M3,M4\n0,1\n")
    run("score", "design.toml", "answers.csv", "--out", "scores.csv")
    theta = np.linspace(-4, 4, 8001)
    wrong_m3 = 1 / (1 + np.exp(8 * (theta + 0.5)))
    right_m4 = 0.2 + 0.8 / (1 + np.exp(-0.1 * (theta - 17)))
    eap = np.average(theta, weights=wrong_m3 * right_m4 * np.exp(-(theta**2) / 2))
    assert pd.read_csv("scores.csv").theta[0] == pytest.approx(eap, abs=1e-4)


def test_a_post_hoc_study_gives_only_the_items_that_were_answered(run):
    Path("answers.csv").write_text("person;item;score\na;M3;1\na;M2;1\nb;M3;0\nb;M4;NA\n")
    study = {"design": "design.toml", "examinees": {"responses": "answers.csv"}}
    results = cutscore.simulate(cutscore.load_study(study))
    rates = dict(zip(results.exposure["item"], results.exposure["rate"], strict=True))
    assert rates == {"=M1": 0, "M2": 0.5, "M3": 1, "M4": 0}
    assert list(results.summary["pcc"]) == [1]


@pytest.fixture
def medical(run, external_data):
    """A design for 2,392 people's real answers, and the folder that holds them."""
    folder = external_data / "posthoc"
    design = DESIGN.format(bank=folder / "medical_2pl_slope_intercept.csv", rule="sprt")
    Path("design.toml").write_text(design)
    return folder


def test_eap_scores_of_real_examinees_match_mirts(run, medical):
    run("score", "design.toml", medical / "medical_responses.csv", "--out", "scores.csv")
    ours, mirts = pd.read_csv("scores.csv"), pd.read_csv(medical / "medical_eap.csv")
    inside = mirts.F1.abs() < 2.5  # mirt integrates over a wider range
    assert len(ours) == 2392
    assert (ours.theta - mirts.F1)[inside].abs().max() < 0.02
    assert (ours.se - mirts.SE_F1)[inside].abs().max() < 0.02


def test_on_real_answers_shorter_tests_mostly_agree_with_the_full_one(medical):
    study = {
        "design": "design.toml",
        "examinees": {"responses": str(medical / "medical_responses.csv")},
        "grid": {"stopping": [{"method": "sprt"}, {"method": "aci"}, FULL_TEST]},
    }
    summary = cutscore.simulate(cutscore.load_study(study)).summary
    *short, full = zip(summary["atl"], summary["pcc"], strict=True)
    assert full == (100, 1)
    assert all(atl < 60 and agreement > 0.95 for atl, agreement in short)
