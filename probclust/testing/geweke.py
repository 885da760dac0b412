"""Geweke's (2004) joint-distribution test, on independent replicates as in Gandy and Scott (2020).

Draw parameters from the prior and rows from the likelihood, then run the sampler from there. If it is right,
the parameters before and after are exchangeable, whatever function of them and the rows is compared.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probclust.data.blocks import Blocks, Context
from probclust.families.base import reported
from probclust.families.density import draw_values
from probclust.inference.chains import ChainState
from probclust.inference.gibbs import ConjugateGibbs
from probclust.inference.hamiltonian import HamiltonianGibbs
from probclust.inference.schedules import to_host
from probclust.testing.subject import LARGEST_Z, NotApplicableError, Subject, require

_REPLICATES, _ROWS, _STEPS = 3000, 4, 6


def geweke(subject: Subject) -> None:
    density, covariates = subject.density, subject.covariates(_ROWS)
    if not density.size:
        raise NotApplicableError("it has no parameters")
    subject.simulate(1)
    structure: Any = subject.problem.bind("posterior")
    structure = replace(structure, n=np.float64(_ROWS), n_labels=np.float64(_ROWS))
    kernel: Any = ConjugateGibbs(structure)
    if structure.differentiable:
        kernel, (start,) = HamiltonianGibbs.prepare(structure, [subject.mode], 0, False, 0)
    else:  # its first step only takes in the rows
        start = ChainState(structure.blank()[0], {"lp": np.float64(0)}, structure.blank()[1])

    @jax.jit
    def replicate_all(kernel: Any, keys: Any) -> Any:
        def replicate(key: Any) -> Any:
            prior_key, rows_key, chain_key = jax.random.split(key, 3)
            values = draw_values(prior_key, density.priors)
            draw = jax.vmap(lambda key, row: density.distribution(values, row).sample(key).reshape(density.d))
            rows = draw(jax.random.split(rows_key, _ROWS), covariates).astype(jnp.float64)
            blocks, state = Blocks(rows, None, _ROWS, None, Context(covariates), _ROWS), start
            if structure.differentiable:
                vector = density.unconstrain(values)
                state = ChainState(
                    kernel.structure.params(kernel.structure.cells(vector)),
                    start.sampler,
                    (vector, start.inner[1]),
                )
            state = lax.fori_loop(
                0,
                _STEPS,
                lambda i, state: kernel.step(jax.random.fold_in(chain_key, i), state, i, blocks),
                state,
            )
            before = jax.vmap(lambda *row: density.log_likelihood(values, *row))(rows, covariates).sum()
            return (
                values,
                before,
                state.params,
                kernel.structure.log_joint(state.params, blocks.block(0))[0].sum(),
            )

        return lax.map(replicate, keys)

    keys = jax.random.split(subject.problem.key(0), _REPLICATES)
    values, fit_before, params, fit_after = to_host(replicate_all(kernel, keys))
    after = structure.describe(params)
    pairs = {repr(name): (old, after[name][:, 0]) for name, old in reported(density.family, values).items()}
    for name, both in (pairs | {"the log-likelihood": (fit_before, fit_after)}).items():
        old, new = (array.reshape(_REPLICATES, -1) for array in both)
        usable = np.isfinite(old).all(axis=1)  # a wide prior can give a row that underflows
        old, new = old[usable], new[usable]
        centre = np.nanmedian([old, new], axis=(0, 1))
        for change in (new - old, np.abs(new - centre) - np.abs(old - centre)):
            signs = np.where(np.abs(change) > 1e-9 * np.abs(old), np.sign(change), 0)
            z = signs.sum(axis=0) / np.sqrt(np.abs(signs).sum(axis=0) + 1)
            require(np.abs(z).max() < LARGEST_Z, f"under Gibbs, {name} does not keep its distribution")
