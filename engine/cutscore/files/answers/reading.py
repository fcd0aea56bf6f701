"""What every part of reading one table of answers shares: the items, the settings, the findings."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cutscore.files.answers.scores import NO_SCORE, Scorer
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.arrays import Indexes
from cutscore_schemas.cells import normalised
from cutscore_schemas.errors import Message, Setting, some_of
from cutscore_schemas.validation import suggest

ANY_TOP = NO_SCORE - 1  # the top score of an item that is in no bank yet
MOST_ADVISED = 30  # names in one setting


class Reading:
    """One reading of a table of answers.

    `tops` has the top score of each item of a bank, or `ANY_TOP` for each of an answer key. If it
    is empty, the table lists its own items. `group` names a column that divides the examinees.
    """

    def __init__(self, tops: Mapping[str, int], scorer: Scorer, group: str | None = None) -> None:
        self.scorer, self.settings, self.group = scorer, scorer.settings, group
        self.has_bank = max(tops.values(), default=ANY_TOP) < ANY_TOP
        self.listing = "the bank" if self.has_bank else "the answer key" if tops else "the table"
        self.notes, self.faults = list[str](), list[Message]()
        self.ignored = {normalised(name).lower() for name in self.settings.ignore or ()}
        self.people = {normalised(name).lower() for name in self.settings.people or ()}
        self.list_items(tops)

    def list_items(self, tops: Mapping[str, int]) -> None:
        self.tops, self._spellings = tops, spellings_of(tops)
        self._highest = max(tops.values(), default=ANY_TOP)

    def places(self, items: Iterable[str | None]) -> Indexes:
        """Give each item's place among those that are listed, or −1 for None."""
        index: dict[str | None, int] = {item: at for at, item in enumerate(self.tops)}
        return np.array([index.get(item, -1) for item in items], np.int32)

    def item(self, name: str) -> str | None:
        """Find the item that a name stands for, in any letter case or as R respells it."""
        return name if name in self.tops else self._spellings.get(loosely(name))

    def headings(self, table: TextTable) -> list[str]:
        """Give a table's headings, with a blank for each that is ignored."""
        return ["" if name.lower() in self.ignored else name for name in table.names]

    def to_ignore(self, *names: str) -> Message:
        """Advise how to leave columns, items or rows out, beside those that already are."""
        ignore = Setting("ignore", (*(self.settings.ignore or ()), *names))
        return (f"to leave {'them' if len(names) > 1 else 'it'} out, set ", ignore)

    def ask_about_unknown(self, place: str, names: Sequence[str], absent: Sequence[str]) -> None:
        """Note the fault of answers under names that are no item's, if there are any."""
        if not names:
            return
        more = f" (nor are {some_of(names[1:], 5)})" if len(names) > 1 else ""
        hint = f"{suggest(names[0], absent)}. Or, " if absent else ""
        if not self.has_bank:
            hint += "if it is an item, list it in a key, blank if it is scored already; if not, "
        fault = f"{place} {names[0]!r:.60} holds scores, but is no item of {self.listing}{more}; "
        self.faults.append((fault, hint.replace("?.", "?"), self.to_ignore(*names[:MOST_ADVISED])))

    def ask_about_person(self, doubt: str, name: str) -> None:
        """Note the fault of answers under a name that may be no person's."""
        person = Setting("people", (*(self.settings.people or ()), name))
        self.faults.append((doubt, "; ", self.to_ignore(name), "; if it is a person, set ", person))

    def holds_scores(self, column: Coded) -> bool:
        """Tell whether most of the answers in a column could be scores."""
        counts = dict(zip(column.texts, np.bincount(column.codes).tolist(), strict=False))
        given = {text: n for text, n in counts.items() if self.scorer.is_answer(text)}
        scores = sum(n for text, n in given.items() if self.scorer.score(text) <= self._highest)
        return scores > 0.8 * sum(given.values())


def loosely(name: str) -> str:
    """Give one spelling to a name and to R's form of it: `7` and X7, or `M-1` and M.1."""
    return re.sub(r"^x(?=\d)", "", re.sub(r"\W", ".", name.lower()))


def spellings_of(ids: Iterable[str]) -> dict[str, str | None]:
    """Give the id that each loose spelling stands for, or None if several ids share it."""
    spellings: dict[str, str | None] = {}
    for item in ids:
        key = loosely(normalised(item))
        spellings[key] = None if key in spellings else item
    return spellings
