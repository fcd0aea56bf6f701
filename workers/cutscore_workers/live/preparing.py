"""Build each published design's tables before its first examinee needs them.

For a large bank that takes seconds, which every session in the inbox would otherwise wait for.
"""

import logging
import time
from contextlib import suppress
from threading import Thread

from redis import RedisError

from cutscore.plan import plan_for
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.store.designs import DesignStore

LOOK_SECONDS = 1

log = logging.getLogger(__name__)


def keep_prepared(designs: DesignStore) -> None:
    """Those published so far before this returns, and later ones in the background."""
    seen: set[str] = set()

    def prepare() -> None:
        with suppress(RedisError):
            for digest in set(designs.published().values()) - seen:
                try:
                    plan_for(designs.get(digest))
                except CutscoreError as error:
                    log.error("design %s cannot be served: %s", digest, error)
                seen.add(digest)

    def watch() -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            prepare()

    prepare()
    Thread(target=watch, daemon=True).start()
