"""Someone who can write to the store, but has no key, changes a session."""

import os
import sys

import pytest
from cryptography.hazmat.primitives import serialization as pem

from cutscore.audit.seals import load_signer
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.stored.log import decode
from cutscore_workers.client import ApiError, Client
from cutscore_workers.errors import NotYetError, SessionFaultError
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.opening import open_store
from cutscore_workers.retention.upgrade import take_over_once
from cutscore_workers.signing import keyring
from cutscore_workers.store import keys, watermarks
from cutscore_workers.store.watermarks import KnownLengths
from tests.faults import kill
from tests.logs import FORGER, SCALED, changed, keep, log_of, sit
from tests.servers import EXAM, LEAN, Served, wait_until


def put(store, log, tag=None):
    session, records, seal = log
    store.redis.delete(keys.LOG + session)
    store.redis.rpush(keys.LOG + session, *records)
    for key, value in (keys.SEALS, seal), (keys.TAGS, tag):
        store.redis.hset(key, session, value) if value else store.redis.hdel(key, session)


def worker(site, key=None):
    key = key or site.key
    signer, secrets = load_signer(key), keyring.tag_secrets(key)
    site.signers.add(signer.public_key)
    return in_process(CommandHandler(site, signer, tag_secrets=secrets))


def look(client, session):
    return client.ask([requests.Request("look", session)])[0]


def test_a_restarted_service_refuses_forged_and_older_logs_and_audit_names_them(tmp_path, cutscore):
    with (
        Served(tmp_path, *LEAN) as served,
        Client(served.url, served.TOKEN) as platform,
        open_store(served.data, None) as store,
    ):
        platform.publish(EXAM)
        forged, older, reopened, sound = (platform.start("exam") for _ in range(4))
        earlier = store.events.read_as_held([older.session, reopened.session])
        platform.answer(older, 0)
        while reopened.item:
            reopened = platform.answer(reopened, 0)
        for log, tag in earlier:
            put(store, log, tag)
        ((log, tag),) = store.events.read_as_held([forged.session])
        put(store, log_of(changed(decode(log.records), 0, extra_ms=60_000)), tag)
        store.redis.delete(keys.TAKEN_OVER)
        kill(served.processes("worker --live"))
        wait_until(served.is_ready)

        for session in forged.session, older.session, reopened.session:
            with pytest.raises(ApiError, match="cannot be served"):
                platform.resume(session)
        assert platform.answer(sound, 1).position == 2
        assert not store.redis.hlen(keys.SEALS)
        logged = served.log.read_text()
        assert f"{older.session} cannot be served: its log has 2 events" in logged
        assert "cutscore key take-over" in logged and "Traceback" not in logged
        printed = cutscore("audit", "--data", served.data, status=1)
        assert f"{forged.session}: altered: its log was not written by a holder" in printed
        assert f"{older.session}: altered: its log has 2 events, but has had 5" in printed
        assert "3 altered" in printed and "1 still open" in printed

        assert forged.session in cutscore("key", "take-over", "--data", served.data)
        assert [platform.resume(at.session).position for at in (forged, older)] == [1, 1]


@pytest.mark.parametrize("signer", [None, FORGER])
def test_an_ending_that_the_key_did_not_seal_is_not_reported(site, signer):
    keep(site, SCALED, [log := log_of(sit(SCALED), signer)])
    put(site, log)
    with pytest.raises(SessionFaultError):
        look(worker(site), "s0")


def test_a_deleted_log_is_not_begun_again_nor_is_a_forged_acceptance_believed(site):
    site.designs.publish(SCALED)
    (at,) = (client := worker(site)).ask([start := requests.start(SCALED.digest)])
    site.redis.delete(keys.LOG + at.session)
    site.redis.set(keys.ACCEPTANCE, b"\x01" * 8 + site.signer.public_key[:4] + bytes(16))
    with pytest.raises(SessionFaultError):
        client.ask([start])


def test_open_sessions_outlast_rotations_and_an_old_worker_leaves_them_to_a_new_one(site, tmp_path):
    keyring.ensure_signer(key := tmp_path / "signing.key")
    site.designs.publish(SCALED)
    (at,) = (old := worker(site, key)).start(SCALED.digest, [1])
    keyring.rotate(key)
    keyring.rotate(key)
    (at,) = worker(site, key).answer([(at, 1)])
    with pytest.raises(NotYetError, match="needs a worker with key"):
        old.answer([(at, 1)])


@pytest.fixture
def old_key(site, tmp_path):
    """A key as 0.1.0 wrote it, of a store with one open session of that release."""
    keyring.ensure_signer(key := tmp_path / "signing.key")
    key.write_bytes(key.read_bytes().removesuffix(keyring.TAGGED))
    keep(site, SCALED, [log_of(sit(SCALED, answers=3))])
    site.redis.delete(keys.TAGS)
    return key


def test_open_logs_are_taken_over_once_whatever_is_reset_in_the_store(site, old_key, cutscore):
    assert "1 still open" in cutscore("audit", "--key", old_key, *site.at)
    keyring.rotate(old_key)
    take_over_once(site, old_key)
    assert look(worker(site, old_key), "s0").position == 4
    assert pem.load_pem_private_key(old_key.read_bytes(), None)

    put(site, log_of(sit(SCALED, answers=3, right=1)))
    site.redis.delete(keys.TAKEN_OVER, keys.REMOVALS, keys.SIGNERS, keys.TAGS)
    keyring.rotate(old_key)
    with pytest.raises(CutscoreError, match="someone without the key"):
        take_over_once(site, old_key)
    with pytest.raises(SessionFaultError):
        look(worker(site, old_key), "s0")


def test_a_store_whose_key_has_upgraded_another_is_not_served_until_taken_over(
    site, old_key, cutscore
):
    old_key.write_bytes(old_key.read_bytes() + keyring.TAGGED)
    for _ in range(2):
        with pytest.raises(CutscoreError, match="cutscore key take-over"):
            take_over_once(site, old_key)
    cutscore("key", "take-over", "--key", old_key, *site.at)
    take_over_once(site, old_key)
    assert look(worker(site, old_key), "s0").position == 4


def test_another_machines_copy_of_the_key_takes_nothing_over_later(site, old_key, tmp_path):
    (copy := tmp_path / "copy.key").write_bytes(old_key.read_bytes())
    take_over_once(site, old_key)
    put(site, log_of(sit(SCALED, answers=3, right=1)))
    take_over_once(site, copy)
    assert keyring.has_tagged(copy) and not site.redis.hlen(keys.TAGS)


def test_a_watermark_is_still_synced_after_the_disk_has_failed_once(tmp_path, monkeypatch):
    def fail(descriptor):
        if descriptor == watermark._descriptor:
            attempts.append(descriptor)
            raise OSError("No space left on device")

    watermark, attempts = watermarks.FileWatermark(tmp_path / "mark", writes=True), []
    monkeypatch.setattr(watermarks, "SYNC_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", fail)
    for time_us in (1, 2):
        watermark.remember(time_us)
        wait_until(lambda count=time_us: len(attempts) == count)


def test_lengths_are_shared_never_lowered_and_forgotten_once_for_each_acceptance(tmp_path):
    one, other = (KnownLengths(tmp_path / "lengths") for _ in range(2))
    one.note("a", 9)
    other.note("a", 5)
    assert (other.get("a"), other.get("b")) == (9, 0)
    one.outdate(7)
    other.note("b", 4)  # since the loss
    other.outdate(7)
    assert (other.get("a"), other.get("b")) == (9, 4)
    one.forget_outdated(7)
    assert (other.get("a"), other.get("b")) == (0, 4)
    one.outdate(8)
    other.forget_outdated(7)
    assert other.get("b") == 4


def test_an_upgrade_leaves_the_lengths_as_a_worker_of_0_2_0_beside_it_reads_them(tmp_path):
    KnownLengths(path := tmp_path / "lengths").note("a", 9)
    path.write_bytes(written := (7).to_bytes(8, sys.byteorder) + path.read_bytes()[8:])
    lengths = KnownLengths(path)  # whose first slot has an acceptance, as that release wrote it
    lengths.outdate(7)
    lengths.forget_outdated(7)
    is_unchanged = path.read_bytes() == written  # too long for pytest to show a difference
    assert is_unchanged and lengths.get("a") == 9
