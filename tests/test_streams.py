"""Data that is read in blocks gives the fit that it gives in memory."""

import mmap
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import customers, from_gallery, planted, run_python, same_partition

import probclust as pc
from probclust import reading, runtime
from probclust.data import spool, streams
from probclust.data.streamed import Feed
from probclust.geometry import census
from probclust.team import ALONE

X, TRUTH = planted(1000, 3, 3, spread=1.5)
FRAME = pd.DataFrame(X, columns=list("abc"))
START = np.where(np.arange(1000) % 4, TRUTH, np.arange(1000) % 3)
PLAIN = pc.EM(tol=0, max_iter=6)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(census, "_SAMPLE_ROWS", (64, 64))


@pytest.fixture
def few_witnesses(monkeypatch):
    """Or each of a column's first 1,000 values would bring its row into the sample."""
    monkeypatch.setattr(census, "MOST_LEVELS", 40)


def in_files(folder, frame=FRAME):
    for number, rows in enumerate([slice(130), slice(130, 777), slice(777, None)]):
        frame.iloc[rows].reset_index(drop=True).to_parquet(folder / f"part{number}.parquet")
    return folder


def mapped(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


SOURCES = {
    "memory map": mapped,
    "npy": lambda folder: mapped(folder).filename,
    "folder": in_files,
    "files": lambda folder: sorted(in_files(folder).iterdir()),
    "dataset": lambda folder: ds.dataset(in_files(folder)),
    "dask": lambda folder: da.from_array(X, (300, 2)),
    "list": lambda folder: [FRAME[:7], FRAME[7:7], FRAME[7:][["c", "a", "b"]]],
    "function": lambda folder: lambda: (X[first : first + 99] for first in range(0, 1000, 99)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_run(source, tmp_path, few_witnesses):
    expected = pc.fit(pc.GMM(3), X, PLAIN, init=START)
    fit = pc.fit(pc.GMM(3), pc.Stream(SOURCES[source](tmp_path), rows=256), PLAIN, init=START)
    assert_allclose(fit.history, expected.history, rtol=1e-12)
    assert_allclose([fit.bic, fit.icl], [expected.bic, expected.icl], rtol=1e-12)
    assert_allclose(fit.responsibilities, expected.responsibilities, atol=1e-10)
    assert fit.to_frame().index.tolist() == list(range(1000))


@pytest.mark.parametrize(
    ("model", "engine", "data"),
    [
        (pc.KMeans(3), None, X),
        (pc.Mixture(pc.Poisson(), 3), None, np.random.default_rng(0).poisson(np.exp(X / 2))),
        (pc.GMM(3, "diag"), pc.VI(), X),
        (
            pc.Mixture(pc.Multinomial(), 3),
            None,
            sparse.csr_array(np.random.default_rng(0).poisson(np.exp(X / 2))),
        ),
        (
            pc.Mixture(from_gallery("models", "zero_inflated").ZeroInflated(), 2),
            None,
            np.random.default_rng(0).poisson(2 + 4 * (TRUTH > 0)) * (X[:, 0] < 2),
        ),
    ],
    ids=["k-means", "counts", "VI", "sparse", "custom"],
)
@pytest.mark.sampled(4)
def test_defaults_reach_the_same_maximum(model, engine, data):
    expected, fit = (pc.fit(model, own, engine) for own in (data, pc.Stream(data, rows=256)))
    # A default prior follows the sample's scales.
    assert_allclose(fit.history[-1], expected.history[-1], rtol=1e-3 if engine else 1e-7)
    assert pc.metrics.ari(expected.labels, fit.labels) > 0.98


def test_rare_levels_gaps_and_frequencies(tmp_path, monkeypatch):
    frame = customers(1000)[0].reset_index(drop=True).drop(columns="email")
    frame.loc[990, ["plan", "country"]] = "legacy", "BE"
    frame.loc[300:600, ["spend", "plan", "age", "rating"]] = np.nan
    counts = np.where(np.arange(1000) // 256 == 2, 0, 1 + np.arange(1000) % 2)
    model = pc.Mixture(pc.Auto(covariance="diag"), 2)
    expected = pc.fit(model, frame, PLAIN, init=START % 2, frequencies=counts)
    fit = pc.fit(
        model, pc.Stream(in_files(tmp_path, frame), rows=256), PLAIN, init=START % 2, frequencies=counts
    )
    assert (fit.levels, fit.set_aside.keys(), fit.n) == (
        expected.levels,
        expected.set_aside.keys(),
        expected.n,
    )
    assert_allclose(fit.log_likelihood, expected.log_likelihood, rtol=1e-11)
    assert_array_equal(fit.labels, expected.labels)
    # The first step fills gaps from the sample, so with only some rows in it just the maximum is the same.
    monkeypatch.setattr(census, "MOST_LEVELS", 40)
    expected, fit = (
        pc.fit(model, own, pc.EM(tol=1e-12), init=START % 2, frequencies=counts)
        for own in (frame, pc.Stream(tmp_path, rows=256))
    )
    assert fit.levels == expected.levels
    assert_allclose(fit.log_likelihood, expected.log_likelihood, rtol=1e-9)


def test_a_small_far_cluster_is_found_and_a_start_may_be_a_fit_or_centres():
    x = np.vstack([planted(6000, 3, 2, spread=9)[0], X[:6] + 200])
    fit = pc.fit(pc.KMeans(3), pc.Stream(x, rows=256))
    assert fit.sizes[2] == 6
    for init in (fit, fit.params["mean"] + 0.5):
        assert pc.fit(pc.KMeans(3), pc.Stream(x, rows=256), init=init).inertia == pytest.approx(fit.inertia)


def test_rows_are_written_in_blocks_and_the_model_is_saved(few_witnesses, tmp_path):
    (folder := tmp_path / "data").mkdir()
    fit = pc.select(pc.GMM, pc.Stream(in_files(folder), ["a", "b", "c"], 256), k=[1, 3]).best
    assert [len(frame) for frame in fit.frames()] == [256, 256, 256, 232]
    fit.write(tmp_path / "rows.npy")
    fit.write(tmp_path / "rows.parquet")
    assert_allclose(np.load(tmp_path / "rows.npy"), fit.predict_proba(FRAME), atol=1e-12)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "rows.parquet"), fit.to_frame())
    with pytest.raises(pc.InputError, match="where the data is read from"):
        fit.write(folder / "part0.parquet")
    with pytest.raises(pc.InputError, match="read them in blocks"):
        fit.intervals()
    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert loaded.summary() == fit.summary()
    assert_array_equal(loaded.predict(FRAME), fit.labels)
    with pytest.raises(pc.InputError, match="not saved"):
        loaded.to_frame()


def test_a_lazy_array_is_streamed_only_if_it_is_large_and_the_fit_allows(tmp_path, monkeypatch):
    x = mapped(tmp_path)
    monkeypatch.setattr(streams, "_BLOCK_CELLS", 1024)
    assert len(list(pc.fit(pc.KMeans(3), x).frames())) == 1
    monkeypatch.setattr(streams, "LAZY_BYTES", x.nbytes)
    assert len(list(pc.fit(pc.KMeans(3), x).frames())) == 4
    assert not reading._surely_streams(pc.Mixture(pc.StudentT(), 2), pc.VI())
    assert len(list(pc.fit(pc.KMeans(3), x, sampling_weights=1 + TRUTH).frames())) == 1


def counted_source(frame):
    reads = []
    return reads, lambda: reads.append(1) or (frame[first : first + 99] for first in range(0, 1000, 99))


@pytest.mark.parametrize("trouble", [None, "refused", "no room", "disk fills", "tmpfs", "cannot map"])
def test_blocks_are_made_once_for_all_passes_where_they_can_be_kept(trouble, monkeypatch, few_witnesses):
    mounts = [SimpleNamespace(mountpoint="/", fstype="tmpfs" if trouble == "tmpfs" else "ext4")]
    monkeypatch.setattr(spool.psutil, "disk_partitions", lambda all: mounts)
    if trouble == "cannot map":
        monkeypatch.setattr(mmap, "mmap", Mock(side_effect=OSError("Cannot allocate memory")))
    if trouble == "no room":
        monkeypatch.setattr(spool.shutil, "disk_usage", lambda _: SimpleNamespace(free=X.nbytes))
    if trouble == "disk fills":
        if not Path("/dev/full").exists():
            pytest.skip("needs a device that is always full")
        monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("w+b"))  # noqa: SIM115
    reads, source = counted_source(FRAME)
    fit = pc.fit(pc.GMM(3), pc.Stream(source, rows=256, spool=trouble != "refused"), PLAIN, init=START)
    # A glance at the first blocks, the census, and the pass over `init`; then one for each iteration.
    assert len(reads) == 3 + (6 if trouble else 0)
    assert_allclose(fit.history, pc.fit(pc.GMM(3), X, PLAIN, init=START).history, rtol=1e-12)


def test_kept_blocks_have_their_frequencies_covariates_and_gaps(monkeypatch):
    monkeypatch.setattr(spool, "_is_on_disk", lambda _: True)
    options = {
        "covariates": X[:, 2],
        "frequencies": (np.arange(1000) // 256 != 1) * (1 + TRUTH),
        "init": START,
    }
    frame = FRAME[["a", "b"]].assign(b=FRAME.b.mask(np.arange(1000) % 500 > 480))
    model = pc.Mixture(pc.Gaussian("diag"), 3, membership=[0])
    kept, read = (
        pc.fit(model, pc.Stream(counted_source(frame)[1], rows=256, spool=own), PLAIN, **options)
        for own in (True, False)
    )
    assert_array_equal(kept.history, read.history)


@pytest.mark.parametrize("source", SOURCES)
def test_only_what_is_decoded_or_computed_is_kept(source, tmp_path):
    assert pc.Stream(SOURCES[source](tmp_path)).is_at_hand == (source in ("memory map", "npy", "list"))


def test_only_a_dataset_is_asked_for_its_files(tmp_path):
    stream = pc.Stream(FRAME.assign(files="notes.csv"), list("abc"), 256)
    fit = pc.fit(pc.KMeans(3), stream, PLAIN, init=START)
    fit.write(tmp_path / "rows.npy")
    assert_array_equal(np.load(tmp_path / "rows.npy"), fit.predict_proba(FRAME))


def test_a_source_may_fill_one_buffer_again():
    def blocks():
        buffer = np.empty((100, 3))
        for first in range(0, 1000, 100):
            buffer[:] = X[first : first + 100]
            yield buffer

    assert_array_equal(np.vstack(list(pc.Stream(blocks, rows=256).blocks())), X)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(1000)[::-1] ** 2),
        pd.RangeIndex(5, 2005, 2),
        pd.Index(map(str, range(1000)), name="id"),
    ],
    ids=["numbers", "range", "text"],
)
def test_a_stored_index_stays_with_its_rows(index, tmp_path):
    FRAME.set_axis(index).to_parquet(tmp_path / "x.parquet")
    fit = pc.fit(pc.KMeans(3), pc.Stream(tmp_path / "x.parquet", list("abc"), 256), PLAIN, init=START)
    fit.write(tmp_path / "labels.parquet")
    assert pd.read_parquet(tmp_path / "labels.parquet").index.equals(index)


def test_a_frame_matches_frequencies_by_its_index():
    counts = pd.Series(np.arange(1000) % 5)
    straight, reversed_ = (
        pc.fit(pc.KMeans(3), pc.Stream(FRAME, rows=256), PLAIN, init=START, frequencies=own)
        for own in (counts, counts[::-1])
    )
    assert_array_equal(straight.params["mean"], reversed_.params["mean"])


def test_the_sample_has_a_lone_fraction_and_each_level_of_a_covariate(few_witnesses):
    counts = np.arange(1000.0) % 97 + 0.5 * (np.arange(1000) == 633)
    covariates = pd.DataFrame(
        {"dummy": np.arange(1000) == 411, "kind": np.where(np.arange(1000) == 702, "b", "a")}
    )
    feed = Feed(pc.Stream(counts, rows=256), ALONE, {"covariates": covariates})
    rows = census.take_census(feed, thorough=False, fingerprinted=False).remarks.row_numbers
    assert len(rows) < 500
    assert {411, 633, 702} <= set(rows)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-900])
    return path


def shrinking():
    lengths = iter([1000] * 2 + [900] * 99)
    return lambda: [X[: next(lengths)]]


def with_cell(value):
    return np.where((np.arange(1000) == 700)[:, None] & (np.arange(3) == 1), value, X)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda folder: cut_short(in_files(folder) / "part1.parquet").parent, "part1.parquet is cut short"),
        (lambda folder: cut_short(mapped(folder).filename), "x.npy is cut short"),
        (lambda folder: (x := mapped(folder), cut_short(x.filename))[0], "x.npy is cut short"),
        (lambda folder: [X, X[:, :2]], "change midway: block 1 has 2, and block 0 has 3"),
        (lambda folder: [FRAME, FRAME.rename(columns={"b": "B"})], "block 1 lacks column 'b'"),
        (lambda folder: [FRAME, FRAME.assign(d=1)], "block 1 has column 'd'"),
        (lambda folder: [FRAME, FRAME.assign(b="x")], "block 1 has text in column 'b'"),
        (lambda folder: with_cell(np.inf), "row 700, column 1 is inf"),
        (lambda folder: with_cell(np.nan), "row 700, column 1 is missing"),
        (lambda folder: shrinking(), "1,000 rows in the first pass, and has 900"),
        (lambda folder: iter([X]), "only once"),
        (lambda folder: lambda: iter(X), "block 0 has one dimension"),
        (lambda folder: X.tolist(), "block 0 has one dimension"),
        (lambda folder: folder, "holds no Parquet"),
        (lambda folder: [X[:0]], "no rows"),
    ],
)
def test_refusals(source, message, tmp_path, few_witnesses):
    with pytest.raises(pc.InputError, match=message):
        pc.fit(pc.KMeans(3), pc.Stream(source(tmp_path), rows=256))


def test_what_needs_all_rows_says_so_unless_they_are_one_block(tmp_path):
    with pytest.raises(pc.InputError, match="Gibbs needs all the rows in memory"):
        pc.fit(pc.GMM(2), pc.Stream(X, rows=256), pc.Gibbs())
    model = pc.classical.Hierarchical(3)
    assert_array_equal(pc.fit(model, str(in_files(tmp_path))).labels, pc.fit(model, X).labels)


@pytest.mark.slow
def test_the_schedule_of_an_accelerator_gives_the_same_fit(monkeypatch):
    x = planted(20_000, 3, 3)[0]
    expected = pc.fit(pc.KMeans(3), x)
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    runtime.programs.forget()
    fit = pc.fit(pc.KMeans(3), x)
    runtime.programs.forget()
    assert fit.inertia == pytest.approx(expected.inertia, rel=1e-12)
    assert same_partition(fit.labels, expected.labels)


@pytest.mark.slow
def test_a_hundred_million_rows_on_disk_take_under_two_gigabytes(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "x.npy"
    x, centres = np.lib.format.open_memmap(path, "w+", np.float32, (10**8, 8)), rng.normal(0, 4, (8, 8))
    for part in np.split(x, 100):
        part[:] = rng.standard_normal(part.shape, np.float32) + centres[rng.integers(8, size=len(part))]
    x.flush()
    printed = run_python(
        f"""
        import threading, time, probclust as pc
        sizes = []
        def watch():
            while not time.sleep(0.02):
                sizes.append(int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]))
        threading.Thread(target=watch, daemon=True).start()
        fit = pc.fit(pc.GMM(8), {str(path)!r})
        print(fit.log_likelihood / fit.n, max(sizes) * 1024)
        """,
        timeout=1200,
    )
    per_row, peak = map(float, printed.split())
    assert per_row == pytest.approx(-4 * np.log(2 * np.pi * np.e) - np.log(8), abs=0.01)
    assert peak < 2e9


def test_a_row_counter_is_set_aside_and_a_last_block_may_have_one_row(few_witnesses):
    fit = pc.fit(
        pc.Mixture(pc.Auto(), 3), pc.Stream(FRAME.assign(n=range(1000)), rows=256), PLAIN, init=START
    )
    assert fit.set_aside == {"n": "counts the rows"}
    model, options = (
        pc.Mixture(pc.Regression("gaussian"), 3),
        {"covariates": X[:257, 1:], "init": START[:257]},
    )
    expected, fit = (
        pc.fit(model, own, PLAIN, **options) for own in (X[:257, 0], pc.Stream(X[:257, 0], rows=256))
    )
    assert_allclose(fit.log_likelihood, expected.log_likelihood, rtol=1e-9)
