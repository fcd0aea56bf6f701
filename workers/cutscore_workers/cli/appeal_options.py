"""Options that the commands on recorded sessions share."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer


def _milliseconds(text: str) -> int:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("expected 2026-06-01 or 2026-06-01T14:30+02:00") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


SessionId = Annotated[
    str,
    typer.Argument(metavar="SESSION", help="Its id. The console and `export --reference` find it."),
]
Sessions = Annotated[
    list[str] | None, typer.Option("--session", metavar="ID", help="Only this session; repeatable.")
]
DesignName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only sessions of this design (name or hash).")
]
Since = Annotated[
    int | None,
    typer.Option(parser=_milliseconds, metavar="TIME", help="Started at or after this (UTC)."),
]
Before = Annotated[
    int | None,
    typer.Option(parser=_milliseconds, metavar="TIME", help="Started before this (UTC)."),
]
FromExport = Annotated[
    Path | None,
    typer.Option("--file", metavar="EXPORT", help="Read this export instead of a store."),
]
PublicKeys = Annotated[
    list[Path] | None,
    typer.Option("--public-key", metavar="FILE", help="Trust these keys, not the store's own."),
]
Receipts = Annotated[
    list[Path] | None,
    typer.Option("--receipts", metavar="FILE", help="Receipts, as JSON or JSON Lines."),
]
