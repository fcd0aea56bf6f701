"""Run the two papers' studies from the example files, and print the papers' tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cutscore.files.csv_writer import write_columns
from cutscore.files.settings.study import load_study
from cutscore.studies import thompson as didactic
from cutscore.studies.results import Results
from cutscore.table import Row, Table
from cutscore.wording import number, percent, with_margin
from cutscore_workers.cli.simulation import print_summary, run_study
from cutscore_workers.cli.terminal import print_table
from cutscore_workers.examples import EXAMPLES

SETTINGS = ("as-worded", "closest")


def thompson(out: Path) -> None:
    studies = {name: load_study(EXAMPLES / "thompson" / f"{name}.toml") for name in SETTINGS}
    _show("Table 2: three items at a cutscore of 0.5", didactic.table_2(), 4, out / "table-2.csv")
    agreement = didactic.rank_agreement(studies["as-worded"].cells[0].design)
    _show("How far other rules rank the bank as Fisher does", agreement, 3, out / "ranks.csv")
    for name, study in studies.items():
        results = run_study(study, out / name)
        print_summary(results)
        print("Aiming at the estimate instead of the cutscore changes the ATL by")
        for rule, cell in (("SPRT", 2), ("interval rule", 4)):
            change = results.compare(cell, cell - 1)
            print(f"  {_change_in_length(change)} under the {rule}")
        print()
    _exposure_control(
        run_study(load_study(EXAMPLES / "thompson" / "exposure.toml"), out / "exposure")
    )


def _change_in_length(change: Row) -> str:
    return with_margin(f"{change['atl']:+.2f}", change["atl_se"])


def _exposure_control(results: Results) -> None:
    rows = []
    for index in range(0, len(results.summary), 2):
        cutscore, estimate = results.summary[index : index + 2]
        change, cap = results.compare(index + 2, index + 1), cutscore["exposure.max_rate"]
        rows.append(
            (
                cutscore["stopping.method"],
                percent(cap, 0) if cap else "none",
                *(f"{row['atl']:.1f} / {row['pcc']:.1%}" for row in (cutscore, estimate)),
                _change_in_length(change),
            )
        )
    headings = "Rule", "Cap", "At the cutscore", "At the estimate", "Change in ATL"
    print_table("The closest setting under exposure control: ATL / PCC", headings, rows, 2)


def weissman(out: Path) -> None:
    print_efficiency(run_study(load_study(EXAMPLES / "weissman" / "study.toml"), out))


def print_efficiency(results: Results) -> None:
    """Print efficiency in the layout of Weissman's Tables 2 and 3."""
    thetas = [f"θ={number(theta, 0)}" for theta in results.strata.low]
    for table, method in ((2, "fisher"), (3, "interval-fisher")):
        print_table(
            f"Table {table}: median efficiency (%) under {method}, then its interquartile range",
            ["Estimation", "Items", *thetas, *(f"IQR\n{theta}" for theta in thetas)],
            [
                _efficiency_row(results, row["cell"])
                for row in results.summary.where(**{"selection.method": method})
            ],
        )


def _efficiency_row(results: Results, cell: int) -> Sequence[str]:
    rows = results.conditional.where(cell=cell)
    shares = np.append(rows["efficiency_median"], rows["efficiency_iqr"])
    settings = rows[0]["estimation.method"], str(rows[0]["stopping.max_items"])
    return [*settings, *(number(100 * share, 1) for share in shares)]


def _show(title: str, table: Table, digits: int, path: Path) -> None:
    write_columns(path, table.columns)
    rows = (
        [
            number(value, digits) if isinstance(value, float) else str(value)
            for value in row.values()
        ]
        for row in table
    )
    print_table(title, list(table.columns), rows)
