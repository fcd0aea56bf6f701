"""An exam's year from Python, the command line and HTTP, for a small exam and one ten times as big.

Each job works on what the one before it wrote, from answer sheets to next year's version.
The area `interfaces` ends with these rows, and `python -m tests.benchmarks year` gives them alone.
"""

import csv
import json
from collections import Counter
from functools import partial
from math import exp
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import cutscore
from cutscore.files.settings.design_writer import design_settings
from cutscore_workers.client import Client
from cutscore_workers.live import requests
from cutscore_workers.live.clients import through_workers
from cutscore_workers.opening import open_store
from tests.benchmarks.harness import Row, command_cost, cpu_seconds, server_seconds
from tests.servers import Served

FORM, SHARED, SITTERS = 100, 20, 600  # a form's items, those that all forms have, and its people
OPTIONS = "ABCD"


class Size(NamedTuple):
    forms: int
    examinees: int
    sessions: int


SIZES = (Size(2, 2000, 100), Size(20, 20_000, 1000))


def run():
    cutscore.warm_up()
    for size in SIZES:
        with TemporaryDirectory() as name:
            folder = Path(name)
            yield from _designing(folder, size)
            with (
                Served(folder, "--live-workers=1", "--study-workers=1") as served,
                Client(served.url, served.TOKEN, 600) as client,
            ):
                yield from _serving(folder, size, served, client)
    yield from _with_enemies()


def _row(case, **seconds):
    """Give the CPU time by each interface, and by the job's floor if it has one."""
    (way, first), *others = seconds.items()
    return Row(case, f"{first:.3g} s, {way}", ", ".join(f"{k} {s:.3g} s" for k, s in others))


def _python(work):
    return cpu_seconds(work, 1)


def _command(*words):
    return command_cost(*words).cpu_s


def _designing(folder, size):
    forms, key, bank = _answer_sheets(folder, size.forms), folder / "key.csv", folder / "exam.csv"
    yield _row(
        f"Calibrate {size.forms} forms of letters",
        Python=_python(lambda: cutscore.calibrate(forms, answer_key=key, out=bank)),
        command=_command("calibrate", *forms, "--answer-key", key, "--out", bank),
    )
    standard = ("--pass-mark", 55, "--form", forms[0], "--answer-key", key)
    yield _row(
        "… init, with a pass mark", command=_command("init", bank, *standard, "--out", folder)
    )


def _answer_sheets(folder, forms):
    """Write the key, which is A for every other item and else B, and a file for each form."""
    random, count = np.random.RandomState(forms), SHARED + forms * (FORM - SHARED)
    a, b = random.lognormal(0, 0.25, count), random.normal(0, 1, count)
    ids, key = np.array([f"Q{n}" for n in range(count)]), np.arange(count) % 2
    _write(folder / "key.csv", ["item", "key"], zip(ids, np.array([*OPTIONS])[key], strict=True))
    paths = [folder / f"form{n}.csv" for n in range(forms)]
    for path, own in zip(paths, np.split(np.arange(SHARED, count), forms), strict=True):
        items, thetas = np.append(np.arange(SHARED), own), random.normal(0, 1, (SITTERS, 1))
        errs = random.logistic(size=(SITTERS, FORM)) > a[items] * (thetas - b[items])
        chosen = (key[items] + errs * random.randint(1, 4, errs.shape)) % len(OPTIONS)
        sheets = enumerate(np.array([*OPTIONS])[chosen])
        _write(path, ["id", *ids[items]], ([f"{path.stem}-{n}", *row] for n, row in sheets))
    return paths


def _write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def _serving(folder, size, served, client):
    http = partial(server_seconds, served)

    def command(*words):
        """Count the servers' part too."""
        own = []
        return http(lambda: own.append(_command(*words, "--data", served.data))) + own[0]

    design = cutscore.load_design(folder / "exam.toml")
    exam = design_settings(design, folder)
    study = {"design": exam, "examinees": {"n": size.examinees, "attempts": 3}}
    (folder / "retakes.json").write_text(json.dumps(study))
    yield _row(
        f"Study {size.examinees:,}, with prices and retakes",
        Python=_python(lambda: cutscore.simulate(cutscore.load_study(study)).page()),
        command=_command("simulate", folder / "retakes.json", "--out", folder / "study"),
        HTTP=http(lambda: client.simulate(study)),
    )
    yield _row("Publish a first version", command=command("publish", folder / "exam.toml"))

    with open_store(served.data, None) as store, through_workers(store.url) as workers:
        pending = workers.ask(requests.start("exam", room="hall") for _ in range(size.sessions))
        yield _row(
            f"Stop and resume a room of {size.sessions:,}",
            HTTP=http(
                lambda: [client.pause_design(room="hall"), client.resume_design(room="hall")]
            ),
            command=command("pause", "--room", "hall") + command("resume", "--room", "hall"),
        )
        item = _sit(workers, pending, design.bank)

    export, correct = folder / "all.export", ("--correct", f"{item}=C")
    command("export", "--out", export)
    cutscore.audit_export(export)  # which loads what all these share
    yield _row(
        f"Audit {size.sessions:,}",
        Python=_python(lambda: cutscore.audit_export(export)),
        command=command("audit"),
    )
    client.results(limit=1)  # which starts the process that audits
    yield _row("… page their results", HTTP=http(lambda: _page_results(client)))
    yield _row(
        "… rescore with another key",
        Python=_python(lambda: cutscore.rescore(export, correct={item: "C"})),
        command=command("rescore", *correct),
    )
    review = folder / "review"
    yield _row(
        "… monitor, with the next bank",
        Python=_python(lambda: cutscore.monitor(export, out=review)),
        command=command("monitor", "exam", "--out", review),
    )
    consents = ("--needs-more", "decide", "--allow-lower", "--yes", "--note", "A wrong key")
    yield _row("… amend", command=command("amend", *correct, *consents))
    yield _row(
        "Publish a second version",
        command=command("publish", review / "next_design.toml", "--accept-shift"),
        HTTP=http(lambda: client.publish(exam | {"cutscores": [0.3]}, accept_shift=True)),
    )
    yield _saving(design)


def _sit(workers, pending, bank):
    """Sit sessions to their ends, as the bank says, and return the item that most were given."""
    random, given = Random(0), Counter()
    thetas = {at.session: random.gauss(0, 1) for at in pending}

    def answer(at):
        item = bank.index[at.item]
        logit = bank.a[item] * (thetas[at.session] - bank.b[item, 0])
        score = int(random.random() * (1 + exp(-logit)) < 1)
        response = "AB"[int(at.item[1:]) % 2] if score else random.choice("CD")
        fields = {"position": at.position, "item": at.item, "score": score, "response": response}
        return requests.answers(at.session, [fields])

    while pending := [at for at in pending if at.item]:
        given.update(at.item for at in pending)
        pending = workers.ask(map(answer, pending))
    return max(given, key=given.get)


def _page_results(client):
    page = client.results()
    while page.results:
        page = client.results(page.next)


def _saving(design):
    """Sit the longest test as a program with no memory would, and then in memory."""

    def sit(carry):
        session = cutscore.Session(design, 1)
        while session.item:
            session.respond(len(session.state.items) % 2)
            session = carry(session)

    def through_bytes(session):
        return cutscore.Session.from_bytes(design, session.to_bytes())

    return _row(
        f"Save and restore after each of up to {design.stopping.longest} answers",
        Python=cpu_seconds(lambda: sit(through_bytes)),
        floor=cpu_seconds(lambda: sit(lambda session: session)),
    )


def _with_enemies():
    """Study and tune a bank so small that its content targets have to be planned."""

    def study(with_enemies, **examinees):
        random = Random(82)
        items = [
            {"id": f"Q{n}", "a": random.lognormvariate(0, 0.25), "b": random.gauss(0, 1)}
            | {"content": "ABC"[n % 3], "enemies": f"Q{n + 1}; Q{n + 3}" * (n < with_enemies)}
            for n in range(82)
        ]
        design = {
            "bank": {"items": items, "D": 1.702},
            "cutscores": [0.2],
            "content": {"targets": {"A": 0.4, "B": 0.3, "C": 0.3}},
            "stopping": {"method": "sprt", "min_items": 10, "max_items": 40},
        }
        return cutscore.load_study({"design": design, "examinees": examinees})

    assert study(40).cells[0].design.content.if_short == "plan"
    cutscore.simulate(study(40, n=100))  # which prepares it
    for n in (1000, 10_000):
        yield _row(
            f"Study {n:,} on 82 items with enemies, with 4 attempts; the floor has 1",
            Python=_python(partial(cutscore.simulate, study(40, n=n, attempts=4))),
            floor=_python(partial(cutscore.simulate, study(40, n=n))),
        )
    yield _row(
        "… tune it at an effort of 0.1; the floor has no enemies",
        Python=_python(lambda: cutscore.tune(study(40), pcc=0.92, effort=0.1)),
        floor=_python(lambda: cutscore.tune(study(0), pcc=0.92, effort=0.1)),
    )
