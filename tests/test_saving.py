"""`Fit.save` and `pc.load`."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from support import ROOT, blobs, customers, from_gallery, run_python

import probclust as pc

ZeroInflated = from_gallery("models", "zero_inflated").ZeroInflated
MEMBERS = [
    "k",
    "n",
    "weights",
    "sizes",
    "params",
    "responsibilities",
    "labels",
    "entropy",
    "columns",
    "set_aside",
]
MEMBERS += [
    "levels",
    "classes",
    "history",
    "converged",
    "estimator",
    "collapse",
    "starts",
    "starts_at_best",
    "pseudo",
]
MEMBERS += ["log_likelihood", "n_parameters", "bic", "icl", "inertia", "elbo", "draws", "k_posterior"]


def round_trip(fit, path, model=None):
    """Twice, since a loaded fit must save whole too."""
    fit.save(path)
    pc.load(path).save(path)
    loaded = pc.load(path, model)
    for member in MEMBERS:
        assert hasattr(loaded, member) == hasattr(fit, member), member
        np.testing.assert_equal(getattr(loaded, member, None), getattr(fit, member, None), member)
    assert loaded.summary() == fit.summary() and repr(loaded.engine) == repr(fit.engine)
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.to_frame(), check_index_type=False)
    return loaded


def with_an_empty_row():
    return np.vstack([blobs(), [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.GMM(2, "VEV"), None),
        (pc.GMM(2, "diag"), pc.EM(hard=True)),
        (pc.KMeans(3), None),
        (pc.DPMeans(30), None),
        (pc.GMM(2), pc.Gibbs(2, 50, 100, keep=["mean"])),
        (pc.DirichletProcess(pc.Gaussian(), 5), pc.Gibbs(2, 50, 100)),
        (pc.DirichletProcess(pc.Gaussian(), 5), pc.VI()),
        (pc.Mixture([pc.Gaussian(), pc.Uniform(), pc.StudentT("diag", 4)]), None),
        (pc.Mixture(pc.Gaussian("diag"), 2, fixed={"mean": {1: np.zeros(2)}, "weights": [0.4, 0.6]}), None),
        (pc.GMM(2), from_gallery("inference", "stochastic_em").StochasticEM()),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.sampled(2)
def test_every_kind_of_fit(model, engine, tmp_path):
    x = with_an_empty_row()
    fit = pc.fit(model, x, engine)
    loaded, new = round_trip(fit, tmp_path / "fit"), x[::10] + 2
    assert loaded.predict_proba(new) == pytest.approx(fit.predict_proba(new), abs=1e-9)
    if hasattr(fit, "log_likelihood"):
        assert loaded.log_density(new) == pytest.approx(fit.log_density(new))
        assert loaded.sample(2000).mean(axis=0) == pytest.approx(fit.sample(2000).mean(axis=0), abs=0.4)
    if hasattr(fit, "draws"):
        assert loaded.intervals().equals(fit.intervals())
        assert loaded.to_arviz().posterior["mean"].shape == fit.draws["mean"].shape


@pytest.mark.quick
@pytest.mark.slow
def test_a_report_can_be_made_from_the_file(tmp_path):
    frame = customers()[0]
    fit = pc.fit(pc.Mixture(pc.Auto(), 2), frame, sampling_weights=1 + frame["member"])
    with pytest.raises(pc.InputError, match="needs the data"):
        round_trip(fit, tmp_path / "fit").profile()
    expected = fit.profile()
    loaded = round_trip(fit, tmp_path / "fit")
    assert loaded.profile().equals(expected) and loaded.intervals().equals(fit.intervals())
    assert loaded.classification_table().equals(fit.classification_table())
    assert loaded.profile(frame["age"])["estimate"].equals(fit.profile(frame["age"])["estimate"])
    pd.testing.assert_frame_equal(loaded.impute(frame), fit.impute(frame))
    assert (
        pc.compare([loaded, pc.fit(loaded.model, frame, sampling_weights=1 + frame["member"], init=loaded)])
        .table["delta"]
        .max()
        < 1e-3
    )
    contents = (tmp_path / "fit").read_bytes()
    assert b"example.org" not in contents and frame["spend"].dropna().to_numpy()[0].tobytes() not in contents


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=300, tz="Europe/Amsterdam", name="day"),
        pd.MultiIndex.from_product([["a", "b", None], range(100)], names=["x", "y"]),
        pd.Index([*range(299), "last"]),
    ],
    ids=["dates", "two levels", "mixed"],
)
def test_indexes_and_odd_names(index, tmp_path):
    frame = pd.DataFrame(blobs(), index, [("a", 1), pd.Timestamp("2020")]).assign(
        **{"$array": pd.cut(blobs()[:, 0], 3)}
    )
    fit = pc.fit(pc.Mixture(pc.Auto(), 2), frame)
    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    assert loaded.to_frame().index.equals(index) and np.array_equal(loaded.predict(frame), fit.labels)


def test_a_custom_family_loads_readable_and_imports_nothing(tmp_path):
    counts = np.random.default_rng(0).poisson(np.repeat([2, 12], 100))
    model = pc.Mixture(ZeroInflated(), 2, shared=["gate"])
    fit = pc.fit(model, counts)
    loaded = round_trip(fit, tmp_path / "fit")
    for use in (
        lambda: loaded.predict(counts),
        lambda: loaded.sample(3),
        lambda: pc.fit(loaded.model, counts),
    ):
        with pytest.raises(pc.InputError, match=r"ZeroInflated.*model="):
            use()
    assert round_trip(fit, tmp_path / "fit", model).log_density(counts) == pytest.approx(
        fit.log_density(counts)
    )
    for other in (pc.Mixture(pc.Poisson(), 2), pc.Mixture(ZeroInflated(), 3), "model"):
        with pytest.raises(pc.InputError, match="ZeroInflated"):
            pc.load(tmp_path / "fit", other)
    code = (
        f"import sys, probclust as pc; print(pc.load({str(tmp_path / 'fit')!r}).k, 'numpyro' in sys.modules)"
    )
    assert run_python(code).split() == ["2", "False"]


def test_wide_diagonal_covariances_stay_small(tmp_path):
    fit = pc.fit(pc.GMM(2, "diag"), np.random.default_rng(0).normal(size=(40, 1500)))
    fit.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 200_000


VERSION_1 = ROOT / "tests" / "saved" / "version_1.probclust"


@pytest.mark.quick
def test_format_version_1():
    """The file must never be written again: it is what a release wrote."""
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    fit, new = pc.load(VERSION_1), pd.DataFrame(expected["new"])
    assert fit.summary() == expected["summary"] and fit.labels.tolist() == expected["labels"]
    assert fit.predict_proba(new, covariates=new) == pytest.approx(
        np.array(expected["predict_proba"]), abs=1e-9
    )
    assert fit.intervals(replicates=10)["sd"].tolist() == pytest.approx(expected["sd"])
    posterior = pc.load(VERSION_1.with_name("version_1_posterior.probclust"))
    assert posterior.log_density([0, 5]).tolist() == pytest.approx(expected["posterior_log_density"])


@pytest.mark.quick
def test_format_version_1_of_topics_and_networks():
    """Nor must these."""
    expected = json.loads(VERSION_1.with_name("version_1_coupled.json").read_text())
    topics, blocks = (
        pc.load(VERSION_1.with_name(f"version_1_{name}.probclust")) for name in ("topics", "blocks")
    )
    assert [topics.summary(), blocks.summary()] == expected["summaries"]
    np.testing.assert_allclose(topics.predict_proba(expected["new"]), expected["proportions"], atol=2e-3)
    assert topics.draws["topics"].mean() == pytest.approx(1 / len(expected["new"][0]))
    np.testing.assert_allclose(blocks.link_probability(expected["pairs"]), expected["link_probability"])
    np.testing.assert_allclose(blocks.intervals()["sd"], expected["sd"])


def test_format_version_1_of_an_image():
    fit = pc.load(VERSION_1.with_name("version_1_image.probclust"))
    truth = np.where(np.arange(6)[:, None] > 0, np.arange(8) > 2, -1)
    assert (fit.labels == truth).all() and (fit.predict(10.0 * truth[1:]) == truth[1:]).all()
    assert fit.areas()["area"].tolist() == pytest.approx([30, 50])


def rewritten(path, change):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "fit.json" else old.read(name))
    return path


def test_bad_files_get_a_clear_error(tmp_path):
    path, whole = tmp_path / "fit", VERSION_1.read_bytes()
    with pytest.raises(pc.InputError, match="cannot read"):
        pc.load(path)
    for contents, message in [
        (whole[:0], "cut short"),
        (whole[:-30], "cut short"),
        (b"a,b\n1,2", "not a saved"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(pc.InputError, match=message):
            pc.load(path)
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    with pytest.raises(pc.InputError, match="not a saved"):
        pc.load(tmp_path / "other.npz")
    with pytest.raises(pc.InputError, match="version 2.*upgrade"):
        pc.load(rewritten(path, lambda text: text.replace(b'"version": 1', b'"version": 2')))
    with pytest.raises(pc.InputError, match="damaged"):
        pc.load(rewritten(path, lambda text: text.replace(b'"Mixture"', b'"os.system"')))


def test_a_changed_byte_is_noticed_or_harmless(tmp_path):
    whole, expected, refused = VERSION_1.read_bytes(), pc.load(VERSION_1), 0
    for place in np.random.default_rng(0).integers(len(whole), size=150):
        (tmp_path / "fit").write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert pc.load(tmp_path / "fit").summary() == expected.summary()
        except pc.InputError:
            refused += 1
    assert refused > 100


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fit, path = pc.load(VERSION_1), tmp_path / "fit"
    path.write_text("old")

    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(pc.InputError, match="No space left"):
        fit.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(pc.InputError, match="cannot write"):
        fit.save(tmp_path / "absent" / "fit")
