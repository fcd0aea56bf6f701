"""The files outside a store that remember how far it had got. `losses.py` uses them."""

import fcntl
import mmap
import os
import time
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from struct import Struct
from threading import Event, Thread
from weakref import finalize

import numpy as np

from cutscore.files.disk import durable_file
from cutscore_schemas.errors import CutscoreError

FILE_NAME = "acknowledged"
NAME_BYTES = 16
PROCESS_SLOTS = 62  # so that the file is one sector, which a disk writes whole
SYNC_SECONDS = 1

LENGTH_SLOTS = 2**19
FORGOTTEN_AT, OUTDATED_AT, FIRST_LENGTH = range(3)  # the first two slots hold times
TABLE_BYTES = 8 * LENGTH_SLOTS
OUTDATED = 2**21  # a slot's bit; below it is the length, and above it a hash of the session's id

_TIME = Struct(">Q")
_FILE = Struct(f">{NAME_BYTES}s{PROCESS_SLOTS}Q")


class Watermark:
    """The time of the last acknowledged commit, kept for as long as this process runs.

    It is a time on the store's clock, in microseconds.
    """

    def __init__(self) -> None:
        self.name = token_hex(NAME_BYTES // 2)
        self.path: Path | None = None
        self._time_us = 0

    def time_us(self) -> int:
        return self._time_us

    def remember(self, time_us: int) -> None:
        self._time_us = max(self._time_us, time_us)


class FileWatermark(Watermark):
    """A watermark that this machine's processes share, and that outlasts them.

    It is written before each reply, and synced in the background. So it may be a moment behind
    after a power cut, but is never ahead of the store. The file holds a random name and then a slot
    for each process that is writing, so that none waits for another or overwrites a later time.
    """

    def __init__(self, path: Path, *, writes: bool) -> None:
        super().__init__()
        if writes and not path.exists():
            with suppress(FileExistsError), durable_file(path, replace=False) as file:
                file.write(_FILE.pack(self.name.encode(), *[0] * PROCESS_SLOTS))
        self._descriptor = os.open(path, os.O_RDWR if writes else os.O_RDONLY)
        finalize(self, os.close, self._descriptor).atexit = False
        content = os.pread(self._descriptor, _FILE.size + 1, 0)
        if len(content) != _FILE.size or not content[:NAME_BYTES].isalnum():
            raise CutscoreError(
                f"{path}: is damaged, so it cannot show that the store is whole. "
                "Check the store against your receipts, and then delete this file"
            )
        self.name, self.path = content[:NAME_BYTES].decode(), path
        self._is_unsynced = Event()

    def time_us(self) -> int:
        times: tuple[int, ...] = _FILE.unpack(os.pread(self._descriptor, _FILE.size, 0))[1:]
        return max(self._time_us, *times)

    def remember(self, time_us: int) -> None:
        if time_us > self._time_us:
            self._time_us = time_us
            os.pwrite(self._descriptor, _TIME.pack(time_us), self._slot)
            self._is_unsynced.set()

    @cached_property
    def _slot(self) -> int:
        """Claim a slot until this process ends, and start syncing. Return the slot's offset."""
        Thread(target=self._keep_syncing, daemon=True).start()
        for offset in range(NAME_BYTES, _FILE.size, _TIME.size):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, _TIME.size, offset)
                break
        return offset  # the last is shared if they run out

    def _keep_syncing(self) -> None:
        while self._is_unsynced.wait():
            self._is_unsynced.clear()
            with suppress(OSError):  # as on a full disk, which must not end all later syncing
                os.fsync(self._descriptor)
            time.sleep(SYNC_SECONDS)


class KnownLengths:
    """How long this machine's workers have known each log to be.

    It is a table of fixed size, which the workers share and which outlasts them. A session keeps
    its slot until another takes it, some 500,000 sessions later on average.
    """

    def __init__(self, path: Path | None = None, *, writes: bool = True) -> None:
        """Without a file that can be used, it remembers for as long as this process runs."""
        memory = mmap.mmap(-1, TABLE_BYTES)
        if path:
            with suppress(OSError, ValueError):
                memory = _mapped(path, writes)
        self._slots = memoryview(memory).cast("Q")  # each is read and written whole

    def get(self, session: str) -> int:
        """Return the greatest length noted for a session, or 0."""
        slot, owner = _place(session)
        held = self._slots[slot]
        return held % OUTDATED if 0 <= held - owner < 2 * OUTDATED else 0

    def note(self, session: str, length: int) -> None:
        slot, owner = _place(session)
        if not owner + length <= self._slots[slot] < owner + OUTDATED:
            self._slots[slot] = owner + length

    def outdate(self, time_us: int) -> None:
        """Mark every length as older than a loss, once for each loss. It counts until forgotten."""
        if time_us > self._slots[FORGOTTEN_AT] and time_us != self._slots[OUTDATED_AT]:
            np.asarray(self._slots)[FIRST_LENGTH:] |= OUTDATED
            self._slots[OUTDATED_AT] = time_us

    def forget_outdated(self, time_us: int) -> None:
        """Forget the marked lengths, unless that has been done for this time or a later one."""
        if time_us > self._slots[FORGOTTEN_AT]:
            lengths = np.asarray(self._slots)[FIRST_LENGTH:]
            lengths[lengths & OUTDATED != 0] = 0
            self._slots[FORGOTTEN_AT] = time_us


def _place(session: str) -> tuple[int, int]:
    """Return a session's slot, and the bits that show that the slot is its own."""
    hashed = int.from_bytes(blake2b(session.encode(), digest_size=8).digest())
    return max(hashed % LENGTH_SLOTS, FIRST_LENGTH), hashed - hashed % (2 * OUTDATED)


def _mapped(path: Path, writes: bool) -> mmap.mmap:
    if writes and not path.exists():
        with suppress(FileExistsError), durable_file(path, replace=False) as new:
            new.write(bytes(TABLE_BYTES))  # with no holes, which a full disk could not fill
    with path.open("r+b" if writes else "rb") as file:
        access = mmap.ACCESS_WRITE if writes else mmap.ACCESS_COPY
        return mmap.mmap(file.fileno(), TABLE_BYTES, access=access)
