"""Read a table of any length, a block of rows at a time."""

import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.sheets import Sheet
from cutscore.files.table import Coded, TextTable, wrong_width
from cutscore_schemas.cells import cell_text
from cutscore_schemas.errors import CutscoreError, refuse

BLOCK_CELLS = 1_000_000
ARROW_FROM_BYTES = 2**18  # below this, importing Arrow takes longer than doing without
ARROW_BLOCK_BYTES = 4 * 2**20
MAX_UNPACKED = 10**7, 200  # of Parquet values and bytes: in any file, or for each of its bytes
PANDAS_INDEX = "__index_level_0__"


class Blocks:
    """A table of which only the first block, `head`, is read yet. That tells what it holds."""

    def __init__(self, source: str, blocks: Iterable[TextTable]) -> None:
        self._rest = (_refusing_header(block) for block in blocks if len(block.numbers))
        if (first := next(self._rest, None)) is None:
            raise CutscoreError(f"{source}: holds no answers")
        self.head = replace(first, columns=[joined_columns([own]) for own in first.columns])

    def whole(self, blanked: Collection[int] = ()) -> TextTable:
        """Read the rest. Answers take a byte for each cell, and the `blanked` columns nothing."""
        numbers, parts = [], [list[Coded]() for _ in self.head.names]
        for block in chain([self.head], self._rest):
            numbers.append(block.numbers.astype(np.uint32))
            for at, (codes, texts) in enumerate(block.columns):
                if at not in blanked:
                    parts[at].append(Coded(codes.astype(np.min_scalar_type(len(texts))), texts))
        blank = Coded(np.broadcast_to(np.int32(0), sum(map(len, numbers))), [""])
        columns = [joined_columns(own) if (own := parts.pop()) else blank for _ in self.head.names]
        return replace(self.head, numbers=np.concatenate(numbers), columns=columns[::-1])


def joined_columns(parts: Sequence[Coded]) -> Coded:
    """Put columns end to end, with each text once."""
    texts = list(dict.fromkeys(chain.from_iterable(part.texts for part in parts)))
    index, kind = {text: code for code, text in enumerate(texts)}, np.min_scalar_type(len(texts))
    codes = [np.array([index[text] for text in own], kind).take(codes) for codes, own in parts]
    return Coded(np.concatenate(codes), texts)


def _refusing_header(block: TextTable) -> TextTable:
    """Refuse a row that has the table's headings, in any order, as where two tables were joined."""
    telling = max(block.names, key=lambda name: sum(map(str.isalpha, name)))
    for column in block.columns if len(telling) > 1 and not telling.isdigit() else ():
        row = int(column.test(telling.__eq__).argmax()) if telling in column.texts else None
        if row is not None and sorted(block.row(row)) == sorted(block.names):
            remedy = "remove it" if block.row(row) == block.names else "give each table a file"
            raise CutscoreError(f"{block.place(block.numbers[row])}: repeats the header; {remedy}")
    return block


def sheet_blocks(sheet: Sheet, start: int, names: list[str]) -> Iterator[TextTable]:
    """Read the rows from `start` on that hold anything. Each must have a cell for every name."""
    resume: int | None = start
    if sheet.separator.strip(" ") and sheet.path.stat().st_size >= ARROW_FROM_BYTES:
        resume = yield from _arrow_blocks(sheet, start, names)
    if resume is None:
        return
    source, lines, width = str(sheet.path), sheet.lines(resume), len(names)
    while block := list(islice(lines, BLOCK_CELLS // width + 1)):
        # A short row is not padded: the cell that it lacks may be in the middle.
        uneven = (line for line in block if len(line[1]) < width or any(line[1][width:]))
        refuse([wrong_width(source, line, width) for line in uneven])
        yield TextTable.of(source, names, block)


def _arrow_blocks(
    sheet: Sheet, start: int, names: list[str]
) -> Generator[TextTable, None, int | None]:
    """Read quickly while each row is one full line. Return the row to go on from, if any."""
    import pyarrow as arrow
    from pyarrow import csv

    keys = list(map(str, range(len(names))))
    size = ARROW_BLOCK_BYTES * (1 + len(names) // 1000)  # each column of a block has a fixed cost
    options = (
        csv.ReadOptions(skip_rows=start - 1, column_names=keys, block_size=size, use_threads=False),
        csv.ParseOptions(delimiter=sheet.separator, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=dict.fromkeys(keys, arrow.string())),
    )
    try:
        for batch in csv.open_csv(sheet.path, *options):
            columns = []
            for codes, texts in map(_csv_column, batch.columns):
                if "\n" in (joined := "".join(texts)) or "\r" in joined or ' "' in joined:
                    return start
                is_plain = joined.isascii() and not re.search(r"[\s']", joined)  # as most ids are
                columns.append(Coded(codes, texts if is_plain else list(map(cell_text, texts))))
            numbers = np.arange(start, start := start + len(batch))
            block = TextTable(str(sheet.path), names, numbers, columns)
            if all("" in column.texts for column in columns):  # so a row may be empty
                block = block.only(reduce(np.logical_or, (c.test(bool) for c in columns))).compact()
            yield block
    except arrow.ArrowInvalid:
        return start
    return None


def _csv_column(column: Any) -> Coded:
    """Code an Arrow column of strings. Its texts are in order of first appearance."""
    _, offsets, text = column.buffers()
    ends = np.frombuffer(offsets, np.int32, len(column) + 1)
    if len(column) and (np.diff(ends) == 1).all():
        # A column of just 0 and 1 is the usual case, and needs no hashing.
        cells = np.frombuffer(text, np.uint8, len(column))
        if cells.max() - cells.min() == 1:
            differs = cells != cells[0]
            return Coded(differs.astype(np.int32), [chr(cells[0]), chr(cells[differs.argmax()])])
    return _hashed(column)


def _hashed(column: Any) -> Coded:
    encoded = column.dictionary_encode(null_encoding="encode")
    codes = np.asarray(np.from_dlpack(encoded.indices), dtype=np.int32)
    return Coded(codes, encoded.dictionary.to_pylist())


def parquet_blocks(path: Path) -> Iterator[TextTable]:
    """Read a Parquet file as text, so that it means what the same table does as CSV."""
    import pyarrow as arrow
    from pyarrow import parquet

    try:
        _refuse_packed(path, metadata := parquet.read_metadata(path))
        # As dictionaries, so that a long text is held once however many rows have it.
        with parquet.ParquetFile(path, read_dictionary=range(metadata.num_columns)) as file:
            keys, start = file.schema_arrow.names, 1
            # pandas writes its index last. Unnamed and first, it is known for what it is.
            order = sorted(range(len(keys)), key=lambda at: keys[at] != PANDAS_INDEX)
            names = [cell_text(keys[at].replace(PANDAS_INDEX, "")) for at in order]
            for batch in file.iter_batches(BLOCK_CELLS // max(len(keys), 1) + 1, use_threads=False):
                if names and len(batch):
                    numbers = np.arange(start, start := start + len(batch))
                    columns = [_parquet_column(batch.column(at)) for at in order]
                    yield TextTable(str(path), names, numbers, columns)
    except (arrow.ArrowException, OSError) as error:
        raise CutscoreError(f"{path}: cannot be read as Parquet: {error}") from None


def _refuse_packed(path: Path, metadata: Any) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    unpacked = sum(chunk.num_values + chunk.total_uncompressed_size for chunk in chunks)
    if unpacked > max(MAX_UNPACKED[0], MAX_UNPACKED[1] * path.stat().st_size):
        raise CutscoreError(f"{path}: unpacks to far more than its size; save it as CSV")


def _parquet_column(column: Any) -> Coded:
    from pyarrow import array, types

    if types.is_nested(column.type) or types.is_null(column.type):
        return Coded(np.zeros(len(column), np.int32), [str(column.type)])  # "null" is a blank
    if types.is_dictionary(column.type):  # which may also list values that no row has
        codes, used = _hashed(column.indices)
        values = column.dictionary.take(array(used, column.indices.type)).to_pylist()
    else:
        codes, values = _hashed(column)
    return Coded(codes, list(map(cell_text, values)))
