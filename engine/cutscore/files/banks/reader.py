"""The one path from any table to a checked bank, or to one message with all that is in the way."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutscore.blueprints import cell_checks, conditions
from cutscore.files.banks import attributes, doubts
from cutscore.files.banks.columns import Columns, is_normal_metric, plain_name
from cutscore.files.banks.formats import QUESTIONS, read_bank_table, table_of_items
from cutscore.files.banks.items import PLAIN_TABLE, RowReader, assemble_bank, draw_bank
from cutscore.files.banks.layouts import Layout, choose_layout, supposed_difficulty
from cutscore.files.banks.writer import is_clean_form
from cutscore.files.disk import locate
from cutscore.files.table import names_statistic, summary_rows
from cutscore_schemas import cells
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import MAX_BANK_ITEMS, BankSource
from cutscore_schemas.errors import (
    Confirmation,
    CutscoreError,
    Message,
    Setting,
    gathered,
    refuse,
    some_of,
)

_NO_D = (
    ("D is required, since a guess would change every decision. Set ", Setting("bank.D", 1)),
    (" for the logistic metric, or ", Setting("bank.D", 1.702), " for the normal"),
)
_KEEP_UNNAMED = ", or pass over it with ", Setting("keep", ("",))
_WRONG_SIZE = f"{{}}: has {{:,}} items; a bank has 1 to {MAX_BANK_ITEMS:,}"
_ABOUT_QUESTIONS = re.compile("stem|key|answer|correct.*|question(text)?")  # plain names


class Reading(NamedTuple):
    """A bank, and notes on what was read and how."""

    bank: Bank
    notes: tuple[str, ...]


def load_bank(source: BankSource, folder: Path | None) -> Bank:
    """Read a bank whose files are found from `folder`. With none, as over HTTP, it names none."""
    return read_bank(source, folder).bank


def read_bank(source: BankSource, folder: Path | None, used: Collection[str] = ()) -> Reading:
    """Read a bank as `load_bank` does, with notes. `used` are the columns that rules name."""
    if source.recipe:
        if source.D is None:
            raise CutscoreError("bank: ", _NO_D)
        return Reading(draw_bank(source.recipe, float(source.D)), ())
    paths = {k: locate(folder, f"bank.{k}", name, "bank.items") for k, name in source.files.items()}
    if "file" in paths:
        table, form, notes = read_bank_table(paths["file"], source, paths.get("sfile"))
    else:
        table, form, notes = table_of_items(source.items or ()), None, []
    if form != "winsteps" and (source.sfile or source.uscale or source.umean is not None):
        raise CutscoreError(f"{table.source}: sfile, uscale and umean are for an IFILE")
    if not (table.names and len(table.numbers)):
        raise CutscoreError(_WRONG_SIZE.format(table.source, 0))
    layout = choose_layout(Columns(table, source), source.layout or form)
    seen, asked = Columns(layout.tidy(table), source, layout.own), list[Message]()
    if layout.key == "table" and not seen.has_difficulty:
        seen = supposed_difficulty(seen, asked)
    more = paths.get("attributes", source.attributes)
    reader = _Reader(seen, layout, attributes.AttributeFile(more) if more else None, notes)
    return Reading(reader.read(set(map(plain_name, used)), asked), tuple(notes))


class _Reader:
    """The rows of a table that are items, and the steps from them to a bank."""

    def __init__(
        self, seen: Columns, layout: Layout, more: attributes.AttributeFile | None, notes: list[str]
    ) -> None:
        self.source, self.place = seen.source, seen.table.source
        self.layout, self.more, self.notes = layout, more, notes
        read_as = f"Read as {layout.title}: {layout.meaning}."
        notes += Confirmation(read_as) if layout.key == "table" else read_as, *seen.describe()
        # What cutscore itself wrote was accepted once, and so is not doubted again.
        self.is_clean = is_clean_form(seen.table)
        self.is_own = self.is_clean or bool(self.source.layout and self.source.items)
        self.mark = "" if self.is_own else cells.decimal_mark_of(map(seen.cells, seen.parameters))
        ids = seen.cells("id") or [str(n + 1) for n in range(len(seen.table.numbers))]
        rows = self._chosen_rows(seen, ids)
        self.seen, self.ids = seen.only(rows), [ids[row] for row in rows]
        self.left_out = set(ids) - set(self.ids)
        if not 0 < (size := len(set(self.ids))) <= MAX_BANK_ITEMS:
            raise CutscoreError(_WRONG_SIZE.format(self.place, size))

    def read(self, used: set[str], asked: list[Message]) -> Bank:
        """Give the bank, or refuse it with the questions first and then the cells at fault."""
        seen, layout, source, ids = self.seen, self.layout, self.source, self.ids
        unknown = {name: seen.table.column(at) for name, at in seen.unknown.items()}
        asked += *layout.conflicts(seen), *seen.rivals(), *layout.check(seen.table, source)
        asked += doubts.about_parameters(seen, layout, unknown, used)
        asked += doubts.about_ids(seen, ids, unknown)
        faults, others, D = list[Message](), attributes.Attributes(), 1.0
        with gathered(asked):
            D = self._scaling()
        with gathered(faults):
            others = self._attributes()
        if not self.is_own:
            asked += (
                *doubts.about_summaries(seen, ids),
                *doubts.about_enemies(seen, ids, others, used),
            )
            asked += doubts.about_classical_statistics(seen) if layout.key == "table" else ()

        has_lists = any(isinstance(item.get("b"), list | tuple) for item in source.items or ())
        counts_steps = self.is_clean or has_lists or layout.key in ("winsteps", "parscale")
        padding = "none" if counts_steps and source.padding is None else source.padding
        rows = RowReader(seen, source.model or layout.model, layout.steps or source.steps, padding)
        is_readable = layout.key != "table" or seen.has_difficulty
        items, bad_rows = rows.items(ids, layout.read, D) if is_readable else ({}, [])
        is_text = (bad_rows or not items) and any(map(_ABOUT_QUESTIONS.fullmatch, seen.names))
        if is_text and not any(attributes.decimals_of("", c.texts) for c in seen.table.columns):
            raise CutscoreError(f"{self.place}: ", QUESTIONS)
        asked += doubts.about_top_scores(seen, items)
        asked += doubts.about_padding(seen, ids, items, self.notes) if padding is None else ()
        refuse([*((f"{self.place}: ", question) for question in asked), *bad_rows, *faults])

        if repeats := len(ids) - len(set(ids)):
            self.notes.append(f"Rows that repeat an item, with equal parameters: {repeats:,}.")
        self.notes += [Confirmation(f"Attributes: {some_of(list(others))}.")] if others else []
        return replace(
            assemble_bank({ids[row]: item for row, item in items.items()}, D),
            attributes=attributes.without_enemies(attributes.by_item(others, ids), self.left_out),
            decimal=source.decimal,
            has_decimal_commas=self.mark == ",",
            lacks=tuple(role for role in "ac" if not seen.roles.keys() & {role, "par1"}),
            id_column="" if seen.name("id").lower() == "id" else seen.name("id"),
        )

    def _chosen_rows(self, seen: Columns, ids: list[str]) -> list[int]:
        labels, where = seen.cells("id") or seen.table.column(0), self.source.where
        parameters = [seen.table.columns[seen.roles[role]] for role in seen.parameters]
        last = takewhile(lambda row: names_statistic(labels[row]), reversed(range(len(ids))))
        kept = self.source.keep or ()
        gone = summary_rows({r: labels[r] for r in last if labels[r] not in kept}, parameters)
        gone = gone if len(ids) - 1 in gone else []  # among items, one may be their median
        rows = [row for row in range(len(ids)) if row not in gone]
        if summaries := [labels[row] for row in gone]:
            self.notes.append(f"Left out, as summaries of the other rows: {some_of(summaries)}.")
        if where is not None:
            rows = [
                rows[at] for at in self._matching(seen.only(rows), [ids[r] for r in rows], where)
            ]
            self.notes.append(f"{len(rows):,} of {len(ids):,} rows meet the condition.")
        if self.source.skip_uncalibrated:
            blank = {row: ids[row] for row in rows if seen.is_uncalibrated(seen.table.row(row))}
            rows = [row for row in rows if row not in blank]
            names = some_of(list(blank.values())) or "none"
            self.notes.append(f"Left out, having no parameters: {names}.")
        return rows

    def _matching(self, seen: Columns, ids: list[str], where: str) -> list[int]:
        """Find the rows that meet a condition on their columns, their id or more attributes."""
        table, decimal = seen.table, self.source.decimal
        columns = {"id": tuple(ids), **(self.more.columns(ids) if self.more else {})}
        columns |= {n: cells.with_decimal_mark(v, decimal) for n, v in columns.items() if n != "id"}
        for at, name in enumerate(map(str.lower, table.names)):
            if name and name != "id":
                columns[name] = cells.with_decimal_mark(table.column(at), decimal, self.mark)
        place = f"{self.place}: in the condition {where!r:.200}: "
        try:
            condition = conditions.parse_condition(cells.normalised(where))
            columns |= cell_checks.for_rules(
                columns, [("", condition.comparisons)], self.mark == ","
            )
            is_met = condition.matches(read := conditions.Columns(columns))
        except CutscoreError as error:
            raise CutscoreError(place, error.message) from None
        if not is_met.any():
            raise CutscoreError(f"{self.place}: no row meets the condition {where!r:.200}")
        for doubt in condition.unmatched(read):
            logging.getLogger("cutscore").warning("%s%s.", place, doubt)
        return list(map(int, np.flatnonzero(is_met)))

    def _attributes(self) -> attributes.Attributes:
        """Keep the columns that are no parameter, and add those of the second table."""
        table, source = self.seen.table, self.source
        unused = {*self.layout.unused, *{""} & {*(source.keep or ())}}
        passed = {at for at, name in enumerate(table.names) if name.lower() in unused}
        passed |= {at for role, at in self.seen.roles.items() if role != "D"}
        own = attributes.attributes_of(table, passed, _KEEP_UNNAMED)
        read = self.more.added_to(own, self.ids) if self.more else own
        read = attributes.with_roles(read, self.ids, source, self.place)
        for name in read.keys() - {"enemies"}:  # in which 3,101 is two items
            shown = self.mark if read[name] in own.values() else ""
            read[name] = cells.with_decimal_mark(read[name], source.decimal, shown)
        return read

    def _scaling(self) -> float:
        """Give D, and note whose word it is."""
        seen, given, fixed, title = self.seen, self.source.D, self.layout.D, self.layout.title
        why, cause = f"{title} fixes it", f"this is {title}'s layout, which fixes"
        otherwise: Message = ("if another program wrote the file, set ", PLAIN_TABLE)
        stated = (text for text in set(seen.cells("D")) if not cells.is_missing(text))
        if values := {cells.parse_number(text) or 0 for text in stated}:
            name, fixed = seen.name("D"), min(values)
            why, cause = f"the column {name} states it", f"the column {name} states"
            otherwise = ("if that column is something else, set ", seen.keeping(name))
            if len(values) > 1 or fixed <= 0:
                cause = f"a bank has one D above 0, but the column {name} has others. Multiply "
                raise CutscoreError(cause, "each a by its D, and set every D to 1; or, ", otherwise)
        if given and fixed and given != fixed and not all(map(is_normal_metric, (given, fixed))):
            cause += f" D = {fixed:g}, but D is {given:g}. Leave D out or, "
            raise CutscoreError(cause, otherwise)
        if not (D := given or fixed):
            raise CutscoreError(_NO_D)
        self.notes.append(Confirmation(f"D = {D:g}, as {why if fixed == D else 'given'}."))
        return float(D)
