"""A data directory that 0.1.0 wrote is served, continued and audited."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import CloseSession
from cutscore_schemas.stored.log import decode, encode, head_after
from cutscore_workers.client import ApiError, Client
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.requests import Request
from cutscore_workers.opening import open_store
from cutscore_workers.retention.upgrade import take_over_once
from cutscore_workers.signing.custody import store_signer
from cutscore_workers.signing.keyring import key_path
from tests.api import SECTIONS, bearer, submit
from tests.faketime import FakeClock
from tests.servers import LEAN, Served

FROZEN = Path(__file__).parents[1] / "frozen" / "0.1.0-data"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())
TOKENS = EXPECTED["tokens"]
YEARS_SECONDS = 3 * 366 * 86_400


def restore(data):
    """Copy the store into `data`, and make the key that it was sealed with."""
    key = Ed25519PrivateKey.from_private_bytes(sha256(b"cutscore 0.1.0 data").digest())
    (path := key_path(data, None)).parent.mkdir(parents=True)
    path.write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    shutil.copyfile(FROZEN / "appendonly.aof", data / "appendonly.aof")


def test_the_frozen_files_are_as_they_were_written():
    content = b"".join(path.read_bytes() for path in sorted(FROZEN.iterdir()))
    assert (
        sha256(content).hexdigest()
        == "c1b29ab5a13bad0fd6088c9c1c7906c62873b07417dab8860cc53db85bd30e33"
    )


def test_an_upgrade_keeps_tokens_and_sessions_and_decides_as_before(tmp_path, cutscore):
    restore(data := tmp_path / "data")
    with (
        Served(tmp_path, *LEAN, token="") as served,
        Client(served.url, TOKENS["platform"]) as platform,
        httpx.Client(base_url=served.url, headers=bearer(TOKENS["first"]), timeout=60) as http,
    ):
        assert not (data / "first.token").exists()
        check_tokens(served.url, http)
        check_ended_sessions(platform)
        check_console_search(http)
        check_repeated_start(platform)
        for expected in EXPECTED["open"]:
            check_continuation(platform, expected)
        check_section(http)

    receipts = tmp_path / "receipts.json"
    receipts.write_text(json.dumps([ended["receipt"] for ended in EXPECTED["ended"]]))
    printed = cutscore("audit", "--data", data, "--receipts", receipts)
    assert "Checked 16 sessions" in printed
    assert "15 verified" in printed and "1 still open" in printed
    assert "9 started, 9 ended" in cutscore("rates", "capped", "--data", data)


def test_its_open_sessions_go_on_years_later(tmp_path, monkeypatch):
    restore(data := tmp_path / "data")
    (clock := FakeClock(tmp_path / "clock")).set(YEARS_SECONDS)
    monkeypatch.setenv("PATH", clock.for_the_store()["PATH"])
    with open_store(data, None, key := key_path(data, None), writes=True) as store:
        signer = store_signer(store, key)
        take_over_once(store, key)
        (worker := CommandHandler(store, signer)).sweep()
        client = in_process(worker)
        for expected in EXPECTED["open"]:
            (at,) = client.ask([requests.read(expected["session"])])
            assert at.item == expected["items"][0]
            assert store.events.load(at.session)[-1].ms > 1000 * YEARS_SECONDS / 2
        (closed,) = client.ask([Request("close", at.session)])
        (continued,) = client.ask([requests.proctor("continue", "pat", "k", session=at.session)])
        assert store.events.load(continued.session)[-1].head == closed.receipt.head


def test_a_continuation_names_the_head_that_was_sealed(tmp_path):
    restore(tmp_path)
    with open_store(tmp_path, None) as store:
        (log,) = store.events.read([EXPECTED["open"][0]["session"]])
        events = list(decode(log.records))
        design, asked = store.designs.get(events[0].design), {"time_ms": events[-1].time_ms}
    closing = decide(design, replay(events), CloseSession(**asked))
    _, sealed = encode(closing, head_after(log.records))
    continued = continued_log(design, events + closing, by="pat", **asked)
    assert continued[-1].head == sealed.digest.hex()


def check_tokens(url, http):
    routes = ("/v1/sessions/absent", "/v1/sessions", "/v1/designs")
    statuses = {
        name: [http.get(route, headers=bearer(token)).status_code for route in routes]
        for name, token in TOKENS.items()
    }
    assert statuses == {
        "first": [404, 200, 200],
        "platform": [404, 403, 403],
        "auditor": [403, 200, 403],
        "author": [403, 403, 200],
        "revoked": [401, 401, 401],
    }
    with Client(url, TOKENS["author"]) as author:
        assert [design.name for design in author.designs()] == ["capped", "plain"]
        assert author.withdraw("plain", []) == (EXPECTED["withdrawn"],)


def check_ended_sessions(platform):
    for expected in EXPECTED["ended"]:
        at = platform.resume(expected["session"])
        assert at.outcome.model_dump(include=set(expected["outcome"])) == expected["outcome"]
        assert at.receipt.model_dump() == expected["receipt"]


def check_console_search(http):
    def listed(**query):
        return http.get("/console/", params=query).text

    ended, repeat = EXPECTED["ended"][0], EXPECTED["repeat"]
    found = listed(who=ended["session"][:6].upper(), outcome=ended["outcome"]["label"].upper())
    assert f"id={ended['session']}" in found and "verified" in found
    assert f"id={repeat['session']}" in listed(who=repeat["reference"].swapcase(), status="open")


def check_repeated_start(platform):
    asked = EXPECTED["repeat"]
    at = platform.start(asked["design"], asked["reference"], key=asked["key"])
    assert (at.session, at.position, at.item) == (asked["session"], 1, asked["item"])
    with pytest.raises(ApiError, match="another design"):
        platform.start("capped", key=asked["key"])


def check_continuation(platform, expected):
    at = platform.resume(expected["session"])
    for item, score in zip(expected["items"], expected["scores"], strict=True):
        assert at.item == item
        at = platform.answer(at, score)
    outcome = at.outcome.model_dump(include=set(expected["outcome"]))
    assert outcome == pytest.approx(expected["outcome"], abs=1e-5)


def check_section(http):
    expected = EXPECTED["section"]
    section, stage = f"{SECTIONS}/{expected['id']}", expected["stage"]
    for item in expected["items"]:
        assert stage["nextItems"]["itemIdentifiers"] == [item]
        stage = submit(http, section, stage, 1).json()
    variables = stage["assessmentResult"]["testResult"]["outcomeVariables"]
    labels = [v["value"][0]["value"] for v in variables if v["identifier"] == "CUTSCORE_LABEL"]
    assert labels == [expected["label"]]
    assert http.post(f"{section}/sessions").status_code == 201
