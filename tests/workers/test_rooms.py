"""Rooms, corrections of added time, and the console's forms, on a store whose time a test sets."""

import asyncio
import re
from html import unescape
from types import SimpleNamespace

import httpx
import pytest

from cutscore.appeals.explanation import timeline
from cutscore.audit.seals import Trust
from cutscore.wording import parse_timestamp
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.console.app import create_console
from cutscore_workers.errors import NotFoundError, NotYetError, UnavailableError
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.proctoring import intervene_in_all
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.sources import Credentials, StoreSource
from cutscore_workers.store import keys
from cutscore_workers.store.index import Search
from tests.designs import make_design
from tests.logs import SIGNER, audit_log

MINUTE, HALL = 60_000, 'Hall "B"/é <i>&?'
TIMED = {"stopping": {"method": "fixed", "max_items": 3}, "time": {"limit_minutes": 30}}
DESIGNS = [make_design(name=name, **TIMED) for name in ("law", "tax")]


class Centre:
    """A worker, a platform and a proctor. `on_the_way` is run before each request is served."""

    def __init__(self, store):
        self.store, self.worker = store, CommandHandler(store, SIGNER)
        self.client, self.on_the_way, self._keys = in_process(self.worker), lambda: None, 0
        for design in DESIGNS:
            store.designs.publish(design)

    async def ask(self, request):
        self.on_the_way()
        return self.worker.handle([request])[0].result()

    def start(self, room=HALL, design="law", **settings):
        return self.client.ask([requests.start(design, room=room, **settings)])[0]

    def look(self, at):
        return self.client.ask([requests.read(at.session)])[0]

    def to_one(self, kind, at, minutes=0, **settings):
        asked = requests.proctor(kind, "pat", self._key(), None, minutes, at.session, **settings)
        return self.client.ask([asked])[0]

    def to_room(self, kind, minutes=0, room=HALL, design=None, key=None):
        asked = requests.proctor(kind, "pat", key or self._key(), None, minutes)
        return asyncio.run(intervene_in_all(self.store, self.ask, asked, design, room))

    def listed(self, **filters):
        return set(self.store.catalog.sessions(Search(**filters)))

    def _key(self):
        self._keys += 1
        return str(self._keys)


@pytest.fixture
def centre(memory_store, clock):
    yield Centre(memory_store)
    trust = Trust(frozenset([SIGNER.public_key]))
    for log in memory_store.events.read(memory_store.catalog.sessions()):
        assert (found := audit_log(log, memory_store.designs.get, trust)).verdict.is_sound, found


def fail():
    raise UnavailableError("no live worker answered in time")


def test_a_room_stops_as_of_one_instant_however_slowly_the_pause_arrives(centre, clock):
    inside = [centre.start(design=name) for name in ("law", "tax", "law")]
    outside = [centre.start("Hall A"), centre.start(None)]
    clock(29.9)  # so the last of them is out of time by then
    centre.on_the_way = lambda: clock.serve(4000)
    assert centre.to_room("pause", key="alarm").paused == 3
    clock(29.99 + 10)
    assert {centre.look(at).remaining_ms for at in inside} == {6000}
    assert all(centre.look(at).outcome for at in outside)
    centre.on_the_way = lambda: None
    centre.to_room("resume")
    clock.serve(1000)
    assert centre.to_room("pause", key="alarm").paused == 0  # a late repeat gives no time
    assert {centre.look(at).remaining_ms for at in inside} == {5000}
    assert not centre.start().paused


def test_a_stop_that_fails_and_is_sent_again_counts_from_the_first_attempt(centre, clock):
    at, centre.on_the_way = centre.start(), fail
    clock(29)
    with pytest.raises(UnavailableError):
        centre.to_room("pause", key="alarm")
    clock(31)
    centre.worker.sweep()
    with pytest.raises(NotYetError, match="its room was stopped"):
        centre.look(at)
    centre.on_the_way = lambda: None
    centre.to_room("pause", key="alarm")
    assert centre.look(at).remaining_ms == MINUTE
    centre.to_one("resume", at, scope="room")  # and no longer held, though the room is stopped
    clock(33)
    assert centre.look(at).outcome


def test_a_stop_that_fails_does_not_hold_up_the_closing_of_a_session_left_paused(centre, clock):
    centre.to_one("pause", at := centre.start())
    clock(24 * 60 - 1)
    centre.on_the_way = fail
    with pytest.raises(UnavailableError):
        centre.to_room("pause")
    clock(24 * 60 + 1)
    assert centre.look(at).outcome.reason == "closed"


def test_someone_on_a_break_is_counted_as_paused_with_the_room(centre):
    time = {"limit_minutes": 30, "breaks": [{"after_items": 1, "minutes": 5}]}
    centre.store.designs.publish(make_design(name="long", **TIMED | {"time": time}))
    (at,) = centre.client.answer([(centre.start(design="long"), 1)])
    centre.client.ask([requests.Request("break", at.session)])
    assert [centre.to_room(kind).paused for kind in ("pause", "resume")] == [1, 0]


def test_a_restart_ends_only_the_rooms_own_pause(centre):
    single, law, tax, other = (centre.start(design=name) for name in ("law", "law", "tax", "law"))
    centre.to_one("pause", single)
    centre.to_room("pause", room=None, design="tax")
    centre.to_room("pause")
    assert centre.to_one("resume", other).paused
    assert centre.to_room("resume").paused == 2
    assert centre.listed(status="paused") == {single.session, tax.session}
    assert centre.to_room("pause", design="law").sessions == 3 and centre.look(law).paused
    assert not centre.start(design="tax").paused


def test_whoever_begins_in_a_stopped_room_begins_paused(centre, clock):
    left, moved = centre.client.ask(requests.Request("close", centre.start().session) for _ in "ab")
    centre.to_room("pause")
    late, continued = centre.start(session="late"), centre.to_one("continue", left)
    assert late.paused and continued.paused and centre.start(session="late") == late
    with pytest.raises(ConflictError, match="other settings"):
        centre.start("Hall A", session="late")
    moved = centre.to_one("continue", moved, room="Hall A")
    assert not moved.paused and centre.listed(room="Hall A") == {moved.session}
    clock(5)
    assert centre.to_room("resume").sessions == 2
    assert not centre.look(late).paused and centre.look(late).remaining_ms == 30 * MINUTE


@pytest.mark.parametrize(("before", "meanwhile"), [("resume", "pause"), ("pause", "resume")])
def test_a_start_that_crosses_a_command_to_its_room_is_not_missed(
    centre, monkeypatch, before, meanwhile
):
    def crossed(appends):
        monkeypatch.setattr(centre.store.events, "append", append)
        centre.to_room(meanwhile)
        return append(appends)

    centre.start()
    centre.to_room(before)
    append = centre.store.events.append
    monkeypatch.setattr(centre.store.events, "append", crossed)
    assert centre.start().paused == (meanwhile == "pause")


def test_a_room_stays_stopped_until_it_is_resumed_though_everyone_has_left(centre, clock, proctor):
    left = centre.start()
    centre.to_room("pause")
    clock(3 * 24 * 60)
    assert centre.look(left).outcome and centre.store.redis.ttl(keys.stopped(HALL)) == -1
    assert centre.start().paused and f"{HALL} Stopped 1" in proctor.open("/rooms")
    assert centre.to_room("resume").paused == 0 and not centre.start().paused


def test_a_mistyped_or_illegible_room_is_refused(centre):
    centre.start()
    with pytest.raises(NotFoundError, match="no session has been started in the room"):
        centre.to_room("pause", room=HALL.lower())
    for room in ("", " ", "a\0", "a\u200bb", "a" * 101):
        with pytest.raises(CutscoreError, match="room"):
            centre.start(room)


def test_names_that_look_the_same_are_one_room(centre):
    spellings = "Salle é", "Salle e\u0301", " Salle\u3000é\n"
    assert {centre.start(room).session for room in spellings} == centre.listed(room="Salle é")
    assert centre.start("می\u200cخواهم").item


def test_only_a_command_to_the_whole_room_holds_latecomers_or_lets_them_go(centre):
    centre.start(), centre.start(design="tax")
    centre.to_room("pause")
    assert centre.to_room("resume", design="tax").sessions == 1 and centre.start().paused


def test_the_indexes_are_rebuilt_from_the_logs_and_an_erasure_leaves_nothing(centre):
    def indexes():
        found = {*redis.scan_iter(keys.INDEX + "*")} - {keys.LISTINGS.encode(), keys.FEED.encode()}
        return {key: redis.zrange(key, 0, -1) for key in found if redis.type(key) == b"zset"}

    redis, (paused, closed, _) = centre.store.redis, (centre.start() for _ in range(3))
    centre.to_room("pause")
    centre.client.ask([requests.Request("close", closed.session)])
    assert centre.listed(status="no-result") == {closed.session}
    assert [count for _, count in centre.store.index.rooms_in_use()] == [2]
    redis.delete(*(before := indexes()))
    reindex(centre.store)
    assert indexes() == before
    centre.store.removals.delete([paused.session])
    assert paused.session not in repr(indexes())


def test_only_time_that_a_proctor_added_can_be_taken_back(centre, clock):
    at = centre.start(extra_minutes=10, time_factor=2)
    clock.jump(5 * MINUTE)  # an outage
    centre.to_one("extend", at, 100)
    with pytest.raises(CutscoreError, match="only 1 h 40 min"):
        centre.to_one("extend", at, -101)
    assert centre.to_one("extend", at, -90).remaining_ms == 80 * MINUTE
    clock.serve(75 * MINUTE)
    with pytest.raises(CutscoreError, match="would end the session, which has 5 min left"):
        centre.to_one("extend", at, -10)
    assert "pat took back 1 h 30 min" in str([*timeline(centre.store.events.load(at.session))])


@pytest.mark.parametrize("whom", [{}, {"room": None, "design": "law"}])
def test_a_room_or_a_design_takes_back_only_what_it_was_given(centre, whom):
    early = centre.start()
    centre.to_room("extend", 10, **whom)
    centre.to_one("extend", late := centre.start(), 10)
    assert [*centre.to_room("extend", -10, **whom).causes] == [late.session]
    assert [centre.look(at).remaining_ms for at in (early, late)] == [30 * MINUTE, 40 * MINUTE]


class Browser:
    """Opens the console's pages, and sends the last form on one."""

    def __init__(self, centre, name="pat", scope="proctor"):
        async def from_source(read, *given):
            return read(StoreSource(store, Credentials(None, [SIGNER.public_key])), *given)

        store = centre.store
        self.token = store.tokens.create(name, [scope])
        app = create_console(SimpleNamespace(store=store, ask=centre.ask, from_source=from_source))
        self._http = httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://console.test",
            follow_redirects=True,
        )
        self.sign_in()

    def sign_in(self, **zone):
        asyncio.run(self._http.post("/sign-in?next=rooms", data={"token": self.token, **zone}))

    def open(self, page, **query):
        self.reply = asyncio.run(self._http.get(page, params=query))
        return self.words

    def send(self, **typed):
        form = self.reply.text.rpartition("<form")[2]
        boxes = re.findall(r'<input (?:type="hidden" )?name="([^"]+)"[^>]* value="([^"]*)"', form)
        fields = {unescape(name): unescape(value) for name, value in boxes}
        self.reply = asyncio.run(self._http.post("/proctor", data=fields | typed))
        return self.words

    def ticks(self, *sessions):
        boxes = dict(re.findall(r'name="(tick:\w+)" value="(\w+)"', self.reply.text))
        return {(name := f"tick:{at.session}"): boxes[name] for at in sessions}

    @property
    def words(self):
        main = self.reply.text.partition("<main>")[2].partition("</main>")[0]
        main = re.sub('<wbr/>|<p id="ticks".*', "", main)  # not in view
        return " ".join(unescape(re.sub("<[^>]*>", " ", main)).split()).replace(" :", ":")


@pytest.fixture
def proctor(centre):
    return Browser(centre)


def notes(centre, at):
    return [e.note for e in centre.store.events.load(at.session) if hasattr(e, "by")]


def test_a_rooms_page_says_how_everyone_stands_and_forgets_last_week(centre, clock, proctor):
    centre.client.ask([requests.Request("close", centre.start(reference="last week").session)])
    clock(7 * 24 * 60)
    ann, bo, cy, _, eve = (centre.start(reference=n) for n in ("ann", "bo", "cy", "di", "eve"))
    centre.start("Hall A", reference="elsewhere")
    proctor.open("/room", name=HALL)
    clock.serve(6 * MINUTE)
    centre.client.answer([(ann, 1)])
    centre.to_one("pause", bo)
    while cy.item:
        (cy,) = centre.client.answer([(cy, 1)])
    centre.client.ask([requests.Request("close", eve.session)])
    assert proctor.open("/room", name=HALL).endswith(
        "Time left ann Working 24 min bo Paused: singly 24 min cy Finished – di Out of touch: no "
        "answer for 6 min 24 min eve No result: closed early –"
    )
    assert f"{HALL} Not stopped 3 Hall A Not stopped 1" in proctor.open("/rooms")
    assert "No session has been started in the room" in proctor.open("/room", name="Hall")


def test_those_ticked_are_acted_on_alone_and_a_single_pause_outlasts_the_rooms(
    centre, clock, proctor
):
    centre.on_the_way = lambda: clock.serve(1)
    ann, bo, cy = (centre.start(reference=name) for name in ("desk 2", "Desk 10", "desk 9"))
    proctor.open("/room", name=HALL)
    proctor.send(command="pause ticked", **proctor.ticks(ann))
    assert "The room is stopped" in proctor.send(command="pause")
    said = proctor.send(command="resume ticked", **proctor.ticks(ann, bo))
    assert "Partly stopped: 1 clock running" in said
    assert re.search(r"Resumed with the room by pat at [^(]+\(desk 2, Desk 10\) Paused with", said)
    assert re.search("desk 2 Paused: singly .* desk 9 Paused: with the room .* Desk 10 Work", said)
    proctor.send(command="extend ticked", minutes="5", **proctor.ticks(cy))
    assert "The room is running" in proctor.send(command="resume")
    assert centre.listed(status="paused") == {ann.session}
    proctor.send(command="resume ticked", **proctor.ticks(ann))
    assert not centre.listed(status="paused")
    assert [centre.look(at).remaining_ms / MINUTE for at in (ann, bo, cy)] == pytest.approx(
        [30, 30, 35], abs=0.001
    )
    assert "Nobody is ticked" in proctor.send(command="pause ticked")


def test_an_action_survives_a_lapsed_sign_in_a_wrong_token_and_an_outage(centre, proctor):
    at, redis = centre.start(reference="ann"), centre.store.redis
    proctor.open("/session", id=at.session)
    (sign_in,) = redis.scan_iter(keys.SIGN_IN + "*")
    assert redis.ttl(sign_in) > 10 * 3600
    redis.delete(sign_in)
    assert "Not done yet: Pause ann" in proctor.send(command="pause", note="ill")
    assert "not valid" in proctor.send(token="wrong") and "wrong" not in proctor.reply.text
    centre.on_the_way = fail
    assert "Not confirmed: Pause" in proctor.send(token=proctor.token)
    assert proctor.token not in proctor.reply.text
    centre.on_the_way = lambda: None
    assert "Status Paused" in proctor.send() and notes(centre, at) == ["ill"]


def test_a_form_from_an_earlier_sign_in_is_shown_again_and_not_carried_out(centre, proctor):
    proctor.open("/session", id=(at := centre.start()).session)
    proctor.sign_in()
    assert "Not done: Pause" in proctor.send(command="pause") and not centre.look(at).paused
    assert "Status Paused" in proctor.send()


def test_many_minutes_must_be_confirmed_and_a_slip_can_be_taken_back(centre, proctor):
    at = centre.start()
    proctor.open("/room", name=HALL)
    assert "That adds 1,666 h 40 min" in proctor.send(command="extend", minutes="100000")
    assert "That adds 16 h 40 min" in proctor.send(minutes="1000", confirmed="100000")
    assert centre.look(at).remaining_ms == 30 * MINUTE
    assert "Extended with the room (+16 h 40 min) by pat" in proctor.send(confirmed="1000")
    centre.start(reference="latecomer")
    assert "That takes back 16 h 30 min" in proctor.send(command="take-back", minutes="990")
    assert "latecomer: it has no time that was added with its room" in proctor.send(confirmed="990")
    assert "Time taken back with the room (−16 h 30 min)" in proctor.open("/session", id=at.session)
    for minutes in ("", "0", "nan", "-5", "five", "1e9"):
        assert "Give the number of minutes" in proctor.send(command="extend", minutes=minutes)
    assert centre.look(at).remaining_ms == 40 * MINUTE


def test_a_page_has_one_note_which_is_kept_though_the_session_was_paused(centre, proctor):
    at = centre.start()
    assert proctor.open("/session", id=at.session).count("Note") == 1
    centre.to_one("pause", at)
    assert "felt faint" in proctor.send(command="pause", note="felt faint")
    assert "felt faint" in str([*timeline(centre.store.events.load(at.session))])


def test_a_session_that_timed_out_says_so_is_listed_and_is_continued(centre, clock, proctor):
    old = centre.start(reference="ann")
    clock(31)
    centre.look(old)
    assert f"{old.session} ann ended with no result" in proctor.open("/", status="no-result")
    assert "No result: time ran out" in proctor.open("/session", id=old.session)
    assert "give the minutes to add" in proctor.send(command="continue", note="power cut")
    assert f"Working Time left 10 min Continues {old.session}" in proctor.send(minutes="10")
    new = centre.look(SimpleNamespace(session=centre.look(old).continued_as))
    assert notes(centre, new) == ["power cut"]
    assert f"Continued as {new.session}" in proctor.open("/session", id=old.session)
    assert "<form" not in proctor.reply.text.partition("<main>")[2]
    assert proctor.open("/room", name=HALL).endswith("Time left ann Working 10 min")
    assert f"{old.session} ann continued" in proctor.open("/", status="no-result")
    centre.to_one("pause", new)
    assert f"{new.session} ann paused" in proctor.open("/", status="paused", room=HALL)


def test_a_test_that_only_measures_is_finished_though_it_has_no_category(centre, proctor):
    centre.store.designs.publish(make_design(name="survey", cutscores=[], **TIMED))
    at = centre.start(design="survey", reference="ann")
    while at.item:
        (at,) = centre.client.answer([(at, 1)])
    assert not centre.listed(status="no-result") and "ann ended survey" in proctor.open(
        "/", who="ann"
    )
    assert proctor.open("/room", name=HALL).endswith("ann Finished –")


def test_a_room_is_not_called_stopped_for_a_pause_that_holds_no_latecomer(centre, proctor):
    centre.start()
    centre.to_room("pause", design="law")
    centre.to_room("pause", room=None, design="law")
    said = proctor.open("/room", name=HALL)
    assert "No clock is running" in said and "law is paused in every room" in said


def test_pages_and_lists_date_sessions_over_months_and_a_change_of_the_clocks(centre, clock):
    def at_time(text):
        clock.serve(parse_timestamp(text) - clock.now_ms)

    def listed(**days):
        return re.findall(r"\S+ \S+ P[DS]T", officer.open("/", **days))

    starts = ["2026-06-30T23:50-07:00", "2026-11-01T01:30-07:00", "2026-11-01T01:30-08:00"]
    sessions = []
    for start in [*starts, "2026-11-01T23:30-08:00", "2026-12-31T23:50-08:00"]:
        at_time(start)
        sessions.append(centre.start())
        centre.client.ask([requests.Request("close", sessions[-1].session)])
    at_time("2027-01-20T09:00-08:00")
    new = centre.to_one("continue", sessions[-1])
    (officer := Browser(centre, "olga", "audit")).sign_in(zone="America/Los_Angeles")
    assert "Working: 1. Continued by pat at 2027-01-20 09:00:00 PST" in officer.open(
        "/room", name=HALL
    )
    while new.item:
        clock.serve(MINUTE)
        (new,) = centre.client.answer([(new, 1)])

    assert listed(since="2026-11-01", until="2026-11-01") == [  # a day of 25 hours
        "2026-11-01 23:30:00 PST",
        "2026-11-01 01:30:00 PST",
        "2026-11-01 01:30:00 PDT",
    ]
    assert listed(until="2026-06-30") == ["2026-06-30 23:50:00 PDT"]
    assert "No session meets" in officer.open("/", until="2026-06-30", zone="UTC")
    assert "no result (closed early), continued" in officer.open("/", since="2026-12-31")
    page = officer.open("/session", id=new.session)
    assert "Started 2027-01-01 07:50:00 UTC Ended 2027-01-20 17:03:00 UTC Time used 3 min" in page
    assert f'href="session?id={sessions[-1].session}"' in officer.reply.text
    page = officer.open("/result", id=new.session)
    assert "Started 2027-01-01 07:50:00 UTC Ended 2027-01-20 17:03:00 UTC Time used 3 min" in page
