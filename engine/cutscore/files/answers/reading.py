"""What every shape of answers shares: turning cells into scores, and one reading's findings.

A *mark* is what stands in place of a score: a code for no answer, or for a wrong one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cutscore.files.banks.items import MAX_CATEGORIES
from cutscore.files.table import Coded, TextTable
from cutscore_schemas import cells
from cutscore_schemas.arrays import Indexes, Ints, Scores
from cutscore_schemas.errors import (
    MAX_FAULTS_SHOWN,
    Confirmation,
    CutscoreError,
    Message,
    Setting,
    some_of,
)
from cutscore_schemas.study.responses import MISSING, AnswerSettings
from cutscore_schemas.validation import suggest

NO_SCORE = 127  # above every item's top score
ANY_TOP = NO_SCORE - 1  # the top score of an item that is in no bank yet
MOST_ADVISED = 30  # names in one setting
NO_ANSWER = cells.NONE_SPELLINGS | {"?", "*"}
NOT_FOUND = "#n/a"  # is asked about, since a lookup that failed would throw answers away
FROM_ZERO, FROM_ONE, IGNORE = Setting("lowest", 0), Setting("lowest", 1), Setting("ignore", ("…",))

FEWEST_ANSWERS = 6  # among fewer, or beside a single 1, the lack of a 0 says nothing
FEWEST_ONES_APART = 20  # to doubt some items when others do have a 0
ABLE_RATIO = 3  # with more top scores than this for each 1, it is ability that explains it

_UNSHOWN = "may be a summary or a key, but its cells do not settle that"
_DASHES = str.maketrans("–—−", "---")

# The headings of each column of a long table. Where a file has several, the earliest is used.
COLUMN_NAMES = {
    "examinee": "examinee candidate person student respondent participant subject testtaker "
    "learner user patient case session id pid sid name",
    "item": "item itemname question task",
    "score": "score itemscore points correct iscorrect response resp answer value",
}

Code = float | str


class ItemAnswers(NamedTuple):
    """The cells that hold the answers to one item."""

    item: str
    heading: str
    cells: Coded  # with no text that no row has
    rows: Ints  # their places in the table, ascending


def code_of(text: str) -> Code:
    """Return one value for every spelling of a code: `9` and `9.0`, `Omit` and `omit`."""
    text = text.lower().translate(_DASHES)
    number = cells.TRUTH_VALUES.get(text, cells.parse_number(text))
    return text if number is None else float(number)


def column_headed(role: str, header: Sequence[str]) -> int | None:
    """Find the column of examinees, items or scores by its heading."""
    ranks = ((rank, at) for at, name in enumerate(header) if (rank := _rank(role, name)))
    return min(ranks, default=(0, None))[1]


def items_heading(header: Sequence[str]) -> int | None:
    """Find the column of items in a table that has no examinees, where `id` is theirs too."""
    return column_headed("item", [re.sub("(?i)^id$", "task", name) for name in header])


@lru_cache(100_000)
def _rank(role: str, heading: str) -> int:
    names, letters = COLUMN_NAMES[role].split(), re.sub(r"[\W_]", "", heading.lower())
    spellings = names * (role == "score")  # beside `response`, `response_id` is only the row's key
    spellings += [name + end for name in names for end in ("id", "", "number", "no", "code")]
    return spellings.index(letters) + 1 if letters in spellings else 0


class Scorer:
    """Turns cells into scores from 0, as the settings say."""

    def __init__(self, settings: AnswerSettings, highest_top: int) -> None:
        self.settings, self.lowest = settings, settings.lowest or 0
        self.knows_lowest = settings.lowest is not None
        marks = settings.missing_marks or (), settings.wrong_marks or ()
        missing, wrong = ({code_of(cells.normalised(mark)): mark for mark in own} for own in marks)
        for code in missing.keys() & wrong.keys():
            raise CutscoreError(f"{wrong[code]!r} cannot mean both no answer and a wrong one")
        for code, mark in (missing | wrong).items():
            if self.lowest and code in range(1, highest_top + 2):
                raise CutscoreError("with ", FROM_ONE, f", {mark!r} is a score, and so no mark")
        self.declared = dict.fromkeys(missing, MISSING) | dict.fromkeys(wrong, 0)
        self.meanings = dict[Code, int].fromkeys(NO_ANSWER - {NOT_FOUND}, MISSING) | self.declared

    def score(self, text: str) -> int:
        """Return a cell's score, MISSING or NO_SCORE."""
        if (code := code_of(text)) in self.meanings:
            return self.meanings[code]
        if isinstance(code, str) or not code.is_integer():
            return NO_SCORE
        return int(code) - self.lowest if 0 <= code - self.lowest < MAX_CATEGORIES else NO_SCORE

    def is_answer(self, text: str) -> bool:
        """Tell whether a cell is neither a blank nor a mark."""
        return (code := code_of(text)) not in NO_ANSWER and code not in self.declared

    def is_best(self, text: str, answers: ItemAnswers, top: int) -> bool:
        """Tell whether a cell earns an item's full marks."""
        return self.score(text) == top

    def scores(self, column: Coded) -> Scores:
        """Return `score` of each cell in a column."""
        return np.array(list(map(self.score, column.texts)), np.int8).take(column.codes)

    def faults(
        self, table: TextTable, answers: Sequence[ItemAnswers], tops: Mapping[str, int]
    ) -> list[Message]:
        """Ask where scores start, if that is in doubt, and list the cells that are no score."""
        doubted = [] if self.knows_lowest else self._from_one(answers, tops)

        def fault(text: str, item: str) -> tuple[str, Message] | None:
            if self.score(text) <= (top := tops[item]):
                return None
            cause, remedy = self.refusal(text, item, top)
            return cause, "" if top in doubted and code_of(text) == top + 1 else remedy

        asked: Message = (
            f"{table.source}: no score is 0 on the items with {min(doubted, default=0) + 1} ",
            ("categories. If all scores start at 1, set ", FROM_ONE, "; if all start at 0, "),
            (FROM_ZERO, "; if only some start at 1, subtract 1 from those in the table"),
        )
        return [asked] * bool(doubted) + cell_faults(table, answers, fault)

    def _from_one(self, answers: Sequence[ItemAnswers], tops: Mapping[str, int]) -> list[int]:
        """Return the top scores of the items whose answers look as if they start at 1."""
        counts = defaultdict[int, Counter[Code]](Counter)  # of each code, by the items' top score
        for item, _, (codes, texts), _ in answers:
            if not (own := counts[tops[item]])[0]:
                for code, n in zip(map(code_of, texts), np.bincount(codes).tolist(), strict=False):
                    # A mark just above the top may be a score that would be lost.
                    own[code] += n * (code not in self.declared or code == tops[item] + 1)
        lack_zero = [top for top in counts if not counts[top][0]]
        if beyond := [top for top in lack_zero if counts[top][top + 1]]:
            return beyond
        doubted = [top for top in lack_zero if top > 1 and counts[top][1]]
        given = sum(counts[top][score + 1] for top in doubted for score in range(top))
        ones, highest = sum(counts[t][1] for t in doubted), sum(counts[t][t] for t in lack_zero)
        if len(lack_zero) < len(counts):  # an easy item may well have no 0, so it takes more
            return doubted if ones >= max(FEWEST_ONES_APART, ABLE_RATIO * highest) else []
        return doubted if given >= FEWEST_ANSWERS and ones >= max(2, highest / ABLE_RATIO) else []

    def refusal(self, text: str, item: str, top: int) -> tuple[str, Message]:
        """Say that a cell is no score, and advise. A mark comes last, as it throws answers away."""
        cause = f"is not a score from {self.lowest} to {self.lowest + top} on {item}"
        if cells.is_fraction(text):
            return cause, ("; if the row is no person, give its id to ", IGNORE)
        if code_of(text) == NOT_FOUND:
            return cause, ("; if a lookup failed, mend it; if not, ", self.as_mark(text))
        could_shift = code_of(text) == top + 1 and not self.knows_lowest
        return cause, (
            ("; if scores start at 1, set ", FROM_ONE) if could_shift else "",
            "; if it is an answer, replace it with its score, or give the bank that category; ",
            ("if not, ", self.as_mark(text)),
        )

    def as_mark(self, text: str) -> Message:
        """Advise how to declare a cell a mark, beside those that already are."""
        missing, wrong = (self.settings.also(f"{k}_marks", text[:40]) for k in ("missing", "wrong"))
        return ("say what it marks: ", missing, " for no answer, or ", wrong, " for a wrong one")


def cell_faults(
    table: TextTable,
    answers: Iterable[ItemAnswers],
    fault: Callable[[str, str], tuple[str, Message] | None],
) -> list[Message]:
    """List the cells for which `fault(text, item)` gives a cause and a remedy.

    A wrong code tends to fill a file, so there is one line for each remedy, the commonest first.
    """
    firsts, counts = dict[Message, str](), Counter[Message]()
    for item, heading, (codes, texts), rows in answers:
        found = [(code, why) for code, text in enumerate(texts) if (why := fault(text, item))]
        times = np.bincount(codes).tolist() if found else []
        for code, (cause, remedy) in found:
            remedy = "; mend the formula that failed" if cells.is_error(texts[code]) else remedy
            if remedy not in firsts and len(firsts) < MAX_FAULTS_SHOWN:
                place = table.place(table.numbers[rows[(codes == code).argmax()]], heading)
                firsts[remedy] = f"{place}: {texts[code]!r:.40} {cause}"
            if remedy in firsts:
                counts[remedy] += times[code]
    return [
        (firsts[remedy], f" (and {n - 1:,} more like it)" * (n > 1), remedy)
        for remedy, n in counts.most_common()
    ]


class Reading:
    """One reading of a table of answers.

    `tops` has the top score of each item of a bank, or `ANY_TOP` for each of an answer key. If it
    is empty, the table lists its own items. `group` names a column that divides the examinees.
    """

    def __init__(self, tops: Mapping[str, int], scorer: Scorer, group: str | None = None) -> None:
        self.scorer, self.settings, self.group = scorer, scorer.settings, group
        self.has_bank = max(tops.values(), default=ANY_TOP) < ANY_TOP
        self.listing = "the bank" if self.has_bank else "the answer key" if tops else "the table"
        self.description = "a table in memory"  # or what kind of file it is
        self.notes, self.faults = list[str](), list[Message]()
        self.ignored = {cells.normalised(name).lower() for name in self.settings.ignore or ()}
        self.people = {cells.normalised(name).lower() for name in self.settings.people or ()}
        self.list_items(tops)

    def list_items(self, tops: Mapping[str, int]) -> None:
        self.tops, self._spellings = tops, _spellings_of(tops)
        self._highest = max(tops.values(), default=ANY_TOP)

    def places(self, items: Iterable[str | None]) -> Indexes:
        """Give each item's place among those that are listed, or −1 for None."""
        index: dict[str | None, int] = {item: at for at, item in enumerate(self.tops)}
        return np.array([index.get(item, -1) for item in items], np.int32)

    def item(self, name: str) -> str | None:
        """Find the item that a name stands for, in any letter case or as R respells it."""
        return name if name in self.tops else self._spellings.get(loosely(name))

    def ignores(self, name: str) -> bool:
        return name.lower() in self.ignored

    def headings(self, table: TextTable) -> list[str]:
        """Give a table's headings, with a blank for each that is ignored."""
        return ["" if self.ignores(name) else name for name in table.names]

    def to_ignore(self, *names: str) -> Message:
        """Advise how to leave columns, items or rows out."""
        ignore = self.settings.also("ignore", *names)
        return (f"to leave {'them' if len(names) > 1 else 'it'} out, set ", ignore)

    def ask(self, *question: Message) -> None:
        """Note a fault, to be told with all the others."""
        self.faults.append(question)

    def ask_about_unknown(self, place: str, names: Sequence[str], absent: Sequence[str]) -> None:
        """Note the fault of answers under names that are no item's, if there are any."""
        if not names:
            return
        more = f" (nor are {some_of(names[1:], 5)})" if len(names) > 1 else ""
        hint = f"{suggest(names[0], absent)}. Or, " if absent else ""
        if not self.has_bank:
            hint += "if it is an item, list it in a key, blank if it is scored already; if not, "
        fault = f"{place} {names[0]!r:.60} holds scores, but is no item of {self.listing}{more}; "
        self.ask(fault, hint.replace("?.", "?"), self.to_ignore(*names[:MOST_ADVISED]))

    def ask_about_person(self, source: str, name: str, doubt: str = _UNSHOWN) -> None:
        """Note the fault of answers under a name that may be no person's."""
        person = "; if it is a person, set ", self.settings.also("people", name)
        who = repr(name) if name else "the last row, which has no id,"
        self.ask(f"{source}: {who} {doubt}; ", self.to_ignore(name), person)

    def account(self, examinees: int, missing: int, unused: Iterable[str]) -> tuple[str, ...]:
        """Give all the notes on what was read and how."""
        if missing and self.has_bank:
            self.notes.append(f"Missing answers, which are neither right nor wrong: {missing:,}.")
        if names := list(filter(None, unused)):
            self.notes.append(f"Not used: {some_of(names)}.")
        what = Confirmation(f"The file is {self.description}, with {examinees:,} examinees.")
        return what, *self.notes

    def holds_scores(self, column: Coded) -> bool:
        """Tell whether most of the answers in a column could be scores."""
        counts = dict(zip(column.texts, np.bincount(column.codes).tolist(), strict=False))
        given = {text: n for text, n in counts.items() if self.scorer.is_answer(text)}
        scores = sum(n for text, n in given.items() if self.scorer.score(text) <= self._highest)
        return scores > 0.8 * sum(given.values())


def loosely(name: str) -> str:
    """Give one spelling to a name and to R's form of it: `7` and X7, or `M-1` and M.1."""
    return re.sub(r"^x(?=\d)", "", re.sub(r"\W", ".", name.lower()))


def _spellings_of(ids: Iterable[str]) -> dict[str, str | None]:
    """Give the id that each loose spelling stands for, or None if several ids share it."""
    spellings: dict[str, str | None] = {}
    for item in ids:
        key = loosely(cells.normalised(item))
        spellings[key] = None if key in spellings else item
    return spellings


def respelt(ids: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """Spell each id as `known` does, if it is there in another letter case or as R respells it."""
    exact, others = set(known), _spellings_of(set(known) - set(ids))
    spelt = tuple(item if item in exact else others.get(loosely(item)) or item for item in ids)
    return spelt if len(set(spelt)) == len(spelt) else tuple(ids)
