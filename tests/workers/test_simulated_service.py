"""The whole service under one seed. `tests/simulation` holds the simulation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.plans import plan_for
from tests.simulation.runs import run, shrunk
from tests.simulation.transport import Network

RARE = [13423, 13596, 13665, 16619, 16783, 17930, 19583]  # each has faults that seldom meet


@pytest.mark.parametrize("seeds", [*(range(n, n + 25) for n in range(0, 100, 25)), RARE], ids=str)
def test_every_invariant_holds(seeds):
    for seed in seeds:
        result = run(plan_for(seed))
        assert not result.failure, str(shrunk(result))


def test_the_model_takes_no_request_for_a_failure_because_its_copy_overtook_it(monkeypatch):
    monkeypatch.setattr(Network, "copies", lambda _: 2)
    result = run(plan_for(5, ["candidate"])._replace(apis=2))
    attempts = [attempt for sitting in result.model.sittings for attempt in sitting.attempts]
    assert not result.failure and len(attempts) > 10
    assert not [attempt for attempt in attempts if attempt.is_failure]


@pytest.mark.slow
def test_a_seed_gives_the_same_run_after_other_runs_and_in_another_process():
    seeds = range(100, 106)
    digests = {seed: run(plan_for(seed)).digest() for seed in reversed(seeds)}
    assert len(set(digests.values())) == len(seeds)
    script = (
        "from tests.simulation import plans, runs\n"
        f"for seed in {seeds}: print(runs.run(plans.plan_for(seed)).digest())"
    )
    elsewhere = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert elsewhere.stdout.split() == [digests[seed] for seed in seeds], elsewhere.stderr
