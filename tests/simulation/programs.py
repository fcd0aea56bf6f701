"""The service's commands as simulated processes, with stand-ins for uvicorn and RQ."""

import asyncio
import json
from typing import NamedTuple

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.api.server import DRAIN_SECONDS, _with_short_cut
from cutscore_workers.store import keys, queues
from cutscore_workers.store.connection import StoreError
from tests.simulation.scheduler import Process, now, sleep, this_process

LATEST_RELEASE = 2


class Program(Process):
    """One run of a command. Anything that it raises but a refusal ends the simulation."""

    def __init__(self, name, command, release=LATEST_RELEASE, rotations=0, seconds_to_start=0.0):
        super().__init__(name)
        self.release, self.rotations = release, rotations  # of the key, before it was read
        self.status = None  # on exit, unless it is killed
        self.began, self.is_serving = now(), False
        self.stop = self.kill  # what SIGTERM does
        self.spawn(self._run, command, seconds_to_start)

    def _run(self, command, seconds_to_start):
        sleep(seconds_to_start)
        try:
            command()
            self.status = 0
        except typer.Exit as ending:
            self.status = ending.exit_code
        except CutscoreError as error:
            self.status, self.output = 2, f"{self.output}error: {error}\n"
        self.kill()


class Reply(NamedTuple):
    status: int  # 0 if there was none
    text: str

    @property
    def is_failure(self):
        """Whether the service turned the request away, through no fault of the request."""
        return self.status in (0, 429) or self.status >= 500

    def json(self):
        return json.loads(self.text)


def serve_http(app, listener):
    """Be uvicorn. The process's `take` is given each request, and a function for its reply."""
    process, dispatch, in_hand = this_process(), _with_short_cut(app), {}

    async def handle(method, path, headers, body, answer):
        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        (path, _, query), sent = path.partition("?"), []
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
        await dispatch(scope | {"headers": headers, "scheme": "http"}, receive, send)
        del in_hand[answer]
        answer(Reply(sent[0]["status"], b"".join(each["body"] for each in sent[1:]).decode()))

    def reset_connections():
        for answer in in_hand:
            answer(Reply(0, "connection reset"))

    async def main():
        def take(*request):
            in_hand[request[-1]] = loop.create_task(handle(*request))
            loop._write_to_self()

        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        async with app.router.lifespan_context(app):
            process.take, process.is_serving = take, True
            process.stop = lambda: loop.call_soon_threadsafe(stopping.set)
            await stopping.wait()
            process.is_serving = False
            if in_hand:
                await asyncio.wait(in_hand.values(), timeout=DRAIN_SECONDS)

    process.on_exit.append(reset_connections)
    asyncio.run(main())


def join_queue(worker, url, queue, functions, own_job):
    """Be `QueueWorker.__init__`."""
    worker.name, worker.connection = this_process().name, queues.connect(url)
    worker.job = functions[own_job.kind]


def run_jobs(worker):
    """Be RQ, which records each job before it runs it, and quits if the store refuses that."""
    process = this_process()
    process.is_serving, process.stop = True, lambda: setattr(worker, "told_to_stop", True)
    while not (worker.told_to_stop or worker.is_leaving):
        worker.connection.setrange(keys.NOTHING, 0, "")
        try:
            worker.job()
        except StoreError as error:
            queues.log_store_error(error)
