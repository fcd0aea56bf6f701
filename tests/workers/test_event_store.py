"""One contract, on fakeredis and on a real server."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import pytest
from redis import ResponseError

import cutscore_workers
from cutscore.state import replay
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import Classified, ResponseRecorded, SessionStarted
from cutscore_schemas.stored.log import encode
from cutscore_workers.errors import NotFoundError
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.store import index, keys
from cutscore_workers.store.connection import in_memory
from cutscore_workers.store.events import Append
from cutscore_workers.store.feed import START
from cutscore_workers.store.index import Search
from cutscore_workers.store.store import Store
from tests.designs import make_design
from tests.logs import keep, log_of, sit
from tests.servers import limited

DESIGN = make_design()
PASSED = Classified(time_ms=9, category=1, label="pass", reason="rule", rule="sprt")


@pytest.fixture(params=["fakeredis", "server"])
def store(request):
    real = request.param == "server"
    redis = request.getfixturevalue("real_store").redis if real else in_memory()
    redis.flushall()
    store = Store(redis)
    store.designs.put(DESIGN)
    return store


def started(session="s", time_ms=1, design=DESIGN, **more):
    pins = {"design": design.digest, "bank": design.bank.digest, "revision": 1, "seed": 7}
    return SessionStarted(session=session, time_ms=time_ms, **pins, **more)


def answer(score):
    return ResponseRecorded(time_ms=2, position=1, item="I01", score=score)


def appending(before, events, seal=None):
    earlier, head = encode(before)
    after = earlier[-1] if earlier else b""
    return Append([*before, *events][0], after, encode(events, head)[0], events[-1], seal)


def contents(redis):
    return {key: redis.dump(key) for key in redis.keys()}  # noqa: SIM118


def test_appended_events_are_read_back_in_order(store):
    assert store.events.append([appending([], [started()])]) == [True]
    assert store.events.append([appending([started()], [answer(1), PASSED], b"seal")]) == [True]
    assert store.events.load("s") == [started(), answer(1), PASSED]
    assert list(store.events.read(["s", "absent"])) == [
        ("s", encode(store.events.load("s"))[0], b"seal"),
        ("absent", [], None),
    ]


def test_an_append_sent_twice_is_stored_once(store):
    first = appending([], [started()])
    assert store.events.append([first, first]) == [True, False]
    assert store.events.append([first]) == [False]
    assert store.events.load("s") == [started()]


def test_an_append_to_another_history_of_the_same_length_changes_nothing(store):
    store.events.append([appending([], [started(), answer(0)])])
    before = contents(store.redis)
    assert store.events.append([appending([started(), answer(1)], [PASSED], b"seal")]) == [False]
    assert contents(store.redis) == before


def test_a_refused_append_does_not_hold_up_the_rest_of_its_batch(store):
    stale = appending([started("a")], [answer(1)])
    assert store.events.append([stale, appending([], [started("b")])]) == [False, True]
    assert list(store.catalog.sessions()) == ["b"]


def test_of_racing_appends_exactly_one_wins(store):
    store.events.append([appending([], [started()])])
    with ThreadPoolExecutor(8) as threads:
        rivals = [[appending([started()], [answer(score)])] for score in range(8)]
        won = [appended for (appended,) in threads.map(store.events.append, rivals)]
    assert sum(won) == 1
    assert store.events.load("s")[1:] == [answer(won.index(True))]


def test_appends_survive_the_loss_of_the_script_cache(store):
    store.events.append([appending([], [started("a")])])
    store.redis.script_flush()
    assert store.events.append([appending([], [started("b")])]) == [True]


def test_a_very_long_log_can_be_appended_at_once(store):
    store.events.append([appending([], [started(), *[answer(1)] * 9000])])
    assert len(store.events.load("s")) == 9001


def test_an_unknown_session_is_not_found(store):
    with pytest.raises(NotFoundError, match="no session 'x'"):
        store.events.load("x")


def test_designs_share_a_bank_and_a_new_version_leaves_the_old(store):
    harder = DESIGN.revised(cutscores=[1.0])
    for design in (DESIGN, harder, harder):
        store.designs.publish(design)
    assert store.designs.resolve("exam") == harder
    assert store.designs.resolve(DESIGN.digest) == DESIGN
    assert (store.redis.hlen(keys.DESIGNS), store.redis.hlen(keys.BANKS)) == (2, 1)


def test_an_altered_bank_is_refused(store):
    store.redis.hset(keys.BANKS, DESIGN.bank.digest, DESIGN.bank.stored + b" ")
    with pytest.raises(CutscoreError, match="does not match its hash"):
        store.designs.get(DESIGN.digest)


@pytest.fixture
def five_sessions(store, monkeypatch):
    monkeypatch.setattr(index, "PAGE", 2)
    other = DESIGN.revised(name="other")
    store.designs.put(other)
    store.events.append(
        [
            appending([], [started("e", 10, reference="ann")]),
            appending([], [started("d", 20, reference="ann"), PASSED]),
            appending([], [started("c", 30, other)]),
            appending([], [started("a", 40, reference="bob")]),
            appending([started("a", 40, reference="bob")], [PASSED], b"seal"),
            appending([], [started("b", 40, other), PASSED]),
        ]
    )
    return store


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (Search(), "edcab"),
        (Search(design="other"), "cb"),
        (Search(design=DESIGN.digest, outcome="pass"), "da"),
        (Search(status="open"), "ec"),
        (Search(reference="ann", status="ended"), "d"),
        (Search(since_ms=20, until_ms=40), "dc"),
        (Search(outcome="fail"), ""),
    ],
)
def test_sessions_are_found_in_order_of_start(five_sessions, search, expected):
    assert "".join(five_sessions.catalog.sessions(search)) == expected
    newest = five_sessions.index.find(search, newest_first=True)
    assert "".join(map(index.session_of, newest)) == expected[::-1]


def test_lost_indexes_hide_no_log_and_can_be_rebuilt(five_sessions):
    store = five_sessions
    store.redis.delete(*store.redis.keys(keys.INDEX + "*"))
    assert sorted(store.catalog.sessions()) == list("abcde")
    assert reindex(store) == 5
    assert "".join(store.catalog.sessions(Search(outcome="pass"))) == "dab"


def test_deleting_sessions_leaves_only_designs_banks_counts_and_hashes_of_ids(five_sessions):
    assert five_sessions.removals.delete(["absent", *"abcde"]) == 5
    left = {key.decode() for key in contents(five_sessions.redis)}
    five_sessions.feed.forget_erased()
    assert {entry.session for entry in five_sessions.feed.read(START, 9)[0]} == {""}
    assert {key for key in left if not key.startswith(keys.USAGE)} == {
        keys.FEED,
        keys.DESIGNS,
        keys.BANKS,
        keys.RETIRED,
    }


def test_a_full_store_can_still_be_read_and_emptied(real_store):
    redis, store = real_store.redis, Store(real_store.redis)
    redis.flushall()
    store.designs.put(DESIGN)
    store.events.append([appending([], [started(), PASSED], b"seal")])
    redis.script_flush()
    with limited(redis, 1):
        assert [log.seal for log in store.events.read(store.catalog.sessions())] == [b"seal"]
        assert store.removals.delete(["s"]) == 1


@pytest.mark.parametrize("spare_bytes", [-(2**18), 2**18, 2**20, 2**22])
def test_a_store_that_fills_during_a_batch_takes_all_of_it_or_none(real_store, spare_bytes):
    redis, store = real_store.redis, Store(real_store.redis)
    redis.flushall()
    store.designs.put(DESIGN)
    batch = [appending([], [started(f"s{n}"), *[answer(1)] * 50, PASSED], b"x") for n in range(200)]
    with limited(redis, redis.info("memory")["used_memory"] + spare_bytes):
        try:
            store.events.append(batch)
        except ResponseError as refusal:  # Redis 6.2 gives a script's refusal no class of its own
            assert "used memory > 'maxmemory'" in str(refusal)
    kept = {len(redis.keys(keys.LOG + "*")), redis.hlen(keys.SEALS), store.index.count()}
    assert kept == {store.usage.read(DESIGN.digest).ended} and kept <= {0, 200}


def test_reindexing_brings_back_lost_counts_and_keeps_those_of_archived_sessions(store):
    keep(store, DESIGN, [log_of(sit(DESIGN, seed)) for seed in range(3)])
    store.events.append([appending([], [started("open")])])
    store.redis.delete(keys.USAGE + DESIGN.digest)
    reindex(store)
    used = store.usage.read(DESIGN.digest)
    given = [replay(store.events.load(f"s{seed}")).items for seed in range(3)]
    assert (used.started, used.ended, sum(used.labels.values())) == (4, 3, 3)
    assert used.items == Counter(chain(*given))
    store.removals.delete(["s0"])
    reindex(store)
    assert store.usage.read(DESIGN.digest) == used


def test_a_broken_log_does_not_stop_the_rest_being_reindexed(five_sessions):
    five_sessions.redis.lset(keys.LOG + "c", 0, b"?")
    assert reindex(five_sessions) == 4


def test_a_session_answered_while_it_is_reindexed_still_gets_a_deadline(store, monkeypatch):
    store.events.append([appending([], [started()])])
    store.redis.delete(*store.redis.keys(keys.INDEX + "*"))

    def overtaken(appends):
        monkeypatch.undo()
        store.events.append([appending([started()], [answer(1)])])
        return store.events.append(appends)

    monkeypatch.setattr(store.events, "append", overtaken)
    assert reindex(store) == 1
    assert store.redis.zrange(keys.DEADLINES, 0, -1) == [b"s"]


def test_an_append_sets_the_deadline_that_it_carries_and_an_ending_clears_it(store):
    def due(now_ms):
        return store.deadlines.due(now_ms, 10)

    store.events.append([appending([], [started()])._replace(deadline_ms=100)])
    store.events.append([appending([started()], [answer(1)])])
    assert (due(100), due(101)) == ([], ["s"])
    log = [started(), answer(1)]
    store.events.append([appending(log, [answer(0)])._replace(deadline_ms=50)])
    assert (due(50), due(51)) == ([], ["s"])
    store.events.append([appending([*log, answer(0)], [PASSED])._replace(deadline_ms=50)])
    store.deadlines.postpone({"s": 60})
    assert due(10**15) == []


def test_no_module_outside_the_store_uses_its_redis_client():
    package = Path(cutscore_workers.__file__).parent
    outside = [path for path in package.rglob("*.py") if package / "store" not in path.parents]
    used = {(p.name, of) for p in outside for of in re.findall(r"(\w*)\.redis\b", p.read_text())}
    # A command's `StoreOptions`, named `at`, hold the URL that was given to --redis.
    assert outside and {use for use in used if use[1] != "at"} == {("options.py", "self")}
