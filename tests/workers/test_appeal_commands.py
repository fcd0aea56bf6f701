import csv
import json
from pathlib import Path

import pytest

from cutscore.outcome import outcome_of
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import CloseSession
from cutscore_schemas.stored import export
from cutscore_workers.store import keys
from tests.designs import make_design
from tests.logs import SCALED, eventful, keep, log_of, sit

DESIGN = make_design()
PASSED, FAILED = sit(DESIGN, 0, right=1, reference="[red]ann"), sit(DESIGN, 1, right=0)
FIRST = PASSED[1].item


@pytest.fixture
def filled(site):
    sessions = (PASSED, FAILED, sit(DESIGN, 2, answers=1))
    keep(site, DESIGN, [log_of(events, site.signer) for events in sessions])
    return site


def test_an_export_is_explained_as_the_store_is(cutscore, filled):
    printed = cutscore("explain", "s0", *filled.at)
    for words in ("Audit: verified", "The decision is “pass”", "[red]ann", "Highest Fisher", FIRST):
        assert words in printed
    cutscore("export", "--out", "all", *filled.at)
    assert printed in cutscore("explain", "s0", "--file", "all", "--html", "s0.html", *filled.at)
    assert Path("s0.html").read_text().count("<figure") == 2
    assert "no session 's9'" in cutscore("explain", "s9", "--file", "all", status=2)
    filled.redis.rpop(keys.LOG + "s0")
    assert "pass" not in cutscore("explain", "s0", *filled.at, status=1)


def test_the_candidate_s_page_is_written_only_with_a_result_that_passes_audit(cutscore, filled):
    cutscore("explain", "s0", "--candidate", "own.html", *filled.at)
    assert "The result is “pass”" in Path("own.html").read_text()
    both = "--html", "own.html", "--candidate", "./own.html"
    assert "same file" in cutscore("explain", "s0", *both, *filled.at, status=2)
    filled.redis.rpop(keys.LOG + "s0")
    cutscore("explain", "s0", "--candidate", "own.html", *filled.at, status=1)
    assert "No result can be issued" in Path("own.html").read_text()


def test_replay_gives_the_state_after_any_event(cutscore, filled):
    state = json.loads(cutscore("replay", "s0", "--after", 5, *filled.at))
    assert (state["scores"], state["awaiting"], state["outcome"]) == ([1], PASSED[4].item, None)
    assert state["estimate"]["theta"] == PASSED[3].theta
    assert json.loads(cutscore("replay", "s0", *filled.at))["outcome"]["label"] == "pass"
    cutscore("replay", "s0", "--after", 999, *filled.at, status=2)


def test_results_give_the_score_the_areas_the_time_and_the_session_continued(cutscore, filled):
    events = eventful()
    keep(filled, SCALED, [log_of(events, filled.signer)])
    session, outcome = events[0].session, outcome_of(SCALED, replay(events))
    cutscore("export", "--out", "all.csv", *filled.at)
    rows = {row["session"]: row for row in csv.DictReader(Path("all.csv").read_text().splitlines())}
    row = rows[session]
    assert (row["score"], row["continues"]) == (str(outcome.score), "first")
    assert (float(row["used_minutes"]), float(row["allowed_minutes"])) == (int(row["answers"]), 143)
    assert outcome.areas and rows["s2"]["score"] == rows["s0"]["allowed_minutes"] == ""
    for area, items, result in outcome.areas:
        assert f"{area} ({items})" in row[f"areas_{result}"].split("; ")
    state = json.loads(cutscore("replay", session, *filled.at))
    assert state["clock"]["time_factor"] == 1.5 and state["interventions"][-1]["by"] == "bo"
    printed = cutscore("explain", session, *filled.at)
    assert "Paused by ann" in printed and "Took: 58 s" in printed


def closed(events):
    return events + decide(SCALED, replay(events), CloseSession(time_ms=events[-1].time_ms))


def test_a_session_that_was_continued_is_explained_with_its_sittings_result(cutscore, site):
    last = eventful()
    at = next(n for n, event in enumerate(last) if event.type == "SessionContinued")
    first = [last[0].model_copy(update={"session": "first"}), *last[1:at]]
    keep(site, SCALED, [log_of(first, site.signer)])
    assert "set aside" not in cutscore("explain", "first", *site.at)
    keep(site, SCALED, [log_of(last, site.signer)])
    went_on = f"the sitting went on in session {last[0].session}, "
    decided = f"{went_on}where the decision is “{last[-1].label}”"
    cutscore("export", "--out", "all", *site.at)
    for source in (site.at, ("--file", "all")):
        assert decided in " ".join(cutscore("explain", "first", *source).split())
    site.redis.rpop(keys.LOG + last[0].session)
    printed = " ".join(cutscore("explain", "first", *site.at).split())
    assert f"{went_on}which fails audit (altered)" in printed


def test_a_sitting_that_was_continued_twice_is_followed_to_its_last_session(cutscore, site):
    first = closed(sit(SCALED, 5, answers=2))
    second = closed(continued_log(SCALED, first, time_ms=first[-1].time_ms, by="bo"))
    third = continued_log(SCALED, second, time_ms=second[-1].time_ms, by="bo")
    keep(site, SCALED, [log_of(events, site.signer) for events in (first, second, third)])
    printed = " ".join(cutscore("explain", "s5", *site.at).split())
    assert f"Continued as: {second[0].session}, and then as {third[0].session}" in printed
    assert f"{third[0].session}, which is still open" in printed


def test_a_passing_score_is_read_on_the_designs_scale(cutscore, site):
    keep(site, SCALED, [log_of(sit(SCALED, n, right=n % 2), site.signer) for n in range(4)])
    cutscore("rescore", "--passing-score", SCALED.scale.score_at(2.5), "--out", "a.csv", *site.at)
    printed = cutscore("rescore", "--cutscore", 2.5, "--out", "b.csv", *site.at)
    assert Path("a.csv").read_text() == Path("b.csv").read_text() and "pass ->" in printed
    assert "must be above" in cutscore("rescore", "--passing-score", 0.5, *site.at, status=2)


def test_rescore_lists_who_is_affected_and_leaves_the_logs_alone(cutscore, filled):
    before = list(filled.events.read(filled.catalog.sessions()))
    rows = [f"s1;{event.item};1" for event in FAILED if event.type == "ResponseRecorded"]
    Path("scores.csv").write_text("\n".join(["Session ID;Item;Score", *rows]))
    printed = cutscore("rescore", "--scores", "scores.csv", "--out", "all.csv", *filled.at)
    assert "s1: fail -> needs more" in printed and "leaning to pass" in printed
    assert "s0" not in printed and "1 left out, being still open" in printed
    written = csv.DictReader(Path("all.csv").read_text().splitlines())
    assert [row["change"] for row in written] == ["same decision", "needs more items"]
    Path("easier.csv").write_text(f"id,a,b,c\n{FIRST},10,0.5,0\n")
    Path("wrong.csv").write_text(f"item,score\n{FIRST},0\n")
    both = ("--bank", "easier.csv", "--D", 1.7, "--scores", "wrong.csv")
    assert "s0 ([red]ann): pass -> fail, after 1 item" in cutscore("rescore", *both, *filled.at)
    assert list(filled.events.read(filled.catalog.sessions())) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name a correction"),
        (("--drop", "nothing"), "in none of the sessions' banks: nothing"),
        (("--scores", "scores.csv"), "session 's7' has no answer"),
        (("--cutscore", 9), "outside the θ range"),
        (("--cutscore", 0, "--cutscore", 1), "give as many"),
        (("--passing-score", 500), "has no scale; give a θ with --cutscore"),
        (("--passing-score", 500, "--cutscore", 0), "not both"),
        (("--cutscore", 0, "--design", "other"), "no design"),
    ],
)
def test_a_mistyped_correction_is_an_error_not_a_clean_bill(cutscore, filled, arguments, message):
    Path("scores.csv").write_text(f"session,item,score\ns7,{FIRST},1")
    assert message in cutscore("rescore", *arguments, "--out", "all.csv", *filled.at, status=2)
    assert not Path("all.csv").exists()


def test_workers_change_no_rescoring_or_audit(cutscore, filled):
    cutscore("export", "--out", "all", *filled.at)
    for command in (("audit", "all"), ("rescore", "--cutscore", 3, "--design", DESIGN.name)):
        with pytest.MonkeyPatch.context() as patch:
            here = cutscore(*command, *filled.at)
            patch.setattr("cutscore_workers.store.queues.JobQueue.take_back", lambda *_: False)
            patch.setattr(
                "cutscore.records.transcripts.audit_events", None
            )  # so not in this process
            assert cutscore(*command, *filled.at, "--workers", 1) == here
    assert "s0 ([red]ann): pass ->" in here


def test_one_cutscore_is_not_applied_to_two_exams(cutscore, filled):
    other = make_design(name="other")
    keep(filled, other, [log_of(sit(other, 3), filled.signer)])
    assert "--design" in cutscore("rescore", "--cutscore", 0, *filled.at, status=2)
    assert "1 session." in cutscore("rescore", "--cutscore", 0, "--design", "other", *filled.at)


def test_an_export_never_replaces_the_signing_key(cutscore, filled):
    before = filled.key.read_bytes()
    assert "is being read" in cutscore("export", "--out", filled.key, *filled.at, status=2)
    assert filled.key.read_bytes() == before


def test_an_export_that_matches_no_label_says_why(cutscore, filled):
    assert "letter case" in cutscore("export", "--out", "a.csv", "--outcome", "Pass", *filled.at)


def test_rescore_says_so_when_only_a_seal_is_left_of_a_session(cutscore, filled):
    seal = filled.redis.hget(keys.SEALS, "s0")
    filled.removals.delete(["s0"])
    filled.redis.hset(keys.SEALS, "s0", seal)
    assert "s0: missing" in cutscore("rescore", "--cutscore", 0, *filled.at, status=1)


def test_rescore_says_so_when_an_export_has_lost_a_session(cutscore, filled):
    cutscore("export", "--out", "all", *filled.at)
    whole = Path("all").read_bytes()
    with Path("all").open("rb") as file:
        file.seek(len(export.MAGIC))
        _, second, third = (f.offset for f in export.read_frames(file) if f.kind == export.SESSION)
    cutscore("rescore", "--cutscore", 0, "--file", "all")
    for content in (whole[:second], whole[:second] + whole[third:]):
        Path("all").write_bytes(content)
        printed = cutscore("rescore", "--cutscore", 0, "--file", "all", status=1)
        assert "The export: altered" in printed


@pytest.mark.parametrize(
    "command",
    [
        "audit new",
        "explain s --file new",
        "rescore --drop I1 --file new",
        "monitor exam --file new --out out",
    ],
)
def test_an_export_of_a_later_format_gets_its_own_verdict(cutscore, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").write_bytes(b"cutscore export 2\nanything")
    printed = cutscore(*command.split(), status=1)
    assert "made by a newer release" in printed and "upgrade cutscore" in printed
