"""`cutscore calibrate`, as a user runs it."""

from pathlib import Path

import numpy as np
import pandas as pd

from cutscore import load_study
from tests.forms import as_letters, linked_forms, true_bank


def test_sheets_of_letters_become_a_bank_whose_errors_a_study_uses(cutscore):
    random = np.random.default_rng(3)
    true = true_bank(random, ["2PL"], 40)
    key = {item: "ABCD"[n % 4] for n, item in enumerate(true.ids)}
    pd.DataFrame({"item": list(key), "key": list(key.values())}).to_csv("key.csv", index=False)
    forms = [pd.DataFrame(as_letters(random, f, key)) for f in linked_forms(random, true, 600, 12)]
    for name, form in zip("ab", forms, strict=True):
        form.to_csv(f"{name}.csv", index=False)
    pd.concat([forms[0].assign(sat="a"), forms[1].assign(sat="b")]).to_csv("both.csv", index=False)

    assert "give its key with --answer-key" in cutscore("calibrate", "a.csv", "b.csv", status=2)
    keyed = "--answer-key", "key.csv"
    printed = cutscore("calibrate", "a.csv", "b.csv", *keyed)
    assert "It has 40 of the 40 items" in printed and "The file is" not in printed
    assert (
        "a.csv: No id column" in printed and "a.csv: No id column" in Path("bank.html").read_text()
    )
    assert "One dimension is believable" in Path("bank.html").read_text()
    assert "bank.csv exists" in cutscore("calibrate", "a.csv", *keyed, status=2)
    assert "being read" in cutscore("calibrate", "a.csv", *keyed, "--out", "key.csv", status=2)
    cutscore("calibrate", "both.csv", "--group", "sat", *keyed, "--out", "again.csv")
    assert Path("again.csv").read_text() == Path("bank.csv").read_text()
    anchored = cutscore("calibrate", "b.csv", *keyed, "--anchor", "bank.csv", "--out", "next.csv")
    assert "None of the 26 anchors has moved" in anchored

    Path("mixed.csv").write_text("id,b,se_b,area\nA,0,0.1,x\nB,1,,x\nC,-1,,y\nD,2,,y")
    listed = cutscore("bank", "mixed.csv", "--D", 1)
    assert "Items by area" in listed and "Items by se_b" not in listed

    assert "Columns:" not in cutscore("init", "bank.csv")
    assert load_study("study.toml").name == "Variants of bank"
    assert {cell.truth.parameters for cell in load_study("study.toml").cells} == {"standard errors"}
