"""Run a study, and look again at its examinees one by one: as rows, or as event logs."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from cutscore.blueprints.pool import NO_AREA
from cutscore.compiler.admission import encode_chances
from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.design.study import Cell, Study
from cutscore.embedding import Session
from cutscore.kernels.data import ABANDONED, NONE, REASONS, TIME_LIMIT
from cutscore.kernels.simulation import BLOCK, CohortResults
from cutscore.preparation.designs import prepared
from cutscore.simulation import Behaviour, simulate_cohort
from cutscore.studies.cohorts import behaviour_of, cohorts, is_timed, true_thetas
from cutscore.studies.results import Results
from cutscore.studies.search import evaluate, matched
from cutscore.studies.shards import InProcess, Runner
from cutscore.table import Table
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.constraints import MINUTE_MS
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import Event
from cutscore_schemas.validation import expect


def simulate(study: Study, runner: Runner | None = None) -> Results:
    """Give every cell of a study to its examinees, by default on all of this machine's cores."""
    check_study(study)
    runner = runner or InProcess()
    return evaluate(matched(study, runner), runner)


def examinee_tables(study: Study, cell: int) -> Iterator[Table]:
    """Yield a row for each examinee of a cell, in pieces, by simulating them again."""
    chosen, ids = study.cells[study.index(cell)], study.examinees.ids
    design, any_is_timed = chosen.design, any(map(is_timed, study.cells))
    labels, reasons = np.array([*design.labels, None], object), np.array(REASONS, object)
    for cohort in cohorts(study, chosen, 0, study.examinees.n, design.time.too_few == "fail"):
        results = cohort.results
        first, end = cohort.first, cohort.first + len(results.length)
        minutes = results.time_ms / MINUTE_MS if is_timed(chosen) else np.full(end - first, np.nan)
        yield Table(
            {
                "cell": np.full(end - first, cell),
                "examinee": np.array(ids[first:end], object) if ids else np.arange(first, end),
                "true_theta": cohort.true_theta,
                "true_label": labels[cohort.true_category],
                "theta": results.theta,
                "se": results.se,
                "length": results.length,
                "label": labels[results.category],
                "reason": reasons[results.reason],
                "score": _scores_told(design, results),
            }
            | ({"minutes": minutes} if any_is_timed else {})
        )


def _scores_told(design: Design, results: CohortResults) -> Floats:
    """Give each examinee's score as `score_of_record` would, with NaN for none."""
    scores = design.reporting_scale.scores(results.theta, results.category, design.cutscores)
    if design.time.too_few == "fail":
        is_scored = np.append(design.pool.areas != NO_AREA, False)  # which NONE picks
        has_too_few = is_scored[results.items].sum(axis=1) < (design.time.min_answers or 0)
        scores[has_too_few & (results.reason == TIME_LIMIT) & (results.category != NONE)] = np.nan
    return np.where((results.category == NONE) & bool(design.cutscores), np.nan, scores)


def examinee_results(study: Study, cell: int = 1) -> Table:
    """Return a row for each examinee of a cell. After matching, pass `results.study`."""
    check_study(study)
    return Table.stacked([table.columns for table in examinee_tables(study, cell)])


def item_tables(study: Study, cell: int) -> Iterator[Table]:
    """Yield a row for each answer in a cell, in pieces, by simulating its examinees again."""
    chosen, people = study.cells[study.index(cell)], np.array(study.examinees.ids, object)
    ids = np.array(chosen.design.item_ids, object)
    for cohort in cohorts(study, chosen, 0, study.examinees.n, all_paths=True):
        row, position = np.nonzero(cohort.results.items != NONE)
        yield Table(
            {
                "cell": np.full(len(row), cell),
                "examinee": people[cohort.first + row] if len(people) else cohort.first + row,
                "position": position + 1,
                "item": ids[cohort.results.items[row, position]],
                "score": cohort.results.scores[row, position].astype(np.int64),
            }
        )


def examinee_items(study: Study, cell: int = 1) -> Table:
    """Return a row for each answer in a cell: the examinee, position, item and score."""
    check_study(study)
    return Table.stacked([table.columns for table in item_tables(study, cell)])


def examinee_log(study: Study, examinee: int, cell: int = 1) -> list[Event]:
    """Return the events that a simulated examinee's live session would have recorded."""
    check_study(study)
    check_examinee(study, examinee)
    chosen = study.cells[study.index(cell)]
    if not _shares_counts(chosen.design):
        results, row = _with_paths(study, chosen, examinee, 1), 0
    else:
        first = examinee - (row := examinee % BLOCK)
        results = _with_paths(study, chosen, first, min(BLOCK, study.examinees.n - first))
    return log_of(chosen.design, study.seed, examinee, behaviour_of(chosen), results, row)


def _shares_counts(design: Design) -> bool:
    """Whether a test depends on the items that earlier examinees of its block were given."""
    return bool(plan_for(prepared(design)).selector.max_rate)


@lru_cache(maxsize=4)  # a block serves the logs of all its examinees
def _with_paths(study: Study, cell: Cell, first: int, n: int) -> CohortResults:
    return simulate_cohort(
        prepared(cell.design),
        study.seed,
        first,
        true_thetas(study, first, n),
        behaviour=behaviour_of(cell),
        keep_paths=True,
        keep_admission=_shares_counts(cell.design),
    )


def log_of(
    design: Design, seed: int, examinee: int, behaviour: Behaviour, results: CohortResults, row: int
) -> list[Event]:
    """Give a session the answers in one row of the results, at their times."""
    times_ms, now_ms = results.answered_ms[row : row + 1].ravel().tolist(), 0
    session = Session(
        design,
        seed,
        clock_ms=lambda: now_ms,
        examinee=examinee,
        admission=encode_chances(results.admission[row]) or None,
        time_factor=behaviour.time_factor,
    )
    is_late = results.reason[row] in (TIME_LIMIT, ABANDONED)  # the session will refuse that answer
    for position, score in enumerate(results.scores[row, : results.length[row] + is_late].clip(0)):
        now_ms = times_ms[position] if times_ms else 0
        session.respond(score)
    return session.events


def check_study(study: Study) -> None:
    expect(Study, study, "read one with cutscore.load_study")


def check_examinee(study: Study, examinee: int) -> None:
    """Refuse a number that is not that of a simulated examinee of this study."""
    if study.examinees.are_real:
        raise CutscoreError("only simulated examinees have logs, and these are real answers")
    if not 0 <= examinee < study.examinees.n:
        raise CutscoreError(f"no examinee {examinee}; they run from 0 to {study.examinees.n - 1}")
