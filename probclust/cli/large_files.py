"""Clusters a file that is too large to hold: the model is chosen on a sample, and then fitted to all rows."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as compute

import probclust as pc
from probclust.cli.new_rows import match_rows
from probclust.cli.options import ReadOptions
from probclust.cli.reading import map_parts, read_parts
from probclust.cli.table import Table
from probclust.data.roles import MOST_LEVELS
from probclust.results.fit import Fit
from probclust.results.report import frame_of

SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class LargeFile:
    path: Path
    options: ReadOptions

    def sample(self, size: int, seed: int) -> Table:
        """Random rows, and the first with each value of a column that has few, so that no level is missed."""
        rng, kept, keys, total = np.random.default_rng(seed), None, np.zeros(0), 0
        levels: dict[int, set[Any] | None] = {}
        for part in read_parts(self.path, self.options):
            own = rng.random(len(part.places))
            own[_first_of_new_levels(part, levels)] = -1
            kept, keys, total = (
                part if kept is None else kept.followed_by(part),
                np.append(keys, own),
                total + len(own),
            )
            rows = np.sort(np.argsort(keys, kind="stable")[: size + np.count_nonzero(keys < 0)])
            kept, keys = replace(kept, cells=kept.cells.take(rows), places=kept.places[rows]), keys[rows]
        assert kept is not None
        note = (
            f"The models were ranked on a sample of {len(keys):,} rows, and the best was then fitted to all."
        )
        return replace(kept, notes=(*kept.notes, note), total=total)

    def refit(self, best: Fit, seed: int) -> Fit:
        """Each pass reads a temporary copy of the columns used, as parsing text again would take far
        longer."""
        with tempfile.TemporaryDirectory(prefix="probclust-") as folder:
            frames = map_parts(
                lambda part: match_rows(best, part, self.options).frame, self.path, self.options
            )
            for number, frame in enumerate(frames):
                frame.to_parquet(Path(folder, f"{number:09}.parquet"), compression=None, use_dictionary=False)
            fit = pc.fit(best._settled, folder, init=best, seed=seed)
            fit.summary()  # while the copy is there to be scored
        return fit

    def labelled(self, fit: Fit) -> Iterator[tuple[Table, pd.DataFrame]]:
        def label(part: Table) -> tuple[Table, pd.DataFrame]:
            frame = match_rows(fit, part, self.options).frame
            return part, frame_of(fit.predict_proba(frame), frame.index)

        return map_parts(label, self.path, self.options)


def _first_of_new_levels(part: Table, levels: dict[int, set[Any] | None]) -> list[int]:
    rows: list[int] = []
    for column, cells in enumerate(part.cells.columns):
        if (known := levels.setdefault(column, set())) is None or pa.types.is_nested(cells.type):
            continue
        cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
        present = compute.unique(cells).drop_null()
        names = list(map(str, present[: MOST_LEVELS + 1].to_pylist()))
        new = [number for number, name in enumerate(names) if name not in known]
        known.update(names)
        if len(known) > MOST_LEVELS:
            levels[column] = None
        elif new:
            rows += compute.index_in(present.take(new), cells).to_pylist()
    return rows
