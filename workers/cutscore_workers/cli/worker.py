"""`cutscore worker`."""

import os
from typing import Annotated

import typer

from cutscore_workers.cli.options import Data, RedisUrl


def worker(
    data: Data = None,
    redis: RedisUrl = None,
    live: Annotated[bool, typer.Option("--live", help="Serve live sessions instead.")] = False,
    nice: Annotated[bool, typer.Option("--nice", help="Leave the CPU to other work.")] = False,
) -> None:
    """Join the pool that runs studies and audits."""
    from cutscore_workers.jobs.pool import exit_with_parent
    from cutscore_workers.jobs.queues import BATCH
    from cutscore_workers.jobs.worker import QueueWorker, work
    from cutscore_workers.logs import log_as_json
    from cutscore_workers.store.opening import open_store

    exit_with_parent()
    log_as_json()
    if nice:
        os.nice(19)
    with open_store(data, redis) as store:
        if live:
            from cutscore_workers.live.drain import work_live

            work_live(store)
        else:
            work(lambda: QueueWorker(store.url, BATCH))
