import os
import select
import signal
import socket

import pytest
from rq.webhook import Webhook

import cutscore
from cutscore_workers.cli.simulation import open_runner
from cutscore_workers.errors import NotFoundError, UnavailableError
from cutscore_workers.processes.supervisor import supervise_shard_workers
from cutscore_workers.shards import runs, study_queue
from cutscore_workers.shards.jobs import new_worker
from cutscore_workers.shards.study_queue import StudyQueue, UnfinishedError
from cutscore_workers.store import keys
from tests.designs import ACI, SPRT
from tests.servers import wait_until
from tests.studies import AIMS, make_study, tables


@pytest.fixture(scope="module")
def study():
    return make_study(examinees={"n": 20_000}, grid={"stopping": [SPRT, ACI], **AIMS})


@pytest.fixture(scope="module")
def expected(study):
    return tables(cutscore.simulate(study))


@pytest.fixture
def queue(real_store):
    real_store.redis.flushall()
    return StudyQueue(real_store)


def work(store, jobs=None):
    """Be a worker for a moment, so that a test decides what has run."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    new_worker(store.url).work(True, "ERROR", max_jobs=jobs)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def finish(store, study_id):
    queue = StudyQueue(store)
    while not (progress := queue.progress(study_id)).is_finished and not progress.error:
        work(store)
    return progress


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_give_the_results_of_one_process(real_store, queue, study, expected, workers):
    with open_runner(study, workers, None, real_store.url) as runner:
        assert tables(cutscore.simulate(study, runner)) == expected
    assert not real_store.redis.keys(f"{keys.PREFIX}study:*")


def test_killing_a_worker_in_a_shard_changes_nothing(real_store, queue, study, expected):
    started, study_id = real_store.study_queue.rq.started_job_registry, queue.submit(study)
    with supervise_shard_workers(real_store.url, 1) as supervisor:
        wait_until(lambda: queue.progress(study_id).done >= 2)

        def freeze_in_a_shard():
            os.kill(supervisor.children[0].process.pid, signal.SIGSTOP)
            return started.get_job_ids() or os.kill(
                supervisor.children[0].process.pid, signal.SIGCONT
            )

        wait_until(freeze_in_a_shard)
        os.kill(supervisor.children[0].process.pid, signal.SIGKILL)
        assert not queue.progress(study_id).is_finished
        wait_until(lambda: queue.progress(study_id).is_finished)
    assert tables(queue.collect(study_id)) == expected


def test_a_job_that_was_popped_and_never_started_is_queued_again(real_store, queue, monkeypatch):
    study_id, jobs = queue.submit(make_study()), real_store.study_queue.rq
    real_store.redis.lpop(jobs.key)
    queue.progress(study_id)
    assert jobs.count == 0
    monkeypatch.setattr(runs, "UNCLAIMED_SECONDS", -1)
    queue.progress(study_id)
    assert jobs.count == 1


def test_a_lost_shard_goes_to_the_front_of_the_queue(real_store, queue, study):
    study_id, jobs = queue.submit(study), real_store.study_queue.rq
    order = jobs.get_job_ids()
    for lost in jobs.get_jobs(0, 2):
        lost.delete()
    queue.progress(study_id)
    assert jobs.get_job_ids() == order


def test_an_interrupted_study_resumes_without_repeating_a_shard(real_store, queue, study, expected):
    study_id = queue.submit(study)
    work(real_store, jobs=3)
    real_store.study_queue.rq.empty()
    with pytest.raises(UnfinishedError, match="finished 3 of"):
        queue.collect(study_id)
    assert queue.submit(study) == study_id
    progress = queue.progress(study_id)
    assert (progress.done, real_store.study_queue.rq.count) == (3, progress.total - 3)
    finish(real_store, study_id)
    assert tables(queue.collect(study_id)) == expected


def test_a_shard_that_keeps_failing_ends_the_study_until_it_is_submitted_again(
    real_store, queue, monkeypatch
):
    study = make_study()
    with monkeypatch.context() as patch:
        patch.setattr(study_queue, "run_shard", lambda *_: 1 / 0)
        error = finish(real_store, queue.submit(study)).error
    assert error == "shard 0 failed 3 times: ZeroDivisionError: division by zero"
    assert finish(real_store, queue.submit(study)).is_finished


def test_a_worker_of_another_version_contributes_nothing(real_store, queue, monkeypatch):
    study_id = queue.submit(make_study())
    for _ in range(study_queue.MOST_ATTEMPTS):
        with monkeypatch.context() as patch:
            patch.setattr(study_queue, "VERSION", "0.0")
            work(real_store)
        progress = queue.progress(study_id)
    assert "runs version 0.0" in progress.error


def test_matching_advances_as_progress_is_asked(real_store, queue):
    match = {"cell": 1, "to": 2, "between": [0.2, 1.0]}
    study = make_study(grid={"stopping": [SPRT, ACI]}, match=[match])
    finish(real_store, study_id := queue.submit(study))
    assert tables(queue.collect(study_id)) == tables(cutscore.simulate(study))


def test_workers_get_real_answers_from_the_store(real_store, queue):
    responses = [{"I01": 1, "I02": 0, "I07": 1}, {"I02": 1}]
    study = make_study(examinees={"responses": responses, "missing": "simulate"}, grid=AIMS)
    finish(real_store, study_id := queue.submit(study))
    assert tables(queue.collect(study_id)) == tables(cutscore.simulate(study))


def test_a_discarded_study_leaves_nothing_even_when_its_shards_then_run(real_store, queue, study):
    real_store.study(study_id := queue.submit(study)).discard()
    work(real_store)
    assert not real_store.redis.keys(f"{keys.PREFIX}study:*")
    with pytest.raises(NotFoundError):
        queue.progress(study_id)


def test_studies_share_a_quota_and_expire(real_store, queue, study):
    small = StudyQueue(real_store, quota_bytes=len(study.stored) * 2 + 100)
    first = small.submit(study)
    assert real_store.redis.ttl(keys.STUDY + first) > 0
    with pytest.raises(UnavailableError, match="share of the store"):
        small.submit(make_study())
    assert "share of the store" in finish(real_store, first).error
    real_store.study(first).discard()
    small.submit(make_study())


def test_it_says_when_no_worker_is_listening_and_goes_on_when_one_comes(
    real_store, queue, capsys, monkeypatch
):
    study = make_study()
    with open_runner(study, None, None, real_store.url) as runner:
        monkeypatch.setattr("cutscore_workers.shards.runs.sleep", lambda _: work(real_store))
        assert cutscore.simulate(study, runner).summary[0]["n"] == 300
    assert capsys.readouterr().err.count("No worker is listening") == 1


def test_a_worker_sends_no_webhook_that_a_job_names(real_store, queue):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hook = Webhook(f"http://127.0.0.1:{listener.getsockname()[1]}", "failed", timeout=1)
        job = real_store.study_queue.rq.enqueue("os.getpid", webhooks=[hook])
        work(real_store)
        assert job.is_failed
        assert not select.select([listener], [], [], 0)[0]
