"""Many fits in one process: side by side in threads, and one after another."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from kinds_of_fit import KINDS
from support import run_python

from probclust import runtime

QUICK = ["gmm", "kmeans", "topics", "blocks", "scaled_medoids"]


def results_of(name):
    kind = KINDS[name]
    fit = kind.fit()
    new = None if name == "mixed_blocks" else kind.predict(fit)
    return fit.summary(), fit.responsibilities, fit.params, fit.history, new


def assert_threads_agree(names):
    serial, settings = dict(zip(names, map(results_of, names), strict=True)), dict(jax.config.values)
    with ThreadPoolExecutor(4) as pool:
        for name, results in zip(names * 2, pool.map(results_of, names * 2), strict=True):
            np.testing.assert_equal(results, serial[name], name)
    assert dict(jax.config.values) == settings


@pytest.mark.parametrize(
    "names", [QUICK, pytest.param(list(KINDS), marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_fits_in_threads_equal_serial_ones(names):
    assert_threads_agree(names)


@pytest.mark.slow
def test_threads_agree_while_programs_are_being_dropped(monkeypatch):
    monkeypatch.setattr(runtime, "_MOST_PROGRAMS", 3)
    assert_threads_agree(QUICK)


def test_threads_can_share_one_fit():
    kind = KINDS["gmm"]
    expected, shared = kind.fit(), kind.fit()
    uses = [
        kind.predict,
        lambda fit: fit.summary(),
        lambda fit: fit.entropy,
        lambda fit: fit.sample(5).to_numpy(),
    ] * 4
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda use: use(shared), uses)), [use(expected) for use in uses]
        )


@pytest.mark.slow
def test_200_fits_of_differing_sizes_do_not_grow_memory_without_bound():
    """Sizes are drawn from over 1,000 padded classes, so nearly every fit compiles a program."""
    printed = run_python(
        """
        import numpy as np, psutil, probclust as pc
        rng = np.random.default_rng(0)
        for number in range(200):
            n, d, k = int(100 * 200 ** rng.random()), rng.integers(1, 25), int(rng.integers(1, 5))
            labels = rng.integers(k, size=n)
            x = rng.normal(0, 5, (k, d))[labels] + rng.normal(size=(n, d))
            pc.fit([pc.KMeans(k), pc.GMM(k, "diag")][number % 2], x, init=labels).summary()
            print(psutil.Process().memory_info().rss)
        """,
        timeout=1800,
    )
    resident = np.array(printed.split(), float)
    assert resident[100:].max() < 1.15 * resident[:100].max()
