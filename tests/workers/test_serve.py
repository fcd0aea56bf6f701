"""`cutscore serve` as its operator meets it."""

import json
import os
import pty
import subprocess
import sys

import pytest

from cutscore_workers.cli.serving import needs_first_token
from cutscore_workers.client import ApiError, Client
from cutscore_workers.opening import open_store
from cutscore_workers.store.tokens import SCOPES
from tests.faults import FAULTS, check_nothing_lost_or_doubled, survive
from tests.servers import EXAM, LEAN, Served, is_gone, wait_until

STRICT = {"limit_minutes": 0.03, "at_limit": "estimate", "min_answers": 5, "too_few": "fail"}


def in_a_process(*arguments):
    command = [sys.executable, "-m", "cutscore_workers", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture
def exam(tmp_path):
    (tmp_path / "exam.json").write_text(json.dumps(EXAM))
    return tmp_path / "exam.json"


@pytest.mark.slow
def test_no_acknowledged_answer_is_lost_or_doubled_whatever_is_killed(tmp_path, exam):
    with Served(tmp_path, exam, *LEAN) as served:
        crowd = survive(served, "exam", FAULTS, answers_between=300, examinees=16, seed=1)
        check_nothing_lost_or_doubled(served, crowd)
    assert crowd.outcomes


def test_a_backup_of_a_running_store_serves_its_sessions_tokens_and_key(cutscore, tmp_path, exam):
    restored = tmp_path / "restored"
    with Served(tmp_path, exam, *LEAN, token="") as served:
        token = (served.data / "first.token").read_text().strip()
        with Client(served.url, token) as client:
            waiting = client.answer(client.start("exam"), 1)
            closed = client.close_session(client.start("exam").session)
            erased = client.start("exam", "candidate-17")
            client.publish(EXAM | {"name": "timed", "time": STRICT})
            timed = client.pause_session(client.start("timed").session)
        assert (served.data / "first.token").stat().st_mode & 0o777 == 0o600
        cutscore("backup", "--data", served.data, "--out", restored / "data")
        cutscore("erase", "candidate-17", "--data", served.data)
        processes = served.processes()
    assert served.process.returncode == 0
    wait_until(lambda: all(is_gone(process.pid) for process in processes), 5)
    assert token not in served.log.read_text() + served.output.read_text()
    assert str(served.data / "first.token") in served.log.read_text()

    with Served(restored, *LEAN, token="") as served, Client(served.url, token) as client:
        assert not (served.data / "first.token").exists()  # it is made once
        assert client.resume(closed.session) == closed
        assert client.resume(waiting.session) == waiting
        assert client.close_session(waiting.session).receipt.key == closed.receipt.key
        with pytest.raises(ApiError, match="no session"):
            client.resume(erased.session)
        client.answer(client.resume_session(timed.session), 1)
        ending = wait_until(lambda: client.resume(timed.session).outcome)
        assert (ending.label, ending.reason) == (None, "time-limit")
        assert "Erased 1 session again" in served.log.read_text()
        printed = cutscore("erase", "nobody", "--data", served.data)
        assert "may be in any archive or backup made after 20" in printed


def test_tokens_are_created_listed_and_revoked_while_it_runs(cutscore, served):
    data = ("--data", served.data)
    token = cutscore("token", "create", "ann", "--scope", "audit", *data).strip()
    assert "ann\taudit" in cutscore("token", "list", *data)
    assert "already" in cutscore("token", "create", "ann", "--scope", "audit", *data, status=2)
    assert "'audit'?" in cutscore("token", "create", "bo", "--scope", "adit", *data, status=2)
    with Client(served.url, token) as client:
        assert list(client.sessions(reference="nobody")) == []
        cutscore("token", "revoke", "ann", *data)
        with pytest.raises(ApiError) as refusal:
            list(client.sessions())
    assert refusal.value.status == 401


def test_a_rotated_token_finds_its_sessions_and_the_old_one_ends_after_the_overlap(
    cutscore, served
):
    def start(token):
        with Client(served.url, token) as client:
            return client.start("rotating", key="sitting-1").session

    with Client(served.url, served.TOKEN) as client:
        client.publish(EXAM | {"name": "rotating"})
    with open_store(served.data, None) as store:
        old = store.tokens.create("platform", ["deliver"])
        session, lease = start(old), store.tokens.lease(old, ["deliver"])
        new = cutscore("token", "rotate", "platform", "--data", served.data).split()[0]
        assert start(old) == start(new) == session
        assert cutscore("token", "list", "--data", served.data).count("\tends ") == 1

        newest = store.tokens.rotate("platform", overlap_seconds=0.1)
        store.tokens.adopt("first", old)  # as a restart with it in CUTSCORE_TOKEN would
        assert [store.tokens.holder(token) for token in (old, lease, new)] == [None] * 3
        assert store.tokens.holder(newest).scopes == {"deliver"}
    assert start(newest) == session
    with pytest.raises(ApiError, match="valid token"):
        start(old)


def test_a_terminal_is_shown_the_first_token(tmp_path):
    with open_store(tmp_path, None, create=True) as store:
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "cutscore_workers", "api", "--data", tmp_path, "--port=0"]
        with subprocess.Popen(command, stdout=theirs) as api, os.fdopen(ours) as terminal:
            os.close(theirs)
            token = terminal.readline().strip()
            api.terminate()
        assert store.tokens.holder(token).scopes == set(SCOPES)
    assert not (tmp_path / "first.token").exists()


def test_it_listens_on_loopback_only(served):
    (api,) = served.processes("api --fd")
    assert {c.laddr.ip for c in api.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}


def test_a_port_in_use_is_named_and_no_store_is_made(served, tmp_path):
    refused = in_a_process("serve", "--data", tmp_path / "data", "--port", served.port)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"port {served.port}" in refused.stderr
    assert not (tmp_path / "data").exists()


def test_only_live_workers_are_given_the_key_and_none_starts_without_it(served, tmp_path):
    (batch,) = served.processes("worker --nice")
    assert "signing.key" not in str((batch.cmdline(), batch.environ()))
    assert served.TOKEN not in str(batch.environ())
    refused = in_a_process(
        "worker", "--live", "--data", served.data, "--key", tmp_path / "absent.key"
    )
    assert refused.returncode == 2
    assert "absent.key" in refused.stderr


def test_the_environments_token_is_never_widened_or_brought_back(real_store, monkeypatch):
    tokens = real_store.tokens

    def start_with(token):
        monkeypatch.setenv("CUTSCORE_TOKEN", token)
        assert not needs_first_token(tokens)
        return (holder := tokens.holder(token)) and holder.scopes

    assert start_with(tokens.create("platform", ["deliver"])) == {"deliver"}
    assert start_with("old") == start_with("new") == set(SCOPES)
    assert not tokens.holder("old")
    tokens.revoke("first")
    assert not start_with("new")


def test_designs_are_published_watched_and_cut_from_the_command_line(
    cutscore, served, exam, tmp_path
):
    data = ("--data", served.data)
    assert cutscore("publish", exam, *data).split()[1] == "exam"
    with Client(served.url, served.TOKEN) as client:
        first = client.start("exam")
        client.close_session(first.session)
        assert cutscore("withdraw", "exam", first.item, *data).split()[0] == first.item
        assert client.start("exam").item != first.item
    shown = cutscore("rates", "exam", "--out", tmp_path / "rates.csv", *data)
    assert "2 started, 1 ended" in shown
    assert "name it rates.csv" in cutscore("rates", "exam", "--out", "rates.xlsx", *data, status=2)
    assert f"{first.item},1,1" in (tmp_path / "rates.csv").read_text()
