"""Mixture fits that do not hold all the rows behind them: those of streams, and those that were updated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probclust.data.streamed import Chunk, Whole
from probclust.data.table import Table
from probclust.errors import NotAvailableError
from probclust.inference.online import Forgetting, Memory, remembered_sizes, updated
from probclust.inference.rows import Output
from probclust.memory import require_memory
from probclust.models.kmeans import Centres
from probclust.results import report
from probclust.results.fit import frozen
from probclust.results.mixture_fit import MixtureFit, Totals
from probclust.runtime import scope

if TYPE_CHECKING:
    import pandas as pd


class _PartialFit(MixtureFit):
    _holds: ClassVar[str]

    def _data(self, member: str, advice: str = "") -> Table:
        raise NotAvailableError(f"{member} needs all the rows in memory, and {self._holds}")


@dataclass(frozen=True, eq=False, repr=False)
class StreamedFit(_PartialFit):
    """Members with a value for each row read the stream again, and cover this process's rows."""

    _whole: Whole | None = None

    _holds = "this fit read them in blocks"

    def _shared(self) -> "StreamedFit":
        """With the totals of all processes, worked out while all are here to take part."""
        if self._rows_read("this").team.size > 1:
            hasattr(self, "log_likelihood")
        return self

    def _rows_read(self, member: str) -> Whole:
        if self._whole is None:
            raise NotAvailableError(
                f"{member} is not saved with a fit that read its rows in blocks: use predict"
            )
        return self._whole

    def _blocks_of(self, output: Output) -> Iterator[np.ndarray]:
        return self._rows_read(output).map(lambda chunk: self._predictor.for_all_rows(chunk.table, output))

    def _collected(self, output: Output) -> np.ndarray:
        shape = (self._rows_read(output).census.n_rows, *[self.k] * (output == "responsibilities"))
        require_memory(8 * np.prod(shape, dtype=float), output, "use fit.write(path) or fit.frames()")
        result, first = np.empty(shape, int if output == "labels" else float), 0
        for block in self._blocks_of(output):
            result[first : (first := first + len(block))] = block
        return frozen(result)

    @cached_property
    def responsibilities(self) -> np.ndarray:
        return self._collected("responsibilities")

    @cached_property
    def labels(self) -> np.ndarray:
        return self._collected("labels")

    @cached_property
    def entropy(self) -> np.ndarray:
        return self._collected("entropy")

    @property
    def _counted_responsibilities(self) -> np.ndarray:
        return self._predictor.for_counted_rows(self._table, "responsibilities")

    def frames(self) -> Iterator["pd.DataFrame"]:
        def frame(chunk: Chunk) -> "pd.DataFrame":
            shares, index = self._predictor.for_all_rows(chunk.table, "responsibilities"), chunk.table.index
            return report.frame_of(shares, chunk.part.rows if index is None else index)

        return self._rows_read("frames").map(frame)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        require_memory(
            16 * (self.k + 2) * self._rows_read("to_frame").census.n_rows, "to_frame", "use fit.write(path)"
        )
        return pd.concat(self.frames())

    def _responsibility_blocks(self) -> tuple[tuple[int, ...], Iterator[np.ndarray]]:
        return (self._rows_read("write").census.n_rows, self.k), self._blocks_of("responsibilities")

    def classification_table(self, normalize: str | None = "label") -> "pd.DataFrame":
        return self._data("classification_table")

    def merge(self, k: int | None = None) -> Any:
        return self._data("merge")

    @property
    def n(self) -> float:
        return round(self._table.n, 6)

    @cached_property
    def _n_gaps(self) -> int:
        return self._rows_read("the number of gaps").census.n_gaps if self._table.gaps else 0

    @cached_property
    def _totals(self) -> Totals:
        return Totals(
            *map(float, self._rows_read("log_likelihood").total(lambda chunk: self._totals_of(chunk.table)))
        )


@dataclass(frozen=True, eq=False, repr=False)
class UpdatedFit(_PartialFit):
    """Its rows and scores are those of the latest batch. Its `sizes` count all that it remembers."""

    _past: tuple[Memory, ...] = ()

    _holds = "an updated fit has only the latest batch"

    @property
    def _memories(self) -> tuple[Memory, ...]:
        return self._past

    @cached_property
    def sizes(self) -> np.ndarray:
        return frozen(remembered_sizes(self._solution)[: self.k])

    @cached_property
    def undetermined(self) -> dict[str, np.ndarray]:
        return {}

    @cached_property
    def history(self) -> np.ndarray:
        if not isinstance(self._solution.structure, Centres):
            return frozen([self.log_likelihood])
        gaps = self._table.values - self.params["mean"][self._counted_labels]
        return frozen([np.einsum("n,nd,nd", self._table.weights, gaps, gaps)])


def update(fit: MixtureFit, batch: Table, forgetting: Forgetting) -> UpdatedFit:
    with scope():
        fit._settled.require_support(batch)
        solution, past = updated(fit._resumable, fit._memories, batch, forgetting)
    return UpdatedFit(
        fit.model, fit.engine, solution, batch, fit._layout, fit._settled, fit._room, _past=past
    )
