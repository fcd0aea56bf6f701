"""What the engine costs to start, beside a script that only calls one cached numba function."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cutscore_workers.opening import open_store
from tests.benchmarks.harness import CUTSCORE, Row, command_cost, process_cost
from tests.benchmarks.workloads import W2, design, settings
from tests.logs import changed, keep, log_of
from tests.studies import simulate_log

BARE = "import numba\n@numba.njit(cache=True)\ndef one():\n    return 1\none()\n"
SESSION = "import sys, cutscore; cutscore.Session(cutscore.load_design(sys.argv[1])).respond(1)"
REPEATS = 6  # the first may compile


def run():
    with TemporaryDirectory() as name:
        bare, exam, study, answers, export = write_inputs(Path(name))
        simulate = [*CUTSCORE, "simulate", study, "--out", name]
        for case, command in [
            ("`simulate`, 100 examinees", simulate),
            ("… with a store and a worker", [*simulate, "--workers", 1]),
            ("`score`, one row", [*CUTSCORE, "score", exam, answers]),
            ("`audit`, one session", [*CUTSCORE, "audit", export]),
            ("`explain`", [*CUTSCORE, "explain", "s1", "--file", export]),
            ("`Session`, in a new Python", [sys.executable, "-c", SESSION, exam]),
        ]:
            pairs = [
                (process_cost(*command), process_cost(sys.executable, bare)) for _ in range(REPEATS)
            ]
            ours, theirs = (min(cost.cpu_s for cost in costs) for costs in zip(*pairs, strict=True))
            against = f"{ours / theirs:.2f} × one cached numba function"
            yield Row(case, f"{ours:.2f} s of CPU", against, pairs[-1][0].peak_mib)


def write_inputs(folder):
    exam, item = design(W2), design(W2).bank.ids[0]
    texts = {
        "bare.py": BARE,
        "exam.json": json.dumps(settings(W2)),
        "study.json": json.dumps({"design": "exam.json", "examinees": {"n": 100}}),
        "answers.csv": f"id,{item}\nperson,1\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    with open_store(folder / "data", None, create=True) as store:
        keep(store, exam, [log_of(changed(simulate_log(exam, 1, 0, 2.0), 0, session="s1"))])
        command_cost("export", "--out", folder / "one.export", "--data", folder / "data")
    return [folder / name for name in (*texts, "one.export")]
