"""A checkerboard sweep. The sites of one colour are independent given the other's, so they move together."""

from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from probclust.families.base import Form
from probclust.geometry.nearest import rank_scores
from probclust.models.potts.lattice import ABSENT, FREE, Sites
from probclust.models.potts.palettes import Own, Palette
from probclust.runtime import stored

Mode = Literal["soft", "hard", "draw"]


class Board(NamedTuple):
    shares: Float[Array, "2 k length"]
    """Mean field's responsibilities, or the running mean of a chain's."""
    labels: Int[Array, "2 length"] | None = None
    """A chain's."""


class Totals(NamedTuple):
    sizes: Float[Array, " k"]
    """Of the pixels that have values."""
    areas: Float[Array, " k"]
    objective: Any
    """Mean field's bound, but for the Potts normaliser. That changes with the coupling, so while it is learnt
    this is the log density of each pixel given its neighbours' labels, added up."""
    slope: Any
    curvature: Any
    """Of the labels' log pseudo-likelihood in the coupling, negated."""


def uniforms(salt: Array, first: Any, count: int) -> Array:
    """By two rounds of an integer hash of the sites' numbers. JAX's generator would be most of a sweep."""
    bits = first.astype(np.uint32) + lax.iota(np.uint32, count)
    for word in salt:
        bits ^= word
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            bits = (bits ^ bits >> shift) * np.uint32(factor)
        bits ^= bits >> 16
    return (bits >> 8).astype(np.int32).astype(np.float32) * np.float32(2**-24)


def _over_classes(terms: Array) -> Array:
    """As a sum of slices, which is faster than a reduction."""
    return stored(reduce(jnp.add, terms))


def _odds(logs: Array) -> tuple[Array, Array, Array]:
    """Against the likeliest class; with their total, and that class's log."""
    peak = stored(jnp.maximum(reduce(jnp.maximum, logs := stored(logs)), -1e30))
    odds = stored(jnp.exp(logs - peak))
    return odds, _over_classes(odds), peak


def _drawn(chances: Array, uniform: Array) -> Array:
    """Short of the top by more than its rounding, so that an impossible class is never drawn."""
    height, label = uniform * (1 - 2e-7 * len(chances)), jnp.zeros(len(uniform), np.int32)
    for own in chances[:-1]:
        height -= own
        label += height >= 0
    return label


def sweep(
    sites: Sites,
    palette: Palette,
    own: Own,
    board: Board,
    mode: Mode,
    coupling: Any,
    learns: Any,
    rate: Any,
    key: Any,
) -> tuple[Own, Board, Totals]:
    """The label step, with the sums that the next coupling is learnt from.

    The shares move by `rate` towards each site's probabilities given its neighbours.
    """
    k, size, dtype = palette.k, sites.blocks.size, board.shares.dtype
    classes, zero = np.arange(k, dtype=np.int8)[:, None], np.int32(0)
    coupling, rate = jnp.asarray(coupling, dtype), jnp.asarray(rate, dtype)
    salt: Any = None if key is None else jax.random.bits(key, (2,), np.uint32)

    def field_at(others: Array, places: Array) -> Array:
        runs = (
            lax.dynamic_slice_in_dim(others, place, size, -1, allow_negative_indices=False)
            for place in places
        )
        shares = ((run == classes).astype(dtype) if mode == "draw" else run for run in runs)
        return sum(one * strength for one, strength in zip(shares, sites.strengths, strict=True))  # type: ignore[return-value]

    def visit(form: Form, colour: Any, others: Array, number: Any, board: Board) -> tuple[Board, Array, Any]:
        index, start = colour * len(sites.starts) + number, sites.starts[number]
        block, field = (
            stored(sites.blocks.block(index)),
            stored(field_at(others, stored(start + sites.offsets[colour]))),
        )
        features, codes, seen = form.features(block), block.context.known, block.weights > 0
        logs = form.log_likelihoods(features)
        present, precision = codes != ABSENT, logs.dtype
        logs = jnp.where(
            (codes <= FREE) | (codes == classes), jnp.where(seen, logs.astype(dtype), 0), -np.inf
        )
        odds, total, peak = _odds(logs + coupling * field)
        if mode == "hard":
            odds, total = (rank_scores(odds)[0] == classes).astype(dtype), jnp.ones_like(total)
        chances = stored(odds * stored(jnp.where(present, 1 / total, 0)))
        old = lax.dynamic_slice(
            board.shares, (colour, zero, start), (1, k, size), allow_negative_indices=False
        )[0]
        new = chosen = stored(jnp.where(rate > 0, old + rate * (chances - old), old))
        labels = board.labels
        if labels is not None:
            label = stored(
                jnp.where(present, _drawn(chances, uniforms(salt, index * size, size)), FREE).astype(np.int8)
            )
            labels = lax.dynamic_update_slice(
                labels, label[None], (colour, start), allow_negative_indices=False
            )
            chosen = stored((label == classes).astype(dtype))
        shares = lax.dynamic_update_slice(
            board.shares, new[None], (colour, zero, start), allow_negative_indices=False
        )

        prior, prior_total, prior_peak = _odds(coupling * field)
        agreement = _over_classes(chances * field)
        expected, square = (_over_classes(prior * field**power) / prior_total for power in (1, 2))
        level = peak - jnp.where(learns, prior_peak, coupling * agreement * (colour == 0))
        terms = (
            level + jnp.log(jnp.where(learns, total / prior_total, total)),
            agreement - expected,
            square - expected**2,
        )
        weighted = stored(chosen * block.weights)
        totals = Totals(weighted, chosen, *(jnp.where(present, term, 0) for term in terms))
        return Board(shares, labels), weighted, (totals, form.sums(features, weighted.astype(precision)))

    def run(form: Form) -> Any:
        def of_colour(colour: Any, carry: Any) -> Any:
            colour = colour.astype(np.int32)
            others = lax.dynamic_index_in_dim(carry[0][mode == "draw"], 1 - colour, keepdims=False)

            def of_block(number: Any, carry: Any) -> Any:
                board, kept, sums = carry
                board, weighted, terms = visit(form, colour, others, number, board)
                if kept is not None:
                    first = (colour * len(sites.starts) + number) * size
                    kept = lax.dynamic_update_slice_in_dim(kept, weighted.T.astype(kept.dtype), first, 0)
                return board, kept, jax.tree.map(lambda total, term: total + term, sums, terms)

            return lax.fori_loop(zero, sites.count, of_block, carry)

        shapes = jax.eval_shape(lambda: visit(form, zero, board[mode == "draw"][0], zero, board)[2])  # type: ignore[index]
        # The totals are added up over a block's sites only at the end: that too is a slow reduction.
        zeros = (
            jax.tree.map(jnp.zeros_like, shapes[0]),
            jax.tree.map(lambda term: jnp.zeros(term.shape), shapes[1]),
        )
        start = board, palette.room(len(sites.blocks.values)), zeros
        moved, kept, (totals, sums) = lax.fori_loop(0, 2, of_colour, start)
        totals = jax.tree.map(lambda terms: terms.sum(axis=-1, dtype=np.float64), totals)
        sums, correction = form.finish(sums)
        return moved, kept, totals._replace(objective=totals.objective + correction), sums

    board, kept, totals, sums = palette.with_form(own, dtype, run)
    return palette.tally(own, totals.sizes, sums, kept), board, totals
