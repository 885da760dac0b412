"""`pc.sklearn`, against scikit-learn's own checks and estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from kinds_of_fit import KINDS
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from support import blobs, customers, same_partition

import probclust as pc
from probclust.sklearn import GMM, LDA, Clusterer, KMeans

X, COUNTS, SIDES = blobs()[30:], KINDS["topics"].data, np.arange(60) // 30
FOLDS = KFold(3, shuffle=True, random_state=0)
REPEATS = np.random.default_rng(0).integers(4, size=len(X))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(3),
        Clusterer(pc.classical.DBSCAN()),
        slow(GMM(2)),
        slow(GMM(3, "diag")),
        slow(LDA(3)),
        slow(Clusterer(pc.GMM(3, "spherical"))),
        slow(Clusterer(pc.KMeans(3))),
        slow(Clusterer(pc.classical.KMedoids(3))),
    ],
    ids=lambda estimator: " ".join(repr(estimator).split()),
)
def test_check_estimator(estimator):
    """Its data sets have many shapes, and each compiles a program."""
    estimator_checks.check_estimator(estimator, on_skip=None)
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)
    if hasattr(estimator, "transform"):
        estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
        estimator_checks.check_set_output_transform_pandas(name, estimator)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_gmm_has_scikit_learns_attributes(covariance):
    own = GMM(2, covariance).fit(X)
    peer = GaussianMixture(2, covariance_type=covariance, reg_covar=0, tol=1e-10, means_init=own.means_).fit(
        X
    )
    for name in ("weights", "means", "covariances", "precisions", "precisions_cholesky", "lower_bound"):
        np.testing.assert_allclose(
            getattr(own, f"{name}_"), getattr(peer, f"{name}_"), 1e-5, 1e-7, strict=True
        )
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(own, name)(X[::3]), getattr(peer, name)(X[::3]), 1e-5, 1e-7)
    assert own.converged_ and own.n_iter_ >= 1 and np.array_equal(own.labels_, peer.predict(X))
    rows, labels = own.sample(4000)
    assert np.mean(labels == 0) == pytest.approx(own.weights_[0], abs=0.03)
    assert rows[labels == 1].mean(axis=0) == pytest.approx(own.means_[1], abs=0.1)


def test_columns_that_are_set_aside_keep_their_place():
    x = np.column_stack([X[:, 0], np.ones(len(X)), X[:, 1], X.sum(axis=1)])
    own = GMM(2).fit(x)
    assert list(own.fit_.set_aside) == [1, 3] and own.sample(5)[0].shape == (5, 4)
    members = x[own.labels_ == 0]
    np.testing.assert_allclose(own.means_[0], members.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(own.covariances_[0], np.cov(members.T, bias=True), atol=1e-5)
    np.testing.assert_allclose(own.precisions_[:, ::2, ::2], GMM(2).fit(X).precisions_, atol=1e-6)
    assert not own.precisions_[:, 1::2].any()


def test_too_few_rows_for_a_full_covariance():
    with pytest.warns(UserWarning, match="posterior mode"):
        assert GMM(1).fit(X[:2]).fit_.estimator == "MAP"
    with pytest.raises(pc.InputError, match="diag"):
        GMM(1, engine=pc.EM()).fit(X[:2])


@pytest.mark.parametrize("weights", [None, REPEATS, REPEATS / REPEATS.sum()], ids=["none", "whole", "shares"])
def test_kmeans_has_scikit_learns_attributes(weights):
    own = KMeans(2).fit(X, sample_weight=weights)
    peer = cluster.KMeans(2, init=own.cluster_centers_, n_init=1, tol=0).fit(X, sample_weight=weights)
    for name in ("cluster_centers_", "inertia_", "labels_"):
        np.testing.assert_allclose(getattr(own, name), getattr(peer, name))
    np.testing.assert_allclose(own.transform(X), peer.transform(X))
    assert own.score(X, sample_weight=weights) == pytest.approx(peer.score(X, sample_weight=weights))


def test_the_fit_is_of_the_rows_as_they_came():
    frame = pd.DataFrame(X, np.arange(len(X))[::-1], ["a", "b"]).mask(X > 10)
    own, plain = GMM(2).fit(frame, sample_weight=REPEATS), pc.fit(pc.GMM(2), frame, frequencies=REPEATS)
    pd.testing.assert_frame_equal(own.fit_.to_frame(), plain.to_frame(), atol=1e-5)
    assert own.fit_.columns == ("a", "b") and own.feature_names_in_.tolist() == ["a", "b"]
    assert own.bic(frame, REPEATS) == pytest.approx(plain.bic) == own.fit_.bic


def test_a_refusal_names_the_users_row():
    x = X.copy()
    x[17, 1] = np.nan
    with pytest.raises(pc.InputError, match="row 17, column 1"):
        KMeans(2).fit(x)
    with pytest.raises(pc.InputError, match="sample_weight .* row 1 has -1"):
        KMeans(2).fit(X, sample_weight=1 - 2 * (np.arange(len(X)) == 1))
    with pytest.raises(NotFittedError):
        GMM().sample()


def test_a_fit_that_did_not_converge_warns():
    with pytest.warns(ConvergenceWarning):
        assert not GMM(5, engine=pc.EM(max_iter=1)).fit(X).converged_


def test_lda_in_a_text_pipeline():
    words = np.array(["ant", "bee", "cat", "dog", "elm", "fir", "gum", "oak"])
    texts = [" ".join(np.repeat(words, row)) for row in COUNTS]
    pipeline = make_pipeline(CountVectorizer(), LDA(2)).fit(texts)
    own, shares = pipeline[-1], pipeline.transform(texts)
    assert same_partition(shares.argmax(axis=1), SIDES) and same_partition(own.labels_, SIDES)
    np.testing.assert_allclose(own.fit_.responsibilities, shares, atol=0.02)
    assert own.components_.sum() == pytest.approx(COUNTS.sum() + 16 * own.topic_word_prior_)
    np.testing.assert_allclose(
        own.components_.sum(axis=0) - 2 * own.topic_word_prior_, COUNTS.sum(axis=0), 0.02
    )
    assert np.exp(-pipeline.score(texts) / COUNTS.sum()) == pytest.approx(own.perplexity(COUNTS))
    assert pipeline.get_feature_names_out().tolist() == ["lda0", "lda1"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).transform(texts), shares)
    for form in (np.array, sparse.csr_array):
        with pytest.warns(DataConversionWarning, match="rounded"):
            np.testing.assert_allclose(own.transform(form(COUNTS * 1.01)), shares)


@pytest.mark.slow
def test_the_fit_of_a_pickled_lda_still_samples():
    own = pickle.loads(pickle.dumps(LDA(2).fit(COUNTS)))
    drawn = own.fit_.proportions()["mean"].to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(drawn, own.transform(COUNTS), atol=0.1)
    topics = own.fit_.intervals().query("parameter == 'topics'")["mean"]
    np.testing.assert_allclose(topics, own.fit_.params["topics"].ravel(), atol=0.03)


@pytest.mark.parametrize("n_jobs", [None, slow(2)])
def test_grid_search(n_jobs):
    pipeline, grid = (
        make_pipeline(StandardScaler(), GMM()),
        {"gmm__k": [1, 2], "gmm__covariance": ["full", "diag"]},
    )
    search = GridSearchCV(pipeline, grid, cv=FOLDS, n_jobs=n_jobs, error_score="raise").fit(X)
    assert search.best_params_["gmm__k"] == 2
    train, test = next(FOLDS.split(X))
    alone = clone(pipeline).set_params(**search.best_params_).fit(X[train]).score(X[test])
    assert search.cv_results_["split0_test_score"][search.best_index_] == pytest.approx(alone)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X)
    )


def test_the_fields_of_a_model_are_nested_parameters():
    first = Clusterer(pc.KMeans(5), pc.EM())
    own = clone(first).set_params(model__family__covariance="diag", model=pc.GMM(3), engine__restarts=2)
    assert (own.model, own.engine, first.model) == (pc.GMM(3, "diag"), pc.EM(restarts=2), pc.KMeans(5))
    assert own.get_params()["model__k"] == 3
    with pytest.raises(ValueError, match="Invalid parameter 'model__eps'"):
        own.set_params(model__eps=1)
    assert GridSearchCV(own, {"model__k": [1, 2]}, cv=FOLDS).fit(X).best_estimator_.n_clusters_ == 2


@pytest.mark.parametrize(
    "name",
    [name if name in ("gmm", "kmeans", "blocks", "tree", "medoids") else slow(name) for name in KINDS],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # the chains are short
def test_any_model(name):
    kind, fit = KINDS[name], KINDS[name].fit()
    options = dict(kind.options or {})
    weights, prepare = (
        options.pop("frequencies", options.pop("sampling_weights", None)),
        options.pop("prepare", None),
    )
    own = clone(Clusterer(kind.model, kind.engine, prepare=prepare))
    labels = own.fit_predict(kind.data, sample_weight=weights, **options)
    assert same_partition(labels.ravel(), fit.labels.ravel()) and own.n_clusters_ == fit.k
    if name == "mixed_blocks":  # it has proportions only for its own nodes
        return
    own, given = (
        pickle.loads(pickle.dumps(own)),
        {key: options[key] for key in options.keys() & {"covariates"}},
    )
    assert same_partition(own.predict(kind.data, **given).ravel(), kind.predict(fit).ravel())
    assert own.transform(kind.data, **given).shape == fit.responsibilities.shape
    assert hasattr(own, "predict_proba") == hasattr(fit, "predict_proba")
    assert hasattr(own, "score_samples") == (hasattr(fit, "log_density") and name != "kmeans")
    assert not hasattr(own, "score") or np.isfinite(own.score(kind.data, **given))


@pytest.mark.slow
def test_a_frame_of_mixed_columns():
    frame, segments = customers()
    own = Clusterer(pc.Mixture(pc.Auto(), 2)).set_output(transform="pandas")
    shares = own.fit_transform(frame)
    assert shares.index.equals(frame.index) and list(shares) == ["clusterer0", "clusterer1"]
    assert pc.metrics.ari(own.predict(frame), segments) > 0.85


def test_counts_that_repeat_are_not_taken_for_row_numbers():
    counts = np.repeat(np.arange(40), 3)[:, None]
    assert Clusterer(pc.Mixture(pc.Auto(), 1)).fit(counts).params_["mean"].item() == pytest.approx(19.5)


def test_precomputed_distances_are_split_both_ways():
    own = Clusterer(pc.classical.KMedoids(2, metric="precomputed"))
    search = GridSearchCV(
        own, {"model__k": [2, 4]}, scoring="adjusted_rand_score", cv=FOLDS, error_score="raise"
    )
    assert search.fit(cdist(X, X), X[:, 0] > 4).best_params_ == {"model__k": 2}
