"""Explanations and rescorings for a terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cutscore.audit.explanation import Explanation
from cutscore.audit.findings import Finding
from cutscore.audit.page import facts
from cutscore.audit.rescoring import Change
from cutscore.audit.wording import counted, printable
from cutscore.pages import number

PIPED_WIDTH = 200


def print_explanation(finding: Finding, explanation: Explanation | None) -> None:
    print(printable(f"Session {finding.session}"))
    print(printable(f"Audit: {finding.verdict}. {finding.meaning}"))
    if explanation is None:
        return
    lines = [f"{name + ':':<15}{value}" for name, value in facts(explanation).items()]
    print(*map(printable, ["", explanation.decision, "", *lines, *explanation.notes]), sep="\n")
    figures = ("Score", "θ", "SE", "Statistic", "Bounds")
    table = Table(
        Column("No.", justify="right", no_wrap=True),
        Column("Item", overflow="fold"),
        *(Column(name, justify="right", overflow="fold") for name in figures),
        Column("What it changed", overflow="fold"),
        Column("Why it was chosen", overflow="fold"),
        Column("Runner-up", overflow="fold"),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for turn in explanation.turns:
        now = turn.estimate
        bounds = f"{number(now.lower)}, {number(now.upper)}" if now and now.upper else "–"
        cells = (str(turn.issued.position), turn.issued.item, turn.score, *turn.figures, bounds)
        table.add_row(*(Text(printable(c)) for c in (*cells, turn.change, turn.why, turn.rival)))
    console = Console()
    console.width = console.width if console.is_terminal else PIPED_WIDTH
    console.print(table)


def rescored_line(row: dict[str, Any]) -> str:
    before, after, leaning = (
        row[name] or "no category" for name in ("label", "new_label", "leaning")
    )
    who = row["session"] + (f" ({row['reference']})" if row["reference"] else "")
    items = counted(row["new_items"], "item")
    if row["change"] is Change.NEEDS_MORE:
        return printable(f"{who}: {before} -> needs more than its {items}, leaning to {leaning}")
    return printable(f"{who}: {before} -> {after}, after {items}")
