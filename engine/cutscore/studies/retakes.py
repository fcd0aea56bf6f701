"""Let those who did not pass sit again, without the items that they have seen.

A retake is what a start with `exclude_seen` would give, and is refused when that would be.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from cutscore.blueprints.programme import Matrix
from cutscore.blueprints.solver import Solver, UndecidedError
from cutscore.design.design import Design
from cutscore.design.study import Study
from cutscore.design.sufficiency import check_start, shadow_test_among
from cutscore.kernels.data import POOL_EXHAUSTED
from cutscore.preparation.designs import prepared
from cutscore.simulation import Behaviour, simulate_cohort
from cutscore.studies.cohorts import SimulatedCohort, derived_seed
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.errors import CutscoreError


def retakes(study: Study, design: Design, cohort: SimulatedCohort) -> tuple[Flags, Ints, Flags]:
    """Return who ever passed, how many retakes each asked for, and whose last was refused.

    To pass is to reach the lowest cutscore. Nobody asks again after a refusal.
    """
    assert cohort.seen is not None
    design, seen, passed = prepared(design), cohort.seen.copy(), cohort.results.category > 0
    asked, refused = np.zeros(len(passed), np.int64), np.zeros(len(passed), bool)
    for attempt in range(2, study.examinees.attempts + 1):
        asking = np.flatnonzero(~passed & ~refused)
        asked[asking] += 1
        refused[asking] = [not _may_start(design, seen[examinee]) for examinee in asking]
        sitting, seed = asking[~refused[asking]], derived_seed(f"attempt {attempt}", study.seed)
        thetas, theirs = cohort.true_theta[sitting], seen[sitting]
        categories, refused[sitting] = sit_again(
            design, seed, cohort.first, thetas, cohort.behaviour, theirs
        )
        passed[sitting], seen[sitting] = categories > 0, theirs
    return passed, asked, refused


def _may_start(design: Design, seen: Flags) -> bool:
    """Flag the rest of each set that was seen, and then make the first check of a live start."""
    ids = {design.item_ids[item] for item in np.flatnonzero(seen).tolist()}
    if design.programme and design.sets:
        ids = design.programme.with_sets(ids)
        seen[[design.pool.index[item] for item in ids]] = True
    if design.assembly and not ids.isdisjoint(design.assembly.forced):
        return False  # as the solver would find, far more slowly
    try:
        check_start(design, tuple(ids), ())
    except CutscoreError:
        return False
    return True


def sit_again(
    design: Design, seed: int, first: int, thetas: Floats, behaviour: Behaviour, seen: Flags
) -> tuple[Ints, Flags]:
    """Return each examinee's category, and whether no test could begin. `seen` gains their items.

    As in a live start, the solver has the last word on a blueprint.
    """
    sit = partial(simulate_cohort, design, seed, behaviour=behaviour)
    results = sit(first, thetas, seen=seen)
    refused = (results.length == 0) & (results.reason == POOL_EXHAUSTED)
    if assembled := design.assembled:
        solver, too_few = Solver(assembled.matrix), set[int]()
        for k in np.flatnonzero(refused).tolist():
            left = assembled.programme.without(np.flatnonzero(seen[k]).tolist())
            # The solver is slow, so skip what is plainly too few, or is part of what proved so.
            bits = int.from_bytes(np.packbits(left).tobytes())
            if _misses_a_floor(solver.matrix, left) or any(bits & more == bits for more in too_few):
                continue
            allowed, one = np.resize(left, len(assembled.matrix.usable)), slice(k, k + 1)
            with suppress(UndecidedError):
                if (test := shadow_test_among(assembled, solver, allowed)) is None:
                    too_few.add(bits)
                else:
                    repaired = sit(first + k, thetas[one], seen=seen[one], shadow_test=test)
                    results.category[one], refused[one] = repaired.category, False
    return results.category, refused


def _misses_a_floor(matrix: Matrix, left: Flags) -> bool:
    """Whether some rule asks for more than all the units that are left, each given once."""
    weights = matrix.weights.clip(0) * np.pad(left, (0, len(left)))[matrix.columns]
    most = np.bincount(matrix.rows, weights, len(matrix.low))
    return bool((most < matrix.low).any())
