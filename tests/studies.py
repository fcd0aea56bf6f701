"""Small studies for tests."""

import numpy as np

import cutscore
from cutscore.compiler.plan import plan_for
from cutscore.preparation.designs import prepared
from cutscore.simulation import AS_THE_BANK_SAYS, simulate_cohort
from cutscore.studies.results import TABLES
from cutscore.studies.simulation import log_of
from tests.designs import MAP, SPRT

DESIGN = {"cutscores": [0.5], "bank": {"recipe": {"n": 60}, "D": 1.702}, "stopping": SPRT} | MAP
AIMS = {"selection.at": ["cutscore", "estimate"]}


def make_study(design=None, **settings):
    """300 examinees on `make_design`'s test, with any top-level key of either replaced."""
    usual = {"design": DESIGN | (design or {}), "examinees": {"n": 300}}
    return cutscore.load_study(usual | settings)


def tables(results):
    return {name: getattr(results, name) for name in TABLES}


def simulate_log(design, seed, examinee, theta, earlier=(), behaviour=AS_THE_BANK_SAYS):
    """One examinee's events. Under item eligibility, `earlier` has the θ of those before."""
    ready, first = prepared(design), examinee - len(earlier)
    kept = {"keep_paths": True, "keep_admission": bool(plan_for(ready).selector.max_rate)}
    thetas = np.append(earlier, theta)
    results = simulate_cohort(ready, seed, first, thetas, behaviour=behaviour, **kept)
    return log_of(design, seed, examinee, behaviour, results, len(earlier))
