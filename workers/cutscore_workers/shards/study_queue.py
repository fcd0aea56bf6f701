"""Studies on the workers: submit, follow and collect them, from any process.

A study's results stay in the store, and what is left to do is worked out from them each time. So
a study resumes after any interruption, and a search among cells is replayed from its trials.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from cachetools import LRUCache, cached

from cutscore.compiler.plan import latest_revision
from cutscore.design.study import Study
from cutscore.studies.results import Results
from cutscore.studies.search import evaluate, matched
from cutscore.studies.shards import Runner, Shard, plan_shards, run_shard
from cutscore.studies.tally import Tally
from cutscore_schemas.arrays import pack_arrays, unpack_arrays
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.errors import NotFoundError
from cutscore_workers.shards.runs import Run, keep_result
from cutscore_workers.store.queues import JobQueue, NewJob
from cutscore_workers.store.shard_results import StoredStudy
from cutscore_workers.store.store import Store

STUDY = "study"  # the kind of job
# Of the algorithms and of a tally's fields. Results of different versions must never be merged.
VERSION = f"{latest_revision()}.9"
QUOTA_BYTES = 2**30
MOST_ATTEMPTS = 3
JOB_SECONDS = 3600


class ShardProgress(NamedTuple):
    done: int
    total: int
    error: str | None = None  # the study has failed
    workers: int = 0  # connected now

    @property
    def is_finished(self) -> bool:
        return self.done == self.total


class UnfinishedError(ConflictError):
    def __init__(self, progress: ShardProgress) -> None:
        waiting = f"the study has finished {progress.done} of {progress.total} shards"
        super().__init__(progress.error or waiting)
        self.progress = progress


class StudyQueue:
    """The studies in a store, which together may hold `quota_bytes`."""

    def __init__(self, store: Store, quota_bytes: int = QUOTA_BYTES) -> None:
        self._store, self._queue, self._quota_bytes = store, store.study_queue, quota_bytes

    def submit(self, study: Study) -> str:
        """Start a study, or resume it, and return its id."""
        stored = self._store.study(study_id(study))
        stored.open(study.stored, self._quota_bytes)
        self._advance(stored, study)
        return stored.id

    def progress(self, study: str) -> ShardProgress:
        """Report progress, and queue lost shards again. A match counts each round anew."""
        stored = self._store.study(study)
        return self._advance(stored, Study.from_stored(stored.require("study")))

    def collect(self, study: str) -> Results:
        """Merge the results. Raises `UnfinishedError` unless every shard is done."""
        stored = self._store.study(study)
        runner = partial(self._finished_results, stored)
        return evaluate(matched(Study.from_stored(stored.require("study")), runner), runner)

    @contextmanager
    def runner(self, study: Study, watch: Callable[[ShardProgress], None]) -> Iterator[Runner]:
        """Make a runner that waits for the workers, for `study` and any trials made for it.

        Their results are discarded at the end, but kept after an interruption, to resume from.
        """
        stored = self._store.study(study_id(study))

        def advance(run: StudyRun) -> bool:
            try:
                progress = run.advance()
            except NotFoundError:  # someone who ran the same study has discarded it
                stored.open(study.stored, self._quota_bytes)
                return True
            if progress.error:
                raise CutscoreError(progress.error)
            watch(progress)
            return True

        def awaited_results(trial: Study) -> Iterator[list[Tally]]:
            run = StudyRun(self._queue, stored, trial)
            return (_tallies(run.wait_for(n, partial(advance, run))) for n in run.numbers)

        stored.open(study.stored, self._quota_bytes)
        yield awaited_results
        stored.discard()

    def _advance(self, stored: StoredStudy, study: Study) -> ShardProgress:
        try:
            last = matched(study, partial(self._finished_results, stored))
        except UnfinishedError as unfinished:
            return unfinished.progress
        return StudyRun(self._queue, stored, last).advance()

    def _finished_results(self, stored: StoredStudy, study: Study) -> Iterator[list[Tally]]:
        run = StudyRun(self._queue, stored, study)
        if not (progress := run.advance()).is_finished:
            raise UnfinishedError(progress)
        return (_tallies(run.result(number)) for number in run.numbers)


class StudyRun(Run):
    """The shards of `study`, which is the stored study itself or a trial made for it."""

    def __init__(self, queue: JobQueue, stored: StoredStudy, study: Study) -> None:
        name = study_id(study)
        job = NewJob(f"study-{stored.id[:16]}-{name[:16]}", STUDY, (), JOB_SECONDS)
        super().__init__(queue, job, stored, name)
        self.numbers = range(len(plan_shards(study)))
        self._stored, self._study = stored, study

    def advance(self) -> ShardProgress:
        """Queue each shard that is neither done, waiting nor running. Anyone may, at any time."""
        with self._stored.try_lock() as is_held:
            if is_held:
                self._queue_missing()
        done = len(self.numbers) - len(self.unfinished(self.numbers))
        return ShardProgress(done, len(self.numbers), self._failure(), len(self._queue.workers()))

    def _queue_missing(self) -> None:
        if not self._stored.has(self.name):
            self._stored.keep(self.name, self._study.stored)
            self.add((number, [VERSION]) for number in self.numbers)
        elif not self._failure():
            again = [n for n in reversed(self.lost(self.numbers)) if self._may_retry(n)]
            # At the front, since results are read in order and later ones would wait for these.
            self.add(((number, [VERSION]) for number in again), at_front=True)

    def _may_retry(self, number: int) -> bool:
        """Count another attempt at a shard, or give the run up if it has had them all."""
        attempts = 1 + int(self._stored.get(retries := f"{self.name}:retries:{number}") or 0)
        if attempts < MOST_ATTEMPTS:
            self._stored.note(retries, attempts)
            return True
        failure = f"shard {number} failed {attempts} times: {self.error(number)}"
        self._stored.note(f"{self.name}:failed", failure)
        return False

    def _failure(self) -> str | None:
        failure = self._stored.get(f"{self.name}:failed")
        return failure.decode() if failure else None


def study_id(study: Study) -> str:
    """Derive a study's id from its content, so that an interrupted study can resume."""
    return sha256(VERSION.encode() + study.stored).hexdigest()[:32]


def run_study_shard(store: Store, study: str, run: str, number: int, version: str) -> None:
    """Run one shard in a worker, unless its study has been discarded."""

    def packed_tallies() -> bytes:
        if version != VERSION:
            raise CutscoreError(f"a worker runs version {VERSION} of studies, not {version}")
        trial, shards = _planned(stored, run)
        return pack_arrays([tally._asdict() for tally in run_shard(trial, shards[number])])

    if (stored := store.study(study)).has(run):
        keep_result(stored, run, number, packed_tallies)


@cached(LRUCache(2), key=lambda stored, run: run)
def _planned(stored: StoredStudy, run: str) -> tuple[Study, list[Shard]]:
    study = Study.from_stored(stored.require(run))
    return study, plan_shards(study)


def _tallies(result: bytes | None) -> list[Tally]:
    if result is None:
        raise NotFoundError("the study was discarded while it was being read")
    return [Tally(**fields) for fields in unpack_arrays(result)]
