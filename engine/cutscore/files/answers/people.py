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
EXTREMES = {"max", "min"}

# A row of the right answers, or of each item's full marks.
_KEY = re.compile(
    r"(?i)((answer |scoring )?key|correct (answer|response|option)s?|gabarito|clave|lösung"
    r"|points possible|(max\.?|maximum) (score|point|mark)s?):?"
)
# Labels that may be a person's name or rank. Key is a surname, but KEY is not.
_NAME = re.compile("(?i:sum|mean|average|avg|median|count|max|min|sd|std|n|m)|Key")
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
        likely = sorted({0, *likely}) if likely else []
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
    labels, scorer = labels_in([ids, *about]), reading.scorer

    def given(row: int) -> list[tuple[ItemAnswers, str]]:
        return [
            (own, own.cells.cell(row)) for own in answers if scorer.is_answer(own.cells.cell(row))
        ]

    def oddness(row: int) -> float:
        """Give the share of a row's answers that no person could have."""
        odd = [scorer.score(text) > reading.tops[own.item] for own, text in given(row)]
        return sum(odd) / max(len(odd), 1)

    def is_key(row: int) -> bool:
        return all(isinstance(code_of(text), str) for _, text in given(row)) or all(
            scorer.is_best(text, own, reading.tops[own.item]) for own, text in given(row)
        )

    for row in range(len(ids.codes))[
        : -MOST_LABELS - 1 : -1
    ]:  # summaries in any language come last
        if row not in labels and not oddness(row) and not is_missing(ids.cell(row)):
            break
        labels.setdefault(row, ids.cell(row))
    labels = {row: name for row, name in labels.items() if name.lower() not in reading.people}
    keys = [row for row, name in labels.items() if label_kind(name) == "key"]
    gone = [row for row, name in labels.items() if reading.ignores(name)]
    # Neither a key nor a row that is ignored is part of a total.
    rest = {row: name for row, name in labels.items() if row not in keys + gone}
    known = {row: name if label_kind(name) else "" for row, name in rest.items()}
    summaries = summary_rows(known, [own.cells for own in answers], keys + gone)
    # Someone may well be the best or the worst, or agree with others who all agree.
    all_agree = all(len(own.cells.texts) == 1 for own in answers)
    if all(
        rest[row].lower() in EXTREMES or (all_agree and _NAME.fullmatch(rest[row]))
        for row in summaries
    ):
        summaries = list(filter(oddness, summaries))
    doubted = [row for row in keys if row not in gone and not is_key(row)]
    for row, name in rest.items():
        if row in summaries:
            doubted += [row] * (name.lower() in EXTREMES and not oddness(row))
        elif kind := label_kind(name):
            is_nobody = kind == "summary" and ids.cell(row) in (name, "")
            doubted += [row] * (is_nobody or oddness(row) > (0.5 if kind == "name" else 0))
        elif is_missing(name) and given(row) and is_key(row):
            doubted.append(row)
    for row in sorted(doubted):
        reading.ask_about_person(source, labels[row])
    is_person = np.ones(len(ids.codes), bool)
    is_person[gone := sorted({*gone, *keys, *summaries, *doubted})] = False
    if names := [labels[row].strip("?") or "a row with no id" for row in gone]:
        reading.notes.append(f"Left out, as not a person: {some_of(names)}.")
    return is_person
