"""What components that are made of others have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.table import Table
from probclust.families.base import Components
from probclust.runtime import pytree


@pytree
class Composite(Components):
    """Parameters and statistics are tuples with an element for each part."""

    parts: tuple[Components, ...]

    @abstractmethod
    def table_for(self, number: int, table: Table) -> Table: ...

    def narrow(self, number: int, per_slot: Any) -> Any:
        """What concerns one part, of arrays that have every slot."""
        return per_slot

    def widen(self, number: int, own: Any) -> Any:
        return own

    def slots_of(self, number: int, slots: int) -> int:
        return slots

    @property
    def runs_in_numpy(self) -> bool:
        return all(part.runs_in_numpy for part in self.parts)

    @property
    def monotone(self) -> bool:
        return all(part.monotone for part in self.parts)

    @property
    def rugged(self) -> bool:
        return all(part.rugged for part in self.parts)

    @property
    def hides_cells(self) -> bool:
        return any(part.hides_cells for part in self.parts)

    @property
    def densities(self) -> list[Any]:
        return [density for part in self.parts for density in part.densities]

    def reading(self, table: Table) -> Self:
        return replace(
            self, parts=tuple(part.reading(self.table_for(i, table)) for i, part in enumerate(self.parts))
        )

    def for_labelling(self) -> Self:
        return replace(self, parts=tuple(part.for_labelling() for part in self.parts))

    def row_order(self, table: Table) -> np.ndarray | None:
        keys = (
            part.row_order(self.table_for(i, table)) for i, part in enumerate(self.parts) if part.hides_cells
        )
        return next((key for key in keys if key is not None), None)

    def width(self, slots: int) -> int:
        return sum(part.width(self.slots_of(i, slots)) for i, part in enumerate(self.parts))

    def row_cost(self, slots: int) -> float:
        return sum(part.row_cost(self.slots_of(i, slots)) for i, part in enumerate(self.parts))

    def rows_needed(self) -> int:
        return max(part.rows_needed() for part in self.parts)

    def blank(self, slots: int) -> tuple[Any, Any]:
        params, statistics = zip(*(part.blank(slots) for part in self.parts), strict=True)
        return params, statistics

    def loosened(self, statistics: Any) -> Any:
        return tuple(part.loosened(own) for part, own in zip(self.parts, statistics, strict=True))

    def blend(self, old: Any, new: Any, share: Array) -> Any:
        return tuple(part.blend(old[i], new[i], share) for i, part in enumerate(self.parts))

    def summarise(self, params: Any, sizes: Array, sums: Any) -> Any:
        return tuple(
            self.widen(i, part.summarise(self.narrow(i, params[i]), self.narrow(i, sizes), sums[i]))
            for i, part in enumerate(self.parts)
        )

    def _step(
        self, method: str, sizes: Array, statistics: Any, previous: Any, active: Array
    ) -> tuple[Any, Any]:
        steps = [
            getattr(part, method)(*self.narrow(i, (sizes, statistics[i], previous[i], active)))
            for i, part in enumerate(self.parts)
        ]
        return tuple(self.widen(i, params) for i, (params, _) in enumerate(steps)), sum(
            term for _, term in steps
        )

    def maximise(self, sizes: Array, statistics: Any, previous: Any, active: Array) -> tuple[Any, Any]:
        return self._step("maximise", sizes, statistics, previous, active)

    def expect(self, sizes: Array, statistics: Any, previous: Any, active: Array) -> tuple[Any, Any]:
        return self._step("expect", sizes, statistics, previous, active)

    def draw(self, key: Array, sizes: Array, statistics: Any, previous: Any, active: Array) -> Any:
        return tuple(
            self.widen(i, part.draw(own, *self.narrow(i, (sizes, statistics[i], previous[i], active))))
            for i, (part, own) in enumerate(
                zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
            )
        )

    def flaw(self, params: Any, sizes: np.ndarray, statistics: Any, table: Table) -> str:
        flaws = (
            part.flaw(
                self.narrow(i, params[i]),
                self.narrow(i, sizes),
                self.narrow(i, statistics[i]),
                self.table_for(i, table),
            )
            for i, part in enumerate(self.parts)
        )
        return next(filter(None, flaws), "")

    def n_parameters(self, k: int) -> int:
        return sum(part.n_parameters(self.slots_of(i, k)) for i, part in enumerate(self.parts))
