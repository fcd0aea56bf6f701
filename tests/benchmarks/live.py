"""Live delivery over HTTP, with `appendfsync always` and the load generator on the same cores."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from random import Random
from secrets import token_hex
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import psutil
import uvicorn
import uvloop
from rq import Queue, SimpleWorker

from cutscore.audit.seals import load_signer
from cutscore.files.settings.design import load_design
from cutscore.preparation.designs import prepared
from cutscore.session.stepping import warm_up
from cutscore.wording import counted
from cutscore_schemas.batches import batched
from cutscore_workers.client import Client
from cutscore_workers.examples import EXAMPLES
from cutscore_workers.live import requests
from cutscore_workers.live.clients import WorkerClient, through_workers
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.requests import Request
from cutscore_workers.opening import open_store
from cutscore_workers.processes.supervisor import Supervisor, live_worker
from cutscore_workers.signing.keyring import ensure_signer, key_path
from cutscore_workers.store.connection import connect
from cutscore_workers.store.queues import Msgpack
from cutscore_workers.store.store import Store
from tests.benchmarks.harness import Row
from tests.designs import MAP
from tests.load import Crowd
from tests.logs import keep, log_of, sit
from tests.servers import Served, free_port, wait_until

FEW = 16
EXAMINEES = 64
CROWD = 512
SECONDS = 6
OPEN_SESSIONS = 100_000
BANK = {"recipe": {}, "D": 1}
DESIGNS = {
    "W1": {"stopping": {"method": "sprt", "delta": 0.2, "max_items": 200}},
    "long": {"stopping": {"method": "fixed", "max_items": 210}, "selection": {"at": "estimate"}}
    | MAP,
}


@contextmanager
def serving():
    with TemporaryDirectory() as folder, Served(Path(folder)) as served:
        with Client(served.url, served.TOKEN) as client:
            for name, rules in DESIGNS.items():
                client.publish({"name": name, "cutscores": [0.5], "bank": BANK, **rules})
        wait_until(lambda: served.live_workers() == 2)
        yield served


def run():
    yield from ratios()
    with serving() as served, open_store(served.data, None) as store:
        key = str(key_path(served.data, None))  # no other key can continue the workers' sessions
        baseline = _one_job_per_answer(store, key)
        yield from _load(served, f"{CROWD} examinees over HTTP", baseline, examinees=CROWD)
        yield from _blueprints(served)
        yield _size(store)
        yield from _packed_sizes()

        with through_workers(store.url) as client:
            opened = [at.model_dump() for at in client.start("W1", [None] * OPEN_SESSIONS)]
        Random(1).shuffle(opened)
        case = f"{EXAMINEES} examinees, each answer to another of {OPEN_SESSIONS:,} open sessions"
        yield from _load(served, case, baseline, resume=opened, turn=1)
        yield _pause_all(served)


def ratios():
    """Yield the rows that take under two minutes: `python -m tests.benchmarks.live`."""
    with serving() as served, open_store(served.data, None) as store:
        baseline = _one_job_per_answer(store, str(key_path(served.data, None)))
        yield Row("one RQ job per answer, two workers, no HTTP", f"{baseline:,.0f} answers/s")
        for examinees in FEW, EXAMINEES:
            yield from _load(
                served, f"{examinees} examinees over HTTP", baseline, examinees=examinees
            )
        rate = _without_http(store.url, EXAMINEES, SECONDS / 2)
        against = f"{rate / baseline:.1f}× one job per answer"
        yield Row(f"{EXAMINEES} examinees, no HTTP", f"{rate:,.0f} answers/s", against)
    yield _http_alone()
    yield _by_workers()


def _pause_all(served):
    """Pause every open session of one design, while examinees answer on another."""
    crowd, began = Crowd(served, "long"), time.monotonic()
    with Client(served.url, served.TOKEN) as client, ThreadPoolExecutor(1) as thread:
        pausing = thread.submit(client.pause_design, "W1")
        crowd.run(8, pausing.done)
    p99 = 1000 * np.percentile([seconds for _, seconds in crowd.answers], 99)
    measured = f"{time.monotonic() - began:.0f} s; others' answers meanwhile, p99 {p99:.0f} ms"
    (api,) = served.processes("api --fd")
    case = f"pause {pausing.result().sessions:,} open sessions"
    return Row(case, measured, "", api.memory_info().rss / 2**20)


class Load(NamedTuple):
    rate: float
    seconds: list[float]  # until each answer was acknowledged
    cpu_us: dict[str, float]  # of each part of the service, per answer, with starts and endings
    generator_us: float  # of the process that makes the load


def _under_load(served, design, examinees=EXAMINEES, **options):
    words = {"API": "api --fd", "workers": "worker --live", "store": "-server"}
    parts = {part: served.processes(word) for part, word in words.items()}
    return _measure(Crowd(served, design), parts, examinees, SECONDS, **options)


def _measure(crowd, parts, examinees, seconds, **options):
    def cpu_seconds():
        used = (sum(sum(p.cpu_times()[:2]) for p in some) for some in parts.values())
        return np.array([time.process_time(), *used])

    before, began = cpu_seconds(), time.monotonic()
    crowd.run(examinees, lambda: time.monotonic() > began + seconds, **options)
    rate = len(crowd.answers) / (time.monotonic() - began)
    own, *each = 1e6 * (cpu_seconds() - before) / len(crowd.answers)
    waits = [waited for _, waited in crowd.answers]
    return Load(rate, waits, dict(zip(parts, each, strict=True)), own)


def _load(served, case, baseline, **options):
    load = _under_load(served, "W1", **options)
    p50, p99 = 1000 * np.percentile(load.seconds, [50, 99])
    worker_mib = max(w.memory_info().rss for w in served.processes("worker --live")) / 2**20
    measured = f"{load.rate:,.0f} answers/s, p50 {p50:.0f} ms, p99 {p99:.0f} ms"
    yield Row(case, measured, f"{load.rate / baseline:.1f}× one job per answer", worker_mib)
    parts = ", ".join(f"{part} {us:.0f}" for part, us in load.cpu_us.items())
    parts += f"; and {load.generator_us:.0f} to make the load"
    yield Row("… CPU per answer", f"{sum(load.cpu_us.values()):.0f} µs", parts)


def _blueprints(served):
    for name in "nursing", "reading":
        ruled = prepared(load_design(EXAMPLES / name / "design.toml").with_usual_prior)
        with open_store(served.data, None) as store, through_workers(store.url) as client:
            for design in (designs := (ruled, ruled.revised(blueprint=None, sets=None))):
                store.designs.put(design)
                client.start(design.digest, [None] * EXAMINEES)  # so that its tables are built
        ruled_us, plain_us = (sum(_under_load(served, d.digest).cpu_us.values()) for d in designs)
        against = f"{ruled_us / plain_us:.2f}× the same without its blueprint"
        yield Row(f"CPU per answer over HTTP, the {name} example", f"{ruled_us:.0f} µs", against)


def _without_http(url, examinees, seconds):
    """Count the answers a second that a client gets from the workers, with no API between them."""
    random, answered_at = Random(0), []

    async def examinee(client, until):
        while time.monotonic() < until:
            at, right = await client.ask(requests.start("W1")), random.uniform(0.4, 0.9)
            while at["item"] and time.monotonic() < until:
                given = at["position"], at["item"], int(random.random() < right)
                at = await client.ask(requests.answer(at["session"], *given))
                answered_at.append(time.monotonic())

    async def everyone():
        async with (client := WorkerClient(url, 60)).opened():
            await client.ask(requests.start("W1"))  # which finds the workers
            until = time.monotonic() + 1 + seconds  # the first second goes on starts
            await asyncio.gather(*(examinee(client, until) for _ in range(examinees)))
        return sum(until - seconds <= at < until for at in answered_at) / seconds

    return uvloop.run(everyone())


def _by_workers():
    """Leave out HTTP, so that two cores have room for a second worker."""
    rates = []
    with TemporaryDirectory() as folder, open_store(Path(folder), None, create=True) as store:
        ensure_signer(key := key_path(Path(folder), None))
        store.designs.publish(
            load_design({"name": "W1", "bank": BANK, **DESIGNS["W1"], "cutscores": [0.5]})
        )
        for count in 1, 2:
            with Supervisor([live_worker(store.url, key) for _ in range(count)]):
                wait_until(lambda count=count: len(store.live_queue.workers()) == count)
                rates.append(_without_http(store.url, CROWD, SECONDS / 2))
    one, two = rates
    case = f"{CROWD} examinees, no HTTP, two workers"
    return Row(case, f"{two:,.0f} answers/s", f"{two / one:.2f}× one worker")


def _http_alone():
    """Measure the floor: uvicorn giving the same examinees a reply that it has ready."""
    port = free_port()
    (server := get_context("spawn").Process(target=_do_nothing, args=[port])).start()
    try:
        crowd = Crowd(SimpleNamespace(port=port, TOKEN=Served.TOKEN), "W1")
        crowd.run(1, lambda: crowd.answers)  # which waits for the server
        load = _measure(crowd, {"uvicorn": [psutil.Process(server.pid)]}, EXAMINEES, SECONDS / 2)
    finally:
        server.terminate()
    return Row("CPU per request, uvicorn doing nothing", f"{load.cpu_us['uvicorn']:.0f} µs")


def _do_nothing(port):
    body = b'{"session": "s", "position": 1, "item": "i", "outcome": null}'
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]

    async def app(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    uvicorn.run(app, port=port, lifespan="off", log_level="warning", proxy_headers=False)


def _size(store, sessions=500, answers=50):
    def used():
        return store.redis.info("memory")["used_memory"] / sessions

    with through_workers(store.url) as client:
        before, pending = used(), client.start("long", [None] * sessions)
        started = used()
        for _ in range(answers):
            pending = client.answer((at, at.position % 2) for at in pending)
    each = (used() - started) / answers
    return Row("store memory", f"{started - before:,.0f} B a session and {each:,.0f} B an answer")


def _packed_sizes(sessions=500):
    """Measure all that an ended session of 70 items adds to a server's memory, index and all."""
    rule = {"method": "aci", "min_items": 70, "max_items": 70}
    for cutscores in [0.5], [-1, 0, 1]:
        rules = {"cutscores": cutscores, "stopping": rule, "selection": {"at": "estimate"}}
        design = load_design({"bank": BANK, **rules} | MAP)
        names = ({"session": token_hex(16), "reference": f"candidate-{n}"} for n in range(sessions))
        logs = [log_of(sit(design, n, **named)) for n, named in enumerate(names)]
        with TemporaryDirectory() as folder, open_store(Path(folder), None, create=True) as store:

            def used(store=store):
                store.redis.connection_pool.disconnect()  # and so frees its buffers
                memory = store.redis.info("memory")
                return (memory["used_memory"] - memory["mem_aof_buffer"]) / sessions

            keep(store, design, logs[:1])
            before = used()
            for some in batched(logs[1:], 10):
                keep(store, design, some)
            unpacked = used() - before
            for some in batched(logs, 10):
                store.packing.pack([log.session for log in some])
            packed = used() - before
        case = f"an ended session of 70 items, {counted(len(cutscores), 'cutscore')}"
        yield Row(case, f"{packed:,.0f} B", f"{unpacked:,.0f} B until it is packed")


def _one_job_per_answer(store, key, answers=1000):
    """Time the same handler on as many workers, leaving out queueing and reading results."""
    with through_workers(store.url) as client:
        sessions = client.start("W1", [None] * answers)
    queue = Queue("baseline", connection=store.redis, serializer=Msgpack)
    asked = [requests.answer(at.session, 1, at.item, 1) for at in sessions]
    queue.enqueue_many([Queue.prepare_data(answer_job, (store.url, key, one)) for one in asked])
    with get_context("spawn").Pool(2) as pool:
        began, ended = zip(*pool.map(_burst, [store.url] * 2, chunksize=1), strict=True)
        pool.close()  # since RQ has taken over the signal that would end them
        pool.join()
    assert queue.finished_job_registry.count == answers
    return answers / (max(ended) - min(began))


def answer_job(url, key, request):
    return _handler(url, key).handle([Request(*request)])[0].result()


@cache
def _handler(url, key):
    return CommandHandler(Store(connect(url)), load_signer(Path(key)))


def _burst(url):
    warm_up()
    worker = SimpleWorker("baseline", connection=connect(url), serializer=Msgpack)
    began = time.monotonic()
    worker.work(burst=True, logging_level="WARNING")
    return began, time.monotonic()


if __name__ == "__main__":
    from tests.benchmarks import live  # under its own name, by which RQ finds the baseline's job

    for row in live.ratios():
        print(row.case, row.measured, row.against, sep=" | ", flush=True)
