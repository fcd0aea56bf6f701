"""A study's summary, and a design's passing standard, for a terminal."""

from cutscore.design.design import Design
from cutscore.reports.standard import standard_headline
from cutscore.reports.study import assumptions, columns, figure, headlines
from cutscore.studies.results import Results, cell_labels
from cutscore.studies.standard import standards
from cutscore.wording import number, number_beside, percent_beside, printable
from cutscore_workers.cli.terminal import print_table, say

MOST_ROWS = 40
WITH_ERRORS = ("atl", "pcc")  # a terminal has no room for the others
ONLY_ON_THE_PAGE = (
    "consistency",
    "forced",
    "ended_by_precision",
    "ended_by_min_information",
    "bias",
)


def say_standard(design: Design) -> None:
    """Say at what θ half of candidates pass, with a warning if that is not the cutscore."""
    if design.cutscores:
        found = standard_headline(design, standards(design))
        say(printable(str(found._replace(text=f"{design.name}: {found.text}"))))


def print_summary(results: Results) -> None:
    study, summary = results.study, results.summary
    found = headlines(results)
    if found[0].needs_action:
        print(printable(str(found.pop(0))))
    shown = {key: name for key, name in columns(results).items() if key not in ONLY_ON_THE_PAGE}
    learnt = ["Learnt answers"] * ("pcc" in shown)
    rows = (
        (
            label,
            *(" ".join(figure(row, key)[: 1 + (key in WITH_ERRORS)]).strip() for key in shown),
            *(number(row["learnt_to_pass"], 0) for _ in learnt),
        )
        for label, row in zip(cell_labels(study), summary[:MOST_ROWS], strict=False)
    )
    title = f"{study.name}: {study.examinees.n:,} examinees in each cell, ± one standard error"
    print_table(title, ("Cell", *shown.values(), *learnt), rows)
    if len(summary) > MOST_ROWS:
        print(f"{len(summary) - MOST_ROWS:,} more cells are in summary.csv.")
    for sentence in (*map(str, found), *assumptions(study)):
        print(printable(sentence))
    _print_rules(results)


def _print_rules(results: Results) -> None:
    if len(results.rules) and results.rules["inside"].min() == 1:
        print("Every rule of the blueprint held in every test; rules.csv has their counts.")
    for row in results.rules.where(held=False)[:MOST_ROWS]:
        print(f"Cell {row['cell']} breaks {row['rule']}.")
    if len(held := results.rules.where(held=True)) and held["inside"].min() < 1:
        row = held[int(held["inside"].argmin())]
        print(
            f"Percentages held to within one item. In cell {row['cell']}, "
            f"{percent_beside(row['inside'], 0, 1)} of tests meet {row['rule']} as it is written."
        )
    for row in results.summary[:MOST_ROWS]:
        if row.get("held_open"):
            added = number_beside(row["held_open_items"], [0])
            print(
                f"In cell {row['cell']}, {percent_beside(row['held_open'], 0, 1)} of tests went on "
                f"until their blueprint held, which added {added} items to the ATL."
            )
