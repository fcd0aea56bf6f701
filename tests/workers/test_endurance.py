"""`cutscore serve` under the faults that leave its processes alive."""

import json
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from cutscore_workers.api.server import MAX_HEADER_BYTES
from cutscore_workers.client import Client
from cutscore_workers.opening import open_store
from tests.api import bearer
from tests.servers import EXAM, LEAN, Served, is_gone, limited, wait_until

HUNG_SECONDS = 3
STALL_SECONDS = 1.3
FEW_FILES = ("sh", "-c", 'ulimit -n 1024; exec "$@"', "sh")
HALF_SENT = [
    b"",
    b"GET /livez HTTP/1.1\r\nHo",
    b"POST /console/sign-in HTTP/1.1\r\nContent-Length: 9\r\n\r\n{",
]
IMPATIENT_API = """
from cutscore_workers.api import server
from cutscore_workers.cli import main
server.REQUEST_SECONDS, server.SWEEP_SECONDS = 0.5, 0.1
main()
"""
STUCK_WORKER = """
import sys, time
from cutscore_workers.processes.worker import Heartbeat
Heartbeat(sys.argv[1]).note_progress()
time.sleep(60)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    settings = {"under": FEW_FILES, "environment": {"CUTSCORE_HUNG_SECONDS": str(HUNG_SECONDS)}}
    with Served(tmp_path_factory.mktemp("served"), *LEAN, **settings) as service:
        yield service


@contextmanager
def stopped(process):
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def connect(stack, port, sent):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def reply_on(connection):
    with suppress(ConnectionResetError):
        return connection.recv(100)
    return b""


@pytest.mark.slow
def test_a_stopped_store_is_waited_for_and_the_metrics_say_that_it_is_down(served, client, redis):
    at, before = client.start("exam"), {p.pid for p in served.processes("cutscore_workers ")}
    assert served.metrics()["store_up"] == 1
    with stopped(psutil.Process(redis.info()["process_id"])):
        time.sleep(0.6)  # until no token is trusted on what was read before
        assert served.metrics().items() >= {"store_up": 0, "backlog": 0}.items()
        assert "the store is not" in httpx.get(f"{served.url}/healthz").json()["detail"]
    assert client.answer(at, 1).position == 2
    assert before <= {process.pid for process in served.processes("cutscore_workers ")}


def test_a_store_that_dies_is_reported_without_a_traceback(served, client, redis):
    at = client.start("exam")
    psutil.Process(redis.info()["process_id"]).kill()
    assert client.answer(at, 1).position == 2
    assert "the store is away" in (logged := served.log.read_text())
    assert "Traceback" not in logged and "quitting" not in logged


@pytest.mark.parametrize("part", ["store", "API"])
def test_a_stall_too_short_to_be_an_outage_costs_whoever_waits_nothing(served, client, redis, part):
    client.publish(EXAM | {"name": "timed", "time": {"limit_minutes": 10}})
    store = psutil.Process(redis.info()["process_id"])
    process = store if part == "store" else served.processes("api --fd")[0]
    began, at = time.monotonic(), client.start("timed")
    with ThreadPoolExecutor(1) as thread, stopped(process):
        thread.submit(client.answer, at, 1)
        time.sleep(STALL_SECONDS)

    def given_back():
        charged = 600 - client.resume(at.session).remaining_ms / 1000
        return time.monotonic() - began - charged

    wait_until(lambda: given_back() > STALL_SECONDS - 0.2, 10)


def test_a_hung_worker_is_not_counted_and_then_replaced(served, client):
    (worker,) = served.processes("worker --live")
    with stopped(worker):
        wait_until(lambda: served.live_workers() == 0, 10)
        assert not is_gone(worker.pid)
        wait_until(lambda: is_gone(worker.pid), 20)
    wait_until(served.is_ready)
    assert served.live_workers() == 1


def test_a_worker_whose_work_is_stuck_exits(real_store, monkeypatch):
    monkeypatch.setenv("CUTSCORE_HUNG_SECONDS", "1")
    stuck = subprocess.run(
        [sys.executable, "-c", STUCK_WORKER, real_store.url], timeout=30, capture_output=True
    )
    assert stuck.returncode == 1 and b"has hung" in stuck.stderr


def test_idle_and_half_sent_connections_lock_nobody_out(served, client):
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 2500), most))
    with ExitStack() as stack:
        for n in range(2000):
            connect(stack, served.port, HALF_SENT[n % 3])
        for _ in range(5):  # each on a new connection, with no retry
            started = httpx.post(
                f"{served.url}/v1/sessions", json={"design": "exam"}, headers=bearer(served.TOKEN)
            )
            assert started.status_code == 201
    assert "Traceback" not in served.log.read_text()


def test_a_request_that_is_not_sent_in_time_is_dropped(real_store):
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        options = ["api", "--fd", str(listener.fileno()), "--redis", real_store.url]
        command = [sys.executable, "-c", IMPATIENT_API, *options]
        api = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
        stack.callback(api.terminate)
        port, whole = listener.getsockname()[1], b"HEAD /docs HTTP/1.1\r\n\r\n"
        kept = connect(stack, port, whole)
        assert kept.recv(4096).startswith(b"HTTP/1.1 200")
        for late in [connect(stack, port, sent) for sent in HALF_SENT]:
            assert reply_on(late) == b""
        kept.sendall(whole)  # one that is between requests may wait longer
        assert reply_on(kept).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    ("size", "status"),
    [(MAX_HEADER_BYTES, b"200"), (MAX_HEADER_BYTES + 1, b"400"), (200_000, b"400")],
)
def test_headers_past_the_limit_are_refused_even_if_they_arrive_at_once(served, size, status):
    request = b"GET /livez HTTP/1.1\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n"
    with ExitStack() as stack:
        assert reply_on(connect(stack, served.port, request)).split()[1] == status


def test_a_reply_arrives_whole_and_one_with_no_body_is_not_held_back(served):
    get, head = b"GET /livez HTTP/1.1\r\n\r\n", b"HEAD /docs HTTP/1.1\r\n\r\n"
    expecting = f"POST /v1/sessions HTTP/1.1\r\nAuthorization: Bearer {served.TOKEN}\r\n"
    expecting += "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    with ExitStack() as stack:
        assert connect(stack, served.port, get).recv(4096).endswith(b'{"status":"alive"}')
        assert reply_on(connect(stack, served.port, expecting.encode())).split()[1] == b"100"
        pipelined, replies = connect(stack, served.port, get + head + get + head), b""
        while replies.count(b"HTTP/1.1 200") < 4:
            replies += pipelined.recv(4096) or pytest.fail("the connection was closed")


@pytest.mark.slow
def test_it_restarts_on_a_full_store_where_one_can_withdraw_and_read(cutscore, tmp_path):
    (exam := tmp_path / "exam.json").write_text(json.dumps(EXAM))
    (later := tmp_path / "later.json").write_text(json.dumps(EXAM | {"cutscores": [1]}))
    served = Served(tmp_path, exam, *LEAN)
    with (
        open_store(served.data, None, create=True) as store,
        Client(served.url, served.TOKEN) as client,
        httpx.Client(base_url=served.url, headers=bearer(served.TOKEN), timeout=60) as http,
    ):
        with served:
            at = client.start("exam")
        cutscore("publish", later, "--data", served.data)
        try:
            with limited(store.redis, 1):
                served.start()
                wait_until(lambda: served.log.read_text().count("Starting on") == 2)
                wait_until(lambda: http.get(f"/v1/sessions/{at.session}").is_success)
                assert client.resume(at.session).item == at.item
                assert [row.session for row in client.sessions()] == [at.session]
                assert "I001" in cutscore("withdraw", "exam", "I001", "--data", served.data)
                assert client.withdraw("exam", ["I002"]) == ("I001", "I002")
                assert "is full" in http.post(f"/v1/sessions/{at.session}/close").text
                assert "is full" in http.get("/healthz").text
            assert client.answer(at, 1).position == 2
            assert store.designs.resolve("exam").cutscores == (1,)
            assert "'exam' stays at version" in served.log.read_text()
        finally:
            served.__exit__()


@pytest.mark.slow
def test_a_filling_disk_refuses_new_sessions_first_and_is_named_when_full(tmp_path):
    (data := tmp_path / "data").mkdir()
    mount = f'mount -t tmpfs -o size=32m tmpfs {data} && exec "$@"'
    small_disk = ["unshare", "-rm", "sh", "-c", mount, "sh"]  # which only `serve` sees
    if sys.platform != "linux" or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("cannot mount a small file system")

    def leave_free(size_bytes):
        ballast = Path(f"/proc/{served.process.pid}/root{data}/ballast")
        ballast.unlink(missing_ok=True)
        with suppress(OSError):
            ballast.write_bytes(bytes(int(served.metrics()["disk_free_bytes"]) - size_bytes))

    def start():
        return http.post("/v1/sessions", json={"design": "exam"})

    with (
        Served(tmp_path, *LEAN, under=small_disk) as served,
        Client(served.url, served.TOKEN) as client,
        httpx.Client(base_url=served.url, headers=bearer(served.TOKEN), timeout=30) as http,
    ):
        client.publish(EXAM)
        at = client.start("exam")
        assert served.metrics()["disk_fullness"] < 0.5
        leave_free(2**20)
        wait_until(lambda: "disk is 100% full" in start().text, 10)
        assert served.metrics()["disk_fullness"] > 0.85
        at = client.answer(at, 1)

        leave_free(0)
        wait_until(lambda: "disk is full" in http.get("/healthz").text, 20)
        wait_until(lambda: "disk is full" in served.log.read_text(), 20)
        assert served.metrics()["store_up"] == 0
        assert served.metrics(token="any other") == {"store_up": 0}
        leave_free(2**24)
        assert client.answer(at, 1).position == 3
        assert served.log.read_text().count("restarting the store") == 1
