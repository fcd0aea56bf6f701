import json
import os
import signal
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from cutscore.audit.seals import Trust
from cutscore.records import exports
from cutscore.records.transcripts import Keep
from cutscore_schemas.stored.amendments import unpack_seals
from cutscore_schemas.stored.seal import Receipt
from cutscore_workers.shards import audit, runs
from cutscore_workers.shards.audit import audit_here, audit_in_shards
from cutscore_workers.store import keys
from cutscore_workers.store.queues import JobQueue
from tests.designs import make_design
from tests.logs import changed, keep, log_of, sit
from tests.servers import limited, wait_until

DESIGN = make_design(stopping={"method": "sprt", "max_items": 5})
REFERENCE = "candidate-7731"


@pytest.fixture
def filled(site):
    """s0 and the open s5 are one examinee's."""
    sessions = [sit(DESIGN, 0, reference=REFERENCE), *(sit(DESIGN, n) for n in range(1, 4))]
    sessions += (
        sit(DESIGN, 4, reference="candidate-773"),
        sit(DESIGN, 5, answers=2, reference=REFERENCE),
    )
    keep(site, DESIGN, [log_of(events, site.signer) for events in sessions])
    return site


def test_each_bad_session_is_named_and_none_stops_the_rest(cutscore, filled):
    assert "5 verified" in cutscore("audit", *filled.at)
    wrong = changed(sit(DESIGN, 6, right=0, session="\x1b[2J"), -1, category=1, label="pass")
    keep(filled, DESIGN, [log_of(wrong, filled.signer)])
    filled.redis.rpop(keys.LOG + "s0", 3)
    filled.redis.delete(keys.LOG + "s1")
    seal = filled.redis.hget(keys.SEALS, "s2")
    filled.removals.delete(["s2"])
    filled.redis.hset(keys.SEALS, "s2", seal)
    printed = cutscore("audit", *filled.at, status=1)
    for line in ("s0: altered", "s1: missing", "s2: missing", "2 verified", "1 still open"):
        assert line in printed
    assert "\\x1b[2J: decided differently: event 17: Classified: recorded category=1" in printed


def test_a_shard_that_was_popped_and_never_started_is_audited_here(filled, monkeypatch):
    def popped_first(queue, job):
        filled.redis.lrem(queue.rq.key, 0, job)
        return take_back(queue, job)

    take_back = JobQueue.take_back
    monkeypatch.setattr(JobQueue, "take_back", popped_first)
    monkeypatch.setattr(runs, "UNCLAIMED_SECONDS", -1)
    sessions, trust = ["s0", "s5"], Trust(frozenset([filled.signer.public_key]))
    assert list(audit_in_shards(filled, sessions, trust, Keep.FINDING)) == [
        *audit_here(filled, sessions, trust, Keep.FINDING)
    ]


def test_shards_find_the_same_with_workers_without_and_when_they_die(filled, request, monkeypatch):
    monkeypatch.setattr(audit, "SHARD_SESSIONS", 2)
    filled.redis.lset(keys.LOG + "s3", 2, b"?")
    sessions, trust = (
        list(filled.catalog.sessions()) * 5,
        Trust(frozenset([filled.signer.public_key])),
    )
    expected = list(audit_here(filled, sessions, trust, Keep.FINDING))
    assert list(audit_in_shards(filled, sessions, trust, Keep.FINDING)) == expected

    supervisor, here = request.getfixturevalue("audit_workers"), []
    monkeypatch.setattr(audit, "audit_here", lambda *a: here.extend(a[1]) or audit_here(*a))
    assert list(audit_in_shards(filled, sessions, trust, Keep.FINDING)) == expected
    assert len(here) < len(sessions)

    findings = audit_in_shards(filled, sessions, trust, Keep.FINDING)
    first = next(findings)
    for pid in (child.process.pid for child in supervisor.children):
        os.kill(pid, signal.SIGKILL)
    assert [first, *findings] == expected


def test_archive_moves_ended_sessions_and_nothing_replaces_its_file(cutscore, filled):
    (log,) = filled.events.read(["s1"])
    Path("receipt").write_text(
        Receipt.from_seal("s1", unpack_seals(log.seal).seals[0]).model_dump_json()
    )
    assert "Moved 5 sessions" in cutscore("archive", "--out", "2026", *filled.at)
    for option, status in (("--session=s1", 2), ("--receipts=receipt", 1)):
        assert "moved to the archive 2026" in cutscore("audit", option, *filled.at, status=status)
    assert list(filled.catalog.sessions()) == ["s5"]
    for command in ("archive", "export"):
        cutscore(command, "--out", "2026", *filled.at, status=2)
    assert "5 verified" in cutscore("audit", "2026", *filled.at)
    assert json.loads(cutscore("removals", *filled.at))["sessions"] == 5


def test_rescoring_a_store_names_the_archives_that_it_leaves_out(cutscore, filled):
    assert "--file" not in cutscore("rescore", "--cutscore", 1, *filled.at)
    cutscore("archive", "--out", "2026", *filled.at)
    assert "each of 2026 with --file" in cutscore("rescore", "--cutscore", 1, *filled.at)


def test_an_altered_session_gets_a_next_step(cutscore, filled):
    assert "as evidence" not in cutscore("audit", *filled.at)
    filled.redis.rpop(keys.LOG + "s1")
    for command in (["audit"], ["explain", "s1"]):
        assert "keep it as evidence" in cutscore(*command, *filled.at, status=1)


def test_archive_keeps_a_session_that_fails_audit(cutscore, filled):
    filled.redis.lset(keys.LOG + "s3", 2, b"?")
    assert "s3: altered" in cutscore("archive", "--out", "2026", *filled.at, status=1)
    assert list(filled.catalog.sessions()) == ["s3", "s5"]


def test_archive_deletes_nothing_unless_the_file_is_whole_on_disk(cutscore, filled, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        cutscore("archive", "--out", "full", *filled.at, status=2)
    assert not list(Path().iterdir())
    monkeypatch.setattr(exports, "sha256", lambda _: sha256())
    cutscore("archive", "--out", "damaged", *filled.at, status=1)
    assert filled.index.count() == 6


@pytest.mark.parametrize("is_indexed", [True, False])
def test_erase_leaves_the_reference_nowhere_in_the_data_directory(cutscore, filled, is_indexed):
    def is_on_disk():
        files = [path for path in filled.folder.rglob("*") if path.is_file()]
        return any(word.encode() in path.read_bytes() for path in files for word in traces)

    filled.redis.config_set("rdbcompression", "no")  # or the search could miss it
    traces = (REFERENCE, keys.index("reference", REFERENCE))
    if not is_indexed:
        filled.redis.delete(keys.index("reference", REFERENCE))
    assert is_on_disk()
    printed = cutscore("erase", REFERENCE, "--note", "case 12", *filled.at)
    assert "Erased 2 sessions" in printed and "exports" in printed and "backups" in printed
    assert not is_on_disk()
    assert list(filled.catalog.sessions()) == ["s1", "s2", "s3", "s4"]
    assert "4 verified" in cutscore("audit", *filled.at)
    record = json.loads(cutscore("removals", *filled.at))
    assert (record["action"], record["sessions"], record["note"]) == ("erase", 2, "case 12")


def test_erase_names_the_archives_each_time_until_the_files_are_rewritten(cutscore, filled):
    cutscore("archive", "--out", "june", *filled.at)
    filled.redis.execute_command("ACL SETUSER default -bgrewriteaof")
    try:
        for _ in range(2):
            printed = cutscore("erase", REFERENCE, *filled.at, status=1)
            assert "the archive june" in printed and "bgrewriteaof" in printed
    finally:
        filled.redis.execute_command("ACL SETUSER default +bgrewriteaof")
    assert "the archive june" in cutscore("erase", REFERENCE, *filled.at)
    assert "june" not in cutscore("erase", "somebody-else", *filled.at)


def test_erase_names_a_backup_and_an_archive_with_a_session_that_stayed(cutscore, filled):
    filled.redis.lset(keys.LOG + "s0", 2, b"?")
    cutscore("archive", "--out", "june", *filled.at, status=1)
    cutscore("backup", "--out", "monday", "--data", filled.folder)
    filled.shard_results("of a reader that was killed").keep("0", REFERENCE.encode())
    printed = cutscore("erase", REFERENCE, *filled.at)
    assert all(str(Path(name).absolute()) in printed for name in ("june", "monday"))
    assert not filled.redis.keys(keys.SHARD_RESULT + "*")

    assert "still exists" in cutscore("removals", "--deleted", "june", *filled.at, status=2)
    Path("june").unlink()
    assert "deleted-copy" in cutscore("removals", "--deleted", "june", *filled.at)
    assert "is no backup" in cutscore("removals", "--deleted", "june", *filled.at, status=2)
    printed = cutscore("erase", "somebody-else", *filled.at)
    assert "monday" in printed and "june" not in printed


def test_a_store_that_is_full_can_be_erased_from_and_archived(cutscore, filled):
    filled.redis.zadd(filled.audit_queue.rq.started_job_registry.key, {"_audit-lost:1": 2e10})
    with limited(filled.redis, 1):
        assert "Erased 2 sessions" in cutscore("erase", REFERENCE, *filled.at)
        assert "Moved 4 sessions" in cutscore("archive", "--out", "2026", *filled.at)
    assert len(cutscore("removals", *filled.at).splitlines()) == 2


def test_two_archives_at_once_count_each_session_once(cutscore, filled):
    command = [sys.executable, "-m", "cutscore_workers", "archive", *filled.at, "--out"]
    with filled.removals.sole_archiver():  # so that both are under way before either begins
        before = filled.redis.client_id()
        archives = [subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "ab"]
        wait_until(lambda: max(int(c["id"]) for c in filled.redis.client_list()) > before + 20)
        assert filled.index.count() == 6
    assert sorted(archive.communicate()[0].split()[1] for archive in archives) == [b"0", b"5"]
    assert json.loads(cutscore("removals", *filled.at))["sessions"] == 5
