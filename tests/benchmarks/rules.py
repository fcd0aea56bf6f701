"""Every method, constraint, bank and length, through each interface.

A row gives `cutscore.simulate` per item, on 4,000 examinees and on 40,000; `Session.respond`; the
whole of the `simulate` command on 4,000, with its memory; and answers a second over HTTP.
"""

import time
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cutscore
from cutscore.preparation.designs import prepared
from cutscore.simulation import memo_for, simulate_cohort, standard_normal
from cutscore.studies.shards import InProcess
from cutscore_workers import examples
from cutscore_workers.client import Client
from tests.benchmarks.harness import Row, cpu_seconds
from tests.benchmarks.peers import simulate
from tests.benchmarks.workloads import (
    INTERVAL,
    W2,
    design,
    mirt_engine,
    mirt_seconds_per_item,
    settings,
)
from tests.designs import thompson_eq_6, varied_bank
from tests.load import Crowd
from tests.servers import Served, wait_until

N = 4000
SPRT = {"method": "sprt", "max_items": 200}
AREAS = varied_bank(577, 400, slope=(0.6, 1.4))
ENEMIES = AREAS | {
    "items": [
        item | {"enemies": f"M{(7 * n) % 400 + 1}"} if n % 4 == 0 else item
        for n, item in enumerate(AREAS["items"])
    ]
}


def recipe(n, **more):
    return {"recipe": {"n": n, "seed": 1618, **more}, "D": 1}


def selecting(method, **more):
    return {"selection": {"method": method, **more}}


def estimating(method):
    return {"estimation": {"method": method}}


def fixed(length):
    return {"stopping": {"method": "fixed", "max_items": length}}


# Each case changes W2. The third entry is how mirt does the same, where it can.
CASES = [
    ("Fisher, MAP, 400 items (W2)", {}, {}),
    ("Fisher at the cutscore", selecting("fisher", at="cutscore"), None),
    ("Fisher midway", selecting("fisher", at="midway"), None),
    ("kl", selecting("kl"), {"selection": "KL"}),
    ("log-odds", selecting("log-odds"), None),
    ("mutual-information", selecting("mutual-information"), None),
    ("… with posterior weights", selecting("mutual-information", weights="posterior"), None),
    ("weighted-fisher", selecting("weighted-fisher"), {"selection": "MEI"}),
    ("interval-fisher", selecting("interval-fisher"), None),
    ("random", selecting("random"), {"selection": "random"}),
    ("ml", estimating("ml"), {"estimator": "ML"}),
    ("eap", estimating("eap"), {"estimator": "EAP"}),
    ("wle", estimating("wle"), {"estimator": "WLE"}),
    ("mue", estimating("mue"), None),
    ("gss", estimating("gss"), None),
    ("ml-alt", estimating("ml-alt"), None),
    ("map-alt", estimating("map-alt"), None),
    ("sprt", {"stopping": SPRT}, None),
    ("glr", {"stopping": SPRT | {"method": "glr"}}, None),
    ("precision", {"stopping": {"method": "precision", "se": 0.3, "max_items": 200}}, None),
    (
        "optimal",
        {
            "stopping": {
                "method": "optimal",
                "false_pass_cost": 2000,
                "false_fail_cost": 2000,
                "max_items": 200,
            }
        },
        None,
    ),
    ("sprt, with se", {"stopping": SPRT | {"se": 0.3}}, None),
    (
        "sprt, with min_information",
        {"stopping": SPRT | {"min_information": 0.1, "min_items": 1}},
        None,
    ),
    ("Three cutscores", {"cutscores": [-1, 0, 1]}, None),
    ("Content targets", {"bank": AREAS, "content": {"targets": {"A": 40, "B": 35, "C": 25}}}, None),
    ("Enemies", {"bank": ENEMIES}, None),
    (
        "Pretest items",
        {
            "pretest": {"items": [f"P{n}" for n in range(60)], "count": 15},
            "stopping": INTERVAL | {"min_items": 30},
        },
        None,
    ),
    ("randomesque", {"exposure": {"method": "randomesque"}}, {"exposure_control": "randomesque"}),
    ("sympson-hetter", {"exposure": {"method": "sympson-hetter", "max_rate": 0.25}}, None),
    ("eligibility", {"exposure": {"method": "eligibility", "max_rate": 0.25}}, None),
    ("50 items", {"bank": recipe(50), "stopping": INTERVAL | {"max_items": 50}}, {}),
    ("10,000 items", {"bank": recipe(10_000)}, {}),
    ("… with weighted-fisher", {"bank": recipe(10_000)} | selecting("weighted-fisher"), None),
    ("10,000 Rasch items", {"bank": recipe(10_000, a={"mean": 1, "sd": 0}, c=0)}, None),
    ("Steep items, D·a to 10", {"bank": varied_bank(314, 400, slope=(2, 10))}, None),
    ("Graded and partial credit", {"bank": varied_bank(159, 400, ("GRM", "GPCM"))}, None),
    ("Tests of 5 items", fixed(5), {"fixed_length": 5}),
    ("Tests of 200 items", fixed(200), {"fixed_length": 200}),
]


def simulation(changes, n):
    study = {"design": settings(W2, changes), "seed": 97, "examinees": {"n": n}}
    return seconds_per_item(cutscore.load_study(study))


def seconds_per_item(study):
    """Of CPU, on one thread, statistics included."""
    results = []

    def run_afresh():
        memo_for.cache_clear()  # or the second run would recall the first one's examinees
        results.append(cutscore.simulate(study, InProcess(1)))

    seconds = cpu_seconds(run_afresh, 2)
    return seconds / (study.examinees.n * results[0].summary[0]["atl"])


def session_seconds(exam):
    """CPU seconds a `respond`, over simulated examinees' answers."""
    paths = simulate_cohort(prepared(exam), 3, 0, standard_normal(3, 0, 40), keep_paths=True)
    random = np.random.RandomState(3)

    def respond_to_all():
        spent, answers = 0.0, 0
        for e, scores in enumerate(paths.scores.tolist()):
            session, start = cutscore.Session(exam, 3, examinee=e), time.process_time()
            for score in scores:
                if session.item is None:
                    break
                session.respond(score if exam.exposure is None else random.randint(2))
            spent, answers = (
                spent + time.process_time() - start,
                answers + len(session.state.scores),
            )
        return spent / answers

    return min(respond_to_all() for _ in range(3))


def mirt_step_seconds(bank):
    engine, random = mirt_engine(bank), np.random.RandomState(3)
    start, steps = time.process_time(), 0
    for theta in random.normal(size=30):
        engine.reset()
        while not engine.get_current_state().is_complete:
            item = engine.select_next_item()
            p = 0.25 + 0.75 / (1 + np.exp(bank.a[item] * (bank.b[item, 0] - theta)))
            engine.administer_item(int(random.rand() < p))
            steps += 1
    return (time.process_time() - start) / steps


def catsim_seconds_per_item(bank):
    from catsim.estimation import NumericalSearchEstimator
    from catsim.initialization import FixedPointInitializer
    from catsim.item_bank import ItemBank
    from catsim.selection import MaxInfoSelector
    from catsim.simulation import Simulator
    from catsim.stopping import TestLengthStopper

    items = ItemBank(np.column_stack([bank.a, bank.b[:, 0], bank.c, bank.u]))
    parts = FixedPointInitializer(0), MaxInfoSelector(), NumericalSearchEstimator()
    simulator = Simulator(items, 60, *parts, TestLengthStopper(max_items=25))
    with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
        return cpu_seconds(simulator.simulate, 1) / (60 * 25)


def http_answers_per_second(served, name, changes):
    with Client(served.url, served.TOKEN) as client:
        client.publish(settings(W2, changes, {"name": name}))
    for seconds in (1, 2):  # the first round lets both workers build their tables
        crowd, start = Crowd(served, name), time.monotonic()
        crowd.run(64, lambda until=start + seconds: time.monotonic() > until)
    return len(crowd.answers) / (time.monotonic() - start)


def each_case(folder, served):
    plain = None
    for number, (case, changes, as_mirt) in enumerate(CASES):
        exam = prepared(design(W2, changes))
        simulation(changes, 1)
        usual, tenfold = simulation(changes, N), simulation(changes, 10 * N)
        plain = plain or tenfold
        against = f"{tenfold / plain:.1f} × W2"
        if as_mirt is not None:
            n = 1 if as_mirt.get("selection") == "MEI" else 12
            peer = mirt_seconds_per_item(mirt_engine(exam.bank, **as_mirt), n)
            against += f"; {peer / tenfold:,.0f} × as fast as mirt"
        command, _ = simulate(folder, W2 | changes, N)
        rate = http_answers_per_second(served, str(number), changes)
        measured = (
            f"{usual * 1e9:.0f}, {tenfold * 1e9:.0f} ns; {session_seconds(exam) * 1e6:.0f} µs; "
            f"{command.wall_s:.1f} s; {rate:,.0f}/s"
        )
        yield Row(case, measured, against, command.peak_mib)


def own_rules():
    """A user's functions against the built-in rules that they restate, on 40,000 examinees."""
    wald = {"method": lambda n: (-np.log(19), np.log(19)), "on": "sprt", "max_items": 200}
    eq_6 = partial(thompson_eq_6, delta=0.2)
    for case, own, name, usual in (
        ("Thompson's Eq. 6 as a function", selecting(eq_6), "kl", selecting("kl")),
        ("Wald's bounds as a function", {"stopping": wald}, "sprt", {"stopping": SPRT}),
    ):
        pairs = [(simulation(own, 10 * N), simulation(usual, 10 * N)) for _ in range(3)]
        ours, theirs = np.min(pairs, axis=0)
        loading = cpu_seconds(partial(cutscore.load_design, settings(W2, own)))
        measured = f"{ours * 1e9:.0f} ns; {loading * 1e3:.0f} ms to load"
        yield Row(case, measured, f"{ours / theirs:.2f} × {name}")


def run():
    yield from own_rules()
    with TemporaryDirectory() as name, Served(Path(name)) as served:
        wait_until(lambda: served.live_workers() == 2)
        yield from each_case(Path(name), served)
    licensure = str(Path(examples.__file__).with_name("licensure") / "design.toml")
    study = cutscore.load_study(
        {
            "design": licensure,
            "examinees": {"n": 10 * N},
            "grid": {"estimation": [{"method": "map"}]},
        }
    )
    ours, plain = seconds_per_item(study), simulation({}, 10 * N)
    yield Row("The licensure example", f"{ours * 1e9:.0f} ns", f"{ours / plain:.1f} × W2")
    exam = design(W2)
    ours, peer = session_seconds(exam), mirt_step_seconds(exam.bank)
    yield Row(
        "`Session.respond`, W2", f"{ours * 1e6:.0f} µs", f"{peer / ours:.0f} × as fast as mirt"
    )
    ours = simulation(fixed(25) | estimating("ml"), 10 * N)
    peer = catsim_seconds_per_item(exam.bank)
    yield Row("25 items, ML", f"{ours * 1e9:.0f} ns", f"{peer / ours:,.0f} × as fast as catsim")
