"""Read a workbook's cells in a process of its own, whose memory and time are limited.

A few kilobytes can unpack to gigabytes, or put one cell in a sheet's far corner, and the library
then aborts the process that called it. A limit serves every format, where a check would serve one.
"""

import marshal
import os
import re
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from cutscore_schemas.cells import cell_text
from cutscore_schemas.errors import CutscoreError, some_of

# What any workbook may take, and how much more for each byte of it. Real ones take up to 60.
BASE_BYTES, BYTES_PER_BYTE = 512 * 2**20, 100
BYTES_PER_SECOND = 32 * 2**20  # of that memory, so 16 seconds for a small file

# A formula that a program wrote, with no value beside it. One that gives "" has the type str.
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(</f>)?(<v ?/>|<v></v>|</c>)'
)

Rows = list[tuple[int, list[str]]]  # the number and the cells of each row that holds anything


def read_workbook(path: Path, tab: str | None) -> dict[str, Rows]:
    """Read the sheet named `tab`, or else all. An error cell is its text, such as `#REF!`."""
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        input=marshal.dumps((str(path), tab)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode:
        raise CutscoreError(
            f"{path}: cannot be read as a workbook, since a stray cell lies far from the table, "
            "or it is damaged or unpacks to far more than its size. Copy the table to a new one"
        )
    sheets: dict[str, Rows] | str = marshal.loads(child.stdout)
    if isinstance(sheets, str):
        raise CutscoreError(f"{path}: {sheets}")
    return sheets


def _read_within_limits(path: str, tab: str | None) -> dict[str, Rows] | str:
    """Give the sheets, or else what is wrong."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        most = BASE_BYTES + BYTES_PER_BYTE * Path(path).stat().st_size
        limits = {resource.RLIMIT_AS: most, resource.RLIMIT_CPU: most // BYTES_PER_SECOND}
        for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
            with suppress(ValueError):  # a lower limit is in force
                resource.setrlimit(kind, (limit, limit))
        book, sheets = CalamineWorkbook.from_path(path), {}
        if tab is not None and tab not in book.sheet_names:
            return f"no sheet {tab!r}; its sheets are {some_of(book.sheet_names)}"
        with suppress(BadZipFile), ZipFile(path) as parts:
            for part in filter(re.compile("xl/worksheets/.*xml").fullmatch, parts.namelist()):
                if found := _UNCALCULATED.search(parts.read(part)):
                    cause = f"the formula in {found[1].decode()} was never calculated"
                    return f"{cause}; open the workbook in a spreadsheet program, and save it"
        for name in [tab] if tab else book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = ([_text(cell) for cell in row] for row in grid)
            sheets[name] = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    except (CalamineError, OSError) as error:
        return f"cannot be read as a workbook: {error}"
    return sheets


def _text(cell: object) -> str:
    # Equal texts are one object, which is sent once.
    return sys.intern(cell_text(getattr(cell, "value", cell)))


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(_read_within_limits(*marshal.load(sys.stdin.buffer))))
