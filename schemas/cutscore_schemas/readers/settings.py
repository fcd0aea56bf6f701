"""Read a TOML or JSON file of settings."""

import json
import tomllib
from pathlib import Path
from typing import Any

from cutscore_schemas.errors import CutscoreError

MAX_SETTINGS_BYTES = 32 * 2**20


def read_settings(path: Path) -> dict[str, Any]:
    parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError(f"larger than the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
        settings = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CutscoreError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CutscoreError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise CutscoreError(f"{path}: {error}") from None
    if not isinstance(settings, dict):
        raise CutscoreError(f"{path}: expected a table of settings")
    return settings
