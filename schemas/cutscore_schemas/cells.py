"""What a cell of a user's table says: its text, its number, or that it has no value.

Whatever reads a cell calls these, so that it means the same in a bank, a rule or an answer.

A stored design must decide the same for ever, so its rules read its cells in a way that never
changes: `STORED_NONE` and `stored_number`. `in_stored_form` takes a user's cell to that form.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from math import isfinite, isnan, nan
from typing import Any

# How spreadsheets, R, pandas, SAS, SPSS and databases write that there is no value.
NONE_SPELLINGS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "#null!", "none", "(blank)", ".", "--"]
) | {"-", "–", "—"}
# A spreadsheet saves these in the language of its menus.
TRUTH_VALUES = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro"], 1),
    **dict.fromkeys(["false", "falsch", "faux", "falso"], 0),
}
STORED_NONE = ("", "NA")
STORED_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

# Soft hyphens, zero-width spaces and joiners, marks of writing direction, and byte-order marks.
_INVISIBLE = re.compile("[\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_SPACES = re.compile("[ \xa0\u1680\u2000-\u200a\u202f\u205f\u3000]+")

_ERROR = re.compile(  # #N/A and #NULL! are left out, since they are written for no value
    r"(?i)#(div/0!|(ref|value|num|spill|calc|bezug|wert|zahl|valeur|nombre)!|(name|nom)\?|#{3,})"
    r"|err:\d{3}"
)
_THOUSANDS = {mark: re.compile(rf"[+−-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ",."}

# Text that a spreadsheet would run. Apostrophes before it count, so that taking one off is right.
FORMULA = re.compile(r"(?![+-]\d*\.?\d+\Z)'*\s*[=+\-@\t\r]")


def normalised(text: str) -> str:
    """Give one spelling to all the texts that a person cannot tell apart. Letter case is kept.

    Invisible characters are dropped, any run of spaces is one plain space, and accents are
    composed. Every cell passes through this, so put a name that is compared with one through too.
    """
    if text.isascii() and "  " not in text:
        return text.strip()
    return unicodedata.normalize("NFC", _SPACES.sub(" ", _INVISIBLE.sub("", text))).strip()


def cell_text(value: object) -> str:
    """Turn any value into the normalised text of a cell. Floats keep every digit."""
    if isinstance(value, str):
        return unguard(normalised(value))
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    if isinstance(value, float):
        return str(value).removesuffix(".0")  # a workbook holds the id 7 as 7.0
    return str(value)


def names_rows(index: Any) -> bool:
    """Tell a data frame's index that names its rows from one that only counts them from 0."""
    if not hasattr(index, "names"):
        return False
    is_count = index.dtype.kind == "i" and (
        not index.is_unique or index.tolist() == list(range(len(index)))
    )
    return any(index.names) or not is_count


def unguard(text: str) -> str:
    """Take off the apostrophe that kept a text from being run as a formula."""
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def is_missing(text: str) -> bool:
    """Tell whether a cell says that it has no value."""
    return text.lower() in NONE_SPELLINGS


def is_error(text: str) -> bool:
    """Tell whether a cell is what a spreadsheet shows for a formula that failed, such as #REF!."""
    return bool(_ERROR.fullmatch(text))


def split_list(text: str) -> list[str]:
    """Split a cell that lists several names, such as an item's enemies or its modules.

    Stored designs are read with this, so the separators may never change.
    """
    return [name for part in re.split("[;,|]", text) if (name := part.strip())]


def values_in(text: str) -> frozenset[str]:
    """Give the values that a cell may list, however it joins or quotes them, in lower case."""
    if is_missing(text) or parse_number(text) is not None:
        return frozenset([text.casefold()])
    parts = re.split(r"[;,|/\n]|[&+](?= ?\w)| and ", unicodedata.normalize("NFKC", text).casefold())
    return frozenset(part.strip(" .[]'\"\r") for part in parts) - {""}


def parse_number(text: str) -> float | None:
    """Read a finite number, or give None. A comma is a decimal mark.

    Where values may reach 1000, put their column to `unclear_thousands` first.
    """
    if not 0 < len(text) < 100 or "_" in text:  # Python would read the id 1_2 as 12
        return None
    try:
        number = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return number if isfinite(number) else None


def unclear_thousands(cells: Collection[str], usual: str = ".") -> str | None:
    """Find a cell, such as 1,480, whose mark could as well group thousands as start decimals.

    Another cell of the column, such as 0,25, settles that. The `usual` decimal mark, if there is
    one, is doubted only beside a number such as 950 or 30,5, which does without it.
    """
    numbers = {text for text in set(cells) if parse_number(text) is not None}
    for mark in ",.":
        marked = {text for text in numbers if mark in text}
        is_doubted = mark != usual or any(len(text) > 2 for text in numbers - marked)
        if marked and is_doubted and all(map(_THOUSANDS[mark].fullmatch, marked)):
            return min(marked)
    return None


def decimal_mark_of(columns: Iterable[Iterable[str]]) -> str:
    """Give the decimal mark that some columns of small numbers all use, or "" if they show none."""
    marks = set(re.findall(r"[.,](?=\d)", " ".join(chain(*columns))))
    return marks.pop() if len(marks) == 1 else ""


def with_decimal_mark(
    cells: Sequence[str], decimal: str | None, shown: str = ""
) -> tuple[str, ...]:
    """Respell the numbers of a column whose decimal mark is known, so that none is unclear.

    `decimal` is the user's word. Without it, a comma is the usual mark if it is `shown` by the
    table's other columns.
    """
    if not decimal and (shown != "," or unclear_thousands(cells, shown)):
        return tuple(cells)
    if not unclear_thousands(cells, usual=""):
        return tuple(cells)
    decimal = decimal or shown
    grouping = "." if decimal == "," else ","

    def plain(text: str) -> str:
        is_grouped = _THOUSANDS[grouping].fullmatch(text.partition(decimal)[0])
        number = parse_number(text.replace(grouping, "") if is_grouped else text)
        return text if number is None else f"{number:.4f}" if number % 1 else cell_text(number)

    return tuple(plain(text) if re.search(r"[,.]\d{3}(?!\d)", text) else text for text in cells)


def is_fraction(text: str) -> bool:
    """Tell whether a cell holds a number that is not whole."""
    return bool((parse_number(text) or 0) % 1)


def stored_number(text: str) -> float:
    """Read the number in a stored design's cell, or give NaN."""
    plain = text.replace(",", ".").replace("−", "-")
    return float(plain) if re.fullmatch(STORED_NUMBER, plain) else nan


def in_stored_form(text: str, as_number: bool) -> str:
    """Respell a cell, if a stored design would not read it as `is_missing` and `parse_number` do.

    Any other cell is left as it is, and so are the digests of its bank and its design.
    """
    if is_missing(text):
        return text if text in STORED_NONE else ""
    number = parse_number(text) if as_number else None
    return text if number is None or number == stored_number(text) else cell_text(number)
