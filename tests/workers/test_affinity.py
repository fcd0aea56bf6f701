"""A session keeps to one worker, which saves reading its log, and any other can still serve it."""

from collections import Counter
from types import SimpleNamespace

import pytest

from cutscore.state import replay
from cutscore_schemas.errors import ConflictError
from cutscore_workers.live import roster
from cutscore_workers.live.clients import in_process, through_workers
from cutscore_workers.live.drain import _in_batches
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.requests import Request
from cutscore_workers.store import service_clock
from cutscore_workers.store.connection import connect
from cutscore_workers.store.inbox import Inbox
from tests.designs import make_design
from tests.logs import SIGNER

SESSIONS = [f"session-{n}" for n in range(4000)]


def roster_of(workers):
    made = roster.Roster()
    made.note_load(len(workers) * roster.WORKER_REQUESTS)
    for worker in workers:
        made.note_reply(worker)
    return made


def owners(of):
    return [of.worker_for(session, 0) for session in SESSIONS]


def test_clients_share_sessions_out_alike_and_evenly_and_a_loss_moves_only_that_workers():
    before = owners(four := roster_of("abcd"))
    assert before == owners(roster_of("dcba"))
    assert all(800 < share < 1200 for share in Counter(before).values())
    four.drop("b")
    assert {old for old, new in zip(before, owners(four), strict=True) if old != new} == {"b"}


def test_sessions_keep_to_one_worker_until_it_is_full_and_return_once_it_is_quiet(monkeypatch):
    now = [0]
    monkeypatch.setattr(roster, "time", SimpleNamespace(monotonic=lambda: now[0]))
    three = roster.Roster()
    for worker in "abc":
        three.note_reply(worker)
    for now[0], three.clients, load, used in [
        (0, 1, 64, "a"),
        (1, 2, 64, "ab"),
        (2, 1, 500, "abc"),
        (11, 1, 1, "abc"),
        (13, 1, 1, "abc"),
        (24, 1, 1, "a"),
    ]:
        three.note_load(load)
        assert set(owners(three)) == set(used)


def test_resending_reaches_every_worker_and_keeps_coming_back_to_the_owner():
    tried = [roster_of("abcd").worker_for("s", resent) for resent in range(6)]
    assert set(tried) == set("abcd") and len(set(tried[::2])) == 1


def test_a_worker_is_dropped_for_silence_only_while_another_replies(monkeypatch):
    now = [0]
    monkeypatch.setattr(roster, "time", SimpleNamespace(monotonic=lambda: now[0]))
    both, now[0] = roster_of("ab"), 60
    both.drop_silent()
    assert both.workers == ["a", "b"]
    both.note_reply("b")
    both.drop_silent()
    assert set(owners(both)) == {"b"}


@pytest.mark.parametrize(
    ("waiting", "batches"),
    [([], []), ([0], [0]), ([1, 0, 20, 5], [26]), ([32, 32], [32, 32]), ([32] * 8, [128, 128])],
)
def test_a_worker_takes_what_is_waiting_in_two_batches_if_it_can_fill_one(waiting, batches):
    messages = [(f"client-{n}", [0] * count, []) for n, count in enumerate(waiting)]
    made = _in_batches(messages)
    assert [sum(len(ids) for _, ids, _ in batch) for batch in made] == batches
    assert [message for batch in made for message in batch] == messages


@pytest.fixture
def workers(memory_store):
    """Two workers, as if on two machines."""
    memory_store.designs.publish(make_design())
    return [in_process(CommandHandler(memory_store, SIGNER)) for _ in range(2)]


def test_a_workers_own_session_is_answered_without_a_read(memory_store, workers, monkeypatch):
    (at,) = workers[0].start("exam", [1])
    monkeypatch.setattr(memory_store.events, "read_from", None)
    assert workers[0].answer([(at, 1)])[0].position == 2


def test_a_worker_with_an_outdated_session_replies_from_the_log(memory_store, workers):
    own, other = workers
    repeated, contradicted, resumed = own.start("exam", [1, 2, 3])
    own.ask([Request("pause", resumed.session, {"by": "desk"})])
    other.ask([Request("resume", resumed.session, {"by": "desk"})])
    first, _ = other.answer([(repeated, 1), (contradicted, 1)])
    assert own.answer([(repeated, 1)]) == [first]
    with pytest.raises(ConflictError, match="another answer"):
        own.answer([(contradicted, 0)])
    assert own.answer([(resumed, 1)])[0].position == 2
    for at in repeated, contradicted, resumed:
        assert replay(memory_store.events.load(at.session)).scores == (1,)


def test_a_batch_expires_by_the_clock_that_its_handler_is_given(memory_store, workers):
    (at,) = workers[0].start("exam", [1])
    ended, close = [], [Request("close", at.session)]
    worker = CommandHandler(memory_store, SIGNER, on_ending=ended.append, monotonic=lambda: 10)
    assert worker.handle(close, expires_at=9)[0].should_retry and not ended
    assert worker.handle(close, expires_at=11)[0].result()["outcome"]["reason"] == "closed"
    assert ended == [at.session]


def test_a_heartbeat_is_reused_only_while_it_is_fresh(memory_store, clock, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(service_clock, "FRESH_SECONDS", 0.05)
    monkeypatch.setattr(service_clock, "time", SimpleNamespace(monotonic=lambda: now[0]))
    first = memory_store.clock.read("heartbeat")
    clock.jump(60_000)
    now[0] = 0.04
    assert memory_store.clock.read_unless_fresh("heartbeat")[:2] == (
        first.time_ms + 40,
        first.downtime_ms,
    )
    now[0] = 0.06
    assert memory_store.clock.read_unless_fresh("heartbeat").service_ms == first.service_ms


def test_a_worker_of_another_database_on_the_server_hears_nothing(real_store, live_client):
    real_store.designs.publish(make_design())
    neighbour = Inbox(connect(f"{real_store.url}{'&' if '?' in real_store.url else '?'}db=1"))
    neighbour.take(1, 0.05)
    with through_workers(real_store.url) as client:
        client.start("exam", [1])
    assert neighbour.take(1, 0.05)[0] == []
    neighbour.close()
