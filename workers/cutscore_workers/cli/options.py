"""The options that several commands take, singly or in groups.

A group is a dataclass whose fields are options. A command takes them all by one parameter.
"""

import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from getpass import getuser
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cutscore.wording import parse_timestamp
from cutscore_schemas.errors import CutscoreError, Setting

if TYPE_CHECKING:
    from cutscore.records.sources import SessionSource
    from cutscore_schemas.study.responses import AnswerSettings
    from cutscore_workers.opening import OpenedStore

MAX_WORKERS = 256

# Of every command on a store.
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
Note = Annotated[str | None, typer.Option(help="For the record, such as a case number.")]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who, for the log; by default, your login name.")
]

# Of the commands that read real answers.
AnswerKey = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Each item's right option, if answers are such as B."),
]
AnswerSheet = Annotated[str | None, typer.Option(help="Which sheet of a workbook to read.")]

# Of the commands that run studies.
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=MAX_WORKERS, metavar="N", help="Start this many RQ workers here."),
]


def milliseconds(text: str) -> int:
    try:
        return parse_timestamp(text)
    except ValueError:
        raise typer.BadParameter("expected 2026-06-01 or 2026-06-01T14:30+02:00") from None


# Of the commands on recorded sessions.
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
    typer.Option(parser=milliseconds, metavar="TIME", help="Started at or after this (UTC)."),
]
Before = Annotated[
    int | None,
    typer.Option(parser=milliseconds, metavar="TIME", help="Started before this (UTC)."),
]
AuditWorkers = Annotated[
    int | None,
    typer.Option(min=0, max=MAX_WORKERS, metavar="N", help="Start so many workers; 0 uses none."),
]
PublicKeys = Annotated[
    list[Path] | None,
    typer.Option("--public-key", metavar="FILE", help="Trust these keys, not the store's own."),
]
Receipts = Annotated[
    list[Path] | None,
    typer.Option("--receipts", metavar="FILE", help="Receipts, as JSON or JSON Lines."),
]


@dataclass
class StoreOptions:
    """Where the store is."""

    data: Data = None
    redis: RedisUrl = None

    def open(self, key: Path | None = None, **how: Any) -> AbstractContextManager["OpenedStore"]:
        from cutscore_workers.opening import open_store

        return open_store(self.data, self.redis, key, **how)


@dataclass
class KeyedStoreOptions(StoreOptions):
    """Where the store is, and its signing key."""

    key: Key = None


@dataclass(kw_only=True)
class SourceOptions(KeyedStoreOptions):
    """Where recorded sessions are: in the store, in exports, or in both."""

    context: typer.Context
    file: Annotated[
        list[Path] | None,
        typer.Option("--file", metavar="EXPORT", help="Read this export or archive; repeatable."),
    ] = None
    public_key: PublicKeys = None

    def __post_init__(self) -> None:
        """Read no store beside the files if only the environment names it."""
        origin = self.context.get_parameter_source("redis")
        if self.file and getattr(origin, "name", "") != "COMMANDLINE":
            self.redis = None

    @property
    def inputs(self) -> list[Path | None]:
        return [*(self.file or ()), self.key, *(self.public_key or ())]

    def open_source(
        self, receipts: list[Path] | None = None, workers: int | None = 0
    ) -> AbstractContextManager["SessionSource"]:
        from cutscore_workers.sources import Credentials, open_source

        proof = Credentials.from_options(self.data, self.key, self.public_key, receipts, self.file)
        return open_source(self.file, self.data, self.redis, proof, workers)


@dataclass
class AnswerOptions:
    """How to read real answers. Each is named as its setting."""

    ignore: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A column, item or summary to omit.")
    ] = None
    missing_marks: Annotated[
        list[str] | None,
        typer.Option("--missing", metavar="MARK", help="A further mark for no answer."),
    ] = None
    wrong_marks: Annotated[
        list[str] | None,
        typer.Option("--wrong", metavar="MARK", help='A mark to score 0, as a skip; "" for blank.'),
    ] = None
    lowest: Annotated[
        int | None, typer.Option(min=0, max=1, help="Whether scores start at 0 or at 1.")
    ] = None
    id_column: Annotated[
        str | None, typer.Option(metavar="NAME", help='The column that names people; "" for none.')
    ] = None
    people: Annotated[
        list[str] | None,
        typer.Option("--person", metavar="NAME", help="Someone named like a label, as Max is."),
    ] = None

    def settings(self, sheet: str | None = None) -> "AnswerSettings":
        from cutscore_schemas.study.responses import AnswerSettings
        from cutscore_schemas.validation import OPTIONS, validate

        return validate(AnswerSettings, {**vars(self), "sheet": sheet}, OPTIONS)


@dataclass
class StandardOptions:
    """The board's passing standard, in any of the ways that it can be stated."""

    cutscores: Annotated[
        list[float] | None, typer.Option("--cutscore", help="On the θ scale. May be repeated.")
    ] = None
    pass_marks: Annotated[
        list[str] | None,
        typer.Option("--pass-mark", metavar="SCORE", help="On the form: 108 or 72%; repeatable."),
    ] = None
    angoff: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of judges' ratings of the items.")
    ] = None
    form: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The old form: its items' ids, or answers to it."),
    ] = None
    answer_key: AnswerKey = None
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN=VALUE", help="Who in those answers sat the form.")
    ] = None


def ungrouped(command: Callable[..., None]) -> Callable[..., None]:
    """Return the function for Typer to call, which takes each group's options singly.

    A command's first parameter may say where it works. Help lists those options last.
    """
    taken = [*signature(command).parameters.values()]
    groups: dict[str, Any] = {p.name: p.annotation for p in taken if is_dataclass(p.annotation)}
    taken.sort(key=lambda p: issubclass(groups.get(p.name, object), StoreOptions))

    @wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    options = [
        option.replace(kind=Parameter.KEYWORD_ONLY)
        for p in taken
        for option in (signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]
    call.__signature__ = Signature(options)  # type: ignore[attr-defined]
    return call


def login_name() -> str:
    try:
        return getuser()
    except (KeyError, OSError):
        raise CutscoreError("this user has no login name; give --by NAME") from None


def require_csv_name(out: Path | None) -> None:
    """Refuse a workbook's name for a CSV file, which a spreadsheet program would not open."""
    if out and out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise CutscoreError(f"--out writes no workbook; for a spreadsheet, name it {out.stem}.csv")


# An option that is given once for each value has a name of its own.
_REPEATED_OPTIONS = {
    "missing_marks": "missing",
    "wrong_marks": "wrong",
    "people": "person",
    "cutscores": "cutscore",
    "passing_scores": "passing_score",
}


@contextmanager
def advice_as_options(**lacking: str) -> Iterator[None]:
    """Word the settings that an error advises as options that can be pasted into a shell.

    `lacking` has other words for each setting that the command has no option for.
    """
    try:
        yield
    except CutscoreError as error:
        error.word_setting = lambda setting: lacking.get(setting.key) or _as_option(setting)
        raise


def _as_option(setting: Setting) -> str:
    key, _, role = setting.key.removeprefix("bank.").partition(".")
    if role:
        return f"--column {role}={_quoted(setting.value)}"
    name = "--" + _REPEATED_OPTIONS.get(key, key).replace("_", "-")
    values = setting.value if isinstance(setting.value, tuple) else [setting.value]
    return name if setting.value is True else " ".join(f"{name} {_quoted(one)}" for one in values)


def _quoted(value: object) -> str:
    if not isinstance(value, str):
        return "…" if value is ... else str(value)
    return shlex.quote(value) if set(value) & set('"$`\\!') else f'"{value}"'
