"""`pc.lrt`: the parametric bootstrap likelihood-ratio test (McLachlan 1987)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.gaussian.codes import code_of
from probclust.geometry.seeding import bisect
from probclust.geometry.spaces import embed
from probclust.inference.base import Solution
from probclust.inference.progress import Progress
from probclust.inference.refits import Refitter
from probclust.inference.rows import score_rows
from probclust.inference.starts import starts_for
from probclust.results.fit import Fit
from probclust.results.summary import Summarised
from probclust.runtime import parallel_map, scope
from probclust.selection.likeness import difference_between, same_rows
from probclust.selection.replicates import batches, one_row_each, require_fit, simulate

_TOLERANCE = 0.05  # nats
_SCREENING = 10
_THOROUGH = 20


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest(Summarised):
    statistic: float
    """Twice the difference of the two fits' log-likelihoods."""
    p_value: float
    matched: float
    """The statistic as the replicates' own search finds it in the data. The p-value is this one's."""
    replicates: np.ndarray
    """The statistic in each replicate whose refits did not collapse."""
    _models: tuple[str, str]

    def summary(self) -> str:
        lines = [
            f"{self._models[0]} against {self._models[1]}: likelihood ratio {self.statistic:.2f}, "
            f"p = {self.p_value:.3g} from {len(self.replicates)} replicates of the first"
        ]
        if abs(self.statistic - self.matched) > 0.5:
            lines.append(
                f"The p-value is for {self.matched:.2f}, which the replicates' search finds in the data."
            )
        return "\n".join(lines)


def lrt(
    small: Fit,
    large: Fit,
    replicates: int = 199,
    *,
    starts: int = 1,
    seed: Any = 0,
    progress: bool | None = None,
) -> RatioTest:
    """Test whether `large` fits better than it would if `small` were true. A small p-value says that it does.

    Args:
        small, large: maximum-likelihood fits to the same data. The first is a special case of the second.
        starts: fresh starts for `large` in each replicate, besides the splits of `small`'s clusters.
    """
    table, _ = require_fit(small, "small", "lrt"), require_fit(large, "large", "lrt")
    replicates, starts, seed = (
        whole_number("replicates", replicates),
        whole_number("starts", starts),
        read_seed(seed),
    )
    for name, fit in (("small", small), ("large", large)):
        # A spare cluster often has nothing but collapsed maxima, and that is no evidence for it.
        if fit.estimator != "maximum likelihood" and not (fit.collapse and fit is large):
            cause = f"every start of {name} collapsed" if fit.collapse else f"{name} is by {fit.estimator}"
            raise InputError(f"lrt needs maximum-likelihood fits, but {cause}")
    if difference := difference_between(small, large) or (
        "rows in another order" * (not same_rows(small, large))
    ):
        raise InputError(f"small and large are fits to different data ({difference}), so cannot be compared")
    if small.n_parameters >= large.n_parameters or small.k > large.k:
        raise InputError(
            f"small must be a special case of large, but it has k = {small.k} and "
            f"{small.n_parameters} parameters, "
            f"against k = {large.k} and {large.n_parameters}"
        )
    if (table.codings.keys(), table.columns) != (large._table.codings.keys(), large._table.columns):
        raise InputError(
            "small and large must have the same columns in the same order, and the same categorical ones"
        )
    statistic = 2 * (large.log_likelihood - small.log_likelihood)
    if not _covariance_is_nested(small, large) or (statistic < -1 and not large.collapse):
        raise InputError(
            f"{small.model} is not a special case of {large.model}, whose log-likelihood is "
            f"{statistic / 2:+.2f} "
            "from it, unless that fit missed its maximum: use pc.compare"
        )
    with scope(), Progress(progress, "lrt", "replicate", replicates) as bar:
        ratios = _Ratios(small, large, seed)
        matched, null = ratios.run(replicates, starts, bar)
        # If the quick search has missed a maximum that is no chance clump, search harder everywhere.
        if starts < _THOROUGH and matched < null.max() < statistic / 2:
            matched, null = ratios.run(replicates, _THOROUGH, bar)
    null.flags.writeable = False
    return RatioTest(statistic, _p_value(matched, null), matched, null, (str(small.model), str(large.model)))


def _covariance_is_nested(small: Fit, large: Fit) -> bool:
    families = [getattr(fit.model, "family", None) for fit in (small, large)]
    if not all(hasattr(family, "covariance") for family in families) or len(small.columns) == 1:
        return True
    inner, outer = (code_of(family.covariance) for family in families)  # type: ignore[union-attr]
    inner = inner.replace("V", "E") if small.k == 1 else inner
    return all("IEV".index(one) <= "IEV".index(other) for one, other in zip(inner, outer, strict=True))


def _p_value(statistic: float, null: np.ndarray) -> float:
    return float(1 + (null >= statistic - 1e-9).sum()) / (len(null) + 1)


class _Ratios:
    """The data and the replicates get the same search. A harder one on the data would reject too often."""

    def __init__(self, small: Fit, large: Fit, seed: int):
        self.population, self.seed = small._predictor.population, seed
        self.tables = [one_row_each(fit._table) for fit in (small, large)]
        solution = large._solution
        if large.collapse:
            structure = large._settled.bind(large._table, "likelihood", large.k)
            solution = replace(solution, structure=structure, params=None, estimates={})
        self.small, self.large = map(Refitter, (small._solution, solution), self.tables)
        self.methods = large._settled.start_methods(self.tables[1])

    def run(self, replicates: int, starts: int, bar: Progress) -> tuple[float, np.ndarray]:
        def batch(numbers: range) -> list[float]:
            tables = [
                simulate(self.population, self.tables[0], self.seed, one) if one else self.tables[0]
                for one in numbers
            ]
            ratios = self._of(tables, numbers, starts)
            bar.advance(len(numbers) - (0 in numbers))
            return ratios

        parts = [part for whole in batches(self.tables[0], replicates + 1) for part in _quarters(whole)]
        matched, *null = np.concatenate(parallel_map(batch, parts))
        sound = np.array(null)[~np.isnan(null)]
        if np.isnan(matched) or 2 * len(sound) < replicates:
            raise InputError("the refits of small collapsed in most replicates, so it cannot be tested")
        return float(matched), sound

    def _of(self, tables: Sequence[Table], numbers: range, starts: int) -> list[float]:
        own = self.small.prepared(tables)
        smalls = self.small.from_the_estimate(own, _TOLERANCE / 10)
        others = own
        if self.tables[0].covariate_layout is not self.tables[1].covariate_layout:
            others = self.large.prepared([self.tables[1].with_buffer_of(table) for table in tables])
        scored: list[Any] = [
            found and score_rows(found.structure, found.params, table, "log_density", "labels")
            for found, table in zip(smalls, own, strict=True)
        ]
        partitions = [
            self._partitions(other, rows[1] if other.n_rows == len(rows[1]) else None, starts, number)
            if rows
            else []
            for other, rows, number in zip(others, scored, numbers, strict=True)
        ]
        screening = _SCREENING * (3 if self.large.structure.rugged or starts >= _THOROUGH else 1)
        larges = self.large.from_partitions(others, partitions, _TOLERANCE, screening)

        def ratio(rows: Any, table: Table, large: Solution | None, other: Table) -> float:
            if not rows or large is None:  # the small model is a maximum of the large one too
                return 0.0 if rows else np.nan
            (densities,) = score_rows(large.structure, large.params, other, "log_density")
            return max(
                2 * float((densities * other.label_weights).sum() - (rows[0] * table.label_weights).sum()), 0
            )

        return list(map(ratio, scored, own, larges, others))

    def _partitions(
        self, table: Table, labels: np.ndarray | None, starts: int, number: int
    ) -> list[np.ndarray]:
        structure, k = self.large.structure, int(self.small.structure.k)
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        fresh = [own for own, _ in starts_for(structure, table, self.methods, starts, seed, polish=False)]
        if labels is None or structure.noise.any():
            return fresh
        points = embed(table, self.methods[0])  # type: ignore[arg-type]

        def split(first: int) -> np.ndarray:
            own = labels.astype(np.int32)
            for new in range(k, int(structure.k)):
                if len(members := np.flatnonzero(own == (first if new == k else np.bincount(own).argmax()))):
                    own[members[bisect(points[members], table.weights[members])]] = new
            return own

        return fresh + [split(first) for first in range(k if structure.k > k else 1)]


def _quarters(numbers: range) -> list[range]:
    step = -(-len(numbers) // 4)
    return [numbers[first : first + step] for first in range(0, len(numbers), step)]
