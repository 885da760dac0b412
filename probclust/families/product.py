"""Families side by side, each over columns of its own, independent within a cluster."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probclust.data.blocks import Block
from probclust.data.table import Table
from probclust.families.base import Form, Result
from probclust.families.composite import Composite
from probclust.runtime import pytree, static


@pytree
class Product(Composite):
    positions: tuple[tuple[int, ...], ...] = static()
    suffixes: tuple[str, ...] = static()
    """What each part's parameters have after their names."""

    @property
    def mean_base(self) -> Any:
        return sum(part.mean_base for part in self.parts)

    def table_for(self, number: int, table: Table) -> Table:
        return table.part(self.positions[number])

    def form(self, params: Any) -> Form:
        return _Summed(self.positions, [part.form(own) for part, own in zip(self.parts, params, strict=True)])

    def with_form(self, params: Any, dtype: Any, run: Callable[[Form], Result]) -> Result:
        """Each choice of form compiles the whole pass again, so only the first part gets one."""
        others = [part.form(own) for part, own in zip(self.parts[1:], params[1:], strict=True)]
        return self.parts[0].with_form(
            params[0], dtype, lambda form: run(_Summed(self.positions, [form, *others]))
        )

    def describe(self, draws: Any) -> dict[str, np.ndarray]:
        parts = zip(self.parts, draws, self.suffixes, strict=True)
        return {
            name + suffix: value for part, own, suffix in parts for name, value in part.describe(own).items()
        }


class _Summed(Form):
    def __init__(self, positions: Sequence[Sequence[int]], forms: Sequence[Form]):
        self.positions, self.forms = positions, forms

    def _parts(self, block: Block) -> list[tuple[Form, Block]]:
        def own(number: int, positions: Sequence[int]) -> Block:
            adjacent = positions[-1] - positions[0] == len(positions) - 1
            columns = slice(positions[0], positions[-1] + 1) if adjacent else np.array(positions)
            key = None if block.key is None else jax.random.fold_in(block.key, number)
            return block._replace(values=block.values[:, columns], key=key)

        return [(form, own(number, self.positions[number])) for number, form in enumerate(self.forms)]

    def features(self, block: Block) -> Any:
        return [form.features(own) for form, own in self._parts(block)]

    def base(self, block: Block) -> Any:
        return sum(form.base(own) for form, own in self._parts(block))

    def log_likelihoods(self, features: Any) -> Any:
        return sum(form.log_likelihoods(own) for form, own in zip(self.forms, features, strict=True))

    def sums(self, features: Any, responsibilities: Array) -> Any:
        return tuple(form.sums(own, responsibilities) for form, own in zip(self.forms, features, strict=True))

    def finish(self, sums: Any) -> tuple[Any, Any]:
        finished = [form.finish(own) for form, own in zip(self.forms, sums, strict=True)]
        return tuple(own for own, _ in finished), sum(correction for _, correction in finished)
