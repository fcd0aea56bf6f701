"""A quiz's grades report from Moodle, in any language: a column such as `Q. 1 /2.00` for each item.

Its cells are points out of the maximum in the heading, and it ends with rows of averages.
"""

import re
from dataclasses import replace

import numpy as np

from cutscore.files.answers.people import label_kind
from cutscore.files.answers.reading import ItemAnswers, Reading, cell_faults, code_of, column_headed
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.cells import is_missing, parse_number
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse, some_of

ROUNDING = 0.0101  # points and their maximum are each shown to two decimals
DASH = "-"  # in place of points, or of the grade of an attempt that was never submitted

_OUT_OF = r" ?/ ?(\d{1,6}(?:[.,]\d{1,7})?)"
_QUESTION = re.compile(
    rf"(?=.*[^\W\d])(([^\d\s./]{{0,10}})\.? ?(\d{{1,4}})[^\d/]{{0,10}}?){_OUT_OF}"
)
_GRADE = re.compile(rf"\D+{_OUT_OF}")


def question_of(name: str, reading: Reading) -> str | None:
    """Match a heading such as `Q. 1 /2.00` to the item with that id, or `Q. 1`, `Q1` or `1`."""
    if not (match := _QUESTION.fullmatch(name)):
        return None
    label, word, number, _ = match.groups()
    found = filter(None, map(reading.item, (name, label, word + number, f"Q{number}", number)))
    return next(found, None) if reading.tops else name


def is_moodle(names: list[str], reading: Reading) -> bool:
    """Tell a report from a table of scores whose items only keep Moodle's headings as ids."""
    questions = {name for name in names if question_of(name, reading)}
    if any(map(reading.item, {*names} - questions)):
        return False  # items have plain headings, so `Part 1 /20` is a subtotal
    is_plain = (
        all(map(reading.item, questions)) if reading.tops else len(questions) <= len(names) / 2
    )
    return bool(questions and (not is_plain or any(map(_GRADE.fullmatch, names))))


def as_scores(report: TextTable, reading: Reading) -> tuple[TextTable, int | None]:
    """Turn a report into a wide table of scores, and give its column of ids if it has one."""
    if reading.settings.lowest:
        raise CutscoreError(f"{report.source}: Moodle counts from 0, so set ", Setting("lowest", 0))
    found = enumerate(question_of(name, reading) for name in reading.headings(report))
    questions = {at: item for at, item in found if item}
    if not reading.tops:
        reading.list_items(dict.fromkeys(questions.values(), 1))
    reading.scorer.knows_lowest = True
    reading.notes.append(
        "A Moodle grades report: full marks are an item's top score, and a dash in a finished "
        f"attempt is {'no answer' if reading.scorer.declared.get(DASH) else '0, as it is there'}."
    )
    table = _without_averages(report, reading)
    grades = [at for at, name in enumerate(table.names) if _GRADE.fullmatch(name)][:1]
    reading.ignored |= {table.names[at].lower() for at in grades}
    is_unfinished = np.all([table.columns[at].test(DASH.__eq__) for at in grades or questions], 0)
    names, columns, marks = list(table.names), list(table.columns), []
    maxima = {item: parse_number(names[at].split("/")[-1]) or 0 for at, item in questions.items()}

    def fault(text: str, item: str) -> tuple[str, Message] | None:
        score = _score(text, maxima[item], item, reading)
        return None if isinstance(score, str) else score

    for at, item in questions.items():
        codes, texts = columns[at]
        codes, texts = Coded(np.where(is_unfinished, len(texts), codes), [*texts, "NA"]).compact()
        marks.append(ItemAnswers(item, names[at], Coded(codes, texts), np.arange(len(codes))))
        scores = [str(_score(text, maxima[item], item, reading)) for text in texts]
        names[at], columns[at] = item, Coded(codes, scores)
    refuse(cell_faults(table, marks, fault))
    return replace(table, names=names, columns=columns), _id_column(table)


def _score(text: str, maximum: float, item: str, reading: Reading) -> str | tuple[str, Message]:
    """Return points as the text of their score, or else why they are none, and a remedy."""
    points, top = code_of(text), reading.tops[item]
    if not reading.scorer.is_answer(text):
        return "0" if points == DASH and DASH not in reading.scorer.declared else text
    if isinstance(points, str):
        return "is not a mark", "; finish grading in Moodle, and download it again"
    if points < 0:
        return "is a penalty, and no score", ("; ", reading.scorer.as_mark(text))
    score = round(min(points / maximum, 1) * top) if maximum else 0
    if maximum and abs(score * maximum / top - points) < ROUNDING:
        return str(score)
    cause = f"out of {maximum:g} is none of the {top + 1} scores of {item}"
    return cause, "; regrade it, or give the item a category for each mark"


def _id_column(table: TextTable) -> int | None:
    """Return the column of the ID number if everyone has one, or else of the email address."""
    emails = (at for at, column in enumerate(table.columns) if "@" in "".join(column.texts))
    named = column_headed("examinee", table.names)
    is_id = named is not None and "id" in table.names[named].lower()
    if is_id and not table.columns[named or 0].test(is_missing).any():
        return named
    return next(emails, None)


def _without_averages(table: TextTable, reading: Reading) -> TextTable:
    """Drop the last rows that are no attempt, as they lack all that describes every attempt."""
    about = [
        table.columns[at] for at, name in enumerate(table.names) if not re.search(_OUT_OF, name)
    ]
    filled = sum((~column.test(is_missing) for column in about), np.zeros(len(table.numbers)))
    # The label of a group's average is followed by the group's name.
    is_labelled = np.any([own.test(lambda text: label_kind(text) == "summary") for own in about], 0)
    is_bare = ((filled <= 1) & (filled.max() > 2)) | (is_labelled & (filled < filled.max()))
    is_average = np.logical_and.accumulate(is_bare[::-1])[::-1]
    if rows := [f"row {number}" for number in table.numbers[is_average]]:
        reading.notes.append(f"Left out, as averages: {some_of(rows)}.")
    return table.only(~is_average).compact()
