"""Explanations, rescorings and amendments for a terminal."""

from collections import Counter
from math import isnan
from typing import Any

from cutscore.appeals.corrections import Rescoring
from cutscore.appeals.explanation import Explanation, figures
from cutscore.appeals.rescoring import Change
from cutscore.audit.findings import Finding
from cutscore.reports.explanation import heading_lines
from cutscore.wording import counted, exact, printable
from cutscore_workers.amending import Amending, Effect, Proposal
from cutscore_workers.cli.terminal import print_table

ADVICE = {
    Effect.SET_ASIDE: "Go on with each by `cutscore continue SESSION`",
    Effect.AT_ITS_END: "Give --set-aside --since TIME, to go on from before the fault",
    Effect.SAT_AGAIN: "Give --needs-more decide for these",
    Effect.LOWER: "To amend these too, give --allow-lower",
    Effect.NEEDS_MORE: "Choose for these with --needs-more decide or --needs-more continue",
    Effect.CONTINUED: "Amend the session that went on",
    Effect.ELSEWHERE: "Leave out --file, or give the archive that `cutscore explain SESSION` names",
}
HEADINGS = ("No.", "Item", "Score", "θ", "95% interval", "Statistic", "Bounds")


def print_explanation(finding: Finding, explanation: Explanation | None) -> None:
    print(*heading_lines(finding, explanation), sep="\n")
    if explanation is None:
        return
    design, items = explanation.design, explanation.items
    print()
    shown = (figures(design, item.estimate) for item in items)
    rows = (
        (str(item.issued.position), printable(item.issued.item), item.score, theta, *evidence)
        for item, (theta, _, *evidence) in zip(items, shown, strict=True)
    )
    print_table("Items", HEADINGS, rows, 2)
    for item in items:
        said = {
            "Chosen": item.why + (f" Runner-up: {item.rival}." if item.runner_up else ""),
            "Response": item.response,
            "Took": item.took and f"{item.took}, by the platform's measure",
            "Changed": item.change,
        }
        lines = (f"    {name}: {words}" for name, words in said.items() if words)
        print(*map(printable, (f"{item.issued.position}. {item.issued.item}", *lines)), sep="\n")


def rescored_line(row: dict[str, Any]) -> str:
    before, after, leaning = (
        row[name] or "no category" for name in ("label", "new_label", "leaning")
    )
    who, items = _who(row["session"], row["reference"]), counted(row["new_items"], "item")
    if row["change"] == Change.NEEDS_MORE:
        return printable(f"{who}: {before} -> needs more than its {items}, leaning to {leaning}")
    old, new = ("none" if isnan(row[n]) else exact(row[n], 0) for n in ("score", "new_score"))
    return printable(f"{who}: {before} -> {after}, after {items}; score {old} -> {new}")


def print_proposals(amending: Amending, rescoring: Rescoring) -> None:
    """Show what a correction would do: to each session whose decision is at stake, and in all."""
    listed = (p for p in amending.proposals if p.effect not in (Effect.SAME, Effect.ELSEWHERE))
    for line in (*rescoring.unmarked_lines(), *map(_proposed_line, listed)):
        print(line)
    counts = Counter(proposal.effect for proposal in amending.proposals)
    for effect in filter(counts.get, Effect):
        print(f"{counts[effect]:>9,} {effect}", *filter(None, [ADVICE.get(effect)]), sep=". ")
    for why, count in (+rescoring.counts).items():
        print(f"{count:>9,} {why}")


def _proposed_line(proposal: Proposal) -> str:
    session, reference, effect, before, after, remark, _ = proposal
    shown = (
        (label or "no category") + ("" if score is None else f" ({exact(score, 0)})")
        for label, score in filter(None, (before, after))
    )
    parts = _who(session, reference), " -> ".join(shown), effect, remark
    return printable(": ".join(filter(None, parts)))


def _who(session: str, reference: str | None) -> str:
    return f"{session} ({reference})" if reference else session
