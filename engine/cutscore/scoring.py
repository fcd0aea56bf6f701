"""Score and classify finished answer patterns."""

import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from cutscore.arguments import OneOrMany, advice_as_keywords, file_errors, listed
from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.files.answers.reader import read_responses
from cutscore.files.answers.reading import Scorer
from cutscore.kernels.data import NONE, new_workspace
from cutscore.kernels.step import Patterns, score_rows
from cutscore.outcome import reported_score
from cutscore.state import Ending
from cutscore.table import Table
from cutscore_schemas.arrays import Scores
from cutscore_schemas.cells import cell_text
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings, Responses
from cutscore_schemas.validation import expect, validate

log = logging.getLogger("cutscore")


class Score(NamedTuple):
    """What `score` makes of one person's answers.

    Attributes:
        theta, se: The estimate of θ, and its standard error.
        at_bound: Whether θ is at an end of its range.
        category, label: The decision, counted from 0 and by name. None with no cutscore.
        score: The score to report, which always lies within the category.
    """

    theta: float
    se: float
    at_bound: bool
    category: int | None
    label: str | None
    score: float | None


def score(
    design: Design,
    answers: Any,
    *,
    lowest: int | None = None,
    missing_marks: OneOrMany[object] = None,
    wrong_marks: OneOrMany[object] = None,
    ignore: OneOrMany[str] = None,
    people: OneOrMany[str] = None,
    id_column: str | None = None,
    sheet: str | None = None,
) -> Score | Table:
    """Estimate θ from finished answers, and classify as the design does at its length limit.

    Args:
        design: From `load_design`.
        answers: One person's scores by item id, in a dict or a row of a data frame; or many
            people's, in a data frame or a file. `None`, NaN and whatever is a missing answer in a
            file count as neither right nor wrong.
        lowest: 1 if scores start at 1, as ratings of 1 to 5 do. By default they start at 0.
        missing_marks: Further marks for no answer, such as 9.
        wrong_marks: Marks that are scored 0, as a skipped item is. `""` stands for a blank.
        ignore: Keys, columns or summary rows to leave out.
        people, id_column, sheet: How to read a table, as for the command `score`.

    Returns:
        For one person, a `Score`. For many, a `Table` with the columns that the command writes.

    Raises:
        CutscoreError: If an item or a score is unknown, or nothing was answered.
    """
    expect(Design, design, "read one with cutscore.load_design")
    lists = {"missing_marks": missing_marks, "wrong_marks": wrong_marks}
    lists |= {"ignore": ignore, "people": people}
    given = {key: list(map(cell_text, listed(value))) for key, value in lists.items()}
    others = {"lowest": lowest, "id_column": id_column, "sheet": sheet}
    settings = validate(AnswerSettings, given | others, "score")
    with advice_as_keywords(), file_errors():
        if _is_table(answers):
            return _score_all(design, read_responses(answers, design.bank, settings))
        if not hasattr(answers, "items"):  # as a dict has, and a row of a data frame
            raise CutscoreError(
                f"answers: expected scores by item id, a data frame or a file, got {answers!r:.60}"
            )
        row = _pattern(answers, design, settings)
    theta, se, at_bound, category = (column.tolist()[0] for column in score_patterns(design, row))
    if np.isnan(theta):
        raise CutscoreError("there are no answers to scored items")
    found = None if category == NONE else category
    label = None if found is None else design.labels[found]
    ending = Ending(found, label, "max-items", theta, se)
    return Score(theta, se, at_bound, found, label, reported_score(design, ending))


def _is_table(answers: Any) -> bool:
    """Tell many people's answers from one person's, even in a dict or a list."""
    if isinstance(answers, Mapping):
        return bool(answers) and all(np.ndim(column) == 1 for column in answers.values())
    if isinstance(answers, list | tuple):
        return all(isinstance(row, Mapping) for row in answers)
    return isinstance(answers, str | PathLike | Table) or len(getattr(answers, "shape", ())) == 2


def _pattern(answers: Mapping[str, Any], design: Design, settings: AnswerSettings) -> Scores:
    """Return the scores as one row of [examinee, bank item]. Pretest items are only checked."""
    bank, pool = design.bank, design.pool
    scorer = Scorer(settings, int(bank.top_scores.max()))
    ignored = {name.lower() for name in settings.ignore or ()}
    row, seen = np.full((1, len(bank)), NONE, np.int8), set()
    for key, answer in answers.items():
        item, text = key if key in pool.index else cell_text(key), cell_text(answer)
        if item.lower() in ignored:
            continue
        pool.check_items("answers", [item])
        if item in seen:  # a data frame's labels can repeat
            raise CutscoreError(f"answers: item {item} is given twice")
        seen.add(item)
        if (score := scorer.score(text)) > (top := int(pool.top_scores[pool.index[item]])):
            raise CutscoreError(f"answers: {text!r:.40} ", scorer.refusal(text, item, top))
        if item in bank.index:
            row[0, bank.index[item]] = score
    return row


def _score_all(design: Design, responses: Responses) -> Table:
    for note in responses.notes:
        log.log(logging.WARNING if note.startswith(("Left out", "Warning")) else logging.INFO, note)
    table = Table.stacked([score_block(design, responses, *span) for span in responses.spans()])
    category = np.array([*range(len(design.labels)), None], object)[table["category"]]
    label = np.where(table["category"] == NONE, np.array(None), table["label"])
    return Table(table.columns | {"category": category, "label": label})


def score_block(design: Design, responses: Responses, start: int, stop: int) -> dict[str, Any]:
    """Return the columns of results for some examinees. Category −1 is none, and has no label."""
    scores = responses.block(start, stop)
    theta, se, at_bound, category = score_patterns(design, scores)
    return {
        "examinee": np.array(responses.ids[start:stop], object),
        "theta": theta,
        "se": se,
        "category": category,
        "label": np.array([*design.labels, ""], object)[category],
        "answered": (scores != NONE).sum(axis=1, dtype=np.int32),
        "at_bound": at_bound,
        "score": design.reporting_scale.scores(theta, category, design.cutscores),
    }


def score_patterns(design: Design, scores: Scores) -> Patterns:
    """Score each row of [examinee, bank item], in which −1 is a missing answer."""
    scores, n = checked_answers(design, scores), len(scores)
    longest = int((scores != NONE).sum(axis=1, dtype=np.int32).max(initial=0))
    # Past the design's own limit, lengths are rounded up so that they share a few plans.
    is_longer = longest > design.stopping.longest
    plan = plan_for(design, 1 << longest.bit_length()) if is_longer else plan_for(design)
    out = Patterns(np.empty(n), np.empty(n), np.empty(n, np.bool_), np.empty(n, np.int64))
    score_rows(plan, new_workspace(plan), scores, out)
    return out


def checked_answers(design: Design, scores: Scores) -> Scores:
    """Refuse scores that are out of range, since the kernels trust their indexes."""
    bank = design.bank
    if scores.shape[1:] != (len(bank),) or scores.dtype.kind not in "iu":
        raise CutscoreError(f"expected whole-number scores, in {len(bank)} columns like the bank")
    highest, lowest = scores.max(axis=0, initial=0), scores.min(axis=0, initial=0)
    for item in np.flatnonzero((highest > bank.top_scores) | (lowest < NONE)):
        design.pool.check_score(
            bank.ids[item], lowest[item] if lowest[item] < NONE else highest[item]
        )
    return np.require(scores, np.int8, ["C", "W"])
