"""The same jobs from Python, the command line and HTTP, on a small exam and a large one.

The exam has passages, a blueprint, a scale, pretest items, a time limit and an estimated bank.
"""

import json
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx

import cutscore
from cutscore.preparation.designs import prepared
from cutscore_workers.client import Client
from cutscore_workers.live.clients import through_workers
from cutscore_workers.opening import open_store
from tests.benchmarks import year
from tests.benchmarks.harness import Row, command_cost, cpu_seconds, server_seconds
from tests.blueprints import RANGES, attributed_items
from tests.servers import Served

SIZES = ((400, 1000, 100), (4000, 20_000, 2000))  # items, simulated examinees, live sessions


def run():
    for size in SIZES:
        with (
            TemporaryDirectory() as name,
            Served(Path(name)) as served,
            Client(served.url, served.TOKEN) as client,
        ):
            yield from _jobs(Path(name), served, client, *size)
    yield from year.run()


def _exam(items):
    random, bank = Random(items), attributed_items(items, sets=items // 20, seed=items)
    return {
        "name": "exam",
        "bank": {"items": [item | {"seconds": random.randint(30, 120)} for item in bank], "D": 1},
        "cutscores": [0.2],
        "sets": {"attribute": "passage"},
        "blueprint": {"rules": [*RANGES, {"of": "sets", "count": [2, 4]}]},
        "stopping": {"method": "aci", "min_items": 40, "max_items": 80},
        "estimation": {"method": "map"},
        "pretest": {"count": 5, "items": [f"P{n}" for n in range(20)]},
        "scale": {"slope": 100, "intercept": 500},
        "time": {"limit_minutes": 120},
    }


def _jobs(folder, served, client, items, examinees, sessions):
    def command(*words):
        return command_cost(*words).cpu_s

    over_http = partial(server_seconds, served)

    def row(case, python_s, command_s, http_s=None):
        against = f"command {command_s / python_s:.1f} ×"
        against += f", HTTP {http_s / python_s:.1f} ×" if http_s is not None else ""
        return Row(case, f"{python_s:.2f} s from Python", against)

    exam, data, export = _exam(items), ("--data", served.data), folder / "all.export"
    exam["bank"]["keep"] = ["words"]
    study = {"design": exam, "examinees": {"n": examinees}, "truth": {"calibration_n": 500}}
    for name, settings in (("exam.json", exam), ("study.json", study)):
        (folder / name).write_text(json.dumps(settings))
    yield row(
        f"Load and prepare, {items:,} items",
        cpu_seconds(lambda: prepared(cutscore.load_design(exam)), 1),
        command("publish", folder / "exam.json", *data),
        over_http(lambda: client.publish(exam | {"name": "twin", "cutscores": [0.3]})),
    )
    yield row(
        f"… and simulate {examinees:,} examinees",
        cpu_seconds(lambda: cutscore.simulate(cutscore.load_study(study)), 1),
        command("simulate", folder / "study.json", "--out", folder / "study"),
        over_http(lambda: client.simulate(study)),
    )
    session = _deliver(served, sessions)
    command("export", "--out", export, *data)
    for case, from_python, words in [
        ("Audit", lambda: cutscore.audit_export(export), ["audit", export]),
        (
            "Rescore",
            lambda: cutscore.rescore(export, cutscores=0.3),
            ["rescore", "--file", export, "--cutscore", 0.3, "--out", folder / "changes.csv"],
        ),
        (
            "Monitor",
            lambda: cutscore.monitor(export, out=folder / "monitor"),
            ["monitor", "exam", "--file", export, "--out", folder / "monitor"],
        ),
    ]:
        yield row(f"{case} {sessions:,} sessions", cpu_seconds(from_python, 1), command(*words))
    with httpx.Client(base_url=f"{served.url}/console") as console:
        console.post("/sign-in", data={"token": served.TOKEN})
        yield row(
            f"Explain one of {sessions:,}",
            cpu_seconds(lambda: cutscore.explain(export, session).page(), 1),
            command("explain", session, "--html", folder / "page.html", *data),
            over_http(lambda: console.get("/session", params={"id": session}).raise_for_status()),
        )


def _deliver(served, sessions):
    """Sit so many sessions to their ends, and return the id of one."""
    random = Random(sessions)
    with open_store(served.data, None) as store, through_workers(store.url) as client:
        pending = client.start("exam", [None] * sessions)
        session = pending[0].session
        while pending := [at for at in pending if at.item]:
            pending = client.answer((at, int(random.random() < 0.55)) for at in pending)
    return session
