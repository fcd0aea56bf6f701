"""The system's Redis or Valkey, run on a private socket in a data directory.

File locks, which the kernel drops when their holders die, keep order. The server holds one, so a
directory never has two servers. Each command that uses the directory shares another: the first
starts the server, and it stops when the last has gone. The third lets one at a time start it.
"""

import fcntl
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import IO, NamedTuple, Self
from urllib.parse import quote

from cutscore.files.disk import durable_file, sync
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.errors import StoreBehindError
from cutscore_workers.local_server import watchdog
from cutscore_workers.store.connection import (
    SERVER_LOCK,
    SOCKET,
    StoreError,
    StoreLoading,
    connect,
    require_own_directory,
)
from cutscore_workers.store.health import DISK_IS_FULL, Disk
from cutscore_workers.store.losses import LossDetector
from cutscore_workers.store.roles import add_users
from cutscore_workers.store.watermarks import FILE_NAME, FileWatermark

LOG = "store.log"
KEPT_TAIL = "damaged-tail-"  # and the time
USERS_LOCK = "users.lock"
START_LOCK = "start.lock"
MAX_SOCKET_PATH_BYTES = 100  # the kernel's limit is 104 on macOS and 108 on Linux
START_SECONDS = 30  # not counting the time to load the data

SETTINGS = {
    "port": "0",
    "unixsocket": SOCKET,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    "maxmemory-policy": "noeviction",
    "save": "",
    "repl-diskless-sync": "yes",  # so a backup leaves no snapshot behind
    "repl-diskless-sync-delay": "0",
    "slowlog-max-len": "0",  # it would keep examinees' references after their erasure
}

log = logging.getLogger(__name__)


@contextmanager
def local_server(folder: Path, *, with_loss: bool = False) -> Iterator["LocalServer"]:
    """Start the server of `folder`, or attach to it if it is running."""
    require_own_directory(folder := folder.absolute())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        socket = folder / SOCKET
        if len(os.fsencode(socket)) > MAX_SOCKET_PATH_BYTES:
            shortcut = Path(stack.enter_context(TemporaryDirectory(dir="/tmp"))) / "data"
            shortcut.symlink_to(folder)
            socket = shortcut / SOCKET
        users = stack.enter_context((folder / USERS_LOCK).open("a"))
        fcntl.flock(users, fcntl.LOCK_SH)  # waits while an unused server is being stopped
        server = LocalServer(folder, socket)
        try:
            server.ensure_running(with_loss=with_loss)
            yield server
        finally:
            if _try_lock(users):
                server.stop()
            else:
                fcntl.flock(users, fcntl.LOCK_SH)  # if the watchdog is stopping it, wait for that


class DamagedTail(NamedTuple):
    """What follows the last whole transaction of an append-only file. A cut can be undone."""

    file: Path
    sound_bytes: int
    kept: Path  # holds the tail while it is cut off

    def __str__(self) -> str:
        return f"{self.file}: is damaged from byte {self.sound_bytes:,}"

    @classmethod
    def find(cls, folder: Path, server: str) -> Self | None:
        if (file := _last_file(folder)) is None:
            return None
        # Under this name the server's program is its own checker. Without --fix it only reads.
        name = Path(server).name.replace("-server", "-check-aof")
        checked = subprocess.run([name, file], executable=server, capture_output=True)
        found = re.search(rb"ok_up_to=(\d+)", checked.stdout)
        if not found or (sound_bytes := int(found[1])) >= file.stat().st_size:
            return None
        return cls(file, sound_bytes, folder / f"{KEPT_TAIL}{time.time_ns()}")

    def cut(self) -> None:
        """Move the tail out of the file, and into `kept`."""
        with self.file.open("rb") as damaged, durable_file(self.kept) as copy:
            damaged.seek(self.sound_bytes)
            shutil.copyfileobj(damaged, copy)
        os.truncate(self.file, self.sound_bytes)
        sync(self.file)

    def put_back(self) -> None:
        """Leave the file as it was found. Its server must have stopped."""
        os.truncate(self.file, self.sound_bytes)
        with self.kept.open("rb") as tail, self.file.open("ab") as file:
            shutil.copyfileobj(tail, file)
        sync(self.file)
        self.kept.unlink()


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class LocalServer:
    """The server of one data directory, whichever process has started it."""

    def __init__(self, folder: Path, socket: Path) -> None:
        self.folder = folder
        self.url = f"unix://{quote(str(socket))}"
        self._redis = connect(self.url)
        self.damaged_tail: Path | None = None  # where one was put, to start `with_loss`
        self._watermark_file = folder / FILE_NAME

    def is_running(self) -> bool:
        """Tell whether the server's process exists, whether or not it answers."""
        with (self.folder / SERVER_LOCK).open("a") as lock:
            return not _try_lock(lock)

    def ensure_running(self, *, with_loss: bool = False) -> None:
        """Start the server unless it is running, and wait until it answers.

        A damaged tail is cut off its file if it was never acknowledged, or else `with_loss`.
        """
        with (self.folder / START_LOCK).open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if self._answers() or self._repair(with_loss):
                with suppress(StoreError):  # if it has died again, whoever starts it next adds them
                    add_users(self._redis)
                return
        cause = DISK_IS_FULL if Disk(self.folder).is_full() else self.last_words()
        raise CutscoreError(f"{self.folder / LOG}: the store did not start\n{cause}")

    def last_words(self) -> str:
        """Return the last lines of the server's log."""
        with (self.folder / LOG).open(errors="replace") as said:
            return "".join(deque(said, 3)).rstrip()

    def stray_files(self) -> list[Path]:
        """List the files that hold sessions, and that the server will never rewrite.

        They are damaged tails, and what a server that was killed had begun to write.
        """
        patterns = f"*{KEPT_TAIL}*", "temp-*", "appendonlydir/temp-*.incr"
        return sorted(path for pattern in patterns for path in self.folder.glob(pattern))

    def snapshot(self, folder: Path) -> None:
        """Write all that the server holds into `folder`, which a server can then start from."""
        if (client := shutil.which("redis-cli") or shutil.which("valkey-cli")) is None:
            raise CutscoreError("a backup needs redis-cli or valkey-cli on PATH")
        # A snapshot is also a valid append-only file. Under the name dump.rdb, a server with
        # appendonly on would ignore it and start empty.
        command = [client, "-s", SOCKET, "--rdb", str(folder.absolute() / "appendonly.aof")]
        taken = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if taken.returncode:
            raise CutscoreError(f"the store gave no snapshot: {taken.stderr.strip()}")

    def stop(self) -> None:
        with suppress(StoreError):
            self._redis.shutdown()
        deadline = time.monotonic() + START_SECONDS
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _answers(self) -> bool:
        """Start the server if need be, and wait until it answers, exits or is late."""
        deadline, started = time.monotonic() + START_SECONDS, None
        while True:
            try:
                return self._redis.ping()
            except StoreLoading:
                deadline = time.monotonic() + START_SECONDS
            except StoreError:
                if time.monotonic() > deadline or (started and not started.is_alive()):
                    return False
                started = started or self._start()
            time.sleep(0.01)

    def _repair(self, with_loss: bool) -> bool:
        """Start the server without its file's damaged tail, and undo that if it loses anything.

        If this is interrupted, the watermark still shows a loss. With no watermark, nothing is cut.
        """
        if self.is_running() or not (tail := DamagedTail.find(self.folder, _server())):
            return False
        if not (with_loss or self._watermark_file.exists()):
            raise StoreBehindError(
                f"{tail}, and nothing shows whether the rest was acknowledged. Put back a whole "
                "copy, or go on without the rest with `cutscore accept-loss`"
            )
        watermark = None if with_loss else FileWatermark(self._watermark_file, writes=False)
        tail.cut()
        if not self._answers():
            self._put_back(tail)
            return False
        if with_loss:
            self.damaged_tail = tail.kept
            log.warning("moved the damaged tail of %s to %s", tail.file, tail.kept)
        elif loss := LossDetector(self._redis, watermark).loss():
            self.stop()
            self._put_back(tail)
            raise StoreBehindError(f"{tail}, so {loss}")
        else:
            tail.kept.unlink()
            log.warning("cut a damaged tail, which was never acknowledged, off %s", tail.file)
        return True

    def _put_back(self, tail: DamagedTail) -> None:
        """Undo a cut, unless the server is still there: it may yet acknowledge what it appends."""
        if self.is_running():
            log.warning("the damaged tail of %s stays in %s", tail.file, tail.kept)
        else:
            tail.put_back()

    def _start(self) -> Thread | None:
        """Start the server, and return a thread that lasts as long. None if it is running."""
        with (self.folder / SERVER_LOCK).open("a") as lock, (self.folder / LOG).open("a") as said:
            if not _try_lock(lock):
                return None
            settings = SETTINGS | {"maxmemory": str(_memory_bytes() // 2)}
            # So that `_repair` can tell whether a damaged tail matters.
            if self._watermark_file.exists() or _ends_in_zeros(self.folder):
                settings["aof-load-truncated"] = "no"
            options = [word for name, value in settings.items() for word in (f"--{name}", value)]
            watch = [sys.executable, "-IS", watchdog.__file__, USERS_LOCK, str(lock.fileno())]
            process = subprocess.Popen(
                [*watch, _server(), *options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                pass_fds=[lock.fileno()],
                umask=0o077,
                start_new_session=True,  # so that Ctrl-C stops its users first
            )
        waiting = Thread(target=process.wait, daemon=True)
        waiting.start()
        return waiting


def _server() -> str:
    if (server := find_server()) is None:
        raise CutscoreError(
            "a local store needs redis-server or valkey-server on PATH. Install one "
            "(apt install redis-server, brew install valkey), or give --redis URL"
        )
    return str(Path(server).absolute())


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _memory_bytes() -> int:
    """Find how much memory this machine, or this container, may use."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no cgroup, or one without a limit
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


def _ends_in_zeros(folder: Path) -> bool:
    """Tell zeros from a torn tail, for which a server takes them if they begin in a header."""
    if (path := _last_file(folder)) is None or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\0"


def _last_file(folder: Path) -> Path | None:
    """Find the file that the server appends to: the only one, until Redis 7."""
    manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
    if manifest.exists():
        names = re.findall(r"^file (\S+) .*type [bi]", manifest.read_text(), re.MULTILINE)
        file = manifest.with_name(names[-1]) if names else None
    else:
        file = folder / "appendonly.aof"
    return file if file and file.exists() else None
