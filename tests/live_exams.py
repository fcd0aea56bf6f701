"""Live exams with something planted in them, as blocks without logs and as logs."""

from collections import Counter
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np

from cutscore import load_design
from cutscore.compiler.admission import admission_now
from cutscore.irt import models
from cutscore.kernels.simulation import BLOCK
from cutscore.monitoring import analysis
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.exam import Exam
from cutscore.records.exports import DesignsInMemory, ExportWriter
from cutscore.session.reducer import decide
from cutscore.simulation import AS_THE_BANK_SAYS, Behaviour, TrueCurves, curves_of, simulate_cohort
from cutscore.state import INITIAL, replay
from cutscore_schemas.session.commands import RecordResponse, StartSession
from tests.designs import make_design, varied_bank
from tests.logs import NOON_MS, SIGNER, log_of

HOUR_MS = 3_600_000
HOSTILE = ["-x $(id)", "<b>it's"]  # ids of items


def example(name):
    return load_design(files("cutscore_workers.examples") / name / "design.toml")


def licensure():
    return example("licensure").with_usual_prior


def most_used(design, count):
    """The numbers of the scored items that are given most."""
    thetas = np.random.default_rng(0).normal(size=2000)
    given = simulate_cohort(design, 0, 0, thetas).exposure[0]
    given[design.pool.pretest] = 0
    return np.argsort(-given, kind="stable")[:count]


def timed(design, seconds=50):
    usual = seconds * np.exp(np.random.default_rng(0).normal(0, 0.3, len(design.item_ids)))
    return Behaviour(seconds=usual, speed_sd=0.25, residual_sd=0.5)


def leaking(design, items, known_to=0.3, usual=AS_THE_BANK_SAYS):
    return replace(usual, leaked=np.isin(range(len(design.bank)), items), known_to=known_to)


def drifting(design, items, by, usual=AS_THE_BANK_SAYS):
    b = design.bank.b.copy()
    b[items] += by
    return replace(usual, curves=curves_of(replace(design.bank, b=b)))


def miskeying(design, item, usual=AS_THE_BANK_SAYS):
    curves = usual.curves or curves_of(design.bank)

    def probabilities(thetas):
        p, row = curves.probabilities(thetas), models.first_rows(curves.bank)[item]
        p[row + 1] = p[row] / 3  # the key is one of three wrong options
        p[row] = 1 - p[row + 1]
        return p

    return replace(usual, curves=TrueCurves(curves.bank, probabilities))


def blocks_of(exam, seed, *stages):
    """Each stage is (abilities, behaviour), and follows the one before. Session n is at n hours."""
    count, first, blocks = sum(len(thetas) for thetas, _ in stages), 0, []
    design = exam.versions[0]
    for thetas, behaviour in stages:
        for some in np.array_split(thetas, -(-len(thetas) // BLOCK)):
            paths = simulate_cohort(
                design, seed * 10**6 + first, 0, some, behaviour=behaviour, keep_paths=True
            )
            log_seconds = np.full(paths.scores.shape, np.nan, np.float32)
            if len(paths.answered_ms):
                taken = np.diff(paths.answered_ms, prepend=0).clip(1) / 1000
                log_seconds = np.where(paths.scores >= 0, np.log(taken), np.nan).astype(np.float32)
            for block in analysis.blocks_of(exam, 0, paths):
                last = first + len(block.rows)
                own, log_seconds = np.split(log_seconds, [len(block.rows)])
                block.moments_ms[:] = HOUR_MS * np.arange(first, last)[:, None]
                blocks += [block._replace(log_seconds=own)]
                first = last
    return blocks, count


def analysed(design, seed, *stages, **options):
    exam = Exam([design])
    return Analysis(exam, *blocks_of(exam, seed, *stages), **options)


def sat(design, number, chance_right, seconds=None, gap_ms=HOUR_MS, more=lambda item: {}, **start):
    """The events of one session. `chance_right(item)` and `seconds(item)` take its number.

    `more(id)` gives any other fields of an answer.
    """
    random, time_ms = np.random.default_rng(number), NOON_MS + number * gap_ms
    start = {"session": f"s{number}", "reference": f"c{number}"} | start
    events = decide(design, INITIAL, StartSession(seed=number, time_ms=time_ms, **start))
    state = replay(events)
    while state.item:
        item = design.pool.index[state.item]
        time_ms += round(1000 * seconds(item)) if seconds else 0
        score = int(random.random() < chance_right(item))
        answer = {"position": state.position, "item": state.item, "score": score} | more(state.item)
        events += (new := decide(design, state, RecordResponse(time_ms=time_ms, **answer)))
        state = replay(new, state)
    return events


def live_sessions(design, count, leaked=(), known_to=0.3, gap_ms=HOUR_MS):
    """Yield each session's events, on a right/wrong bank. Items leak halfway through."""
    random, bank, given, leaked = np.random.default_rng(1), design.bank, Counter(), set(leaked)
    extra = np.random.default_rng(2).normal(0, 0.7, len(design.item_ids) - len(bank))
    slope, b = np.append(bank.D * bank.a, np.ones(len(extra))), np.append(bank.b[:, 0], extra)
    c, usual = np.append(bank.c, 0 * extra), timed(design).seconds
    for number in range(count):
        p = c + (1 - c) / (1 + np.exp(slope * (b - random.normal(0.3, 1))))
        if number >= count / 2 and random.random() < known_to:
            p[list(leaked)] = 1
        seconds = usual * np.exp(random.normal(random.normal(0, 0.25), 0.5, len(usual)))
        if number % 20 == 0:
            admission = admission_now(design, number, 0, given)
        events = sat(design, number, p.item, seconds.item, gap_ms, admission=admission)
        given.update(event.item for event in events if event.type == "ItemAdministered")
        yield events


def write_export(path, designs, sessions):
    with path.open("wb") as file:
        ExportWriter(file, DesignsInMemory(*designs)).write(map(log_of, sessions), SIGNER, 0)
    return path


def pretesting(kinds, seed, **settings):
    """A short test with 40 pretest items, whose parameters in the bank are the truth."""
    bank = varied_bank(seed, 160, kinds, (0.5, 1.1), D=1.0 if kinds == ("Rasch",) else 1.702)
    pretest = {"items": [item["id"] for item in bank["items"][:40]], "count": 10}
    stopping = {"method": "aci", "min_items": 25, "max_items": 40}
    return make_design(**{"bank": bank, "pretest": pretest, "stopping": stopping} | settings)


def pretest_errors(design, bank):
    """For a and for b, the error and the standard error of each estimate that has one."""
    errors, truth = {"a": [], "b": []}, design.bank
    for row, item in enumerate(bank.ids):
        at = truth.index[item]
        gaps = {"a": bank.a[row] - truth.a[at], "b": bank.b[row, 0] - truth.b[at, 0]}
        gaps |= {f"b{k + 1}": bank.b[row, k] - truth.b[at, k] for k in range(truth.top_scores[at])}
        for name, gap in gaps.items():
            if se := bank.attributes.get(f"se_{name}", [""] * len(bank))[row]:
                errors[name[0]].append((gap, float(se)))
    return {name: np.array(pairs) for name, pairs in errors.items()}


@cache
def hostile_exam():
    """A design with an awkward name, and 800 sessions in which the `HOSTILE` items leak."""
    bank = varied_bank(3, 40, ("2PL",), (0.6, 1.1), D=1.702)
    for item, name in zip(bank["items"], HOSTILE, strict=False):
        item.update(id=name, a=1.0, b=0.6)
    design = make_design(
        name="Ann's $exam",
        bank=bank,
        cutscores=[0.3],
        stopping={"method": "aci", "min_items": 14, "max_items": 18},
        content={"opening": HOSTILE},
        pretest={"items": ["P1", "P2", "P3"], "count": 2},
    )
    return design, list(live_sessions(design, 800, leaked=(0, 1), known_to=0.6))
