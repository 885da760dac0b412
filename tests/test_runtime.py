"""Compiling, threads, interruption, progress and memory."""

import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import blobs, compilations, planted, run_python

import probclust as pc
from probclust import runtime
from probclust.inference import schedules


@pytest.mark.quick
@pytest.mark.parametrize("covariances", [["full"], ["full", "tied", "diag", "spherical"]])
@pytest.mark.sampled(3)
def test_a_sweep_compiles_once_for_each_covariance_at_most(covariances):
    runtime.programs.forget()
    with compilations() as seen:
        pc.select(pc.GMM, planted(200, 3, 3)[0], k=range(1, 13), covariance=covariances).best.to_frame()
    assert 1 <= len(seen) <= len(covariances)


@pytest.mark.parametrize("make_model", [pc.GMM, pc.KMeans])
@pytest.mark.parametrize(("rows", "ks"), [(300, (2, 9)), (90_000, (6, 8))])
@pytest.mark.sampled(4)
def test_another_seed_k_or_nearby_size_compiles_nothing(make_model, rows, ks):
    x = planted(rows, 4, 5)[0]
    runtime.programs.forget()
    with compilations() as first:
        pc.fit(make_model(ks[0]), x).to_frame()
    with compilations() as later:
        pc.fit(make_model(ks[1]), x[: rows * 99 // 100], seed=5).to_frame()
    assert first
    assert later == []


@pytest.mark.quick
@pytest.mark.skipif(sys.platform != "linux", reason="counts the regions in /proc")
@pytest.mark.slow
def test_old_programs_are_let_go(monkeypatch):
    runtime.programs.forget()
    monkeypatch.setattr(runtime, "_MOST_PROGRAMS", 1)
    regions = []
    for columns in range(2, 8):
        pc.fit(pc.GMM(2), planted(100, columns, 2)[0])
        regions.append(len(Path("/proc/self/maps").read_text().splitlines()))
    monkeypatch.setattr(runtime, "_MOST_PROGRAMS", 0)
    with compilations() as seen:
        pc.fit(pc.GMM(2), planted(100, columns, 2)[0])
    assert seen == []
    assert regions[-1] - regions[1] < (regions[1] - regions[0]) / 2


@pytest.mark.quick
def test_importing_and_fitting_load_no_heavy_library():
    printed = run_python(
        """
        import sys, probclust as pc
        [getattr(pc, name) for name in pc.__all__]
        pc.fit(pc.GMM(2), [1, 2, 3, 7, 8, 9]).summary()
        print(sorted({"arviz", "sklearn", "matplotlib"} & set(sys.modules)))
        """
    )
    assert printed.strip() == "[]"


@pytest.mark.parametrize("model", [pc.GMM(6), pc.KMeans(6)], ids=str)
@pytest.mark.sampled(4)
def test_the_number_of_threads_does_not_change_a_result(model, monkeypatch):
    x = planted(60_000, 6, 6, spread=1.5)[0]
    histories = []
    for cores in (1, 3):
        monkeypatch.setattr(runtime, "CORES", cores)
        monkeypatch.setattr(schedules, "CORES", cores)
        histories.append(pc.fit(model, x).history)
    np.testing.assert_array_equal(*histories)


def test_fits_from_the_users_threads_agree():
    with ThreadPoolExecutor(3) as pool:
        scores = list(
            pool.map(lambda _: pc.select(pc.GMM, blobs(), k=[2, 4]).table["bic"].tolist(), range(3))
        )
    assert scores == [pc.select(pc.GMM, blobs(), k=[2, 4]).table["bic"].tolist()] * 3


@pytest.mark.quick
def test_the_users_jax_stays_in_single_precision():
    x = blobs()
    double = jax.jit(lambda: jnp.asarray(x) * 2)
    before = double()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert pc.fit(pc.GMM(2), x).responsibilities.dtype == np.float64
    assert before.dtype == double().dtype == jnp.ones(1).dtype == np.float32


def test_a_failure_in_a_helper_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(runtime, "CORES", 2)
    both_running = threading.Barrier(2, timeout=30)

    def work(_):
        both_running.wait()
        if threading.current_thread() is not threading.main_thread():
            raise KeyError("helper")

    with pytest.raises(KeyError, match="helper"):
        runtime.parallel_map(work, [0, 1])


def test_nested_work_is_let_go_while_the_helpers_are_busy(monkeypatch):
    monkeypatch.setattr(runtime, "CORES", 2)
    monkeypatch.setattr(runtime, "_helpers", runtime._Helpers(1))
    both = threading.Barrier(2, timeout=60)

    def still_held(_):
        both.wait()
        results = [weakref.ref(own) for _ in range(50) for own in runtime.parallel_map(np.zeros, [1, 2])]
        count = sum(own() is not None for own in results)
        both.wait()
        return count

    assert runtime.parallel_map(still_held, [0, 1]) == [0, 0]


def test_the_bar_is_drawn_only_when_wanted(capsys):
    pc.fit(pc.GMM(2), blobs())
    assert capsys.readouterr().err == ""
    pc.fit(pc.GMM(2), blobs(), progress=True)
    assert "GMM(2" in capsys.readouterr().err
    pc.select(pc.GMM, blobs(), k=[1, 2, 3], progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "call"),
    [
        (500, "pc.fit(pc.GMM(3), x, engine)"),
        (200_000, "pc.fit(pc.GMM(3), x, engine)"),
        (500, "pc.select(pc.GMM, x, engine=engine)"),
    ],
)
@pytest.mark.sampled(3)
def test_ctrl_c_ends_an_endless_fit(rows, call):
    code = f"""
import signal, threading, numpy as np, probclust as pc
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).normal(size=({rows}, 2))
engine = pc.EM(tol=0, max_iter=2)
first = {call}
engine = pc.EM(tol=0, max_iter=10**12)
threading.Timer(1, print, ["running"], dict(flush=True)).start()
try:
    {call}
except KeyboardInterrupt:
    engine = pc.EM(tol=0, max_iter=2)
    print(repr({call}) == repr(first))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "True\n"
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("model", ["GMM", "KMeans"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ten_million_rows_take_less_than_twice_their_size_and_a_gigabyte(model, dtype):
    printed = run_python(
        f"""
        import numpy as np, probclust as pc
        rng = np.random.default_rng(0)
        x, centres = rng.standard_normal((10**7, 8), "{dtype}"), rng.normal(0, 4, (64, 8))
        for part in np.split(x, 100):
            part += centres[rng.integers(64, size=len(part))]
        fit = pc.fit(pc.{model}(64), x)
        fit.labels, fit.summary()
        peak = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
        print(peak * 1024 - 2 * x.nbytes)
        """,
        timeout=1200,
    )
    assert int(printed) < 1e9
