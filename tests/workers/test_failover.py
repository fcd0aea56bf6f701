"""Under Sentinel, nothing is acknowledged that a failover could undo."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.client import Client
from cutscore_workers.opening import open_store
from cutscore_workers.store import keys
from cutscore_workers.store.connection import StoreError, connect, exchange
from cutscore_workers.store.replication import Topology, _agreed
from tests.api import bearer
from tests.console import follow, refresh, sign_in
from tests.failovers import served_on_sentinels
from tests.faults import check_nothing_lost_or_doubled, survive
from tests.servers import EXAM, wait_until

A, B, C = (("host", port) for port in range(3))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with served_on_sentinels(tmp_path_factory.mktemp("sentinels"), "--live-workers=1") as running:
        yield running


@pytest.mark.slow
def test_failovers_under_load_lose_and_double_nothing(service):
    layout, served = service
    faults = [layout.kill_the_primary, layout.lose_the_primarys_machine]
    crowd = survive(served, "exam", faults, 200, 8, seed=1)
    check_nothing_lost_or_doubled(served, crowd, layout.url)


def test_a_proctors_page_and_action_outlast_a_failover(service, browser):
    layout, served = service
    served.home, served.token, page = f"{served.url}/console/", served.TOKEN, browser.new_page()
    with Client(served.url, served.TOKEN) as platform:
        platform.publish(EXAM | {"name": "timed", "time": {"limit_minutes": 30}})
        sessions = [platform.start("timed", room="Hall").session for _ in range(5)]
        sign_in(page, served, at="room?name=Hall")
        follow(page, "button", "Stop the room")
        page.get_by_label("Minutes").fill("5")
        page.get_by_label("Note").fill("fire alarm")
        with ThreadPoolExecutor() as threads:
            old, failover = layout.primary(), threads.submit(layout.kill_the_primary)
            wait_until(lambda: old.process.poll() is not None)
            refresh(page)
            follow(page, "button", "Extend all")
            failover.result()
        while "Not confirmed: Extend everyone in Hall" in page.inner_text("h1"):
            follow(page, "button", "Send again")
        assert "Paused: 5" in page.inner_text("#counts")
        follow(page, "button", "Resume the room")
        for session in sessions:
            deeds = [(e.type, e.note) for e in platform.events(session) if hasattr(e, "by")]
            assert deeds == [
                ("SessionPaused", None),
                ("TimeExtended", "fire alarm"),
                ("SessionResumed", None),
            ]


def test_an_erasure_reaches_the_files_of_the_replicas(service, cutscore):
    layout, served = service

    def files_with_her():
        folders = (server.folder for server in layout.servers.values())
        files = (file for folder in folders for file in folder.rglob("*.[ar][od][fb]"))
        return [file for file in files if b"erased-examinee" in file.read_bytes()]

    with Client(served.url, served.TOKEN) as platform:
        platform.start("exam", "erased-examinee")
    wait_until(lambda: len(files_with_her()) == 3)
    behind = layout.replicas()[0]
    behind.redis.config_set("rdbcompression", "no")
    behind.redis.save()  # as when it copies a primary
    behind.redis.execute_command("ACL SETUSER operator off")
    printed = cutscore("erase", "erased-examinee", "--redis", layout.url, status=1)
    behind.redis.execute_command("ACL SETUSER operator on")
    assert f"the replica at 127.0.0.1:{behind.port}" in printed
    cutscore("erase", "erased-examinee", "--redis", layout.url)
    wait_until(lambda: not files_with_her(), 5)  # a server unlinks old files in the background


def test_a_reply_that_comes_too_late_is_not_taken_for_the_next(service):
    redis = connect(service[0].url, timeout_seconds=0.4)
    with pytest.raises(StoreError):
        exchange(redis, [("BLPOP", keys.NOTHING, 0.5)])
    assert exchange(redis, [("PING", "next")]) == [b"next"]


def test_a_replica_that_could_lose_answers_once_promoted_is_refused(service):
    layout, _ = service
    replica = layout.replicas()[0]
    with open_store(None, layout.url) as store:
        store.durability.require(vouched=False)
        replica.redis.config_set("maxmemory-policy", "allkeys-lru")
        try:
            with pytest.raises(CutscoreError, match=f"replica at .*:{replica.port}.*noeviction"):
                store.durability.require(vouched=True)
        finally:
            replica.redis.config_set("maxmemory-policy", "noeviction")


def test_with_no_replica_nothing_is_reported_and_the_time_is_given_back(service):
    layout, served = service
    with httpx.Client(base_url=served.url, headers=bearer(served.TOKEN), timeout=60) as http:
        at = http.post("/v1/sessions", json={"design": "exam"}).json()
        path, before = f"/v1/sessions/{at['session']}", served.metrics()["downtime_seconds"]
        answer = {"position": 1, "item": at["item"], "score": 1}
        for replica in (replicas := layout.replicas()):
            replica.kill()
        began = time.monotonic()
        with ThreadPoolExecutor() as threads:
            reads = threads.map(http.get, [path, f"{path}/events"])
            for refused in http.post(f"{path}/responses", json=answer), *reads:
                assert refused.status_code == 503 and "replica" in refused.json()["detail"]
        assert "replica" in http.get("/healthz").json()["detail"]
        away = time.monotonic() - began
        for replica in replicas:
            replica.start()
        wait_until(lambda: http.post(f"{path}/responses", json=answer).status_code == 200)
        assert served.metrics()["downtime_seconds"] - before > away - 1


def test_a_replica_is_awaited_if_any_sentinel_might_promote_it():
    answers = [Topology(1, A, frozenset([B])), Topology(1, A, frozenset([C])), Topology(0, B, {A})]
    assert _agreed(answers, 3, None) == Topology(1, A, {B, C})


def test_a_replica_is_one_server_under_its_name_and_its_address():
    topology = Topology(1, A, frozenset(), run_ids={("10.0.0.2", 1): "b", ("127.0.0.1", 1): "b"})
    assert topology.server_at(("localhost", 1)) == topology.server_at(("10.0.0.2", 1)) == "b"
    assert topology.server_at(("localhost", 2)) == topology.server_at(("127.0.0.1", 2)) != "b"


def test_a_minority_of_the_sentinels_excuses_no_replica_and_brings_back_no_primary():
    before = Topology(1, A, frozenset([B, C]))
    assert _agreed([Topology(1, A, frozenset([B]))], 3, before) == before
    assert _agreed([Topology(0, B, frozenset([A]))] * 2, 3, before) == before
    assert _agreed([Topology(2, B, frozenset([C]))], 3, before) == Topology(2, B, set())


@pytest.mark.parametrize("url", ["redis+sentinel://127.0.0.1:1", "redis+sentinel://:secret@/name"])
def test_a_url_that_lacks_a_part_is_refused_without_its_password(cutscore, url):
    printed = cutscore("removals", "--redis", url, status=2)
    assert "/service" in printed and "secret" not in printed
