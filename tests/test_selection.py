"""`select` and `compare`."""

import numpy as np
import pytest
from support import blobs, planted

import probclust as pc

X = planted(300, 2, 3, spread=4, seed=1)[0]


@pytest.mark.parametrize("by", ["bic", "aic", "icl"])
def test_the_table_describes_the_fits(by):
    selection = pc.select(pc.GMM, X, k=range(1, 5), covariance=["full", "diag"], by=by)
    table = selection.table
    assert len(table) == 8
    assert table[by].is_monotonic_increasing
    for row in table.to_dict("records"):
        fit = selection.fits[row["k"], row["covariance"]]
        assert row[by] == getattr(fit, by)
        assert row["delta"] == getattr(fit, by) - getattr(selection.best, by)
        assert row["parameters"] == row["k"] * (6 if row["covariance"] == "full" else 5) - 1
        assert row["smallest_class"] == pytest.approx(fit.responsibilities.sum(axis=0).min())
        assert 0 < row["relative_entropy"] <= 1
        assert 1 <= row["starts_at_best"] <= fit.starts


@pytest.mark.quick
def test_a_sweep_gives_the_fits_that_fit_gives():
    counts = np.arange(300) % 3
    selection = pc.select(pc.GMM, X, seed=4, frequencies=counts)
    assert sorted(selection.fits) == list(range(1, 10))
    assert selection.fits[4].bic == pc.fit(pc.GMM(4), X, seed=4, frequencies=counts).bic


def test_collapsed_fits_are_listed_but_not_ranked():
    selection = pc.select(pc.GMM, np.vstack([blobs(), [1e9, 1e9]]), k=3, covariance=["full", "tied"])
    tied, full = selection.table.to_dict("records")
    assert (tied["covariance"], tied["not_ranked"]) == ("tied", "")
    assert "collapsed" in full["not_ranked"]
    assert np.isnan(full["bic"])
    assert "Not ranked: 3 full: every start collapsed" in repr(selection)


def test_compare_takes_lists_and_dicts():
    fits = {"one": pc.fit(pc.GMM(1), X), "three": pc.fit(pc.GMM(3), X[::-1, ::-1])}
    comparison = pc.compare(fits)
    assert comparison.table["model"].tolist() == ["three", "one"]
    assert np.isnan(comparison.table["se"][1])  # rows in another order cannot be paired
    assert pc.compare(list(fits.values())).best is comparison.best is fits["three"]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (X[1:], "300 and 299 observations"),
        (X[:, :1], "2 and 1 columns"),
        (X * 2, "units"),
        (X + X[::-1], "values"),
    ],
)
def test_fits_to_different_data_are_refused(other, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.compare([pc.fit(pc.GMM(1), X), pc.fit(pc.GMM(1), other)])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pc.select(pc.KMeans, X, k=[2, 3]), "no likelihood"),
        (lambda: pc.select(pc.GMM, X, by="r2"), "'r2'"),
        (lambda: pc.select(pc.GMM, X, k=[]), "k has no values"),
        (lambda: pc.select(pc.GMM, X, covariance_type="full"), "covariance_type"),
        (lambda: pc.select(pc.GMM(2), X), "what makes a model"),
        (lambda: pc.select(pc.GMM, np.ones((9, 2))), "no spread"),
        (lambda: pc.compare([]), "empty"),
        (lambda: pc.compare([pc.GMM(2)]), "result of pc.fit"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(pc.InputError, match=cause):
        call()


def test_one_far_row_does_not_leave_one_cluster_unopposed():
    best = pc.select(pc.GMM, np.vstack([blobs(), [[1e4, 1e4]]]), k=range(1, 5)).best
    assert best.sizes.round().tolist() == [150, 150, 1]
