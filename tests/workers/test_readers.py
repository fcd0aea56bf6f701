"""Every reader of sessions against each kind of damage. They must all agree with `audit`.

One session has been amended from a fail to a pass, which every reader of results must show.
"""

import asyncio
import csv
import html
import json
import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgpack
import pytest

import cutscore as library
import cutscore_workers
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import StoredLog, decode, head_after
from cutscore_workers.api.app import create_app
from cutscore_workers.api.background import BackgroundProcess
from cutscore_workers.cli.commands.corrections import CorrectionOptions, amend
from cutscore_workers.cli.options import KeyedStoreOptions
from cutscore_workers.errors import StoreBehindError
from cutscore_workers.opening import open_store
from cutscore_workers.signing.keyring import ensure_signer, public_path
from cutscore_workers.store import keys
from cutscore_workers.store.store import Store
from tests.designs import make_design
from tests.logs import FORGER, changed, keep, log_of, sit, tag_keys_of, with_amendment
from tests.own_servers import Server

DESIGN = make_design(stopping={"method": "sprt", "max_items": 5})
SOUND = ("ended", "amended", "open")
FAULTS = {
    "rolled-back": "altered",
    "edited": "altered",
    "untagged": "altered",
    "unsealed": "altered",
    "forged-amendment": "altered",
    "lost-amendment": "altered",
    "too-new": "made by a newer release",
}
FAULTS_OF_THE_ENDED = {name: FAULTS[name] for name in FAULTS.keys() - {"rolled-back", "untagged"}}
AMENDED = ("amended", "forged-amendment", "lost-amendment")
TAKE_ONLY_THE_ENDED = ("api_results", "rescore", "monitor", "archive")
WHY = "The key was wrong"
SESSIONS = (*SOUND, *FAULTS)
VERDICT = "|".join(dict.fromkeys(FAULTS.values()))


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """A server of one's own, with the key elsewhere, and a session for each kind of damage."""
    folder = tmp_path_factory.mktemp("readers")
    signer = ensure_signer(key := folder / "signing.key")
    with (
        Server(folder / "server") as server,
        open_store(None, url := server.url("operator"), key, writes=True) as store,
    ):
        store.signer, redis = signer, server.redis
        ended = {name: sit(DESIGN, right=0, session=name) for name in SESSIONS}
        begun = {name: sit(DESIGN, answers=2, session=name) for name in SESSIONS}
        logs = [log_of(ended[name], signer) for name in ("ended", "edited", "unsealed", "too-new")]
        logs += (log_of(begun[name]) for name in ("open", "rolled-back", "untagged"))
        logs += (log_of(ended[name], signer) for name in AMENDED)
        keep(store, DESIGN, logs)
        rows = "".join(f"{item},1\n" for item in DESIGN.item_ids)
        (scores := folder / "scores.csv").write_text(f"item,score\n{rows}")
        at, correction = (
            KeyedStoreOptions(None, url, key),
            CorrectionOptions(scores=scores, cutscore=[0]),
        )
        amend(at, WHY, correction, session=list(AMENDED), needs_more="decide", by="ann")
        (amended,) = store.events.read(["forged-amendment"])
        *_, event = decode(all_records(amended))
        redis.hset(keys.SEALS, "forged-amendment", with_amendment(logs[-2], event, FORGER).seal)
        redis.hset(keys.SEALS, "lost-amendment", logs[-1].seal)

        # It has a true tag, but this machine's workers have seen it longer.
        lengths = store.loss_detector.rollbacks(tag_keys_of(signer), writes=True).lengths
        lengths.note("rolled-back", len(begun["rolled-back"]) + 3)
        passed = log_of(changed(ended["edited"], -1, category=1, label="pass"))
        redis.lset(keys.LOG + "edited", -1, passed.records[-1])
        redis.hdel(keys.TAGS, "untagged")
        redis.hdel(keys.SEALS, "unsealed")
        newer = with_a_new_field(logs[3], signer)
        redis.lset(keys.LOG + "too-new", -1, newer.records[-1])
        redis.hset(keys.SEALS, "too-new", newer.seal)

        headers = {"Authorization": f"Bearer {store.tokens.create('auditor', ['audit'])}"}
        api = httpx.ASGITransport(create_app(url, key=key))
        yield SimpleNamespace(url=url, key=key, redis=redis, api=api, headers=headers)


def with_a_new_field(log, signer):
    *start, fields = msgpack.unpackb(log.records[-1])
    records = [*log.records[:-1], msgpack.packb([*start, fields | {"novelty": 1}])]
    return StoredLog(log.session, records, signer.seal(log.session, head_after(records)))


class Readers:
    """Each reader returns the verdict of each session that it refuses, and those that it shows."""

    def __init__(self, store, cutscore):
        self._store, self._cutscore, self.is_behind = store, cutscore, False
        self._at = "--redis", store.url, "--key", store.key

    def audit(self):
        printed = self._run("audit", status=1)
        assert "2 verified" in printed and "1 still open" in printed
        return named(printed), SOUND

    def explain(self):
        return self._each("explain", lambda printed: "Highest Fisher" in printed)

    def replay(self):
        return self._each("replay", lambda printed: '"scores"' in printed)

    def rescore(self):
        printed = self._run("rescore", "--cutscore", 0, "--out", "out.csv", status=1)
        assert "1 left out, being still open" in printed
        return named(printed), sessions_in("out.csv")

    def monitor(self):
        printed = self._run("monitor", DESIGN.name, "--out", "out", status=1)
        return named(printed), sessions_in("out/sessions.csv")

    def monitor_from_python(self):
        result = cutscore_workers.monitor(DESIGN.name, redis=self._store.url, key=self._store.key)
        return named(*result.faults), result.sessions["session"]

    def results(self):
        return named(self._run("export", "--out", "out.csv", status=1)), sessions_in("out.csv")

    def events(self):
        printed = self._run("export", "--out", "out.jsonl", status=1)
        lines = Path("out.jsonl").read_text().splitlines()
        return named(printed), [json.loads(line)["session"] for line in lines]

    def audit_of_an_export(self):
        left_out, result = self._export(), library.audit_export("out", self._public_key)
        shown = {*result.sessions["session"]} - named(*result.faults).keys()
        return left_out | named(*result.faults), shown

    def explain_from_an_export(self):
        left_out = self._export()
        found = {s: library.explain("out", s, self._public_key) for s in {*SESSIONS} - {*left_out}}
        shown = [session for session, result in found.items() if result.decision]
        return left_out | named(*(result.finding for result in found.values())), shown

    def rescore_of_an_export(self):
        left_out, result = (
            self._export(),
            library.rescore("out", drop="I01", public_key=self._public_key),
        )
        return left_out | named(*result.faults), result.sessions["session"]

    def monitor_of_an_export(self):
        left_out, result = self._export(), library.monitor("out", public_key=self._public_key)
        return left_out | named(*result.faults), result.sessions["session"]

    def api_list(self):
        rows = self._get("/v1/sessions").json()["sessions"]
        refused = {r["session"]: r["verdict"] for r in rows if r["verdict"] in FAULTS.values()}
        return refused, [r["session"] for r in rows if r["label"] or not r["verdict"]]

    def api_results(self):
        rows = self._get("/v1/results").json()["results"]
        refused = {r["session"]: r["verdict"] for r in rows if r["verdict"] in FAULTS.values()}
        return refused, [r["session"] for r in rows if r["label"] or r["score"] is not None]

    def api_events(self):
        replies = {session: self._get(f"/v1/sessions/{session}/events") for session in SESSIONS}
        shown = [session for session, reply in replies.items() if reply.status_code == 200]
        return named(*(reply.text for reply in replies.values())), shown

    def console_list(self):
        page = self._get("/console/?who=").text
        rows = re.findall(r"(?s)session\?[^>]*id=([\w-]+)(.*?)</tr>", page)
        cells = {session: re.sub("<[^>]*>", "", row) for session, row in rows}
        refused = {s: found[0] for s, text in cells.items() if (found := re.search(VERDICT, text))}
        return refused, [session for session, text in cells.items() if "not confirmed" not in text]

    def console_explanation(self):
        pages = {s: html.unescape(self._get(f"/console/session?id={s}").text) for s in SESSIONS}
        shown = [session for session, page in pages.items() if "Highest Fisher" in page]
        return verdicts_in(pages), shown

    def archive(self):
        """What it moves is put back for the other readers."""
        redis = self._store.redis
        held = {
            key: redis.dump(key) for key in redis.scan_iter() if key != keys.COMMIT_TIMES.encode()
        }
        printed = self._run("archive", "--out", "out", status=1)
        moved = [session for session in SESSIONS if not redis.exists(keys.LOG + session)]
        redis.delete(keys.RETIRED, keys.REMOVALS)
        for key, value in held.items():
            redis.restore(key, 0, value, replace=True)
        return named(printed), moved

    @property
    def _public_key(self):
        return public_path(self._store.key)

    def _run(self, *words, status):
        if self.is_behind:
            raise StoreBehindError(self._cutscore(*words, *self._at, status=2))
        return self._cutscore(*words, *self._at, status=status)

    def _each(self, command, shows):
        printed = {s: self._run(command, s, status=int(s in FAULTS)) for s in SESSIONS}
        return verdicts_in(printed), [session for session in SESSIONS if shows(printed[session])]

    def _export(self):
        return named(self._run("export", "--out", "out", status=1))

    def _get(self, route):
        http = httpx.AsyncClient(transport=self._store.api, headers=self._store.headers)
        reply = asyncio.run(http.get(f"http://api{route}"))
        if reply.status_code == 503:
            raise StoreBehindError(reply.text)
        return reply


def named(*lines):
    return dict(re.findall(rf"Session ([\w-]+): ({VERDICT})", "\n".join(map(str, lines))))


def verdicts_in(texts):
    found = {s: re.search(rf"(?:: |>)({VERDICT})[:.<]", t) for s, t in texts.items()}
    return {session: verdict[1] for session, verdict in found.items() if verdict}


def sessions_in(path):
    return [
        row["session"] for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())
    ]


@pytest.fixture
def readers(damaged, cutscore, monkeypatch):
    async def in_this_process(_, work, *arguments):
        return work(Store(damaged.redis, damaged.url), *arguments)

    monkeypatch.setattr(BackgroundProcess, "run", in_this_process)
    return Readers(damaged, cutscore)


@pytest.mark.parametrize("reader", [name for name in vars(Readers) if name[0] != "_"])
def test_every_reader_refuses_what_audit_refuses(damaged, readers, reader):
    read, redis = getattr(readers, reader), damaged.redis
    refused, shown = read()
    assert refused == (FAULTS_OF_THE_ENDED if reader in ("archive", "api_results") else FAULTS)
    assert set(shown) == (
        {"ended", "amended"} if reader.startswith(TAKE_ONLY_THE_ENDED) else set(SOUND)
    )

    # Now the whole store goes backwards, which only the file beside the key can show.
    marks, readers.is_behind = redis.hgetall(keys.COMMIT_TIMES), True
    redis.delete(keys.COMMIT_TIMES)
    try:
        with pytest.raises(StoreBehindError, match="has gone backwards"):
            read()
    finally:
        redis.hset(keys.COMMIT_TIMES, mapping=marks)
        redis.delete(keys.MISSED_COMMITS)


def row_of_the_amended(path):
    rows = csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())
    return next(row for row in rows if row["session"] == "amended")


def test_every_reader_shows_the_result_of_record_and_its_history(readers):
    run, get, key = readers._run, readers._get, readers._public_key
    run("explain", "amended", "--html", "page", "--candidate", "own", status=0)
    pages = Path("page").read_text(), Path("own").read_text()
    console = (get(f"/console/{page}?id=amended").text for page in ("session", "result"))
    for text in (run("explain", "amended", status=0), *pages, *console):
        assert "The result is “pass”." in text and "from “fail” to “pass”" in text and WHY in text
    assert "pass, amended from fail" in get("/console/?who=amended").text

    state = json.loads(run("replay", "amended", status=0))
    assert state["outcome"]["label"] == "pass" and state["amendments"][0]["note"] == WHY
    (listed,) = get("/v1/sessions?session=amended").json()["sessions"]
    fed = [r for r in get("/v1/results").json()["results"] if r["session"] == "amended"]
    assert [result["kind"] for result in fed] == ["ending", "amendment"]
    for row in (listed, *fed):
        assert row["label"] == "pass" and row["amendments"][0]["note"] == WHY
    assert get("/v1/sessions/amended/events").json()["amendments"][0]["label"] == "pass"

    readers.results()
    row = row_of_the_amended("out.csv")
    assert (row["label"], row["first_label"]) == ("pass", "fail") and WHY in row["amendments"]
    assert row["amendments"].replace(WHY, "").isascii()
    readers.events()
    assert WHY in Path("out.jsonl").read_text()
    readers.rescore()
    assert row_of_the_amended("out.csv")["label"] == "pass"
    readers._export()
    explained = library.explain("out", "amended", key)
    assert explained.outcome.label == "pass" and list(explained.amendments["note"]) == [WHY]
    monitored = library.monitor("out", public_key=key)
    assert (
        dict(zip(*map(monitored.sessions.__getitem__, ("session", "label")), strict=True))[
            "amended"
        ]
        == "pass"
    )
    assert "1 result amended" in str(monitored)


def test_an_export_says_when_the_key_is_why_sessions_are_left_out(damaged, cutscore, tmp_path):
    ensure_signer(other := tmp_path / "other.key")
    export = "export", "--out", "out", "--redis", damaged.url, "--key"
    printed = cutscore(*export, other, status=1)
    assert "open" in named(printed) and f"{other} is not this store's present key" in printed
    assert "present key" not in cutscore(*export, damaged.key, status=1)
