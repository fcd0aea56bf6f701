"""What one session gets back for its own waits, and when its time-out earns a category."""

import asyncio
import time
from threading import Event
from types import SimpleNamespace

import pytest

from cutscore.appeals.explanation import timeline
from cutscore.appeals.rescoring import Correction, rescore
from cutscore.audit.findings import Verdict
from cutscore.compiler import plan
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError
from cutscore_schemas.session.commands import AmendResult
from cutscore_workers.errors import NotFoundError
from cutscore_workers.live import background, doubts, requests, timekeeping, waiting
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.proctoring import intervene_in_all
from cutscore_workers.live.requests import Request
from cutscore_workers.opening import open_store
from cutscore_workers.retention import removal
from cutscore_workers.store import keys
from cutscore_workers.store.connection import StoreRefusal
from cutscore_workers.store.service_clock import WRITE_MS
from cutscore_workers.store.waits import RETURN_MS, SILENT_MS
from tests.designs import make_design
from tests.logs import SIGNER, TRUST, audit_log
from tests.servers import wait_until

LIMIT_MS = 60_000
TIME = {"limit_minutes": 1, "at_limit": "estimate", "min_answers": 5, "too_few": "fail"}
FIXED = {"method": "fixed", "max_items": 40}
DESIGN = make_design(time=TIME, stopping=FIXED)


class Api:
    """What an API process does about time, with no event loop."""

    def __init__(self, name, worker):
        self.name, self.worker, self.waits = name, worker, waiting.WaitRecorder()
        self.listening = worker.store.redis.pubsub()
        self.listening.subscribe(name)
        self.is_frozen = False
        self.beat()

    def beat(self):
        if not self.is_frozen:
            self.waits.tick()
            (reply,) = self.worker.handle([Request("ping", self.name, self.waits.report())])
            pong = reply.view
            self.waits.acknowledge(pong["echo"], pong["service_ms"], pong["recorded_ms"])

    def ask(self, request, before=lambda: None, after=lambda: None):
        visit = self.waits.begin(request.session, request.kind == requests.READ)
        before()
        (reply,) = self.worker.handle([request._replace(asked_ms=visit.since_ms)])
        after()
        self.waits.end(visit, "" if reply.view else reply.message)
        return reply.view

    def refuse(self, at):
        self.waits.end(self.waits.begin(at.session, False), "too many requests")


@pytest.fixture
def store(memory_store, clock, monkeypatch):
    monkeypatch.setattr(waiting, "_now_ms", lambda: clock.now_ms)
    memory_store.designs.publish(DESIGN)
    yield memory_store
    for log in memory_store.events.read(memory_store.catalog.sessions()):
        verdict = audit_log(log, memory_store.designs.get, TRUST).verdict
        assert verdict in (Verdict.OPEN, Verdict.VERIFIED)


@pytest.fixture
def service(store, clock):
    worker = CommandHandler(store, SIGNER)
    apis = [Api("a", worker), Api("b", worker)]

    def run(ms):
        """Beat and sweep four times a second, but in a long run only once until near its end."""
        seconds = max(ms // 1000 - 5, 0)
        for step_ms in [1000] * seconds + [250] * (ms // 250 - 4 * seconds):
            for _ in range(step_ms // 50):
                clock.jump(50)
                for api in (api for api in apis if not api.is_frozen):
                    api.waits.tick()
            for api in apis:
                api.beat()
            apis[0].worker.sweep()

    def left_ms(at):
        return client.ask([requests.read(at.session)])[0].remaining_ms

    def ending(at):
        return (found := replay(store.events.load(at.session)).outcome) and found[1:3]

    client = in_process(worker)
    at, other = client.start("exam", [1, 2])
    parts = {"api": apis[0], "second": apis[1], "client": client, "at": at, "other": other}
    return SimpleNamespace(run=run, left_ms=left_ms, ending=ending, **parts)


def answer(at, position=1):
    return requests.answer(at.session, position, at.item, 1)


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "charged_ms"),
    [(500, 250, 750), (500, 500, 0), (2500, 0, 0), (0, 2500, 0), (1500, 1500, 0)],
)
def test_a_wait_of_over_a_second_is_given_back_whole_and_once(
    service, before_ms, after_ms, charged_ms
):
    service.run(4000)
    service.api.ask(
        answer(service.at), lambda: service.run(before_ms), lambda: service.run(after_ms)
    )
    service.run(2000)
    assert service.left_ms(service.at) == LIMIT_MS - 6000 - charged_ms
    assert service.left_ms(service.other) == LIMIT_MS - 6000 - before_ms - after_ms


def test_a_stall_straight_after_an_outage_is_given_back_to_whoever_waited_through_both(
    service, clock
):
    service.run(4000)
    for _ in range(24):  # in which the API runs, and no heartbeat gets through
        clock.jump(250)
        service.api.waits.tick()
    service.api.ask(answer(service.at), after=lambda: clock.jump(1500))
    service.run(1000)
    assert service.left_ms(service.other) == LIMIT_MS - 6500
    assert 1500 <= service.left_ms(service.at) - service.left_ms(service.other) <= 1750


def test_a_wait_is_not_reported_again_and_again_while_service_time_stands_still(service, clock):
    service.api.refuse(service.at)
    clock.jump(3000)
    service.api.beat()
    assert not service.api.waits.has_news


def test_an_answer_that_came_in_time_is_taken_however_late_it_is_decided(service):
    service.run(LIMIT_MS - 250)
    view = service.api.ask(answer(service.at), before=lambda: service.run(3000))
    assert (view["position"], view["remaining_ms"]) == (2, 250)
    service.run(1000)
    assert service.ending(service.other) == ("fail", "time-limit")


@pytest.mark.parametrize("is_read", [True, False])
def test_a_quick_request_that_spans_the_limit_is_served_and_wins_no_time(service, clock, is_read):
    service.api.ask(first := answer(service.at))
    service.run(LIMIT_MS - 250)
    asked = requests.read(service.at.session) if is_read else first
    assert service.api.ask(asked, before=lambda: clock.jump(500))["outcome"] is None
    service.run(250)  # which it would still have had, were its wait given back
    assert service.ending(service.at) == ("fail", "time-limit")


def test_a_body_that_is_sent_slowly_wins_no_time_and_holds_up_no_time_out(service):
    service.run(LIMIT_MS - 1000)
    with service.api.waits.uploading(service.api.waits.begin(service.at.session, False)):
        service.run(2000)
        assert service.ending(service.at) == ("fail", "time-limit")


def test_a_slow_request_that_came_after_the_limit_does_not_dodge_its_category(service):
    service.run(LIMIT_MS - 250)
    service.api.waits.begin(service.other.session, False)  # which holds up every time-out
    service.run(500)
    service.api.ask(requests.read(service.at.session), before=lambda: service.run(3500))
    assert service.ending(service.at) == ("fail", "time-limit")


def test_refusals_stop_one_clock_until_any_process_serves_it(store, service):
    service.run(LIMIT_MS - 2000)
    for _ in range(40):
        service.api.refuse(service.at)
        service.run(1000)
    assert store.waits.trouble(0).sessions == {"too many requests": 1}
    assert service.second.ask(answer(service.at))["remaining_ms"] == 2000
    service.run(1000)
    assert service.left_ms(service.at) == 1000 and not store.redis.exists(keys.WAITS)
    said = [moment.what for moment in timeline(store.events.load(service.at.session))]
    assert said == ["40 s of waiting for the service was given back."]


def test_whoever_is_refused_and_never_returns_times_out_with_no_category(service):
    service.api.refuse(service.at)
    service.run(RETURN_MS + LIMIT_MS - 1000)
    assert service.ending(service.at) is None
    service.run(3000)
    assert service.ending(service.at) == (None, "time-limit")


def test_a_wait_that_spans_an_outage_is_not_given_back_twice(service, clock):
    service.run(4000)

    def outage_and_a_slow_recovery():
        clock.jump(20_000)
        service.run(1750)

    service.api.ask(answer(service.at), outage_and_a_slow_recovery)
    service.run(500)  # which is owed too, since the platform has given up and must ask again
    service.api.ask(answer(service.at))
    service.run(1000)
    assert service.left_ms(service.at) == LIMIT_MS - 5000


def test_a_refusal_in_an_outage_gives_back_nothing_from_before_the_last_answer(service, clock):
    service.run(4000)
    clock.jump(200)  # in which no heartbeat is written
    (at,) = service.client.answer([(service.at, 1)])
    clock.jump(20_000)
    service.api.refuse(at)
    service.run(1250)
    assert service.api.ask(answer(at, 2))["remaining_ms"] == at.remaining_ms


def test_a_quick_restart_of_the_api_is_given_back_since_none_can_say_who_waited(service, clock):
    clock.jump(1400)
    Api("restarted", service.api.worker)
    assert service.left_ms(service.at) == LIMIT_MS


def test_a_frozen_process_gives_back_what_it_held_once_it_runs_again(store, service):
    service.run(4000)
    service.second.is_frozen = True
    service.run(10_000)
    assert store.waits.trouble(store.clock.heartbeats().service_ms).silent_reporters == 1
    service.api.ask(answer(service.at))  # the platform has given up, and tried the other
    service.second.is_frozen = False
    service.second.ask(answer(service.at))
    service.run(500)  # which is owed too, since nobody heard that reply
    service.api.ask(requests.read(service.at.session))
    service.run(1000)
    assert service.left_ms(service.at) == LIMIT_MS - 5000
    assert service.left_ms(service.other) == LIMIT_MS - 15_500


def test_what_a_killed_process_may_have_held_is_given_back_once(service):
    service.run(4000)
    service.second.is_frozen = True  # with a request in hand, whose it is nobody will learn
    service.run(2500)
    service.second.listening.unsubscribe()
    service.run(3000)
    assert LIMIT_MS - 7000 <= (left_ms := service.left_ms(service.at)) <= LIMIT_MS - 5750
    service.api.ask(answer(service.at))
    service.run(1000)
    assert service.left_ms(service.at) == service.left_ms(service.other) == left_ms - 1000


def test_a_process_that_is_missed_only_after_long_does_not_give_all_that_time_back(
    service, monkeypatch
):
    monkeypatch.setattr(timekeeping, "RETURN_MS", 2000)
    service.second.is_frozen, at = True, service.at
    for _ in range(10):
        service.run(1000)
        (at,) = service.client.answer([(at, 1)])
    service.second.listening.unsubscribe()
    service.run(1000)
    assert LIMIT_MS - 11_000 < service.left_ms(at) <= LIMIT_MS - 7000


def test_the_sweep_waits_for_a_frozen_process_that_may_hold_an_answer(service):
    service.run(LIMIT_MS - 1000)
    service.second.is_frozen = True
    service.run(3 * SILENT_MS)
    service.second.is_frozen = False
    assert service.second.ask(answer(service.at))["position"] == 2


def test_a_retry_elsewhere_does_not_time_out_whom_a_frozen_process_has_kept_waiting(service):
    service.run(LIMIT_MS - 3000)
    service.second.is_frozen = True
    service.run(2 * SILENT_MS)
    assert service.api.ask(answer(service.at)) is None and not service.ending(service.at)
    service.second.is_frozen = False
    assert service.second.ask(answer(service.at))["position"] == 2


def test_no_time_out_earns_a_category_while_a_process_is_frozen(service, monkeypatch):
    monkeypatch.setattr("cutscore_workers.store.waits.LOST_MS", LIMIT_MS)
    service.second.is_frozen = True
    service.run(2 * SILENT_MS)
    service.api.ask(answer(service.at))
    service.run(LIMIT_MS)
    service.api.ask(requests.read(service.at.session))
    assert service.ending(service.at) == (None, "time-limit")


@pytest.mark.parametrize("stop", ["pause", "break", "break, then an answer"])
def test_a_freeze_gives_back_nothing_for_a_pause_or_a_break(store, service, stop):
    breaks = [{"after_items": 1, "minutes": 0.05}]
    design = make_design(time=TIME | {"breaks": breaks}, stopping=FIXED)
    store.designs.publish(design)
    (at,) = service.client.answer((at, 1) for at in service.client.start(design.digest, [3]))
    service.run(2000)
    held, service.second.is_frozen = service.second.waits.begin(at.session, True), True
    service.run(500)
    if stop == "pause":
        service.client.ask([requests.proctor("pause", "pat", "1", session=at.session)])
        service.run(3000)
        service.client.ask([requests.proctor("resume", "pat", "2", session=at.session)])
    else:
        service.client.ask([Request("break", at.session)])
        service.run(3000)
    if stop == "break, then an answer":
        service.client.answer([(at, 1)])
    service.run(500)
    service.second.waits.end(held)
    service.second.is_frozen = False
    service.run(1000)
    assert service.left_ms(at) == LIMIT_MS - 3000


def test_a_repeat_of_a_command_to_a_design_reaches_no_session_that_opened_since(store, service):
    async def ask(request):
        return service.api.worker.handle([request])[0].result()

    def to_all(kind, key):
        return asyncio.run(intervene_in_all(store, ask, requests.proctor(kind, "pat", key), "exam"))

    assert to_all("pause", "1").paused == to_all("resume", "2").sessions == 2
    (later,) = service.client.start("exam", [3])
    assert to_all("pause", "3").paused == 3
    to_all("resume", "2")
    assert service.client.ask([requests.read(later.session)])[0].paused
    assert to_all("resume", "4").paused == 0


def test_a_session_that_we_interrupted_stays_out_of_an_archive_for_a_time(store, service, clock):
    def archivable():
        return set(removal._of_ended_sittings(store, store.catalog.sessions(), lambda _: None))

    service.run(1000)
    store.waits.note_interruption()
    service.run(1000)
    service.api.ask(answer(service.other))
    service.run(LIMIT_MS)
    assert service.ending(service.at) == (None, "time-limit")
    assert archivable() == {service.other.session}
    going_on = requests.proctor("continue", "pat", "k", minutes=0.05, session=service.at.session)
    (again,) = service.client.ask([going_on])
    service.run(5000)
    assert service.ending(again) == (None, "time-limit")
    assert archivable() == {service.other.session}
    clock.jump((removal.CONTINUABLE_DAYS + 1) * 86_400_000)
    assert archivable() == {service.other.session, service.at.session, again.session}


def test_no_time_out_earns_a_category_around_a_restore_whatever_is_answered(
    store, service, monkeypatch
):
    monkeypatch.setattr(doubts, "LATE_START_MS", 5000)
    store.clock.note_restore()
    service.run(4000)
    (maybe_a_repeat,) = service.client.start(DESIGN.name, [7])
    service.run(2000)
    (later,) = service.client.start(DESIGN.name, [8])
    service.client.answer((at, 1) for at in (service.at, maybe_a_repeat, later))
    service.run(LIMIT_MS + 2000)
    assert service.ending(service.at) == service.ending(maybe_a_repeat) == (None, "time-limit")
    assert service.ending(later) == ("fail", "time-limit")


def load_from_disk(store, service, clock):
    """Do as a restart of the store does, which one in memory cannot."""
    clock.jump(3000)
    now_ms = store.clock.read("heartbeat").service_ms
    store.redis.hset(keys.CLOCK, mapping={"loaded_ms": now_ms, "booted_ms": now_ms})
    service.run(1000)


def answer_twice(service, at):
    for _ in range(2):
        (at,) = service.client.answer([(at, 1)])
        service.run(1000)


def test_after_a_start_from_disk_only_a_sitting_that_goes_straight_on_earns_a_category(
    store, service, clock
):
    (stray,) = service.client.start(DESIGN.name, [7])
    load_from_disk(store, service, clock)
    service.api.ask(requests.read(service.other.session))
    service.api.ask(answer(stray))
    service.run(1000)
    for at in (service.at, service.other):
        answer_twice(service, at)
    clock.jump(3000)  # an ordinary outage, which neither clears a doubt nor raises one
    service.run(1000)
    service.api.ask(requests.read(service.at.session))
    for at in (service.at, service.other):
        answer_twice(service, service.client.ask([requests.read(at.session)])[0])
    service.run(LIMIT_MS + 2000)
    assert service.ending(service.at) == ("fail", "time-limit")
    assert service.ending(service.other) == service.ending(stray) == (None, "time-limit")


def test_a_continuation_gets_back_the_refusals_that_kept_its_platform_from_finding_it(service):
    service.client.ask([Request("close", service.at.session)])
    for n in range(6):
        service.api.refuse(service.at)
        service.run(1000)
        if n == 1:
            asked = requests.proctor("continue", "pat", "k", session=service.at.session)
            (continued,) = service.client.ask([asked])
    service.api.ask(requests.read(continued.session))
    service.run(1000)
    assert service.left_ms(continued) == LIMIT_MS - 1000


def test_a_continuation_keeps_the_doubts_of_its_sitting_and_raises_none(store, service, clock):
    service.client.ask([Request("close", service.at.session)])
    load_from_disk(store, service, clock)
    service.client.ask([Request("close", service.other.session)])  # which that may have put back
    sound, doubtful = service.client.ask(
        requests.proctor("continue", "pat", "k", session=at.session)
        for at in (service.at, service.other)
    )
    for at in (sound, doubtful):
        service.run(1000)
        answer_twice(service, at)
    service.run(LIMIT_MS + 2000)
    assert service.ending(sound) == ("fail", "time-limit")
    assert service.ending(doubtful) == (None, "time-limit")


def test_no_outage_before_a_result_that_was_set_aside_leaves_a_doubt(store, service, clock):
    load_from_disk(store, service, clock)
    (at,) = service.client.ask([requests.read(service.at.session)])
    while at.item:
        service.run(250)
        (at,) = service.client.answer([(at, 0)])
    events = store.events.load(at.session)
    now = store.clock.read("heartbeat")
    assert doubts.is_in_doubt(replay(events), now)
    asked = {"by": "ann", "note": "a power cut", "time_ms": now.time_ms}
    events += decide(DESIGN, replay(events), AmendResult(set_aside=True, void_from=9, **asked))
    events = continued_log(DESIGN, events, downtime_ms=now.downtime_ms, **asked)
    assert not doubts.is_in_doubt(replay(events), now)


@pytest.mark.parametrize("is_after_an_outage", [False, True])
def test_an_answer_that_is_ahead_of_its_log_shows_a_restore(service, clock, is_after_an_outage):
    clock.jump(3000 * is_after_an_outage)
    service.run(1000)
    with pytest.raises(ConflictError, match="awaits"):
        service.client.ask([answer(service.at, position=3)])
    answer_twice(service, service.at)
    service.run(LIMIT_MS + 2000)
    assert service.ending(service.at) == (None if is_after_an_outage else "fail", "time-limit")


def test_a_start_soon_after_a_start_from_disk_may_repeat_one_that_was_lost(
    store, service, clock, monkeypatch
):
    monkeypatch.setattr(doubts, "LATE_START_MS", 8000)
    load_from_disk(store, service, clock)
    with pytest.raises(NotFoundError):
        service.client.ask([requests.read("lost")])
    service.run(2000)
    lost, stray, new = service.client.ask(
        requests.start(DESIGN.name, session=name) for name in ("lost", "stray", "new")
    )
    answer_twice(service, lost)
    answer_twice(service, new)
    service.run(2000)
    (absent,) = service.client.start(DESIGN.name, [9])
    service.run(LIMIT_MS + 2000)
    assert service.ending(lost) == service.ending(stray) == (None, "time-limit")
    assert service.ending(new) == service.ending(absent) == ("fail", "time-limit")


def test_a_copy_from_before_the_first_session_is_shown_by_a_404(store, service):
    store.redis.hset(keys.CLOCK, "booted_ms", store.clock.read("heartbeat").service_ms)
    with pytest.raises(NotFoundError):
        service.client.ask([requests.read("lost")])
    (lost,) = service.client.ask([requests.start(DESIGN.name, session="lost")])
    service.run(1000)
    answer_twice(service, lost)
    service.run(LIMIT_MS + 2000)
    assert service.ending(lost) == (None, "time-limit")


def test_a_real_store_knows_that_it_was_loaded_from_disk_once_it_has_had_a_session(tmp_path):
    def loaded_ms():
        time.sleep(WRITE_MS / 1000)
        return opened.clock.read("heartbeat").ledger.loaded_ms

    with open_store(tmp_path, None, create=True, writes=True) as opened:
        opened.designs.publish(DESIGN)
        opened.clock.read("heartbeat")
        assert loaded_ms() < 0
        in_process(CommandHandler(opened, SIGNER)).start(DESIGN.name, [1])
        assert loaded_ms() < 0
    with open_store(tmp_path, None, writes=True) as opened:
        assert loaded_ms() == loaded_ms() > 0


@pytest.mark.parametrize("fault", ["outage", "stall", "worker restart", "API exit"])
def test_a_time_out_earns_a_category_only_if_an_answer_followed_the_last_fault(
    store, service, clock, fault
):
    (at,) = service.client.answer([(service.at, 1)])
    service.run(1000)
    if fault in ("outage", "stall"):
        clock.jump(3_600_000 if fault == "outage" else 1500)
    elif fault == "worker restart":
        store.waits.note_interruption()
    else:
        service.second.is_frozen = True
        service.second.listening.unsubscribe()
    service.run(3000)
    service.api.ask(requests.read(at.session))
    service.api.ask(answer(service.other))
    service.run(LIMIT_MS + 2000)
    assert service.ending(service.other) == ("fail", "time-limit")
    assert service.ending(at) == (None, "time-limit")

    state = replay(store.events.load(at.session))
    assert rescore(DESIGN, state, Correction(cutscores=(1.0,))).outcome.label is None
    going_on = requests.proctor("continue", "pat", "k", minutes=1, session=at.session)
    assert service.client.ask([going_on])[0].item == at.item


def turned_away_for_two_minutes(service, at):
    for _ in range(12):
        assert service.api.ask(answer(at)) is None
        service.run(10_000)
    assert service.ending(service.other) and not service.ending(at)


def test_only_its_own_clock_stops_while_a_session_waits_for_its_design(store, service, monkeypatch):
    compiler, may_finish = background.BackgroundCompiler(store.designs), Event()
    service.api.worker = CommandHandler(store, SIGNER, compiler.design)
    monkeypatch.setattr(background, "plan_for", lambda _: may_finish.wait(60))
    store.designs.put(section := make_design(time={"limit_minutes": 0.5}))
    (at,) = service.client.start(section.digest, [1])
    turned_away_for_two_minutes(service, at)
    may_finish.set()
    assert wait_until(lambda: service.api.ask(answer(at)))["remaining_ms"] == 30_000


def test_only_its_own_clock_stops_while_a_session_waits_for_a_later_release(
    store, service, upgrade, monkeypatch
):
    upgrade()
    (at,) = service.client.start("exam", [1])
    monkeypatch.delitem(plan.REVISIONS, 2)
    turned_away_for_two_minutes(service, at)
    (cause,) = store.waits.trouble(0).sessions
    assert "a later release" in cause
    upgrade()
    assert service.api.ask(answer(at))["remaining_ms"] == LIMIT_MS


def test_no_time_is_lost_while_the_store_has_room_for_heartbeats_but_not_answers(
    store, service, monkeypatch
):
    def refuse(appends):
        if appends:
            raise StoreRefusal("OOM command not allowed when used memory > 'maxmemory'")
        return []

    with monkeypatch.context() as patch:
        patch.setattr(store.events, "append", refuse)
        for _ in range(10):
            assert service.api.ask(answer(service.at)) is None
            service.run(1000)
    assert service.api.ask(answer(service.at))["remaining_ms"] == LIMIT_MS
    service.run(5000)
    assert service.left_ms(service.at) == LIMIT_MS - 5000


def test_the_ledger_keeps_nothing_of_a_session_that_is_not_open(store, service):
    service.api.refuse(service.at)
    service.api.refuse(SimpleNamespace(session="unknown"))
    service.run(250)
    assert store.redis.zcard(keys.WAITS) == 1
    service.client.ask([Request("close", service.at.session)])
    service.run(250)
    assert not store.redis.exists(keys.WAITS)


def test_a_deleted_session_leaves_the_ledger_at_once(store, service):
    for at in (service.at, service.other):
        service.api.refuse(at)
    service.run(250)
    store.removals.delete([service.at.session])
    (line,) = store.redis.zrange(keys.WAITS, 0, -1)
    assert line.decode().startswith(service.other.session)


@pytest.mark.parametrize("scope", ["session", "design"])
def test_either_resumption_ends_a_pause_of_0_2_0(store, service, scope):
    session = service.at.session
    service.client.ask([Request("pause", session, {"by": "pat", "scope": "any"})])
    assert b"scope" not in store.redis.lindex(keys.LOG + session, -1)  # as that release wrote it
    service.run(1000)
    assert not service.client.ask([Request("resume", session, {"by": "pat", "scope": scope})])[
        0
    ].paused
    paused, resumed = (moment.what for moment in timeline(store.events.load(session)))
    assert paused == "Paused by pat." and resumed.endswith("after a pause of 1 s.")


@pytest.mark.parametrize(("first", "second"), [("session", "design"), ("design", "session")])
def test_a_resumption_ends_only_the_pause_of_its_own_scope(service, first, second):
    def tell(kind, scope):
        asked = Request(kind, service.at.session, {"by": "pat", "scope": scope})
        service.run(1000)
        return service.client.ask([asked])[0]

    tell("pause", first)
    assert tell("resume", second).paused and tell("pause", second).paused
    assert tell("resume", second).paused
    resumed = tell("resume", first)
    assert (resumed.paused, resumed.remaining_ms) == (False, LIMIT_MS - 1000)
