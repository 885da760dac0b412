"""Several devices and processes give the fit that one gives."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import team_member
from team_member import SHARDS, X, scores

import probclust as pc

MODELS = ["GMM", "KMeans", "LDA"]


def launch(job, folder, processes):
    """Each process's status, result and errors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [sys.executable, team_member.__file__, job, str(folder)]
    commands = [[*command, str(rank), port] for rank in range(processes)] if processes > 1 else [command]
    with ExitStack() as stack:
        running = [
            stack.enter_context(subprocess.Popen(own, stdout=-1, stderr=-1, text=True)) for own in commands
        ]
        for process in running:
            stack.callback(process.kill)
        ends = [process.communicate(timeout=180) for process in running]
    return [
        (process.returncode, not process.returncode and json.loads(out.splitlines()[-1]), errors)
        for process, (out, errors) in zip(running, ends, strict=True)
    ]


@pytest.fixture
def shards(tmp_path):
    for rank, rows in enumerate(SHARDS):
        np.save(tmp_path / f"{rank}.npy", X[rows])
    return tmp_path


def test_four_devices(tmp_path):
    ((status, found, errors),) = launch(",".join(MODELS), tmp_path, 1)
    assert status == 0, errors
    assert found == pytest.approx(scores(MODELS, slice(None)), rel=0, abs=1e-9)


@pytest.mark.parametrize("models", [MODELS, ["LDA", "searched GMM"]], ids=["GMM", "LDA"])
@pytest.mark.sampled(2)
def test_two_processes_end_when_one_is_killed_and_then_resume(models, shards):
    (survivor, _, errors), (killed, _, _) = launch(f"killed {models[0]}", shards, 2)
    assert killed == -9
    assert survivor != 0
    assert "lost contact with another process" in errors
    for status, found, errors in launch(",".join(models), shards, 2):
        assert status == 0, errors
        assert found.pop("saves") == {"GMM": 13, "LDA": 23}[models[0]] - 5
        assert found == pytest.approx(scores(models, slice(None)), rel=0, abs=1e-9)


@pytest.mark.slow
def test_a_search_for_topics_on_two_processes(shards):
    for status, found, errors in launch("searched LDA", shards, 2):
        assert status == 0, errors
        assert found["searched LDA"] == pytest.approx(
            scores(["searched LDA"], slice(None))["searched LDA"], rel=2e-3
        )


@pytest.mark.slow
def test_one_processs_bad_file_is_named_by_all(shards):
    (shards / "1.npy").write_bytes((shards / "1.npy").read_bytes()[:-99])
    for status, _, errors in launch("GMM", shards, 2):
        assert status != 0
        assert "InputError: in process 1," in errors
        assert "1.npy is cut short" in errors


def test_refusals():
    with pytest.raises(pc.InputError, match="devices must be"):
        pc.fit(pc.GMM(2), X, devices=4)
    with pytest.raises(pc.InputError, match="Gibbs cannot be used with devices"):
        pc.fit(pc.GMM(2), X, pc.Gibbs(), devices="all")
