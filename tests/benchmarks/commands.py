"""Help, reports, and the commands that read a store, each at two sizes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cutscore
from cutscore.reports.study import report
from cutscore_schemas.batches import batched
from cutscore_workers.opening import open_store
from tests.benchmarks.harness import Row, command_cost, cpu_seconds
from tests.benchmarks.workloads import W1, design, settings
from tests.logs import changed, keep, log_of
from tests.studies import simulate_log


def run():
    yield Row("`cutscore --help`", f"{min(command_cost('--help').wall_s for _ in range(5)):.2f} s")
    for cells in (20, 200):
        grid = {"stopping.delta": np.linspace(0.1, 0.5, cells).tolist()}
        study = {"design": settings(W1), "examinees": {"n": 1000}, "grid": grid}
        results = cutscore.simulate(cutscore.load_study(study))
        yield Row(
            f"The report of {cells} cells", f"{cpu_seconds(lambda r=results: report(r)):.2f} s"
        )
    for sessions in (1000, 10_000):
        yield from on_a_store(sessions)


def on_a_store(sessions):
    exam, thetas = design(W1), np.random.default_rng(1).normal(size=200)
    sat = [simulate_log(exam, 1, n, theta) for n, theta in enumerate(thetas)]
    logs = (log_of(changed(sat[n % len(sat)], 0, session=f"s{n}")) for n in range(sessions))
    with TemporaryDirectory() as name, open_store(Path(name, "data"), None, create=True) as store:
        for some in batched(logs, 100):
            keep(store, exam, some)
        for case, *arguments in [
            ("export", "export", "--out", Path(name, "all.export")),
            ("audit --workers 0", "audit", "--workers", 0),
            ("audit --workers 2", "audit", "--workers", 2),
            ("rescore --workers 0", "rescore", "--cutscore", 0.4, "--workers", 0),
            ("rescore --workers 2", "rescore", "--cutscore", 0.4, "--workers", 2),
            ("explain", "explain", "s7", "--html", Path(name, "s7.html")),
        ]:
            cost = command_cost(*arguments, "--data", Path(name, "data"))
            yield Row(
                f"`{case}`, {sessions:,} W1 sessions", f"{cost.wall_s:.1f} s", "", cost.peak_mib
            )
