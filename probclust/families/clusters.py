"""Fitted clusters, known by nothing but their reported parameters. All that a saved fit has, too."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probclust.data.design import Design
from probclust.data.table import Table
from probclust.runtime import quiet_product

_LEAST_INFORMATION = 1e-2  # a standard error of 10, in log odds for one SD of a term

Variable = tuple[Hashable, Any]
"""What a number of a profile is about: a column or a parameter, and its level or element, or None."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """Methods work on NumPy arrays of rows x columns, with NaN in the gaps."""

    family: Any
    table: Table
    """Only its description is used, not its rows."""
    params: dict[str, np.ndarray]
    """The first axis runs over the clusters, of one draw or of many."""

    title = "means"

    def by_column(self, name: str) -> np.ndarray:
        return self.params[name].reshape(-1, self.table.n_columns)

    def restored(self, count: int) -> tuple[Any, Any]:
        """`Components` that score rows, and the `count` clusters' parameters for them."""
        raise NotImplementedError

    def means(self, covariates: np.ndarray | None) -> np.ndarray:
        """Clusters x rows x columns. The clusters and rows may be left to broadcasting."""
        return self.by_column("mean")[:, None]

    def simulate(
        self, labels: np.ndarray, covariates: Any, rng: np.random.Generator, like: Any = None
    ) -> np.ndarray:
        """A row from each of the given clusters. It shares with `like` what the model takes as given."""
        raise NotImplementedError

    def measures(self) -> list[str]:
        """What the likelihood takes each column for: "continuous", a "count", a "share" or a "direction"."""
        return ["count" if self.family.discrete else "continuous"] * self.table.n_columns

    def undetermined(self, table: Table, shares: np.ndarray) -> dict[str, np.ndarray]:
        """Masks of the parameters that a table says nothing about, given weighted responsibilities."""
        unseen, d = unseen_columns(table, shares), table.n_columns
        masks = {}
        for name, values in self.params.items() if unseen.any() else ():
            if d == 1 or values.shape[1:2] == (d,):
                mask = unseen.reshape(*unseen.shape[: values.ndim], *[1] * (values.ndim - 2))
                masks[name] = np.broadcast_to(
                    mask | unseen[:, None] if name in ("covariance", "scale") and values.ndim == 3 else mask,
                    values.shape,
                )
        return masks

    def smoothed(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        """The probabilities and rates that can be 0, with half a count added to each."""
        return {}

    def row_shares(self) -> dict[str, tuple[Hashable, ...]]:
        """The parameters that are shares of a cluster's rows, each with its columns."""
        return {}

    def normal_scores(self, values: np.ndarray) -> np.ndarray | None:
        """Clusters x whole rows: Mahalanobis distances as standard normals, for elliptical clusters."""
        return None

    def taken_as_given(self, values: Any) -> np.ndarray:
        """Rows x something."""
        return np.zeros((values.shape[0], 0))

    def expect_gaps(self, shares: np.ndarray, values: np.ndarray, covariates: Any) -> np.ndarray:
        """The best guess at each gap, given rows x k responsibilities. Other cells are arbitrary."""
        return (shares.T[:, :, None] * self.means(covariates)).sum(axis=0)

    def draw_gaps(
        self, labels: np.ndarray, values: np.ndarray, covariates: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return self.simulate(labels, covariates, rng)

    def profile(self) -> dict[Variable, np.ndarray]:
        """What to report of each cluster: by default, its means."""
        return {
            (name, None): mean
            for name, mean in zip(self.table.columns, self.means(None)[:, 0].T, strict=True)
        }

    def headline(self) -> tuple[str, dict[Variable, np.ndarray]]:
        """What a summary shows, and what to call it."""
        return self.title, self.profile()

    def parameter_profile(self) -> dict[Variable, np.ndarray]:
        return {
            (name, element if values.ndim > 1 else None): numbers
            for name, values in self.params.items()
            for element, numbers in zip(self.elements(name), values.reshape(len(values), -1).T, strict=True)
        }

    def elements(self, name: str) -> list[str]:
        """A label for each number of a parameter. An axis of the data's width runs over its columns."""
        if hasattr(self.family, "element_labels") and (
            labels := self.family.element_labels(self.table, name)
        ):
            return labels
        shape, columns = self.params[name].shape[1:], self.table.columns
        return [
            ", ".join(
                str(columns[i] if size == len(columns) else i) for i, size in zip(place, shape, strict=True)
            )
            for place in np.ndindex(shape)
        ]


class OpaqueClusters(Clusters):
    """Of a family whose parameters have no known meaning."""

    def profile(self) -> dict[Variable, np.ndarray]:
        return self.parameter_profile()

    def headline(self) -> tuple[str, dict[Variable, np.ndarray]]:
        if "mean" in self.params and self.params["mean"].shape[1:] == (self.table.n_columns,):
            return "means", Clusters(self.family, self.table, self.params).profile()
        return "parameters", self.parameter_profile()


def unseen_columns(table: Table, shares: np.ndarray) -> np.ndarray:
    """Clusters x columns: where not even half a row has a value, as when a survey skips a question."""
    if not table.gaps:
        return np.zeros((shares.shape[1], table.n_columns), bool)
    seen = sum(shares[rows].T @ ~np.isnan(table.values[rows]) for rows in table.chunks())
    return (seen < 0.5) & (seen < 0.5 * shares.sum(axis=0)[:, None])


def loose_terms(design: Design, table: Table, weights: np.ndarray) -> np.ndarray:
    """Clusters x terms: the coefficients whose standard error is vast, given k x rows of information."""
    terms = design.matrix(table.covariates, table.weights)
    information = np.array([quiet_product(terms * own, terms.T.copy()) for own in weights])
    variances, axes = np.linalg.eigh(information)
    # Along each direction that is flat, the terms that take part in it, in the covariates' own units.
    flat = (variances < _LEAST_INFORMATION)[:, None] * axes
    parts = np.abs(design.in_own_units(flat.mT) * np.append(1, design.spread))
    return (parts > 0.05).any(axis=1)


def draw_levels(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A position along the last axis, with these probabilities."""
    if chances.ndim == 2 and len(chances) and not chances.strides[0]:  # every row has the same
        rungs = np.cumsum(chances[0])
        return np.searchsorted(rungs, rng.random(len(chances)) * rungs[-1])
    ladder = np.cumsum(chances, axis=-1)
    return (ladder < rng.random((*ladder.shape[:-1], 1)) * ladder[..., -1:]).sum(axis=-1)
