"""The client's end of live delivery: find the workers, send them requests, and await the replies.

A batch costs as much as several answers, in trips to the store and a sync to disk. So requests for
a worker gather while it is busy with this client's last batch, and then for a moment more, until
there are as many as were just in flight. A lone request waits for nothing.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import TYPE_CHECKING

import msgpack

from cutscore_schemas.batches import batched
from cutscore_schemas.http.api import Progress
from cutscore_workers.errors import UnavailableError
from cutscore_workers.live import requests
from cutscore_workers.live.requests import Reply, Request, SessionView
from cutscore_workers.live.roster import Roster
from cutscore_workers.live.waiting import WaitRecorder
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.inbox import InboxSender
from cutscore_workers.store.service_clock import HEARTBEAT_SECONDS

if TYPE_CHECKING:
    from cutscore_workers.live.handler import CommandHandler  # which loads the engine

RESEND_SECONDS = 0.75  # what a killed worker costs the requests that it held
RETRY_SECONDS = 0.05
PATIENCE_SECONDS = 3
TICK_SECONDS = 0.05
FULL_BATCH = 32  # requests, past which a larger batch saves little
GATHER_SECONDS = 0.005  # once a worker is free
BUSY_SECONDS = 0.05  # until then, or a lost reply would hold up the requests behind it
UNAWAITED = -1  # the request id of a heartbeat
NO_WORKER = "no live worker answered in time"

# For a blocking client
REQUESTS_AT_ONCE = 500
BLOCKING_PATIENCE_SECONDS = 180  # workers that have just started may be compiling


@dataclass(slots=True)
class _Waiting:
    request: Request
    reply: asyncio.Future[Reply]
    asked_at: float
    resend_at: float
    resent: int = 0
    timeout_reason: str = NO_WORKER


class WorkerClient:
    """Sends each request to a live worker, and again until one replies or patience runs out."""

    def __init__(self, url: str, patience_seconds: float = PATIENCE_SECONDS) -> None:
        self.waiting: dict[int, _Waiting] = {}
        self.resent = 0
        self.waits = WaitRecorder()
        self._inbox, self._roster = InboxSender(url), Roster()
        self._patience_seconds = patience_seconds
        self._request_ids = count()
        self._outboxes: defaultdict[str, list[int]] = defaultdict(list)  # by worker
        self._wanted: dict[str, int] = {}  # by worker: how many requests to gather, if not one
        self._gathering: dict[str, asyncio.TimerHandle] = {}
        self._may_send = asyncio.Event()
        self._posting, self._posting_since = asyncio.Lock(), inf

    @asynccontextmanager
    async def opened(self, *, heartbeat: bool = False) -> AsyncIterator[None]:
        """Run the tasks that send and listen, for the length of a `with` block.

        `heartbeat` keeps sessions' clocks running, so it is for whoever takes their answers. It
        also reports the `waits`.
        """
        jobs = self._listen(), self._send(), self._resend(), self._call_roll(heartbeat)
        tasks = list(map(asyncio.create_task, jobs))
        try:
            yield
        finally:
            # Until they have ended, since a cancellation can be lost inside redis-py.
            while tasks := [task for task in tasks if task.cancel()]:
                await asyncio.wait(tasks, timeout=TICK_SECONDS)
            await self._inbox.close()

    async def ask(self, request: Request) -> SessionView:
        """Send a request, again if need be, and wait for its reply.

        After an UnavailableError it may or may not have been carried out: repeat it.
        """
        request_id, now = next(self._request_ids), time.monotonic()
        reply: asyncio.Future[Reply] = asyncio.Future()
        self.waiting[request_id] = _Waiting(request, reply, now, now + RESEND_SECONDS)
        self._address(request_id)
        try:
            return (await reply).result()
        finally:
            del self.waiting[request_id]

    def why_unanswered(self, request: Request) -> str:
        """Say what holds up a request that is still waiting."""
        if time.monotonic() > self._posting_since + RESEND_SECONDS:
            return "the store is not answering"
        reasons = (w.timeout_reason for w in self.waiting.values() if w.request == request)
        return next(reasons, NO_WORKER)

    def _address(self, request_id: int) -> None:
        """Put a request in a worker's outbox. With no worker known, it waits for the first."""
        if self._roster.workers and (waiting := self.waiting.get(request_id)):
            worker = self._roster.worker_for(waiting.request.session, waiting.resent)
            self._outboxes[worker].append(request_id)
            if self._is_due(worker):
                self._may_send.set()

    def _is_due(self, worker: str) -> bool:
        return len(self._outboxes[worker]) >= self._wanted.get(worker, 1)

    def _gather(self, worker: str, requests: int, seconds: float = 0) -> None:
        """Hold a worker's outbox until it has so many requests, or for so many seconds."""
        self._wanted[worker] = min(requests, FULL_BATCH)
        if timer := self._gathering.pop(worker, None):
            timer.cancel()
        if requests > 1:
            loop = asyncio.get_running_loop()
            self._gathering[worker] = loop.call_later(seconds, self._gather, worker, 1)
        if self._is_due(worker):
            self._may_send.set()

    async def _send(self) -> None:
        while await self._may_send.wait():
            self._may_send.clear()
            self._roster.note_load(len(self.waiting))
            batches = [
                (worker, ids)
                for worker in list(filter(self._is_due, self._outboxes))
                for ids in batched(
                    filter(self.waiting.__contains__, self._outboxes.pop(worker)), FULL_BATCH
                )
            ]
            for worker, _ in batches:
                self._gather(worker, FULL_BATCH, BUSY_SECONDS)
            messages = [(w, self._pack(ids, map(self._request, ids))) for w, ids in batches]
            for (worker, ids), receivers in zip(batches, await self._post(messages), strict=False):
                if not receivers:  # it has stopped
                    self._roster.drop(worker)
                    for request_id in ids + self._outboxes.pop(worker, []):
                        self._address(request_id)

    async def _call_roll(self, heartbeat: bool) -> None:
        """Have every worker reply, which is how they are found."""
        while True:
            pings = [Request("ping", self._inbox.channel, self.waits.report())] if heartbeat else []
            await self._post(
                [(self._inbox.all_workers, self._pack([UNAWAITED] * heartbeat, pings))]
            )
            due = time.monotonic() + HEARTBEAT_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            while self._roster.workers and time.monotonic() < due and not self.waits.has_news:
                await asyncio.sleep(TICK_SECONDS)
            self._roster.drop_silent()

    def _request(self, request_id: int) -> Request:
        return self.waiting[request_id].request

    def _pack(self, request_ids: list[int], requests: Iterable[Request]) -> bytes:
        batch: bytes = msgpack.packb((self._inbox.channel, request_ids, list(requests)))
        return batch

    async def _post(self, messages: list[tuple[str, bytes]]) -> list[int]:
        """Publish messages, and count who got each. If the store is away, fail every request."""
        async with self._posting:
            self._posting_since = time.monotonic()
            try:
                return await self._inbox.post(messages)
            except UnavailableError as error:
                for waiting in self.waiting.values():
                    _fail(waiting, str(error))
                return []
            finally:
                self._posting_since = inf

    async def _listen(self) -> None:
        while True:
            with suppress(StoreError):
                await self._inbox.listen(self._receive)
            await asyncio.sleep(TICK_SECONDS)

    def _receive(self, message: bytes) -> None:
        worker, request_ids, replies = msgpack.unpackb(message)
        is_first = not self._roster.workers
        self._roster.note_reply(worker)
        if request_ids and request_ids != [UNAWAITED]:  # first, so that the worker waits least
            self._gather(worker, len(request_ids) + len(self._outboxes[worker]), GATHER_SECONDS)
        for request_id, reply in zip(request_ids, map(Reply._make, replies), strict=True):
            if request_id == UNAWAITED and reply.view:
                pong = reply.view
                self.waits.acknowledge(pong["echo"], pong["service_ms"], pong["recorded_ms"])
                self._roster.clients = pong["reporters"]
            elif (waiting := self.waiting.get(request_id)) and not waiting.reply.done():
                if reply.should_retry:
                    waiting.resend_at = time.monotonic() + RETRY_SECONDS
                    waiting.timeout_reason = reply.message
                else:
                    waiting.reply.set_result(reply)
        for request_id in self.waiting if is_first else ():
            self._address(request_id)

    async def _resend(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.waits.tick()
            now = time.monotonic()
            for request_id, waiting in self.waiting.items():
                if now - waiting.asked_at > self._patience_seconds:
                    _fail(waiting, waiting.timeout_reason)
                elif now > waiting.resend_at:
                    waiting.resend_at = now + RESEND_SECONDS
                    waiting.resent += 1
                    self.resent += 1
                    self._address(request_id)


def _fail(waiting: _Waiting, cause: str) -> None:
    if not waiting.reply.done():
        waiting.reply.set_exception(UnavailableError(cause))


class BlockingClient:
    """Delivers many sessions at once from ordinary, blocking code."""

    def __init__(self, exchange: Callable[[Sequence[Request]], list[SessionView]]) -> None:
        self._exchange = exchange

    def start(self, design: str, seeds: Iterable[int | None]) -> list[Progress]:
        """Start a session for each seed, on a published name or a stored design's digest."""
        return self.ask(requests.start(design, seed=seed) for seed in seeds)

    def answer(self, scores: Iterable[tuple[Progress, int]]) -> list[Progress]:
        """Score each session's pending item."""
        return self.ask(
            requests.answer(at.session, at.position or 0, at.item or "", score)
            for at, score in scores
        )

    def ask(self, asked: Iterable[Request]) -> list[Progress]:
        batches = map(self._exchange, batched(asked, REQUESTS_AT_ONCE))
        return [Progress(**view) for batch in batches for view in batch]


def in_process(handler: "CommandHandler") -> BlockingClient:
    """Make a client that does the workers' part itself."""
    return BlockingClient(lambda asked: [reply.result() for reply in handler.handle(asked)])


@contextmanager
def through_workers(url: str) -> Iterator[BlockingClient]:
    """Make a client of whichever live workers have joined the store at `url`."""
    workers, stack = WorkerClient(url, BLOCKING_PATIENCE_SECONDS), AsyncExitStack()

    async def exchange(asked: Sequence[Request]) -> list[SessionView]:
        return await asyncio.gather(*map(workers.ask, asked))

    with asyncio.Runner() as runner:
        runner.run(stack.enter_async_context(workers.opened()))
        try:
            yield BlockingClient(lambda asked: runner.run(exchange(asked)))
        finally:
            runner.run(stack.aclose())
