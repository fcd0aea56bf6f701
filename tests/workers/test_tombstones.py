"""No restore brings back an erased examinee or a revoked token, if any file remembers them."""

import json
import shutil

import pytest

from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.requests import Request
from cutscore_workers.opening import open_store
from cutscore_workers.retention.backup import take_up_restore
from cutscore_workers.signing.custody import store_signer
from cutscore_workers.signing.keyring import key_path
from cutscore_workers.store import keys, tokens
from cutscore_workers.store.tombstones import ORIGIN, apply_tombstones
from tests.designs import make_design

ERASED, KEPT = "candidate-17", "candidate-18"


@pytest.fixture
def data(cutscore, tmp_path, monkeypatch):
    """A store in which each examinee has an archived session and an open one, and its backup."""
    monkeypatch.setattr(tokens, "TRUSTED_SECONDS", 0)
    with open_store(data := tmp_path / "data", None, create=True, writes=True) as store:
        store.designs.publish(make_design())
        signer = store_signer(store, key_path(data, None), may_make=True)
        client = in_process(CommandHandler(store, signer))
        started = client.ask(requests.start("exam", reference=r) for r in [ERASED, KEPT] * 2)
        client.ask(Request("close", at.session) for at in started[:2])
        cutscore("archive", "--out", "old.export", "--data", data)
        for name in ("leaked", "sound"):
            store.tokens.create(name, ["deliver"])
        cutscore("backup", "--data", data, "--out", "monday")
        yield data


def erase_and_revoke(cutscore, data):
    printed = cutscore("erase", ERASED, "--data", data)
    return printed + cutscore("token", "revoke", "leaked", "--data", data)


def restore(backup, folder):
    """Do as `serve` does with a copy of a backup, and return what it says."""
    with open_store(shutil.copytree(backup, folder), None, writes=True) as store:
        take_up_restore(store, (said := []).append)
    return "\n".join(said)


def check_both_are_gone(folder):
    with open_store(folder, None, writes=True) as store:
        assert [holder.name for holder in store.tokens.holders()] == ["sound"]
        assert store.retired.knows(KEPT) and not store.retired.knows(ERASED)
        assert not apply_tombstones(store)  # nothing is done twice
        take_up_restore(store, pytest.fail)
        (record,) = (r for r in map(json.loads, store.removals.read()) if r["action"] == "erase")
        assert (record["sessions"], len(record["session_hashes"])) == (1, 2)
        (session,) = store.catalog.sessions()
        assert store.events.load(session)[0].reference == KEPT
        assert not store.redis.keys(f"*{keys.hashed(ERASED)}")
    files = (path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not any(ERASED.encode() in content for content in files)


def test_a_restored_backup_erases_and_revokes_again_and_knows_of_later_backups(
    cutscore, data, tmp_path, caplog
):
    cutscore("backup", "--data", data, "--out", "tuesday")
    with (tmp_path / "monday" / "tombstones").open("a") as file:
        file.write("\nsession 0a1")  # as a crash would leave it
    assert "no tombstones" not in erase_and_revoke(cutscore, data)
    said = restore("monday", restored := tmp_path / "restored")
    assert caplog.messages == ["Revoked 1 token again.", "Erased 2 sessions again."]
    assert "Repeat the amendments, withdrawals" in said
    check_both_are_gone(restored)
    printed = cutscore("erase", ERASED, "--data", restored)
    assert "tuesday" in printed and "old.export" in printed


def test_a_backup_that_was_out_of_reach_is_named_and_can_be_given_the_file(
    cutscore, data, tmp_path, caplog
):
    shutil.move("monday", "offsite")
    assert erase_and_revoke(cutscore, data).count(f"Restore it with {data}/tombstones") == 2
    restored = tmp_path / "restored"
    assert f"a later copy of {restored}/tombstones" in restore("offsite", restored)
    shutil.copy(data / "tombstones", restored)
    cutscore("accept-loss", "--data", restored)
    assert "Erased 2 sessions again." in caplog.messages
    check_both_are_gone(restored)


def test_a_store_whose_every_file_was_put_back_learns_from_its_backups(
    cutscore, data, tmp_path, caplog
):
    shutil.copytree(data, snapshot := tmp_path / "disk", ignore=shutil.ignore_patterns("*.sock"))
    erase_and_revoke(cutscore, data)
    (tmp_path / "monday" / ORIGIN).write_bytes(bytes(snapshot))  # as if it took the store's place
    check_both_are_gone(snapshot)
    assert "Revoked 1 token again." in caplog.messages


def test_a_restored_copy_gives_nobody_the_erased_before_it_is_served(cutscore, data, tmp_path):
    erase_and_revoke(cutscore, data)
    shutil.copytree("monday", restored := tmp_path / "restored")
    cutscore("export", "--data", restored, "--out", "all.jsonl")
    assert KEPT in (exported := (tmp_path / "all.jsonl").read_text()) and ERASED not in exported


def test_what_is_erased_in_a_trial_copy_reaches_neither_the_store_nor_its_backups(
    cutscore, data, tmp_path
):
    before = (tmp_path / "monday" / "tombstones").read_bytes()
    restore("monday", trial := tmp_path / "trial")
    assert erase_and_revoke(cutscore, trial).count("no backup of this directory") == 2
    assert (tmp_path / "monday" / "tombstones").read_bytes() == before
    with open_store(data, None, writes=True) as store:
        take_up_restore(store, pytest.fail)
        assert store.retired.knows(ERASED) and len(store.tokens.holders()) == 2
