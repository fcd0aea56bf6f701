"""A store that has gone backwards, or has lost its key, is refused until that is accepted."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from redis import RedisError

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.client import Client
from cutscore_workers.errors import StoreBehindError
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.local_server.server import find_server
from cutscore_workers.opening import open_store
from cutscore_workers.signing.custody import store_signer
from cutscore_workers.signing.keyring import ensure_signer, key_path, rotate
from cutscore_workers.store import keys
from cutscore_workers.store.connection import connect
from tests.api import bearer
from tests.designs import make_design
from tests.servers import EXAM, LEAN, Served, wait_until

BACKWARDS = "the store has gone backwards"
SERVE = "serve", "--port=0"
TORN = b"*1\r\n$5\r\nMULTI\r\n*3\r\n$5\r\nRPUSH\r\n$3\r\nlo"


def deliver(data, url=None, key=None, sessions=10):
    """End some sessions as a live worker would, one commit after another."""
    key = key_path(data, key)
    with open_store(data, url, key, create=True, writes=True) as store:
        store.designs.publish(make_design(stopping={"method": "fixed", "max_items": 3}))
        client = in_process(CommandHandler(store, store_signer(store, key, may_make=True)))
        for _ in range(sessions):
            pending = client.start("exam", [None])
            while not pending[0].outcome:
                pending = client.answer([(pending[0], 1)])


def refusal(*arguments):
    """Run a command that would not end by itself unless it refused to start."""
    command = [sys.executable, "-m", "cutscore_workers", *map(str, arguments)]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert refused.returncode == 2, refused.stderr
    return refused.stderr


def append_only_file(folder):
    return max(folder.rglob("*.aof"))


@pytest.fixture
def data(tmp_path):
    deliver(tmp_path / "data")
    return tmp_path / "data"


def cut_in_half(content):
    return content[: len(content) // 2]


def cut_between_commits(content):
    return content[: content.index(b"*1\r\n$5\r\nMULTI", len(content) // 2)]


def zero_the_end(content):
    return content[:-600] + bytes(600)


def zero_the_middle(content):
    return content[: len(content) // 2] + bytes(4096) + content[len(content) // 2 + 4096 :]


@pytest.mark.parametrize(
    "damage", [cut_in_half, cut_between_commits, zero_the_end, zero_the_middle, lambda _: b""]
)
def test_lost_writes_are_refused_until_accepted_and_then_on_record(cutscore, data, damage):
    file = append_only_file(data)
    file.write_bytes(damaged := damage(file.read_bytes()))
    if damage is cut_between_commits:
        assert BACKWARDS in refusal(*SERVE, "--data", data)
    assert BACKWARDS in cutscore("audit", "--data", data, status=2)
    assert file.read_bytes().startswith(damaged)

    assert "Recorded the loss" in cutscore("accept-loss", "--note", "disk 4", "--data", data)
    assert "lost nothing" in cutscore("accept-loss", "--data", data)
    record, second = map(json.loads, cutscore("removals", "--data", data).splitlines())
    assert (record["action"], record["note"], second["action"]) == ("loss", "disk 4", "restore")
    assert (record["after"] or "") <= record["until"]
    deliver(data)
    assert "verified" in cutscore("audit", "--data", data)


@pytest.mark.parametrize("part", ["api --port=0", "worker --live", "worker"])
def test_no_part_of_the_service_starts_on_a_store_that_has_gone_backwards(
    cutscore, data, monkeypatch, part
):
    for set_up in ("runtime.exit_on_signals", "runtime.log_as_json", "supervisor.exit_with_parent"):
        monkeypatch.setattr(f"cutscore_workers.processes.{set_up}", lambda: None)
    for loop in ("api.server.run", "live.drain.work_live", "processes.worker.work"):
        monkeypatch.setattr(f"cutscore_workers.{loop}", lambda *_: pytest.fail("it started"))
    (file := append_only_file(data)).write_bytes(cut_between_commits(file.read_bytes()))
    assert BACKWARDS in cutscore(*part.split(), "--data", data, status=2)


def test_only_the_stores_key_lets_shortened_logs_go_on_and_a_mistyped_one_accepts_nothing(
    cutscore, data, tmp_path
):
    (file := append_only_file(data)).write_bytes(cut_between_commits(file.read_bytes()))
    accepting = "accept-loss", "--data", data, "--key", (other := tmp_path / "other.key")
    assert "no such key file" in cutscore(*accepting, status=2)
    ensure_signer(other)
    printed = cutscore(*accepting)
    assert "Recorded the loss" in printed and "again with --key" in printed
    assert "can now go on" in cutscore("accept-loss", "--data", data)
    assert "lost nothing" in cutscore("accept-loss", "--data", data)


def test_putting_the_whole_file_back_needs_no_acceptance(cutscore, data):
    whole = (file := append_only_file(data)).read_bytes()
    file.write_bytes(cut_between_commits(whole))
    cutscore("audit", "--data", data, status=2)
    file.write_bytes(whole)
    assert "10 verified" in cutscore("audit", "--data", data)


def test_a_lost_withdrawal_is_a_loss_too(cutscore, data):
    older = (file := append_only_file(data)).read_bytes()
    cutscore("withdraw", "exam", "I01", "--data", data)
    file.write_bytes(older)
    assert BACKWARDS in cutscore("audit", "--data", data, status=2)


@pytest.mark.parametrize(
    "tail", [TORN, bytes(5000), TORN + bytes(512) + b"\r\n*1\r\n$4\r\nEXEC\r\n"]
)
def test_a_tail_that_was_never_acknowledged_is_repaired_without_help(cutscore, data, tail):
    whole = (file := append_only_file(data)).read_bytes()
    file.write_bytes(whole + tail)
    assert "10 verified" in cutscore("audit", "--data", data)
    assert file.read_bytes() == whole
    assert not list(data.glob("damaged*"))
    assert cutscore("removals", "--data", data) == ""


def test_zeros_in_a_directory_from_0_1_0_are_not_presumed_harmless(cutscore, data):
    (data / "acknowledged").unlink()
    (file := append_only_file(data)).write_bytes(zero_the_end(file.read_bytes()))
    written_ns = file.stat().st_mtime_ns
    assert "nothing shows whether" in cutscore("audit", "--data", data, status=2)
    assert file.stat().st_mtime_ns == written_ns  # so no interruption could have left it cut
    cutscore("accept-loss", "--data", data)
    assert json.loads(cutscore("removals", "--data", data))["action"] == "loss"
    (kept,) = data.glob("damaged*")
    assert kept.name in cutscore("erase", "candidate-17", "--data", data, status=1)
    kept.unlink()
    cutscore("erase", "candidate-17", "--data", data)


class OwnServer:
    """A server that cutscore reaches only by its URL."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.url = folder, f"unix://{folder}/s"

    @contextmanager
    def running(self):
        def answers():
            with suppress(RedisError):
                return connect(self.url).ping()

        options = ["--port", "0", "--unixsocket", "s", "--appendonly", "yes"]
        command = [find_server(), *options, "--appendfsync", "always"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(answers, 10)
                yield
            finally:
                server.kill()


@pytest.fixture
def own(tmp_path_factory):
    return OwnServer(tmp_path_factory.mktemp("own") / "r")


def test_the_keys_folder_remembers_for_your_own_server_and_tells_the_others(
    cutscore, own, tmp_path
):
    here, elsewhere = tmp_path / "here" / "signing.key", tmp_path / "elsewhere" / "signing.key"
    with own.running():
        deliver(None, own.url, here)
        older = append_only_file(own.folder).read_bytes()
        shutil.copytree(here.parent, elsewhere.parent, ignore=shutil.ignore_patterns("ack*"))
        deliver(None, own.url, here)
    append_only_file(own.folder).write_bytes(older)
    with own.running():
        deliver(None, own.url, elsewhere, sessions=20)  # which cannot know, and hides nothing
        assert BACKWARDS in cutscore("audit", "--redis", own.url, "--key", here, status=2)
        assert BACKWARDS in cutscore("audit", "--redis", own.url, status=2)
        cutscore("accept-loss", "--redis", own.url)
        assert "30 verified" in cutscore("audit", "--redis", own.url, "--key", here)


def test_an_emptied_server_is_a_loss_but_another_store_at_its_address_is_not(
    cutscore, own, tmp_path
):
    key = tmp_path / "keys" / "signing.key"
    with own.running():
        deliver(None, own.url, key, sessions=1)
        connect(own.url).flushall()
        assert "none of them" in cutscore("audit", "--redis", own.url, "--key", key, status=2)
        connect(own.url).flushall()
        deliver(None, own.url, other := tmp_path / "other" / "signing.key", sessions=1)
        cutscore(
            "audit", "--redis", own.url, "--key", key, "--public-key", other.with_suffix(".pub")
        )


def test_nothing_is_appended_to_a_store_that_went_back_a_moment_ago(data):
    with open_store(data, None, writes=True) as store:
        client = in_process(CommandHandler(store, ensure_signer(key_path(data, None))))
        earlier = store.redis.hgetall(keys.COMMIT_TIMES)
        client.start("exam", [1])
        latest = store.redis.hgetall(keys.COMMIT_TIMES)
        store.redis.hset(keys.COMMIT_TIMES, mapping=earlier)
        with pytest.raises(StoreBehindError):
            client.start("exam", [2])
        assert store.index.count() == 11
        store.redis.hset(keys.COMMIT_TIMES, mapping=latest)


def test_running_processes_notice_a_server_that_comes_back_older(cutscore, own, tmp_path):
    (exam := tmp_path / "exam.json").write_text(json.dumps(EXAM))
    key = tmp_path / "keys" / "signing.key"
    served = Served(tmp_path, exam, *LEAN, "--key", key, redis=own.url)
    try:
        with own.running():
            served.start()
            wait_until(served.is_ready)
            with Client(served.url, served.TOKEN) as client:
                at = client.start("exam")
                older = append_only_file(own.folder).read_bytes()
                client.answer(at, 1)
        for remembered in key.parent.glob("acknowledged*"):
            remembered.unlink()
        append_only_file(own.folder).write_bytes(older)
        with own.running():
            with suppress(httpx.TransportError):  # if it has already stopped
                url = f"{served.url}/v1/sessions/{at.session}"
                assert httpx.get(url, headers=bearer(served.TOKEN)).status_code == 503
            assert served.process.wait(30) == 2
            assert BACKWARDS in served.log.read_text().splitlines()[-1]
            assert BACKWARDS in cutscore("audit", "--redis", own.url, status=2)
    finally:
        served.__exit__()


@pytest.mark.parametrize("is_from_0_1_0", [False, True])
def test_nothing_starts_without_the_stores_key_until_it_is_replaced(cutscore, data, is_from_0_1_0):
    if is_from_0_1_0:
        with open_store(data, None) as store:
            store.redis.delete(keys.SIGNERS)
    lost = ensure_signer(key_path(data, None)).id
    assert "has lost no key" in cutscore("key", "replace", "--data", data, status=2)
    shutil.rmtree(data / "keys")
    said = refusal(*SERVE if is_from_0_1_0 else ("worker", "--live"), "--data", data)
    assert lost in said and "cutscore key replace" in said
    assert not (data / "keys").exists()

    assert lost in cutscore("key", "replace", "--data", data)
    assert json.loads(cutscore("removals", "--data", data))["keys"] == [lost]
    deliver(data)
    assert "20 verified" in cutscore("audit", "--data", data)


def test_another_stores_key_is_refused_and_a_rotated_one_is_not(cutscore, data, tmp_path):
    own, other = key_path(data, None), tmp_path / "other.key"
    ensure_signer(other)
    with pytest.raises(CutscoreError, match="not this store's key"):
        deliver(data, key=other)
    rotate(own)
    rotated = own.read_bytes()
    shutil.copy(other, own)  # beside the store's own public keys
    with pytest.raises(CutscoreError, match="not this store's key"):
        deliver(data)
    own.write_bytes(rotated)
    deliver(data, key=Path(shutil.copy(own, tmp_path / "alone.key")), sessions=0)
    deliver(data)
    assert "20 verified" in cutscore("audit", "--data", data)


def test_a_key_from_before_a_rotation_is_refused_and_never_signs_again(cutscore, data, tmp_path):
    key, stale = key_path(data, None), shutil.copytree(data / "keys", tmp_path / "backup")
    first, second = ensure_signer(key).id, rotate(key).id
    deliver(data)
    shutil.copytree(stale, data / "keys", dirs_exist_ok=True)
    with pytest.raises(CutscoreError, match=f"has since been replaced.* with key {second}\\. "):
        deliver(data)

    assert second in cutscore("key", "replace", "--data", data)
    assert ensure_signer(key).id not in (first, second)
    deliver(data)
    assert "30 verified" in cutscore("audit", "--data", data)


def test_a_store_restored_from_before_a_rotation_takes_the_later_key(cutscore, data, tmp_path):
    restored = shutil.copytree(data, tmp_path / "restored", ignore=shutil.ignore_patterns("*.sock"))
    for _ in range(2):
        rotate(key := key_path(data, None))
        deliver(data, sessions=1)
    deliver(restored, key=key, sessions=1)
    assert "11 verified" in cutscore("audit", "--data", restored, "--key", key)
