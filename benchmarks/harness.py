"""Timing side by side: warm in this process, and cold with peak memory in a fresh one."""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Job = Callable[[], Any]


@dataclass
class Case:
    """One piece of work. `prepare(rng)` gives a description and a job for each tool, "probclust" first.

    A job returns its final objective, higher being better, so that equal work can be checked.
    Tools are imported inside their jobs: a cold run pays for its own imports only.
    """

    name: str
    prepare: Callable[[np.random.Generator], tuple[str, dict[str, Job]]]
    target: float
    repeats: int = 5
    cold_target: float | None = None


def fresh_size(rng: np.random.Generator, rows: int) -> int:
    """About `rows`, but never the same twice, so that nothing can be tuned to a size."""
    return int(rows * rng.uniform(0.9, 1.1))


def _timed(job: Job) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def objective_of(result: Any) -> float:
    """A job may return a function, so that working out its objective is not timed."""
    return float(result() if callable(result) else result)


def warm(job: Job, repeats: int, tune_threads: bool) -> tuple[float, float, int | None]:
    """The best time, the objective, and the thread limit that gave it."""
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        first, result = _timed(job)
        repeats = repeats if first < 2 or not tune_threads else 1
        timings = []
        for limit in sorted({1, os.cpu_count() or 1}) if tune_threads else [None]:
            with threadpool_limits(limit):
                time.sleep(0.2)  # lets the last tool's threads stop spinning
                timings.append((min(_timed(job)[0] for _ in range(repeats)), limit))
        seconds, limit = min(timings, key=lambda timing: timing[0])
        return seconds, objective_of(result), limit


def cold(case: str, tool: str, seed: int, threads: int | None) -> tuple[float, float]:
    """Seconds for a whole fresh process, less making its data, and its peak memory in MB."""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads)) if threads else {}
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks", "--seed", str(seed), "--child", tool, case]
    seconds, done = _timed(
        lambda: subprocess.run(command, env=os.environ | limits, capture_output=True, check=True)
    )
    report = json.loads(done.stdout.splitlines()[-1])
    return seconds - report["preparing"], report["peak"]


def child(case: Case, tool: str, seed: int) -> None:
    preparing, (_, jobs) = _timed(lambda: case.prepare(np.random.default_rng(seed)))
    jobs[tool]()
    print(json.dumps({"preparing": preparing, "peak": peak_megabytes()}))


def peak_megabytes() -> float:
    """Linux only. Unlike `getrusage`, this does not inherit the parent's peak."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
