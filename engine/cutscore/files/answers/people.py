"""Find the column that names the examinees, and the rows that are no person: totals and keys.

A row is left out only if its cells show what it is. To lose a person is worse than to score a
summary, so Max, who got everything right, stays.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cutscore.files.answers.reading import ItemAnswers, Reading, code_of, column_headed
from cutscore.files.banks.columns import is_row_names
from cutscore.files.table import MAX_SUMMARIES, Coded, TextTable, names_statistic, summarises
from cutscore_schemas.arrays import Flags
from cutscore_schemas.cells import is_missing
from cutscore_schemas.errors import CutscoreError, Message, Setting, joined, some_of

UNSHOWN = "may be a summary or a key, but its cells do not settle that"

# A row of the right answers, or of each item's full marks.
_KEY = re.compile(
    r"(?i)((answer |scoring )?key|correct (answer|response|option)s?|gabarito|clave|lösung"
    r"|points possible|(max\.?|maximum) (score|point|mark)s?):?"
)
# Labels that may be a person's name or rank. Key is a surname, but KEY is not.
_NAME = re.compile("(?i:sum|mean|average|avg|median|count|max|min|sd|std|n)|Key")
_MEASUREMENT = re.compile(r"[+-]?(\d{1,3}|\d*[.,]\d+(e[+-]?\d+)?)|[\d/. -]*\d:\d\d.*")  # or a time
_WITHOUT_DIGITS = re.compile(r"\n([^\d\n(]{2,30}(?:\(.{0,20}\):?)?)(?=\n)")


def find_ids(table: TextTable, others: list[int], reading: Reading) -> int | None:
    """Find a wide table's column of ids among the `others` than items. None numbers the rows."""
    if (chosen := reading.settings.id_column) is not None:
        return chosen_ids(table, chosen, others) if chosen else None
    names, columns = table.names, table.columns
    filled = [at for at in others if any(columns[at].texts)]
    if (found := column_headed("examinee", [names[at] for at in filled])) is not None:
        named = filled[found]
        if may_name_groups(names[named]) and not is_distinct(columns[named]):
            rivals = [at for at in filled if names_people(names[at]) or could_be_ids(columns[at])]
            if rivals := [at for at in rivals if at != named]:
                raise which_ids(table, [*rivals, named])
        return named
    likely = [at for at in filled if names[at] and could_be_ids(columns[at])]
    if filled[:1] == [0] and is_row_names(names[0]):
        if not (likely and counts_rows(columns[0])):
            return 0
    elif filled[:1] == [0] and len(columns[0].texts) == len(table.numbers):
        if likely[:1] in ([], [0]) and not reading.holds_scores(columns[0]):
            return 0
        likely = sorted({0, *likely}) if likely else []
    if likely:
        raise which_ids(table, likely, "; to number them, set ", Setting("id_column", ""))
    return None


def chosen_ids(table: TextTable, name: str, others: list[int]) -> int:
    """Find the column that `id_column` names, which must be among the `others` than answers."""
    if table.is_turned or (at := table.find(name)) not in others:
        raise CutscoreError(
            f"{table.source}: no column {name!r} describes the examinees. Leave that setting out"
        )
    return at


def names_people(heading: str) -> bool:
    return column_headed("examinee", [heading]) == 0


def may_name_groups(heading: str) -> bool:
    """Tell whether a heading for examinees may instead be a school subject, a date or a case."""
    return heading.lower().startswith(("subject", "session", "case"))


def which_ids(table: TextTable, columns: Sequence[int], *more: Message) -> CutscoreError:
    """Ask which of some columns names the examinees."""
    choices = joined(" or ", (Setting("id_column", table.names[at]) for at in columns[:12]))
    return CutscoreError(f"{table.source}: which column names the examinees? Set ", choices, more)


def counts_rows(column: Coded) -> bool:
    """Tell whether a column only numbers the rows, from 0 or from 1."""
    cells = column.cells()
    return any(all(cell == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))


def is_distinct(column: Coded) -> bool:
    """Tell whether no value recurs."""
    given = column.codes[~column.test(is_missing)]
    return bool(np.bincount(given).max(initial=0) <= 1)


def could_be_ids(column: Coded) -> bool:
    if len(column.texts) <= max(1, len(column.codes) / 2) or not is_distinct(column):
        return False
    return not all(is_missing(text) or _MEASUREMENT.fullmatch(text) for text in column.texts)


def label_kind(text: str) -> str:
    """Give "key" or "summary", "name" for a label that may be a person's, or else ""."""
    if _NAME.fullmatch(text):
        return "name"
    return "key" if _KEY.fullmatch(text) else "summary" if names_statistic(text) else ""


def labels_in(columns: Iterable[Coded]) -> dict[int, str]:
    """Return, by row, the texts that may label a summary or a key."""
    labels: dict[int, str] = {}
    for column in columns:
        texts = _WITHOUT_DIGITS.findall("\n".join(["", *column.texts, ""]))  # most ids have digits
        if found := set(filter(label_kind, texts)):
            rows = np.flatnonzero(column.test(found.__contains__)).tolist()
            for row in rows if len(rows) <= MAX_SUMMARIES else ():
                labels.setdefault(row, column.texts[column.codes[row]])
    return labels


def people_among(
    table: TextTable,
    ids: Sequence[str],
    labels: dict[int, str],
    answers: Sequence[ItemAnswers],
    reading: Reading,
) -> Flags:
    """Flag a wide table's rows that are people. Note those that are not, and ask about a doubt."""
    is_person, counted, scorer = np.ones(len(ids), bool), np.ones(len(ids), bool), reading.scorer

    def given(row: int) -> list[tuple[ItemAnswers, str]]:
        cells = ((own, own.cells.texts[own.cells.codes[row]]) for own in answers)
        return [(own, text) for own, text in cells if scorer.is_answer(text)]

    def are_scores(row: int) -> bool:
        return all(scorer.score(text) <= reading.tops[own.item] for own, text in given(row))

    def shows(row: int, label: str) -> bool:
        if label_kind(label) == "key":
            return all(isinstance(code_of(text), str) for _, text in given(row)) or all(
                scorer.is_best(text, own, reading.tops[own.item]) for own, text in given(row)
            )
        return bool(given(row)) and all(  # column by column, as there may be millions of rows
            summarises(label, [text], own.cells.numbers()[counted, None])
            for own, text in given(row)
        )

    for row in range(len(ids))[: -MAX_SUMMARIES - 1 : -1]:  # a summary in any language ends a table
        if row not in labels and are_scores(row) and not is_missing(ids[row]):
            break
        labels.setdefault(row, ids[row])
    labels = {
        row: labels[row] for row in sorted(labels) if labels[row].lower() not in reading.people
    }
    for row, name in labels.items():
        is_person[row] = name.lower() not in reading.ignored
        counted[row] = is_person[row] and label_kind(name) in ("name", "") and are_scores(row)
    by_chance, doubted = [], []
    for row, name in labels.items():
        kind, could_be, counted[row] = label_kind(name), counted[row], False
        is_shown = any(shows(row, label) for label in ([name] if kind else ["total", "mean"]))
        # Someone may well be the best or the worst, or agree with others who all agree.
        if is_shown and could_be and (name.lower() == "max" or shows(row, "min")):
            by_chance.append(row)
        elif is_shown or kind == "key" or (kind and not are_scores(row)):
            doubted += [name] * bool(is_person[row] and not is_shown)
            is_person[row] = False
        counted[row] = could_be and is_person[row]
    for row in by_chance:  # beside a summary it may be one, unless that summary counts it
        beside = [at for at in labels if abs(at - row) <= 2 and not is_person[at]]
        counting = [at for at in beside if shows(at, labels[at])]
        counted[row] = False
        if beside and all(shows(at, labels[at]) for at in counting):
            doubted.append(labels[row])
        counted[row] = True
    for name in doubted:
        reading.ask_about_person(f"{table.source}: {name!r} {UNSHOWN}", name)
    if gone := [name or "a row with no id" for row, name in labels.items() if not is_person[row]]:
        reading.notes.append(f"Left out, as not a person: {some_of(gone)}.")
    return is_person
