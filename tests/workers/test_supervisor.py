import os
import signal
import subprocess
import sys

import pytest
from rq import Callback

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.processes import supervisor
from tests.servers import is_gone, wait_until

PARENT = """
import sys
from cutscore_workers.processes.supervisor import supervise_shard_workers
with supervise_shard_workers(sys.argv[1], 1) as supervisor:
    print(*(child.process.pid for child in supervisor.children), flush=True)
    input()
"""


@pytest.fixture
def queue(real_store, study_workers):
    return real_store.study_queue


def test_a_job_cannot_name_an_unlisted_function_or_any_callback(queue, tmp_path):
    made = str(tmp_path / "made")
    job = queue.rq.enqueue("os.mkdir", made, on_failure=Callback("builtins.print"))
    wait_until(lambda: job.latest_result())
    assert "is not a job of the queue" in job.latest_result().exc_string
    assert queue.rq.fetch_job(job.id).failure_callback is None
    assert not list(tmp_path.iterdir())


def test_a_killed_worker_stops_listening_and_is_replaced(queue, study_workers, caplog):
    before, killed = queue.workers(), study_workers.children[0].process.pid
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: len(queue.workers() & before) == 1, 5)
    wait_until(lambda: len(queue.workers()) == 2)
    assert f"restarting `worker` (pid {killed}), which ended with status -9" in caplog.text


def test_workers_come_back_after_the_store_is_killed(queue, real_store):
    server = real_store.redis.info()["process_id"]
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: is_gone(server))
    real_store.server.ensure_running()
    wait_until(lambda: len(queue.workers()) == 2, 20)


def test_children_do_not_outlive_a_killed_parent(real_store):
    command = [sys.executable, "-c", PARENT, real_store.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    wait_until(lambda: is_gone(worker), 20)


def test_a_child_that_cannot_start_is_reported(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_FAILED_STARTS", 1)
    failing = supervisor.Supervisor([supervisor.Child(["worker", "--no-such-option"], {})])
    with failing, pytest.raises(CutscoreError, match="keeps failing"):
        wait_until(failing.check, 20)


def test_a_restart_that_the_system_refuses_is_tried_again(monkeypatch):
    def refuse(*_, **__):
        monkeypatch.undo()
        raise OSError("Cannot allocate memory")

    with supervisor.Supervisor([supervisor.Child(["--help"], {})]) as short_lived:
        monkeypatch.setattr(subprocess, "Popen", refuse)
        wait_until(lambda: subprocess.Popen is not refuse, 20)
        before = short_lived.children[0].process
        wait_until(lambda: short_lived.children[0].process != before, 20)
