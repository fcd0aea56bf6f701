"""A live worker's slow work, which is kept out of the way of the sessions in its inbox.

Designs are compiled, and shadow tests repaired, on threads of their own. Ended logs are packed
between batches.
"""

import logging
import random
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NamedTuple

from cachetools import TTLCache

from cutscore.blueprints.solver import UndecidedError
from cutscore.compiler.admission import admission_now
from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.design.sufficiency import CHECK_SECONDS
from cutscore.session.reducer import Advance, advance
from cutscore.session.repairs import REPAIR_SECONDS, RepairNeededError, find_repair
from cutscore.state import State
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import Command
from cutscore_workers.errors import NotYetError, UnavailableError
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.designs import DesignStore
from cutscore_workers.store.packing import Packing

POLL_SECONDS = 1  # between reads of which designs are published

# For packing
SESSIONS_AT_ONCE = 4  # few, since an answer may wait meanwhile
SHARE_WHILE_BUSY = 0.05
SEARCH_SECONDS = 3600  # between searches for logs that another worker or release left unpacked
MAX_WAITING = 100_000  # the next search finds any more

# For repairs
LONGEST_WAIT_SECONDS = 0.7  # a reply follows when the request is next sent
LONG_SEARCH_SECONDS = 4 * CHECK_SECONDS
KEPT_REPAIRS, KEPT_SECONDS = 10_000, 3600
STILL_SOUGHT = "a way to meet the blueprint is still being sought"

Found = tuple[int, ...] | str | None  # the swaps, why a start is refused, or nothing in that time

log = logging.getLogger(__name__)


class BackgroundCompiler:
    """Compiles designs' tables, which for a large bank takes seconds.

    Those that are published or in use when it is made are compiled at once, and others on a thread.
    """

    def __init__(self, designs: DesignStore) -> None:
        self._designs = designs
        self._compiled: set[str] = set()
        self._wanted: SimpleQueue[str] = SimpleQueue()
        self._compile(None)
        for digest in designs.in_use():
            self._compile(digest)
        Thread(target=self._watch, daemon=True).start()

    def design(self, digest: str) -> Design:
        """Give a design whose tables are ready, or ask for them and raise NotYetError."""
        if digest not in self._compiled:
            self._wanted.put(digest)
            raise NotYetError("the design's tables are still being compiled")
        return self._designs.get(digest)

    def _watch(self) -> None:
        while True:
            try:
                self._compile(self._wanted.get(timeout=POLL_SECONDS))
            except Empty:
                self._compile(None)

    def _compile(self, wanted: str | None) -> None:
        """Compile the design that is wanted, or else all that are published."""
        with suppress(StoreError):
            for digest in {wanted} if wanted else set(self._designs.published().values()):
                if digest not in self._compiled:
                    self._build(digest)
                    self._compiled.add(digest)

    def _build(self, digest: str) -> None:
        try:
            plan_for(design := self._designs.get(digest))
            admission_now(design)  # whose kernel may have to be compiled
            if design.programme:
                import_module("scipy.optimize")  # so that no repair waits for that
        except StoreError:
            raise
        except Exception:  # its own sessions will be told why, and other designs still need this
            log.exception("design %s cannot be served", digest)


class _Search(NamedTuple):
    found: Future[Found]
    awaited_until: float


class Repairer:
    """Runs the solver that repairs a shadow test, so that nobody waits a second for it.

    If it needs longer, an open session goes on with the shadow test that it has. The search is made
    while the examinee answers, since a repair depends on no score.
    """

    def __init__(self) -> None:
        # A thread for each, so that no quick search queues behind a long one.
        self._quick, self._long = ThreadPoolExecutor(1, "repair"), ThreadPoolExecutor(1, "repair")
        self._searches: TTLCache[object, _Search] = TTLCache(KEPT_REPAIRS, KEPT_SECONDS)

    def advance(self, design: Design, state: State, command: Command) -> Advance:
        """Decide a command. During a repair, raise NotYetError, so that it is sent again."""
        try:
            return advance(design, state, command)
        except RepairNeededError as needed:
            stuck = needed.state
        repair = self._repair(design, stuck)
        if repair is None and not stuck.items:
            self._search_at_length(design, stuck)
            raise UnavailableError(f"{STILL_SOUGHT}; try again")
        events, after = advance(design, state, command.model_copy(update={"repair": repair or ()}))
        if repair is None:
            self._searches[_key(design, stuck)].found.cancel()
            self._search_at_length(design, after)
        return events, after

    def _repair(self, design: Design, state: State) -> tuple[int, ...] | None:
        """Give the swaps that have been found, or None once it is too late to wait for them."""
        if (search := self._searches.get(key := _key(design, state))) is None:
            found = self._quick.submit(_try, design, state, REPAIR_SECONDS)
            search = self._searches[key] = _Search(found, time.monotonic() + LONGEST_WAIT_SECONDS)
        if not search.found.done() and time.monotonic() < search.awaited_until:
            raise NotYetError(STILL_SOUGHT)
        if isinstance(result := _result(search), str):
            raise CutscoreError(result)
        return result

    def _search_at_length(self, design: Design, state: State) -> None:
        """Have a repair ready for the next request, unless one is being sought already."""
        search = self._searches.get(key := _key(design, state))
        if not state.outcome and (not search or search.found.done()):
            found = self._long.submit(_try, design, state, LONG_SEARCH_SECONDS)
            self._searches[key] = _Search(found, awaited_until=0)


def _key(design: Design, state: State) -> object:
    """Give all that a repair depends on."""
    assert state.started
    barred = state.withdrawn, state.started.excluded, state.started.seen
    return design.digest, state.items, state.swaps, barred


def _result(search: _Search) -> Found:
    is_ready = search.found.done() and not search.found.cancelled()
    return search.found.result() if is_ready else None


def _try(design: Design, state: State, seconds: float) -> Found:
    """Search, and keep no exception, whose traceback would keep the solver's matrices."""
    try:
        return find_repair(design, state, seconds)
    except UndecidedError:
        return None
    except CutscoreError as refusal:
        return str(refusal)


class Packer:
    """Packs ended logs, in a small share of a live worker's time."""

    def __init__(self, logs: Packing) -> None:
        self._logs = logs
        self._waiting: deque[str] = deque(maxlen=MAX_WAITING)
        self._search: Iterator[list[str]] | None = None
        self._search_at = self._rested_at = 0.0

    def add(self, session: str) -> None:
        self._waiting.append(session)

    def has_work(self) -> bool:
        return bool(self._waiting or self._search) or time.monotonic() >= self._search_at

    def step(self, *, is_busy: bool) -> None:
        """Do a few milliseconds of work, unless the worker is busy and has had too little rest."""
        began = time.monotonic()
        if not self.has_work() or (is_busy and began < self._rested_at):
            return
        if count := min(len(self._waiting), SESSIONS_AT_ONCE):
            self._logs.pack([self._waiting.popleft() for _ in range(count)])
        else:
            self._search_on()
        self._rested_at = began + (time.monotonic() - began) / SHARE_WHILE_BUSY

    def _search_on(self) -> None:
        search, self._search = self._search or self._logs.unpacked(), None  # an error ends it
        if (found := next(search, None)) is None:
            self._search_at = time.monotonic() + SEARCH_SECONDS
        else:
            self._search = search
            self._waiting += random.sample(found, len(found))  # so that workers share them out
