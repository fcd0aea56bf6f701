"""What monitoring finds and how often it is wrong; and its time and memory beside an audit's.

Only `costs` writes logs. The rest hand simulated answers straight to the statistics.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from cutscore.monitoring import drift, session_checks
from cutscore.monitoring.estimates import estimate
from cutscore.monitoring.exam import Exam, log_likelihoods, posteriors
from cutscore.monitoring.figures import ACCURACY, DECISIONS, Figure
from cutscore.monitoring.next_version import KEPT, SENT_BACK, next_version
from cutscore.simulation import AS_THE_BANK_SAYS as USUAL
from cutscore.simulation import Behaviour, curves_of
from tests.benchmarks.harness import Row, command_cost
from tests.designs import make_design, varied_bank
from tests.live_exams import (
    analysed,
    blocks_of,
    drifting,
    leaking,
    licensure,
    live_sessions,
    most_used,
    pretest_errors,
    pretesting,
    timed,
    write_export,
)

LICENSURE = licensure()
KINDS = "drifted", "leaked together to 50%", "leaked alone to 20%", "leaked alone to 50%"
TEN = most_used(LICENSURE, 10)


def run():
    with threadpool_limits(1):
        for part in (planted, false_alarms, delay, pretest, drifted, margins):
            yield from part()
    yield from costs()


def costs():
    with TemporaryDirectory() as folder:
        sessions = live_sessions(LICENSURE, 2000, TEN)
        path = write_export(Path(folder, "export"), [LICENSURE], sessions)
        audit = command_cost("audit", path)
        monitor = command_cost(
            "monitor", LICENSURE.name, "--file", path, "--out", Path(folder, "out")
        )
    case = "2,000 sessions, licensure, ten items leaked"
    against = f"{monitor.cpu_s / audit.cpu_s:.2f} × the CPU time of its audit"
    yield Row(case, f"{monitor.cpu_s:.1f} s", against, monitor.peak_mib)


def people(seed, n, mean=0.3):
    return np.random.default_rng([seed, n]).normal(mean, 1, n)


def halves(seed, before, after, rise=0.0):
    first, second = people(2 * seed, 10_000), people(2 * seed + 1, 10_000, 0.3 + rise)
    return analysed(LICENSURE, seed, (first, before), (second, after))


def planted(runs=2):
    for name, after in (
        ("leak to 30%", leaking(LICENSURE, TEN)),
        ("become 0.4 easier", drifting(LICENSURE, TEN, -0.4)),
        ("become 0.4 harder", drifting(LICENSURE, TEN, 0.4)),
    ):
        named = [{c.item for c in halves(seed, USUAL, after).changes} for seed in range(runs)]
        hits = ", ".join(str(len(items & {*TEN})) for items in named)
        others = sum(len(items - {*TEN}) for items in named)
        yield Row(f"Ten items {name}, of 20,000 sessions", f"{hits} named", f"{others} others")


def false_alarms(runs=10):
    """Each run has a new bank. In every other one the mean ability rises by 0.5 halfway through."""
    for count in (400, 2000):
        alarms, past_limit, shares = 0, 0, []
        for kinds, rule, seed in product(("Rasch", "2PL", "3PL"), ("aci", "sprt"), range(runs)):
            stopping = {"method": rule, "min_items": 25, "max_items": 40}
            design = pretesting((kinds,), seed, stopping=stopping)
            means = 0.3, 0.3 + seed % 2 / 2
            stages = [
                (people(2 * seed + k, count // 2, m), timed(design)) for k, m in enumerate(means)
            ]
            found = analysed(design, seed, *stages)
            alarms += bool(found.changes or found.estimates.changes)
            past_limit += np.nanmax(found.screen.evidence) > found.item_limit
            values = np.concatenate(list(found.statistics))
            shares.append(
                (session_checks.past_limits(values, found.session_limits) > 0).any(1).mean()
            )
        case = f"Nothing planted, {count:,} sessions"
        against = f"{past_limit} if changes of any size counted; at most 1 in 40 is stated"
        yield Row(f"{case}: runs that name an item", f"{alarms} of {len(shares)}", against)
        spread = f"from {min(shares):.2%} to {max(shares):.2%}; 1% is stated"
        yield Row(f"{case}: sessions flagged", f"{np.mean(shares):.2%}", spread)


def observed(exam, blocks):
    return [(block, posteriors(exam, log_likelihoods(exam, block.rows))) for block in blocks]


def delay(runs=3, clean=5000):
    """Look again after each 250 sessions of a leak, and count an item's answers until it shows."""
    exam, taken = Exam([LICENSURE]), []
    for seed in range(200, 200 + runs):
        stages = (people(seed, clean), USUAL), (people(seed, 4000), leaking(LICENSURE, TEN))
        blocks, _ = blocks_of(exam, seed, *stages)
        ends = np.cumsum([len(block.rows) for block in blocks])
        answers, shown = np.zeros(len(exam.ids)), {}
        weighed = observed(exam, blocks)
        for last in np.flatnonzero(ends > clean):
            answers += np.bincount(
                exam.item[blocks[last].rows.ravel()],
                exam.is_scored[blocks[last].rows.ravel()],
                len(answers),
            )
            screen = drift.Screen(exam, weighed[: last + 1], ends[last], exam.is_scored, True)
            tested = screen.is_tested.sum() + len(exam.pretest)
            for item in screen.suspects(drift.evidence_limit(tested)):
                shown.setdefault(item, answers[item])
            if shown.keys() >= {*TEN}:
                break
        taken += [shown.get(item, np.inf) for item in TEN]
    median, most = np.quantile(taken, [0.5, 0.9], method="higher")
    case = "Answers to an item until its leak to 30% shows"
    yield Row(case, f"median {median:.0f}", f"nine in ten by {most:.0f}, all by {max(taken):.0f}")


def pretest(runs=8):
    """Each run has a new bank, with 40 pretest items that get 1,000 answers each."""
    for kinds in (("Rasch",), ("2PL",), ("3PL",), ("GPCM",), ("GRM",)):
        errors = {"a": [], "b": []}
        for seed in range(runs):
            design = pretesting(kinds, seed)
            exam = Exam([design])
            blocks, count = blocks_of(exam, seed, (people(seed, 4000), USUAL))
            limit = drift.evidence_limit(len(exam.ids))
            found = estimate(exam, observed(exam, blocks), (), count, limit)
            for name, pairs in pretest_errors(design, found.pretest).items():
                errors[name] += pairs.tolist()
        for name, pairs in errors.items():
            if pairs:
                yield bias(f"Pretest {name}, {kinds[0]}", pairs)


def drifted(runs=15):
    """Plant drift and leaks in the most used items, and follow each item through two next banks."""
    for kinds, rule in (("2PL", "aci"), ("3PL", "aci"), ("2PL", "sprt")):
        pairs, fates = [], defaultdict(Counter)
        for seed in range(100, 100 + runs):
            design, planted, truth = planted_year(seed, kinds, rule)
            stages = (people(seed, 500, 0), USUAL), (people(seed, 1500, 0.2), truth(design))
            first = next_version(design, found := analysed(design, seed, *stages))
            again = analysed(first.design, seed + 1, (people(seed, 2000), truth(first.design)))
            second = next_version(first.design, again)
            for kind, items in planted.items():
                fates[kind].update(fate(item, first, second) for item in items)
            new, old = found.estimates.drifted, design.bank
            for item, (b,), se in zip(new.ids, new.b, new.attributes["se_b"], strict=True):
                gap = b - old.b[old.index[item], 0] + 0.7
                pairs += [(gap, float(se))] * (item in planted["drifted"])
        for kind, counts in fates.items():
            said = [f"{count} {what}" for what, count in counts.most_common()]
            yield Row(
                f"{counts.total()} items {kind}, {kinds}, {rule}", said[0], "; ".join(said[1:])
            )
        yield bias(f"Drifted b, {kinds}, {rule}", pairs)


def planted_year(seed, kinds, rule):
    """Return a design, the ids of each kind of changed item, and how a version is then answered."""
    design = make_design(
        bank=varied_bank(seed, 150, (kinds,), (1, 1.8)),
        cutscores=[0.2],
        stopping={"method": rule, "min_items": 25, "max_items": 40},
        exposure={"method": "eligibility", "max_rate": 0.4},
    )
    bank, used = design.bank, np.random.default_rng(seed).permutation(most_used(design, 30))
    easiest = [bank.ids[item] for item in bank.b[:, 0].argsort()[:4]]
    parts = dict(zip(KINDS, np.split(used[:14], [8, 11, 13]), strict=True))
    b, c = bank.b.copy(), bank.c.copy()
    b[used[:8]] -= 0.7
    c[used[11:14]] += (1 - c[used[11:14]]) * [0.2, 0.2, 0.5]  # each is known to its own people
    planted = {kind: [bank.ids[item] for item in items] for kind, items in parts.items()}

    def truth(version):
        curves = curves_of(replace(bank, b=b, c=c).only(version.bank.ids))
        leaked = np.isin(version.bank.ids, planted[KINDS[1]])
        return Behaviour(curves=curves, leaked=leaked, known_to=0.5)

    return design.revised(pretest={"items": easiest, "count": 4}), planted, truth


def fate(item, first, second):
    """Say what the first bank did with an item and, if that left it open, what the second did."""
    now, later = (version.actions.get(item, "") for version in (first, second))
    now, later = now.partition(":")[0], "added" if "is ready" in later else later.partition(":")[0]
    return f"{now}, then {later}" if now in (KEPT, SENT_BACK) else now


def margins(runs=40):
    design, covered = pretesting(("2PL",), 0, pretest=None), 0
    for seed in range(runs):
        found = analysed(design, seed, (thetas := people(seed, 200), USUAL))
        right = np.mean(found.blocks[0].category == (thetas >= design.cutscores[0]))
        accuracy = found.observed.values()[Figure(DECISIONS, ACCURACY)]
        covered += abs(accuracy.value - right) <= accuracy.margin
    yield Row(
        "Accuracy of 200 sessions: margins that cover it", f"{covered} of {runs}", "95% is stated"
    )


def bias(case, pairs):
    gap, se = np.array(pairs).T
    mean = f"bias {gap.mean():+.3f} ± {gap.std() / len(gap) ** 0.5:.3f}"
    covered = f"95% intervals cover {np.mean(np.abs(gap) < 1.96 * se):.1%}"
    return Row(f"{case}, {len(gap):,} estimates", mean, covered)
