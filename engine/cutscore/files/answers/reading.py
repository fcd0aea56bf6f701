"""What every part of reading one table of answers shares: the items, the settings, the findings."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress

import numpy as np

from cutscore.files.answers.scores import NO_SCORE, Scorer, looked_up
from cutscore.files.blocks import Blocks
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.arrays import Indexes
from cutscore_schemas.cells import normalised
from cutscore_schemas.errors import CutscoreError, Message, Setting, some_of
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


def column_named(table: TextTable, name: str, among: Iterable[int] | None = None) -> int:
    """Find the column that a setting names, in any letter case."""
    among = range(len(table.names)) if among is None else among
    names = {table.names[at]: at for at in among if table.names[at]}
    for heading, at in names.items():
        if heading.lower() == normalised(name).lower():
            return at
    hint = suggest(name, list(names)) if names else "it has only answers"
    if table.is_turned:
        hint = "its items are in rows, so the headings name the examinees. Leave that setting out"
    raise CutscoreError(f"{table.source}: no column {name!r} describes the examinees; {hint}")


def whole(head: TextTable, blocks: Blocks, kept: Sequence[int] | None = None) -> TextTable:
    """Join a table's blocks, or some of their columns. Answers take a byte for each cell."""
    kept = range(len(head.names)) if kept is None else kept
    numbers, parts = [], [list[Coded]() for _ in kept]
    for block in blocks:
        numbers.append(block.numbers.astype(np.uint32))
        for own, (codes, texts) in zip(parts, (block.columns[at] for at in kept), strict=True):
            if "" in texts and not (codes == texts.index("")).any():  # left by an empty row
                codes, texts = compact(Coded(codes, texts))
            own.append(Coded(codes.astype(np.min_scalar_type(len(texts))), texts))
    if not sum(map(len, numbers)):
        raise CutscoreError(f"{head.source}: holds no answers")
    names, columns = [head.names[at] for at in kept], [joined_columns(parts.pop()) for _ in kept]
    return replace(head, names=names, numbers=np.concatenate(numbers), columns=columns[::-1])


def joined_columns(parts: Sequence[Coded]) -> Coded:
    """Put columns end to end, with each text once."""
    texts = list(chain.from_iterable(part.texts for part in parts))
    kind = np.min_scalar_type(distinct := len(set(texts)))
    if distinct == len(texts):  # as of ids, which need no looking up
        starts = accumulate((len(part.texts) for part in parts), initial=0)
        codes = [part.codes.astype(kind) + at for part, at in zip(parts, starts, strict=False)]
    else:
        texts = list(dict.fromkeys(texts))
        index = {text: code for code, text in enumerate(texts)}
        codes = [looked_up(np.array([index[t] for t in p.texts], kind), p.codes) for p in parts]
    return Coded(np.concatenate(codes), texts)


def compact(column: Coded) -> Coded:
    """Drop the texts that no row has."""
    is_used = np.bincount(column.codes, minlength=len(column.texts)) > 0
    if is_used.all():
        return column
    codes = looked_up((is_used.cumsum() - 1).astype(column.codes.dtype), column.codes)
    return Coded(codes, list(compress(column.texts, is_used)))
