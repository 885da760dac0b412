"""What the user says about rows besides their values, and what follows for the rows that count."""

from typing import Any, NamedTuple

import numpy as np

from probclust.data.blocks import Context, padded, sealed
from probclust.team import ALONE, Team


class Remarks(NamedTuple):
    """Each has a value for every input row, or is None."""

    frequencies: Any = None
    sampling_weights: Any = None
    covariates: Any = None
    groups: Any = None
    """Positions in `group_names`."""
    known: Any = None
    """Clusters, or -1."""
    group_names: Any = None
    classes: tuple[Any, ...] = ()
    """The known label that each of the first clusters stands for."""
    held_out: Any = None
    """For a graph, 2 x pairs: the rows and columns of the links that are unknown."""
    grid: Any = None
    """For an image, where the rows lie."""
    preparation: Any = None
    """What made the rows from the user's."""
    census: Any = None
    """If the rows are a sample of a stream, what is known of the whole."""
    row_numbers: Any = None
    """Their positions in it."""
    team: Team = ALONE
    """Those that hold the other rows."""

    def weighing(self) -> np.ndarray | None:
        """Which rows have any weight."""
        given = [weights > 0 for weights in (self.frequencies, self.sampling_weights) if weights is not None]
        return np.logical_and.reduce(given) if given else None

    def divide(self, counted: np.ndarray | None) -> dict[str, Any]:
        """The fields of a table in which these rows count."""
        inside: Any = slice(None) if counted is None else counted
        outside: Any = slice(0) if counted is None else ~counted
        fitted, apart, names = Context(), Context(), None
        if self.covariates is not None:
            fitted, apart = Context(sealed(self.covariates[inside])), Context(self.covariates[outside])
        if self.known is not None:
            fitted = fitted._replace(known=sealed(self.known[inside], dtype=np.int32))
            apart = apart._replace(known=self.known[outside])
        weights = None if self.frequencies is None else self.frequencies[inside]
        survey = None if self.sampling_weights is None else self.sampling_weights[inside]
        if self.groups is not None:
            present, firsts, numbers = np.unique(self.groups[inside], return_index=True, return_inverse=True)
            names, renumbered = self.group_names[present], np.full(len(self.group_names), -1)
            renumbered[present] = np.arange(len(present))
            copies = None if survey is None else sealed(survey / survey[firsts].mean())
            fitted = fitted._replace(groups=sealed(numbers, dtype=np.int32), copies=copies)
            apart = apart._replace(groups=renumbered[self.groups[outside]])
        elif survey is not None and len(survey):
            weights = survey / np.average(survey, weights=weights) * (1 if weights is None else weights)
        return {
            "frequency_buffer": None if weights is None else padded(weights),
            "context": fitted,
            "uncounted_context": apart,
            "group_names": names,
        }
