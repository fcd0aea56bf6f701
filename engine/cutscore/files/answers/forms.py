"""Read the answers to test forms whose items are in no bank yet, and mark them against a key.

The key lists the items, or else the table does. The usual reader then reads each cell as a *code*:
a score as itself, and an option such as B as a number above every score.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cutscore.files.answers.people import label_kind
from cutscore.files.answers.reader import open_answers, read_answers
from cutscore.files.answers.reading import ANY_TOP, Reading, loosely, spellings_of
from cutscore.files.answers.scores import (
    FROM_ONE,
    FROM_ZERO,
    NO_SCORE,
    OPTION_LETTERS,
    ItemAnswers,
    Scorer,
    cell_faults,
    code_of,
    column_headed,
)
from cutscore.files.banks.columns import plain_name
from cutscore.files.banks.items import MAX_CATEGORIES, MAX_ID_LENGTH
from cutscore.files.table import Coded, TextTable, find_small_sheet, frame_table
from cutscore_schemas.arrays import Ints, Scores
from cutscore_schemas.cells import cell_text, is_error, is_missing
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse, some_of
from cutscore_schemas.study.responses import MISSING, AnswerSettings, Responses

OMITTED = -2  # the code of a mark that scores 0
NOT_PRESENTED = -3  # that of a mark which says so. MISSING is a blank, which may mean either
USUAL_OPTIONS = 5  # numbered; a higher number that is no item's key may well be a mark
MAX_CELLS = 5 * 10**8  # people × items of one file, a byte each
MAX_GROUPS = 200
ANSWER_KEY, IGNORE = Setting("answer_key", ...), Setting("ignore", ("…",))

_FORM = re.compile("(test)?(form|booklet|version|group)(id|no|number|code)?")

Key = Mapping[str, str]  # each item's right option; "" for an item that is scored already


class Form(NamedTuple):
    """The answers of one group of people, to the items that any of them was given."""

    name: str
    examinees: list[str]
    items: Ints  # places in `AnswerSheets.items`
    codes: Scores  # [item, examinee]
    keys: Ints  # the code of each item's key; MISSING if its codes are scores

    @property
    def scores(self) -> Scores:
        """The marked answers, as [item, examinee]. MISSING is an item that was not presented."""
        return self.marked(slice(None))

    def marked(self, examinees: slice) -> Scores:
        """Return `scores` for some of the examinees."""
        codes, keys = self.codes[:, examinees], self.keys.astype(np.int8)[:, None]
        scores = np.where(keys == MISSING, codes.clip(0), codes == keys)
        return np.where((codes == MISSING) | (codes == NOT_PRESENTED), np.int8(MISSING), scores)


class AnswerSheets(NamedTuple):
    """Forms, and what is known of their items."""

    items: tuple[str, ...]
    forms: list[Form]
    options: dict[int, str]  # how each code is written
    notes: tuple[str, ...]  # what was read and how


def read_key(source: Any) -> Key:
    """Read an answer key from a file, a data frame or a dict of each item's right option."""
    name = str(source) if isinstance(source, str | PathLike) else "answer_key"
    if isinstance(source, str | PathLike):
        sheet = find_small_sheet(Path(source), _heads_key)
        pairs = _key_pairs(name, [cells for _, cells in sheet.lines()] if sheet else [])
    elif hasattr(source, "items") and not hasattr(source, "columns"):
        pairs = [(cell_text(item), cell_text(option)) for item, option in source.items()]
    else:
        table = frame_table(name, source)
        pairs = _key_pairs(name, [table.names, *(cells for _, cells in table.rows)])
    key, faults = dict[str, str](), []
    for item, text in pairs:
        option = "" if is_missing(text) else text
        if not item or is_error(item) or is_error(text):
            faults.append(f"{name}: {item!r:.40} and {text!r:.40} are not an item's id and its key")
        elif code_of(key.setdefault(item, option)) != code_of(option):
            faults.append(f"{name}: {item} has two keys, {key[item]!r} and {option!r}")
    refuse(faults or [f"{name}: holds no key"] * (not any(key.values())))
    return key


def _key_columns(names: list[str]) -> tuple[int | None, int | None]:
    """Find the columns of the items and of their keys."""
    item = column_headed("item", names)
    key = next((at for at, name in enumerate(names) if label_kind(name) == "key"), None)
    return column_headed("examinee", names) if item is None else item, key  # such as `id`


def _heads_key(cells: list[str]) -> int:
    return 10**9 if None not in _key_columns(cells) else sum(map(bool, cells)) * (len(cells) > 1)


def _key_pairs(name: str, rows: list[list[str]]) -> list[tuple[str, str]]:
    """Pair items and keys: in two headed columns, in one row under the ids, or in two bare ones."""
    if all(len(row) > 2 and not row[-1] for row in rows):  # each line ends in a separator
        rows = [row[:-1] for row in rows]
    item, key = _key_columns(rows[0] if rows else [])
    if len(widths := set(map(len, rows))) == 1:
        if item is not None and key is not None:
            return [(row[item], row[key]) for row in rows[1:]]
        if len(rows) == 2 and widths != {2}:
            return [(i, k) for i, k in zip(*rows, strict=True) if i and label_kind(k) != "key"]
        if widths == {2}:
            return [(i, k) for i, k in rows[item == 0 :]]
    raise CutscoreError(f"{name}: give an answer key two full columns, headed item and key")


class _OptionScorer(Scorer):
    """Turns cells into codes. The options are A to E, and whatever else the key shows to be one."""

    def __init__(self, settings: AnswerSettings, key: Key) -> None:
        super().__init__(settings, 0)
        for item, text in key.items():
            if text and not self.is_answer(text):
                raise CutscoreError(f"{text!r} is the key of {item}, so it cannot be a mark")
        words = {code_of(text) for text in key.values() if text and self.score(text) == NO_SCORE}
        last = max(words & set("fghij"), default="")
        words |= OPTION_LETTERS | {letter for letter in "fghij" if letter <= str(last)}
        codes = {word: n for n, word in enumerate(sorted(words, key=str), MAX_CATEGORIES)}
        if max(codes.values()) > ANY_TOP:
            raise CutscoreError("the answer key has over 100 different keys; score the items first")
        self.meanings |= codes
        self.meanings |= {c: NOT_PRESENTED if n else OMITTED for c, n in self.declared.items()}
        self.options = {code: str(code + self.lowest) for code in range(MAX_CATEGORIES)}
        self.options |= {code: cell_text(word).upper() for word, code in codes.items()}
        self.keys = {item: self.score(text) for item, text in key.items() if text}

    def is_best(self, text: str, answers: ItemAnswers, top: int) -> bool:
        scores = (score for score in map(self.score, answers.cells.texts) if score != NO_SCORE)
        return self.score(text) == self.keys.get(answers.item, max(scores, default=0))

    def faults(
        self, table: TextTable, answers: Sequence[ItemAnswers], tops: Mapping[str, int]
    ) -> list[Message]:
        """List the options where scores belong, and what is neither an option nor a score."""
        numbered = (key for key in self.keys.values() if key < MAX_CATEGORIES)
        last_option = max([USUAL_OPTIONS - self.lowest, *numbered])
        texts = {text for own in answers if own.item not in self.keys for text in own.cells.texts}
        scores = set(map(self.score, filter(self.is_answer, texts)))
        # Each score up to the highest is someone's on some item. A number beyond a gap is a mark.
        gap = next(score for score in range(2, NO_SCORE + 2) if score not in scores)

        def fault(text: str, item: str) -> tuple[str, Message] | None:
            code, key = self.score(text), self.keys.get(item)
            is_number = code < MAX_CATEGORIES
            if code < 0 or (is_number and key is None and code < gap):
                return None
            advice: Message = ("; ", self.as_mark(text), "; if that is no item, set ", IGNORE)
            if code == NO_SCORE:
                advice = "; mend the formula that failed" if is_error(text) else advice
                return f"is neither a score nor an option on {item}", advice
            if key is None and is_number:
                return f"is no score, as nobody has {self.options[gap]}", advice
            if key is None:
                return "is an option", ("; give its key with ", ANSWER_KEY, "; or set ", IGNORE)
            if is_number != (key < MAX_CATEGORIES):
                cause = "is not an option of the same kind as the key"
                return cause, ("; if the item is scored already, leave its key blank", advice)
            return ("is above every option", advice) if is_number and code > last_option else None

        faults = cell_faults(table, answers, fault)
        if scores and not (self.knows_lowest or 0 in scores or min(scores) >= MAX_CATEGORIES):
            asked = f"{table.source}: no score is 0. If these are the options chosen, set "
            scored = (
                "; if they are scores that start at 1, set ",
                FROM_ONE,
                "; if at 0, ",
                FROM_ZERO,
            )
            faults.insert(0, (asked, ANSWER_KEY, scored))
        return faults


def read_forms(
    sources: Sequence[Any],
    settings: AnswerSettings,
    key: Key | None = None,
    group: str | None = None,
) -> AnswerSheets:
    """Read files or data frames. Each is a form, or one for each value of its column `group`."""
    key, forms, notes, is_alone = key or {}, list[Form](), list[str](), len(sources) == 1
    scorer, known = _OptionScorer(settings, key), dict[str, int]()
    for number, source in enumerate(sources, 1):
        name = str(source) if isinstance(source, str | PathLike) else "answers"
        name += f" {number}" * (name == "answers" and not is_alone)
        reading = Reading(dict.fromkeys(key, ANY_TOP), scorer, group)
        # Numbering the columns of several files would make common items of them all.
        opened = open_answers(source, name, reading, needs_header=not is_alone)
        for heading in reading.headings(opened[0]):
            if _FORM.fullmatch(plain_name(heading)) and not reading.item(heading):
                reading.ignored.add(heading.lower())
                asked = f"{name}: does the column {heading!r} say who sat which form? If so, set "
                advice = Setting("group", heading), "; ", reading.to_ignore(heading)
                reading.faults += [(asked, advice)] * (is_alone and group is None)
        read = read_answers(opened, reading)
        ids = respelt(list(reading.tops), list(known))
        refuse([f"{name}: the id {i!r:.40}… is too long" for i in ids if len(i) > MAX_ID_LENGTH])
        places = np.array([known.setdefault(item, len(known)) for item in ids])
        keys = np.array([scorer.keys.get(item, MISSING) for item in ids])
        forms += _split(name, read, places, keys, not is_alone)
        notes += [note if is_alone else f"{name}: {note}" for note in read.notes]
    used, items = np.unique(np.concatenate([form.items for form in forms])), list(known)
    if unused := np.delete(np.array(items, object), used).tolist():
        notes.append(f"No answers to: {some_of(unused)}.")
    forms = [form._replace(items=used.searchsorted(form.items)) for form in forms]
    return AnswerSheets(tuple(items[at] for at in used), forms, scorer.options, tuple(notes))


def respelt(ids: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """Spell each id as `known` does, if it is there in another letter case or as R respells it."""
    exact, others = set(known), spellings_of(set(known) - set(ids))
    spelt = tuple(item if item in exact else others.get(loosely(item)) or item for item in ids)
    return spelt if len(set(spelt)) == len(spelt) else tuple(ids)


def _split(
    name: str, read: Responses, places: Ints, keys: Ints, is_one_of_many: bool
) -> Iterator[Form]:
    """Make a form of each group, with only the items and the people that have an answer."""
    if len(read) * read.bank_size > MAX_CELLS:
        raise CutscoreError(
            f"{name}: {len(read):,} people × {read.bank_size:,} items exceed the limit of "
            f"{MAX_CELLS:,}; give each form a file of its own"
        )
    groups = Coded.of(read.groups or [name] * len(read))
    if len(groups.texts) > MAX_GROUPS:
        raise CutscoreError(f"{name}: has {len(groups.texts):,} groups; the limit is {MAX_GROUPS}")
    has_answers = np.zeros(len(read), bool)
    given = np.zeros((len(groups.texts), read.bank_size), bool)
    for start, stop in read.spans():
        is_answer, own = read.block(start, stop) >= 0, groups.codes[start:stop]
        has_answers[start:stop] = is_answer.any(axis=1)
        for code in np.unique(own):
            given[code] |= is_answer[own == code].any(axis=0)
    if not has_answers.any():
        raise CutscoreError(f"{name}: holds no answers")
    for code in np.flatnonzero(given.any(axis=1)):
        people, text = np.flatnonzero(has_answers & (groups.codes == code)), groups.texts[code]
        if read.groups and not text:
            raise CutscoreError(f"{name}: examinee {read.ids[people[0]]!r} is in no group")
        items = np.flatnonzero(given[code])
        codes = np.empty((len(items), len(people)), np.int8)
        for start, stop in read.spans():
            first, last = people.searchsorted([start, stop])
            if first < last:
                codes[:, first:last] = read.block(start, stop)[people[first:last] - start].T[items]
        label = f"{name}: {text}" if read.groups and is_one_of_many else text
        yield Form(label, [read.ids[at] for at in people], places[items], codes, keys[items])
