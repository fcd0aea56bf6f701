"""Options that every command on the store takes. Pass both to `store.opening.open_store`."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path | None,
    typer.Option("--data", metavar="DIR", help="A local store, started or attached to."),
]
RedisUrl = Annotated[
    str | None,
    typer.Option(
        "--redis", metavar="URL", envvar="CUTSCORE_REDIS_URL", help="A Redis or Valkey server."
    ),
]
Key = Annotated[
    Path | None,
    typer.Option(
        "--key",
        metavar="FILE",
        envvar="CUTSCORE_KEY_FILE",
        help="The signing key, if it is not the one in the data directory.",
    ),
]
