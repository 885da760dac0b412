"""The clusters' side of a coupled model: from the labels' counts to what each word, cell or row says."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from probclust.data.table import Table

Logs = Float[Array, "words slots"]
Own = Any
"""What an emission keeps between sweeps."""


class Emission(ABC):
    """A pytree. All but the NumPy methods are for compiled code."""

    @abstractmethod
    def first(self, table: Table, shares: np.ndarray, learnt: Own | None) -> tuple[Own, int]:
        """From rows x k proportions, with how many updates it needs before it can be used. NumPy."""

    @abstractmethod
    def update(self, rule: str, counts: Array, own: Own, active: Any, learning: Any) -> tuple[Own, Any, Any]:
        """The parameter step: with `Logs`, or `Factors` ready for use, and a term of the objective."""

    @abstractmethod
    def estimate(self, rule: str, counts: np.ndarray, own: Own) -> dict[str, np.ndarray]:
        """NumPy."""

    def constants(self, own: Own) -> dict[str, float]:
        return {}

    @abstractmethod
    def draw(
        self, key: Array, counts: Array, own: Own, variational: bool
    ) -> tuple[Own, Logs, dict[str, Any]]:
        """From the posterior given the counts, with the draw by name."""

    def report(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return draws

    @abstractmethod
    def guess(self, counts: np.ndarray, own: Own) -> tuple[np.ndarray, np.ndarray]:
        """The centre and spread of the free parameters. NumPy."""

    @abstractmethod
    def at(self, free: Array, counts: Array, own: Own) -> tuple[Logs, Any, dict[str, Any]]:
        """With the free parameters' log prior, and their values by name."""
