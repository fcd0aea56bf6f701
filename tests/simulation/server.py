"""A simulated Redis server, with its disk, its clock and perhaps a replica.

Like the real one it has one thread, which runs all the commands that are waiting, syncs once if any
of them wrote, and only then lets their replies and messages out.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from redis import ConnectionError as Disconnected
from redis import ResponseError
from redis.exceptions import OutOfMemoryError

from cutscore_workers.store.health import REQUIRED
from tests.simulation.keyspace import Keyspace, flags_of, run_script
from tests.simulation.scheduler import Process, now, scheduler

EPOCH = 1_800_000_000  # the date at which each run begins, in seconds
MAXMEMORY = 10**9
REPLICA = "10.0.0.2", 6379
FULL = "command not allowed when used memory > 'maxmemory'."


class Write(NamedTuple):
    at: float
    by: Process
    words: list[bytes]


@dataclass
class Request:
    """Commands that were sent together. `answer` is given their replies, or else an exception."""

    by: Process
    commands: list[list[bytes]]
    answer: object
    subscriber: object = None  # whose connection it is, if it subscribes
    replies: list = field(default_factory=list)
    waits_until: float | None = None  # in WAIT


class Server:
    def __init__(self, network, has_replica, watcher):
        """`watcher` is told of each batch of writes, and when the server has lost some."""
        self._network, self.has_replica, self._watcher = network, has_replica, watcher
        self.keyspace = Keyspace()
        self.history = []  # every write that its data is made of
        self._rewritten, self._rewritten_at = b"", 0  # the start of its file, and its place in that
        self._snapshot = b""
        self.synced = self.replicated = 0  # how much of the history is on disk, and on the replica
        self.failovers = self.starts = 0
        self.loaded_at = -inf  # when it last came back after it had stopped
        self._subscribers = defaultdict(list)
        self._waiting, self._unsent, self._in_wait = [], [], []
        self._is_busy = self._has_written = False

        # What faults change
        self.is_up, self.refuses_rewrites = True, False
        self.fullness = 0.1
        self.sync_seconds = 0.002
        self.stalled_until = self.replica_stalled_until = 0.0
        self.clock_error = 0.0

    def time(self):
        return EPOCH + now() + self.clock_error

    def files(self):
        """Return what its snapshot and its append-only file hold."""
        writes = self.history[self._rewritten_at :]
        appended = (word for write in writes for word in write.words)
        return b" ".join([self._snapshot, self._rewritten, *appended])

    def stop(self):
        """Die, and so cut every connection."""
        self.is_up, self._is_busy, self.starts = False, False, self.starts + 1
        unanswered = [request.answer for request in self._waiting + self._in_wait]
        unanswered += (send for send, _ in self._unsent)
        unanswered += (each.deliver for some in self._subscribers.values() for each in some)
        self._waiting, self._unsent, self._in_wait = [], [], []
        self._subscribers.clear()
        for send in unanswered:
            send(Disconnected("Connection closed by server."))

    def load(self, history):
        """Replace its data by what these writes make."""
        self.keyspace, self.history = Keyspace(), list(history)
        for write in history:
            self.keyspace.run(write.words, self.time())
        self.synced = self.replicated = len(history)
        self._rewritten_at = min(self._rewritten_at, len(history))
        self._watcher.reloaded(history)

    def restore(self, history):
        """Start from a snapshot, which holds nothing that had been deleted when it was taken."""
        self.load(history)
        self._snapshot = b""
        self._rewritten, self._rewritten_at = self.keyspace.dump(), len(history)

    def receive(self, request):
        if not self.is_up:
            request.answer(Disconnected("Connection refused."))
            return
        self._waiting.append(request)
        if not self._is_busy:
            self._turn(self.starts)

    def unsubscribe(self, subscriber):
        for subscribers in self._subscribers.values():
            if subscriber in subscribers:
                subscribers.remove(subscriber)

    def _turn(self, starts):
        """Finish the last turn, and run the commands that have come since."""
        if starts != self.starts:
            return
        self._is_busy = True
        if now() < self.stalled_until:
            scheduler.after(self.stalled_until - now(), self._turn, starts)
            return
        self._send_all()
        waiting, self._waiting = self._waiting, []
        for request in waiting:
            self._run_request(request)
        if writes := self.history[self.synced :]:
            self._watcher.written(writes)
            scheduler.after(self.sync_seconds, self._turn, starts)
        else:
            self._send_all()
            self._is_busy = False

    def _send_all(self):
        self.synced = len(self.history)
        if now() >= self.replica_stalled_until:
            self.replicated = self.synced
        unsent, self._unsent = self._unsent, []
        for send, what in unsent:
            send(what)

    def _run_request(self, request):
        for words in request.commands[len(request.replies) :]:
            if words[0] == b"WAIT" and self._must_wait(request, int(words[2]) / 1000):
                return
            self._request, self._has_written = request, False
            try:
                request.replies.append(self._run(words))
            except ResponseError as refusal:
                request.replies.append(refusal)
        self._unsent.append((request.answer, request.replies))

    def _must_wait(self, request, seconds):
        """Put a request aside until the replica has caught up, or for so many seconds."""

        def go_on():
            if request in self._in_wait:
                self._in_wait.remove(request)
                self.receive(request)

        request.waits_until = request.waits_until or now() + seconds
        if self.replicated == len(self.history) or now() >= request.waits_until:
            return False
        self._in_wait.append(request)
        until = min(self.replica_stalled_until, request.waits_until)
        scheduler.after(max(until - now(), 0.001), go_on)
        return True

    def _run(self, words):
        name = words[0].upper()
        if own := _OWN_COMMANDS.get(name):
            return own(self, *words[1:])
        if self.fullness >= 1:
            # A script that has written is let run to its end.
            if b"denyoom" in flags_of(name) and not self._has_written:
                raise OutOfMemoryError(FULL)
            self._has_written |= b"write" in flags_of(name)
        reply, has_changed = self.keyspace.run(words, self.time())
        if words[1:]:
            self._watcher.used(words[1])
        if has_changed:
            self.history.append(Write(now(), self._request.by, words))
        return reply

    # The commands that are about the server, not its data

    def _eval(self, script, count, *words):
        return run_script(script, [*words[: int(count)]], [*words[int(count) :]], self._run)

    def _time(self):
        return [b"%d" % part for part in divmod(round(self.time() * 10**6), 10**6)]

    def _publish(self, channel, message):
        for subscriber in self._subscribers[channel]:
            heard = {"type": "message", "channel": channel, "data": message}
            self._unsent += [(subscriber.deliver, heard)] * self._network.copies()
        return len(self._subscribers[channel])

    def _subscribe(self, *channels):
        if (subscriber := self._request.subscriber).is_open:
            for channel in channels:
                self._subscribers[channel].append(subscriber)
                self._unsent.append((subscriber.deliver, {"type": "subscribe"}))

    def _pubsub(self, _numsub, *channels):
        return [word for name in channels for word in (name, len(self._subscribers[name]))]

    def _info(self, *_sections):
        facts = {
            "redis_version": "7.0.15",
            "run_id": f"run{self.starts}",
            "role": "master",
            "maxmemory": MAXMEMORY,
            "used_memory": int(self.fullness * MAXMEMORY),
            "aof_enabled": 1,
            "aof_last_bgrewrite_status": "ok",
            "aof_rewrite_in_progress": 0,
            "aof_rewrite_scheduled": 0,
            "rdb_bgsave_in_progress": 0,
            "rdb_last_bgsave_status": "ok",
        }
        return "".join(f"{name}:{value}\r\n" for name, value in facts.items()).encode()

    def _config(self, _get, name):
        return [name, REQUIRED.get(name.decode(), "").encode()]

    def _bgrewriteaof(self):
        if self.refuses_rewrites:
            raise ResponseError("Can't execute an AOF background rewriting.")
        self._rewritten, self._rewritten_at = self.keyspace.dump(), len(self.history)
        return b"Background append only file rewriting started"

    def _bgsave(self, *_):
        self._snapshot = self.keyspace.dump()
        return b"Background saving started"

    def _role(self):
        host, port = REPLICA
        replica = [host.encode(), b"%d" % port, b"%d" % self.replicated]
        return [b"master", len(self.history), [replica] * self.has_replica]


_OWN_COMMANDS = {
    b"EVAL": Server._eval,
    b"TIME": Server._time,
    b"PUBLISH": Server._publish,
    b"SUBSCRIBE": Server._subscribe,
    b"PUBSUB": Server._pubsub,
    b"INFO": Server._info,
    b"CONFIG": Server._config,
    b"BGREWRITEAOF": Server._bgrewriteaof,
    b"BGSAVE": Server._bgsave,
    b"ROLE": Server._role,
    b"WAIT": lambda server, *_: int(server.replicated == len(server.history)),
    b"PING": lambda _: b"PONG",
    b"SLOWLOG": lambda *_: b"OK",
}
