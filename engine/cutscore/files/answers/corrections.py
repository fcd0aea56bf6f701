"""Read a table of corrected scores: session, item, score."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cutscore.files.answers.long import REVISED
from cutscore.files.answers.reading import NO_SCORE, Scorer, column_headed
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.errors import CutscoreError, Message, Setting, joined, refuse
from cutscore_schemas.study.responses import AnswerSettings

ROLES = "session", "item", "score"

_SCORER = Scorer(AnswerSettings(), 0)
_SCORES = re.compile(f"(?i)score|point|mark|{REVISED}")
_REMARK = re.compile("(?i)reason|note|comment|remark|why|(?<![a-z])date|^by$")  # not candidate
_NOT_UPHELD = re.compile("(?i)rejected|denied|declined|dismissed|not upheld|pending")
_NOT_NEW = re.compile(
    r"(?i)old|was|prev|orig|before|max|(id|no|number)$"
    r"|^(?!.*score).*(position|response|option|key|version)"
)


def read_scores(
    source: Path | Any, columns: Mapping[str, str] | None = None
) -> dict[tuple[str | None, str], int]:
    """Read scores by session and item. With no session column, each row is for everyone (None).

    `columns` says which column plays each of `ROLES`, where the headings leave that open.
    """
    columns = columns or {}
    if not isinstance(columns, Mapping) or not columns.keys() <= {*ROLES}:
        raise CutscoreError("columns: name the column of the session, the item or the score")
    named = {str(name).lower() for name in columns.values() if name}

    def weigh(cells: list[str]) -> int:
        found = {*_headed(cells), *(at for at, cell in enumerate(cells) if cell.lower() in named)}
        return len(found - {None})

    table = read_table(source, weigh, "the columns item and score", "scores")
    who, what, given = _find_columns(table, columns)
    scores, faults = dict[tuple[str | None, str], int](), []
    for number, cells in table.rows:
        answer = None if who is None else cells[who], cells[what]
        if not 0 <= (score := _SCORER.score(cells[given])) < NO_SCORE:
            faults.append(f"{table.place(number)}: {cells[given]!r:.40} is not a score")
        elif "" in answer:
            faults.append(f"{table.place(number)}: the {ROLES[answer.index('')]} is blank")
        elif scores.setdefault(answer, score) != score:
            faults.append(f"{table.place(number)}: an earlier row gives this answer another score")
    refuse(faults if table.rows else [f"{table.source}: holds no scores"])
    return scores


def _headed(names: list[str]) -> list[int | None]:
    sessions = (at for at, name in enumerate(names) if name.lower().startswith("session"))
    who, what, given = (column_headed(role, names) for role in ("examinee", *ROLES[1:]))
    return [next(sessions, who), what, given]


def _find_columns(table: TextTable, columns: Mapping[str, str]) -> tuple[int | None, int, int]:
    """Find the columns of `ROLES`, and ask about any other that would change what is meant."""
    found, names, faults = _headed(table.names), table.names, list[Message]()
    if found[0] is None and not names[0] and not table.columns[0].counts_rows():
        found[0] = 0  # a data frame's index, or R's row names
    for role, name in columns.items():
        found[ROLES.index(role)] = table.find(str(name)) if name else None
    (who, what, given), rivals, unknown = found, [], []
    for at, (name, (_, texts)) in enumerate(zip(names, table.columns, strict=True)):
        if at in found or not (name and any(texts)):
            continue
        for text in filter(_NOT_UPHELD.fullmatch, texts):
            cause = f"the column {name} has {text!r}, but every row would be applied"
            faults.append(f"{table.source}: {cause}; leave only those that are to be")
        are_scores = all(_SCORER.score(text) < NO_SCORE for text in texts)
        if are_scores and (who is not None or "session" in columns or _SCORES.search(name)):
            rivals += [name] * (not _NOT_NEW.search(name))
        elif not _REMARK.search(name):
            unknown.append(name)  # to pass over a column of sessions would correct everyone
    asked = {"item": unknown} if what is None else {}
    if given is None or (rivals and "score" not in columns):
        asked["score"] = rivals or unknown if given is None else [*rivals, names[given]]
    if who is None and unknown and "session" not in columns:
        asked["session"] = [*unknown, ""]
    for role, choices in asked.items():
        settings = joined(" or ", (Setting(f"columns.{role}", name) for name in choices or "…"))
        for_all = ", which corrects everyone" * (role == "session")
        faults.append((f"{table.source}: which column holds the {role}? Set ", settings, for_all))
    refuse(faults)
    assert what is not None and given is not None
    return who, what, given
