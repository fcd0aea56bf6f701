"""Print for a terminal. Results go to stdout; progress and messages go to stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

DIFFERENCE_FOUND = 1
BAD_INPUT = 2
PIPE_CLOSED = 141  # as a shell reports SIGPIPE
PIPED_WIDTH = 200


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def is_interactive() -> bool:
    """Whether someone can see a question and answer it."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Give a function that is told a stage and the share of it done. A terminal shows a bar."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from cutscore.wording import printable

    def show(stage: str, share: float) -> None:
        if (text := escape(printable(stage[:40]))) != bar.tasks[0].description:
            bar.reset(task, description=text, visible=True)
        bar.update(task, completed=share)

    console, is_piped = Console(stderr=True), not sys.stderr.isatty()
    with Progress(console=console, transient=True, redirect_stdout=False, disable=is_piped) as bar:
        task = bar.add_task("", total=1, visible=False)
        yield show


def print_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    """Print a table whose columns after the first `text_columns` hold numbers.

    Any of its text may be a user's, so control characters are spelt out.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from cutscore.wording import printable

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, heading in enumerate(headings):
        is_text = column < text_columns
        lines = Text("\n".join(map(printable, heading.split("\n"))))
        table.add_column(lines, justify="left" if is_text else "right", no_wrap=not is_text)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else PIPED_WIDTH
    console.print(Text(printable(title), "bold"))
    console.print(table if table.rows else "")
