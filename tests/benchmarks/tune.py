"""Tuning: its time through the command line, and the items that it saves.

`python -m tests.benchmarks.tune` runs the long comparisons, which take a quarter of an hour.
"""

import json
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np

import cutscore
from cutscore_workers.examples import EXAMPLES
from tests.benchmarks.harness import Row, command_cost
from tests.benchmarks.workloads import INTERVAL, W2, settings


def run():
    with TemporaryDirectory() as name:
        folder = Path(name)
        study, out = folder / "study.json", folder / "tuned.toml"
        study.write_text(json.dumps({"design": settings(W2), "examinees": {"n": 10**6}}))
        million = command_cost("simulate", study, "--out", folder)
        for case, *options in (
            ("400 items, PCC", "--pcc", 0.945),
            ("400 items, PCC, SPRT only", "--pcc", 0.945, "--rule", "sprt"),
            ("400 items, two ceilings", "--false-pass-at", "0.2=0.05", "--false-fail", 0.15),
            ("400 items, PCC, 2 workers", "--pcc", 0.945, "--workers", 2),
        ):
            cost = command_cost("tune", study, "--out", out, *options)
            against = f"{cost.wall_s / million.wall_s:.1f}× simulating a million examinees"
            yield Row(case, f"{cost.wall_s:.0f} s", against, cost.peak_mib)


def saving(case, design):
    """Tune to the design's own PCC, with every rule and with the SPRT alone."""
    study = cutscore.load_study({"design": design, "seed": crc32(case.encode())})
    precise = {"design": design, "seed": 0, "examinees": {"n": 400_000}, "measures": ["posterior"]}
    pcc = cutscore.simulate(cutscore.load_study(precise)).summary[0]["pcc"]
    tuned, sprt = (cutscore.tune(study, pcc=pcc, rule=rule) for rule in (None, "sprt"))
    rows = {"present": tuned.present, tuned.design.stopping.method: tuned.tuned, "SPRT": sprt.tuned}
    figures = (f"{name} {row['atl']:.1f} / {row['pcc']:.3%}" for name, row in rows.items())
    saved = [1 - tuning.tuned["atl"] / tuning.present["atl"] for tuning in (tuned, sprt)]
    shares = "saved {:.1%} and {:.1%}".format(*saved)
    print(case, f"target {pcc:.3%}", *figures, shares, sep=" | ", flush=True)
    return saved


def recipe_banks():
    for D in (1.702, 1):
        banks = [{"bank": {"recipe": {"seed": seed}, "D": D}} for seed in range(1, 6)]
        saved = [saving(str(bank), settings(W2, bank)) for bank in banks]
        print(f"D = {D}: mean saving, tuned and SPRT only", np.mean(saved, axis=0).round(3))


def other_banks():
    saving("licensure", str(EXAMPLES / "licensure" / "design.toml"))
    if data := os.environ.get("CUTSCORE_EXTERNAL_DATA"):
        bank = {"file": f"{data}/catR/tcals.txt", "D": 1}
        saving("tcals", settings({"bank": bank, "stopping": INTERVAL | {"max_items": 85}}))


def seeds(pcc=0.96, effort=0.1):
    study = cutscore.load_study({"design": settings(W2, {"bank": {"recipe": {}, "D": 1.702}})})
    for seed in range(1, 21):
        tuning = cutscore.tune(replace(study, seed=seed), pcc=pcc, effort=effort)
        fresh, errors = tuning.tuned, (tuning.tuned["pcc"] - pcc) / tuning.tuned["pcc_se"]
        print(f"seed {seed}: {tuning!r}, {errors:+.1f} errors of {fresh['pcc_se']:.5f}", flush=True)


if __name__ == "__main__":
    recipe_banks()
    other_banks()
    seeds()
