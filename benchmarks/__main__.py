"""Print probclust's time and its ratio to each peer, as a Markdown table."""

import argparse
import math
import secrets
from collections.abc import Iterator
from typing import Any

from benchmarks import (
    bayesian,
    classical,
    gaussian,
    images,
    members,
    networks,
    scale,
    tables,
    topics,
    validation,
)
from benchmarks.harness import LONG, Case, child, run_child

CASES = {
    case.name: case
    for part in (gaussian, bayesian, tables, validation, topics, networks, images, classical, members, scale)
    for case in part.CASES
}
HEADER = ["case", "work", "tool", "warm s", "ratio", "target", "cold s", "cold ratio", "peak MB", "objective"]


def measure(case: Case, seed: int, with_cold: bool) -> Iterator[list[str]]:
    def timings(tool: str) -> dict[str, Any]:
        if not case.repeats:
            return run_child(case, "cold", tool, seed)
        report = run_child(case, "warm", tool, seed)
        cold_too = (
            with_cold
            and case.cold
            and (tool == "probclust" or case.cold_target or report.get("warm", 0) < LONG)
        )
        fresh = run_child(case, "cold", tool, seed, report["threads"]) if report and cold_too else {}
        return report | {name: fresh.get(name, math.nan) for name in ("cold", "peak")}

    ours = timings("probclust")
    for tool in ours["tools"]:
        own = tool == "probclust"
        times = ours if own else timings(tool)
        if "warm" not in times:
            yield ["", "", tool, "hung", *[""] * 6]
            continue
        work = ours["objective"] / times["objective"] if case.per_objective else 1
        ratio = work * times["warm"] / ours["warm"]
        target = case.other_targets.get(tool, case.target)
        cold_target = f" (target {case.cold_target:g}x)" if case.cold_target else ""
        cells = [
            f"{times['warm']:.{3 if times['warm'] >= 0.01 else 5}f}",
            "" if own else f"{ratio:.{2 if ratio < 1 else 1}f}x",
            "" if tool.startswith("probclust") or not target else f"{target:g}x",
            f"{times['cold']:.1f}",
            "" if own else f"{work * times['cold'] / ours['cold']:.1f}x{cold_target}",
            f"{times['peak']:.0f}",
            f"{times['objective']:.8g} {times['remark']}".strip(),
        ]
        lead = [case.name, ours["work"]] if own else ["", ""]
        yield [*lead, tool, *("" if cell.startswith("nan") else cell for cell in cells)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"beginnings of case names: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="fixes sizes and data")
    parser.add_argument("--warm-only", action="store_true")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(CASES[arguments.cases[0]], *arguments.child, arguments.seed)
        return
    print(f"seed {arguments.seed}\n")
    print(f"| {' | '.join(HEADER)} |\n|{' --- |' * len(HEADER)}")
    for name, case in CASES.items():
        if name.startswith(tuple(arguments.cases) or ""):
            for row in measure(case, arguments.seed, not arguments.warm_only):
                print(f"| {' | '.join(row)} |", flush=True)


main()
