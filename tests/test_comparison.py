"""Scores, their standard errors and weights, and what may be compared with what."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import softmax
from support import blobs, customers

import probclust as pc

X = blobs()[100:]
COUNTS = np.random.default_rng(0).poisson(np.repeat([2, 9], 40))
GIBBS = pc.Gibbs(2, 100, 1000)


@pytest.mark.parametrize(
    ("engine", "by"), [(None, "bic"), (pc.VI(), "elbo"), (GIBBS, "loo")], ids=["EM", "VI", "Gibbs"]
)
@pytest.mark.sampled(3)
def test_auto_picks_the_sound_score_and_says_so(engine, by):
    selection = pc.select(pc.GMM, X, k=[1, 2, 3], engine=engine)
    assert selection.by == by and f"{by.upper()} was chosen" in selection.summary()
    assert selection.best.k == 2 and not selection.at_edge
    assert selection.table["weight"].sum() == pytest.approx(1)
    assert selection.table.set_index("k")["delta"][1] > 5 * selection.table.set_index("k")["se"][1] > 0
    assert by == "loo" or selection.table[by][0] == getattr(selection.best, by)


def test_standard_errors_and_weights():
    times = np.arange(200) % 3 + 1
    fits = [pc.fit(pc.GMM(2, name), X, frequencies=times) for name in ("tied", "full")]
    table = pc.compare(fits).table
    differences = np.repeat(fits[0].log_density(X) - fits[1].log_density(X), times)
    assert table["se"].tolist() == pytest.approx([0, 2 * differences.std() * len(differences) ** 0.5])
    assert table["weight"].to_numpy() == pytest.approx(softmax(-table["bic"].to_numpy() / 2))


def test_cross_validation_is_the_held_out_density():
    x = X[:12, 0]
    others = [np.delete(x, row) for row in range(12)]
    exact = sum(
        stats.norm(rest.mean(), rest.std()).logpdf(value) for value, rest in zip(x, others, strict=True)
    )
    assert pc.compare([pc.fit(pc.GMM(1), x)], "cv", folds=12).table["cv"][0] == pytest.approx(exact)


def test_folds_keep_groups_whole():
    """Split up, the copies of each row would predict each other and reward many clusters."""
    x, groups = np.repeat(X[50:56, 0], 5), np.repeat(np.arange(6), 5)
    rests = [x[groups != group] for group in range(6)]
    exact = sum(
        stats.norm(rest.mean(), rest.std()).logpdf(x[groups == g]).sum() for g, rest in enumerate(rests)
    )
    assert pc.compare([pc.fit(pc.GMM(1), x, groups=groups)], "cv").table["cv"][0] == pytest.approx(exact)


@pytest.mark.slow
def test_cross_validation_compares_engines_tables_and_sparse_rows():
    table = pc.compare({"EM": pc.fit(pc.GMM(2), X), "VI": pc.fit(pc.GMM(2), X, pc.VI())}, "cv", folds=4).table
    assert table["delta"].max() < 3
    frame = customers(200)[0]
    frame.loc["c3", "plan"] = "unique"
    selection = pc.select(lambda k: pc.Mixture(pc.Auto(), k), frame, k=[1, 2], by="cv", folds=4)
    assert selection.best.k == 2 and selection.table["cv"][0] > selection.best.log_likelihood - 45
    rows = np.random.default_rng(0).multinomial(20, np.repeat([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], 50, axis=0))
    dense, same = (
        pc.select(lambda k: pc.Mixture(pc.Multinomial(), k), data, k=[1, 2], by="cv", folds=3)
        for data in (rows, sparse.csr_array(rows))
    )
    assert same.table["cv"].to_numpy() == pytest.approx(dense.table["cv"].to_numpy(), abs=1e-2)


@pytest.mark.quick
def test_loo_agrees_with_exact_refits():
    x = np.array([-0.9, -0.4, -0.1, 0.2, 0.3, 0.8, 1.1, 4.2, 4.6, 5.1, 5.3, 6.0, 2.4])
    model = pc.Mixture(pc.Gaussian(prior_mean=2, prior_strength=0.05, prior_degrees=4, prior_scale=1.5), 2)
    engine = pc.Gibbs(2, 200, 5000)
    exact = sum(
        pc.fit(model, np.delete(x, row), engine).log_density(x[row : row + 1])[0] for row in range(len(x))
    )
    fit = pc.fit(model, x, engine)
    table = pc.compare([fit]).table
    assert table["loo"][0] == pytest.approx(exact, abs=0.3)
    assert table["pareto_k"][0] <= 0.7 and fit.log_likelihood > exact + 2


def test_loo_refits_a_row_that_importance_sampling_cannot_reach(monkeypatch):
    counts = np.array([0, 1, 0, 14])
    exact = stats.nbinom(1 + counts.sum() - counts, 4 / 5).logpmf(counts).sum()
    fit = pc.fit(pc.Mixture(pc.Poisson(dist.Gamma(1, 1)), 1), counts, pc.Gibbs(2, 100, 1000))
    assert pc.compare([fit]).table["loo"][0] == pytest.approx(exact, abs=1.5)
    monkeypatch.setattr("probclust.selection.held_out._MOST_REFITS", 0)
    unaided = pc.compare([fit])
    assert unaided.table["pareto_k"][0] > 0.7 and "unreliable" in unaided.summary()


@pytest.mark.slow
def test_a_probability_of_0_does_not_decide_cross_validation():
    rates = np.repeat([[2, 5, 0.2, 3, 0.1, 0.3], [5, 0.5, 2, 0.1, 0.2, 3]], 100, axis=0)
    for seed in range(5, 12):
        items = np.random.default_rng(seed).poisson(rates) > 1
        selection = pc.select(lambda k: pc.Mixture(pc.Bernoulli(), k), items, k=[1, 2], by="cv", folds=5)
        assert selection.best.k == 2 and selection.table["cv"][0] > selection.best.log_likelihood - 25


def test_fractional_frequencies_are_split_between_folds():
    values, times = np.unique(COUNTS, return_counts=True)
    scores = [
        pc.compare([pc.fit(pc.Mixture(pc.Poisson(), 2), values, frequencies=times * scale)], "cv").table[
            "cv"
        ][0]
        for scale in (1, 1.0001)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


@pytest.mark.slow
def test_data_sets_are_told_apart_by_more_than_their_columns():
    rng = np.random.default_rng(0)
    a = np.arange(100) % 2
    fit = lambda data, **options: pc.fit(pc.Mixture(pc.Bernoulli(), 1), data, **options)  # noqa: E731
    same, other = np.column_stack([a, a]), np.column_stack([a, rng.permutation(a)])
    assert pc.compare([fit(other), fit(sparse.csr_array(other))]).table["delta"].max() < 1e-9
    with pytest.raises(pc.InputError, match="other values"):
        pc.compare([fit(same), fit(other)])
    with pytest.raises(pc.InputError, match="other groups"):
        pc.compare([fit(other, groups=np.arange(100) // 2), fit(other, groups=np.arange(100) % 50)])
    counts = np.column_stack([COUNTS, rng.poisson(4, 80)])
    swapped = (pc.Columns({j: pc.Poisson(), 1 - j: pc.Gaussian()}) for j in (0, 1))
    with pytest.raises(pc.InputError, match="densities for other columns"):
        pc.compare([pc.fit(pc.Mixture(family, 1), counts) for family in swapped])


def test_a_winner_at_the_edge_is_flagged():
    assert pc.select(pc.GMM, X, k=[1, 2]).at_edge == {"k": 2}
    assert "k = 2 is at the edge" in pc.select(pc.GMM, X, k=[2, 3]).summary()
    assert not pc.select(pc.GMM, X[50:], k=[1, 2]).at_edge
    assert not pc.compare([pc.fit(pc.GMM(2), X), pc.fit(pc.Mixture(pc.Auto(), 1), X)]).at_edge


def test_one_failed_fit_does_not_end_a_sweep():
    class Fragile(pc.EM):
        def solve(self, problem):
            return 1 / 0 if problem.model.k == 3 else super().solve(problem)

    selection = pc.select(pc.GMM, X, k=[1, 2, 3], engine=Fragile())
    assert selection.best.k == 2 and "ZeroDivisionError" in selection.table["not_ranked"].iloc[-1]


def test_families_of_one_measure_are_compared():
    shifted = COUNTS + 1
    families = {
        "poisson": pc.Poisson(),
        "nb": pc.NegativeBinomial(),
        "levels": pc.Categorical(),
        "normal": pc.Gaussian(),
    }
    selection = pc.select(lambda family: pc.Mixture(families[family], 1), shifted, family=list(families))
    table = selection.table.set_index("family")
    assert table.index[0] == "nb" and table["bic"].notna().sum() == 3
    assert "a density" in table["not_ranked"]["normal"]


@pytest.mark.parametrize(
    ("other", "by", "cause"),
    [
        (lambda: pc.fit(pc.GMM(2), X, pc.VI()), "auto", "unlike estimators.*by='cv'"),
        (lambda: pc.fit(pc.GMM(2), X, pc.EM(hard=True)), "bic", "hard EM"),
        (lambda: pc.fit(pc.KMeans(2), X), "auto", "no likelihood"),
        (lambda: pc.fit(pc.GMM(1), X), "elbo", "no ELBO"),
        (lambda: pc.fit(pc.GMM(1), X), "loo", "no posterior"),
        (lambda: pc.fit(pc.GMM(2), X[::-1]), "cv", "other folds"),
        (lambda: pc.fit(pc.GMM(2), np.log(X + 5)), "cv", "other values"),
        (lambda: pc.fit(pc.GMM(2), X, sampling_weights=np.arange(200) + 1), "auto", "weights"),
        (lambda: pc.fit(pc.GMM(2), X, known_labels=pd.Series([0] + [None] * 199)), "auto", "known labels"),
        (lambda: pc.fit(pc.Mixture(pc.VonMisesFisher(), 2), X), "auto", "directions"),
    ],
)
@pytest.mark.sampled(6)
def test_unlike_scores_are_refused(other, by, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.compare([pc.fit(pc.GMM(2), X), other()], by)
