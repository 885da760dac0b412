"""The forms that data and arguments come in, and what is refused."""

import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from support import blobs

import probclust as pc

X = (blobs()[40:] * 10).round()
FRAME = pd.DataFrame(X, columns=["a", "b"], index=[f"r{i}" for i in range(len(X))])


@pytest.mark.quick
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        jnp.asarray,
        lambda x: x.astype(np.int16),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(object),
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype({0: "Int64", 1: object}),
        lambda x: pd.DataFrame(x).astype("double[pyarrow]"),
        pl.DataFrame,
    ],
)
def test_every_container_gives_the_same_fit(convert):
    fit, plain = pc.fit(pc.GMM(2), convert(X)), pc.fit(pc.GMM(2), X)
    assert fit.bic == plain.bic
    assert type(fit.responsibilities) is np.ndarray
    assert fit.params["mean"].dtype == np.float64
    np.testing.assert_array_equal(fit.predict(convert(X)), plain.labels)


def test_frames_keep_their_names():
    fit = pc.fit(pc.GMM(2), FRAME)
    frame = fit.to_frame()
    assert list(frame) == ["label", "p_0", "p_1", "entropy"]
    assert frame.index.equals(FRAME.index)
    assert list(fit.sample(3)) == ["a", "b"]
    wider = FRAME.assign(note="text")[["note", "b", "a"]]
    for new in (wider, pl.from_pandas(wider), X):
        np.testing.assert_array_equal(fit.predict(new), fit.labels)
    assert fit.predict(FRAME.iloc[3][["b", "a"]]).tolist() == [fit.labels[3]]
    assert fit.predict_proba(FRAME[:0]).shape == (0, 2)


def test_series_are_matched_by_index():
    counts = pd.Series(np.arange(len(X)) % 3, FRAME.index)
    shuffled = pc.fit(pc.GMM(2), FRAME, frequencies=counts[::-1])
    assert shuffled.bic == pc.fit(pc.GMM(2), X, frequencies=counts.to_numpy()).bic


def test_columns_set_aside_come_back_in_samples():
    x = np.column_stack([np.full(len(X), 7), X[:, 0], 3 - 2 * X[:, 0], X[:, 1]])
    fit = pc.fit(pc.GMM(2), x)
    assert fit.set_aside == {0: "constant", 2: "a linear function of 1"}
    rows = fit.sample(20)
    np.testing.assert_allclose(rows[:, [0, 2]], np.column_stack([np.full(20, 7), 3 - 2 * rows[:, 1]]))
    np.testing.assert_array_equal(fit.predict(x), fit.labels)


@pytest.mark.slow
def test_a_column_that_varies_in_one_row_of_many_is_kept():
    x = np.random.default_rng(0).normal(size=(50_000, 3))
    x[:, 1], x[:, 2] = 1, x[:, 0]
    x[123, 1] = x[456, 2] = 5
    assert not pc.fit(pc.GMM(1), x).set_aside


def test_a_fit_is_immutable_and_owns_its_data():
    x = X.copy()
    fit, expected = pc.fit(pc.GMM(2), x), pc.fit(pc.GMM(2), X).labels
    x[:] = 0
    np.testing.assert_array_equal(fit.labels, expected)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.labels = None
    for array in (fit.labels, fit.weights, fit.responsibilities, fit.params["mean"]):
        assert not array.flags.writeable
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(X), expected)


def test_column_names_stay_text_in_a_notebook():
    shown = pc.fit(pc.GMM(2), FRAME.rename(columns={"a": "<script>"}))._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pc.GMM(0), "k must be a whole number"),
        (lambda: pc.KMeans(2.5), "k must be a whole number"),
        (lambda: pc.GMM(2, "fill"), "'fill'"),
        (lambda: pc.Mixture("gaussian", 2), "family"),
        (lambda: pc.EM(tol=-1), "tol"),
        (lambda: pc.EM(restarts=0), "restarts"),
        (lambda: pc.fit(pc.GMM, X), "GMM itself"),
        (lambda: pc.fit(X, pc.GMM(2)), "ndarray"),
        (lambda: pc.fit(pc.GMM(2), X, pc.EM), "EM itself"),
        (lambda: pc.fit(pc.GMM(2), X, seed=-1), "seed"),
        (lambda: pc.fit(pc.GMM(10**9), X), "distinct rows"),
        (lambda: pc.fit(pc.GMM(2), FRAME.assign(name="x")), "column 'name'"),
        (lambda: pc.fit(pc.GMM(2), FRAME.assign(day=pd.Timestamp(0))), "column 'day'"),
        (lambda: pc.fit(pc.GMM(2), FRAME.astype({"a": "category"})), "column 'a'"),
        (lambda: pc.fit(pc.GMM(2), FRAME[["a", "b", "a"]]), "'a' more than once"),
        (lambda: pc.fit(pc.GMM(2), FRAME.replace(X[5, 1], np.inf)), "row 'r5', column 'b' is inf"),
        (lambda: pc.fit(pc.GMM(2), X * 1e200), "at most 1e"),
        (lambda: pc.fit(pc.GMM(2), X * 1e-200), "too small"),
        (lambda: pc.fit(pc.GMM(2), X + 1j), "complex"),
        (lambda: pc.fit(pc.GMM(2), "data.csv"), "text"),
        (lambda: pc.fit(pc.GMM(2), [[1, 2], [3]]), "array of numbers"),
        (lambda: pc.fit(pc.GMM(2), np.zeros((4, 4, 4))), r"\(4, 4, 4\)"),
        (lambda: pc.fit(pc.GMM(2), scipy.sparse.csr_array(X)), "sparse"),
        (lambda: pc.fit(pc.GMM(2), X, frequencies=[1, 2]), "frequencies has shape"),
        (lambda: pc.fit(pc.GMM(2), X, init=[0, 1, 0]), "init must be"),
        (lambda: pc.fit(pc.GMM(2), X, init=np.zeros(len(X), int)), "1 different label"),
        (lambda: pc.fit(pc.GMM(2), X, init=X), "add up to 1"),
        (lambda: pc.fit(pc.GMM(2), X, init=pc.fit(pc.GMM(3), X)), "k = 3"),
        (lambda: pc.fit(pc.GMM(2), X, init=[[0, 0], [0, 0]]), "centre 1"),
        (lambda: pc.fit(pc.GMM(2), X).predict(np.zeros((5, 3))), "2 columns, but the data has 3"),
        (lambda: pc.fit(pc.GMM(2), X).sample(-1), "n must be"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(pc.InputError, match=cause):
        call()
