"""Sit timed exams through outages and jumps of real clocks, and measure what each one cost."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psutil

from cutscore.audit.findings import Verdict
from cutscore.audit.seals import Trust
from cutscore_workers.client import Client
from cutscore_workers.opening import open_store
from cutscore_workers.signing.keyring import key_path, own_public_keys
from tests.faketime import FakeClock
from tests.faults import kill, kill_the_api, kill_the_store
from tests.logs import audit_log
from tests.servers import EXAM, LEAN, Served, wait_until

LIMIT_SECONDS = 5  # each outage lasts this long, and then as long as it takes to restart
JUMP_SECONDS = 7200
JUMP_LASTS_SECONDS = 1.2  # so that a sweep falls within it
EXAMINEES = 4  # on each design
TIMES = {
    "timed": {"limit_minutes": LIMIT_SECONDS / 60, "at_limit": "decide", "min_answers": 1},
    "watched": {"limit_minutes": 60, "abandon_minutes": LIMIT_SECONDS / 60},
}


def kill_the_workers(served, random):
    kill(served.processes("worker --live"))


@contextmanager
def without(kill_it, served):
    supervisor = psutil.Process(served.process.pid)
    supervisor.suspend()  # or it would restart the part at once
    try:
        kill_it(served, None)
        yield
        time.sleep(LIMIT_SECONDS)
    finally:
        supervisor.resume()


@contextmanager
def without_anything(served):
    kill([psutil.Process(served.process.pid), *served.processes()])
    served.process.wait()
    yield
    time.sleep(LIMIT_SECONDS)
    served.start()


@contextmanager
def jumped(clock, ahead_seconds):
    clock.set(ahead_seconds)
    time.sleep(JUMP_LASTS_SECONDS)
    yield


def sit_through_faults(folder):
    """Return the seconds that each fault cost each examinee, and how late silent sessions ended.

    The time that an examinee spends during a jump, when answers can be recorded, counts as cost.
    """
    store_clock, worker_clock = FakeClock(folder / "store"), FakeClock(folder / "worker")
    environment = worker_clock.for_python() | store_clock.for_the_store()
    with (
        Served(folder, *LEAN, environment=environment) as served,
        Client(served.url, served.TOKEN) as client,
    ):
        for name, limits in TIMES.items():
            client.publish(EXAM | {"name": name, "time": limits})
        faults = {
            "API down": partial(without, kill_the_api, served),
            "workers down": partial(without, kill_the_workers, served),
            "store down": partial(without, kill_the_store, served),
            "everything down": partial(without_anything, served),
            "worker's clock forward": partial(jumped, worker_clock, JUMP_SECONDS),
            "worker's clock back": partial(jumped, worker_clock, -JUMP_SECONDS),
            "store's clock forward": partial(jumped, store_clock, JUMP_SECONDS),
            "store's clock back": partial(jumped, store_clock, -JUMP_SECONDS),
        }
        lost = {}
        for name, fault in faults.items():
            lost[name], silent = _sit_through(client, fault)
        # These lived through the last fault, and nothing but the sweep will touch them again.
        late = _wait_for_the_end(client, silent)
        _check_logs(served)
    return lost, late


def _sit_through(client, fault):
    """Half of the examinees answer while the fault lasts, and the others only after it."""
    began = [client.answer(client.start(name), 1) for name in [*TIMES] * EXAMINEES]
    eager, patient = began[:EXAMINEES], began[EXAMINEES:]
    with ThreadPoolExecutor(EXAMINEES) as threads:
        with fault():
            sent = [threads.submit(client.answer, at, 0) for at in eager]
        after = [reply.result() for reply in sent]
    after += [client.answer(at, 0) for at in patient]
    assert [at.position for at in after] == [3] * len(began), after
    pairs = zip(began, after, strict=True)
    return [(before.remaining_ms - at.remaining_ms) / 1000 for before, at in pairs], after


def _wait_for_the_end(client, silent):
    """Return by how many seconds of real time each outlasted what its last reply allowed it."""
    began, late = time.monotonic(), {}
    allowed = {at.session: min(at.remaining_ms / 1000, LIMIT_SECONDS) for at in silent}

    def all_have_ended():
        for session in allowed.keys() - {row.session for row in client.sessions(status="open")}:
            late.setdefault(session, time.monotonic() - began - allowed[session])
        return late.keys() == allowed.keys()

    wait_until(all_have_ended, 30)
    reasons = [client.resume(session).outcome.reason for session in allowed]
    assert reasons == ["time-limit", "closed"] * EXAMINEES
    return list(late.values())


def _check_logs(served):
    trust = Trust(frozenset(own_public_keys(key_path(served.data, None))))
    with open_store(served.data, None) as store:
        logs = store.events.read(store.catalog.sessions())
        assert {audit_log(log, store.designs.get, trust).verdict for log in logs} == {
            Verdict.VERIFIED
        }
