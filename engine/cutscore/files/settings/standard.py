"""Read what a board set its standard on: a form's items, answers to it, or Angoff ratings."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutscore.files.answers.forms import Key, read_forms, settle_blanks
from cutscore.files.answers.reader import PARQUET_SUFFIXES
from cutscore.files.answers.reading import Reading, Scorer, items_heading
from cutscore.files.sheets import find_sheet
from cutscore.files.table import Coded, TextTable, names_statistic, read_table, summary_rows
from cutscore_schemas.arrays import Scores
from cutscore_schemas.cells import is_error, is_missing, parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.stopping import MAX_TEST_LENGTH
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse, some_of
from cutscore_schemas.study.responses import MISSING, AnswerSettings

MOST_BLANK = 0.45  # of an item's answers; with more, people sat different forms
MOST_OUTSIDE = 0.1  # of a form's items, that the bank may lack
FEWEST_PERCENT = 10  # a judge's ratings that never exceed this could be marks out of ten
FAR_BELOW = 0.5  # of the panel's ratings: such a column may number the pages, or give a spread

_FIGURE = re.compile(
    r"(?i)\b(mean|average|avg|total|sd|se|median|range|spread|page)\b|^(no|nr|#)\.?$"
)
_JUDGE = re.compile("(?i)max|min|[a-z]")  # though it could name a statistic
_ROUND = re.compile(r"(?i)(?<![a-z])round[ _]?(\d)")

NO_ANSWERS: Scores = np.empty((0, 0), np.int8)


class OldForm(NamedTuple):
    """A fixed form, with the answers to it if there are any."""

    bank: Bank  # of those of its items that have parameters
    answers: Scores = NO_ANSWERS  # [person, item of `bank`]
    others: Scores = NO_ANSWERS  # [item that has no parameters, person]
    notes: tuple[str, ...] = ()


def form_of(bank: Bank, items: Sequence[str]) -> OldForm:
    """Make a form of some of a bank's items."""
    if len(items) > MAX_TEST_LENGTH:
        raise CutscoreError(f"a form has at most {MAX_TEST_LENGTH:,} items, not {len(items):,}")
    # Enemies may name items that are not on the form, and no attribute bears on a total score.
    return OldForm(replace(bank.only(items), attributes={}))


def whole_bank(bank: Bank) -> OldForm:
    """Take a bank as the form, unless calibration's counts of answers show that it is several."""
    counts = [parse_number(cell) or 0 for cell in bank.attributes.get("answers", ["0"])]
    if min(counts) < (1 - MOST_BLANK) * max(counts):
        raise CutscoreError(
            "the bank's column answers shows that it holds several forms; name the one that the "
            "pass mark is on, with --form"
        )
    return form_of(bank, bank.ids)


def read_old_form(
    path: Path, bank: Bank, settings: AnswerSettings, key: Key | None, group: str = ""
) -> OldForm:
    """Read a list of ids or, if the file is none, answers that `key` marks.

    `group` picks those who sat the form from a file of several, as in "form=June".
    """
    if group or (items := _listed(path, bank)) is None:
        return _answered(path, bank, settings, key, group)
    refuse([f"{path}: lists {item} {n} times" for item, n in Counter(items).items() if n > 1])
    if unknown := [item for item in items if item not in bank.index]:
        raise CutscoreError(
            f"{path}: the bank has no {some_of(unknown)}. Head a list item, or not at all. If "
            "calibration left such items out, give the answers to the form in place of this list"
        )
    return form_of(bank, items)


def _listed(path: Path, bank: Bank) -> list[str] | None:
    """Return the ids in a file that is one column or one row of them, under any heading."""
    is_table = path.suffix.lower() in PARQUET_SUFFIXES
    sheet = None if is_table else find_sheet(path, lambda row: len(bank.index.keys() & set(row)))
    if sheet is None or not sheet.weight:
        return None
    rows = [list(filter(None, row)) for _, row in islice(sheet.lines(), 2 * MAX_TEST_LENGTH)]
    if len(rows) > 1 and max(map(len, rows)) > 1:
        return None
    ids = [cell for row in [*(row for _, row in sheet.above), *rows] for cell in row if cell]
    return ids if (heading := items_heading(ids)) is None else ids[heading + 1 :]


def _is_like(name: str, bank: Bank) -> bool:
    """Tell whether a name differs from one of the bank's ids only in its digits."""
    pattern = re.compile(re.sub(r"\d+", r"\\d+", re.escape(name)))
    return any(map(pattern.fullmatch, bank.ids))


def _answered(
    path: Path, bank: Bank, settings: AnswerSettings, key: Key | None, group: str
) -> OldForm:
    column, _, value = group.partition("=")
    try:
        sheets = read_forms([path], settings, key, column or None)
    except CutscoreError as error:
        as_list = "\nIf it lists the form's items, leave only the column of their ids"
        raise CutscoreError(error.message, as_list) from None
    tables = [table for table in sheets.forms if not value or table.name == value]
    if len(tables) != 1:
        names = [table.name for table in sheets.forms]
        raise CutscoreError(
            f"{path}: {column} has {some_of(names)}. Name the one that the standard is on, as in ",
            Setting("group", f"{column}={names[0]}"),
        )
    (table,), notes = tables, list(sheets.notes)
    settle_blanks(table, sheets.items, settings, group)
    ids, scores = np.array(sheets.items, object)[table.items], table.scores
    if (shares := (scores == MISSING).mean(axis=1)).max() > MOST_BLANK:
        raise CutscoreError(
            f"{path}: {ids[shares.argmax()]} was not presented to {shares.max():.0%} of people. ",
            ("Give only those who sat the one form, or name them with ", Setting("group", ...)),
        )
    if blanks := int((table.codes < 0).sum()):
        notes.append(f"Missing answers, which score 0 as on a fixed form: {blanks:,}.")
    is_known, scores = np.array([item in bank.index for item in ids]), scores.clip(0)
    if outside := ids[~is_known].tolist():
        if strange := [item for item in outside if not (key or _is_like(item, bank))]:
            raise CutscoreError(
                f"{path}: the bank has no {some_of(strange)}. To leave that out of the total "
                "score, and of the pass mark that you give, set ",
                Setting("ignore", tuple(strange[:12])),
            )
        if len(outside) > MOST_OUTSIDE * len(ids):
            raise CutscoreError(
                f"{path}: the bank lacks {len(outside)} of its {len(ids)} items, too many to carry "
                f"a standard over: {some_of(outside)}. Calibrate them, or give another form"
            )
        notes.append(
            f"Not in the bank: {some_of(outside)}. They count towards a pass mark as they did for "
            "the people nearest to it."
        )
        totals = scores[is_known].sum(axis=0)
        falls = scores[~is_known] @ (totals - totals.mean()) < 0
        if miskeyed := ids[~is_known][falls].tolist():
            notes.append(
                f"Warning: abler candidates do worse on {some_of(miskeyed)}, so check the key. As "
                "marked, each can make a pass mark up to a point harder to reach than the board "
                "meant. To mend that, correct the key, calibrate again, and run this again."
            )
    form = form_of(bank, ids[is_known].tolist()).bank
    for at in np.flatnonzero(scores[is_known].max(axis=1) > form.top_scores):
        raise CutscoreError(
            f"{path}: {form.ids[at]} has a score of {scores[is_known][at].max()}, but the bank "
            f"scores it up to {form.top_scores[at]}"
        )
    return OldForm(form, scores[is_known].T, scores[~is_known], tuple(notes))


def read_ratings(path: Path, bank: Bank, settings: AnswerSettings) -> tuple[dict[str, float], str]:
    """Return each item's mean Angoff rating, in points, and a note of how the table was read.

    A rating is what a borderline candidate would earn: a proportion, a percentage or points.
    """
    reading = Reading(dict.fromkeys(bank.ids, 1), Scorer(settings, 0))
    table, items = _ratings_table(path, reading)
    judges, cells = table.names, np.array([column.cells() for column in table.columns])
    values = np.array([list(map(_rating, row)) for row in cells], float)  # [judge, item]
    tops, has_sign = bank.top_scores[[bank.index[i] for i in items]], np.char.endswith(cells, "%")
    is_rated = ~np.array([column.test(is_missing) for column in table.columns])
    faults, are_percent = list[Message](), has_sign | (values > tops)
    if unrated := np.array(items)[~is_rated.any(axis=0)].tolist():
        raise CutscoreError(f"{path}: nobody has rated {some_of(unrated)}; rate or remove that")
    if are_percent[is_rated].mean() < 0.5:
        unit, points, is_odd = "points" if tops.max() > 1 else "proportions", values, are_percent
        if not (values > 1).any() and tops.max() > 1:
            cause = f"ratings of {items[tops.argmax()]}, which has partial credit, could be points"
            faults.append(f"{path}: {cause} or shares of its top score; give all as percentages")
    else:
        unit, points = "percentages", values / 100 * tops
        is_odd = (values > 100) | (~are_percent & (values % 1 > 0))
        for judge in np.array(judges)[~(has_sign | (values > FEWEST_PERCENT)).any(axis=1)]:
            low = f"{path}: no rating by {judge} is above 10. Write percentages with %; or, if "
            faults.append((low, "that is no judge, ", reading.to_ignore(str(judge))))
    for at, row in np.argwhere(is_rated & (is_odd | ~(values >= 0))):
        place = table.place(table.numbers[row], judges[at])
        faults.append(f"{place}: the ratings are {unit}, but {cells[at, row]:.40} is not")
    means = np.nansum(points, axis=1) / is_rated.sum(axis=1).clip(1)
    for name, mean in zip(judges, means, strict=True) if len(judges) > 1 else ():
        is_figure = _FIGURE.search(name) or (names_statistic(name) and not _JUDGE.fullmatch(name))
        is_apart = not faults and mean < FAR_BELOW * np.median(means)
        if (is_figure or is_apart) and name.lower() not in reading.people:
            reading.ask_about_person(str(path), name, "looks like no judge")
    refuse(reading.faults + faults)
    notes = [f"{path.name}: the ratings are {unit}, from {some_of(judges)}.", *reading.notes]
    if blanks := int((~is_rated).sum()):
        notes.append(f"Blank ratings, which the means leave out: {blanks:,}.")
    return dict(zip(items, np.nanmean(points, axis=0).tolist(), strict=True)), " ".join(notes)


def _ratings_table(path: Path, reading: Reading) -> tuple[TextTable, list[str]]:
    """Read a column for each judge, and give the rows' items. Summaries of either are left out."""
    needed = "a column item that lists each once, and one for each judge"
    table = read_table(path, lambda row: len(row) > 1 and items_heading(row) is not None, needed)
    key = items_heading(table.names) or 0
    table = table.only(~table.columns[key].test(reading.ignores)).compact()
    ids, names = [reading.item(cell) or cell for cell in table.column(key)], table.names
    judges = [
        at
        for at, (name, (_, texts)) in enumerate(zip(names, table.columns, strict=True))
        if at != key and not reading.ignores(name)
        if any(_rating(text) is not None or is_error(text) for text in texts)
    ]
    if not judges or reading.tops.keys().isdisjoint(ids):
        raise CutscoreError(f"{path}: no judge rates an item such as {some_of([*reading.tops], 3)}")
    table, others = table.select(judges), {n: i for n, i in enumerate(ids) if i not in reading.tops}
    grid = np.char.rstrip([column.cells() for column in table.columns], "% ")
    rows = summary_rows(others, list(map(Coded.of, grid.tolist())))
    figures = {at: name for at, name in enumerate(table.names) if names_statistic(name)}
    columns = summary_rows(figures, list(map(Coded.of, np.delete(grid.T, [*others], 0).tolist())))
    if gone := [*map(others.pop, rows), *map(figures.pop, columns)]:
        reading.notes.append(f"Left out, as summaries: {some_of(gone)}.")
    if unknown := [*others.values()]:
        named = some_of([name or "item with a blank id" for name in unknown])
        reading.ask(f"{path}: the bank has no {named}; ", reading.to_ignore(*unknown))
    table = table.only(Coded.of(ids).test(reading.tops.__contains__))
    table = table.select([at for at in range(len(judges)) if at not in columns])
    rounds = {name: int(found[1]) for name in table.names if (found := _ROUND.search(name))}
    if earlier := [name for name in rounds if rounds[name] < max(rounds.values())]:
        raise CutscoreError(f"{path}: keep only the final round; ", reading.to_ignore(*earlier))
    items = [item for item in ids if item in reading.tops]
    if len({*table.names}) < len(table.names) or len({*items}) < len(items):
        raise CutscoreError(f"{path}: keep only the final round, with {needed}")
    return table, items


def _rating(text: str) -> float | None:
    return parse_number(text.removesuffix("%"))
