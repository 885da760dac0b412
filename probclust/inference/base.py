"""The engine protocol."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probclust.data.table import Table
from probclust.families.base import Params
from probclust.inference.progress import Progress
from probclust.models.base import Structure

Estimator = Literal["maximum likelihood", "MAP", "hard EM"]


@dataclass(frozen=True, eq=False)
class Problem:
    """What an engine is asked to fit."""

    table: Table
    structure: Structure
    seed: int
    init: np.ndarray | None
    """Labels or responsibilities for the rows that count."""
    progress: Progress


@dataclass(frozen=True, eq=False)
class Solution:
    """What an engine found, as plain state."""

    structure: Structure
    params: Params
    shares: np.ndarray
    """The part of the data in each cluster."""
    history: np.ndarray
    converged: bool
    hard: bool
    estimator: Estimator
    starts: int = 1
    starts_at_best: int = 1
    collapse: str = ""
    """Why maximum likelihood failed, if it did."""
    labels: np.ndarray | None = None
    """Each row's cluster, if the engine knows it already; -1 where it does not."""


class Engine(ABC):
    @abstractmethod
    def solve(self, problem: Problem) -> Solution: ...
