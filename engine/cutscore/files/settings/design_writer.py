"""Write a design to a file that reads back as the very same design."""

import json
import os
from pathlib import Path
from typing import Any

import tomlkit

from cutscore.design.design import Design
from cutscore.design.study import Cell
from cutscore.files.banks.writer import inline_source
from cutscore.files.disk import durable_file
from cutscore.files.settings.design import load_design
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.settings import dotted
from cutscore_schemas.validation import expect

MOST_INLINE = 4  # keys of a table within a section, such as a prior
MOST_IN_ROW = 6  # values of a list
ONE_TO_A_LINE = ("items", "boundaries", "breaks", "rules", "notes", "witnesses", "prices")


def save_design(cell: Cell | Design, path: str | os.PathLike[str], heading: str = "") -> None:
    """Write a design to a file that loads as the same design.

    Args:
        cell: A tuning's `cell` or one of a study's `cells`, whose bank the file names by a path
            relative to itself; or a design, whose items the file then holds.
        path: The file to write: JSON if its name ends in .json, and otherwise TOML.
        heading: Text for a comment at the top of a TOML file.
    """
    settings = design_settings(cell, (path := Path(path)).parent)
    is_json = path.suffix.lower() == ".json"
    text = json.dumps(settings, indent=2) + "\n" if is_json else _toml(settings, heading)
    with durable_file(path, mode=None) as draft:
        draft.write(text.encode())
        draft.flush()
        if load_design(draft.name) != (cell if isinstance(cell, Design) else cell.design):
            raise CutscoreError(f"{path}: not written, as the bank has changed since it was read")


def design_settings(cell: Cell | Design, folder: Path) -> dict[str, Any]:
    """Give what `save_design` would write to a file in `folder`."""
    if isinstance(cell, Design):
        cell = Cell(cell, {}, source=BankSource.model_validate(inline_source(cell.bank)))
    expect(Cell, cell, "pass a design, a tuning's cell, or one of a study's cells")
    if cell.source is None:
        raise CutscoreError("only a cell of a loaded study knows where its bank is")
    settings = (design := cell.design).settings()
    # To name an estimator is to ask for its standard, even in place of a live exam's.
    written, estimator = dotted(cell.written), ("method", "prior")
    is_named = any(key.startswith(("estimation.method", "estimation.prior")) for key in written)
    unnamed = {key: value for key, value in settings["estimation"].items() if key not in estimator}
    is_open = (written or design.set_aside) and not is_named
    if is_open and design.revised(estimation=unnamed) == design:
        settings["estimation"] = unnamed
    if design.content == type(design.content)():
        del settings["content"]
    if scores := written.get("scale.cutscores"):  # as its author gave them
        settings["scale"]["cutscores"] = list(scores)
        del settings["cutscores"]
    return {"bank": _bank_table(cell.source, folder), **settings}


def _bank_table(source: BankSource, folder: Path) -> dict[str, Any]:
    table = source.model_dump(exclude_none=True, exclude=set() if source.columns else {"columns"})
    for key in source.files:
        file = Path(table[key])
        table[key] = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    for key in ("items", "attributes"):
        if isinstance(rows := getattr(source, key), tuple):  # of a data frame, with its own types
            plain = json.loads(json.dumps(rows, default=_plain), parse_constant={"NaN": None}.get)
            table[key] = [{k: v for k, v in row.items() if v is not None} for row in plain]
    return table


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _toml(settings: dict[str, Any], heading: str) -> str:
    """Lay settings out as TOML. What preparation found goes last, as it runs to many lines."""
    document = tomlkit.document()
    for line in heading.splitlines():
        document.add(tomlkit.comment(line))
    sections = {key: value for key, value in settings.items() if isinstance(value, dict)}
    document.update({key: value for key, value in settings.items() if key not in sections})
    lateness = {"stopping": 1, "exposure": 1, "assembly": 2}
    lateness["selection"] = 3 if "table" in sections["selection"] else 0
    for name in sorted(sections, key=lambda name: lateness.get(name, 0)):
        document[name] = {key: _laid_out(key, value) for key, value in sections[name].items()}
    return tomlkit.dumps(document)


def _laid_out(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        is_small = key == "recipe" or (len(value) <= MOST_INLINE and key != "attributes")
        return _inline(value) if is_small else value
    if not isinstance(value, list) or len(value) <= (0 if key in ONE_TO_A_LINE else MOST_IN_ROW):
        return value
    rows, is_bounds = tomlkit.array(), key == "boundaries"
    if is_bounds:
        rows.add_line(comment="fail below and pass above these, after so many scored answers")
    width = 1 if key in ONE_TO_A_LINE or isinstance(value[0], dict) else MOST_IN_ROW
    for first in range(0, len(value), width):
        comment = str(first + 1) if is_bounds else None
        rows.add_line(*map(_inline, value[first : first + width]), comment=comment)
    rows.add_line(indent="")
    return rows


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(inner) for key, inner in value.items()})
    return table
