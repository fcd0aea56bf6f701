"""Tune a design, and measure the result on examinees whom the search never met."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from cutscore.design.design import Design
from cutscore.design.study import Cell, Study
from cutscore.preparation.designs import prepared
from cutscore.studies.results import Results
from cutscore.studies.shards import InProcess, Runner
from cutscore.studies.simulation import check_study
from cutscore.table import Row
from cutscore.tuning.families import RULES, families
from cutscore.tuning.search import Contender, compare_families, final_search
from cutscore.tuning.target import ERROR_NAMES, RateRequirement, Target
from cutscore.tuning.trials import TrialRunner
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import validate

LEAST_EFFORT, MOST_EFFORT = 0.01, 100
FRESH_N, FRONTIER_N = 150_000, 8000
FRONTIER_STEPS = (0.0, -0.16, -0.08, 0.08)  # in strictness, from a rule's best
LEEWAYS = (0.1, 0.2, 0.3)  # the steps by which the pass rate at a cutscore gives way to a ceiling
CURVE_OFFSETS = (0.02, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8)  # of θ, either side of a cutscore


class Frontier(NamedTuple):
    """A rule at several strictnesses. The first is the search's best for the target."""

    rule: str
    designs: list[Design]
    rows: list[Row]


@dataclass(frozen=True, repr=False)
class Tuning:
    """A tuned design beside the present one, both measured on examinees new to the search.

    Attributes:
        cell: The tuned design with the place of its bank, for `save_design`.
        results: A study's `Results`, in which cell 1 is the present design and 2 the tuned one.
        is_unchanged: Whether nothing better than the present design was found.
    """

    target: Target
    cell: Cell
    results: Results
    frontiers: list[Frontier]
    is_unchanged: bool = False

    def __repr__(self) -> str:
        verdict = "meets" if self.is_met else "misses"
        rule, atl = self.design.stopping.label, self.tuned["atl"]
        return f"Tuning({rule}, ATL {atl:.1f}, PCC {self.tuned['pcc']:.4f}, {verdict} the target)"

    @property
    def design(self) -> Design:
        """The tuned design."""
        return self.cell.design

    @property
    def present(self) -> Row:
        """The present design's row of the summary, with its `atl`, `pcc` and so on."""
        return self.results.summary[0]

    @property
    def tuned(self) -> Row:
        """The tuned design's row of the summary."""
        return self.results.summary[1]

    @property
    def is_met(self) -> bool:
        """Whether the target is met within Monte Carlo error. If not, this design came closest."""
        return self.meets(self.tuned)

    def meets(self, row: Row) -> bool:
        return self.holds_cap(row) and all(need.is_met(row) for need in self.target.requirements)

    def holds_cap(self, row: Row) -> bool:
        return not self.results.caps.where(cell=row["cell"], held=False)


def tune(
    study: Study,
    *,
    pcc: float | None = None,
    false_pass: float | None = None,
    false_fail: float | None = None,
    false_pass_at: Mapping[float, float] | None = None,
    false_fail_at: Mapping[float, float] | None = None,
    minimise: str = "items",
    rule: str | None = None,
    cell: int | None = None,
    effort: float = 1.0,
    runner: Runner | None = None,
) -> Tuning:
    """Find the shortest design that meets a target, for the study's design, population and truth.

    With `pcc`, about half of those who are exactly at a cutscore still pass it, unless a limit on
    false passes or false fails cannot be met that way. Returns a `Tuning`.

    Args:
        study: From `cutscore.load_study`.
        pcc: The least proportion of correct classifications.
        false_pass: The highest share of those who should fail that may pass.
        false_fail: The highest share of those who should pass that may fail.
        false_pass_at: The highest rate of false passes at each θ, as in `{0.2: 0.05}`.
        false_fail_at: The same for false fails.
        minimise: "items", or "minutes" if the bank has a column `seconds`.
        rule: Search only this stopping rule.
        cell: Which cell of a grid to tune, from 1.
        effort: Multiplies the number of examinees in each trial.
        runner: Runs the trials; by default, on all the cores of this machine.
    """
    check_study(study)
    ceilings = {"false_pass": false_pass, "false_fail": false_fail}
    at_thetas = {"false_pass_at": false_pass_at or {}, "false_fail_at": false_fail_at or {}}
    target = validate(Target, {"pcc": pcc, **ceilings, **at_thetas, "minimise": minimise}, "target")
    if cell is None and len(study.cells) > 1:
        raise CutscoreError(f"the study has {len(study.cells)} cells; say which `cell` to tune")
    if not LEAST_EFFORT <= effort <= MOST_EFFORT:
        raise CutscoreError(f"effort: must be from {LEAST_EFFORT} to {MOST_EFFORT}, got {effort}")
    present = study.cells[study.index(1 if cell is None else cell)]
    target.check(present.design, study.examinees)
    prepared(present.design)  # if it cannot be, say so before the search
    target = target.model_copy(update={"cutscores": present.design.cutscores})
    trials = TrialRunner(study, present, target, runner or InProcess(), effort)
    tuning = _search(trials, rule)
    rows = [tuning.present, tuning.tuned, *(explored.row for explored in trials.history)]
    if tuning.is_met or not (errors := _at_odds_with_standard(target, rows)):
        return tuning
    return _search_moving_standard(trials, rule, errors) or tuning


def _search_moving_standard(
    trials: TrialRunner, rule: str | None, errors: list[str]
) -> Tuning | None:
    """Meet the target with the least of `LEEWAYS` that the ceilings on `errors` need.

    Left free, the standard would go on moving for as long as that shortened the test.
    """

    def search(leeway: float | None) -> Tuning:
        target = Target(**trials.target.model_dump() | {"yields_to": errors, "leeway": leeway})
        return _search(replace(trials, target=target, history=[]), rule)

    if not (free := search(None)).is_met:
        return None
    excess = max(need.excess(free.tuned) for need in trials.target.standard)
    for nearer in (search(leeway) for leeway in LEEWAYS if leeway < excess):
        # Too little leeway gives a near miss, which Monte Carlo error must not excuse.
        if nearer.is_met and all(need.excess(nearer.tuned) <= 0 for need in trials.target.accuracy):
            return nearer
    return free


def _at_odds_with_standard(target: Target, rows: list[Row]) -> list[str]:
    """Name the errors whose ceilings no design was seen to meet while it kept the standard.

    Only those may move it. Otherwise any lax ceiling would let a PCC be bought that way.
    """

    def is_seen(needs: list[RateRequirement]) -> bool:
        return any(all(need.excess(row) <= 0 for need in needs) for row in rows)

    return [
        error
        for error in (ERROR_NAMES if target.standard else ())
        if (ceilings := target.ceilings(error)) and not is_seen(ceilings + target.standard)
    ]


def _search(trials: TrialRunner, rule: str | None) -> Tuning:
    """Search, and keep the present design if it proves as good as what was found.

    The result is checked on the examinees of the study's own seed, whom the search never meets.
    """
    present, target = trials.present, trials.target
    candidates = families(present, trials.study.examinees, target, rule)
    seed, thetas = trials.study.seed, _curve_thetas(present.design)

    def checked(cell: Cell) -> Tuning:
        cells = [present, replace(cell, design=prepared(cell.design))]
        results = trials.run("Checking on fresh examinees", FRESH_N, cells, seed, thetas)
        return Tuning(target, cells[1], results, [], is_unchanged=cell is present)

    stopping = present.design.stopping
    may_stay = rule in (None, stopping.method)
    is_shortest = target.cost == "atl" and present.design.fewest_by_blueprint == stopping.longest
    # If no test can be shorter, a search could gain nothing.
    if may_stay and is_shortest and stopping.method in RULES and (kept := checked(present)).is_met:
        return replace(kept, frontiers=[Frontier(stopping.method, [kept.design], [kept.present])])
    contenders = compare_families(trials, candidates)
    tuning = checked(final_search(trials, *contenders))
    if may_stay and _is_no_gain(tuning):
        tuning = checked(present)
    return replace(tuning, frontiers=_frontiers(trials, contenders))


def _is_no_gain(tuning: Tuning) -> bool:
    """Whether the present design does as well as the tuned one."""
    target, rows, was_met = tuning.target, tuning.results.summary, tuning.meets(tuning.present)
    if tuning.is_met:
        return was_met and tuning.present[target.cost] <= tuning.tuned[target.cost]
    before, after = (max(need.shortfall(row) for need in target.requirements) for row in rows)
    return was_met or (tuning.holds_cap(tuning.present) and before < after)


def _curve_thetas(design: Design) -> list[float]:
    """Choose θ values for the error curve: dense near each cutscore, and sparse elsewhere."""
    (low, high), cutscores = design.estimation.range, np.array(design.cutscores)
    near = cutscores[:, None] + np.outer(CURVE_OFFSETS, [-1, 1]).ravel()
    far = [x for x in np.linspace(low, high, 17) if np.abs(x - cutscores).min() > CURVE_OFFSETS[-1]]
    return [round(x, 3) for x in np.append(near, far).tolist() if low <= x <= high]


def _frontiers(trials: TrialRunner, contenders: list[Contender]) -> list[Frontier]:
    """Try each rule at a few strictnesses about its best, for the report's charts."""
    lines = []
    for family, surface, _ in contenders:
        strictness, *others = surface.best.tolist()
        values = np.add(strictness, FRONTIER_STEPS).clip(0, 1).tolist()
        cells = [family.cell([value, *others]) for value in values]
        lines.append({cell.design: cell for cell in cells})
    cells = [cell for line in lines for cell in line.values()]
    rows = iter(trials.run("Tracing frontiers", FRONTIER_N, cells, trials.study.seed).summary)
    return [
        Frontier(contender.family.rule, list(line), list(islice(rows, len(line))))
        for contender, line in zip(contenders, lines, strict=True)
    ]
