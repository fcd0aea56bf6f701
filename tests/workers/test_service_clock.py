"""What the service's clock gives back, and when."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutscore.audit.findings import Verdict
from cutscore_workers.live import background, requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.live.requests import Request
from cutscore_workers.live.waiting import SLOW_MS
from cutscore_workers.store import keys, service_clock
from cutscore_workers.store.service_clock import OUTAGE_MS
from cutscore_workers.store.store import Store
from cutscore_workers.store.waits import REPORT_MS
from tests.designs import make_design, of_type
from tests.logs import NOON_MS, SIGNER, TRUST, audit_log, keep, log_of, sit
from tests.servers import limited, wait_until

MINUTE_MS, HOUR_MS = 60_000, 3_600_000
TIME = {"limit_minutes": 30, "breaks": [{"after_items": 1, "minutes": 10}], "max_pause_minutes": 5}
DESIGN = make_design(time=TIME, stopping={"method": "fixed", "max_items": 40})
PING = [Request("ping")]


@pytest.fixture
def store(memory_store, clock):
    memory_store.designs.publish(DESIGN)
    return memory_store


@pytest.fixture
def worker(store):
    return CommandHandler(store, SIGNER)


@pytest.fixture
def client(worker):
    return in_process(worker)


def ask(client, kind, at):
    return client.ask([Request(kind, at.session)])[0]


def proctor(client, kind, at):
    return client.ask([requests.proctor(kind, "pat", kind, session=at.session)])[0]


def open_after_sweep(worker):
    worker.sweep()
    return worker.store.index.count("open")


STEPS = st.one_of(
    st.tuples(st.just("serve"), st.integers(0, 10 * MINUTE_MS)),
    st.tuples(
        st.just("jump"), st.integers(OUTAGE_MS + 1, 99 * HOUR_MS) | st.integers(-HOUR_MS, -1)
    ),
    st.tuples(st.sampled_from(["answer", "look"]), st.none()),
)


@settings(max_examples=40)
@given(steps=st.lists(STEPS, max_size=15))
def test_only_time_in_service_is_used_and_the_sweep_keeps_to_it(
    store, worker, client, clock, steps
):
    (at,), left_ms = client.start("exam", [1]), 30 * MINUTE_MS
    for step, ms in steps:
        if step == "serve":
            clock.serve(ms)
            left_ms -= ms
        elif step == "jump":
            clock.jump(ms)
        else:
            at = client.answer([(at, 1)])[0] if step == "answer" else ask(client, "look", at)
            assert at.remaining_ms == left_ms
        assert open_after_sweep(worker) == (left_ms >= 0)
        if left_ms < 0:
            break
        worker.handle(PING)
    ask(client, "close", at)
    (log,) = store.events.read([at.session])
    assert audit_log(log, store.designs.get, TRUST).verdict is Verdict.VERIFIED


def test_an_outage_writes_to_no_session_until_it_is_used(store, worker, client, clock):
    used, unused = client.start("exam", [1, 2])
    clock.jump(HOUR_MS)
    worker.handle(PING)
    assert open_after_sweep(worker) == 2
    ask(client, "look", used)
    assert [event.ms for event in store.events.load(used.session)[2:]] == [HOUR_MS]
    assert store.events.load(unused.session)[2:] == []


def test_a_rebuilt_deadline_is_in_service_time(store, worker, client, clock):
    clock.jump(HOUR_MS)
    client.start("exam", [1])
    store.redis.delete(keys.DEADLINES)
    reindex(store)
    clock.serve(30 * MINUTE_MS + 1)
    assert open_after_sweep(worker) == 0


def test_a_proctor_at_the_command_line_is_no_sign_that_answers_can_arrive(client, clock):
    (at,) = client.start("exam", [1])
    proctor(client, "resume", at)  # only the first is logged
    for _ in range(10):
        clock.jump(1000)
        proctor(client, "resume", at)
    assert ask(client, "look", at).remaining_ms == at.remaining_ms


def test_a_pause_brings_the_deadline_forward(worker, client, clock):
    proctor(client, "pause", *client.start("exam", [1]))
    clock(5.1)
    assert open_after_sweep(worker) == 0


def test_coming_back_early_brings_the_deadline_forward(worker, client, clock):
    (at,) = client.answer([(*client.start("exam", [1]), 1)])
    ask(client, "break", at)
    clock(1)
    assert ask(client, "end break", at).remaining_ms == 30 * MINUTE_MS
    clock(31.1)
    assert open_after_sweep(worker) == 0


def test_the_sweep_does_not_put_off_a_deadline_that_moved_while_it_looked(
    store, worker, client, clock, monkeypatch
):
    store.designs.publish(make_design(time={"abandon_minutes": 60, "max_pause_minutes": 1}))
    (at,) = client.start("exam", [1])
    clock(50)
    client.answer([(at, 1)])
    clock(61)

    def overtaken(times):
        proctor(client, "pause", at)
        reschedule(times)

    reschedule = store.deadlines.reschedule
    with monkeypatch.context() as patch:
        patch.setattr(store.deadlines, "reschedule", overtaken)
        worker.sweep()
    clock(63)
    assert open_after_sweep(worker) == 0


def test_an_upgrade_is_given_back_though_an_old_worker_ran_fast(store, worker, client, clock):
    early, late = sit(DESIGN, 1, answers=1), sit(DESIGN, 2, answers=5)
    ahead = [
        e.model_copy(update={"time_ms": NOON_MS + 99 * HOUR_MS}) for e in sit(DESIGN, 3, answers=0)
    ]
    keep(store, DESIGN, map(log_of, [early, late, ahead]))
    store.redis.delete(keys.CLOCK)
    clock.jump(48 * HOUR_MS)
    assert open_after_sweep(worker) == 3
    (at,) = client.ask([Request("look", "s1")])
    used_ms = late[-1].time_ms - early[0].time_ms - (REPORT_MS + SLOW_MS)  # owed after any load
    assert at.remaining_ms == 30 * MINUTE_MS - used_ms


def beat_for_a_minute(worker, clock):
    for _ in range(60):
        clock.jump(1000)
        worker.handle(PING)
        worker.sweep()


def test_a_worker_compiles_the_designs_of_open_sessions_before_it_serves(store, client):
    (at,) = client.start("exam", [1])
    store.designs.publish(DESIGN.revised(cutscores=[1.0]))
    restarted = CommandHandler(store, SIGNER, background.BackgroundCompiler(store.designs).design)
    assert ask(in_process(restarted), "look", at) == at


def test_an_awaited_design_that_cannot_be_read_stops_no_other_clock(store, client, clock):
    designs = Store(store.redis).designs
    worker = CommandHandler(store, SIGNER, background.BackgroundCompiler(designs).design)
    store.designs.put(damaged := DESIGN.revised(name="damaged"))
    (lost,), (sound,) = client.start(damaged.digest, [1]), client.start("exam", [1])
    store.redis.hdel(keys.DESIGNS, damaged.digest)
    wait_until(lambda: not worker.handle([Request("look", lost.session)])[0].should_retry)
    beat_for_a_minute(worker, clock)
    assert ask(client, "look", sound).remaining_ms == 29 * MINUTE_MS


def test_a_full_store_records_no_beat_and_gives_that_time_back(real_store, monkeypatch):
    monkeypatch.setattr(service_clock, "FRESH_SECONDS", 0)
    real_store.designs.publish(DESIGN)
    client = in_process(worker := CommandHandler(real_store, SIGNER))
    (at,) = client.start("exam", [1])
    real_store.redis.hincrby(keys.CLOCK, "beat_ms", -OUTAGE_MS - 1)
    last_beat = real_store.clock.read("last heartbeat")
    with limited(real_store.redis, 1):
        worker.handle(PING)
    assert real_store.clock.read("last heartbeat") == last_beat
    client.answer([(at, 1)])
    assert of_type(real_store.events.load(at.session), "ClockCorrected")
