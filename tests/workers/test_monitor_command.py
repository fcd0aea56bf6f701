import html
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import msgpack
import numpy as np
import pytest

import cutscore_workers
from cutscore import Session, export_sessions
from cutscore.audit.seals import NO_TRUST
from cutscore.records.exports import examine_frames
from cutscore.records.transcripts import Keep
from cutscore.state import replay
from cutscore_workers.shards import audit, jobs
from cutscore_workers.shards.runs import StreamedJob
from cutscore_workers.sources import Credentials, StoreSource, store_options
from cutscore_workers.store import keys
from cutscore_workers.store.queues import JobQueue
from cutscore_workers.store.usage import DesignSummaries
from tests.designs import inline_bank, make_design
from tests.live_exams import HOSTILE, hostile_exam, sat, write_export
from tests.logs import keep, log_of, sit


@pytest.fixture
def design():
    return hostile_exam()[0]


@pytest.fixture
def filled(site, design):
    keep(site, design, [log_of(events, site.signer) for events in hostile_exam()[1]])
    return site


def tables(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


def commands(folder):
    page = re.sub("</?span>", "", Path(folder, "report.html").read_text())
    return [html.unescape(line) for line in re.findall("<pre><code>(.*?)</code>", page)]


def as_a_shell_reads(command):
    assert command.startswith("cutscore ")
    script = "printf '%s\\n' " + command.removeprefix("cutscore ")
    words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert words == shlex.split(command)[1:]
    return words


def only_on_workers(patch):
    patch.setattr(JobQueue, "take_back", lambda *_: False)
    patch.setattr("cutscore.records.transcripts.audit_events", None)


def test_the_commands_in_the_report_run_and_the_store_learns_only_of_items(
    cutscore, filled, design, monkeypatch
):
    Path("who.csv").write_text("reference,region\nc1,Northumbria\nc2,Wessex")
    before = set(filled.redis.scan_iter("cutscore:*"))
    printed = cutscore("monitor", design.name, *filled.at, "--out", "out", "--groups", "who.csv")
    assert set(filled.redis.scan_iter("cutscore:*")) - before == {keys.REVIEWS.encode()}
    summary = filled.reviews.read()[design.name]
    assert summary.sessions == 800 and {item.item for item in summary.items} == set(HOSTILE)
    assert not re.search(r'Wessex|"[cs]\d', summary.model_dump_json())

    withdraw, rescore, amend, publish = commands("out")
    changed, short = re.search(r"change (\d+) decision.* leave (\d+) short", printed).groups()
    listed = cutscore(*as_a_shell_reads(rescore))
    assert f" {short} needs more items" in listed and f" {changed} decision changes" in listed
    assert withdraw in printed and amend in printed
    cutscore(*as_a_shell_reads(withdraw))
    assert set(filled.withdrawals.items(design)) == set(HOSTILE)

    cutscore("monitor", design.name, *filled.at, "--out", "out")
    assert commands("out") == [rescore, amend, publish]  # and no more advice to withdraw
    monkeypatch.chdir("out")
    cutscore(*as_a_shell_reads(publish))
    assert not set(HOSTILE) & set(filled.designs.resolve(design.name).item_ids)


def test_one_command_amends_two_keys_and_the_next_report_counts_those_left_alone(cutscore, site):
    """M1's key is wrong for sessions 40 to 139, and M2's from 100 on."""
    bank = inline_bank(*({"a": 1.5, "b": n / 50} for n in range(9)))
    stopping = {"method": "sprt", "delta": 0.6, "min_items": 5, "max_items": 9}
    design = make_design(bank=bank, cutscores=[0], stopping=stopping)
    random, logs = np.random.default_rng(0), []
    for n in range(200):
        knows = random.random(9) < 1 / (1 + np.exp(1.5 * (design.bank.b[:, 0] - random.normal())))
        chosen = np.where(knows, "A", random.choice([*"BCD"], 9)).tolist()
        keys = ["AB"[40 <= n < 140], "AB"[n >= 100], *"A" * 7]
        responses = {i: {"response": c} for i, c in zip(design.item_ids, chosen, strict=True)}
        logs.append(sat(design, n, (np.array(chosen) == keys).item, more=responses.get))
    keep(site, design, [log_of(events, site.signer) for events in logs])

    def monitored():
        return cutscore_workers.monitor("exam", **{site.at[0].removeprefix("--"): site.at[1]})

    first = monitored()
    marked, amend = Counter(first.sessions["if_corrected"]), shlex.split(*first.review.amend)[1:]
    assert {"--correct=M1=A", "--correct=M2=A", "--allow-lower"} < {*amend}
    assert sum(word.startswith("--before=M1=") for word in amend) == 1
    printed = cutscore(*(word for word in amend if word != "--needs-more=decide"))
    assert f" {marked['decision changes']} decision changes" in printed
    assert f" {marked['needs more items']} left alone" in printed

    second = monitored()
    assert f"{marked['needs more items']} results are not yet corrected" in str(second)
    assert "1 item in use is not answered as the bank says: M2 (miskeyed)" in str(second)
    cutscore(*shlex.split(*second.review.amend)[1:])
    assert "not yet" not in str(third := monitored()) and not third.review.amend
    for log in logs:
        state, stored = replay(log), StoreSource(site, Credentials(None)).find(log[0].session).state
        assert stored.answers[1] == tuple(int(dict(state.responses)[i] == "A") for i in state.items)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["--since=M2=2026-06-01"], "'M2' is given a time, but no correction"),
        (["--since=M1=2026-06-01", "--since=2026-06-01"], "--since: give one TIME, or else"),
        (["--since=2026-06-02", "--before=M1=2026-06-01"], "later than since, for M1"),
        (["--before=M1=June"], "before: expected a time"),
        (["--before=2026-06-01", "--set-aside", "--session=s"], "set aside from one time on"),
    ],
)
def test_times_that_do_not_fit_a_correction_are_refused(times, message, cutscore, site):
    assert message in cutscore("amend", "--drop=M1", "--note=why", *times, *site.at, status=2)


def test_an_export_that_is_no_archive_is_turned_down_in_one_line(cutscore, site, design):
    sessions = [Session(design, seed) for seed in range(3)]
    for session in sessions:
        session.respond(1), session.close()
    export_sessions("embedded", sessions, site.key)
    printed = cutscore("amend", f"--drop={HOSTILE[0]}", "--note=why", "--file=embedded", *site.at)
    assert printed.count("left alone") == 1 and "3 left alone" in printed


@pytest.mark.slow
def test_workers_and_archives_change_no_result(cutscore, filled, design, monkeypatch):
    cutscore("monitor", design.name, *filled.at, "--out", "here", "--workers", 0)
    monkeypatch.setattr(audit, "SHARD_SESSIONS", 70)
    with monkeypatch.context() as patch:
        only_on_workers(patch)
        cutscore("monitor", design.name, *filled.at, "--out", "shards", "--workers", 2)
    cutscore("archive", *filled.at, "--before", "2026-06-20", "--out", "june.export")
    cutscore("monitor", design.name, *filled.at, "--file", "june.export", "--out", "both")
    assert tables("here") == tables("shards") == tables("both") and len(tables("here")) == 8
    of_archive = as_a_shell_reads(commands("both")[2])
    assert any(word.startswith("--key=") for word in of_archive)  # or no seal would be checked
    assert "decision changes" in cutscore(*of_archive)
    *_, amend_archive, _ = commands("both")
    assert "june.export" in amend_archive and "Amended" in cutscore(
        *as_a_shell_reads(amend_archive)
    )
    Path("june.export.amended").unlink()  # so that the archive can be read alone
    printed = cutscore("monitor", design.name, "--file", "june.export", "--out", "june")
    assert "of 444" in printed and filled.reviews.read()[design.name].sessions == 800


def test_an_export_is_monitored_by_workers_of_its_own(cutscore, design, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_export(Path("year"), [design], hostile_exam()[1][:250])
    cutscore("monitor", design.name, "--file", "year", "--out", "here")
    only_on_workers(monkeypatch)
    cutscore("monitor", design.name, "--file", "year", "--out", "shards", "--workers", 1)
    assert tables("here") == tables("shards")
    assert examine_frames.__name__ not in jobs.AUDIT_JOBS  # or a job could name any file


@pytest.mark.slow
def test_python_reads_a_store_and_too_little_data_hides_no_earlier_flag(filled, design):
    at = {filled.at[0].removeprefix("--"): filled.at[1]}
    result = cutscore_workers.monitor(design.name, **at)
    assert set(result.flagged_items["item"]) == set(HOSTILE) and len(result.sessions) == 800
    for name in (design.name, design.digest):
        narrow = cutscore_workers.monitor(name, **at, before=result.sessions["started"][50])
        assert not narrow.review.analysis.is_enough
        (standing,) = DesignSummaries(filled).read()
        assert {flagged.item for flagged in standing.review.items} == set(HOSTILE)


def test_a_shard_carries_no_reference_and_one_erased_meanwhile_is_gone(site, design, monkeypatch):
    keep(site, design, [log_of(events, site.signer) for events in hostile_exam()[1][:3]])
    sessions = list(site.catalog.sessions())
    here = list(audit.audit_here(site, sessions, NO_TRUST, Keep.TIMES))
    packed = audit._shard(site, sessions, NO_TRUST.packed(sessions), Keep.TIMES)
    for _, record, *_ in here:
        reference = msgpack.packb(record.reference)
        assert record.reference and reference not in packed and record.first_record not in packed
    monkeypatch.setattr(audit, "AUDIT", StreamedJob("audit", lambda *_: packed))
    site.removals.delete(sessions[:1])
    erased, *rest = audit.audit_in_shards(site, sessions, NO_TRUST, Keep.TIMES)
    assert erased[1] is None
    assert msgpack.packb(rest) == msgpack.packb(here[1:])


def test_a_session_that_fails_audit_is_named_and_left_out(cutscore, site, design):
    keep(site, design, [log_of(sit(design, 0), site.signer), log_of(sit(design, 1))])
    printed = cutscore("monitor", design.name, *site.at, "--out", "out", status=1)
    assert "Session s1: altered" in printed and "With 1 session there is too little" in printed
    assert not site.reviews.read()[design.name].is_enough
    assert "no design is published" in cutscore("monitor", "x", *site.at, "--out", "x", status=2)


def test_no_password_reaches_a_report():
    assert store_options("redis://db:6379/1") == ["--redis=redis://db:6379/1"]
    assert store_options("redis://:secret@db") == []
    assert store_options("unix:///run/redis.sock?password=secret") == []
