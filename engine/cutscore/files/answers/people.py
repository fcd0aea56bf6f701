"""Find the column that names the examinees, and the rows that are no person: totals and keys.

A row is left out only if its cells show what it is. To lose a person is worse than to score a
summary, so Max, who got everything right, stays.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from cutscore.files.answers.reading import Reading, column_named
from cutscore.files.answers.scores import ItemAnswers, code_of, column_headed
from cutscore.files.banks.columns import is_row_names
from cutscore.files.table import Coded, TextTable, summarises
from cutscore_schemas.arrays import Flags, Indexes, Ints
from cutscore_schemas.cells import is_missing
from cutscore_schemas.errors import CutscoreError, Message, Setting, joined, some_of

MAX_CHOICES = 12
MAX_SUMMARIES = 20  # a column with more labels holds categories, such as weak, average and strong
SURNAME = "Key"  # in other letter case, it is the key
UNLABELLED = "total mean"  # what a row may be, whose label is absent or in an unknown language

# How spreadsheets label the rows that are no person and no item: totals, means, and the key.
_STATISTIC = "totals?|sum|mean|average|avg|median"
_LABELS = {
    "key": "(answer |scoring )?key|correct (answer|response|option)s?|gabarito|clave|lösung",
    "summary": rf"(overall|group|class|grand|item|column) ({_STATISTIC})|(sub-?)?totals?"
    rf"|({_STATISTIC}|max\.?|maximum) (score|point|mark|correct)s?|points possible|m(ax|in)imum"
    r"|(%|#|n|percent|proportion|number) correct|p[- ]?values?|difficulty|variance"
    r"|std?\.? ?dev\.?|standard deviation|gesamt(durchschnitt|summe)?|summe|mittelwert"
    r"|durchschnitt|moyenne( globale)?|promedio( general)?|totale|totaal|razem|toplam"
    r"|итого|всего|среднее|合計|合计|总计|平均|합계|평균",
    "word": f"{_STATISTIC}|count|weight",  # or a surname, or one of weak, average and strong
    "name": "max|min|sd|std",
}
_KINDS = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _LABELS.items())
_LABEL = re.compile(rf"(?:{_KINDS})(?: ?\(.{{0,20}}\))?:?")

_MEASUREMENT = re.compile(r"[+-]?(\d{1,3}|\d*[.,]\d+(e[+-]?\d+)?)|[\d/. -]*\d:\d\d.*")  # or a time
_WITHOUT_DIGITS = re.compile(r"\n([^\d\n(]{2,30}(?:\(.{0,20}\):?)?)(?=\n)")


def find_ids(table: TextTable, others: list[int], reading: Reading) -> int | None:
    """Find a wide table's column of ids among the `others` than items. None numbers the rows."""
    if (chosen := reading.settings.id_column) is not None:
        return column_named(table, chosen, others) if chosen else None
    names, columns = table.names, table.columns
    filled = [at for at in others if any(columns[at].texts)]
    if (found := column_headed("examinee", [names[at] for at in filled])) is not None:
        named = filled[found]
        if may_name_groups(names[named]) and not is_distinct(columns[named]):
            rivals = [at for at in filled if names_people(names[at]) or could_be_ids(columns[at])]
            ask_which_ids(table, [*(at for at in rivals if at != named), named])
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
        numbered = ("; to number them, set ", Setting("id_column", ""))
        raise CutscoreError(f"{table.source}: ", which_ids(table, likely), numbered)
    return None


def names_people(heading: str) -> bool:
    return column_headed("examinee", [heading]) == 0


def may_name_groups(heading: str) -> bool:
    """Tell whether a heading for examinees may instead be a school subject, a date or a case."""
    return heading.lower().startswith(("subject", "session", "case"))


def ask_which_ids(table: TextTable, columns: Sequence[int]) -> None:
    """Refuse a table in which more than one column could name the examinees."""
    if len(columns) > 1:
        raise CutscoreError(f"{table.source}: ", which_ids(table, columns))


def which_ids(table: TextTable, columns: Sequence[int]) -> Message:
    choices = (Setting("id_column", table.names[at]) for at in columns[:MAX_CHOICES])
    return ("which column names the examinees? Set ", joined(" or ", choices))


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
    """Give "key" or "summary"; "word" or "name" for a label that may be a person's; or ""."""
    return (match.lastgroup or "") if (match := _LABEL.fullmatch(text.lower())) else ""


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
    source: str,
    ids: Sequence[str],
    examinees: Ints | Indexes,
    labels: Mapping[int, str],
    answers: Sequence[ItemAnswers],
    reading: Reading,
) -> Flags:
    """Flag the examinees who are people. Note each that is left out, and ask about a doubt.

    `examinees` has, in ascending order, the place in `ids` of each of the table's rows.
    """
    rows, is_person = _Rows(examinees, answers, reading), np.ones(len(ids), bool)
    names = dict(labels)
    for at in range(len(ids))[: -MAX_SUMMARIES - 1 : -1]:  # a summary in any language ends a table
        if at not in labels and rows.are_scores(at) and not is_missing(ids[at]):
            break
        names.setdefault(at, ids[at])
    names = {at: name for at, name in sorted(names.items()) if name.lower() not in reading.people}
    kinds = {at: "name" if name == SURNAME else label_kind(name) for at, name in names.items()}
    ignored = reading.ignored - {own.heading.lower() for own in answers}
    # A summary may or may not count the others that are in doubt.
    surely, perhaps = is_person.copy(), is_person.copy()
    for at, kind in kinds.items():
        surely[at], perhaps[at] = False, rows.are_scores(at) and kind not in ("key", "summary")
    by_chance, doubts = [], {}
    for at, name in names.items():
        kind, could_be, perhaps[at] = kinds[at], perhaps[at], False
        if kind == "key" or name == SURNAME:
            is_shown = rows.is_key(at)
        elif kind == "summary" and (rows.are_tops(at) or not rows.are_scores(at)):
            is_shown = True
        else:
            label = name if kind else UNLABELLED
            is_shown = rows.sums_up(at, label, perhaps) or rows.sums_up(at, label, surely)
        # Where all the others agree, someone who agrees with them too is their mean.
        if is_shown and could_be and (kind == "name" or rows.sums_up(at, "min", perhaps)):
            by_chance += [at] * (name != SURNAME)
        elif is_shown or kind == "key":
            is_person[at] = False
        is_person[at] &= name.lower() not in ignored
        perhaps[at] = could_be and is_person[at]
        if kind == "key" and not is_shown:
            doubts[at] = "looks like a key; if the rest are the options chosen, score them first"
        elif kind and not (is_shown or rows.are_scores(at)):
            doubts[at] = "has neither a person's scores, nor that summary of the others"
    for at in by_chance:
        if not is_person[max(at - 2, 0) : at + 3].all():  # it stands beside a summary
            doubts[at] = "could be a summary or a person"
    reading.faults += [
        (f"{source}: {name!r} {doubt}; ", reading.to_ignore(name), as_person(name, reading))
        for at, doubt in doubts.items()
        if (name := names[at]).lower() not in ignored
    ]
    if gone := [name or "a row with no id" for at, name in names.items() if not is_person[at]]:
        reading.notes.append(f"Left out, as not a person: {some_of(gone)}.")
    return is_person


def as_person(name: str, reading: Reading) -> Message:
    """Advise how to say that a name is a person's."""
    people = Setting("people", (*(reading.settings.people or ()), name))
    return ("; if it is a person, set ", people)


class _Rows:
    """Tells what an examinee's cells could be."""

    def __init__(
        self, examinees: Ints | Indexes, answers: Sequence[ItemAnswers], reading: Reading
    ) -> None:
        self._answers, self._scorer, self._tops = answers, reading.scorer, reading.tops
        self._examinees, self._cells = examinees, cache(self._find)

    def _find(self, examinee: int) -> list[tuple[ItemAnswers, str]]:
        first, end = self._examinees.searchsorted(np.array([examinee, examinee + 1], np.int32))
        cells = (
            (own, own.cells.texts[own.cells.codes[at]])
            for own in self._answers
            for at in range(*own.rows.searchsorted([first, end]))
        )
        return [(own, text) for own, text in cells if self._scorer.is_answer(text)]

    def are_scores(self, examinee: int) -> bool:
        cells = self._cells(examinee)
        return all(self._scorer.score(text) <= self._tops[own.item] for own, text in cells)

    def are_tops(self, examinee: int) -> bool:
        """Tell whether each cell is its item's full marks."""
        cells = self._cells(examinee)
        return all(self._scorer.is_best(text, own, self._tops[own.item]) for own, text in cells)

    def is_key(self, examinee: int) -> bool:
        are_options = all(isinstance(code_of(text), str) for _, text in self._cells(examinee))
        return are_options or self.are_tops(examinee)

    def sums_up(self, examinee: int, label: str, others: Flags) -> bool:
        """Tell whether each cell is the summary of its column that `label` names."""
        for own, text in (cells := self._cells(examinee)):  # one by one, as there may be millions
            codes = map(code_of, own.cells.texts)
            numbers = np.array([None if isinstance(n, str) else n for n in codes], float)
            values = numbers[own.cells.codes[others[self._examinees[own.rows]]], None]
            if not summarises(label, [text], values):
                return False
        return bool(cells)
