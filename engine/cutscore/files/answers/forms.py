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

from cutscore.files.answers.long import REVISED
from cutscore.files.answers.reader import open_answers, read_answers
from cutscore.files.answers.reading import (
    ANY_TOP,
    IGNORE,
    NO_SCORE,
    ItemAnswers,
    Reading,
    Scorer,
    cell_faults,
    code_of,
    items_heading,
    respelt,
)
from cutscore.files.banks.columns import plain_name
from cutscore.files.banks.items import MAX_CATEGORIES, MAX_ID_LENGTH
from cutscore.files.table import Coded, TextTable, read_table
from cutscore_schemas.arrays import Ints, Scores
from cutscore_schemas.cells import cell_text, is_error, is_missing, split_list
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse
from cutscore_schemas.study.responses import MISSING, AnswerSettings, Responses

OMITTED = -2  # the code of a mark that scores 0
NOT_PRESENTED = -3  # that of a mark which says so. MISSING is a blank, which may mean either
USUAL_OPTIONS = 5  # numbered; a higher number that is no item's key may well be a mark
MAX_CELLS = 5 * 10**8  # people × items of one file, a byte each
MAX_GROUPS = 200
MOST_OMITTED = 0.25  # of an item's answers, or of a person's; more may not have been presented
FEW = 0.05  # of the people
ANSWER_KEY = Setting("answer_key", ...)

_KEY = re.compile("(?i)(answer.|scoring.)?key|(correct.)?answer|correct.(response|option)")
_NEW_KEY = re.compile(f"(?i)({REVISED}).?(key|answer)")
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
    unanswered: list[str]  # the other items that the key or a heading names


def read_key(source: Any) -> Key:
    """Read an answer key from a file, a data frame or a dict of each item's right option."""
    if hasattr(source, "items") and not hasattr(source, "columns"):
        source = [{"item": item, "key": option} for item, option in source.items()]
    given = Path(source) if isinstance(source, str | PathLike) else source
    table = read_table(given, _heads_key, "the columns item and key", "answer_key")
    name, item_at = table.source, items_heading(table.names) or 0
    key_at = table.find(next(filter(_KEY.fullmatch, table.names)))
    for rival in filter(_NEW_KEY.fullmatch, table.names):
        asked = f"{name}: are the keys in {table.names[key_at]!r} or in {rival!r}? "
        raise CutscoreError(asked + "Keep only one, headed key")
    key, faults = dict[str, str](), []
    for item, text in zip(table.column(item_at), table.column(key_at), strict=True):
        option = "" if is_missing(text) else text
        if not item or is_error(item) or is_error(text):
            faults.append(f"{name}: {item!r:.40} and {text!r:.40} are not an item's id and its key")
        elif code_of(key.setdefault(item, option)) != code_of(option):
            faults.append(f"{name}: {item} has two keys, {key[item]!r} and {option!r}")
    refuse(faults or [f"{name}: holds no key"] * (not any(key.values())))
    return key


def _heads_key(names: list[str]) -> bool:
    return items_heading(names) is not None and len([*filter(_KEY.fullmatch, names)]) == 1


class _OptionScorer(Scorer):
    """Turns cells into codes. The options are A to E, and whatever else the key shows to be one."""

    def __init__(self, settings: AnswerSettings, key: Key) -> None:
        super().__init__(settings, 0)
        for item, text in key.items():
            if text and not self.is_answer(text):
                raise CutscoreError(f"{text!r} is the key of {item}, so it cannot be a mark")
        words = {code_of(text) for text in key.values() if text and self.score(text) == NO_SCORE}
        last = max(words & set("fghij"), default="e")
        words |= {letter for letter in "abcdefghij" if letter <= str(last)}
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
        for item, _, cells, _ in answers:
            key = self.keys.get(item, 0)
            if split_list(self.options[key])[1:] and key not in map(self.score, cells.texts):
                remedy = "if any of them is right, score that item, and leave its key blank"
                faults.append(f"{table.source}: nobody gave all the keys of {item}; {remedy}")
        if scores and not (self.knows_lowest or 0 in scores or min(scores) >= MAX_CATEGORIES):
            asked = f"{table.source}: no score is 0. If these are the options chosen, set "
            scored = "; if they are scores that start at 1, set ", Setting("lowest", 1)
            faults.insert(0, (asked, ANSWER_KEY, scored, "; if at 0, ", Setting("lowest", 0)))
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
        reading = Reading(dict.fromkeys(key, ANY_TOP), scorer, group or None)
        # Numbering the columns of several files would make common items of them all.
        opened = open_answers(source, name, reading, needs_header=not is_alone)
        for heading in reading.headings(opened.head):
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
        notes += [note if is_alone else type(note)(f"{name}: {note}") for note in read.notes]
    used, items = np.unique(np.concatenate([form.items for form in forms])), list(known)
    unused = np.delete(np.array(items, object), used).tolist()
    forms = [form._replace(items=used.searchsorted(form.items)) for form in forms]
    return AnswerSheets(tuple(items[at] for at in used), forms, scorer.options, (*notes,), unused)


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
    block = read.block(0, len(read))
    if not (has_answers := block.max(axis=1) >= 0).any():
        raise CutscoreError(f"{name}: holds no answers")
    for code in np.unique(groups.codes[has_answers]):
        people, text = np.flatnonzero(has_answers & (groups.codes == code)), groups.texts[code]
        if read.groups and not text:
            raise CutscoreError(f"{name}: examinee {read.ids[people[0]]!r} is in no group")
        items = np.flatnonzero(block[people].max(axis=0) >= 0)
        codes = np.ascontiguousarray(block.T[np.ix_(items, people)])
        label = f"{name}: {text}" if read.groups and is_one_of_many else text
        yield Form(label, [read.ids[at] for at in people], places[items], codes, keys[items])


def settle_blanks(
    form: Form, ids: Sequence[str], settings: AnswerSettings, group: str | None
) -> None:
    """Score a form's blanks 0 in place, unless they are declared, or too many to be omissions.

    A fixed form scores an omitted answer 0, and its pass mark was set on such scores. To pass over
    those blanks would make every item look easier than it was. To take the people of
    several forms for one `group` would hide part of the difference between those forms.
    """
    missing, wrong = settings.missing_marks or (), settings.wrong_marks or ()
    apart = "if they sat different forms, give each a file, or name their column with "
    adaptive = "; if the test chose each one's items, as an adaptive one does, set "
    advice: Message = apart, Setting("group", ...), adaptive, Setting("group", "")
    unseen = (NOT_PRESENTED, MISSING) if "" in missing else (NOT_PRESENTED,)
    for item, row in zip(form.items, form.codes, strict=True) if group is None else ():
        if (share := np.isin(row, unseen).mean()) > MOST_OMITTED:
            cause = f"{ids[item]} was not presented to {share:.0%} of people; "
            raise CutscoreError(f"{form.name}: ", cause, advice)
    if "" in missing:
        return
    advice = advice, " and ", settings.also("missing_marks", "")
    answered = np.array([np.packbits(row >= 0) for row in form.codes])
    for item, row, own in zip(form.items, form.codes, answered, strict=True):
        # Two items that most people answered have someone in common.
        if np.mean(row >= 0) <= 0.5 and not (shared := (answered & own).any(axis=1)).all():
            pair = f"{ids[item]} and {ids[form.items[shared.argmin()]]}"
            raise CutscoreError(f"{form.name}: nobody answered both {pair}; ", advice)
    of_items, of_people = [], np.zeros(len(form.examinees), np.int32)
    for row in form.codes:
        of_people += (is_blank := row == MISSING)
        of_items.append(is_blank.mean())
        row[is_blank] = OMITTED
    are_many = np.mean(of_people > MOST_OMITTED * len(form.items)) > FEW
    if "" not in wrong and (are_many or max(of_items) > MOST_OMITTED):
        raise CutscoreError(
            f"{form.name}: has many blanks; {max(of_items):.0%} of people have no answer to ",
            f"{ids[form.items[np.argmax(of_items)]]}. If they skipped what is blank, score it 0 ",
            ("with ", settings.also("wrong_marks", ""), "; ", advice),
        )
