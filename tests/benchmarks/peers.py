"""The standard workloads through `cutscore simulate`, beside mirt and the floor."""

import csv
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.harness import Row, command_cost
from tests.benchmarks.workloads import (
    W1,
    W2,
    W3,
    design,
    floor_seconds,
    mirt_engine,
    mirt_seconds_per_item,
    settings,
)


def simulate(folder, workload, n, *options):
    """What the command cost, and how many items it gave."""
    (folder / "exam.json").write_text(json.dumps(settings(workload)))
    study = {"design": "exam.json", "seed": 31, "examinees": {"n": n}}
    (folder / "study.json").write_text(json.dumps(study))
    cost = command_cost("simulate", folder / "study.json", "--out", folder, *options)
    with (folder / "summary.csv").open(encoding="utf-8-sig") as summary:
        return cost, n * float(next(csv.DictReader(summary))["atl"])


def run():
    bank = design(W2).bank
    with TemporaryDirectory() as name:
        folder, seconds = Path(name), {}
        simulate(folder, W2, 1000)  # compiles, if need be
        small, _ = simulate(folder, W2, 1000)
        yield Row("A study of 1,000, start to finish", f"{small.wall_s:.2f} s", "", small.peak_mib)
        for case, workload, n in [
            ("W1", W1, 10**6),
            ("W1", W1, 10**7),
            ("W2", W2, 10**6),
            ("W3", W3, 3 * 10**6),
        ]:
            cost, items = simulate(folder, workload, n)
            seconds = cost.cpu_s / items  # start-up, statistics and the report included
            if case == "W1":
                against = f"{seconds / floor_seconds():.1f} × the floor"
            else:
                engine = (
                    mirt_engine(bank) if case == "W2" else mirt_engine(bank, "EAP", fixed_length=25)
                )
                peer = mirt_seconds_per_item(engine, 100 if case == "W2" else 10_000)
                against = f"{peer / seconds:,.0f} × as fast as mirt ({peer * 1e6:.0f} µs)"
            yield Row(
                f"{case}, {n:,} examinees",
                f"{seconds * 1e9:.0f} ns an item",
                against,
                cost.peak_mib,
            )
