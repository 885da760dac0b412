"""Timing side by side: each tool in processes of its own, warm, then cold with peak memory."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Job = Callable[[], Any]

LONG = 12  # seconds; more than any peer spends importing and compiling


@dataclass
class Case:
    """One piece of work. `prepare(rng)` gives a description and a job for each tool, "probclust" first.

    A job returns its final objective, higher being better, so that equal work can be checked.
    Tools are imported inside their jobs: a cold run pays for its own imports only.
    """

    name: str
    prepare: Callable[[np.random.Generator], tuple[str, dict[str, Job]]]
    target: float | None
    repeats: int = 5
    """With 0 there is only the cold run."""
    cold: bool = True
    """Whether a run in a fresh process says anything."""
    cold_target: float | None = None
    other_targets: dict[str, float | None] = field(default_factory=dict)
    """For the peers that `target` is not about."""
    per_objective: bool = False
    """Whether ratios compare objective per second, as for effective sample sizes."""
    patience: float = 60
    """Seconds after which a tool counts as hung, as gmmx does on jax 0.10 with many columns."""


class SelfTimed(NamedTuple):
    """What a job returns if it runs in another program, whose start is no part of a warm time."""

    seconds: float
    objective: Any


def fresh_size(rng: np.random.Generator, rows: int) -> int:
    """About `rows`, but never the same twice, so that nothing can be tuned to a size."""
    return int(rows * rng.uniform(0.9, 1.1))


def in_r(tool: str, code: str, x: np.ndarray) -> dict[str, Job]:
    """A job for R code that reads the table `x` and prints its seconds and objective, if R is here."""

    def job() -> SelfTimed:
        with tempfile.TemporaryDirectory() as folder:
            script, table = Path(folder, "job.R"), Path(folder, "x.txt")
            script.write_text("x <- read.table(commandArgs(TRUE)[1])" + code)
            np.savetxt(table, x)
            done = subprocess.run(["Rscript", script, table], capture_output=True, check=True)
        return SelfTimed(*map(float, done.stdout.split()))

    return {tool: job} if shutil.which("Rscript") else {}


def _timed(job: Job) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return result if isinstance(result, SelfTimed) else (time.perf_counter() - start, result)


def objective_of(result: Any) -> dict[str, Any]:
    """A job may return a function, so that working out its objective is not timed; and may add a remark."""
    result = result() if callable(result) else result
    objective, remark = result if isinstance(result, tuple) else (result, "")
    return {"objective": float(objective), "remark": remark}


def warm(job: Job, repeats: int, tune_threads: bool) -> dict[str, Any]:
    """The best time, the objective, and the thread limit that gave it."""
    from threadpoolctl import threadpool_limits

    first, result = _timed(job)
    if first > LONG and tune_threads:  # imports are then lost in the noise, and threads change little
        return {"warm": first, "threads": None} | objective_of(result)
    repeats = repeats if first < 2 or not tune_threads else 1
    timings = []
    for limit in sorted({1, os.cpu_count() or 1}) if tune_threads else [None]:
        with threadpool_limits(limit):
            time.sleep(0.2)  # lets threads stop spinning
            timings.append((min(_timed(job)[0] for _ in range(repeats)), limit))
    seconds, limit = min(timings, key=lambda timing: timing[0])
    return {"warm": seconds, "threads": limit} | objective_of(result)


def child(case: Case, mode: str, tool: str, seed: int) -> None:
    preparing, (work, jobs) = _timed(lambda: case.prepare(np.random.default_rng(seed)))
    report = {"work": work, "tools": list(jobs), "preparing": preparing}
    if mode == "warm":
        report |= warm(jobs[tool], case.repeats, tune_threads=not tool.startswith("probclust"))
    elif isinstance(result := jobs[tool](), SelfTimed):
        report["peak"] = float("nan")  # the memory may be another program's
    elif not case.repeats:
        report |= {"warm": float("nan")} | objective_of(result)
    print(json.dumps({"peak": peak_megabytes()} | report))


def run_child(case: Case, mode: str, tool: str, seed: int, threads: int | None = None) -> dict[str, Any]:
    """A child's report, with `cold`: its whole time less making its data. Empty if it hangs."""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads)) if threads else {}
    command = [
        sys.executable,
        "-Wignore",
        "-m",
        "benchmarks",
        case.name,
        f"--seed={seed}",
        "--child",
        mode,
        tool,
    ]
    run = partial(
        subprocess.run, env=os.environ | limits, stdout=subprocess.PIPE, check=True, timeout=case.patience
    )
    try:
        seconds, done = _timed(lambda: run(command))
    except subprocess.TimeoutExpired:
        return {}
    report = json.loads(done.stdout.splitlines()[-1])
    return report | {"cold": seconds - report["preparing"]}


def peak_megabytes() -> float:
    """Linux only. Unlike `getrusage`, this does not inherit the parent's peak."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
