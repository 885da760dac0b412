"""What screening on a sample, and float32, must not lose."""

import numpy as np
import pandas as pd
import pytest

import probclust as pc
from probclust import memory
from probclust.data import context
from probclust.results import new_rows

N = 100_000
TRUTH = np.arange(N) % 3
X = np.array([[0, 0], [5, 0], [0, 30]])[TRUTH] + np.random.default_rng(0).normal(size=(N, 2))


@pytest.mark.parametrize("model", [pc.GMM(4, "EII"), pc.GMM(4, "tied"), pc.KMeans(4)], ids=str)
@pytest.mark.sampled(2)
def test_one_far_row_gets_its_own_cluster(model):
    x = np.vstack([X, [1e4, 1e4]])
    for seed in range(6):
        np.testing.assert_allclose(pc.fit(model, x, seed=seed).sizes, [N / 3] * 3 + [1], rtol=0.01)


@pytest.mark.slow
def test_five_far_rows_are_a_cluster():
    x = np.vstack([X, np.random.default_rng(1).normal(200, 1, (5, 2))])
    best = pc.select(pc.GMM, x, k=range(3, 6)).best
    assert (best.k, best.estimator, best.sizes[-1]) == (4, "maximum likelihood", 5)


@pytest.mark.parametrize("engine", [pc.EM(), pc.EM(tol=0, max_iter=5)], ids=str)
@pytest.mark.parametrize("offset", [4, 90])
@pytest.mark.sampled(6)
def test_float32_with_repeated_values(engine, offset):
    x = (2 * (np.random.default_rng(0).normal(size=(N, 2)) + np.outer(TRUTH == 0, [offset, 0]))).round()
    single, double = (pc.fit(pc.GMM(2), x.astype(dtype), engine, init=TRUTH == 0) for dtype in ("f4", "f8"))
    np.testing.assert_allclose(single.params["covariance"], double.params["covariance"], atol=2e-3)


@pytest.mark.slow
def test_float32_converges_as_far_as_float64():
    rng = np.random.default_rng(3)
    centres = np.array([[0, 0], [1.5, 0], [0, 1.5]])[rng.choice(3, N, p=[0.6, 0.3, 0.1])]
    x = (centres + rng.normal(size=(N, 2))).astype(np.float32)
    fit = pc.fit(pc.GMM(3), x)
    assert pc.fit(pc.GMM(3), x.astype(float), init=fit).log_likelihood - fit.log_likelihood < 0.05


def test_a_rare_flag_does_not_take_over_the_starts():
    fit = pc.fit(pc.GMM(3, "tied"), np.column_stack([X[:2000], np.arange(2000) < 20]))
    assert fit.estimator == "maximum likelihood"
    np.testing.assert_allclose(fit.sizes, 667, rtol=0.02)


@pytest.mark.slow
def test_rare_distinct_rows_are_all_found():
    flags = np.random.default_rng(1).random((N, 5)) < 0.05
    assert pc.fit(pc.KMeans(25), flags).sizes.min() >= 1
    steps = np.concatenate([np.repeat([0, 1e3], N // 2), [1, 2, 3]])
    assert pc.fit(pc.KMeans(5), steps).inertia == pytest.approx(0, abs=1e-12)


@pytest.mark.slow
def test_hard_em_never_returns_empty_clusters():
    assert pc.fit(pc.GMM(6), X, pc.EM(hard=True)).sizes.min() >= 3
    with pytest.raises(pc.InputError, match="empty cluster"):
        pc.fit(pc.GMM(4), X, pc.EM(hard=True), init=np.where(np.arange(N) < 3000, 3, TRUTH))


def test_centres_in_a_frame_are_matched_by_name():
    frame = pd.DataFrame(X[:300] * [3, 1], columns=["a", "b"])
    centres = frame.groupby(TRUTH[:300]).mean()
    plain, swapped = (pc.fit(pc.KMeans(3), frame, init=init) for init in (centres, centres[["b", "a"]]))
    np.testing.assert_array_equal(plain.history, swapped.history)


@pytest.mark.parametrize("as_given", [np.asarray, pd.DataFrame])
def test_many_new_rows_are_scored_in_parts_with_the_same_results_and_refusals(as_given, monkeypatch):
    fit, x = pc.fit(pc.KMeans(3), as_given(X[:300])), X[:20_001].copy()
    x[[5, 19_000]] = np.nan
    labels, shares = fit.predict(as_given(x)), fit.predict_proba(as_given(x))
    monkeypatch.setattr(new_rows, "_PART_CELLS", 2**12)
    copied, copy_source = [], context.copy_source
    monkeypatch.setattr(
        context, "copy_source", lambda *own: copied.append(own[0].shape[0]) or copy_source(*own)
    )
    np.testing.assert_array_equal(fit.predict(as_given(x)), labels)
    assert copied == [4096] * 5
    np.testing.assert_array_equal(fit.predict_proba(as_given(x)), shares)
    x[[9000, 18_000], 1] = np.nan
    with pytest.raises(pc.InputError, match=r"row 9000, column 1 is missing.*2 of 20001"):
        fit.predict(as_given(x))
    monkeypatch.setattr(memory, "fits_in_memory", lambda n_bytes: n_bytes < shares.nbytes)
    with pytest.raises(pc.InputError, match="the results for 20,001 rows would need"):
        fit.predict_proba(as_given(x))
