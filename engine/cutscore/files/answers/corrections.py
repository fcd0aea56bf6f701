"""Read a table of corrected scores: session, item, score."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cutscore.files.answers.reading import NO_SCORE, Scorer, column_headed
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.errors import CutscoreError, Message, Setting, joined, refuse
from cutscore_schemas.study.responses import AnswerSettings

ROLES = "session", "item", "score"

_REMARK = re.compile("(?i)reason|note|comment|remark|why|date|^by$")
_NOT_UPHELD = re.compile("(?i)rejected|denied|declined|dismissed|not upheld|pending")
_NOT_NEW = re.compile(
    r"(?i)old|was|prev|orig|before|max|position|response|option|key|version|(id|no|number)$"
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
    scorer, scores, faults = Scorer(AnswerSettings(), 0), dict[tuple[str | None, str], int](), []
    for number, cells in table.rows:
        answer = None if who is None else cells[who], cells[what]
        if not 0 <= (score := scorer.score(cells[given])) < NO_SCORE:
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
    found, names, scorer = _headed(table.names), table.names, Scorer(AnswerSettings(), 0)
    for role, name in columns.items():
        found[ROLES.index(role)] = table.find(str(name)) if name else None
    who, what, given = found
    others = [
        at for at, name in enumerate(names) if at not in found and any(table.columns[at].texts)
    ]
    numeric = [
        at
        for at in others
        if all(scorer.score(text) < NO_SCORE for text in table.columns[at].texts)
    ]
    rivals = [at for at in numeric if names[at] and not _NOT_NEW.search(names[at])]
    # To pass over a column of sessions would correct everyone's answer.
    unknown = [names[at] for at in others if at not in numeric and not _REMARK.search(names[at])]
    asked: dict[str, list[str]] = {}
    if given is None or (rivals and "score" not in columns):
        asked["score"] = [names[at] for at in (*rivals, given) if at is not None]
    if what is None:
        asked["item"] = unknown
    elif who is None and "session" not in columns:
        unknown += [names[at] for at in numeric if not re.search("(?i)score", names[at])]
        asked |= {"session": [*unknown, ""]} if unknown else {}
    faults: list[Message] = [
        f"{table.source}: the column {names[at]} has {text!r}, but every row would be applied; "
        "leave only those that are to be"
        for at in others
        for text in filter(_NOT_UPHELD.fullmatch, table.columns[at].texts)
    ]
    for role, choices in asked.items():
        settings = joined(" or ", (Setting(f"columns.{role}", name) for name in choices or "…"))
        for_all = ", which corrects everyone" * (role == "session")
        faults.append((f"{table.source}: which column holds the {role}? Set ", settings, for_all))
    refuse(faults)
    assert what is not None and given is not None
    return who, what, given
