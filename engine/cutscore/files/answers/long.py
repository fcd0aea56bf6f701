"""Answers with a row for each: examinee, item, score."""

import re
from itertools import chain, compress

import numpy as np

from cutscore.files.answers.people import (
    ask_which_ids,
    counts_rows,
    is_distinct,
    label_kind,
    labels_in,
    may_name_groups,
    names_people,
    people_among,
    which_ids,
)
from cutscore.files.answers.reading import ANY_TOP, Reading, column_named, compact, whole
from cutscore.files.answers.scores import COLUMN_NAMES, ItemAnswers, column_headed
from cutscore.files.blocks import Blocks
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.arrays import Indexes
from cutscore_schemas.cells import is_error
from cutscore_schemas.errors import MAX_FAULTS_SHOWN, CutscoreError, gathered, refuse, some_of
from cutscore_schemas.study.responses import MISSING, LongResponses

WHO, WHAT, SCORE, GROUP = range(4)  # the columns that are kept

_MAY_BE_OPTIONS = re.compile("(?i)resp|answer|value")
_REVISED = re.compile("(?i)new|corrected|revised|rescored|adjusted|final")


def is_long(names: list[str], reading: Reading) -> bool:
    """Tell whether a header has a column for the item, and not one for each item."""
    if column_headed("item", names) is None or sum(bool(reading.item(name)) for name in names) > 1:
        return False
    is_one_left = len(list(filter(None, names))) == len(COLUMN_NAMES) < len(names)
    has_people = column_headed("examinee", names) is not None
    return column_headed("score", names) is not None or (is_one_left and has_people)


def read_long(head: TextTable, blocks: Blocks, reading: Reading) -> LongResponses:
    """Read a long table. An answer may be repeated, but only with the same score."""
    first = next(blocks, head)
    used = _find_columns(head, reading)
    _ask_about_rivals(first, used, reading)
    table = whole(head, chain([first], blocks), used)
    items = _items(table, reading)
    if "" in (who := table.columns[WHO]).texts:
        row = table.numbers[who.test("".__eq__).argmax()]
        reading.faults.append(f"{table.place(row, table.names[WHO])}: the id is blank")
    ids, groups = who.texts, _groups(table) if len(used) > GROUP else []
    is_given = (items >= 0) & (reading.scorer.scores(table.columns[SCORE]) != MISSING)
    if not is_given.all():
        table, items = table.only(is_given), items[is_given]
    keys = table.columns[WHO].codes * np.int64(len(reading.tops)) + items
    if (keys[1:] < keys[:-1]).any():
        table, items = table.only(order := np.argsort(keys, kind="stable")), items[order]
    del keys
    examinees, answers = table.columns[WHO].codes.astype(np.int32), _by_item(table, items, reading)
    labels = labels_in([Coded(np.arange(len(ids), dtype=np.int32), ids)])
    is_person = people_among(table.source, ids, examinees, labels, answers, reading)
    if not is_person.all():
        table, items = table.only(kept := is_person[examinees]), items[kept]
        examinees, answers = examinees[kept], _by_item(table, items, reading)
    scores = reading.scorer.scores(table.columns[SCORE])
    is_clash = (np.diff(examinees) == 0) & (np.diff(items) == 0) & (np.diff(scores) != 0)
    clashes = [
        f"{table.source}, rows {table.numbers[at]} and {table.numbers[at + 1]}: "
        f"{ids[examinees[at]]!r} has two different scores on {list(reading.tops)[items[at]]}"
        for at in np.flatnonzero(is_clash)[: MAX_FAULTS_SHOWN // 4]
    ]
    refuse([*reading.faults, *reading.scorer.faults(table, answers, reading.tops), *clashes])
    ids, groups = (list(compress(each, is_person)) for each in (ids, groups))
    if not ids:
        raise CutscoreError(f"{table.source}: holds no answers")
    unused = [name for at, name in enumerate(reading.headings(head)) if name and at not in used]
    notes = (
        f"The file is {head.description}, with {len(ids):,} examinees.",
        f"A row for each answer, in the columns {', '.join(table.names)}.",
        *reading.notes,
        *([f"Not used: {some_of(unused)}."] if unused else []),
    )
    examinees = (is_person.cumsum(dtype=np.int32) - 1)[examinees]
    return LongResponses(ids, len(reading.tops), notes, examinees, items, scores, groups=groups)


def _items(table: TextTable, reading: Reading) -> Indexes:
    """Return the place of each row's item among those that are listed, or −1."""
    codes, texts = table.columns[WHAT]
    names = [text for text in texts if text.lower() not in reading.ignored]
    if "" in names and all(
        map(label_kind, table.columns[WHO].only(codes == texts.index("")).cells())
    ):
        names.remove("")  # a total of all the answers is of no item
    if not reading.tops:
        own = (name for name in names if name and not is_error(name))
        reading.list_items({name: ANY_TOP for name in own if label_kind(name) != "summary"})
    if unknown := [name for name in names if not reading.item(name)]:
        row = table.numbers[(codes == texts.index(unknown[0])).argmax()]
        place = f"{table.place(row, table.names[WHAT])}: the item"
        reading.ask_about_unknown(place, unknown, list(reading.tops))
    found = (None if text.lower() in reading.ignored else reading.item(text) for text in texts)
    return reading.places(found).take(codes)


def _by_item(table: TextTable, items: Indexes, reading: Reading) -> list[ItemAnswers]:
    """Divide the rows among their items."""
    order = np.argsort(items.astype(np.min_scalar_type(len(reading.tops))), kind="stable")
    parts = np.split(order, np.bincount(items, minlength=len(reading.tops)).cumsum())
    return [
        ItemAnswers(item, table.names[SCORE], compact(table.columns[SCORE].only(rows)), rows)
        for item, rows in zip(reading.tops, parts, strict=False)
        if len(rows)
    ]


def _groups(table: TextTable) -> list[str]:
    """Return each examinee's group, and refuse one who is in two."""
    who, (codes, texts) = table.columns[WHO], table.columns[GROUP]
    firsts = _first_within(table.columns[GROUP], who)
    for row in np.flatnonzero(firsts[who.codes] != codes)[:1]:
        raise CutscoreError(
            f"{table.place(table.numbers[row], table.names[GROUP])}: this examinee is also in "
            f"{texts[firsts[who.codes[row]]]!r}; give each sitting an id of its own"
        )
    return Coded(firsts, texts).cells()


def _find_columns(head: TextTable, reading: Reading) -> list[int]:
    """Find the columns of the examinee, the item, the score and any group."""
    names, sample = reading.headings(head), head.columns
    who, what, score = (column_headed(role, names) for role in COLUMN_NAMES)
    group = [] if reading.group is None else [column_named(head, reading.group)]
    others = [at for at, name in enumerate(names) if name and at not in (what, score, *group)]
    if score is None:  # its rival was ignored
        others.remove(score := next(at for at in others if at != who))
    assert what is not None
    if chosen := reading.settings.id_column:
        return [column_named(head, chosen, others), what, score, *group]
    if who is None and len(others) != 1:
        if (
            len(others) > 1
            and is_distinct(sample[what])
            and reading.holds_scores(sample[others[0]])
        ):
            raise CutscoreError(
                f"{head.source}: lists each item once. If it has a column for each examinee, "
                f"{names[score]!r} is none: ",
                reading.to_ignore(names[score]),
                "; if it has a row for each answer, name the examinees' column examinee",
            )
        asked = ("; ", which_ids(head, others)) if others else ""
        raise CutscoreError(
            f"{head.source}: has a row for each answer, but no column examinee", asked
        )
    who = others[0] if who is None else who
    rivals = [at for at in others if may_name_groups(names[who]) and names_people(names[at])]
    if is_distinct(sample[who]):  # it may number the answers, and make a person of each
        is_count = counts_rows(sample[who])  # in a shuffled table, many columns group by chance
        grouping = (at for at in others if _groups_items(sample[at], sample[what]))
        rivals += [at for at in grouping if is_count or (np.diff(sample[at].codes) >= 0).all()]
    with gathered(reading.faults):
        ask_which_ids(head, [*(at for at in dict.fromkeys(rivals) if at != who), who])
    return [who, what, score, *group]


def _ask_about_rivals(table: TextTable, used: list[int], reading: Reading) -> None:
    """Ask about another column that could as well hold the items, or the scores."""
    who, what, answers = (table.columns[at] for at in used[:GROUP])
    for at, (name, column) in enumerate(zip(reading.headings(table), table.columns, strict=True)):
        if at in used or not name:
            continue
        if column_headed("item", [name]) == 0:
            ours, theirs = (
                reading.places(map(reading.item, c.texts))[c.codes] for c in (what, column)
            )
            role, is_rival = (
                WHAT,
                (theirs >= 0).mean() > 0.5 and (theirs != ours)[theirs >= 0].any(),
            )
        else:
            role, is_rival = SCORE, (
                (_MAY_BE_OPTIONS.match(table.names[used[SCORE]]) or _REVISED.search(name))
                and not name.lower().endswith("id")
                and reading.holds_scores(column)
                and (reading.scorer.scores(column) != reading.scorer.scores(answers)).any()
                # What is the same for each person, or for each item that recurs, describes them.
                and _varies_within(column, who)
                and (_varies_within(column, what) or len(what.codes) < 3 * len(what.texts))
            )  # fmt: skip
        if is_rival:
            held, usual = "items' ids" if role == WHAT else "scores", table.names[used[role]]
            reading.faults.append((
                f"{table.source}: the {held} could be in {usual!r} (", reading.to_ignore(usual),
                f") or in {name!r} (", reading.to_ignore(name), ")",
            ))  # fmt: skip


def _first_within(column: Coded, groups: Coded) -> Indexes:
    """Return a column's code in the first row of each group."""
    firsts = np.zeros(len(groups.texts), dtype=np.int32)
    firsts[groups.codes[::-1]] = column.codes[::-1]
    return firsts


def _varies_within(column: Coded, groups: Coded) -> bool:
    return bool((_first_within(column, groups)[groups.codes] != column.codes).any())


def _groups_items(column: Coded, items: Coded) -> bool:
    """Tell whether a column could name the examinees: it recurs, but not with the same item."""
    pairs = set(zip(column.cells(), items.cells(), strict=True))
    return all(column.texts) and not is_distinct(column) and len(pairs) == len(items.codes)
