"""What `probclust blocks` prints, for people and as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probclust.cli.block_search import Blocks
from probclust.cli.edges import Edges
from probclust.cli.report import Report


@dataclass(frozen=True)
class BlockReport(Report):
    edges: Edges
    blocks: Blocks
    seed: int
    saved: Path | None

    @property
    def columns(self) -> list[str]:
        return self.edges.used

    @property
    def not_used(self) -> dict[str, str]:
        reason = "neither an end nor the weight; see --columns and --weights"
        return {name: reason for name in self.table.names if name not in self.columns}

    @property
    def notes(self) -> list[str]:
        return [*self.table.notes, *self.edges.notes, *self.blocks.notes]

    def lines(self) -> list[str]:
        return [
            *self.notes,
            "",
            self.blocks.comparison.summary(),
            "",
            self.blocks.fit.summary(),
            *["", f"Saved the best model to {self.saved}."] * bool(self.saved),
            *["", "For each node's block, pass --out or --json."] * (self.out is None),
        ]

    def members(self) -> dict[str, Any]:
        blocks = self.blocks
        fit, nodes = blocks.fit, blocks.nodes.cells.to_pydict()
        table = blocks.comparison.table.to_dict("records")
        return {
            "notes": [*self.notes, *blocks.comparison.notes],  # in print, the ranking has its own
            "kind": fit.kind,
            "self_loops": fit.self_loops,
            "seed": self.seed,
            "by": blocks.comparison.by,
            "table": table,
            "best": {
                "model": str(fit.model),
                "k": fit.k,
                "degree_corrected": table[0]["degree_corrected"],
                "icl": fit.icl,
                "converged": fit.converged,
                "sizes": fit.sizes,
                "affinity": fit.params["affinity"],
            },
            "nodes": nodes["node"],
            "sides": nodes.get("side"),
            "labels": blocks.results["label"].to_numpy(),
            "probabilities": blocks.results.filter(like="p_").to_numpy(),
            "saved": self.saved and str(self.saved),
        }
