"""Each kind of process works as its own Redis user, and can reach nothing else."""

import httpx
import pytest
from redis import Redis, ResponseError

from cutscore_workers.client import Client
from cutscore_workers.opening import open_store
from cutscore_workers.processes.supervisor import Child, Supervisor, live_worker, shard_worker
from cutscore_workers.signing.keyring import ensure_signer
from cutscore_workers.store import keys
from cutscore_workers.store.connection import url_of_user
from cutscore_workers.store.roles import ROLES, acl_file
from tests.api import bearer
from tests.own_servers import PASSWORDS, Server
from tests.servers import EXAM, Served, free_port, wait_until

LOG = keys.LOG + "s"
SECRETS = [("LRANGE", LOG, 0, -1), ("EVAL", f"return redis.call('LINDEX', '{LOG}', 0)", 0)]
SECRETS += [("HGETALL", keys.BANKS), ("SCAN", 0), ("RANDOMKEY",)]
TOKENS = [("HSET", keys.TOKENS, "a", "b"), ("SET", keys.LEASE + "a", "b"), ("GET", keys.ID_SECRET)]
POSTS = [
    ("PUBLISH", keys.INBOX + "a", "x"),
    ("SUBSCRIBE", keys.INBOX + "a"),
    ("SUBSCRIBE", keys.REPLIES + "a"),
]
FORGERIES = [("RPUSH", LOG, "x"), ("HSET", keys.SEALS, "s", "x"), ("DEL", keys.RETIRED)]
OF_LIVE = [("DEL", "rq:job:_live-a"), ("DEL", "rq:queue:cutscore-live"), ("PUBLISH", "rq:a", "")]
OF_AUDITS = [("RPUSH", keys.SHARD_RESULT + "a", "x"), ("HGETALL", "rq:job:_audit-a")]
OF_THE_SERVER = [("FLUSHALL",), ("CONFIG", "SET", "appendonly", "no"), ("ACL", "USERS")]
FORBIDDEN = {
    "study": SECRETS + TOKENS + POSTS + FORGERIES + OF_LIVE + OF_AUDITS,
    "audit": TOKENS + POSTS + FORGERIES + OF_LIVE,
    "api": FORGERIES + OF_LIVE + OF_AUDITS,
    "live": [*TOKENS, ("HSET", keys.PUBLISHED, "a", "b")],
    "operator": [("GET", "another-programs-key")],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("roles") / "server") as running:
        yield running


@pytest.mark.parametrize("role", ROLES)
def test_a_role_is_refused_what_is_not_its_own(server, real_store, role):
    if ROLES[role].reads and role != "study" and server.redis.info()["redis_version"] < "7":
        pytest.skip("Redis 6.2 cannot grant a key for reading alone")
    for url in server.url(role), url_of_user(real_store.url, role):
        with open_store(None, url, roles=[role]), Redis.from_url(url) as redis:
            for command in FORBIDDEN[role] + OF_THE_SERVER:
                with pytest.raises(ResponseError, match=r"permissions|can't access|NOPERM"):
                    redis.execute_command(*command)


@pytest.mark.parametrize(
    ("rules", "command", "lack"),
    [
        ("~* resetchannels +@all", ["api", "--port=0"], f"the channel {keys.REPLIES}*"),
        ("~* resetchannels +@all", ["worker"], "the channel rq:pubsub:"),
        ("~* &* +@all -@dangerous", ["serve", "--port=0"], "the command INFO"),
        ("~rq:* &* +@all", ["worker", "--live", "--key=k"], f"writing {keys.LOG}"),
    ],
)
def test_a_process_does_not_start_as_a_user_that_lacks_something(
    server, cutscore, monkeypatch, rules, command, lack
):
    monkeypatch.setattr("cutscore_workers.processes.runtime.exit_on_signals", lambda: None)
    monkeypatch.setattr("cutscore_workers.processes.runtime.log_as_json", lambda: None)
    server.redis.execute_command("ACL SETUSER", "poor", "reset", "on", ">poor", *rules.split())
    printed = cutscore(*command, "--redis", server.url("poor", "poor"), status=2)
    assert lack in printed and "`cutscore users`" in printed


def test_the_users_command_prints_hashes_and_wants_a_password_for_each(cutscore, monkeypatch):
    assert "CUTSCORE_API_PASSWORD" in cutscore("users", status=2)
    for user, password in PASSWORDS.items():
        monkeypatch.setenv(f"CUTSCORE_{user.upper()}_PASSWORD", password)
    assert (printed := cutscore("users")).startswith(acl_file(PASSWORDS))
    assert "-password" not in printed
    monkeypatch.setenv("CUTSCORE_STUDY_PASSWORD", PASSWORDS["live"])
    assert "another password" in cutscore("users", status=2)


def test_a_whole_service_runs_as_its_users_and_is_refused_nothing(server, cutscore, tmp_path):
    server.redis.acl_log_reset()
    ensure_signer(key := tmp_path / "signing.key")
    port, operator = free_port(), ("--redis", server.url("operator"), "--key", key)
    environment = {"CUTSCORE_REDIS_URL": server.url("api"), "CUTSCORE_TOKEN": Served.TOKEN}
    children = [
        Child(["api", f"--port={port}"], environment),
        live_worker(server.url("live"), key),
        shard_worker(server.url("study")),
        shard_worker(server.url("audit"), audits=True),
    ]
    with (
        Supervisor(children),
        open_store(None, server.url("operator")) as store,
        Client(url := f"http://127.0.0.1:{port}", Served.TOKEN) as platform,
        httpx.Client(base_url=url, headers=bearer(Served.TOKEN), timeout=60) as http,
    ):
        queues = store.live_queue, store.study_queue, store.audit_queue
        wait_until(lambda: all(queue.workers() for queue in queues))
        platform.publish(EXAM)
        study = http.post("/v1/studies", json={"design": EXAM, "examinees": {"n": 20}}).json()
        for reference in "ann", "bo":
            at = platform.start("exam", reference, key=reference, exclude_seen=True)
            platform.withdraw("exam", [at.item])
            while at.item:
                at = platform.answer(at, 1)
        wait_until(
            lambda: (
                http.get(f"/v1/studies/{study['study']}").json()["finished"]
                or server.redis.acl_log()
            )
        )
        assert not {entry["object"] for entry in server.redis.acl_log()}
        pages = [
            "/metrics",
            "/console/",
            "/v1/sessions?reference=ann",
            "/v1/results",
            f"/console/session?id={at.session}",
        ]
        for page in [*pages, f"/v1/studies/{study['study']}/results"]:
            http.get(page).raise_for_status()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("cutscore_workers.shards.audit.LARGE_STORE_SESSIONS", 1)
            patch.setattr("cutscore_workers.store.queues.JobQueue.take_back", lambda *_: False)
            # So that none is audited in this process.
            patch.setattr("cutscore_workers.shards.audit.auditing", None)
            assert "2 verified" in cutscore("audit", *operator)
            cutscore("monitor", "exam", "--out", "review", *operator)
        cutscore("erase", "ann", *operator[:2])
        cutscore("archive", "--out", "june.export", *operator)
    assert not {entry["object"] for entry in server.redis.acl_log()}

    server.kill()
    server.start()  # from a file of transactions, with the default user off
    assert server.redis.hlen(keys.RETIRED) == 2
