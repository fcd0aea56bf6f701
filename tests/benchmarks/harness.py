"""What every benchmark shares: a row of the table, and ways to time."""

import subprocess
import sys
import time
from typing import NamedTuple

CUTSCORE = [sys.executable, "-m", "cutscore_workers"]


class Row(NamedTuple):
    case: str
    measured: str  # with its unit
    against: str = ""  # as a ratio to a peer or baseline of the same run
    peak_mib: float | None = None


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def cpu_seconds(work, repeats=3):
    """The least CPU time of several runs, which is the one least disturbed."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def server_seconds(served, work):
    """The CPU time that the processes of a `Served` spend during `work`."""

    def spent():
        return sum(sum(process.cpu_times()[:4]) for process in served.processes())

    before = spent()
    work()
    return spent() - before


# A child starts with its parent's peak memory, so a small process in between runs the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_mib)
"""


def command_cost(*arguments):
    """Run `cutscore` with these arguments in a new process."""
    return process_cost(*CUTSCORE, *arguments)


def process_cost(*command):
    measured = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)])
    return Cost(*map(float, measured.split()))
