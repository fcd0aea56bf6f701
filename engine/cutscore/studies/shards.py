"""Cut a study into shards, run them, and merge what they return.

The cut depends on the study alone and tallies are merged in its order, so results are the same to
the last bit wherever and whenever a `Runner` runs the shards.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, groupby
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from cutscore.design.design import Design
from cutscore.design.study import Study
from cutscore.kernels.simulation import BLOCK
from cutscore.preparation.assembly import solved
from cutscore.preparation.designs import prepared
from cutscore.studies.cohorts import cohorts
from cutscore.studies.tally import Tally, merged, tally
from cutscore_schemas.errors import CutscoreError

# The unit of work is an item under the cheapest rules, as if every test ran to its greatest length.
ESTIMATE_WORK = 10  # an item after which θ is estimated
BLUEPRINT_WORK = 200  # an item that is chosen under a blueprint
RETAKE_WORK = 500  # checking whether one may start
CELL_WORK = 200_000  # setting up and summarising a cell
PREPARATION_EXAMINEES = 40_000  # for a design that must first be completed by simulation
LEAST_WORK, MOST_WORK = 4 * 10**6, 2 * 10**8  # in a shard: worth queueing, and cheap to lose
USUAL_SHARDS, MOST_SHARDS = 128, 10_000


class Part(NamedTuple):
    """A run of examinees in one cell."""

    cell: int  # index into the study's cells
    first: int
    n: int


class Shard(NamedTuple):
    parts: tuple[Part, ...]
    work: int


def with_assemblies(study: Study) -> Study:
    """Prepare each cell's blueprint here, so that every worker has the same shadow tests.

    Centre short tests here too, since a worker gets a design as stored, and never centres that.
    """
    if all(cell.design.is_prepared and not cell.design.may_centre for cell in study.cells):
        return study
    cells = []
    for number, cell in enumerate(study.cells, 1):
        try:
            prepare = prepared if cell.design.may_centre else solved
            cells.append(replace(cell, design=prepare(cell.design)))
        except CutscoreError as error:
            raise CutscoreError(f"cell {number}: {error}") if study.keys else error from None
    return replace(study, cells=tuple(cells))


def plan_shards(study: Study) -> list[Shard]:
    """Cut a study into shards of about equal work. Large cells are split; small ones share."""
    n = study.examinees.n
    costs = [_examinee_work(cell.design) for cell in study.cells]
    if study.has_retakes:
        costs = [(cost + RETAKE_WORK) * study.examinees.attempts for cost in costs]
    total = n * sum(costs)
    size = max(min(max(total // USUAL_SHARDS, LEAST_WORK), MOST_WORK), total // MOST_SHARDS)
    shards, parts, work = [], [], 0
    for cell, cost in enumerate(costs):
        preparation = 0 if study.cells[cell].design.is_prepared else PREPARATION_EXAMINEES
        step = BLOCK * -(-size // (BLOCK * cost))
        for first in range(0, n, step):
            parts.append(Part(cell, first, min(step, n - first)))
            work += CELL_WORK + (parts[-1].n + (0 if first else preparation)) * cost
            if work >= size:
                shards.append(Shard(tuple(parts), work))
                parts, work = [], 0
    return [*shards, Shard(tuple(parts), work)] if parts else shards


def run_shard(study: Study, shard: Shard) -> list[Tally]:
    """Return a tally for each part. The result is always the same, so a shard may run twice."""
    return [_run_part(study, part) for part in shard.parts]


def cell_tallies(study: Study, results: Iterable[list[Tally]]) -> Iterator[Tally]:
    """Merge the shards' results, given in the order of their plan, into a tally for each cell."""
    parts = chain.from_iterable(shard.parts for shard in plan_shards(study))
    pairs = zip(parts, chain.from_iterable(results), strict=True)
    for _, of_one_cell in groupby(pairs, key=lambda pair: pair[0].cell):
        yield reduce(merged, (tally for _, tally in of_one_cell))


Runner = Callable[[Study], Iterator[list[Tally]]]  # yields each shard's result, in the plan's order


@dataclass(frozen=True)
class InProcess:
    """Runs shards on threads, which use every core as the kernels release the GIL."""

    threads: int | None = None

    def __call__(self, study: Study) -> Iterator[list[Tally]]:
        threads = self.threads or usable_cores()
        pool = ThreadPoolExecutor(threads)
        running: deque[Future[list[Tally]]] = deque()
        # A matrix product's own threads would only spin against these.
        limit = threadpool_limits(1, "blas")
        try:
            for shard in plan_shards(study):
                running.append(pool.submit(run_shard, study, shard))
                if len(running) > 3 * threads:  # bounds the results that wait in memory
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            limit.restore_original_limits()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _examinee_work(design: Design) -> int:
    if design.programme:
        return design.stopping.longest * BLUEPRINT_WORK
    estimates = design.stopping.needs_estimate or design.selection.at != "cutscore"
    return design.stopping.longest * (ESTIMATE_WORK if estimates else 1)


def _run_part(study: Study, part: Part) -> Tally:
    cell = study.cells[part.cell]
    simulated = cohorts(study, cell, part.first, part.n)
    try:
        return reduce(merged, (tally(study, cell.design, cohort) for cohort in simulated))
    except CutscoreError as error:  # such as a cap that preparation finds it cannot hold
        raise CutscoreError(f"cell {part.cell + 1}: {error}") if study.keys else error from None
