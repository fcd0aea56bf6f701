"""Answers with a row for each: examinee, item, score."""

import re
from itertools import chain

import numpy as np

from cutscore.files.answers.people import (
    UNSHOWN,
    chosen_ids,
    label_kind,
    labels_in,
    may_name_groups,
    names_people,
    which_ids,
)
from cutscore.files.answers.reading import (
    ANY_TOP,
    COLUMN_NAMES,
    REVISED,
    ItemAnswers,
    Reading,
    column_headed,
    loosely,
)
from cutscore.files.blocks import Blocks, whole
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.arrays import Indexes
from cutscore_schemas.cells import is_error
from cutscore_schemas.errors import MAX_FAULTS_SHOWN, CutscoreError, Setting, refuse, some_of
from cutscore_schemas.study.responses import MISSING, LongResponses

WHO, WHAT, SCORE, GROUP = range(4)  # the columns that are kept

_MAY_BE_OPTIONS = re.compile("(?i)resp|answer|value")
_ATTEMPT = re.compile("(?i)(attempt|sitting|retake).?(id|no|number)?")


def is_long(names: list[str], reading: Reading) -> bool:
    """Tell whether a header has columns for the item and the score, and not one for each item."""
    is_headed = all(column_headed(role, names) is not None for role in ("item", "score"))
    return is_headed and sum(bool(reading.item(name)) for name in names) < 2


def read_long(head: TextTable, blocks: Blocks, reading: Reading) -> LongResponses:
    """Read a long table. An answer may be repeated, but only with the same score."""
    first = next(blocks, head)
    used = _find_columns(head, reading)
    _ask_about_rivals(first, used, reading)
    table = _people_only(whole(head, chain([first], blocks), used), head, reading)
    items, ids = _items(table, reading), table.columns[WHO].texts
    others = [at for at, name in enumerate(reading.headings(head)) if name and at not in used]
    if "" in ids:
        row = table.numbers[table.columns[WHO].test("".__eq__).argmax()]
        reading.faults.append(f"{table.place(row, table.names[WHO])}: the id is blank")
    if others and len(ids) == len(items) > 2 and reading.settings.id_column is None:
        # It may only number the answers, and so make a person of each.
        reading.faults.append(which_ids(head, [*others, used[WHO]]).message)
    groups = _groups(table) if len(used) > GROUP else []
    is_given = (items >= 0) & (reading.scorer.scores(table.columns[SCORE]) != MISSING)
    if not is_given.all():
        table, items = table.only(is_given), items[is_given]
    keys = table.columns[WHO].codes * np.int64(len(reading.tops)) + items
    if (keys[1:] < keys[:-1]).any():
        table, items = table.only(order := np.argsort(keys, kind="stable")), items[order]
    del keys
    examinees, answers = table.columns[WHO].codes.astype(np.int32), _by_item(table, items, reading)
    scores = reading.scorer.scores(table.columns[SCORE])
    _ask_about_spellings(table.source, Coded(examinees, ids), items, reading)
    is_clash = (np.diff(examinees) == 0) & (np.diff(items) == 0) & (np.diff(scores) != 0)
    clashes = [
        f"{table.source}, rows {table.numbers[at]} and {table.numbers[at + 1]}: "
        f"{ids[examinees[at]]!r} has two different scores on {list(reading.tops)[items[at]]}"
        for at in np.flatnonzero(is_clash)[: MAX_FAULTS_SHOWN // 4]
    ]
    refuse([*reading.faults, *reading.scorer.faults(table, answers, reading.tops), *clashes])
    notes = (
        f"The file is {head.description}, with {len(ids):,} examinees.",
        f"A row for each answer, in the columns {', '.join(table.names)}.",
        *reading.notes,
        *([f"Not used: {some_of([head.names[at] for at in others])}."] if others else []),
    )
    return LongResponses(ids, len(reading.tops), notes, examinees, items, scores, groups=groups)


def _people_only(table: TextTable, head: TextTable, reading: Reading) -> TextTable:
    """Leave out the examinees who are ignored, and ask about one who is labelled as no person."""
    who = table.columns[WHO]
    ignored = reading.ignored - {name.lower() for name in (*head.names, *table.columns[WHAT].texts)}
    for name in labels_in([Coded(np.arange(len(who.texts), dtype=np.int32), who.texts)]).values():
        if label_kind(name) != "name" and name.lower() not in {*ignored, *reading.people}:
            reading.ask_about_person(f"{table.source}: {name!r} {UNSHOWN}", name)
    if not ignored or (is_kept := who.test(lambda name: name.lower() not in ignored)).all():
        return table
    return whole(table, iter([table.only(is_kept).compact()]))  # which refuses an empty table


def _ask_about_spellings(source: str, who: Coded, items: Indexes, reading: Reading) -> None:
    """Ask about ids such as Ann and ANN, unless answers to the same item show two people."""
    (codes, ids), firsts = who, dict[str, int]()
    for code, name in enumerate(ids):
        first = firsts.setdefault(loosely(name).rstrip("."), code)
        if first != code and reading.people.isdisjoint((name.lower(), ids[first].lower())):
            spans = codes.searchsorted(np.array([[first, first + 1], [code, code + 1]], np.int32))
            ours, theirs = (set(items[start:stop]) for start, stop in spans)
            if ours.isdisjoint(theirs):
                two = Setting("people", (*(reading.settings.people or ()), name))
                doubt = f"{source}: if {ids[first]!r:.60} and {name!r:.60} are one person, "
                reading.faults.append((doubt, "spell them alike; if they are two, set ", two))


def _items(table: TextTable, reading: Reading) -> Indexes:
    """Return the place of each row's item among those that are listed, or −1."""
    codes, texts = table.columns[WHAT]
    names = [text for text in texts if text.lower() not in reading.ignored]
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
        ItemAnswers(item, table.names[SCORE], table.columns[SCORE].only(rows).compact(), rows)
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
    names = reading.headings(head)
    who, what, score = (column_headed(role, names) for role in COLUMN_NAMES)
    assert what is not None and score is not None
    group = [] if reading.group is None else [head.find(reading.group)]
    others = [at for at, name in enumerate(names) if name and at not in (who, what, score, *group)]
    if chosen := reading.settings.id_column:
        who = chosen_ids(head, chosen, others if who is None else [who, *others])
    elif who is None and not others:
        raise CutscoreError(f"{head.source}: has a row for each answer, but no column examinee")
    elif who is None and len(others) > 1:
        in_rows = f". If each examinee has a column, {names[score]!r} is none: "
        raise which_ids(head, others, in_rows, reading.to_ignore(names[score]))
    elif who is not None and may_name_groups(names[who]):
        rivals = [at for at in others if names_people(names[at])]
        reading.faults += [which_ids(head, [*rivals, who]).message] if rivals else []
    return [others[0] if who is None else who, what, score, *group]


def _ask_about_rivals(table: TextTable, used: list[int], reading: Reading) -> None:
    """Ask about another column that could as well hold the items, or the scores."""
    who, what, given = (table.columns[at] for at in used[:GROUP])
    for at, (name, column) in enumerate(zip(reading.headings(table), table.columns, strict=True)):
        if at in used or not name:
            continue
        role, usual = "score", table.names[used[SCORE]]
        # What is the same in all of a person's rows describes that person.
        varies = (_first_within(column, who)[who.codes] != column.codes).any()
        if varies and _ATTEMPT.fullmatch(name):
            asked = f"{table.source}: {name!r} shows several sittings of one person. Give each an "
            reading.faults.append((asked, "id of its own; or, ", reading.to_ignore(name)))
        if column_headed("item", [name]) == 0:
            role, usual = "item", table.names[used[WHAT]]
            ours, theirs = (reading.places(map(reading.item, t))[c] for c, t in (what, column))
            is_rival = (theirs >= 0).mean() > 0.5 and (theirs != ours)[theirs >= 0].any()
        else:
            is_rival = (
                (re.search(REVISED, name.lower()) or (varies and _MAY_BE_OPTIONS.match(usual)))
                and not name.lower().endswith("id")
                and reading.holds_scores(column)
                and (reading.scorer.scores(column) != reading.scorer.scores(given)).any()
            )
        if is_rival:
            asked = f"{table.source}: the {role}s could be in {usual!r} or in {name!r}. If in the "
            ignore = Setting("ignore", (*(reading.settings.ignore or ()), name))
            other = f"; if in the second, head it {role}, and give the first to ignore"
            reading.faults.append((asked, "first, set ", ignore, other))


def _first_within(column: Coded, groups: Coded) -> Indexes:
    """Return a column's code in the first row of each group."""
    firsts = np.zeros(len(groups.texts), dtype=np.int32)
    firsts[groups.codes[::-1]] = column.codes[::-1]
    return firsts
