"""Print probclust's time and its ratio to each peer, as a Markdown table."""

import argparse
import secrets

import numpy as np

from benchmarks import gaussian
from benchmarks.harness import Case, child, cold, warm

CASES = {case.name: case for case in gaussian.CASES}
HEADER = ["case", "work", "tool", "warm s", "ratio", "target", "cold s", "cold ratio", "peak MB", "objective"]


def measure(case: Case, seed: int, with_cold: bool) -> list[list[str]]:
    work, jobs = case.prepare(np.random.default_rng(seed))
    rows, ours = [], None
    for tool, job in jobs.items():
        seconds, objective, threads = warm(job, case.repeats, tune_threads=ours is not None)
        fresh, peak = cold(case.name, tool, seed, threads) if with_cold else (np.nan, np.nan)
        if ours is None:
            ours, lead, ratios = (seconds, fresh), [case.name, work], ["", "", ""]
        else:
            cold_target = f" (target {case.cold_target:g}x)" if case.cold_target else ""
            lead = ["", ""]
            ratios = [
                f"{seconds / ours[0]:.1f}x",
                f"{case.target:g}x",
                f"{fresh / ours[1]:.1f}x{cold_target}",
            ]
        cells = [f"{seconds:.3f}", *ratios[:2], f"{fresh:.1f}", ratios[2], f"{peak:.0f}", f"{objective:.8g}"]
        rows.append([*lead, tool, *("" if cell.startswith("nan") else cell for cell in cells)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"beginnings of case names: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="fixes sizes and data")
    parser.add_argument("--warm-only", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(CASES[arguments.cases[0]], arguments.child, arguments.seed)
        return
    print(f"seed {arguments.seed}\n")
    print(f"| {' | '.join(HEADER)} |\n|{' --- |' * len(HEADER)}")
    for name, case in CASES.items():
        if name.startswith(tuple(arguments.cases) or ""):
            for row in measure(case, arguments.seed, not arguments.warm_only):
                print(f"| {' | '.join(row)} |", flush=True)


main()
