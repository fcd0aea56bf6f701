"""Examinees who sit exams over HTTP as fast as they can, and note what was acknowledged.

They speak HTTP themselves, since a client library would use more CPU than the server.
"""

import asyncio
import re
import time
from contextlib import closing, suppress
from random import Random
from secrets import token_hex

import uvloop
from msgspec import json

LENGTH = re.compile(rb"content-length: (\d+)")
RETRY_SECONDS = 0.05
PATIENCE_SECONDS = 120


class Crowd:
    def __init__(self, served, design, seed=0, lose_replies=0.0):
        self.served, self.design = served, design
        self.random, self.lose_replies = Random(seed), lose_replies
        self.acknowledged = {}  # session -> [(item, score), …]
        self.outcomes = {}
        self.answers = []  # (position, seconds until acknowledged)

    def run(self, examinees, until, resume=(), turn=None):
        """Answer until `until()`. Each examinee takes a session from `resume`, or else starts one,
        and leaves it at its end or after `turn` answers."""
        resume = iter(resume)

        async def examinee():
            with closing(_Connection(self)) as connection:
                while not until():
                    at = next(resume, None) or await self._start(connection)
                    await self._sit(connection, at, until, turn)

        async def everyone():
            await asyncio.gather(*(examinee() for _ in range(examinees)))

        uvloop.run(everyone())

    async def _start(self, connection):
        key = f"Idempotency-Key: {token_hex(8)}\r\n"
        return await connection.post("/v1/sessions", {"design": self.design}, key)

    async def _sit(self, connection, at, until, turn):
        given = self.acknowledged.setdefault(at["session"], [])
        right = self.random.uniform(0.4, 0.9)
        while at["item"] and not until() and len(given) != turn:
            score = int(self.random.random() < right)
            answer = {"position": at["position"], "item": at["item"], "score": score}
            began = time.perf_counter()
            at = await connection.post(f"/v1/sessions/{at['session']}/responses", answer)
            self.answers.append((answer["position"], time.perf_counter() - began))
            given.append((answer["item"], score))
        if at["outcome"]:
            self.outcomes[at["session"]] = at


class _Connection:
    def __init__(self, crowd):
        self.crowd, self.transport = crowd, None

    async def post(self, path, body, headers=""):
        """Repeat until acknowledged. Any refusal but 429 or 503 is a failure."""
        content, deadline = json.encode(body), time.monotonic() + PATIENCE_SECONDS
        request = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Authorization: Bearer {self.crowd.served.TOKEN}\r\n{headers}"
            f"Content-Length: {len(content)}\r\n\r\n"
        ).encode() + content
        while time.monotonic() < deadline:
            with suppress(OSError):
                if self.transport is None or self.transport.is_closing():
                    await self._connect()
                self.replies.next = self.loop.create_future()
                self.transport.write(request)
                status, reply = await self.replies.next
                assert status in (200, 201, 429, 503), (status, reply)
                if status < 300 and self.crowd.random.random() >= self.crowd.lose_replies:
                    return json.decode(reply)
            self.close()
            await asyncio.sleep(RETRY_SECONDS)
        raise TimeoutError(path)

    async def _connect(self):
        self.loop, address = asyncio.get_running_loop(), ("127.0.0.1", self.crowd.served.port)
        self.transport, self.replies = await self.loop.create_connection(_Replies, *address)

    def close(self):
        if self.transport:
            self.transport.close()


class _Replies(asyncio.Protocol):
    """Gives each reply's status and body to the future `next`. Streams take twice the CPU."""

    next, _read = None, b""

    def data_received(self, data):
        self._read += data
        head, is_whole, body = self._read.partition(b"\r\n\r\n")
        if is_whole and len(body) == int(LENGTH.search(head)[1]) and not self.next.done():
            self._read = b""
            self.next.set_result((int(head[9:12]), body))

    def connection_lost(self, _):
        if self.next and not self.next.done():
            self.next.set_exception(ConnectionResetError())
