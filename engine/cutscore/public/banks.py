"""Load an item bank on its own, to look at or to build designs on."""

from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from cutscore.arguments import FileName, OneOrMany, advice_as_keywords, file_errors, listed
from cutscore.files.banks.reader import read_bank
from cutscore.files.banks.writer import bank_columns
from cutscore.pages import Input
from cutscore.public.results import TabularResult, framed
from cutscore.table import Table
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import validate


class LoadedBank(Bank, TabularResult):
    """A bank with a table of its items, and `notes` on how its source was read."""

    notes: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = (Input("Items", "a table in memory"),)

    @property
    def items(self) -> Table:
        """A row for each item: its id, parameters and attributes."""
        return Table(bank_columns(self))

    def page(self, cutscores: OneOrMany[float] = None) -> str:
        """Return the page of plots that `cutscore bank --plot` writes. A notebook shows it."""
        from cutscore.reports.bank import bank_page  # which a script may never need

        return bank_page(self.inputs, self, self.notes, sorted(map(float, listed(cutscores))))

    def _repr_html_(self) -> str:
        return framed(self.page(), repr(self).partition("\n")[0])

    def _summary(self) -> str:
        return "\n".join([repr(self), *self.notes])

    def _table(self) -> Table:
        return self.items


def load_bank(source: FileName | Any = None, /, **settings: Any) -> LoadedBank:
    """Read and check an item bank, exactly as a design's `[bank]` table would.

    Args:
        source: A file's name; or the items themselves, as a data frame, a dict of columns or a
            list with a dict for each item. Leave it out to give `recipe`.
        **settings: Any key of `[bank]`, such as `D` (1 for the logistic metric, 1.702 for the
            normal), `layout`, `sheet`, `model`, `columns`, `where`, `attributes` or `recipe`.

    Returns:
        A `LoadedBank`, which can be the `bank` in `load_design`'s dict.

    Raises:
        CutscoreError: If it cannot be read. The message names the row and column at fault.
    """
    source = source.columns if isinstance(source, Table) else source
    origin = {"file" if isinstance(source, str | PathLike) else "items": source}
    if source is not None and origin.keys() & settings.keys():
        raise CutscoreError("bank: the source is given twice; give it once, first")
    table = validate(BankSource, origin | settings, "bank")
    with advice_as_keywords(), file_errors():
        reading = read_bank(table, Path())
    bank = LoadedBank(**{field.name: getattr(reading.bank, field.name) for field in fields(Bank)})
    bank.notes = reading.notes
    if table.file:
        bank.inputs = (Input.of_file("Items", Path(table.file)),)
    return bank
