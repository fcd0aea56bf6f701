"""Audit and rescoring beside merely reading, hashing and decoding the same logs; and memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cutscore
from cutscore.compiler.admission import admission_now
from cutscore.preparation.designs import prepared
from cutscore.records.exports import DesignsInMemory, ExportFile, ExportWriter
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.examples import EXAMPLES
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, command_cost, cpu_seconds
from tests.logs import SIGNER, TRUST, changed, log_of, real_exam, sit
from tests.studies import simulate_log

DESIGNS = {
    "W1": workloads.design(workloads.W1),
    "W2": workloads.design(workloads.W2),
    "W3": workloads.design(workloads.W3),
    "Content targets and pretest, 12 to 30 items": real_exam(exposure={"method": "randomesque"}),
    "10 items each": workloads.design({"stopping": {"method": "fixed", "max_items": 10}}),
}
SESSIONS = 1000  # so that opening the design, and compiling it as corrected, weigh little


def run():
    with TemporaryDirectory() as folder:
        path, thetas = Path(folder, "export"), np.random.default_rng(1).normal(size=SESSIONS)
        for name, design in DESIGNS.items():
            write(path, design, (simulate_log(design, 1, n, t) for n, t in enumerate(thetas)))
            yield from speed(name, path)
        for name in ("licensure", "nursing", "reading"):
            design = prepared(
                cutscore.load_design(EXAMPLES / name / "design.toml").with_usual_prior
            )
            admission = admission_now(design)
            write(path, design, (sit(design, n, admission=admission) for n in range(SESSIONS)))
            yield from speed(f"The {name} example", path)
        design = workloads.design({"stopping": {"method": "sprt", "max_items": 3}})
        events = sit(design)
        for count in (10_000, 100_000):
            write(path, design, (changed(events, 0, session=f"s{n}") for n in range(count)))
            cost, case = command_cost("audit", path), f"`cutscore audit`, {count:,} short sessions"
            yield Row(case, f"{cost.wall_s:.1f} s", peak_mib=cost.peak_mib)


def speed(name, path):
    export = ExportFile(path, TRUST)

    def audit():
        result = cutscore.audit_export(path, SIGNER.public_key)
        assert result.is_sound
        return result.summary.answers

    def rescore():  # a new cutscore touches every session
        assert cutscore.rescore(path, cutscores=0.3, public_key=SIGNER.public_key).is_sound

    def read():
        for log in export.logs():
            list(decode(log.records))

    answers = audit()
    rounds = [[cpu_seconds(work, 1) for work in (audit, rescore, read)] for _ in range(5)]
    auditing, rescoring, reading = map(min, zip(*rounds, strict=True))
    against = f"{auditing / reading:.2f} × the time to read, hash and decode"
    yield Row(name, f"{answers / auditing:,.0f} answers/s", against)
    against = f"{rescoring / reading:.2f} × that time; {rescoring / auditing:.2f} × the audit"
    yield Row(f"{name}, rescored", f"{answers / rescoring:,.0f} answers/s", against)


def write(path, design, sessions):
    logs = (StoredLog(*log_of(s)) for s in sessions)
    with path.open("wb") as file:
        ExportWriter(file, DesignsInMemory(design)).write(logs, SIGNER, 0)
