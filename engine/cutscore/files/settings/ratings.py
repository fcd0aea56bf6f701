"""Read an Angoff panel's ratings: for each item, what a borderline candidate would earn on it.

The headings tell the layout: `item` with a column for each judge, `judge` with a column for each
item, or `judge`, `item` and `rating`. Ratings are proportions, percentages or points.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from cutscore.files.answers.reading import loosely, spellings_of
from cutscore.files.table import TextTable, names_statistic, read_table
from cutscore_schemas.cells import is_error, is_missing, normalised, parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse, some_of

FEWEST_PERCENT = 10  # a judge's ratings that never exceed this could be marks out of ten

_HEADINGS = "(item|question)?(id)?", "judge|rater|panell?ist|expert", "rating"
_FIGURE = re.compile(r"(?i)\b(mean|average|avg|total|sd|se|median|range)\b|^(no|nr|#)\.?$")
_ROUND = re.compile(r"(?i)(?<![a-z])round[ _]?(\d)")


class Rating(NamedTuple):
    judge: str
    item: str
    text: str
    row: int

    @property
    def number(self) -> float | None:
        return parse_number(self.text.removesuffix("%"))


def read_ratings(
    path: Path, bank: Bank, ignore: Sequence[str] = ()
) -> tuple[dict[str, float], str]:
    """Return each item's mean rating, in points, and a note of how the table was read."""
    table = read_table(path, _weigh, "a column item, or a column judge")
    ignored = {normalised(name).lower() for name in ignore}
    cells = [r for r in _cells(table) if not ignored & {r.judge.lower(), r.item.lower()}]
    spellings = spellings_of(bank.ids)
    cells = [r._replace(item=spellings.get(loosely(r.item)) or r.item) for r in cells]
    rated = [r for r in cells if r.number is not None or is_error(r.text)]
    judges = list(dict.fromkeys(r.judge for r in rated))
    ratings = [r for r in cells if r.judge in judges and not is_missing(r.text)]
    if not any(r.item in bank.index for r in ratings):
        raise CutscoreError(f"{path}: no judge rates an item such as {some_of(bank.ids, 3)}")
    others = [r.item for r in rated if r.item not in bank.index]
    figures = [judge for judge in judges if names_statistic(judge) or _FIGURE.search(judge)]
    if len(judges) > 1 and figures not in (["Max"], ["Min"]):  # alone, that is a judge's name
        others += figures
    faults = list[Message]()
    if others := list(dict.fromkeys(others)):
        asked = f"{path}: neither a judge nor an item of the bank: {some_of(others)}. To leave "
        faults.append((asked, "that out, set ", Setting("ignore", (*ignore, *others))))
    ratings = [r for r in ratings if r.item in bank.index]
    if unrated := sorted({r.item for r in cells} & bank.index.keys() - {r.item for r in ratings}):
        faults.append(f"{path}: nobody has rated {some_of(unrated)}; rate or remove that")
    [((judge, item), times)] = Counter((r.judge, r.item) for r in ratings).most_common(1)
    if times > 1 or len({found[1] for j in judges if (found := _ROUND.search(j))}) > 1:
        held = f"{judge!r} rates {item} {times} times" if times > 1 else "holds several rounds"
        faults.append(f"{path}: {held}; keep only the final round, and give each judge one name")
    refuse(faults + [f"{_place(path, r)} is no number" for r in ratings if r.number is None])
    unit, points = _in_points(path, ratings, bank, ignore)
    of_item = defaultdict[str, list[float]](list)
    for rating, value in zip(ratings, points, strict=True):
        of_item[rating.item].append(value)
    note = f"{path.name}: the ratings are {unit}, from {some_of(judges)}."
    if blanks := len(of_item) * len(judges) - len(ratings):
        note += f" Blank ratings, which the means leave out: {blanks:,}."
    return {item: fmean(values) for item, values in of_item.items()}, note


def _columns(names: list[str]) -> list[int | None]:
    """Find the columns of the items, the judges and the ratings."""
    plain = [(at, re.sub(r"[\W_]", "", name.lower())) for at, name in enumerate(names)]
    return [
        next((at for at, name in plain if name and re.fullmatch(heading, name)), None)
        for heading in _HEADINGS
    ]


def _weigh(names: list[str]) -> int:
    return sum(at is not None for at in _columns(names)[:2]) * (len(names) > 1)


def _cells(table: TextTable) -> Iterable[Rating]:
    """List the cells that may be ratings."""
    item, judge, rating = _columns(table.names)
    if item is not None and judge is not None:
        if rating is None:
            raise CutscoreError(f"{table.source}: beside judge and item, head one column rating")
        return (Rating(row[judge], row[item], row[rating], n) for n, row in table.rows)
    key = item or judge or 0
    others = [at for at in range(len(table.names)) if at != key]
    cells = ((row[key], table.names[at], row[at], n) for n, row in table.rows for at in others)
    return (Rating(*((b, a) if judge is None else (a, b)), text, n) for a, b, text, n in cells)


def _in_points(
    path: Path, ratings: list[Rating], bank: Bank, ignore: Sequence[str]
) -> tuple[str, list[float]]:
    """Tell the unit from the whole table, and convert each rating to points on its item."""

    def no_judge(name: str) -> Message:
        return "; if that is no judge, set ", Setting("ignore", (*ignore, name))

    values = np.array([rating.number for rating in ratings], float)
    tops = bank.top_scores[[bank.index[rating.item] for rating in ratings]]
    has_sign = np.array([rating.text.endswith("%") for rating in ratings])
    are_percent = has_sign | (values > tops)
    if are_percent.mean() < 0.5:
        unit, points = "points" if tops.max() > 1 else "proportions", values
        is_odd, usual, faults = are_percent, "from 0 to its top score", list[Message]()
        if values.max() <= 1 < tops.max():
            faults.append(
                f"{path}: ratings of {ratings[tops.argmax()].item}, which has partial credit, "
                "could be points or shares of its top score; give all as percentages"
            )
    else:
        unit, points = "percentages", values / 100 * tops
        is_odd, usual = (values > 100) | (~are_percent & (values % 1 > 0)), "a percentage"
        high = {ratings[at].judge for at in np.flatnonzero(has_sign | (values > FEWEST_PERCENT))}
        cause = "is above 10. Write percentages with %"
        lows = dict.fromkeys(r.judge for r in ratings if r.judge not in high)
        faults = [(f"{path}: no rating by {judge!r} {cause}", no_judge(judge)) for judge in lows]
    for at in np.flatnonzero(is_odd | (values < 0)):
        fault = f"{_place(path, ratings[at])} is not {usual}, as the others are"
        faults.append((fault, no_judge(ratings[at].judge)))
    refuse(faults)
    return unit, points.tolist()


def _place(path: Path, rating: Rating) -> str:
    return f"{path}, row {rating.row}: {rating.text!r:.40}, by {rating.judge} for {rating.item},"
