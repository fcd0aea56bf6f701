"""Run a study from the command line, here or on workers, and write and print its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate, chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutscore.design.study import Study
from cutscore.files.csv_writer import write_blocks, write_columns
from cutscore.preparation.designs import prepared
from cutscore.reports.study import blueprint_note, report
from cutscore.reports.study_conditions import assumptions, cell_labels
from cutscore.reports.study_headlines import columns, figure, headlines
from cutscore.studies.results import TABLES, Results
from cutscore.studies.shards import InProcess, Runner, plan_shards, usable_cores
from cutscore.studies.simulation import examinee_log, simulate
from cutscore.studies.tally import Tally
from cutscore.table import Table
from cutscore.wording import number, printable
from cutscore_workers.cli.terminal import print_table, progress_bar, say

DECIMALS = 9  # past any Monte Carlo error, and shorter to write than every digit
MOST_ROWS = 40
WITH_ERRORS = ("atl", "pcc")  # a terminal has no room for the others
ONLY_ON_THE_PAGE = ("consistency", "forced", "ended_by_", "bias")  # columns that start so


def run_study(
    study: Study,
    out: Path,
    workers: int | None = None,
    data: Path | None = None,
    url: str | None = None,
) -> Results:
    """Run a study, and write its tables and report into the folder `out`."""
    with open_runner(study, workers, data, url) as runner, progress_bar() as show:
        out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out).close()  # find out now if the results could not be written
        results = simulate(study, with_progress(runner, show))
        for name in TABLES:  # before the store forgets the results
            write_columns(out / f"{name}.csv", _rounded(getattr(results, name)))
        (out / "report.html").write_text(report(results), encoding="utf-8")
    return results


@contextmanager
def open_runner(
    study: Study, workers: int | None, data: Path | None, url: str | None
) -> Iterator[Runner]:
    """Make a runner in this process, or else on the workers of the store named or a temporary one.

    A local store that has no workers gets one for each core.
    """
    if workers is None and data is None and url is None:
        yield InProcess()
        return
    # Redis and RQ are slow to import.
    from cutscore_workers.opening import open_store
    from cutscore_workers.processes.supervisor import supervise_shard_workers
    from cutscore_workers.shards.study_queue import ShardProgress, StudyQueue

    last: ShardProgress | None = None

    def watch(progress: ShardProgress) -> None:
        """Tell the user why the study is waiting, or that it has resumed."""
        nonlocal last
        local.check()
        if not (workers or progress.workers) and (last is None or last.workers):
            say("No worker is listening. Waiting for one: run `cutscore worker` on this store.")
        if last is None and progress.done and not progress.workers:
            say(f"Resuming, with {progress.done} of {progress.total} shards done.")
        last = progress

    with ExitStack() as stack:
        if data is None and url is None:
            data = Path(stack.enter_context(TemporaryDirectory(prefix="cutscore-")))
        store = stack.enter_context(open_store(data, url, create=True))
        store.capacity.require("studies")
        if workers is None and store.server and not store.study_queue.workers():
            workers = usable_cores()
        local = stack.enter_context(supervise_shard_workers(store.url, workers or 0))
        yield stack.enter_context(StudyQueue(store).runner(study, watch))


def with_progress(runner: Runner, show: Callable[[str, float], None]) -> Runner:
    """Wrap a runner so that it shows how far it has got."""

    def run(study: Study) -> Iterator[list[Tally]]:
        work = list(accumulate(shard.work for shard in plan_shards(study)))
        show(study.name, 0)
        for done, result in zip(work, runner(study), strict=True):
            show(study.name, done / work[-1])
            yield result

    return run


def write_cells(study: Study, tables: Callable[[Study, int], Iterator[Table]], path: Path) -> None:
    """Write the `tables` of each cell into one file, a block at a time."""
    cells = range(1, len(study.cells) + 1)
    blocks: Iterator[dict[str, NDArray[Any]]] = (
        _rounded(table) for cell in cells for table in tables(study, cell)
    )
    first = next(blocks)
    write_blocks(path, list(first), (list(block.values()) for block in chain([first], blocks)))


def _rounded(table: Table) -> dict[str, NDArray[Any]]:
    return {
        name: np.where(np.isinf(column), np.nan, column.round(DECIMALS))
        if column.dtype.kind == "f"
        else column
        for name, column in table.columns.items()
    }


def write_logs(study: Study, examinees: Sequence[int], folder: Path) -> None:
    """Write logs.export, for `cutscore audit` and `explain`, and logs.jsonl, to read."""
    from cutscore.records.exports import DesignsInMemory
    from cutscore_schemas.stored.log import StoredLog, decode, encode
    from cutscore_workers.retention.exporting import write_events, write_export

    designs, logs = DesignsInMemory(*(prepared(cell.design) for cell in study.cells)), []
    for cell in range(1, len(study.cells) + 1):
        for examinee in dict.fromkeys(examinees):
            started, *events = examinee_log(study, examinee, cell)
            session = f"cell-{cell}-examinee-{examinee}"
            records, _ = encode([started.model_copy(update={"session": session}), *events])
            logs.append(StoredLog(session, records, None))
    with (folder / "logs.export").open("wb") as file:
        write_export(file, logs, designs, signer=None)
    with (folder / "logs.jsonl").open("wb") as file:
        write_events(file, ((log.session, [*decode(log.records)]) for log in logs))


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
