"""Answers with a row for each examinee and a column for each item, or the other way round."""

import re
from dataclasses import replace

import numpy as np

from cutscore.files.answers import people
from cutscore.files.answers.reading import ANY_TOP, NO_SCORE, ItemAnswers, Reading, column_headed
from cutscore.files.banks.columns import is_row_names, plain_name
from cutscore.files.banks.items import MAX_CATEGORIES
from cutscore.files.blocks import Blocks, joined_columns
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.cells import NONE_SPELLINGS, is_missing, parse_number
from cutscore_schemas.errors import Confirmation, CutscoreError, refuse, some_of
from cutscore_schemas.study.responses import MISSING, WideResponses

FIRST_COLUMNS = 10  # among which the items' ids are sought
MOST_CATEGORIES = 200  # of a column that is kept, since it may label a summary
AS_LONG = "If it has a row for each answer, name the columns examinee, item and score"

_GROUPING = re.compile(
    "(test)?(booklet|form|version|block|part|section|page|position|order|content|area|domain|topic"
    "|group|level|dok|heft|teil|cahier|caderno|cuadernillo)(id|no|nr|number|code)?"
)


def read_wide(blocks: Blocks, reading: Reading, id_column: int | None = None) -> WideResponses:
    """Read a wide table. `id_column` names the examinees, unless the settings give another."""
    head, chosen = blocks.head, reading.settings.id_column
    group = None if reading.group is None else head.find(reading.group)
    used = [at for at, name in enumerate(head.names) if not (name and reading.ignores(name))]
    if not reading.tops:
        taken = id_column, group, head.find(chosen) if chosen else None
        own = (head.names[at] for at in used if at not in taken and _may_be_item(head, at, reading))
        reading.list_items(dict.fromkeys(own, ANY_TOP))
    columns = _item_columns(head, used, reading)
    others = sorted({*used} - {*columns.values(), group})
    if id_column not in others or chosen is not None:
        id_column = people.find_ids(head, others, reading)
    unused = [at for at in others if at != id_column]
    # Names, addresses and times would take far more memory than the answers.
    wordy = {at for at in unused if len(head.columns[at].texts) > MOST_CATEGORIES}
    table, absent = blocks.whole(wordy), [item for item in reading.tops if item not in columns]
    unknown = (at for at in unused if not reading.item(table.names[at]))
    misnamed = [table.names[at] for at in unknown if _is_misnamed(table, at, absent, reading)]
    reading.ask_about_unknown(f"{table.source}: the {table.field}", misnamed, absent)

    table = _people_only(table, columns, id_column, unused, reading)
    answers = _by_item(table, columns)
    refuse(reading.faults + reading.scorer.faults(table, answers, reading.tops))
    scores = np.empty((len(answers), len(table.numbers)), np.int8)
    for row, own_answers in zip(scores, answers, strict=True):
        row[:] = reading.scorer.scores(own_answers.cells)
    ids = _noted_ids(table, id_column, reading)
    if absent:
        there = f"{len(columns):,} of {reading.listing}'s {len(reading.tops):,} items are there."
        reading.notes.append(Confirmation(there))
    missing = sum(int(np.count_nonzero(row == MISSING)) for row in scores)
    notes = reading.account(len(ids), missing, (table.names[at] for at in unused))
    groups, items = [] if group is None else table.column(group), reading.places(columns)
    return WideResponses(ids, len(reading.tops), notes, items, scores, groups=groups)


def _may_be_item(table: TextTable, at: int, reading: Reading) -> bool:
    """Rule out only what surely is none, since an item that is passed over would be lost."""
    name, column, kind = table.names[at], table.columns[at], people.label_kind(table.names[at])
    if not name or people.names_people(name) or is_row_names(name) or kind == "summary":
        return False
    if len(column.texts) > MAX_CATEGORIES and (kind or people.is_distinct(column)):
        return False  # totals, or ids
    given = [text for text in column.texts if reading.scorer.is_answer(text)]
    return not given or any(reading.scorer.score(text) != NO_SCORE for text in given)


def _item_columns(table: TextTable, used: list[int], reading: Reading) -> dict[str, int]:
    columns: dict[str, int] = {}
    for at in used:
        if (item := reading.item(table.names[at])) and columns.setdefault(item, at) != at:
            reading.ask(f"{table.source}: two {table.field}s are for the item {item!r}")
    if not columns:
        raise CutscoreError(f"{table.source}: holds no answers to any item")
    return columns


def _is_misnamed(table: TextTable, at: int, absent: list[str], reading: Reading) -> bool:
    """Tell scores that may be an item's, whose answers would otherwise count as missing."""
    is_unlisted = not (reading.has_bank or people.label_kind(table.names[at]))  # a key may miss one
    is_second = reading.item(table.names[at].removesuffix(".1"))  # as R and pandas rename one
    return bool(absent or is_unlisted or is_second) and reading.holds_scores(table.columns[at])


def _by_item(table: TextTable, columns: dict[str, int]) -> list[ItemAnswers]:
    rows, names = np.arange(len(table.numbers)), table.names
    return [ItemAnswers(item, names[at], table.columns[at], rows) for item, at in columns.items()]


def _people_only(
    table: TextTable, columns: dict[str, int], id_at: int | None, about: list[int], reading: Reading
) -> TextTable:
    """Leave out the summaries, the key and any row with no value at all."""
    unknown = Coded(np.zeros(len(table.numbers), np.int32), ["?"])
    ids, labels = unknown if id_at is None else table.columns[id_at], table.select(about).columns
    is_person = people.people_among(table.source, ids, labels, _by_item(table, columns), reading)
    if not NONE_SPELLINGS.isdisjoint(map(str.lower, ids.texts)):
        is_person &= ~np.all([column.test(is_missing) for column in table.columns], axis=0)
    if not is_person.any():
        refuse(reading.faults or [f"{table.source}: holds no answers"])
    return table if is_person.all() else table.only(is_person).compact()


def _noted_ids(table: TextTable, id_column: int | None, reading: Reading) -> list[str]:
    if id_column is None:
        reading.notes.append("No id column: examinees are numbered from 1, skipping empty rows.")
        return list(map(str, range(1, len(table.numbers) + 1)))
    (codes, texts), ids = table.columns[id_column], table.column(id_column)
    named_by = table.names[id_column] or f"the first {table.field}"
    reading.notes.append(Confirmation(f"Examinees are named by {named_by}."))
    if "" in texts:
        reading.notes.append(f"Warning: rows with no id, which count as people: {ids.count(''):,}.")
    repeated = (texts[code] for code in np.flatnonzero(np.bincount(codes) > 1))
    if again := some_of([name for name in repeated if not is_missing(name)], 5):
        reading.notes.append(
            f"Warning: more than one attempt, each of which counts apart: {again}."
        )
    return ids


def item_column(head: TextTable, reading: Reading) -> int | None:
    """Return the column that lists the items, if they are in rows."""
    if not reading.tops:
        return 0 if column_headed("item", head.names[:1]) == 0 else None
    headed = [name for name in head.names if reading.item(name)]
    for at, name in enumerate(head.names[:FIRST_COLUMNS] if not _has_text(headed) else ()):
        cells = [cell for cell in head.columns[at].texts if not reading.ignores(cell)]
        if len(ids := list(filter(reading.item, cells))) <= len(cells) / 2:
            continue
        # Where ids are numbers, so may the people's be, and only a plain heading tells them apart.
        is_plain = name.lower().startswith(("item", "question")) and (at == 0 or not headed)
        is_headed = is_plain and column_headed("item", [name]) == 0
        if is_headed or (not headed and not _names_one(name) and _has_text(ids)):
            return at
    return None


def turned(table: TextTable, ids_at: int, reading: Reading) -> TextTable:
    """Turn over a table whose column `ids_at` lists the items. Its first column names people."""
    if not people.is_distinct(table.columns[ids_at]):
        cause = f"lists an item more than once. {AS_LONG}; they are {some_of(table.names)}"
        raise CutscoreError(f"{table.source}: {cause}")
    filled = (at for at, own in enumerate(table.columns) if table.names[at] or any(own.texts))
    kept = [at for at in filled if at != ids_at and not reading.ignores(table.names[at])]
    if not kept:
        raise CutscoreError(f"{table.source}: holds no answers")
    unnumbered = [at for at in kept if not re.search(r"\d", table.names[at])]
    for at in unnumbered if len(kept) > 1 else ():
        name, column = table.names[at], table.columns[at]
        is_constant = len(column.texts) == 1 and len(unnumbered) <= len(kept) / 2
        has_answers = any(map(reading.scorer.is_answer, column.texts))
        is_other = has_answers and (is_constant or not reading.holds_scores(column))
        is_other |= _names_one(name) or bool(_GROUPING.fullmatch(plain_name(name)))
        if is_other and not people.label_kind(name) and name.lower() not in reading.people:
            reading.ask_about_person(table.source, name, f"may describe the items. {AS_LONG}")
    reading.notes.append("A row for each item, and a column for each examinee.")
    codes, texts = joined_columns([table.columns[at] for at in kept])
    columns = [Coded.of([table.names[at] for at in kept])]
    columns += [Coded(row, texts).compact() for row in codes.reshape(len(kept), -1).T]
    names = ["", *table.column(ids_at)]
    return replace(table, names=names, numbers=np.array(kept) + 1, columns=columns, is_turned=True)


def _names_one(heading: str) -> bool:
    """Tell a heading that is surely of examinees, and never of items."""
    return heading.lower() not in ("id", "name", "subject") and people.names_people(heading)


def _has_text(cells: list[str]) -> bool:
    return None in map(parse_number, cells)
