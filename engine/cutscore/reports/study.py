"""A study's report as a page, for those who must approve a design."""

from typing import Any

from cutscore.design.study import Study
from cutscore.pages import render_page
from cutscore.reports import supply
from cutscore.reports.phrases import MOST_EXPOSED, MOST_FEATURED
from cutscore.reports.study_charts import StudyCharts
from cutscore.reports.study_conditions import assumptions, describe_examinees, inputs_of
from cutscore.reports.study_headlines import advised_cell, columns, figure, headlines, leading_cell
from cutscore.studies.results import Results, as_one_value
from cutscore.studies.strata import Z_95
from cutscore.wording import number_beside, percent_beside
from cutscore_schemas.errors import some_of

MOST_DETAILED = 12  # cells; of more, only those that the headlines point to get tables of their own


def report(results: Results) -> str:
    """Render a study's report as one self-contained page."""
    study, charts = results.study, StudyCharts(results)
    shared, own = _settings(study)
    detailed = _detailed(results)
    return render_page(
        __package__,
        "study.html",
        results=results,
        study=study,
        charts=charts,
        headlines=headlines(results),
        who=describe_examinees(study.examinees),
        assumptions=assumptions(study),
        shared=shared,
        own=own,
        columns=columns(results),
        figure=figure,
        detailed=detailed,
        tabled=sorted({*charts.featured, *detailed}),
        inputs=inputs_of(results),
        most_exposed=MOST_EXPOSED,
        are_few=len(study.cells) <= MOST_FEATURED,
        z=Z_95,
        advised=advised_cell(results),
        supply=supply,
        blueprint_note=blueprint_note,
    )


def _settings(study: Study) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Split the settings into those that every cell has alike, and each cell's others."""
    cells = [
        {key: value for key, value in cell.settings.items() if value not in (None, [], ())}
        | ({"labels": ", ".join(cell.design.labels)} if cell.design.labels else {})
        for cell in study.cells
    ]
    shared = {k: as_one_value(v) for k, v in cells[0].items() if all(c.get(k) == v for c in cells)}
    return shared, [
        {k: as_one_value(v) for k, v in cell.items() if k not in shared} for cell in cells
    ]


def _detailed(results: Results) -> list[int]:
    """Return the index of each cell that gets tables of its own."""
    if len(results.summary) <= MOST_DETAILED:
        return list(range(len(results.summary)))
    checks = results.standards, results.caps, results.rules
    broken = (row["cell"] for check in checks for row in check.where(held=False))
    cells = list(dict.fromkeys([leading_cell(results), *broken]))
    return sorted(cell - 1 for cell in cells[:MOST_DETAILED])


def blueprint_note(results: Results, cell: int) -> str:
    """Say whether a cell's blueprint held, and what that cost in length."""
    rules, row = results.rules.where(cell=cell), results.summary[cell - 1]
    rarest = rules[int(rules["inside"].argmin())]
    if broken := rules.where(held=False)["rule"].tolist():
        text = f"Some tests broke {some_of(broken)}."
    elif rarest["inside"] < 1:
        text = (
            "Every rule held in every test, percentages to within one item: "
            f"{percent_beside(rarest['inside'], 0, 1)} of tests meet {rarest['rule']} as written."
        )
    else:
        text = "Every rule held in every test."
    if not row["held_open"]:
        return text
    return (
        f"{text} To meet the blueprint, {percent_beside(row['held_open'], 0, 1)} of tests went on "
        f"past their stopping rule, adding {number_beside(row['held_open_items'], [0])} to the ATL."
    )
