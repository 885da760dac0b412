"""An interrupted fit resumes to the result of one that was left alone."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import planted

import probclust as pc
from probclust import checkpoints
from probclust.geometry import census

X = planted(300, 2, 2, spread=1.2)[0]
IMAGE = np.add.outer(np.arange(24) > 11, np.zeros(24)) + np.random.default_rng(0).normal(0, 0.5, (24, 24))
CHAINS = {"chains": 1, "warmup": 600, "draws": 1400}
RUNS = {
    "EM": (pc.GMM(2), X, pc.EM(tol=0, max_iter=9)),
    "gradients": (pc.Mixture(pc.Gaussian("diag"), 2, shared=["covariance"]), X, pc.EM(tol=0, max_iter=9)),
    "NUTS": (pc.GMM(2, "diag"), X, pc.NUTS(**CHAINS)),
    "image": (pc.Potts(pc.Gaussian(), 2), IMAGE, pc.Gibbs(**CHAINS)),
    "Gibbs": (pc.GMM(2), X, pc.Gibbs(**CHAINS)),
    "network": (pc.SBM(2), nx.karate_club_graph(), pc.BP(restarts=1)),
    "topics": (pc.LDA(2), np.random.default_rng(0).poisson(np.exp(X[:, [0, 1, 0]])), pc.Gibbs(**CHAINS)),
    "k-means": (pc.KMeans(2), pc.Stream(X, rows=128), pc.EM(tol=0, max_iter=9)),
}


class KilledError(Exception):
    pass


@pytest.fixture
def run(monkeypatch):
    """A fit with a save at every chance, and the number of saves."""
    save = checkpoints.Loop.save

    def fit(arguments, folder, killed_after=None):
        saves = []

        def counted(loop, state):
            save(loop, state)
            saves.append(None)
            if len(saves) == killed_after:
                raise KilledError

        monkeypatch.setattr(checkpoints.Loop, "save", counted)
        return pc.fit(*arguments, checkpoint=pc.Checkpoint(folder, every=0)), len(saves)

    return fit


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.sampled(4)
def test_resuming_skips_what_was_done_and_changes_nothing(name, run, tmp_path):
    expected, saves = run(RUNS[name], tmp_path / "alone")
    with pytest.raises(KilledError):
        run(RUNS[name], tmp_path / "killed", killed_after=saves - 2)
    fit, later_saves = run(RUNS[name], tmp_path / "killed")
    assert later_saves == 2
    assert_array_equal(fit.history, expected.history)
    assert_array_equal(fit.responsibilities, expected.responsibilities)
    for key, values in getattr(expected, "draws", expected.params).items():
        assert_array_equal(getattr(fit, "draws", fit.params)[key], values)


def test_a_stream_with_another_start_outside_its_sample_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(census, "_SAMPLE_ROWS", (1, 1))
    monkeypatch.setattr(census, "_LEAST_DRAWN", 64)
    monkeypatch.setattr(census, "MOST_LEVELS", 4)
    labels, keep = np.arange(300) % 2, pc.Checkpoint(tmp_path, every=0)
    first = pc.fit(*RUNS["k-means"], init=labels, checkpoint=keep)
    labels[np.setdiff1d(np.arange(300), first._table.remarks.row_numbers)] = 0
    assert pc.fit(*RUNS["k-means"], init=labels, checkpoint=keep).history[0] != first.history[0]


def test_other_data_and_damaged_files_are_not_resumed_from(run, tmp_path):
    model, _, engine = RUNS["EM"]
    expected, saves = run(RUNS["EM"], tmp_path)
    assert run((model, X + (np.arange(300) == 7)[:, None], engine), tmp_path)[1] == saves
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    fit, again = run(RUNS["EM"], tmp_path)
    assert again == saves
    assert_array_equal(fit.history, expected.history)
    with pytest.raises(pc.InputError, match="cannot keep checkpoints"):
        pc.fit(*RUNS["EM"], checkpoint=path)
