"""Online LDA: a batch of documents is fitted beside the counts that the earlier ones left."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.table import Table
from probclust.inference.base import Outcome
from probclust.inference.coupled_draws import Approximation
from probclust.inference.online import Forgetting, Memory, steps_for
from probclust.inference.vi import DRAWS
from probclust.models.coupled import Rule, Start

if TYPE_CHECKING:
    from probclust.results.blend_fit import BlendFit

_LEAST_SWEEPS = 12
_RULES = {"BP": Rule("omit"), "VI": Rule("expect")}


def memory_of(fit: "BlendFit") -> Memory:
    """Words x k counts for each token, from what a fit reports, so that a loaded one can go on too."""
    topics, tokens = fit.params["topics"], fit._solution.constants.get("remembered", fit._n_tokens)
    counts = np.maximum(topics.T * (fit.weights * tokens + topics.shape[1] * fit.eta) - fit.eta, 0)
    return Memory(counts / tokens, tokens)


def more_documents(
    fit: "BlendFit", batch: Table, forgetting: Forgetting
) -> tuple[Outcome, tuple[Memory, ...]]:
    """The priors stay as they are."""
    model: Any = replace(fit._settled, alpha=fit.alpha, eta=fit.eta)  # type: ignore[type-var]
    model.require_support(batch)
    kept, k, blend = forgetting.kept(fit._memories), fit.k, model.couple(batch, fit.k)
    earlier = sum((own.summary * own.n for own in kept), np.zeros((batch.n_columns, k)))
    blend.earlier, n = (
        np.pad(earlier, [(0, 0), (0, len(blend.alpha) - k)]),
        blend.n + sum(own.n for own in kept),
    )
    even = np.broadcast_to(fit.alpha / fit.alpha.sum(), (batch.n_rows, k))
    state, history = blend.begin(Start(even, params=fit.params)), []
    rule = _RULES.get(fit.estimator, Rule("maximise"))
    for number in range(_LEAST_SWEEPS + 2 * steps_for(blend.n / n)):
        state, objective = blend.sweep(state, rule, max(number - 1, 0) / (number + 2), False)
        history.append(objective)
    counts = blend.word_counts(state)[:, :k]
    estimate = blend.estimate(state, rule)
    estimate = estimate._replace(
        weights=counts.sum(axis=0) / counts.sum(), constants=estimate.constants | {"remembered": n}
    )
    posterior = Approximation(blend, state, 0, DRAWS) if fit.estimator == "VI" else None
    own = Memory(np.maximum(counts - earlier, 0) / blend.n, blend.n)
    past = (Memory(counts / n, n),) if forgetting.window is None else (*kept, own)
    weights, params, shares, constants = estimate
    return Outcome(
        weights, params, shares, constants, np.array(history), True, fit.estimator, 1, 1, posterior=posterior
    ), past
