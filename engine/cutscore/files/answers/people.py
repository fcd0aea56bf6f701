"""Find the column that names the examinees, and the rows that are no person: totals and keys.

A row is left out only if its cells show what it is. To lose a person is worse than to score a
summary, so Max, who got everything right, stays.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cutscore.files.answers.reading import ItemAnswers, Reading, code_of, column_headed
from cutscore.files.banks.columns import is_row_names
from cutscore.files.table import Coded, TextTable, names_statistic, summary_rows
from cutscore_schemas.arrays import Flags
from cutscore_schemas.cells import is_missing
from cutscore_schemas.errors import Message, Setting, joined, some_of

MOST_LABELS = 20  # a column with more holds categories: weak, average, strong

# A row of the right answers, or of each item's full marks.
_KEY = re.compile(
    r"(?i)((answer |scoring )?key|correct (answer|response|option)s?|gabarito|clave|lösung"
    r"|points possible|(max\.?|maximum) (score|point|mark)s?):?"
)
# Labels that may be a person's name or rank. Key is a surname, but KEY is not.
_NAME = re.compile("(?i:sum|mean|average|avg|median|count|max|min|sd|std|n|m)|Key")
_EXTREME = re.compile("(?i)max|min")
_MEASUREMENT = re.compile(r"[+-]?(\d{1,3}|\d*[.,]\d+(e[+-]?\d+)?)|[\d/. -]*\d:\d\d.*")  # or a time
_WITHOUT_DIGITS = re.compile(r"\n([^\d\n(]{1,30}(?:\(.{0,20}\):?)?)(?=\n)")


def named_ids(
    table: TextTable, others: list[int], reading: Reading, likely: Sequence[int] = ()
) -> int | None:
    """Find the column of ids, among the `others` than answers, by `id_column` or its heading."""
    if chosen := reading.settings.id_column:
        if not table.is_turned and (at := table.find(chosen)) in others:
            return at
        cause = f"no column {chosen!r} describes the examinees"
        reading.ask(f"{table.source}: {cause}. Leave that setting out")
    if (found := column_headed("examinee", [table.names[at] for at in others])) is None:
        return None
    named = others[found]
    rivals = [
        at for at in others if at != named and (at in likely or names_people(table.names[at]))
    ]
    may_be_group = table.names[named].lower().startswith(("subject", "session", "case"))
    if rivals and may_be_group and not is_distinct(table.columns[named]):
        reading.faults.append(which_ids(table, [*rivals, named]))
    return named


def find_ids(table: TextTable, others: list[int], reading: Reading) -> int | None:
    """Find a wide table's column of ids, however it is headed. None numbers the rows."""
    if reading.settings.id_column == "":
        return None
    filled, first = [at for at in others if any(table.columns[at].texts)], table.columns[0]
    likely = [at for at in filled if table.names[at] and _could_be_ids(table.columns[at])]
    if (named := named_ids(table, filled, reading, likely)) is not None:
        return named
    if 0 in filled and is_row_names(table.names[0]):
        if not (likely and first.counts_rows()):
            return 0
    elif 0 in filled and len(first.texts) == len(table.numbers):
        if likely[:1] in ([], [0]) and not reading.holds_scores(first):
            return 0
        likely += [0] if likely and 0 not in likely else []
    if likely:
        reading.ask(which_ids(table, likely), "; to number them, set ", Setting("id_column", ""))
    return None


def which_ids(table: TextTable, columns: Sequence[int]) -> Message:
    """Ask which of some columns names the examinees."""
    choices = joined(" or ", (Setting("id_column", table.names[at]) for at in columns[:12]))
    return f"{table.source}: which column names the examinees? Set ", choices


def names_people(heading: str) -> bool:
    return column_headed("examinee", [heading]) == 0


def is_distinct(column: Coded) -> bool:
    """Tell whether no value recurs."""
    return bool(np.bincount(column.codes[~column.test(is_missing)]).max(initial=0) <= 1)


def _could_be_ids(column: Coded) -> bool:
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
            for row in rows if len(rows) <= MOST_LABELS else ():
                labels.setdefault(row, column.cell(row))
    return labels


def people_among(
    source: str, ids: Coded, about: list[Coded], answers: Sequence[ItemAnswers], reading: Reading
) -> Flags:
    """Flag a wide table's rows that are people. Note those that are not, and ask about a doubt.

    A row's label may stand in `ids` or in a column `about` the people.
    """
    labels, size = labels_in([ids, *about]), len(ids.codes)
    # Summaries come last, in any language or under no label.
    for row in reversed(range(size)[-MOST_LABELS:]):
        if row not in labels and not is_missing(ids.cell(row)) and not _odd(row, answers, reading):
            break
        labels.setdefault(row, ids.cell(row))
    labels = {
        row: labels[row] for row in sorted(labels) if labels[row].lower() not in reading.people
    }
    kinds = {row: label_kind(name) for row, name in labels.items()}
    gone = [row for row in labels if kinds[row] == "key" or reading.ignores(labels[row])]
    rest = {row: name if kinds[row] else "" for row, name in labels.items() if row not in gone}
    summaries = summary_rows(rest, [own.cells for own in answers], gone)
    # Someone may well be the best or the worst, or agree with others who all agree.
    by_chance = _NAME if all(len(own.cells.texts) == 1 for own in answers) else _EXTREME
    unsure = [row for row in summaries if by_chance.fullmatch(labels[row])]
    gone += summaries if unsure != summaries else []
    for row, name in labels.items():
        if kinds[row] == "key":
            is_doubted = not _is_key(row, answers, reading)
        elif row in summaries:
            is_doubted = row in unsure and row in gone
        elif kinds[row]:
            is_nobody = kinds[row] == "summary" and ids.cell(row) in (name, "")
            is_doubted = is_nobody or _odd(row, answers, reading) > 0.5
        else:
            is_doubted = not name and _is_key(row, answers, reading)
        if is_doubted and not reading.ignores(name):
            reading.ask_about_person(source, name)
            gone.append(row)
    if names := [labels[row].strip("?") or "a row with no id" for row in sorted(gone)]:
        reading.notes.append(f"Left out, as not a person: {some_of(names)}.")
    return ~np.isin(np.arange(size), gone)


def _odd(row: int, answers: Sequence[ItemAnswers], reading: Reading) -> float:
    """Give the share of a row's cells that no person could have."""
    odd = (reading.scorer.score(own.cells.cell(row)) > reading.tops[own.item] for own in answers)
    return sum(odd) / len(answers)


def _is_key(row: int, answers: Sequence[ItemAnswers], reading: Reading) -> bool:
    """Tell whether a row holds only options, or else each item's best answer."""
    given = [(own.cells.cell(row), own) for own in answers]
    given = [(text, own) for text, own in given if reading.scorer.is_answer(text)]
    are_best = (reading.scorer.is_best(text, own, reading.tops[own.item]) for text, own in given)
    return bool(given) and (
        all(isinstance(code_of(text), str) for text, _ in given) or all(are_best)
    )
