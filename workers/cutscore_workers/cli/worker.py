"""`cutscore worker`."""

from cutscore_workers.cli.options import Data, RedisUrl


def worker(data: Data = None, redis: RedisUrl = None) -> None:
    """Join the pool that runs studies and audits."""
    from cutscore_workers.jobs.pool import exit_with_parent
    from cutscore_workers.jobs.queues import BATCH
    from cutscore_workers.jobs.worker import QueueWorker, work
    from cutscore_workers.store.opening import open_store

    exit_with_parent()
    with open_store(data, redis) as store:
        work(lambda: QueueWorker(store.url, BATCH))
