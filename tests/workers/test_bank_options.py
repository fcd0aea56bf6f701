"""The keys of `[bank]` as options and as keywords, and the advice that names them."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

import cutscore
from cutscore_schemas.design.bank_source import BankSource
from cutscore_workers.cli import bank as commands
from cutscore_workers.cli.options import ungrouped
from tests.workers import test_file_commands

run = test_file_commands.run

GERMAN = """\
Nr.;Heft;"Trenn ""a"" $HOME";Lage;Stufe 1;Stufe 2;Zeit
K9;rot;1,5;0,25;0,5;-0,5;1,5
K4;rot;0,5;1;;;2,5
K2;rot;;;;;
"""
IFILE = ";ENTRY MEASURE NAME\n1 45 W1\n2 60 W2\n3 70 W3\n"


@pytest.mark.parametrize("command", [commands.bank, commands.init])
def test_every_key_for_a_file_is_an_option(command):
    keys = BankSource.model_fields.keys() - {"items", "recipe"}
    assert keys <= inspect.signature(ungrouped(command)).parameters.keys()


def test_advice_pasted_into_a_shell_leads_to_the_right_bank(run):
    Path("de.csv").write_text(GERMAN)
    assert 'Nr., Heft, Trenn "a" $HOME, Lage' in run("bank", "de.csv", status=2).err
    options = ["--column", "b=Lage", "--keep", "Zeit", "--column", "tau1=Stufe 1"]
    options += ["--column", "tau2=Stufe 2"]
    advice = run("bank", "de.csv", *options, status=2).err
    wanted = ["--column a='.*?'", '--column id="N.*?"', "--D 1.702", '--steps "subtract"']
    for pattern in (*wanted, "--skip-uncalibrated", '--model "GPCM"'):
        options += shlex.split(re.search(pattern, advice)[0])
    run("init", "de.csv", *options, "--out", "new")
    bank = cutscore.load_design("new/exam.toml").bank
    assert (bank.ids, bank.a.tolist(), bank.b[0].tolist()) == (
        ("K9", "K4"),
        [1.5, 0.5],
        [-0.25, 0.75],
    )
    cutscore.save_design(cutscore.load_study("new/study.toml").cells[0], "saved.toml")
    assert cutscore.load_design("saved.toml").bank == bank


def test_winsteps_settings_survive_init_and_saving(run):
    Path("if.txt").write_text(IFILE)
    Path("sf.csv").write_text("0 0\n1 -5\n2 5\n")
    options = ["--sfile", "sf.csv", "--uscale", 10, "--umean", 50, "--where", 'name != "W3"']
    assert (
        "is being read"
        in run("bank", "if.txt", "--sfile", "sf.csv", "--out", "sf.csv", status=2).err
    )
    run("init", "if.txt", *options, "--out", "new")
    Path("other").mkdir()
    cutscore.save_design(cutscore.load_study("new/study.toml").cells[0], "other/saved.json")
    for design in ("new/exam.toml", "other/saved.json"):
        assert cutscore.load_design(design).bank.b.tolist() == [[-1, 0], [0.5, 1.5]]


def test_an_ifile_in_logits_keeps_its_scale_through_init(run):
    Path("if.txt").write_text(";ENTRY MEASURE COUNT SCORE MODLSE NAME\n1 -.5 100 60 .22 W1\n")
    assert "--uscale 1 and --umean 0" in run("init", "if.txt", status=2).err
    run("init", "if.txt", "--uscale", 1, "--umean", 0)
    assert cutscore.load_design("exam.toml").bank.b.tolist() == [[-0.5]]


def test_advice_in_python_names_keywords():
    items = {"id": ["M1"], "Steigung": [1.5], "b": [0]}
    with pytest.raises(cutscore.CutscoreError, match=re.escape("columns={'a': 'Steigung'}")):
        cutscore.load_bank(items, D=1)
    assert cutscore.load_bank(items, D=1, columns={"a": "Steigung"}).a.tolist() == [1.5]


def test_areas_that_a_design_takes_as_one_are_summarised_as_one(run):
    Path("areas.csv").write_text("id,b,content\nM1,0,Case law\nM2,1,case\xa0law\nM3,2,case  law\n")
    assert re.search(r"Case law +3 +100", run("bank", "areas.csv", "--D", 1).out)
