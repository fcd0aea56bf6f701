"""What 0.2.0 stored still opens: logs of every event and kind of design, and a data directory."""

import gzip
import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cutscore import audit_export, explain
from cutscore_workers.client import ApiError, Client
from tests.servers import LEAN, Served

FROZEN = Path(__file__).parents[1] / "frozen"
LOGS, DATA = FROZEN / "0.2.0", FROZEN / "0.2.0-data"
SOUND, KEY = LOGS / "sound.export", LOGS / "public.pem"
EXPECTED = json.loads((DATA / "expected.json").read_text())


@pytest.mark.parametrize(
    ("folder", "digest"),
    [
        (LOGS, "3c47fd6b0aea7b30d55143aa89132211bf2fcf9ef829dcde41737ce99629938a"),
        (DATA, "1da2c06628e859e63e6da42c940ff7a4be0d1388789a7cff2f68e0ed46c3ba9d"),
    ],
    ids=["logs", "data"],
)
def test_the_frozen_files_are_as_they_were_released(folder, digest):
    assert sha256(b"".join(map(Path.read_bytes, sorted(folder.iterdir())))).hexdigest() == digest


def test_every_log_is_decided_again_as_it_was():
    assert audit_export(SOUND, public_key=KEY).counts == {"verified": 131, "still open": 1}


def test_so_is_each_log_that_takes_the_blueprint_search_to_one_of_its_limits():
    audit = audit_export(LOGS / "search.export", public_key=LOGS / "search.pem")
    assert audit.counts == {"verified": 10, "still open": 3}


@pytest.mark.parametrize(
    "session", ["reading-withdrawn", "repaired", "stages-by-theta-1", "own-rules-1", "first"]
)
def test_each_kind_of_log_can_be_explained(session):
    assert explain(SOUND, session, public_key=KEY).verdict == "verified"


def restore(data):
    """Lay out the data directory, with the key that it was sealed with."""
    key = Ed25519PrivateKey.from_private_bytes(sha256(b"cutscore 0.2.0 data").digest())
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (data / "keys").mkdir(parents=True)
    (data / "keys" / "signing.key").write_bytes(text + b"Open logs are tagged\n")
    for name in ("appendonly.aof", "acknowledged"):
        shutil.copyfile(DATA / name, data / name)
    for path in DATA.glob("*.gz"):
        (data / path.stem).write_bytes(gzip.decompress(path.read_bytes()))


def test_an_upgrade_keeps_open_paused_continued_and_packed_sessions(tmp_path, cutscore):
    restore(data := tmp_path / "data")
    with (
        Served(tmp_path, *LEAN, token="") as served,
        Client(served.url, EXPECTED["token"]) as client,
    ):
        assert list(client.withdraw("plain", [])) == EXPECTED["withdrawn"]
        fed = {result.session: result.label for result in client.results().results}
        for expected in EXPECTED["ended"]:
            assert fed[expected["session"]] == expected["outcome"]["label"]
            at = client.resume(expected["session"])
            outcome = dict(expected["outcome"])
            if outcome["label"] is None:  # whose θ was then also given as its score
                assert outcome["score"] == outcome["theta"]
                outcome["score"] = None
            assert at.outcome.model_dump(include=set(outcome)) == outcome
            assert at.receipt.model_dump() == expected["receipt"]
        for expected in EXPECTED["open"]:
            check_continuation(client, expected)
        check_archived_sitting(client, EXPECTED["archived"])

    receipts = tmp_path / "receipts.json"
    receipts.write_text(json.dumps([ended["receipt"] for ended in EXPECTED["ended"]]))
    printed = cutscore("audit", "--data", data, "--receipts", receipts)
    assert "14 verified" in printed and "1 still open" in printed
    assert "1 verified" in cutscore("audit", DATA / "first.export", "--data", data)


def check_continuation(client, expected):
    at = client.resume(expected["session"])
    assert at.paused == expected["paused"]
    # The time since the directory was frozen is an outage, and costs nothing.
    assert at.remaining_ms == pytest.approx(expected["remaining_ms"], abs=120_000)
    if at.paused:  # which 0.2.0 recorded alike for a session and for its design
        assert client.resume_design(client.events(at.session)[0].design).paused == 0
    for item, score in zip(expected["items"], expected["scores"], strict=True):
        assert at.item == item
        at = client.answer(at, score)
    outcome = at.outcome.model_dump(include=set(expected["outcome"]))
    assert outcome == pytest.approx(expected["outcome"], abs=1e-5)


def check_archived_sitting(client, archived):
    with pytest.raises(ApiError) as refusal:
        client.start("plain", archived["reference"], key=archived["key"])
    assert refusal.value.status == 409
    retake = client.start("plain", archived["reference"], exclude_seen=True)
    assert set(client.events(retake.session)[0].seen) == set(archived["items"])
