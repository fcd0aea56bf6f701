"""Fixtures that run a real server and real workers."""

import time

import psutil
import pytest

from cutscore_workers.jobs.pool import batch_pool
from cutscore_workers.jobs.queues import listening, open_queue
from cutscore_workers.store.opening import open_store


def wait_until(condition, seconds=90):
    """The first true value of `condition`. The limit allows for a first compilation."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def real_store(tmp_path_factory):
    """A private server for this module: `.redis`, `.url` and `.server.folder`."""
    with open_store(tmp_path_factory.mktemp("store"), None, create=True) as store:
        yield store


@pytest.fixture(scope="module")
def batch_workers(real_store):
    """A pool of two workers for studies and audits, both listening."""
    with batch_pool(real_store.url, 2) as pool:
        wait_until(lambda: len(listening(open_queue(real_store.redis))) == 2)
        yield pool
