"""A bank's clean form: a plain table that reads back as the same bank, given the same D."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.banks.attributes import decimals_of, names_top_score
from cutscore.files.banks.columns import ATTRIBUTE_SUFFIX, role_of
from cutscore.files.csv_writer import Column, write_columns
from cutscore.files.table import TextTable
from cutscore_schemas.cells import parse_number
from cutscore_schemas.design.bank import Bank

_CLEAN_HEADER = re.compile(r"id,a,b,c,(u,)?|id,model,a,(b,c,(u,)?)?(b\d+,)+")


def model_names(bank: Bank) -> list[str]:
    """Name each item's model, a logistic one by the parameters that it uses."""
    is_logistic = np.array(bank.models) == "logistic"
    shares_slope = len(set(bank.a[is_logistic].tolist())) == 1 and is_logistic.sum() > 1
    logistic = np.select([bank.u < 1, bank.c > 0], ["4PL", "3PL"], "1PL" if shares_slope else "2PL")
    return [str(name) for name in np.where(is_logistic, logistic, bank.models)]


def is_clean_form(table: TextTable) -> bool:
    """Tell a table that a release of `write_bank` wrote, by its columns and its very digits.

    Its numbers were accepted as parameters then, so no later doubt about them is raised.
    """
    header = _CLEAN_HEADER.match(",".join(table.names) + ",")
    if not header or "a" not in table.names:
        return False
    parameters = range(table.names.index("a"), header[0].count(","))
    cells = (cell for at in parameters for cell in table.column(at) if cell)
    return all(cell == repr(parse_number(cell)) for cell in cells)


def write_bank(path: Path, bank: Bank, own: Collection[str] = ()) -> None:
    """Write the clean form, with each attribute under a heading that raises no question.

    Those in `own` keep their names, because the reader is meant to act on them.
    """
    write_columns(path, _headed_columns(bank, own))


def inline_source(bank: Bank) -> dict[str, Any]:
    """Return a `[bank]` table that holds the items themselves, and raises no question."""
    columns = _headed_columns(bank)
    if "b1" in columns:  # a list says how many thresholds an item has, so none looks like padding
        columns = {name: v for name, v in columns.items() if not re.fullmatch(r"b\d+", name)}
        lists = [b[~np.isnan(b)].tolist() for b in bank.b]
        columns["b"] = [
            b[0] if m == "logistic" else b for b, m in zip(lists, bank.models, strict=True)
        ]
    return {"items": columns, "D": bank.D, "layout": "table"}


def _headed_columns(bank: Bank, own: Collection[str] = ()) -> dict[str, Any]:
    """Give each attribute the heading under which it reads back as itself, with no question."""
    headings = {
        name: name + ATTRIBUTE_SUFFIX
        for name, cells in bank.attributes.items()
        if role_of(name) not in ("", "id") or decimals_of(name, cells) or names_top_score(name)
        if name not in own
    }
    return {headings.get(name, name): values for name, values in bank_columns(bank).items()}


def bank_columns(bank: Bank) -> dict[str, Column]:
    """Return the ids, the parameters that some item uses, and the attributes, by column name."""
    is_logistic = np.array(bank.models) == "logistic"
    columns: dict[str, Column] = {"id": bank.ids}
    if not is_logistic.all():
        columns["model"] = model_names(bank)
    columns["a"] = bank.a
    if is_logistic.any():
        for name, values in (("b", bank.b[:, 0]), ("c", bank.c), ("u", bank.u)):
            if name != "u" or (values < 1).any():
                columns[name] = np.where(is_logistic, values, np.nan)
    if not is_logistic.all():
        for k, thresholds in enumerate(bank.b.T, 1):
            columns[f"b{k}"] = np.where(is_logistic, np.nan, thresholds)
    return {**columns, **bank.attributes}
