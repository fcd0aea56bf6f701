"""`load_bank`, `audit_export`, `explain` and `rescore`, on what 0.1.0 exported."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cutscore
from cutscore import CutscoreError
from cutscore.records.exports import DesignsInMemory, ExportWriter
from cutscore_schemas.stored.log import StoredLog
from tests.designs import make_design
from tests.logs import SIGNER, changed, log_of, sit

FROZEN = Path(__file__).parents[1] / "frozen" / "0.1.0"
SOUND, UNSOUND = FROZEN / "sound.export", FROZEN / "unsound.export"
KEY, RECEIPTS = FROZEN / "public.pem", FROZEN / "receipts.jsonl"
ITEMS = [
    {"id": "<i>1", "a": 1.1, "b": -0.5, "c": 0.2, "area": "law"},
    {"id": "i2", "model": "GRM", "a": 0.9, "b1": -1.0, "b2": 0.5, "area": "tax"},
]
RULES = {"cutscores": [0], "stopping": {"method": "fixed", "max_items": 2}}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def passed():
    """An export of one session, "<b>", whose answers are all right."""
    design = make_design()
    events = changed(sit(design, right=1), 0, session="<b>")
    with Path("one.export").open("wb") as file:
        ExportWriter(file, DesignsInMemory(design)).write([StoredLog(*log_of(events))], SIGNER, 0)
    return "one.export"


def test_a_bank_is_the_same_from_a_file_a_data_frame_or_rows():
    pd.DataFrame(ITEMS).to_csv("bank.csv", index=False)
    bank = cutscore.load_bank("bank.csv", D=1)
    for source in (Path("bank.csv"), pd.DataFrame(ITEMS), ITEMS, bank.to_pandas(), bank.items):
        assert cutscore.load_bank(source, D=1) == bank
    assert bank.items["area"].tolist() == ["law", "tax"] and bank.items[1]["b2"] == 0.5
    assert "2 items" in repr(bank)
    assert "&lt;i&gt;1" in bank.items._repr_html_() and "<i>" not in bank.page()
    assert len(cutscore.load_bank(recipe={"n": 7}, D=1.702)) == 7


def test_a_loaded_bank_serves_in_a_design_and_in_a_study():
    design = RULES | {"bank": cutscore.load_bank(ITEMS, D=1)}
    written = cutscore.load_design(RULES | {"bank": {"items": ITEMS, "D": 1}})
    assert cutscore.load_design(design) == written
    [cell] = cutscore.load_study({"design": design, "examinees": {"n": 10}}).cells
    cutscore.save_design(cell, "exam.toml")
    assert cell.design == written == cutscore.load_design("exam.toml")


def test_an_audit_has_a_row_for_each_session():
    audit = cutscore.audit_export(str(SOUND), public_key=str(KEY), receipts=[RECEIPTS])
    assert audit.is_sound and audit.counts == {"verified": 78, "still open": 1}
    assert audit.manifest.verdict == "verified" and not audit.faults
    assert audit.to_pandas()["answers"].sum() == 710
    assert audit.sessions.where(session="open")[0]["verdict"] == "still open"
    assert "78 verified" in repr(audit)


def test_only_a_key_or_a_receipt_makes_a_session_verified():
    receipt = json.loads(RECEIPTS.read_text().splitlines()[0])
    counts = cutscore.audit_export(SOUND, receipts=receipt).counts
    assert counts == {"verified": 1, "consistent, signer not checked": 77, "still open": 1}


def test_a_bad_session_is_a_row_and_not_an_error():
    audit = cutscore.audit_export(UNSOUND, [KEY])
    assert not audit.is_sound and audit.counts["altered"] == 7 and len(audit.faults) == 9
    assert "Session wrong-decision: decided differently" in repr(audit)


def test_findings_that_are_handed_on_are_not_kept():
    seen = []
    audit = cutscore.audit_export(UNSOUND, KEY, on_finding=seen.append)
    assert (len(seen), len(audit.sessions), audit.faults) == (11, 0, [])
    assert sum(audit.counts.values()) == 10 and not audit.is_sound


def test_every_session_is_explained_with_the_figures_that_it_recorded():
    for row in cutscore.audit_export(SOUND).sessions:
        result = cutscore.explain(SOUND, row["session"], public_key=KEY)
        items = result.items
        assert result.is_sound and result.decision in repr(result)
        assert np.isfinite(items["score"]).sum() == row["answers"]
        if result.outcome and result.outcome.theta is not None:
            assert items["theta"][row["answers"] - 1] == result.outcome.theta


def test_an_open_session_is_only_as_sound_as_the_manifest_that_vouches_for_it():
    content = SOUND.read_bytes()
    Path("damaged.export").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert cutscore.explain(SOUND, "open", KEY).verdict == "still open"
    assert cutscore.explain("damaged.export", "open", KEY).verdict == "altered"
    assert cutscore.explain("damaged.export", "fisher-at-cutscore", KEY).verdict == "verified"


def test_an_altered_session_has_a_verdict_and_nothing_else():
    result = cutscore.explain(UNSOUND, "changed-score", KEY)
    assert (result.verdict, result.decision, result.outcome) == ("altered", None, None)
    assert not len(result.to_pandas()) and "Audit: altered" in result._repr_html_()


def test_rescoring_with_nothing_to_change_keeps_every_frozen_decision():
    first = cutscore.explain(SOUND, "open").items[0]
    scores = {("open", first["item"]): first["score"]}
    result = cutscore.rescore(SOUND, scores=scores, public_key=KEY)
    assert result.is_sound and result.counts["same decision"] == len(result.sessions) == 78
    assert result.counts["left out, being still open"] == 1 and not len(result.changed)


def test_rescoring_says_which_sessions_it_left_out():
    item = cutscore.explain(UNSOUND, "untouched").items[0]["item"]
    result = cutscore.rescore(UNSOUND, drop=item, public_key=KEY)
    assert not result.is_sound and len(result.faults) == 9
    assert result.sessions["session"].tolist() == ["untouched"]


def test_a_correction_is_the_same_in_each_of_its_forms(passed):
    items = cutscore.explain(passed, "<b>").items["item"]
    pd.DataFrame({"item": items, "score": 0}).to_csv("scores.csv", index=False)
    wrong = cutscore.rescore(passed, scores="scores.csv", out="rescored.csv")
    assert wrong.sessions == cutscore.rescore(passed, scores=dict.fromkeys(items, 0)).changed
    assert pd.read_csv("rescored.csv")["change"].tolist() == [wrong.changed[0]["change"]]
    harder = [{"id": items[0], "a": 0.3, "b": -3, "c": 0}]
    for one, other in [
        ({"drop": items[0]}, {"drop": items[:1]}),
        ({"cutscores": 2}, {"cutscores": np.array([2.0])}),
        ({"bank": harder, "D": 1}, {"bank": cutscore.load_bank(harder, D=1)}),
    ]:
        result = cutscore.rescore(passed, **one)
        assert result.sessions == cutscore.rescore(passed, **other).changed


def test_an_id_stays_text_in_a_notebook(passed):
    explained = cutscore.explain(passed, "<b>")
    results = cutscore.audit_export(passed), explained, cutscore.rescore(passed, cutscores=1)
    for html in [*(result._repr_html_() for result in results), explained.page()]:
        assert "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.parametrize("number", [b"2", b"10"])
def test_an_export_of_a_later_format_is_not_called_altered(number):
    Path("new").write_bytes(b"cutscore export " + number + b"\nanything")
    audit = cutscore.audit_export("new", KEY, RECEIPTS)
    explained, rescored = cutscore.explain("new", "open"), cutscore.rescore("new", drop="I1")
    assert not (audit.is_sound or explained.is_sound or rescored.is_sound or audit.counts)
    for finding in (audit.manifest, explained.finding, *rescored.faults):
        assert finding.verdict == "made by a newer release" and "upgrade" in finding.detail


@pytest.mark.parametrize("ending", [b"0\n", b"x\n", b"2 ", b"01\n"])
def test_any_other_first_line_is_damage(ending):
    Path("bad").write_bytes(b"cutscore export " + ending + SOUND.read_bytes()[18:])
    assert cutscore.audit_export("bad").manifest.verdict == "altered"


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: cutscore.load_bank("absent.csv", D=1), "absent.csv: No such file"),
        (lambda: cutscore.load_bank(ITEMS, d=1), "did you mean 'D'"),
        (lambda: cutscore.load_bank(ITEMS), "D"),
        (lambda: cutscore.load_bank("a.csv", file="b.csv"), "given twice"),
        (lambda: cutscore.audit_export("absent"), "absent: No such file.*working folder"),
        (lambda: cutscore.audit_export(None), "path: expected a file's name"),
        (lambda: cutscore.audit_export(KEY), "not a file that `cutscore export` writes"),
        (lambda: cutscore.audit_export(SOUND, "absent.pem"), "absent.pem: No such file"),
        (lambda: cutscore.audit_export(SOUND, RECEIPTS), "cutscore key public"),
        (lambda: cutscore.audit_export(SOUND, KEY.read_text()), "public_key: .* not its contents"),
        (lambda: cutscore.audit_export(SOUND, receipts="absent"), "absent: No such file"),
        (lambda: cutscore.explain(SOUND, "nobody"), "no session 'nobody'"),
        (lambda: cutscore.explain(SOUND, 3), "one session's id"),
        (lambda: cutscore.rescore(SOUND), "name a correction"),
        (lambda: cutscore.rescore(SOUND, bank=ITEMS), "Set D=1 (?s:.*) takes only D[.] "),
        (lambda: cutscore.rescore(SOUND, drop=3), "as text"),
        (lambda: cutscore.rescore(SOUND, drop="absent"), "in none of the sessions' banks"),
        (lambda: cutscore.rescore(SOUND, cutscores="0.5"), "expected a number"),
        (lambda: cutscore.rescore(SOUND, scores="absent.csv"), "absent.csv: No such file"),
        (lambda: cutscore.rescore(SOUND, scores={"I1": 0.5}), "whole number"),
        (lambda: cutscore.rescore(SOUND, scores={("I1",): 1}), "neither an item"),
        (lambda: cutscore.rescore(SOUND, drop="I1", design="absent"), "no session .* 'absent'"),
    ],
)
def test_a_slip_gets_a_message(slip, message):
    with pytest.raises(CutscoreError, match=message):
        slip()


def test_rescoring_never_writes_over_what_it_reads(passed):
    with pytest.raises(CutscoreError, match="is being read"):
        cutscore.rescore(passed, cutscores=1, out=f"./{passed}")


def test_a_bank_loads_without_numba_and_an_audit_without_a_server():
    script = f"""import cutscore, sys
cutscore.load_bank({ITEMS}, D=1)._repr_html_()
import cutscore.public.calibration, cutscore.reports.bank
assert "numba" not in sys.modules
assert cutscore.audit_export({str(SOUND)!r}).is_sound
assert not {{"redis", "fakeredis", "cutscore_workers"}} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
