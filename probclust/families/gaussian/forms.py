"""Ways to pass Gaussians over a block. All work on scaled rows, (x - centre) / unit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from probclust.data.blocks import Block, pick
from probclust.families.base import Form, lost_in
from probclust.families.gaussian import matrices as mat
from probclust.families.gaussian.constraints import Covariances
from probclust.runtime import stored


class GaussianParams(NamedTuple):
    mean: Float[Array, "slots d"]
    covariance: Covariances
    log_normaliser: Float[Array, " slots"]
    """The log density at the mean, in the data's units."""
    condition: Float[Array, " slots"]
    """Sum over columns of (mean² + variance) x precision. `Expanded` errs by about 3 x eps times this."""


class MomentSums(NamedTuple):
    """Weighted sums of rows and of their outer products, about the centre or, if `centred`, the means."""

    first: Float[Array, "slots d"]
    second: Array
    centred: Any
    """Positive if the sums are about the means."""


class Scaling(NamedTuple):
    centre: Float[Array, " d"]
    unit: Float[Array, " d"]

    def rows(self, values: Any, dtype: Any) -> Any:
        return (values.astype(dtype) - self.centre.astype(dtype)) * (1 / self.unit).astype(dtype)

    def columns(self, values: Any) -> Any:
        """The transpose in float64. NumPy is several times faster if it is also laid out so."""
        values = np.ascontiguousarray(values.T).T if isinstance(values, np.ndarray) else values
        return self.rows(values, np.float64).T

    def restore(self, rows: Any) -> Any:
        return self.centre + rows * self.unit


class GaussianForm(Form):
    """With the two extras that a scale mixture of Gaussians needs."""

    def __init__(self, scaling: Scaling, params: GaussianParams):
        self.scaling, self.params = scaling, params

    def distances(self, features: Any) -> tuple[Array, Array, Any]:
        """Squared Mahalanobis distances, log densities at the means, and how many cells each row has."""
        peak = self.params.log_normaliser[:, None]
        return jnp.maximum(2 * (peak - self.log_likelihoods(features)), 0), peak, self.params.mean.shape[1]

    def scaled_sums(self, features: Any, responsibilities: Array, precisions: Any) -> Any:
        """The sums if each row's precision is multiplied by a number."""
        return self.sums(features, responsibilities * precisions)


class Centred(GaussianForm):
    """Deviations from each cluster's own mean, in float64: accurate however tight the cluster."""

    def features(self, block: Block) -> Float[Array, "slots d rows"]:
        return self.scaling.columns(block.values) - self.params.mean[:, :, None]

    def log_likelihoods(self, features: Array) -> Array:
        whitener = self.params.covariance.whitener
        whitened = whitener[:, :, None] * features if whitener.ndim == 2 else whitener @ features
        return self.params.log_normaliser[:, None] - 0.5 * (whitened * whitened).sum(axis=1)

    def sums(self, features: Array, responsibilities: Array) -> MomentSums:
        weighted = features * responsibilities[:, None, :]
        diagonal = self.params.covariance.matrix.ndim == 2
        second = (weighted * features).sum(axis=-1) if diagonal else weighted @ stored(features.mT)
        return MomentSums(weighted.sum(axis=-1), second, jnp.ones(()))


class Expanded(GaussianForm):
    """Both steps as one matrix product with the features [1, x, products of x], in the data's precision."""

    def __init__(self, scaling: Scaling, params: GaussianParams, dtype: Any):
        super().__init__(scaling, params)
        self.dtype = dtype
        precision = mat.precision_of(params.covariance.whitener)
        self.d = params.mean.shape[1]
        self.diagonal = precision.ndim == 2
        linear = mat.apply(precision, params.mean)
        constant = params.log_normaliser - 0.5 * (linear * params.mean).sum(axis=1)
        self.natural = jnp.concatenate([constant[:, None], linear, self._quadratic(precision)], axis=1)
        self.rounded = self.natural.astype(dtype)

    def _quadratic(self, precision: Array) -> Array:
        if self.diagonal:
            return -0.5 * precision
        i, j = np.triu_indices(self.d)
        return pick(precision.reshape(len(precision), -1), i * self.d + j, 1) * np.where(i == j, -0.5, -1)

    def _with_ones(self, block: Block) -> Float[Array, "1+d rows"]:
        scaled = self.scaling.rows(block.values, self.dtype).T
        # The barrier has the transposed block stored once, not worked out again for every product.
        return stored(lax.pad(scaled, self.dtype.type(1), [(1, 0, 0), (0, 0, 0)]))

    def features(self, block: Block) -> Any:
        factors = self._with_ones(block)
        if self.diagonal:
            columns = np.arange(self.d + 1)
            i, j = np.r_[0 * columns, columns[1:]], np.r_[columns, columns[1:]]
        else:
            i, j = np.triu_indices(self.d + 1)
        return pick(factors, i, 0) * pick(factors, j, 0)

    def log_likelihoods(self, features: Any) -> Array:
        return self.rounded @ features

    def sums(self, features: Any, responsibilities: Array) -> Any:
        return features @ responsibilities.T

    def finish(self, sums: Any) -> tuple[MomentSums, Any]:
        first, second = sums.T[:, 1 : self.d + 1], sums.T[:, self.d + 1 :]
        if not self.diagonal:
            place = np.zeros((self.d, self.d), int)
            place[np.triu_indices(self.d)] = np.arange(second.shape[1])
            second = pick(second, np.maximum(place, place.T), 1)
        return MomentSums(first, second, jnp.zeros(())), self._rounding(sums)

    def _rounding(self, sums: Array) -> Any:
        """What rounding the coefficients to float32 took from the log-likelihood. It does not average out."""
        return 0.0 if self.dtype == np.float64 else (lost_in(self.natural, self.dtype) * sums.T).sum()


class Wide(Expanded):
    """`Expanded` for diagonal covariances on many columns, where transposing a block costs the most."""

    def features(self, block: Block) -> Any:
        scaled = self.scaling.rows(block.values, self.dtype)
        return scaled, scaled * scaled

    def log_likelihoods(self, features: Any) -> Array:
        scaled, squares = features
        constant, linear, quadratic = jnp.split(self.rounded, [1, self.d + 1], axis=1)
        return constant + linear @ scaled.T + quadratic @ squares.T

    def sums(self, features: Any, responsibilities: Array) -> Any:
        return responsibilities.sum(axis=1, keepdims=True), *(responsibilities @ part for part in features)

    def finish(self, sums: Any) -> tuple[MomentSums, Any]:
        return super().finish(jnp.concatenate(sums, axis=1).T)


class Round(Wide):
    """`Wide` for spherical covariances, which need only each row's squared length."""

    def _quadratic(self, precision: Array) -> Array:
        return -0.5 * precision[:, :1]

    def features(self, block: Block) -> Any:
        scaled, squares = super().features(block)
        return scaled, (squares @ np.ones(self.d, self.dtype))[:, None]

    def finish(self, sums: Any) -> tuple[MomentSums, Any]:
        sizes, first, total = sums
        of_means = jnp.where(sizes > 0, first**2 / sizes, 0)
        second = of_means + (total - of_means.sum(axis=1, keepdims=True)) / self.d
        return MomentSums(first, second, jnp.zeros(())), super().finish(sums)[1]


class Tied(Expanded):
    """`Expanded` for one shared covariance, whose quadratic term is worked out once, not for each cluster."""

    def __init__(self, scaling: Scaling, params: GaussianParams, dtype: Any):
        super().__init__(scaling, params, dtype)
        self.precision = mat.precision_of(params.covariance.whitener[:1])[0]

    def _quadratic(self, precision: Array) -> Array:
        return precision[:, 0, :0]

    def features(self, block: Block) -> Any:
        return self._with_ones(block)

    def log_likelihoods(self, features: Array) -> Array:
        scaled = features[1:]
        return self.rounded @ features - 0.5 * ((self.precision.astype(self.dtype) @ scaled) * scaled).sum(
            axis=0
        )

    def sums(self, features: Array, responsibilities: Array) -> Any:
        scaled = features[1:]
        return features @ responsibilities.T, (scaled * responsibilities.sum(axis=0)) @ scaled.T

    def finish(self, sums: Any) -> tuple[MomentSums, Any]:
        linear, squares = sums
        # Only the total over clusters matters, so the first one carries it.
        second = jnp.zeros((linear.shape[1], self.d, self.d)).at[0].set((squares + squares.T) / 2)
        rounding = self._rounding(linear) - 0.5 * (lost_in(self.precision, self.dtype) * squares).sum()
        return MomentSums(linear.T[:, 1:], second, jnp.zeros(())), rounding


def fast_form(code: str, d: int) -> type[Expanded]:
    """With few columns the special forms gain too little to compile programs of their own."""
    if code == "EEE" and d > 8:
        return Tied
    if code[2] == "I" and d >= 32:
        return Round if code[1] == "I" else Wide
    return Expanded
