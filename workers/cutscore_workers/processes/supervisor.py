"""Child processes that are restarted when they die or hang, and never outlive their parent."""

import logging
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from typing import Self

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.store.connection import url_of_user

SUPERVISED = "CUTSCORE_SUPERVISED"
PLAIN_LOG = "CUTSCORE_PLAIN_LOG"  # set for a worker whose messages a person reads
STOP_SECONDS = 10
RETRY_SECONDS = 1
SETTLED_SECONDS = 20  # a child that lasted this long did start
MAX_FAILED_STARTS = 3
HUNG_SECONDS = 20
HEARTBEAT_SECONDS = 0.25
WATCH_SECONDS = 0.05

log = logging.getLogger(__name__)


@dataclass
class Child:
    """A cutscore command. Secrets go in `environment`, which other users cannot list."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    descriptors: Sequence[int] = ()
    graceful: bool = True  # whether its work in hand is worth waiting for
    patience: int = 1  # how many times `hung_seconds` it may be silent
    failed_starts: int = 0
    started_at: float = field(init=False)
    process: subprocess.Popen[bytes] = field(init=False)
    _line: socket.socket = field(init=False)  # to its stdin; see `exit_with_parent`
    _silent_seconds: float = field(init=False)

    def __str__(self) -> str:
        return f"`{' '.join(self.arguments)}` (pid {self.process.pid})"

    def start(self) -> None:
        inherited = {k: v for k, v in os.environ.items() if not _is_secret(k)}
        self.started_at = time.monotonic()
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cutscore_workers", *self.arguments],
                env={**inherited, **self.environment, SUPERVISED: "1"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=self.descriptors,
                process_group=0,  # Ctrl-C goes to the parent, which stops its children in order
            )
        ours.setblocking(False)
        self._line, self._silent_seconds = ours, -SETTLED_SECONDS  # its imports take a while

    def kill_if_hung(self, limit_seconds: float) -> None:
        """Call every `WATCH_SECONDS`. Calls are counted, so a pause of the machine is no hang."""
        try:
            self._line.recv(4096)
            self._silent_seconds = 0
        except OSError:
            self._silent_seconds += WATCH_SECONDS
        if self._silent_seconds > self.patience * limit_seconds:
            log.warning("killing %s, which has hung", self)
            self._silent_seconds = 0
            self.process.kill()

    def revive(self) -> None:
        """Start the child again if it has died: at once, unless it keeps failing to start."""
        status, lasted = self.process.poll(), time.monotonic() - self.started_at
        if status is None or (status > 0 and lasted < min(self.failed_starts, MAX_FAILED_STARTS)):
            return
        self.failed_starts = (
            self.failed_starts + 1 if status > 0 and lasted < SETTLED_SECONDS else 0
        )
        log.warning("restarting %s, which ended with status %d", self, status)
        self._line.close()
        self.start()

    def stop(self) -> None:
        if self.graceful:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        self.process.kill()
        self.process.wait()
        self._line.close()


class Supervisor:
    """Keeps children running inside a `with` block, and then stops them in the order given."""

    def __init__(self, children: Sequence[Child]) -> None:
        self.children = children
        self._hung_seconds = hung_seconds()
        self._closing = Event()
        self._watcher = Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        for child in self.children:
            child.start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._watcher.join()
        for child in self.children:
            child.stop()

    def check(self) -> None:
        """Raise if a child cannot start, so that nobody waits for it for ever."""
        for child in self.children:
            if child.failed_starts >= MAX_FAILED_STARTS:
                raise CutscoreError(f"`cutscore {child.arguments[0]}` keeps failing; see above")

    def _watch(self) -> None:
        while not self._closing.wait(WATCH_SECONDS):
            try:
                for child in self.children:
                    child.kill_if_hung(self._hung_seconds)
                    child.revive()
            except OSError as error:  # as when the shortage of memory that killed it lasts
                log.error("cannot start a process: %s", error)
                self._closing.wait(RETRY_SECONDS)


def as_role(url: str, role: str) -> dict[str, str]:
    """Make a child's environment. A local store has a user for each role; another gives one."""
    return {"CUTSCORE_REDIS_URL": url_of_user(url, role)}


def live_worker(url: str, key: Path) -> Child:
    return Child(["worker", "--live", "--key", str(key)], as_role(url, "live"))


def shard_worker(
    url: str,
    nice: bool = False,
    *,
    audits: bool = False,
    exports: bool = False,
    plain: bool = False,
) -> Child:
    """Describe a worker for studies, or else for `audits`; see `shards/jobs.py`."""
    arguments = ["worker", *["--nice"] * nice, *["--audits"] * audits, *["--exports"] * exports]
    environment = as_role(url, "audit" if audits else "study") | ({PLAIN_LOG: "1"} if plain else {})
    # At low priority on a busy machine, it may get little time to show that it is well.
    return Child(arguments, environment, graceful=False, patience=2 if nice else 1)


def supervise_shard_workers(url: str, size: int, **kind: bool) -> Supervisor:
    """Make a supervisor of a command's own workers, for studies unless `kind` says otherwise.

    They share the command's terminal, so they write plain messages and no JSON.
    """
    return Supervisor([shard_worker(url, plain=True, **kind) for _ in range(size)])


def hung_seconds() -> float:
    """Say how long a process may show no sign of life before it is replaced."""
    given = os.environ.get("CUTSCORE_HUNG_SECONDS") or str(HUNG_SECONDS)
    if not (given.isascii() and given.isdigit() and 1 <= int(given) <= 86_400):
        raise CutscoreError("CUTSCORE_HUNG_SECONDS must be a whole number from 1 to 86400")
    return int(given)


def exit_with_parent() -> None:
    """In a supervised child, exit once stdin closes, as it does however the parent dies.

    Until then, keep writing to it, which shows the parent that this process has not frozen.
    """

    def wait() -> None:
        line = socket.socket(fileno=os.dup(sys.stdin.fileno()))
        with suppress(OSError):
            while not select.select([line], [], [], HEARTBEAT_SECONDS)[0]:
                line.send(b".")
        os._exit(0)

    if os.environ.pop(SUPERVISED, None):
        Thread(target=wait, daemon=True).start()


def _is_secret(variable: str) -> bool:
    return variable.startswith(("CUTSCORE_TOKEN", "CUTSCORE_KEY", "CUTSCORE_REDIS"))
