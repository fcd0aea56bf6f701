"""`cutscore amend` on a real store, beside a live worker, an archive and an erasure."""

from datetime import UTC
from pathlib import Path

import pytest

import cutscore as library
from cutscore.records.archives import note_amendments
from cutscore.records.exports import ExportFile
from cutscore.records.sources import EVERY_SESSION, sittings_on_disk
from cutscore.records.transcripts import Keep
from cutscore.state import replay
from cutscore.wording import timestamp
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.amending import Amending
from cutscore_workers.console.sittings import room_facts
from cutscore_workers.errors import SessionFaultError
from cutscore_workers.listings import audited_rows, plain_rows
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.live.requests import Request
from cutscore_workers.retention import removal
from cutscore_workers.signing import keyring
from cutscore_workers.sources import Credentials, StoreSource
from cutscore_workers.store import keys
from cutscore_workers.store.index import Search
from cutscore_workers.store.queues import JobQueue
from tests.designs import inline_bank, make_design
from tests.logs import keep, log_of, real_exam, sit, timed_out

# The items are alike, so they come in order. A lead of two either way ends the test.
DESIGN = make_design(
    bank=inline_bank(*[{"a": 1, "b": 0}] * 12),
    cutscores=[0],
    stopping={"method": "sprt", "delta": 1, "alpha": 0.2, "beta": 0.2, "max_items": 9},
)
FULL = DESIGN.revised(name="full", stopping={"method": "fixed", "max_items": 6})
KEY = "--correct", "M1=B", "--correct", "M2=B"


class Exam:
    def __init__(self, site, cutscore):
        self.site, self._cutscore = site, cutscore
        site.designs.publish(DESIGN)
        self.client = in_process(CommandHandler(site, site.signer))

    def sit(self, session, chosen):
        """Choose these options, of which the platform takes A for right. A dash sends none."""
        self.ask(requests.start("exam", session=session, reference=f"ref-{session}"))
        return self.answer(session, chosen)

    def answer(self, session, chosen):
        for option in chosen:
            at = self.look(session)
            given = {"position": at.position, "item": at.item, "score": int(option == "A")}
            self.last = Request("answer", session, given | {"response": option.strip("-") or None})
            at = self.ask(self.last)
        return at

    def ask(self, request):
        return self.client.ask([request])[0]

    def look(self, session):
        return self.ask(requests.read(session))

    def labels(self, *sessions):
        return [self.look(session).outcome.label for session in sessions]

    def go_on(self, session):
        return self.ask(requests.proctor("continue", "pat", session, session=session))

    def run(self, *words, status=0):
        return self._cutscore(*words, *self.site.at, status=status)

    def amend(self, *words, status=0):
        return self.run("amend", "--note", "a wrong key", "--by", "ann", *words, status=status)


@pytest.fixture
def exam(site, cutscore):
    return Exam(site, cutscore)


def test_an_upheld_appeal_is_the_result_of_record(exam, site):
    exam.sit("passed", "AA"), exam.sit("silent", "--"), exam.sit("other", "CC")
    first, (log,) = exam.sit("failed", "BB"), site.events.read(["failed"])
    tried = exam.run("rescore", *KEY)
    assert "failed (ref-failed): fail -> pass" in tried and "silent: its answer to M1 has" in tried
    assert "Nothing was amended" in exam.amend(*KEY, "--dry-run")
    assert exam.look("failed") == first

    printed = exam.amend(*KEY)
    assert "Amended 1 result." in printed and "give --allow-lower" in printed
    assert exam.labels("failed", "passed", "silent", "other") == ["pass", "pass", "fail", "fail"]
    at = exam.look("failed")
    assert [(a.by, a.note, a.was, a.label) for a in at.amendments] == [
        ("ann", "a wrong key", "fail", "pass")
    ]
    assert at.receipt == first.receipt and next(site.events.read(["failed"]))[:2] == log[:2]
    assert exam.ask(exam.last) == at
    assert "amendments" not in exam.look("other").model_dump()
    assert "Nothing was amended" in exam.amend(*KEY) and exam.look("failed") == at
    assert [(e.kind, e.session) for e in site.feed.read("0-", 9)[0][4:]] == [
        ("amendment", "failed")
    ]
    for _ in range(2):
        assert {*site.catalog.sessions(Search(outcome="fail"))} == {"silent", "other"}
        assert site.usage.read(DESIGN.digest).labels == {"pass": 2, "fail": 2}
        reindex(site)

    Path("receipts").write_text(f"{first.model_dump_json()}\n{at.model_dump_json()}")
    assert "Amended: 1 session" in exam.run("audit", "--receipts", "receipts")
    exam.amend(*KEY, "--allow-lower")
    assert exam.labels("failed", "passed") == ["pass", "fail"]
    exam.amend(*KEY, "--undo", "--allow-lower")
    assert exam.labels("failed", "passed") == ["fail", "pass"]
    assert exam.look("failed").outcome == first.outcome
    assert "4 verified" in exam.run("audit", "--receipts", "receipts")


def test_corrections_add_up_and_the_board_chooses_for_those_who_need_more(exam, site):
    exam.sit("twice", "BB"), exam.sit("short", "BC")
    assert "Nothing was amended" in exam.amend("--correct", "M1=B,D")
    exam.amend("--correct", "M1=B,D", "--needs-more", "continue")
    assert exam.labels("twice", "short") == [None, None]
    exam.amend("--correct", "M2=B")
    assert exam.labels("twice", "short") == ["pass", None]

    new = exam.go_on("short")
    assert (new.position, exam.go_on("short")) == (3, new)
    assert exam.answer(new.session, "AA").outcome.label == "pass"
    refused = exam.amend("--session", "short", "--correct", "M1=B", "--needs-more", "decide")
    assert "having been continued" in refused and exam.labels("short") == [None]
    assert site.usage.read(DESIGN.digest)[:3] == (2, 2, {"pass": 2})
    assert site.usage.read(DESIGN.digest).items["M3"] == 1
    assert "was set aside" in exam.run("explain", new.session)


def test_a_continuation_shows_the_amendments_of_its_whole_sitting(exam, site):
    exam.sit("s", "CC")
    exam.amend("--set-aside", "--session", "s", "--drop", "M2")
    new = exam.go_on("s")
    assert [(a.was, a.label, a.receipt) for a in new.amendments] == [("fail", None, None)]
    exam.answer(new.session, "B")
    exam.amend("--correct", "M3=B", "--needs-more", "decide")
    at = exam.look(new.session)
    assert [bool(a.receipt) for a in at.amendments] == [False, True]
    Path("receipts").write_text(at.model_dump_json())
    assert "2 verified" in exam.run("audit", "--receipts", "receipts")
    (row,) = audited_rows(StoreSource(site, Credentials(site.key)), [new.session])
    assert row.amendments == at.amendments and row.outcome == "pass, amended from fail"
    exam.run("export", "--session", new.session, "--out", "out.csv")
    assert "fail -> none: a wrong key | " in Path("out.csv").read_text()


def test_an_amendment_that_is_gone_shows_though_the_index_is_rebuilt(exam, site):
    exam.sit("s", "BB")
    seal = site.redis.hget(keys.SEALS, "s")
    exam.amend(*KEY)
    site.redis.hset(keys.SEALS, "s", seal)
    reindex(site)
    assert "lists amendment 1 of it, which is gone" in exam.run("audit", status=1)
    assert site.feed.amendments() == {"s": 1}
    site.redis.rpop(keys.FEED)  # as a restore would
    exam.sit("t", "BB")
    assert not site.feed.amendments()


def test_a_result_is_set_aside_and_its_sitting_continued(exam):
    exam.sit("s", "CC")
    exam.amend("--set-aside", "--session", "s", "--drop", "M2")
    assert exam.look("s").outcome.score is None
    assert exam.answer(exam.go_on("s").session, "AAA").outcome.label == "pass"
    assert "2 verified" in exam.run("audit")


def test_a_rooms_page_and_a_proctors_search_follow_an_amendment(exam, site):
    exam.ask(requests.start("exam", session="s", room="Hall"))
    exam.answer("s", "CC")
    assert room_facts(site, "Hall", UTC)["counts"] == {"Finished": 1}
    exam.amend("--set-aside", "--session", "s", "--drop", "M2")
    assert room_facts(site, "Hall", UTC)["counts"] == {"No result": 1}
    assert [row.status for row in plain_rows(site, ["s"])] == ["ended with no result"]


def test_a_result_is_not_set_aside_if_the_test_cannot_go_on(exam):
    exam.sit("full", "ACACACACC"), exam.sit("settled", "CC")
    printed = exam.amend("--set-aside", "--session", "full", "--session", "settled")
    assert "2 left alone, since it could not be continued" in printed and "--since" in printed
    assert exam.labels("full", "settled") == ["fail", "fail"]


def test_a_test_of_full_length_goes_on_from_before_the_fault(exam, site):
    state = replay(events := sit(FULL, right=0, reference="ref"))
    keep(site, FULL, [log_of(events, site.signer)])
    since = timestamp(state.answered_ms[2] - 5000)
    assert "from item 3 on are void" in exam.amend(
        "--set-aside", "--session", "s0", "--since", since
    )
    new = exam.go_on("s0")
    assert new.position == 3 and new.item not in state.items
    fourth = exam.answer(new.session, "A")
    assert exam.ask(exam.last) == fourth
    assert exam.answer(new.session, "AAA").outcome.label == "pass"
    assert "2 verified" in exam.run("audit")
    printed = exam.run("explain", new.session)
    assert "from item 3 on were left out" in printed and printed.count("Chosen:") == 6
    assert "1 same decision" in exam.run("rescore", "--drop", state.items[3], "--since", since)


def test_whoever_has_sat_again_is_named_and_does_not_go_on(exam):
    exam.sit("s", "BC")
    exam.ask(requests.start("exam", session="again", reference="ref-s"))
    correction = "--correct", "M1=B", "--session", "s", "--needs-more"
    printed = exam.amend(*correction, "continue")
    assert "has the open session again" in printed and "Nothing was amended" in printed
    exam.answer("again", "CC")
    assert "again since, in session again" in exam.amend(*correction, "decide", "--dry-run")
    assert "aside, and cannot be" in exam.amend("--set-aside", "--session", "s", "--drop", "M2")
    assert "taken up again" not in exam.run("explain", "s")
    with pytest.raises(ConflictError, match="has sat this exam again"):
        exam.go_on("s")


def test_a_reference_with_too_many_sessions_to_read_stops_no_appeal(exam, monkeypatch):
    exam.sit("s", "BB")
    monkeypatch.setattr("cutscore_workers.retakes.MAX_EARLIER_SESSIONS", 0)
    assert "over 0 sessions" in exam.amend(*KEY)
    assert exam.labels("s") == ["pass"]


def test_a_rotated_key_signs_nothing_that_the_workers_cannot_read(exam, site, monkeypatch):
    exam.sit("s", "BB")
    site.signers.add(site.signer.public_key)
    new = keyring.rotate(site.key)
    with monkeypatch.context() as patch:
        patch.setattr(JobQueue, "workers", lambda _: {"an old one"})
        assert "Restart `serve`" in exam.amend(*KEY, "--workers", 0, status=2)
    assert exam.labels("s") == ["fail"]
    exam.amend(*KEY)
    with pytest.raises(CutscoreError, match="needs a worker with key"):  # and is not called forged
        exam.look("s")
    assert f"key {site.signer.id}, and its last amendment by key {new.id}" in exam.run(
        "explain", "s"
    )


def test_an_old_archive_never_gives_an_old_result(exam, site, cutscore):
    exam.sit("s", "BB"), exam.sit("other", "CC")
    exam.run("archive", "--out", "first")
    mistyped = "--file", "first", "--session", "s", "--session", "typo"
    assert "no session 'typo'" in exam.amend(*KEY, *mistyped, status=2)
    assert "first.amended" in exam.amend(*KEY, "--file", "first")
    assert "amended since" in cutscore("explain", "s", "--file", "first", status=1)
    assert [*library.rescore("first", drop="M9").sessions["session"]] == ["other"]
    assert library.audit_export("first").is_sound
    Path("copy").write_bytes(Path("first").read_bytes())  # with no note
    assert "The result is “pass”" in exam.run("explain", "s", "--file", "copy")
    assert "2 same decision" in exam.run("rescore", *KEY, "--file", "copy")
    exam.run("archive", "--out", "second")
    assert "the archive second" in exam.run("explain", "s", "--file", "copy", status=1)
    for files in (["first", "second"], ["second", "copy"], ["copy", "second"]):
        assert library.explain(files, "s").outcome.label == "pass"
        assert sorted(library.rescore(files, drop="M9").sessions["label"]) == ["fail", "pass"]


def test_an_amendment_that_a_restore_took_back_is_named_and_can_be_made_again(exam):
    exam.sit("s", "BB")
    exam.run("archive", "--out", "first")
    note_amendments(Path("first"), {"s": 1})  # which is all that a restore leaves of it
    assert "Make the amendment again" in exam.run("explain", "s", "--file", "first", status=1)
    exam.amend(*KEY, "--file", "first")
    assert "The result is “pass”" in exam.run("explain", "s", "--file", "first")


def test_an_archived_time_out_is_set_aside_and_continued_and_then_counts_once(exam, site):
    design = real_exam()
    events = timed_out(design, sit(design, right=0, answers=6, reference="ref"))
    assert events[-1].label == "fail"
    keep(site, design, [log_of(events, site.signer)])
    exam.run("archive", "--out", "first")
    exam.amend("--set-aside", "--session", "s0", "--file", "first")
    new = exam.ask(requests.proctor("continue", "pat", "key", None, 30, "s0")).session
    exam.ask(Request("close", new))
    exam.run("export", "--session", new, "--out", "last")
    with sittings_on_disk() as sittings:
        for name in ("first", "last"):
            for audited in ExportFile(Path(name)).read(EVERY_SESSION, Keep.ANSWERS):
                sittings.add(audited)
        sittings.finish()
        assert [transcript.session for transcript in sittings.as_read()] == [new]


def test_since_leaves_the_parameters_of_earlier_answers_alone(site, exam):
    events = sit(DESIGN, right=0)
    keep(site, DESIGN, [log_of(events, site.signer)])
    Path("new.csv").write_text("id,a,b\nM1,0.1,0\n")
    correction = "rescore", "--bank", "new.csv", "--D", DESIGN.bank.D
    assert "1 needs" in exam.run(*correction)
    assert "0 needs" in exam.run(*correction, "--since", timestamp(events[-1].time_ms - 5000))


def test_since_leaves_earlier_answers_alone(site, exam):
    events = sit(DESIGN, right=0)
    keep(site, DESIGN, [log_of(events, site.signer)])
    second_ms = events[-1].time_ms
    Path("scores.csv").write_text("item,score\nM1,1\nM2,1\n")
    for since_ms, found in [
        (0, "1 decision"),
        (second_ms - 5000, "1 needs"),
        (second_ms + 5000, "1 left"),
    ]:
        assert found in exam.run(
            "rescore", "--scores", "scores.csv", "--since", timestamp(since_ms)
        )


def test_the_column_of_corrected_scores_can_be_named(exam):
    exam.sit("s", "BB")
    Path("scores.csv").write_text("item,score,new_score\nM1,0,1\nM2,0,1\n")
    assert '--column score="new_score"' in exam.amend("--scores", "scores.csv", status=2)
    assert exam.labels("s") == ["fail"]
    exam.amend("--scores", "scores.csv", "--column", "score=new_score")
    assert exam.labels("s") == ["pass"]


def test_an_archived_session_is_amended_archived_again_and_erased(exam, site):
    exam.sit("s", "BB"), exam.sit("gone", "BB")
    exam.run("archive", "--out", "first")
    site.retired.forget("ref-gone")
    assert "Amended 1 result" in exam.amend(*KEY, "--file", "first")
    assert exam.labels("s") == ["pass"] and not any(site.catalog.exist(["gone"]))
    assert "Nothing was amended" in exam.amend(*KEY, "--file", "first")
    exam.run("archive", "--out", "second")
    assert library.explain("second", "s").outcome.label == "pass"
    assert "Nothing was amended" in exam.amend("--cutscore", -1, "--file", "first")
    removal_record = exam.run("erase", "ref-s")
    assert removal_record.count("archive first") == 1 and "archive second" in removal_record


def test_an_amendment_loses_to_whatever_came_first(exam, monkeypatch):
    exam.sit("s", "BC")
    exam.amend("--correct", "M1=B", "--needs-more", "continue")
    commit = Amending.commit
    monkeypatch.setattr(Amending, "commit", lambda self: exam.go_on("s") and commit(self))
    assert "run this again" in exam.amend("--correct", "M1=B", "--needs-more", "decide", status=1)
    assert exam.labels("s") == [None]


def test_a_continuation_and_an_archive_lose_to_an_amendment(exam, site, monkeypatch):
    def amending_first(work, *correction):
        pending = [correction]
        return lambda *given: (pending and exam.amend(*pending.pop()), work(*given))[1]

    exam.sit("s", "BC")
    exam.amend("--correct", "M1=B", "--needs-more", "continue")
    decide = "--correct", "M1=B", "--needs-more", "decide"
    monkeypatch.setattr(site.events, "append", amending_first(site.events.append, *decide))
    with pytest.raises(ConflictError, match="has a decision"):
        exam.go_on("s")
    monkeypatch.setattr(
        removal, "_move_out", amending_first(removal._move_out, "--correct", "M2=C")
    )
    assert "Moved 0 sessions" in exam.run("archive", "--out", "out")
    assert len(exam.look("s").amendments) == 3


def test_a_worker_does_not_serve_a_result_whose_amendment_is_gone(exam, site):
    exam.sit("s", "BB")
    seal = site.redis.hget(keys.SEALS, "s")
    exam.amend(*KEY)
    assert exam.labels("s") == ["pass"]
    site.redis.hset(keys.SEALS, "s", seal)
    with pytest.raises(SessionFaultError):
        exam.look("s")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "name a correction"),
        (("--correct", "M1"), "expected ITEM=B"),
        (("--correct", "M1=b"), "answered 'B' to M1"),
        (("--correct", "M99=B"), "in none of the sessions' banks"),
        (("--set-aside",), "name each session"),
        (("--set-aside", "--session", "t"), "no session 't'"),
    ],
)
def test_a_doubtful_correction_is_refused(exam, words, cause):
    first = exam.sit("s", "BB")
    assert cause in exam.amend(*words, status=2) and exam.look("s") == first


def test_a_failed_audit_is_named_though_it_leaves_nothing_to_amend(exam, site):
    exam.sit("s", "BB")
    site.redis.hdel(keys.SEALS, "s")
    assert "altered" in exam.amend(*KEY, "--session", "s", status=2)
