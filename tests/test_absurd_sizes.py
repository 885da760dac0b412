"""Work that cannot fit in memory is refused before it starts, with the memory that it would need."""

import tracemalloc

import numpy as np
import pytest
from kinds_of_fit import KINDS
from support import ROOT, blobs

import probclust as pc

X, COUNTS, LINKS, IMAGE = blobs(), *(KINDS[name].data for name in ("topics", "blocks", "image"))
WIDE = np.random.default_rng(0).normal(size=(8, 100_000))
MEMORY = r"\d [GTPE]B of memory"
MODELS = {
    "GMM": (pc.GMM, X),
    "KMeans": (pc.KMeans, X),
    "Mixture": (lambda k: pc.Mixture(pc.Poisson(), k, shared=["rate"]), COUNTS),
    "DirichletProcess": (lambda k: pc.DirichletProcess(pc.Gaussian(), k), X),
    "LDA": (pc.LDA, COUNTS),
    "MixedMembership": (lambda k: pc.MixedMembership(pc.Gaussian(), k), X),
    "SBM": (pc.SBM, LINKS),
    "MMSB": (lambda k: pc.MMSB((2, k)), COUNTS),
    "Potts": (lambda k: pc.Potts(pc.Gaussian(), k), IMAGE),
    "KMedoids": (lambda k: pc.classical.KMedoids(k, max_rows=k), X),
    **{
        name: (getattr(pc.classical, name), X)
        for name in ("Archetypes", "Divisive", "FuzzyCMeans", "Hierarchical", "SOM", "Spectral")
    },
}


def refused_at_once(work, most_bytes=10**6):
    tracemalloc.start()
    try:
        with pytest.raises(pc.InputError, match=MEMORY):
            work()
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def imported():
    """So that importing is not measured."""
    pc.fit(pc.classical.Hierarchical(2), X)
    pc.load(ROOT / "tests" / "saved" / "version_1.probclust")


@pytest.mark.parametrize("k", [10**9, 10**400], ids=["1e9", "1e400"])
@pytest.mark.parametrize("name", MODELS)
def test_an_absurd_k(name, k):
    make, data = MODELS[name]
    refused_at_once(lambda: pc.fit(make(k), data))


def test_centres_that_each_have_a_row_but_cannot_be_compared():
    refused_at_once(lambda: pc.fit(pc.KMeans(400_000), np.arange(400_000.0)), 2 * 10**8)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.GMM(2), None),
        (pc.GMM(2, "VEV"), None),
        (pc.GMM(2, "tied"), pc.VI()),
        (pc.GMM(2), pc.Gibbs()),
        (pc.Mixture(pc.StudentT(), 2), pc.NUTS()),
        (pc.DirichletProcess(pc.Gaussian()), None),
        (pc.Mixture(pc.Auto(), 2), None),
    ],
    ids=str,
)
def test_full_covariance_on_100_000_columns(model, engine):
    with pytest.raises(pc.InputError, match=f"100,000 columns would need .*{MEMORY}.*diag"):
        pc.fit(model, WIDE, engine)


@pytest.mark.slow
def test_the_diagonal_covariance_that_is_advised_instead_works(tmp_path):
    x = np.vstack([WIDE, WIDE[::-1, ::-1] + 2])
    pc.fit(pc.GMM(2, "diag"), x, pc.EM(restarts=1)).save(tmp_path / "fit")
    assert pc.metrics.ari(pc.load(tmp_path / "fit").predict(x), np.arange(16) // 8) == 1


@pytest.mark.parametrize("engine", [pc.Gibbs, pc.NUTS])
@pytest.mark.parametrize("setting", ["chains", "draws"])
def test_absurd_chains(engine, setting):
    refused_at_once(lambda: engine(**{setting: 10**11}))


@pytest.mark.slow
def test_draws_that_are_too_large_to_keep():
    engine = pc.Gibbs(1, 0, 10**6, keep=["covariance"])
    with pytest.raises(pc.InputError, match=f"draws of covariance would need .*{MEMORY}"):
        pc.fit(pc.GMM(2, "diag"), WIDE[:, :500], engine)


@pytest.mark.parametrize("name", ["", "_posterior", "_topics", "_blocks", "_image"])
@pytest.mark.parametrize("n", [10**12, 10**400], ids=["1e12", "1e400"])
def test_an_absurd_sample(name, n):
    fit = pc.load(ROOT / "tests" / "saved" / f"version_1{name}.probclust")
    needed = {} if fit._table.covariate_layout is None else {"covariates": np.zeros((1, 1))}
    refused_at_once(lambda: fit.sample(n, **needed))


def test_select_lists_an_absurd_k_and_goes_on():
    table = pc.select(pc.GMM, X, k=[2, 10**9]).table.set_index("k")
    assert table["not_ranked"].str.contains(MEMORY).to_dict() == {2: False, 10**9: True}
