"""Break a running `cutscore serve` under load, then check what it kept."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from threading import Event

import psutil

from cutscore.audit.findings import Verdict
from cutscore.audit.seals import Trust
from cutscore.state import replay
from cutscore_schemas.stored.log import decode
from cutscore_schemas.stored.seal import Receipt
from cutscore_workers.opening import open_store
from cutscore_workers.signing.keyring import key_path, own_public_keys
from cutscore_workers.store.connection import SOCKET, connect
from tests.load import Crowd
from tests.logs import audit_log
from tests.servers import is_gone, wait_until


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(is_gone(process.pid) for process in processes))


def kill_a_worker(served, random):
    kill([random.choice(wait_until(lambda: served.processes("worker --live")))])


def kill_the_api(served, random):
    kill(served.processes("api --fd"))


def kill_the_store(served, random):
    kill([p for p in served.processes("-server") if "watchdog.py" not in " ".join(p.cmdline())])


def drop_the_workers_replies(served, random):
    with connect(f"unix://{served.data / SOCKET}") as redis:
        redis.client_kill_filter(_type="pubsub")


def kill_the_supervisor(served, random):
    children = served.processes("cutscore_workers ")
    served.process.kill()
    served.process.wait()
    served.start()  # at once, while its children and its store may still be there
    wait_until(lambda: all(is_gone(child.pid) for child in children))


def kill_everything(served, random):
    kill([psutil.Process(served.process.pid), *served.processes()])
    served.process.wait()
    served.start()


FAULTS = [
    kill_a_worker,
    kill_the_api,
    kill_the_store,
    drop_the_workers_replies,
    kill_the_supervisor,
    kill_everything,
]


def survive(served, design, faults, answers_between, examinees, seed):
    """Run a crowd through each fault in turn. It loses one reply in a hundred itself."""
    crowd, random, done = Crowd(served, design, seed, lose_replies=0.01), Random(seed), Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(crowd.run, examinees, done.is_set)

        def let_them_answer():
            goal = len(crowd.answers) + answers_between
            wait_until(lambda: len(crowd.answers) >= goal or running.done())

        try:
            for fault in faults:
                let_them_answer()
                fault(served, random)
            let_them_answer()
        finally:
            done.set()
        running.result()
    return crowd


def check_nothing_lost_or_doubled(served, crowd, url=None):
    trust = Trust(frozenset(own_public_keys(key := key_path(served.data, None))))
    with open_store(None if url else served.data, url, key) as store:
        assert sorted(store.catalog.sessions()) == sorted(crowd.acknowledged)
        for log in store.events.read(crowd.acknowledged):
            state = replay(decode(log.records))
            assert (
                list(zip(state.items, state.scores, strict=False))
                == crowd.acknowledged[log.session]
            )
            verdict = audit_log(log, store.designs.get, trust).verdict
            if told := crowd.outcomes.get(log.session):
                assert verdict is Verdict.VERIFIED
                assert told["outcome"].items() >= state.outcome._asdict().items()
                assert Receipt(**told["receipt"]).seal == log.seal
            else:
                assert verdict is Verdict.OPEN
