"""A tour of the main job: simulate, deliver, audit."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cutscore.audit.findings import AuditSummary
from cutscore.audit.seals import Signer
from cutscore.design.design import Design
from cutscore.files.settings.study import load_study
from cutscore.kernels.simulation import CohortResults
from cutscore.preparation.designs import prepared
from cutscore.session.stepping import warm_up
from cutscore.simulation import simulate_cohort
from cutscore.studies.cohorts import true_thetas
from cutscore.wording import number
from cutscore_schemas.http.api import Progress
from cutscore_schemas.session.events import Classified, EstimateUpdated, Event, ResponseRecorded
from cutscore_workers.cli.simulation import print_summary, run_study
from cutscore_workers.cli.terminal import print_table
from cutscore_workers.examples import EXAMPLES
from cutscore_workers.live.clients import BlockingClient, in_process, through_workers
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.local_server.server import find_server
from cutscore_workers.opening import open_store
from cutscore_workers.processes.supervisor import Supervisor, live_worker
from cutscore_workers.signing.keyring import ensure_signer, key_path
from cutscore_workers.sources import Credentials, StoreSource
from cutscore_workers.store.connection import in_memory
from cutscore_workers.store.store import Store

SESSIONS = 300
WORKERS = 2

Delivery = tuple[Store, BlockingClient, Signer]


def run_demo(out: Path) -> bool:
    """Run the demo. True if every session was delivered as simulated, and passed audit."""
    study = load_study(EXAMPLES / "demo" / "study.toml")
    design = prepared(study.cells[0].design)
    # Before any worker starts, so that the kernels are compiled only once. Each examinee is
    # simulated alone, with the seed that their live session will have.
    simulated = [
        simulate_cohort(design, seed, 0, theta, keep_paths=True)
        for seed, theta in enumerate(true_thetas(study, 0, SESSIONS).reshape(-1, 1))
    ]
    warm_up()

    data = out / "data" if find_server() else None
    print(f"1. Simulate, {f'on {WORKERS} RQ workers' if data else 'in this process'}\n", flush=True)
    print_summary(run_study(study, out, WORKERS if data else None, data))

    print(f"2. Deliver cell 1 to {SESSIONS} examinees\n", flush=True)
    with _through_workers(data) if data else _in_memory() as (store, client, signer):
        store.designs.publish(design)
        ended = _deliver(client, design, simulated)
        categories = [at.outcome and at.outcome.category for at in ended]
        same = sum(test.category[0] == got for test, got in zip(simulated, categories, strict=True))
        print(f"{categories.count(1)} passed. {same} of {SESSIONS} decisions are as simulated.\n")
        traced = ended[min(range(SESSIONS), key=lambda n: simulated[n].length[0])].session
        source = StoreSource(store, Credentials(None, [signer.public_key]))
        _print_trace(traced, source.session(traced).events())

        print("3. Audit: check each log's chain and seal, and decide it again\n", flush=True)
        summary = AuditSummary()
        for finding in source.audit([at.session for at in ended]):
            summary.add(finding)
    print(f"{summary}\n\nThe study's report is {out / 'report.html'}")
    if data:
        print("The sessions are kept. Try:")
        print(f"  cutscore explain {traced} --data {shlex.quote(str(data))}")
    else:
        print("With no Redis or Valkey on PATH, sessions ran on fakeredis: nothing was kept.")
    return summary.is_sound and same == SESSIONS


@contextmanager
def _through_workers(data: Path) -> Iterator[Delivery]:
    with open_store(data, None) as store:
        key = key_path(data, None)
        assert key
        signer = ensure_signer(key)
        with (
            Supervisor([live_worker(store.url, key)]) as supervisor,
            through_workers(store.url) as client,
        ):
            while not store.live_queue.workers():
                supervisor.check()
                time.sleep(0.05)
            yield store, client, signer


@contextmanager
def _in_memory() -> Iterator[Delivery]:
    store, signer = Store(in_memory()), Signer(Ed25519PrivateKey.generate())
    yield store, in_process(CommandHandler(store, signer)), signer


def _deliver(client: BlockingClient, design: Design, tests: list[CohortResults]) -> list[Progress]:
    """Run all the sessions at once, with the answers that the simulation gave."""
    sessions = client.start(design.digest, range(SESSIONS))
    for scores in zip(*(test.scores[0].tolist() for test in tests), strict=True):
        still_open = [n for n, at in enumerate(sessions) if at.item]
        replies = client.answer((sessions[n], scores[n]) for n in still_open)
        for n, reply in zip(still_open, replies, strict=True):
            sessions[n] = reply
    return sessions


def _print_trace(session: str, events: list[Event]) -> None:
    answers = [event for event in events if isinstance(event, ResponseRecorded)]
    estimates = [event for event in events if isinstance(event, EstimateUpdated)]
    rows = (
        (
            str(answer.position),
            answer.item,
            "right" if answer.score else "wrong",
            *map(number, (estimate.theta, estimate.se, estimate.statistics[0])),
        )
        for answer, estimate in zip(answers, estimates, strict=True)
    )
    headings = "", "Item", "Answer", "θ", "SE", "Log likelihood ratio"
    print_table(f"One of the shortest sessions, {session}", headings, rows, text_columns=3)
    if isinstance(decision := events[-1], Classified):
        bounds = f"{number(estimates[-1].lower)} to {number(estimates[-1].upper)}"
        print(f"The ratio is outside the range {bounds}, so the decision is: {decision.label}.\n")
