"""`pc.stability`: whether the same clusters come back when the rows are resampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from probclust.api import check_engine, check_model
from probclust.data.arguments import positive, read_seed, whole_number
from probclust.errors import InputError
from probclust.geometry.clouds import square
from probclust.inference.progress import Progress
from probclust.metrics.external import cross_count
from probclust.metrics.labels import NOISE, index_of
from probclust.results.fit import Fit
from probclust.results.summary import counted
from probclust.runtime import parallel_map
from probclust.selection.refits import Choice, Refits, read_fraction, split_keywords
from probclust.selection.subsamples import Resampler
from probclust.selection.sweep import DEFAULT_K

_NOT_DRAWN = NOISE - 1
_DISSOLVED = 0.5


class _Refit(NamedTuple):
    jaccard: Float[np.ndarray, " k"]
    """NaN for a cluster with no row in the resample."""
    labels: Int[np.ndarray, " followed_rows"]
    refusal: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Choice):
    """Its `table` has `k`, the mean `jaccard` of the clusters, that of the `weakest`, and `failed` refits."""

    threshold: float
    _refits: dict[int, list[_Refit]]
    _followed: pd.Series
    """The positions of the rows in the consensus, under the data's index."""

    @property
    def stable(self) -> bool:
        """Whether every cluster at the chosen k reaches the threshold."""
        return bool(self._table["weakest"].max() >= self.threshold)

    def clusters(self, k: int | None = None) -> pd.DataFrame:
        """For each cluster at `k` (by default the chosen one): its `rows`, its mean `jaccard` with the most
        similar cluster of a refit, and the share of refits in which it `dissolved`, to 0.5 or less."""
        k = self._read_k(k)
        return _cluster_table(self._fits[k], self._refits[k])

    def consensus(self, k: int | None = None) -> pd.DataFrame:
        """Of the resamples that hold two rows, the share that put them in one cluster (Monti et al. 2003).

        It covers at most `consensus_rows` rows, ordered by their cluster. A pair never drawn is NaN.
        """
        k = self._read_k(k)
        order = np.argsort(self._fits[k].labels[self._followed.to_numpy()], kind="stable")
        together, drawn = np.zeros((2, len(order), len(order)), np.int32)
        for labels in (refit.labels[order] for refit in self._refits[k]):
            together += (labels[:, None] == labels) & (labels >= 0)
            drawn += np.outer(labels != _NOT_DRAWN, labels != _NOT_DRAWN)
        shares = np.divide(together, drawn, np.full(drawn.shape, np.nan), where=drawn > 0)
        np.fill_diagonal(shares, 1)
        return pd.DataFrame(shares, self._followed.index[order], self._followed.index[order])

    def consensus_labels(self, k: int | None = None) -> np.ndarray:
        """The cluster of each row of `consensus`."""
        return np.sort(self._fits[self._read_k(k)].labels[self._followed.to_numpy()])

    def _read_k(self, k: int | None) -> int:
        if k is not None and k not in self._fits:
            raise InputError(f"k must be one of those fitted, {list(self._fits)}, not {k!r}")
        return self.k if k is None else k

    def _verdict(self) -> str:
        rule = f"a mean Jaccard of {self.threshold:g} over {counted(len(self._refits[self.k]), 'resample')}"
        if self.stable:
            return f"k = {self.k} is the largest at which every cluster keeps {rule}:"
        return f"At no k does every cluster keep {rule}. The nearest is k = {self.k}:"


def stability(
    make_model: Callable[..., Any] | Any,
    data: Any,
    *,
    k: Any = None,
    replicates: int = 20,
    fraction: float | None = None,
    threshold: float = 0.9,
    consensus_rows: int = 2000,
    engine: Any = None,
    seed: Any = 0,
    progress: bool | None = None,
    **keywords: Any,
) -> Stability:
    """Refit to resampled rows, and match each cluster with the most similar one found (Hennig 2007).

    The choice is the largest k at which every cluster's mean Jaccard similarity reaches `threshold`. One
    cluster always does, so k = 1 means that no split is stable.

    Args:
        make_model: such as `pc.KMeans`, with `k` from 1 to 9 by default; or one model, without `k`.
        fraction: draw this share of the rows without replacement. By default, the bootstrap; or 0.8 for a
            density method without `eps`, which would take a row's copies for a cluster.
        consensus_rows: the consensus matrix covers a random sample of this many rows, if there are more.
        keywords: those of `pc.fit` go to it, and the others to `make_model`. `groups` are drawn whole.
    """
    replicates = whole_number("replicates", replicates)
    consensus_rows = whole_number("consensus_rows", consensus_rows)
    if positive("threshold", threshold) > 1:
        raise InputError(f"threshold must be at most 1, not {threshold!r}")
    refits, index = _read_models(make_model, k, engine, seed, keywords), index_of(data)
    fraction = read_fraction(fraction, refits.models.values())
    data = square(data) if refits.given_distances else data
    with Progress(progress, "stability", "fit", len(refits.models) * (replicates + 1)) as bar:
        fits, not_fitted = refits.fit_each(data, bar)
        if not (first := next(iter(fits.values()))).k:
            raise InputError(f"{first.model} finds only noise, so there is no cluster to follow")
        shape = first.labels.shape
        if len(shape) > 1:
            raise InputError(f"stability resamples rows, but this model labels a grid of shape {shape}")
        frequencies = refits.per_row("frequencies", index)
        if (survey := refits.per_row("sampling_weights", index)) is not None and not survey.all():
            frequencies = (survey > 0) * (1.0 if frequencies is None else frequencies)
        resampler = Resampler.of(data, shape[0], frequencies, refits.options.get("groups"), fraction)
        followed = np.sort(
            refits.random().permutation(np.flatnonzero(resampler.frequencies))[:consensus_rows]
        )

        def resample(replicate: int) -> list[_Refit]:
            rng = refits.random(replicate)
            counts, seed = resampler.draw(rng), int(rng.integers(2**31))
            found = [_refit(refits, one, fits[one], data, counts, seed, followed) for one in fits]
            bar.advance(len(refits.models))
            return found

        by_k = [list(found) for found in zip(*parallel_map(resample, range(replicates)), strict=True)]
    if all(refit.refusal for found in by_k for refit in found):
        raise InputError(f"no resample could be fitted: {by_k[0][0].refusal}")
    fits = fits if callable(make_model) else {fit.k: fit for fit in fits.values()}
    found_at = dict(zip(fits, by_k, strict=True))
    table = pd.DataFrame([_summarise(one, fits[one], found_at[one]) for one in fits])
    reaching = table["k"][table["weakest"] >= threshold]
    chosen = reaching.max() if len(reaching) else table["k"][table["weakest"].idxmax()]
    positions = pd.Series(followed, followed if index is None else index[followed])
    return Stability(int(chosen), table, fits, not_fitted, float(threshold), found_at, positions)


def _read_models(make_model: Any, k: Any, engine: Any, seed: Any, keywords: dict[str, Any]) -> Refits:
    if callable(make_model):
        return Refits.read(make_model, DEFAULT_K if k is None else k, engine, seed, keywords)
    model, (options, settings) = check_model(make_model), split_keywords(keywords)
    if extra := [*["k"] * (k is not None), *settings]:
        raise InputError(f"{model} is already made, so it takes no {', '.join(extra)}")
    return Refits({0: model}, check_engine(engine), read_seed(seed), options)  # its fit will tell its k


def _refit(
    refits: Refits, k: int, whole: Fit, data: Any, counts: np.ndarray, seed: int, followed: np.ndarray
) -> _Refit:
    try:
        labels = refits.fit(k, data, frequencies=counts, seed=seed).labels
    except InputError as refusal:  # as when too few distinct rows are drawn: no cluster came back
        return _Refit(np.zeros(whole.k), np.full(len(followed), _NOT_DRAWN), str(refusal))
    seen = np.where(counts[followed] > 0, labels[followed].astype(np.int32), _NOT_DRAWN)
    return _Refit(best_jaccard(whole.labels, labels, counts, whole.k), seen)


def best_jaccard(first: np.ndarray, second: np.ndarray, counts: np.ndarray, k: int) -> np.ndarray:
    """For each of the k clusters in `first`, the most |both| / |either| with a cluster in `second`."""
    table = cross_count(first - NOISE, second - NOISE, counts)
    rows, columns = np.bincount(table.row, table.data, k + 1), table.sum(axis=0)
    real = (table.col > 0) & (table.data > 0)
    row, column, both = table.row[real], table.col[real], table.data[real]
    best = np.where(rows > 0, 0.0, np.nan)
    np.maximum.at(best, row, both / (rows[row] + columns[column] - both))
    return best[1 : k + 1]


def _cluster_table(fit: Fit, refits: list[_Refit]) -> pd.DataFrame:
    jaccard = pd.DataFrame([refit.jaccard for refit in refits])
    columns = {
        "rows": np.bincount(fit.labels[fit.labels != NOISE], minlength=fit.k)[: fit.k],
        "jaccard": jaccard.mean(),
        "dissolved": (jaccard <= _DISSOLVED).sum() / jaccard.count(),
    }
    return pd.DataFrame(columns).rename_axis("cluster")


def _summarise(k: int, fit: Fit, refits: list[_Refit]) -> dict[str, Any]:
    # A cluster that is no row's likeliest, or is never drawn, has not been shown to be stable.
    jaccard = _cluster_table(fit, refits)["jaccard"].fillna(0)
    failed = sum(bool(refit.refusal) for refit in refits)
    return {"k": k, "jaccard": jaccard.mean(), "weakest": jaccard.min(), "failed": failed}
