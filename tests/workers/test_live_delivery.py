from collections import Counter
from itertools import islice
from random import Random
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cutscore
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import Trust
from cutscore.compiler import plan
from cutscore.compiler.admission import admission_now, decode_chances
from cutscore.kernels.data import ALWAYS, RESERVE
from cutscore.preparation.designs import prepared
from cutscore.simulation import simulate_cohort
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.errors import NotFoundError, SessionFaultError
from cutscore_workers.live import background, requests, sessions
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.live.requests import Request
from cutscore_workers.live.sessions import Authenticator
from cutscore_workers.signing.keyring import own_public_keys
from cutscore_workers.store import keys
from cutscore_workers.store.index import Search
from tests.designs import ACI, SPRT, make_design
from tests.logs import SIGNER, audit_log, tag_keys_of
from tests.servers import wait_until

DESIGN = make_design()


@pytest.fixture
def store(memory_store):
    store = memory_store
    store.designs.publish(DESIGN)
    return store


@pytest.fixture
def new_handler(store):
    return lambda: CommandHandler(store, SIGNER)


@pytest.fixture
def client(new_handler):
    return in_process(new_handler())


def answering(at, score):
    return requests.answer(at.session, at.position, at.item, score)


def finish(client, at):
    while at.item:
        (at,) = client.answer([(at, 1)])
    return at


def facts(events):
    return [
        event.model_dump(exclude={"time_ms", "session", "downtime_ms"})
        for event in events
        if event.type != "ClockCorrected"
    ]


@settings(max_examples=15)
@given(
    stopping=st.sampled_from([SPRT, ACI, {"method": "fixed", "max_items": 8}]),
    selection=st.sampled_from([{"at": "cutscore"}, {"at": "estimate"}, {"method": "random"}]),
    estimation=st.sampled_from(["ml", "map", "eap"]),
    seed=st.integers(0, 2**63 - 1),
    theta=st.floats(-3, 3),
)
def test_what_is_simulated_is_what_workers_deliver(
    real_store, live_client, live_key, stopping, selection, estimation, seed, theta
):
    design = make_design(stopping=stopping, selection=selection, estimation={"method": estimation})
    store = real_store
    store.designs.put(design)
    path = simulate_cohort(design, seed, 0, np.array([theta]), keep_paths=True)

    session = cutscore.Session(design, seed=seed)
    (at,) = live_client.start(design.digest, [seed])
    for item, score in zip(path.items[0, : path.length[0]], path.scores[0].tolist(), strict=False):
        assert at.item == session.item == design.item_ids[item]
        session.respond(score)
        (at,) = live_client.answer([(at, score)])

    assert at.outcome.category == session.outcome.category == path.category[0]
    assert facts(store.events.load(at.session)) == facts(session.events)
    (log,) = store.events.read([at.session])
    trust = Trust(frozenset(own_public_keys(live_key)))
    assert audit_log(log, store.designs.get, trust).verdict is Verdict.VERIFIED
    assert at.receipt.seal == log.seal


def test_any_worker_can_take_any_answer(store, new_handler):
    clients = [in_process(new_handler()) for _ in range(3)]
    session = cutscore.Session(DESIGN, seed=1)
    (at,) = clients[0].start("exam", [1])
    while at.item:
        session.respond(at.position % 2)
        (at,) = clients[at.position * 2 // 3 % 3].answer([(at, at.position % 2)])
    assert facts(store.events.load(at.session)) == facts(session.events)


def test_a_repeat_gets_the_first_reply_however_late_and_records_nothing(store, client):
    asked = [requests.start("exam")]
    replies = client.ask(asked)
    while replies[-1].item:
        asked.append(answering(replies[-1], 1))
        replies += client.ask(asked[-1:])
    events = store.events.load(replies[0].session)
    assert client.ask(asked) == replies
    assert store.events.load(replies[0].session) == events


def test_of_two_answers_in_one_batch_the_first_wins(store, client, new_handler):
    (at,) = client.start("exam", [1])
    right, wrong, again = new_handler().handle([answering(at, score) for score in (1, 0, 1)])
    assert right == again
    with pytest.raises(ConflictError):
        wrong.result()
    assert replay(store.events.load(at.session)).scores == (1,)


def test_an_answer_overtaken_between_read_and_commit_loses(store, client, new_handler, monkeypatch):
    (at,) = client.start("exam", [1])

    def overtaken(appends):
        monkeypatch.undo()
        in_process(new_handler()).answer([(at, 0)])
        return store.events.append(appends)

    monkeypatch.setattr(store.events, "append", overtaken)
    with pytest.raises(ConflictError):
        client.answer([(at, 1)])
    assert replay(store.events.load(at.session)).scores == (0,)


def test_a_bad_score_and_an_answer_after_the_end_change_nothing(store, client):
    (at,) = client.start("exam", [1])
    with pytest.raises(CutscoreError, match="out of range"):
        client.answer([(at, 2)])
    (closed,) = client.ask([Request("close", at.session)])
    with pytest.raises(ConflictError, match="has ended"):
        client.answer([(at, 1)])
    assert (closed.outcome.category, closed.outcome.reason) == (None, "closed")
    assert len(store.events.load(at.session)) == 3


def test_an_upgraded_worker_continues_a_session_as_it_began(store, client, upgrade):
    session = cutscore.Session(DESIGN, seed=1)
    (at,) = client.start("exam", [1])
    upgrade()
    while session.item:
        session.respond(1)
    finish(client, at)
    assert facts(store.events.load(at.session)) == facts(session.events)
    assert store.events.load(client.start("exam", [1])[0].session)[0].revision == 2


def test_a_worker_of_an_earlier_release_neither_answers_nor_seals_a_later_ones_session(
    store, client, new_handler, upgrade, monkeypatch, clock
):
    upgrade()
    (at,) = client.start("exam", [1])
    monkeypatch.delitem(plan.REVISIONS, 2)
    clock(48 * 60)
    worker = new_handler()
    replies = worker.handle([answering(at, 1), Request("close", at.session)])
    worker.sweep()
    assert all(reply.should_retry and "revision 2" in reply.message for reply in replies)
    assert len(store.events.load(at.session)) == 2


def test_closing_an_ended_session_keeps_its_outcome(client):
    ended = finish(client, *client.start("exam", [1]))
    assert ended.outcome.label == "pass"
    assert client.ask([Request("close", ended.session)]) == [ended]


def test_a_remembered_session_follows_its_log_back_once_accepted_and_out_of_the_store(
    store, client
):
    (first,) = client.start("exam", [1])
    tag = store.redis.hget(keys.TAGS, first.session)
    client.answer([(first, 1)])
    store.redis.hset(keys.TAGS, first.session, tag)
    store.redis.ltrim(keys.LOG + first.session, 0, 1)  # as a restored backup would
    with pytest.raises(SessionFaultError):
        client.ask([Request("look", first.session)])
    store.loss_detector.rollbacks(tag_keys_of(SIGNER)).accept()
    assert client.ask([Request("look", first.session)]) == [first]
    store.removals.delete([first.session])
    with pytest.raises(NotFoundError):
        client.answer([(first, 1)])
    assert store.index.count() == 0


def test_a_broken_log_does_not_hold_up_its_batch(store, client, new_handler):
    broken, sound = client.start("exam", [1, 2])
    store.redis.lset(keys.LOG + broken.session, 1, b"?")
    refused, served = new_handler().handle([answering(broken, 1), answering(sound, 1)])
    assert served.result()["position"] == 2
    with pytest.raises(SessionFaultError):
        refused.result()


def test_a_worker_forgets_the_least_recent_session_when_its_cache_is_full(store, client):
    ids = [at.session for at in client.start("exam", [1, 2, 3])]
    checks = (
        Authenticator(store, tags := tag_keys_of(SIGNER), ()),
        store.loss_detector.rollbacks(tags),
    )
    cache = sessions.SessionCache(store, *checks, int(2.5 * sessions.SESSION_BYTES))
    for session, fetched in cache.fetch(ids, "peek")[0].items():
        cache.remember(session, cache.catch_up(fetched))
    assert [len(found.rest.records) for found in cache.fetch(ids, "peek")[0].values()] == [2, 0, 0]


def test_past_its_time_limit_a_session_offers_no_item_and_takes_no_answer(store, client, clock):
    store.designs.publish(make_design(time={"limit_minutes": 30}))
    looked_at, answered = client.start("exam", [1, 2])
    clock(31)
    asked = [Request("look", looked_at.session), answering(answered, 1), answering(answered, 1)]
    for late in client.ask(asked):
        assert (late.item, late.outcome.reason, late.outcome.category) == (None, "time-limit", None)
        assert late.receipt.length == 3


def test_the_sweep_closes_only_sessions_that_have_been_silent_too_long(
    store, new_handler, client, clock
):
    store.designs.publish(make_design(time={"abandon_minutes": 10}))
    silent, busy, broken = client.start("exam", [1, 2, 3])
    store.redis.lset(keys.LOG + broken.session, 1, b"?")
    clock(8)
    client.answer([(busy, 1)])
    for minutes, ended in [(9, []), (11, [silent]), (17, [silent]), (19, [silent, busy])]:
        clock(minutes)
        new_handler().sweep()
        assert set(store.catalog.sessions(Search(status="ended"))) == {at.session for at in ended}
    assert store.redis.zrange(keys.DEADLINES, 0, -1) == [broken.session.encode()]


@pytest.mark.parametrize("exposure", [None, {"method": "eligibility", "max_rate": 0.25}])
def test_eligibility_holds_its_cap_on_two_workers(real_store, live_client, exposure):
    design = make_design(stopping={"method": "fixed", "max_items": 5}, exposure=exposure)
    store, random, sessions = real_store, Random(1), 2000 if exposure else 20
    store.designs.put(design)
    seeds, under_way, given = iter(range(sessions)), [], Counter()
    while under_way := under_way + live_client.start(design.digest, islice(seeds, 40)):
        given.update(at.item for at in under_way)
        answered = live_client.answer((at, random.randrange(2)) for at in under_way)
        under_way = [at for at in answered if at.item]
    used = store.usage.read(design.digest)
    assert (used.ended, used.items) == (sessions, given)
    assert (max(given.values()) / sessions <= 0.27) == bool(exposure)


def test_a_crowd_that_pays_no_prices_has_the_whole_cap_and_takes_nothing_from_the_next(
    store, client
):
    exposure = {"method": "priced", "max_rate": 0.5, "rate": 0.25, "prices": {"I01": 0.01}}
    design = prepared(make_design(stopping={"method": "fixed", "max_items": 1}, exposure=exposure))
    store.designs.put(design)

    def chances(at):
        return decode_chances(design, store.events.load(at.session)[0].admission)

    crowd = client.start(design.digest, range(100))
    assert (
        set(chances(crowd[0])) == set(decode_chances(design, admission_now(design))) == {255 // 2}
    )
    client.answer((at, 1) for at in crowd)
    used = store.usage.read(design.digest)
    assert used.at_full_cap == 100
    store.redis.delete(keys.USAGE + design.digest)
    assert reindex(store) and store.usage.read(design.digest) == used

    (alone,) = client.start(design.digest, [100])
    spare = np.array([50 - used.items.get(item, 0) for item in design.bank.ids])
    assert 0 < spare[spare > 0].min() < 25  # an item that is past the lower rate, but not the cap
    assert ((chances(alone) >= ALWAYS - RESERVE) == (spare > 0)).all()


def test_others_are_served_while_a_design_is_compiled(store, client, clock, monkeypatch):
    large, may_finish = make_design(name="large"), Event()
    store.designs.put(large)  # not published, like an old version or a 1EdTech section
    worker = CommandHandler(store, SIGNER, background.BackgroundCompiler(store.designs).design)
    (overdue,) = client.start(large.digest, [1])
    clock(48 * 60)
    monkeypatch.setattr(background, "plan_for", lambda _: may_finish.wait(60))
    asked = [requests.start(large.digest), requests.start("exam")]
    deferred, served = worker.handle(asked)
    worker.sweep()
    assert deferred.should_retry and served.result()["position"] == 1
    assert store.index.count() == 2

    may_finish.set()
    wait_until(lambda: worker.handle(asked)[0].view)
    clock(48 * 60 + 0.1)
    worker.sweep()
    assert list(store.catalog.sessions(Search(status="ended"))) == [overdue.session]
