"""Answers with a row for each: examinee, item, score."""

import re

import numpy as np

from cutscore.files.answers.people import label_kind, labels_in, named_ids, which_ids
from cutscore.files.answers.reading import ANY_TOP, ItemAnswers, Reading, column_headed, loosely
from cutscore.files.blocks import Blocks
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.arrays import Indexes
from cutscore_schemas.cells import is_error
from cutscore_schemas.errors import MAX_FAULTS_SHOWN, CutscoreError, refuse
from cutscore_schemas.study.responses import MISSING, LongResponses

WHO, WHAT, SCORE, GROUP = range(4)  # the columns that are kept
REVISED = "new|corrected|revised|rescored|adjusted|final"  # in the heading of a second version

_MAY_BE_OPTIONS = re.compile("(?i)resp|answer|value")
_DATE = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})\b|\d\d?:\d\d")
_ATTEMPT = re.compile("(?i)(attempt|sitting|retake).?(id|no|number)?")


def is_long(names: list[str], reading: Reading) -> bool:
    """Tell whether a header has columns for the item and the score, and not one for each item."""
    is_headed = all(column_headed(role, names) is not None for role in ("item", "score"))
    return is_headed and sum(bool(reading.item(name)) for name in names) < 2


def read_long(blocks: Blocks, reading: Reading) -> LongResponses:
    """Read a long table. An answer may be repeated, but only with the same score."""
    head, used = blocks.head, _find_columns(blocks.head, reading)
    others = [at for at, name in enumerate(reading.headings(head)) if name and at not in used]
    for at in others:
        _ask_about_rival(head.names[at], head.columns[at], head.select(used), reading)
    table = blocks.whole({*range(len(head.names))} - {*used}).select(used)
    table = _people_only(table, head.names, reading)
    items, ids = _items(table, reading), table.columns[WHO].texts
    if others and len(ids) == len(items) > 2 and reading.settings.id_column is None:
        reading.ask(which_ids(head, [*others, used[WHO]]))  # it may only number the answers
    groups = _groups(table) if len(used) > GROUP else []
    is_missing = reading.scorer.scores(table.columns[SCORE]) == MISSING
    if not (is_given := (items >= 0) & ~is_missing).all():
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
    reading.notes.append(f"A row for each answer, in the columns {', '.join(table.names)}.")
    notes = reading.account(len(ids), int(is_missing.sum()), head.select(others).names)
    return LongResponses(ids, len(reading.tops), notes, examinees, items, scores, groups=groups)


def _find_columns(head: TextTable, reading: Reading) -> list[int]:
    """Find the columns of the examinee, the item, the score and any group."""
    names = reading.headings(head)
    what, score = (column_headed(role, names) or 0 for role in ("item", "score"))
    group = [] if reading.group is None else [head.find(reading.group)]
    others = [at for at, name in enumerate(names) if name and at not in (what, score)]
    likely = [at for at in others if at not in group and not _DATE.match(head.columns[at].cell(0))]
    if (who := named_ids(head, others, reading)) is None and not likely:
        raise CutscoreError(f"{head.source}: has a row for each answer, but no column examinee")
    if who is None and len(likely) > 1:
        in_rows = f". If each examinee has a column, {names[score]!r} is none: "
        raise CutscoreError(which_ids(head, likely), in_rows, reading.to_ignore(names[score]))
    return [likely[0] if who is None else who, what, score, *group]


def _ask_about_rival(name: str, column: Coded, table: TextTable, reading: Reading) -> None:
    """Ask about another column that could as well hold the items or scores, or divide a person."""
    who, what, given = table.columns[:GROUP]
    # What is the same in all of a person's rows describes that person.
    varies = (_first_within(column, who)[who.codes] != column.codes).any()
    if varies and _ATTEMPT.fullmatch(name):
        asked = f"{table.source}: {name!r} shows several sittings of one person. Give each an "
        reading.ask(asked, "id of its own; or, ", reading.to_ignore(name))
    role, usual = "score", table.names[SCORE]
    if column_headed("item", [name]) == 0:
        role, usual = "item", table.names[WHAT]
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
        second = f"second, head it {role}, and remove the first; if in the first, set "
        reading.ask(asked, second, reading.settings.also("ignore", name))


def _people_only(table: TextTable, headings: list[str], reading: Reading) -> TextTable:
    """Leave out the examinees who are ignored, and ask about one who is labelled as no person."""
    who = table.columns[WHO]
    ignored = reading.ignored - {name.lower() for name in (*headings, *table.columns[WHAT].texts)}
    for name in labels_in([Coded(np.arange(len(who.texts), dtype=np.int32), who.texts)]).values():
        if label_kind(name) != "name" and name.lower() not in {*ignored, *reading.people}:
            reading.ask_about_person(table.source, name)
    if "" in who.texts:
        place = table.place(table.numbers[who.test("".__eq__).argmax()], table.names[WHO])
        reading.ask(f"{place}: the id is blank")
    if not ignored or (is_kept := who.test(lambda name: name.lower() not in ignored)).all():
        return table
    return Blocks(table.source, [table.only(is_kept).compact()]).head  # refuses an empty table


def _ask_about_spellings(source: str, who: Coded, items: Indexes, reading: Reading) -> None:
    """Ask about ids such as Ann and ANN, unless answers to the same item show two people."""
    (codes, ids), firsts = who, dict[str, int]()
    for code, name in enumerate(ids):
        first = firsts.setdefault(loosely(name).rstrip("."), code)
        if first != code and reading.people.isdisjoint((name.lower(), ids[first].lower())):
            spans = codes.searchsorted(np.array([[first, first + 1], [code, code + 1]], np.int32))
            if set(items[slice(*spans[0])]).isdisjoint(items[slice(*spans[1])]):
                doubt = f"{source}: if {ids[first]!r:.60} and {name!r:.60} are one person, spell "
                person = reading.settings.also("people", name)
                reading.ask(doubt, "them alike; if two, set ", person)


def _items(table: TextTable, reading: Reading) -> Indexes:
    """Return the place of each row's item among those that are listed, or −1."""
    codes, texts = table.columns[WHAT]
    names = [text for text in texts if not reading.ignores(text)]
    if not reading.tops:
        own = (name for name in names if name and not is_error(name))
        reading.list_items({name: ANY_TOP for name in own if label_kind(name) != "summary"})
    if unknown := [name for name in names if not reading.item(name)]:
        row = table.numbers[(codes == texts.index(unknown[0])).argmax()]
        place = f"{table.place(row, table.names[WHAT])}: the item"
        reading.ask_about_unknown(place, unknown, list(reading.tops))
    return reading.places(None if reading.ignores(t) else reading.item(t) for t in texts)[codes]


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


def _first_within(column: Coded, groups: Coded) -> Indexes:
    """Return a column's code in the first row of each group."""
    firsts = np.zeros(len(groups.texts), dtype=np.int32)
    firsts[groups.codes[::-1]] = column.codes[::-1]
    return firsts
