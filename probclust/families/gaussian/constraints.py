"""The M-step for covariances under any of the 14 models (Celeux and Govaert 1995).

Given the orientations, every model is the same small problem in volumes and shapes. Which of these are
shared is an argument, not code, so the 14 models need four compiled programs.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from probclust.families.gaussian import matrices as mat
from probclust.runtime import pytree, static

Frame = Literal["columns", "none", "own", "shared"]
"""The axes along which shapes are diagonal; "none" where shape and orientation go together."""

_INNER_TOLERANCE = 1e-11
_INNER_STEPS = 100


class Covariances(NamedTuple):
    matrix: Array
    whitener: Array
    """Its square, transposed first, is the inverse of `matrix`."""
    pivots: Float[Array, "slots d"]
    """Squared Cholesky pivots, or eigenvalues."""
    volume: Float[Array, " slots"]
    axes: Float[Array, "slots d d"] | None
    """The shared orientation, kept to start the next step."""


@pytree
class Constraint:
    own_volume: Any
    own_shape: Any
    spherical: Any
    frame: Frame = static()

    @staticmethod
    def of(code: str) -> "Constraint":
        volume, shape, orientation = list(code)
        frame: Frame = "own" if orientation == "V" else "shared"
        if orientation == "I":
            frame = "columns"
        elif orientation == shape:
            frame = "none"
        return Constraint(np.bool_(volume == "V"), np.bool_(shape == "V"), np.bool_(shape == "I"), frame)

    def blank(self, slots: int, d: int) -> Covariances:
        ones: Any = np.ones((slots, d))
        identity: Any = ones if self.frame == "columns" else np.tile(np.eye(d), (slots, 1, 1))
        axes: Any = np.zeros((slots, d, d)) if self.frame == "shared" else None
        return Covariances(identity, identity, ones, ones[:, 0], axes)

    def solve(
        self,
        scatter: Array,
        sizes: Float[Array, " slots"],
        active: Bool[Array, " slots"],
        previous: Covariances,
    ) -> Covariances:
        """The likeliest covariances given each cluster's scatter about its mean. Idle slots get I."""
        if self.frame == "shared":
            return self._solve_shared(scatter, sizes, active, previous)
        axes = None
        if self.frame == "own":
            axes, scatter = lax.map(_eigenvectors, scatter)  # a batched call can deadlock on jax 0.10
        start = Covariances(scatter, scatter, previous.pivots, previous.volume, None)
        solved = _settle(
            lambda current: self._volumes_and_shapes(scatter, sizes, active, current.volume),
            start,
            repeat=self.own_volume & ~self.own_shape & ~self.spherical,
        )
        return solved if axes is None else _rotate(solved, axes)

    def _volumes_and_shapes(self, scatter: Array, sizes: Array, active: Array, volume: Array) -> Covariances:
        """The best shapes given the volumes, then the best volumes given those shapes."""
        d = scatter.shape[-1]
        in_use = mat.each(active, scatter)
        pooled = jnp.where(in_use, scatter / mat.each(volume, scatter), 0).sum(axis=0)
        shape = jnp.where(self.own_shape, scatter, pooled)
        shape = jnp.where(in_use & ~self.spherical, shape, mat.like(scatter, np.ones(d)))
        whitener, pivots = mat.factorise(shape)
        size_of_shape = jnp.exp(jnp.log(pivots).mean(axis=1))
        # With its own shape the trace is d; saying so avoids the rounding error of a thin cluster's inverse.
        trace = jnp.where(self.own_shape, d, mat.inner(scatter, mat.precision_of(whitener)))
        spread = jnp.where(active, trace * size_of_shape / d, 0)
        volume = jnp.where(self.own_volume, spread / sizes, spread.sum() / jnp.where(active, sizes, 0).sum())
        volume = jnp.where(active, volume, 1)
        factor = volume / size_of_shape
        return Covariances(
            shape * mat.each(factor, shape),
            whitener * mat.each(lax.rsqrt(factor), shape),
            pivots * factor[:, None],
            volume,
            None,
        )

    def _solve_shared(
        self, scatter: Array, sizes: Array, active: Array, previous: Covariances
    ) -> Covariances:
        """Alternate between variances along the shared axes and a sweep of plane rotations (Flury 1984)."""
        assert previous.axes is not None
        scatter = jnp.where(active[:, None, None], scatter, 0)
        # Axes are kept from step to step, but not from a start's blank statistics, which favour none.
        kept = previous.axes[0]
        axes = lax.cond(kept.any(), lambda: kept, lambda: _eigenvectors(scatter.sum(axis=0))[0])

        def improve(current: Covariances) -> Covariances:
            assert current.axes is not None
            turned = mat.product(current.axes.T, mat.product(scatter, current.axes))
            solved = self._volumes_and_shapes(mat.diagonal(turned), sizes, active, current.volume)
            return solved._replace(axes=_sweep_planes(turned, 1 / solved.pivots, current.axes))

        ones = jnp.ones(scatter.shape[:2])
        solved = _settle(improve, Covariances(ones, ones, ones, ones[:, 0], axes), repeat=True)
        assert solved.axes is not None
        axes = jnp.broadcast_to(solved.axes, scatter.shape)
        informed = jnp.any(scatter * (1 - np.eye(scatter.shape[-1])) != 0)
        return _rotate(solved, axes)._replace(axes=axes * informed)


def _settle(step: Callable[[Covariances], Covariances], start: Covariances, repeat: Any) -> Covariances:
    """Apply `step` once or, if `repeat`, until the volumes stand still."""

    def advance(state: tuple[Covariances, Array, Array]) -> tuple[Covariances, Array, Array]:
        current, count, _ = state
        following = step(current)
        change = jnp.abs(following.volume / current.volume - 1).max()
        return following, count + 1, repeat & (change > _INNER_TOLERANCE) & (count < _INNER_STEPS)

    return lax.while_loop(lambda state: state[2], advance, (start, jnp.int32(0), jnp.bool_(True)))[0]


def _eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """Eigenvectors in columns, then eigenvalues in rising order."""
    return lax.linalg.eigh(matrix, symmetrize_input=False)


def _rotate(diagonal: Covariances, axes: Array) -> Covariances:
    return diagonal._replace(
        matrix=mat.product(axes * diagonal.matrix[:, None, :], axes.mT),
        whitener=diagonal.whitener[:, :, None] * axes.mT,
    )


def _sweep_planes(scatter: Array, precisions: Float[Array, "slots d"], axes: Array) -> Array:
    """Turn every pair of axes once, by the angle that minimises the sum of precision x scatter."""
    d = len(axes)
    own = np.arange(d)

    def turn_pairs(round_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        scatter, axes = state
        partner = (round_ + d - own) % d  # disjoint pairs; d rounds meet them all

        def across(array: Array, axis: int) -> Array:
            return jnp.take(array, partner, axis=axis, mode="clip")

        contrast = across(precisions, 1) - precisions
        variances = mat.diagonal(scatter)
        sine = 2 * (contrast * mat.diagonal(across(scatter, 2))).sum(axis=0)
        cosine = (contrast * (variances - across(variances, 1))).sum(axis=0)
        angle = jnp.where(partner > own, jnp.arctan2(sine, cosine) / 2, 0)
        angle -= across(angle, 0)
        stay, move = jnp.cos(angle), jnp.sin(angle)
        scatter = scatter * stay + across(scatter, 2) * move
        scatter = scatter * stay[:, None] + across(scatter, 1) * move[:, None]
        return scatter, axes * stay + across(axes, 1) * move

    return lax.fori_loop(0, d, turn_pairs, (scatter, axes))[1]
