"""`Potts`, `pc.segment` and `pc.quantise`."""

import io

import numpy as np
import numpyro.distributions as dist
import pytest
from images import brain, enumerate_potts, planted_image
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats
from scipy.ndimage import convolve, gaussian_filter
from scipy.special import logsumexp, softmax

import probclust as pc
from probclust.models.potts.passes import uniforms

SHAPE = 130, 140
IMAGE, TRUTH = planted_image(np.random.default_rng(0), SHAPE, 3, 6, 0.5)
NOISE = (IMAGE - TRUTH) / 0.5
CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def accuracy(fit, truth=TRUTH):
    return (fit.labels == truth)[fit.labels >= 0].mean()


@pytest.fixture(scope="module")
def fit():
    return pc.segment(IMAGE, 3)


@pytest.mark.quick
def test_the_default_is_accurate_and_calibrated(fit):
    assert fit.estimator == "Gibbs" and fit.converged and fit.coupling > 1.5
    assert fit.responsibilities.shape == (*SHAPE, 3) and fit.responsibilities.dtype == np.float64
    assert accuracy(fit) > 0.98
    assert (
        pc.metrics.calibration_error(TRUTH.ravel(), fit.responsibilities.reshape(-1, 3), match=False) < 0.01
    )
    assert_allclose(fit.params["mean"].ravel(), [0, 1, 2], atol=0.03)
    assert_allclose(fit.responsibilities.sum(axis=-1), 1, atol=1e-12)
    assert_allclose(fit.entropy, stats.entropy(fit.responsibilities, axis=-1), atol=1e-5)
    assert_allclose(fit.sizes, fit.responsibilities.sum(axis=(0, 1)), rtol=0.002)
    assert fit.to_frame().loc[(7, 9), "label"] == fit.labels[7, 9]
    assert "converged" in fit.summary() and {"weights", "mean"} <= set(fit.intervals()["parameter"])
    assert_array_equal(pc.segment(IMAGE, 3).responsibilities, fit.responsibilities)


@pytest.mark.parametrize("case", ["plain", "awkward"])
@pytest.mark.sampled(2)
def test_gibbs_matches_enumeration(case):
    image = (
        np.array([[0.1, -0.3, 0.83, 1.2], [0.47, 0.61, 1.4, 0.55], [-0.22, 0.9, 0.35, 1.13]])
        + 0.01 * NOISE[:3, :4]
    )
    known, mask, spacing = np.full((3, 4), -1), np.ones((3, 4), bool), (1, 1)
    known[0, 0], known[2, 3] = 0, 1
    if case == "awkward":
        mask[0, 2], image[1, 1], spacing = False, np.nan, (3, 1)
    family = pc.Gaussian(prior_mean=0.5, prior_strength=0.5, prior_degrees=6, prior_scale=0.8)
    drawn = pc.fit(
        pc.Potts(family, 2, 0.7, spacing), image, pc.Gibbs(2, 200, 20_000), known_labels=known, mask=mask
    )
    exact = enumerate_potts(image, 0.7, 1 / np.array(spacing), known, mask, 0.5, 0.5, 6, 0.8)
    assert_allclose(drawn.responsibilities[..., 1], exact, atol=0.015)


def test_the_hashed_uniforms_are_uniform_and_independent():
    salts = np.random.default_rng(0).integers(2**32, size=(40, 2), dtype=np.uint32)
    draws = np.array([uniforms(salt, np.int32(0), 4096) for salt in salts])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    for first, second in (
        (draws[1:], draws[:-1]),
        *((draws[:, lag:], draws[:, :-lag]) for lag in (1, 2, 64, 2048)),
    ):
        table = np.histogram2d(first.ravel(), second.ravel(), 16)[0]
        assert stats.chi2_contingency(table).pvalue > 0.002


def test_without_coupling_it_is_a_mixture_of_equal_weights():
    image = (TRUTH + 0.3 * NOISE)[::3, ::3]
    mixture = pc.fit(pc.Mixture(pc.Gaussian(), 3, fixed={"weights": [1 / 3] * 3}), image.ravel())
    found, order = pc.segment(image, 3, engine=pc.EM(), coupling=0), mixture.params["mean"][:, 0].argsort()
    assert found.log_likelihood == pytest.approx(mixture.log_likelihood, abs=1e-3)
    assert_allclose(found.responsibilities.reshape(-1, 3), mixture.responsibilities[:, order], atol=1e-3)
    assert found.n_parameters == mixture.n_parameters


@pytest.mark.parametrize("shape", [(20, 31), (31, 20), (9, 8, 10), (1, 40)])
@pytest.mark.sampled(2)
def test_mean_field_ends_at_its_fixed_point_and_its_bound_never_falls(shape):
    rng = np.random.default_rng(1)
    image, mask = planted_image(rng, shape, 2, 2, 0.4)[0], rng.random(shape) < 0.85
    spacing, mask[..., :2] = np.array([1, 2, 1.5])[: len(shape)], False
    found = pc.segment(
        image, 2, mask, pc.EM(tol=0, max_iter=300), coupling=0.6, spacing=spacing, channel_axis=None
    )
    kernel, strengths = np.zeros((3,) * len(shape) + (1,)), spacing[np.greater(shape, 1)].min() / spacing
    for axis, strength in enumerate(strengths):
        kernel[(1,) * axis + (slice(0, 3, 2),) + (1,) * (len(shape) - axis - 1)] = strength
    field = 0.6 * convolve(found.responsibilities, kernel, mode="constant")
    logs = stats.norm(found.params["mean"].ravel(), found.params["covariance"].ravel() ** 0.5).logpdf(
        image[..., None]
    )
    assert_allclose(found.responsibilities[mask], softmax(logs + field, -1)[mask], atol=1e-4)
    assert found.log_likelihood == pytest.approx(
        (logsumexp(logs + field, -1) - logsumexp(field, -1))[mask].sum()
    )
    assert (found.labels[~mask] == -1).all() and not found.responsibilities[~mask].any()
    assert np.diff(found.history).min() > -1e-6


def test_the_coupling_of_a_potts_field_is_recovered():
    rng = np.random.default_rng(2)
    labels, red = rng.integers(3, size=SHAPE), np.indices(SHAPE).sum(axis=0) % 2
    for sweep in range(200):
        field = convolve(np.eye(3)[labels], CROSS[..., None], mode="constant")
        labels = np.where(
            red == sweep % 2, (0.8 * field + rng.gumbel(size=field.shape)).argmax(axis=-1), labels
        )
    found = pc.segment(labels + 0.35 * NOISE, 3)
    assert found.coupling == pytest.approx(0.8, abs=0.04)
    areas, true = found.areas(0.999), np.bincount(labels.ravel())
    assert ((areas["lower"] < true) & (true < areas["upper"])).all() and (areas["upper"] < 1.05 * true).all()


@pytest.mark.parametrize("engine", [pc.EM(), pc.EM(hard=True), pc.EM(map=True), pc.VI()], ids=str)
@pytest.mark.sampled(3)
def test_other_engines(engine, fit):
    found = pc.segment(IMAGE, 3, engine=engine)
    assert found.converged and accuracy(found) > 0.975
    assert_allclose(found.areas()["area"], fit.areas()["area"], rtol=0.02)
    assert not isinstance(engine, pc.VI) or found.draws["mean"].std(axis=(0, 1)).max() < 0.02


@pytest.mark.parametrize("size", [2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_blurred_image_is_not_oversmoothed(size):
    t1, truth, mask = brain(size)
    found = pc.segment(t1, 3, mask, spacing=(size,) * 3)
    assert found.sharpness < 0.9 and accuracy(found, truth) > 0.915
    assert found.areas()["area"].sum() == pytest.approx(size**3 * mask.sum())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 104))
@pytest.mark.parametrize(("scale", "least", "most"), [(8, 0.985, 0.01), (2, 0.92, 0.02), (None, 0.9, 0.04)])
def test_accuracy_and_calibration_on_the_recipe(scale, least, most, seed):
    rng = np.random.default_rng(seed)
    if scale:
        (image, truth), mask = planted_image(rng, scale=scale), np.ones((256, 256), bool)
    else:
        _, truth, mask = brain(2)
        image = truth + 0.55 * rng.standard_normal(truth.shape)
    found = pc.segment(image, truth.max() + 1, mask)
    assert accuracy(found, truth) >= least
    assert pc.metrics.calibration_error(truth[mask], found.responsibilities[mask], match=False) <= most
    assert (found.responsibilities[mask & (found.labels != truth)].max(axis=1) > 0.99).mean() <= 0.15


def clipped(values, dtype=np.uint8):
    return np.clip(values.round(), 0, np.iinfo(dtype).max).astype(dtype)


AWKWARD = {
    "uint8": clipped(70 + 50 * IMAGE),
    "uint16": clipped(30_000 + 9000 * IMAGE, np.uint16),
    "few levels": clipped(5 + 2 * IMAGE),
    "half saturated": clipped(127.5 * TRUTH + 50 * NOISE),
    "mostly saturated": clipped(np.array([100, 190, 300])[TRUTH] + 35 * NOISE),
    "flat background": np.where(TRUTH == 0, 0, IMAGE + 2),
    "flat middle": np.where(TRUTH == 1, 1, IMAGE),
    "no noise": TRUTH.astype(np.uint8),
    "far from 0": 1e9 + IMAGE,
    "tiny": 1e-30 * IMAGE,
    "gaps": np.where(np.random.default_rng(3).random(SHAPE) < 0.1, np.nan, IMAGE),
    "grey as colours": clipped(70 + 50 * IMAGE)[..., None].repeat(3, axis=-1),
}


@pytest.mark.parametrize("engine", [None, pc.EM()], ids=["Gibbs", "EM"])
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.sampled(9)
def test_awkward_images(name, engine):
    found = pc.segment(AWKWARD[name], 3, engine=engine)
    assert accuracy(found) > (0.97 if name != "no noise" else 0.9999)
    assert found.converged and np.isfinite(found.log_likelihood) and (found.labels >= 0).all()


def test_a_small_class_and_classes_that_differ_only_in_spread():
    spot = np.hypot(*(np.indices(SHAPE) - 40)) < 9
    truth = np.where(spot, 2, TRUTH > 0)
    assert (pc.segment(truth + 0.4 * NOISE, 3, engine=pc.EM()).labels[spot] == 2).mean() > 0.9
    found = pc.segment(np.where(TRUTH > 0, 3, 1) * NOISE, 2)
    assert pc.metrics.purity((TRUTH > 0).ravel(), found.labels.ravel()) > 0.96


@pytest.mark.parametrize(("side", "noise"), [(4, 0.1), (6, 0.25)])
@pytest.mark.sampled(2)
def test_a_tiny_object_is_found(side, noise):
    truth = (np.abs(np.indices(SHAPE) - 40 + 0.5) < side / 2).all(axis=0)
    for seed in range(3):
        assert (pc.segment(truth + noise * NOISE, 2, seed=seed).labels != truth).sum() <= 3


def test_a_flat_jpeg_has_no_halo_and_specks_are_cleaned():
    disc, file = np.hypot(*(np.indices(SHAPE) - 64)) < 35, io.BytesIO()
    Image.fromarray(clipped(50 + 150 * disc)).save(file, "JPEG")
    assert accuracy(pc.segment(Image.open(file), 2), disc) == 1
    assert accuracy(pc.segment(disc ^ (NOISE > 1.3), 2), disc) > 0.99


@pytest.mark.slow
def test_a_sparse_channel_is_not_alpha():
    sparse = clipped(np.where(TRUTH == 2, 220 + 30 * NOISE.T.reshape(SHAPE), 0))
    others = [clipped(70 + 50 * TRUTH + 25 * np.roll(NOISE, shift)) for shift in (500, 900, 1300)]
    for last, alpha in ((sparse, None), (255 * (TRUTH == 2), False)):
        found = pc.segment(np.dstack([*others, last]), 3, engine=pc.EM(), alpha=alpha)
        assert (found.labels >= 0).all() and len(found.columns) == 4 and accuracy(found) > 0.99
    opaque = pc.segment(np.dstack([*others, 255 + 0 * TRUTH]), 3, engine=pc.EM())
    assert "alpha" in opaque.summary()
    assert (opaque.predict(np.dstack([*others, 127 + 0 * TRUTH])) == TRUTH).mean() > 0.99


def test_channels_and_alpha():
    colours = np.array([[60, 90, 40], [90, 80, 140], [200, 130, 120]])
    image = clipped(colours[TRUTH] + 30 * np.random.default_rng(4).standard_normal((*SHAPE, 3)))
    inside = np.hypot(*(np.indices(SHAPE) - 60)) < 70
    found = pc.segment(image, 3, inside, pc.EM())
    assert accuracy(found) > 0.99
    assert_allclose(found.params["mean"], colours, atol=3)
    with_alpha = np.dstack([image, 255 * inside]).astype(np.uint8)
    hidden = np.ma.masked_array(image, np.broadcast_to(~inside[..., None], image.shape))
    for same, axis in (
        (with_alpha, "auto"),
        (Image.fromarray(with_alpha), "auto"),
        (hidden, -1),
        (np.moveaxis(with_alpha, -1, 0), 0),
    ):
        assert_array_equal(pc.segment(same, 3, engine=pc.EM(), channel_axis=axis).labels, found.labels)
    assert found.sample(2).shape == (2, *image.shape)
    assert_allclose(found.sample(1)[0][found.labels == 2].mean(axis=0), colours[2], atol=3)


def test_scribbles_name_the_classes():
    order, known = np.array([2, 0, 1]), np.full(SHAPE, -1)
    known[::40] = order[TRUTH[::40]]
    known[65, 70] = (order[TRUTH[65, 70]] + 1) % 3
    found = pc.segment(IMAGE, 3, known_labels=known)
    assert accuracy(found, order[TRUTH]) > 0.98
    assert_allclose(found.responsibilities[known >= 0], np.eye(3)[known[known >= 0]], atol=1e-6)
    only = pc.segment(IMAGE, 3, engine=pc.EM(), known_labels=np.where(known == 0, 0, -1))
    assert accuracy(only, np.array([1, 0, 2])[TRUTH]) > 0.98


class Laplace(pc.Family):
    def prior(self, data):
        return {"centre": dist.Normal(0, 10), "scale": dist.LogNormal(0, 2)}

    def likelihood(self, params):
        return dist.Laplace(params["centre"], params["scale"])


@pytest.mark.parametrize(
    "name",
    [
        "Poisson",
        "Categorical",
        "custom",
        pytest.param("StudentT", marks=pytest.mark.slow),
        pytest.param("Gamma", marks=pytest.mark.slow),
    ],
)
@pytest.mark.sampled(4)
def test_other_families(name, tmp_path):
    rng, truth = np.random.default_rng(5), TRUTH[:60, :60]
    family, image = {
        "Poisson": (pc.Poisson(), rng.poisson(np.array([0, 3, 8])[truth])),
        "Categorical": (
            pc.Categorical(),
            np.where(rng.random(truth.shape) < 0.3, rng.integers(3, size=truth.shape), truth),
        ),
        "custom": (Laplace(), truth + rng.laplace(0, 0.35, truth.shape)),
        "StudentT": (pc.StudentT(), truth + 0.35 * rng.standard_t(3, truth.shape)),
        "Gamma": (pc.Gamma(), rng.gamma(4, 3.0**truth)),
    }[name]
    for engine in (pc.EM(restarts=1), pc.Gibbs(2, 30, 60)):
        found = pc.fit(model := pc.Potts(family, 3), image, engine)
        assert accuracy(found, truth) > 0.95
    found.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit", model=model)
    assert loaded.summary() == found.summary() and (loaded.predict(image) == truth).mean() > 0.95


def test_a_new_image_and_a_saved_fit(fit, tmp_path):
    image, truth = planted_image(np.random.default_rng(6), (150, 120), 2, 6, 0.5)
    image, truth, mask = image + 1, truth + 1, np.indices(truth.shape)[0] > 10
    fit.save(tmp_path / "fit")
    loaded = pc.load(tmp_path / "fit")
    labels = loaded.predict(image, mask=mask)
    assert (labels == truth)[mask].mean() > 0.98 and (labels[~mask] == -1).all()
    assert_array_equal(fit.predict_proba(image, mask=mask).argmax(axis=-1)[mask], labels[mask])
    assert loaded.log_density(IMAGE).sum() == pytest.approx(fit.log_likelihood, rel=0.005)
    for member in ("responsibilities", "labels", "entropy", "sizes", "coupling", "bic"):
        assert_array_equal(getattr(loaded, member), getattr(fit, member))
    assert loaded.areas().equals(fit.areas()) and loaded.summary() == fit.summary()
    with pytest.raises(pc.InputError, match="fitted on 2 axes"):
        fit.predict(np.zeros((9, 9, 9)))
    for init in (fit, fit.labels, fit.responsibilities):
        assert accuracy(pc.segment(IMAGE, 3, engine=pc.EM(), init=init)) > 0.98


def test_select_finds_k():
    def model(k):
        return pc.Potts(pc.Gaussian(), k)

    comparison = pc.select(model, IMAGE, k=range(2, 5), engine=pc.EM())
    assert (comparison.by, comparison.best.k) == ("cv", 3)
    with pytest.raises(pc.InputError, match="unlike kinds"):
        pc.compare([comparison.best, pc.fit(pc.GMM(3), IMAGE.ravel())], by="bic")


def test_checks_find_correlated_and_heavy_tailed_noise(fit):
    assert pc.ppc(fit, replicates=50).passed
    smooth = gaussian_filter(NOISE, 0.5)
    failures = pc.ppc(pc.segment(TRUTH + 0.3 * smooth / smooth.std(), 3), replicates=50).failures
    assert any("neighbours are alike" in one for one in failures)
    heavy = TRUTH + 0.3 * np.random.default_rng(7).standard_t(5, SHAPE)
    assert any("heavier tails" in one for one in pc.ppc(pc.segment(heavy, 3), replicates=50).failures)
    own = pc.ppc(fit, {"corner": lambda image: image[:20, :30].mean()}, replicates=20)
    assert own.table["observed"].item() == pytest.approx(IMAGE[:20, :30].mean(), abs=1e-5)


def test_the_plot(fit):
    figure = Figure(layout="constrained")
    left, middle, right = pc.plot.segmentation(fit, ax=figure.subplots(1, 3))
    figure.savefig(io.BytesIO(), dpi=30)
    assert np.corrcoef(left.images[0].get_array()[..., 0].ravel(), IMAGE.ravel())[0, 1] > 0.999
    assert_array_equal(middle.images[0].get_array(), pc.plot.style.colours(3)[fit.labels])
    assert_array_equal(right.images[0].get_array(), fit.entropy)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 40, 40)), {}, "channel_axis=0"),
        (np.zeros((40, 40, 2)), {}, "channel_axis=2"),
        (np.zeros((200, 200, 10)), {}, "channel_axis=None if it is a volume"),
        (np.zeros((9, 9, 9, 9)), {}, "channel_axis"),
        (IMAGE, {"channel_axis": 2}, "channel_axis is 2"),
        (IMAGE[0], {}, "2 or 3 axes"),
        (np.ones(SHAPE), {}, "no spread"),
        (TRUTH > 0, {}, "distinct"),
        (np.where(np.indices(SHAPE).prod(axis=0) == 1, np.inf, IMAGE), {}, r"pixel \(1, 1\) is inf"),
        (IMAGE, {"mask": TRUTH.T}, "mask must have"),
        (IMAGE, {"mask": TRUTH / 2}, "fractions"),
        (IMAGE, {"mask": TRUTH < 0}, "no pixels"),
        (IMAGE, {"known_labels": TRUTH.ravel()}, "known_labels must have"),
        (IMAGE, {"spacing": (1, 1, 1)}, "spacing has 3"),
        (IMAGE, {"spacing": (1, 0)}, "spacing must"),
        (IMAGE, {"coupling": -1}, "coupling"),
        (IMAGE, {"frequencies": TRUTH}, "does not use frequencies"),
        (IMAGE, {"engine": pc.NUTS()}, "use Gibbs"),
        (IMAGE, {"engine": pc.BP()}, "use Gibbs, EM or VI"),
        (np.broadcast_to(np.uint8(0), (2**15, 2**15)), {}, "the limit"),
    ],
)
def test_refusals(image, options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.segment(image, 3, **options)


def test_other_models_refuse_a_mask():
    for model in (pc.GMM(2), pc.SBM(2)):
        with pytest.raises(pc.InputError, match="does not use mask"):
            pc.fit(model, np.eye(9), mask=np.eye(9))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_quantising_is_k_means_of_the_pixels(dtype):
    rng = np.random.default_rng(8)
    image = (
        rng.integers(30, 220, (5, 3))[rng.integers(5, size=(40, 50))] + rng.integers(9, size=(40, 50, 3))
    ).astype(dtype)
    found, direct = pc.quantise(image, 5), pc.fit(pc.KMeans(5), image.reshape(-1, 3))
    assert found.fit.inertia == pytest.approx(direct.inertia)
    assert_allclose(found.palette[found.labels.ravel()], direct.params["mean"][direct.labels], atol=0.5)
    assert found.image.dtype == dtype and (found.image == found.palette[found.labels]).all()
    assert pc.metrics.ari(pc.quantise(image, pc.GMM(5)).labels.ravel(), direct.labels) == 1


def test_quantising_keeps_alpha_and_few_colours():
    image = np.dstack([80 * TRUTH, TRUTH, 0 * TRUTH, 255 * (NOISE < 1)]).astype(np.uint8)
    found = pc.quantise(image, 16)
    assert (found.image == image).all() and len(found.palette) == 3
    assert_array_equal(found.labels < 0, NOISE >= 1)
    assert len(pc.quantise(TRUTH / 2, 16).palette) == 3


def test_a_gap_does_not_darken_the_palette():
    image = 100 + 50 * (TRUTH > 0)[:40, :50, None] + np.random.default_rng(9).normal(size=(40, 50, 3))
    image[::2, :, 0] = np.nan
    assert_allclose(np.sort(pc.quantise(image, pc.GMM(2)).palette, axis=0), [[100] * 3, [150] * 3], atol=0.5)
