"""What a proctor can do, over HTTP and from the command line."""

import asyncio
import getpass
import re
from contextlib import suppress
from io import StringIO

import msgpack
import pytest

from cutscore_workers.cli.commands import proctor
from cutscore_workers.client import ApiError
from cutscore_workers.live import proctoring
from cutscore_workers.live.clients import WorkerClient, in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.store import keys
from cutscore_workers.store.tokens import FIRST_SCOPES, TokenStore
from tests.designs import make_design, of_type
from tests.servers import EXAM, LEAN, Served

TIME = {"limit_minutes": 30, "breaks": [{"after_items": 1, "minutes": 10}]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served"), *LEAN) as service:
        yield service


@pytest.fixture
def timed(client, request):
    """The name, with awkward characters in it, of a design that only this test uses."""
    name = f"a/b? *é {request.node.name}"
    client.publish(EXAM | {"name": name, "time": TIME})
    return name


def minutes(at):
    return round(at.remaining_ms / 60_000)


def test_a_pause_takes_no_answer_and_the_log_says_who_and_why(client, http, timed):
    at = client.start(timed, time_factor=1.5, extra_minutes=5)
    paused = client.pause_session(at.session, "fire alarm")
    assert (paused.paused, paused.item, minutes(paused)) == (True, at.item, 50)
    with pytest.raises(ApiError, match="paused"):
        client.answer(at, 1)
    assert client.resume(at.session) == paused
    for body in ({}, {"json": {}}):
        assert http.post(f"/v1/sessions/{at.session}/resume", **body).json()["paused"] is False
    client.answer(at, 1, duration_ms=1234)
    events = client.events(at.session)
    assert [(e.by, e.note) for e in of_type(events, "SessionPaused")] == [("first", "fire alarm")]
    assert of_type(events, "ResponseRecorded")[0].duration_ms == 1234


def test_a_response_is_kept_and_a_repeat_must_agree_with_it(client, http, timed):
    at = client.start(timed)
    after = client.answer(at, 0, response="B")
    assert client.answer_turn(at, {at.item: 0}, responses={at.item: "B"}).item == after.item
    with pytest.raises(ApiError, match="another answer"):
        client.answer(at, 0, response="C")
    client.answer(after, 1)
    events = http.get(f"/v1/sessions/{at.session}/events").json()["events"]
    assert [event["response"] for event in events if "response" in event] == ["B"]


def test_an_extension_counts_once_for_each_key(client, http, timed):
    session = client.start(timed).session
    assert [minutes(client.extend_session(session, 5, key=key)) for key in "aab"] == [35, 35, 40]
    with pytest.raises(ApiError, match="another request"):
        client.extend_session(session, 6, key="a")
    http.post(f"/v1/sessions/{session}/extend", json={"minutes": 1})
    assert minutes(client.resume(session)) == 41


def test_a_platform_takes_a_break_and_answers_by_the_list(client, timed):
    at = client.start(timed)
    with pytest.raises(ApiError, match="no break"):
        client.start_break(at.session)
    at = client.answer_turn(at, {at.item: 1}, durations_ms={at.item: 5})
    assert at.break_minutes == 10
    assert client.start_break(at.session).paused
    assert not client.end_break(at.session).paused


def test_a_closed_session_is_continued_and_not_paused(client, http, timed):
    old = client.close_session(client.start(timed).session)
    assert http.post(f"/v1/sessions/{old.session}/pause").status_code == 409
    first, again = (http.post(f"/v1/sessions/{old.session}/continue") for _ in range(2))
    assert (first.status_code, again.status_code, again.content) == (201, 201, first.content)
    assert client.resume(old.session).continued_as == first.json()["session"]


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        (
            "sessions",
            {"design": "exam", "exclude_seen": True},
            422,
            "needs the examinee's reference",
        ),
        ("sessions", {"design": "exam", "time_factor": 0.5}, 422, "time_factor"),
        ("sessions/x/responses", [], 422, "at least 1"),
        ("sessions/x/responses", [{"position": 1, "item": "x"}], 422, "0.score"),
        ("sessions/x/extend", {"minutes": 0}, 422, "minutes"),
        ("sessions/x/extend", {"minutes": 5}, 404, "no session"),
        ("designs/pause", {}, 422, "give a design, a room or both"),
        ("designs/pause", {"room": "nowhere"}, 404, "no session has been started in the room"),
        ("designs/pause", {"design": "exxam"}, 404, "no design"),
    ],
)
def test_a_bad_request_is_told_the_cause(http, route, body, status, cause):
    reply = http.post(f"/v1/{route}", json=body)
    assert reply.status_code == status and cause in reply.json()["detail"]


def test_a_command_to_a_design_reaches_all_its_open_sessions_and_no_others(client, timed):
    other, older = client.start("exam"), client.start(timed)
    untimed = client.publish(EXAM | {"name": timed})
    newer = client.start(timed)
    client.close_session(client.start(timed).session)
    assert client.pause_design(timed).sessions == 2
    assert client.resume_design(untimed.design).sessions == 1
    assert [client.resume(at.session).paused for at in (other, older, newer)] == [
        False,
        True,
        False,
    ]
    for _ in range(2):
        result = client.extend_design(timed, 5, key="once")
        assert (result.sessions, result.refused, [*result.causes]) == (1, 1, [newer.session])
    assert minutes(client.resume(older.session)) == 35
    with pytest.raises(ApiError, match="no time limit"):
        client.extend_design(untimed.design, 5)


def test_the_commands_do_the_same(cutscore, served, client, timed, monkeypatch):
    monkeypatch.setattr(proctoring, "LANE_REQUESTS", 2)
    session, *others = (client.start(timed).session for _ in range(7))
    data = ("--data", served.data)
    assert "Paused 7 open sessions" in cutscore("pause", "--design", timed, "--note", "fire", *data)
    assert all(client.resume(other).paused for other in others)
    assert "with its design" in cutscore("resume", session, *data, status=2)
    cutscore("pause", session, "--by", "Pat", *data)
    printed = cutscore("resume", "--design", timed, *data)
    assert "Resumed 6 open sessions" in printed
    assert "Still under another pause: 1" in printed
    assert "is running" in cutscore("resume", session, "--by", "Pat", *data)
    for _ in range(2):
        printed = cutscore("extend", session, "--minutes", 15, "--request", "r", *data)
        assert re.search(r"with 4[45]\.\d minutes left", printed)
    client.close_session(session)
    assert cutscore("continue", session, *data).split()[0] == client.resume(session).continued_as
    me = getpass.getuser()  # whose first resumption changed nothing, and is on record all the same
    names = [e.by for e in client.events(session) if hasattr(e, "by")]
    assert names == [me, me, "Pat", me, "Pat", me]
    assert "either" in cutscore("pause", *data, status=2)


def test_the_client_and_the_commands_take_a_room(cutscore, served, client, timed):
    room, data = "Hall 1/é", ("--data", served.data)
    ours, other, elsewhere = (
        client.start(timed, room=room),
        client.start("exam", room=room),
        client.start(timed),
    )
    assert client.pause_design(room=room).paused == 2
    assert client.resume_design(timed, room=room).sessions == 1
    assert [client.resume(at.session).paused for at in (ours, other, elsewhere)] == [
        False,
        True,
        False,
    ]
    assert "Resumed 2 open sessions" in cutscore("resume", "--room", room, *data)
    client.extend_design(timed, 100, room=room)
    printed = cutscore("extend", "--room", room, "--design", timed, "--minutes", -90, *data)
    assert "Took time back from 1 open session" in printed
    assert minutes(client.resume(ours.session)) == 40
    client.close_session(ours.session)
    moved = cutscore("continue", ours.session, "--room", "Hall 2", *data).split()[0]
    assert client.pause_design(room="Hall 2").paused == 1 and client.resume(moved).paused


def test_a_person_at_a_terminal_is_asked_about_many_minutes(cutscore, site, monkeypatch):
    monkeypatch.setattr("sys.stdin", typed := StringIO("n\n"))
    typed.isatty = lambda: True
    printed = cutscore("extend", "--room", "Hall", "--minutes", 100000, *site.at, status=2)
    assert "That adds 1,666 h 40 min" in printed and "nothing was done" in printed


def test_the_commands_say_when_no_worker_is_running(cutscore, site, monkeypatch):
    monkeypatch.setattr(proctor, "PROBE_SECONDS", 0.1)
    assert "no live worker is running" in cutscore("pause", "x", *site.at, status=2)


def test_a_command_does_not_run_the_clocks_while_the_api_is_down(cutscore, site, monkeypatch):
    site.designs.publish(make_design(time=TIME))
    worker = CommandHandler(site, site.signer)
    (at,) = in_process(worker).start("exam", [1])
    last_beat_ms = site.redis.hincrby(keys.CLOCK, "beat_ms", -1000)

    async def ask(_, request):
        return worker.handle([request])[0].result()

    monkeypatch.setattr(WorkerClient, "ask", ask)
    assert "is paused" in cutscore("pause", at.session, *site.at)
    assert site.clock.read("last heartbeat").time_ms == last_beat_ms


def test_a_command_exits_though_its_listener_misses_a_cancellation(site, monkeypatch):
    async def listen(_):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def tasks_left():
        async with WorkerClient(site.url).opened():
            await asyncio.sleep(0)
        return asyncio.all_tasks() - {asyncio.current_task()}

    monkeypatch.setattr(WorkerClient, "_listen", listen)
    assert not asyncio.run(tasks_left())


def test_only_a_token_that_had_every_scope_gains_the_proctors(site):
    tokens = TokenStore(site.redis)
    old, narrow = tokens.create("old", FIRST_SCOPES), tokens.create("narrow", FIRST_SCOPES[1:])
    for digest, stored in site.redis.hgetall(keys.TOKENS).items():  # as 0.1.0 stored them
        site.redis.hset(keys.TOKENS, digest, msgpack.packb(msgpack.unpackb(stored)[:3]))
    held = [old, narrow, tokens.create("new", FIRST_SCOPES), tokens.lease(old, FIRST_SCOPES)]
    assert ["proctor" in tokens.holder(t).scopes for t in held] == [True, False, False, False]
