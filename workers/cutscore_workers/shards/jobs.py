"""The jobs that each kind of worker will run, by the name under which they are queued."""

from collections.abc import Callable, Mapping
from functools import partial

from cutscore.records.exports import examine_frames
from cutscore_workers.shards.audit import AUDIT, as_job
from cutscore_workers.shards.study_queue import STUDY, run_study_shard
from cutscore_workers.store.connection import shared_client
from cutscore_workers.store.queues import AUDITS, STUDIES, QueueWorker
from cutscore_workers.store.store import Store

Jobs = Mapping[str, Callable[..., None]]  # each takes the store, then its arguments

STUDY_JOBS: Jobs = {STUDY: run_study_shard}
AUDIT_JOBS: Jobs = {AUDIT.kind: AUDIT.work}
# These open the file that they name, so only a worker on a temporary store runs them.
EXPORT_JOBS: Jobs = {job.kind: job.work for job in [as_job(examine_frames)]}


def new_worker(url: str, *, audits: bool = False, exports: bool = False) -> QueueWorker:
    """Make a worker for studies, or else for audits."""

    def run(job: Callable[..., None], *arguments: object) -> None:
        job(Store(shared_client(url), url), *arguments)  # anew, so that nothing is cached

    jobs = {**(AUDIT_JOBS if audits else STUDY_JOBS), **(EXPORT_JOBS if exports else {})}
    functions = {kind: partial(run, job) for kind, job in jobs.items()}
    return QueueWorker(url, AUDITS if audits else STUDIES, functions)
