"""Open the store that `--data DIR` or `--redis URL` names."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.errors import UnavailableError
from cutscore_workers.local_server.server import LocalServer, local_server
from cutscore_workers.store.commands import RedisClient
from cutscore_workers.store.connection import (
    StoreError,
    connect,
    folder_of,
    is_data_directory,
    outwait_failover,
    sentinels_of,
)
from cutscore_workers.store.health import DISK_IS_FULL, Disk
from cutscore_workers.store.losses import find_watermark
from cutscore_workers.store.roles import require_access
from cutscore_workers.store.store import Store
from cutscore_workers.store.tombstones import apply_tombstones
from cutscore_workers.store.watermarks import Watermark

log = logging.getLogger(__name__)


class OpenedStore(Store):
    """A store that a command has opened, with its server if it is a data directory."""

    def __init__(
        self, redis: RedisClient, url: str, watermark: Watermark | None, server: LocalServer | None
    ) -> None:
        super().__init__(redis, url, watermark)
        self.server = server


@contextmanager
def open_store(
    data: Path | None,
    url: str | None,
    key: Path | None = None,
    *,
    create: bool = False,
    writes: bool = False,
    with_loss: bool = False,
    roles: Sequence[str] = (),
) -> Iterator[OpenedStore]:
    """Connect to a store, starting the server of a data directory if it is not running.

    `data` wins over `url`, which may have come from the environment. Without `create`, a mistyped
    directory is an error instead of a new, empty store.

    A store that has gone backwards is refused, unless `with_loss`. What shows that may be kept
    beside the `key`. Say `writes` if the caller makes changes whose loss must be noticed.
    A service gives its `roles`: a Redis user that cannot fill each is refused, and a failover is
    waited for.

    A data directory may be a restored copy, so its tombstones are applied before anyone reads it.
    """
    with ExitStack() as stack:
        server = None
        if data is not None:
            if not create and not is_data_directory(data):
                raise CutscoreError(f"{data}: no store is here")
            server = stack.enter_context(local_server(data, with_loss=with_loss))
            url = server.url
        if not url:
            raise CutscoreError("name a store with --data DIR or --redis URL")
        redis = stack.enter_context(closing(connect(url)))

        def checked() -> OpenedStore:
            redis.ping()
            for role in roles:
                require_access(redis, role, is_replicated=bool(sentinels_of(url)))
            store = OpenedStore(redis, url, find_watermark(redis, url, key, writes=writes), server)
            if not with_loss:
                store.loss_detector.require_whole()
            return store

        try:
            if writes and _is_disk_full(url):
                raise UnavailableError(DISK_IS_FULL)
            store = outwait_failover(url, checked) if roles else checked()
            for line in apply_tombstones(store) if server and not with_loss else ():
                log.warning(line)
            term = store.replication.term()
            yield store
            if writes and not roles:  # a service advances the watermark with each write
                store.loss_detector.advance()
                store.replication.require_term(term)
        except StoreError as error:
            cause = DISK_IS_FULL if _is_disk_full(url) else f"the store cannot be used: {error}"
            raise UnavailableError(cause) from error


def _is_disk_full(url: str) -> bool:
    return (folder := folder_of(url)) is not None and Disk(folder).is_full()
