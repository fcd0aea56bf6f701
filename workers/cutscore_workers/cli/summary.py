"""A study's summary, and a design's passing standard, for a terminal."""

from cutscore.design.design import Design
from cutscore.reports.standard import standard_headline
from cutscore.reports.study import blueprint_note
from cutscore.reports.study_conditions import assumptions, cell_labels
from cutscore.reports.study_headlines import columns, figure, headlines
from cutscore.studies.results import Results
from cutscore.studies.standard import standards
from cutscore.wording import number, printable
from cutscore_workers.cli.terminal import print_table, say

MOST_ROWS = 40
WITH_ERRORS = ("atl", "pcc")  # a terminal has no room for the others
ONLY_ON_THE_PAGE = ("consistency", "forced", "ended_by_", "bias")  # columns that start so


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
    shown = {k: name for k, name in columns(results).items() if not k.startswith(ONLY_ON_THE_PAGE)}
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
    for cell in dict.fromkeys(results.rules["cell"].tolist()):
        if cell <= MOST_ROWS:
            print(printable(f"Cell {cell}: {blueprint_note(results, cell)}"))
