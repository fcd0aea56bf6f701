"""Answers with a row for each examinee and a column for each item, or the other way round."""

import re
from collections import Counter
from dataclasses import replace
from itertools import chain, compress, islice

import numpy as np

from cutscore.files.answers.people import (
    find_ids,
    is_distinct,
    label_kind,
    labels_in,
    names_people,
    people_among,
)
from cutscore.files.answers.reading import ANY_TOP, NO_SCORE, ItemAnswers, Reading, column_headed
from cutscore.files.banks.columns import is_row_names, plain_name
from cutscore.files.banks.items import MAX_CATEGORIES
from cutscore.files.blocks import Blocks, joined_columns, whole
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.cells import NONE_SPELLINGS, is_missing, parse_number
from cutscore_schemas.errors import CutscoreError, gathered, refuse, some_of
from cutscore_schemas.study.responses import WideResponses

FIRST_COLUMNS = 10  # among which the items' ids are sought
MOST_CATEGORIES = 200  # of a column that is kept, since it may label a summary
AS_LONG = "If it has a row for each answer, name the columns examinee, item and score"

_GROUPING = re.compile(
    "(test)?(booklet|form|version|block|part|section|page|position|order|content|area|domain|topic"
    "|group|level|dok|heft|teil|cahier|caderno|cuadernillo)(id|no|nr|number|code)?"
)


def read_wide(
    head: TextTable, blocks: Blocks, reading: Reading, id_column: int | None = None
) -> WideResponses:
    """Read a wide table. `id_column` names the examinees, unless the settings give another."""
    blocks = (block for block in blocks if len(block.numbers))
    table = whole(head, islice(blocks, 1))  # enough to tell what each column is
    used = [at for at, name in enumerate(table.names) if name.lower() not in reading.ignored]
    group = None if reading.group is None else table.find(reading.group)
    if not reading.tops:
        chosen = reading.settings.id_column
        taken = [id_column, group, table.find(chosen) if chosen else None]
        own = (at for at in used if at not in taken and _may_be_item(table, at, reading))
        reading.list_items(dict.fromkeys((table.names[at] for at in own), ANY_TOP))
    columns = _item_columns(table, used, reading)
    others = sorted({*used}.difference([*columns.values(), group]))
    if id_column not in others or reading.settings.id_column is not None:
        with gathered(reading.faults):
            id_column = find_ids(table, others, reading)
    unused = [at for at in others if at != id_column]
    named = [table.names[at] for at in unused if table.names[at]]
    # Names, addresses and times would take far more memory than the answers.
    wordy = {at for at in unused if len(table.columns[at].texts) > MOST_CATEGORIES}
    if (second := next(blocks, None)) is not None:
        table = whole(table, (_blanked(own, wordy) for own in chain([table, second], blocks)))
    absent = [item for item in reading.tops if item not in columns]
    misnamed = [table.names[at] for at in unused if _is_misnamed(table, at, absent, reading)]
    reading.ask_about_unknown(f"{table.source}: the {table.field}", misnamed, absent)

    people, ids = _people_only(table, columns, id_column, others, reading)
    answers = _by_item(people, columns)
    refuse(reading.faults + reading.scorer.faults(people, answers, reading.tops))
    scores = np.empty((len(answers), len(people.numbers)), np.int8)
    for row, own_answers in zip(scores, answers, strict=True):
        row[:] = reading.scorer.scores(own_answers.cells)
    ids = _noted_ids(people, ids, id_column, reading)
    if absent:
        reading.notes.append(
            f"{len(columns):,} of {reading.listing}'s {len(reading.tops):,} items are there."
        )
    if named:
        reading.notes.append(f"Not used: {some_of(named)}.")
    notes = f"The file is {table.description}, with {len(ids):,} examinees.", *reading.notes
    groups = [] if group is None else people.column(group)
    items = reading.places(columns)
    return WideResponses(ids, len(reading.tops), notes, items, scores, groups=groups)


def _blanked(table: TextTable, columns: set[int]) -> TextTable:
    blank = Coded(np.zeros(len(table.numbers), np.int32), [""])
    kept = [blank if at in columns else own for at, own in enumerate(table.columns)]
    return replace(table, columns=kept)


def _may_be_item(table: TextTable, at: int, reading: Reading) -> bool:
    """Rule out only what surely is none, since an item that is passed over would be lost."""
    name, column = table.names[at], table.columns[at]
    if not name or names_people(name) or is_row_names(name) or label_kind(name) == "summary":
        return False
    if len(column.texts) > MAX_CATEGORIES and (label_kind(name) or is_distinct(column)):
        return False  # totals, or ids
    given = [text for text in column.texts if reading.scorer.is_answer(text)]
    return not given or any(reading.scorer.score(text) != NO_SCORE for text in given)


def _item_columns(table: TextTable, used: list[int], reading: Reading) -> dict[str, int]:
    columns: dict[str, int] = {}
    for at in used:
        if (item := reading.item(table.names[at])) and columns.setdefault(item, at) != at:
            reading.faults.append(f"{table.source}: two {table.field}s are for the item {item!r}")
    if not columns:
        raise CutscoreError(f"{table.source}: holds no answers to any item")
    return columns


def _is_misnamed(table: TextTable, at: int, absent: list[str], reading: Reading) -> bool:
    """Tell scores that may be an item's, whose answers would otherwise count as missing."""
    is_unlisted = not (reading.has_bank or label_kind(table.names[at]))  # as a key may miss one
    is_second = reading.item(table.names[at].removesuffix(".1"))  # as R and pandas rename one
    return bool(absent or is_unlisted or is_second) and reading.holds_scores(table.columns[at])


def _by_item(table: TextTable, columns: dict[str, int]) -> list[ItemAnswers]:
    rows = np.arange(len(table.numbers))
    return [
        ItemAnswers(item, table.names[at], table.columns[at], rows) for item, at in columns.items()
    ]


def _people_only(
    table: TextTable,
    columns: dict[str, int],
    id_column: int | None,
    others: list[int],
    reading: Reading,
) -> tuple[TextTable, list[str]]:
    """Leave out the summaries, the key and any row with no value at all. Give the ids too."""
    ids = ["?"] * len(table.numbers) if id_column is None else table.column(id_column)
    described = sorted(others, key=lambda at: at != id_column)
    labels = labels_in(table.columns[at] for at in described)
    is_person = people_among(table, ids, labels, _by_item(table, columns), reading)
    if id_column is not None and not NONE_SPELLINGS.isdisjoint(map(str.lower, ids)):
        is_person &= ~np.all([column.test(is_missing) for column in table.columns], axis=0)
    if is_person.all():
        return table, ids
    if not is_person.any():
        refuse(reading.faults or [f"{table.source}: holds no answers"])
    return table.only(is_person).compact(), list(compress(ids, is_person))


def _noted_ids(
    table: TextTable, ids: list[str], id_column: int | None, reading: Reading
) -> list[str]:
    if id_column is None:
        reading.notes.append("No id column: examinees are numbered from 1, skipping empty rows.")
        return list(map(str, range(1, len(ids) + 1)))
    named_by = table.names[id_column] or f"the first {table.field}"
    reading.notes.append(f"Examinees are named by {named_by}.")
    if "" in ids:
        reading.notes.append(f"Warning: rows with no id, which count as people: {ids.count(''):,}.")
    counts = Counter(ids) if len(table.columns[id_column].texts) < len(ids) else {}
    if again := [name for name, n in counts.items() if n > 1 and not is_missing(name)]:
        reading.notes.append(
            f"Warning: more than one attempt, each of which counts apart: {some_of(again, 5)}."
        )
    return ids


def item_column(head: TextTable, reading: Reading) -> int | None:
    """Return the column that lists the items, if they are in rows."""
    names = head.names
    if not reading.tops:
        return 0 if column_headed("item", names[:1]) == 0 else None
    headed = [name for name in names if reading.item(name)]
    for at, name in enumerate(names[:FIRST_COLUMNS] if not any(map(_is_text, headed)) else ()):
        cells = {cell for cell in head.column(at) if cell.lower() not in reading.ignored}
        ids = list(filter(reading.item, cells))
        if len(ids) <= len(cells) / 2:
            continue
        # Where ids are numbers, so may the people's be, and only a plain heading tells them apart.
        is_plain = name.lower().startswith(("item", "question")) and (at == 0 or not headed)
        if (is_plain and column_headed("item", [name]) == 0) or (
            not headed and not _names_one(name) and any(map(_is_text, ids))
        ):
            return at
    return None


def turned(table: TextTable, ids_at: int, reading: Reading) -> TextTable:
    """Turn over a table whose column `ids_at` lists the items. Its first column names people."""
    if not is_distinct(table.columns[ids_at]):
        raise CutscoreError(
            f"{table.source}: lists an item more than once. {AS_LONG}; they are "
            f"{some_of(table.names)}"
        )
    people = [
        at
        for at, name in enumerate(reading.headings(table))
        if at != ids_at and (name or (not table.names[at] and any(table.columns[at].texts)))
    ]
    if not people:
        raise CutscoreError(f"{table.source}: holds no answers")
    unnumbered = [at for at in people if not re.search(r"\d", table.names[at])]
    for at in unnumbered if len(people) > 1 else ():
        name, column = table.names[at], table.columns[at]
        is_constant = len(column.texts) == 1 and len(unnumbered) <= len(people) / 2
        has_answers = any(map(reading.scorer.is_answer, column.texts))
        is_other = has_answers and (is_constant or not reading.holds_scores(column))
        is_other |= _names_one(name) or bool(_GROUPING.fullmatch(plain_name(name)))
        if is_other and not label_kind(name) and name.lower() not in reading.people:
            doubt = f"{table.source}: the column {name!r} may describe the items. {AS_LONG}"
            reading.ask_about_person(doubt, name)
    reading.notes.append("A row for each item, and a column for each examinee.")
    codes, texts = joined_columns([table.columns[at] for at in people])
    columns = [Coded(row, texts).compact() for row in codes.reshape(len(people), -1).T]
    return replace(
        table,
        names=["", *table.column(ids_at)],
        numbers=np.array(people) + 1,
        columns=[Coded.of([table.names[at] for at in people]), *columns],
        is_turned=True,
    )


def _names_one(heading: str) -> bool:
    """Tell a heading that is surely of examinees, and never of items."""
    return heading.lower() not in ("id", "name", "subject") and names_people(heading)


def _is_text(cell: str) -> bool:
    return parse_number(cell) is None
