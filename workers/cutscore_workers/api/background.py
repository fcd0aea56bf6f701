"""Work that would hold up answers if the API did it, and a process at low priority to do it in.

Each function imports the engine for itself, so that only that process loads it.
"""

import asyncio
import os
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from hashlib import sha256
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json, to_json

from cutscore.design.design import Design
from cutscore.files.settings.design import parse_design
from cutscore.files.settings.reader import parse_settings
from cutscore.files.settings.study import parse_study
from cutscore_schemas.errors import ConflictError, CutscoreError, Setting
from cutscore_schemas.http.api import PublishedVersion, StudyProgress
from cutscore_workers.errors import BusyError, UnavailableError
from cutscore_workers.store.connection import StoreError, shared_client
from cutscore_workers.store.store import Store

if TYPE_CHECKING:
    from cutscore_workers.shards.study_queue import StudyQueue

MAX_WAITING = 16
MAX_RESULT_ROWS = 1_000_000  # cells × items, since results are sent as one document
STORE_SHARE = 0.1  # of maxmemory, for all studies together
COLLECTED_SECONDS = 60  # in which a request whose reply was lost can be repeated

T = TypeVar("T")


class BackgroundProcess:
    """Runs functions of the store at `url`, one at a time. It starts when first used."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._process: ProcessPoolExecutor | None = None
        self._waiting = 0

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        if self._waiting >= MAX_WAITING:
            raise BusyError("too many requests about designs, studies and results are waiting")
        process = self._process = self._process or ProcessPoolExecutor(
            1, get_context("spawn"), _set_up
        )
        self._waiting += 1
        try:
            return await asyncio.wrap_future(process.submit(_call, self._url, work, arguments))
        except BrokenExecutor:
            if self._process is process:
                self._process = None
            raise UnavailableError("the process that was doing this work was lost") from None
        finally:
            self._waiting -= 1

    def close(self) -> None:
        if self._process:
            self._process.shutdown(cancel_futures=True)


def _call(url: str, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
    try:
        return work(Store(shared_client(url), url), *arguments)
    except UnavailableError as error:
        # `open_store` words a failure for an operator, and that can name the store's address.
        raise error.__cause__ if isinstance(error.__cause__, StoreError) else error from None


def _set_up() -> None:
    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(0)

    os.nice(10)  # below answers, yet not so low that results starve on a busy machine
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_with_parent, daemon=True).start()


def publish(
    store: Store, body: bytes, accept_shift: bool = False, restore: bool = False
) -> PublishedVersion:
    from cutscore_workers import publishing

    settings = _read_json(body, "design")
    if "name" not in settings:  # the default name could replace another exam
        raise CutscoreError("design: name is required")
    design = _prepared(store, settings, "design")
    try:
        with store.replication.confirmed():  # here, since each process follows failovers by itself
            said = publishing.publish(store.designs, design, None, accept_shift, restore)
    except CutscoreError as error:
        error.word_setting = _as_query
        raise
    return PublishedVersion(name=design.name, design=design.digest, changes=said)


def _as_query(setting: Setting) -> str:
    return f"?{setting.key}=true"


def configure_section(store: Store, configuration: bytes) -> str:
    """Give the digest of the design that a 1EdTech section names or holds."""
    source, designs = "sectionConfiguration", store.designs
    if configuration.lstrip().startswith(b"{"):
        settings = _read_json(configuration, source)
    else:
        settings = parse_settings(configuration, source)
    if list(settings) == ["design"]:
        return designs.resolve(str(settings["design"])).digest
    name = f"section-{sha256(configuration).hexdigest()[:12]}"  # withdrawals go by name
    design = _prepared(store, {"name": name, **settings}, source)
    with store.replication.confirmed():
        designs.put(design)
    return design.digest


def submit(store: Store, body: bytes) -> StudyProgress:
    from cutscore.compiler.lattice import require_small_tables
    from cutscore.studies.shards import with_assemblies

    store.capacity.require("studies")
    study = parse_study(_read_json(body, "study"), "study", None)
    if sum(len(cell.design.bank) for cell in study.cells) > MAX_RESULT_ROWS:
        raise CutscoreError(
            f"study: cells × items exceeds {MAX_RESULT_ROWS:,}; run it with `cutscore simulate`"
        )
    for cell in study.cells:
        require_small_tables(cell.design, "run the study with `cutscore simulate`")
    return follow(store, _queue(store).submit(with_assemblies(study)))


def follow(store: Store, study: str) -> StudyProgress:
    progress = _queue(store).progress(study)
    return StudyProgress(study=study, finished=progress.is_finished, **progress._asdict())


def collect(store: Store, study: str) -> bytes:
    from cutscore.studies.results import TABLES

    try:
        results = _queue(store).collect(study)
    except ConflictError as unfinished:  # as its base class, which can cross between processes
        raise ConflictError(str(unfinished)) from None
    tables = to_json({name: getattr(results, name).records() for name in TABLES})
    store.study(study).expire(COLLECTED_SECONDS)
    return tables


def discard(store: Store, study: str) -> None:
    store.study(study).discard()


def _read_json(body: bytes, source: str) -> dict[str, Any]:
    try:
        settings = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise CutscoreError(f"{source}: not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise CutscoreError(f"{source}: expected a JSON object")
    return settings


def _prepared(store: Store, settings: dict[str, Any], source: str) -> Design:
    from cutscore.compiler.lattice import require_small_tables
    from cutscore.preparation.designs import prepared

    store.capacity.require("new designs")
    design = store.designs.successor(parse_design(settings, source, folder=None))
    require_small_tables(design, "use `cutscore publish`")
    return prepared(design)


def _queue(store: Store) -> "StudyQueue":
    from cutscore_workers.shards.study_queue import QUOTA_BYTES, StudyQueue

    share = int(STORE_SHARE * store.capacity.limit_bytes())
    return StudyQueue(store, min(share or QUOTA_BYTES, QUOTA_BYTES))
