"""Read a TOML or JSON file of settings."""

import json
import re
import tomllib
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

from cutscore_schemas.errors import CutscoreError

MAX_SETTINGS_BYTES = 32 * 2**20
MAX_DEPTH = 16  # of the parts of a key, and of lists and tables. A study's grid needs about 8

_ESCAPE_FAULT = re.compile("Unescaped|Invalid hex")  # what a Windows path in double quotes gives
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"\.(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{MAX_DEPTH - 1}}}")
_TOO_DEEP = f"keys, tables and lists nest at most {MAX_DEPTH} deep"


def settings_path(given: object) -> Path:
    """Take an argument that is no dict of settings as the name of their file."""
    if not isinstance(given, str | PathLike):
        raise CutscoreError(f"expected a file's name or a dict of settings, got {given!r:.60}")
    return Path(given)


def read_settings(path: Path) -> dict[str, Any]:
    """Parse a file as JSON if its name says so, and otherwise as TOML."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise CutscoreError(f"{path}: {error.strerror}") from None
    return parse_settings(data, str(path), is_json=path.suffix.lower() == ".json")


def parse_settings(data: bytes, source: str, is_json: bool = False) -> dict[str, Any]:
    """Parse settings that anyone may have written, in memory that is in proportion to them."""
    try:
        if len(data) > MAX_SETTINGS_BYTES:
            raise ValueError(f"larger than the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
        settings = json.loads(text, object_pairs_hook=_without_repeats) if is_json else _toml(text)
        _check_depth(settings)
    except UnicodeDecodeError:
        raise CutscoreError(f"{source}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        advice = "; in a path, write / for each \\" if _ESCAPE_FAULT.match(str(error)) else ""
        raise CutscoreError(f"{source}: not valid TOML: {error!s:.300}{advice}") from None
    except json.JSONDecodeError as error:
        raise CutscoreError(f"{source}: not JSON: {error}") from None
    except RecursionError:
        raise CutscoreError(f"{source}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise CutscoreError(f"{source}: {error}") from None
    if not isinstance(settings, dict):
        raise CutscoreError(f"{source}: expected a table of settings")
    return settings


def _toml(text: str) -> dict[str, Any]:
    text = re.sub("\r\n?", "\n", text)
    if found := _LONG_KEY.search(text):  # tomllib takes memory by the square of a key's parts
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"line {line}: {_TOO_DEEP}")
    return tomllib.loads(text)


def _check_depth(settings: Any) -> None:
    level = [settings]
    for _ in range(MAX_DEPTH + 1):
        level = [part for part in level if isinstance(part, dict | list)]
        level = [v for part in level for v in (part.values() if isinstance(part, dict) else part)]
    if level:
        raise ValueError(_TOO_DEEP)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key. JSON's own rule would keep the last value, in silence."""
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.80} is given twice")
    return table
