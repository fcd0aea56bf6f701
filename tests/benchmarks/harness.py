"""What every benchmark shares: a row of the table, and ways to time."""

import os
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


def command_cost(*arguments):
    """Run `cutscore` with these arguments in a new process."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([*CUTSCORE, *map(str, arguments)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_mib)
