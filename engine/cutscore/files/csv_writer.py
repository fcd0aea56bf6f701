"""Write CSV that a spreadsheet, R and our own readers all read alike.

Missing values are blank, flags are TRUE and FALSE, and numbers keep every digit. Text that a
spreadsheet would run as a formula is led by an apostrophe, which `unguard` takes off again.
"""

import csv
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from io import StringIO
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from cutscore_schemas.batches import batched
from cutscore_schemas.cells import FORMULA

Column = Sequence[Any] | NDArray[Any]

BLOCK_ROWS = 20_000
SPOOL_BYTES = 16 * 2**20

_RISKY_START = re.compile(r"\0['\s=+\-@]")
_FLAGS = ("FALSE", "TRUE")


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write rows as they come, holding only a block of them at a time."""
    blocks = (list(zip(*block, strict=True)) for block in batched(rows, BLOCK_ROWS))
    write_blocks(path, header, blocks)


def write_columns(path: Path, columns: Mapping[str, Column]) -> None:
    """Write named lists or arrays of one length."""
    starts = range(0, max(map(len, columns.values())), BLOCK_ROWS)
    blocks = ([column[at : at + BLOCK_ROWS] for column in columns.values()] for at in starts)
    write_blocks(path, list(columns), blocks)


def write_blocks(
    out: Path | BinaryIO, header: Sequence[str], blocks: Iterable[Sequence[Column]]
) -> None:
    """Write blocks of columns. If making a block fails, `out` is left as it was."""
    is_ascii = True
    with SpooledTemporaryFile(SPOOL_BYTES) as spool:
        for block in chain([[[name] for name in header]], blocks):
            text = StringIO()
            csv.writer(text).writerows(zip(*map(_cells, block), strict=True))
            encoded = text.getvalue().encode()
            is_ascii &= encoded.isascii()
            spool.write(encoded)
        spool.seek(0)
        if isinstance(out, Path):
            out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("wb") if isinstance(out, Path) else nullcontext(out) as file:
            # Excel needs the mark to read UTF-8; other programs are happier without it.
            file.write(b"" if is_ascii else BOM_UTF8)
            shutil.copyfileobj(spool, file)


def _cells(column: Column) -> Sequence[Any]:
    """Apply `_cell` to each value, passing a whole column at once where nothing needs doing."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "b":
            return [_FLAGS[flag] for flag in column.tolist()]
        if column.dtype.kind in "iuf":
            numbers: list[Any] = column.tolist()
            for at in np.flatnonzero(np.isnan(column)):
                numbers[at] = None
            return numbers
        column = column.tolist()
    if set(map(type, column)) == {str} and not _RISKY_START.search("\0" + "\0".join(column)):
        return column
    return list(map(_cell, column))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    if isinstance(value, bool | np.bool_):
        return _FLAGS[bool(value)]
    if value is None or isinstance(value, int | float | np.number):
        return value if value == value else None  # NaN alone differs from itself
    return _cell(str(value))
