"""The page of `cluster --report`: its numbers, its limits, and how a browser shows it."""

import base64
import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import blobs, planted

import probclust as pc
from probclust.cli import main
from probclust.cli.page import sections

SECTIONS = ["data", "comparison", "segments", "uncertainty", "checks"]
NAMES = ["<script>ran=1</script>", '"><img src=x onerror=ran=1>', "</svg>", "$x$", "{{7*7}}"]
LEVELS = [
    "<script>ran=2</script>",
    '"><img src onerror=ran=2>',
    "</svg>]]>",
    r"$\no{$",
    "{{7*7}}",
    "東京\x01",
]
FILE = "<img src=x onerror=ran=3>&amp;.csv"
TWO = ["--k", "2", "--covariance", "full"]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def part(page, name):
    return re.search(rf'<(\w+)[^>]* id="{name}".*?</\1>', page, re.DOTALL)[0]


def rows_of(page, name):
    rows = re.findall("<tr.*?</tr>", part(page, name), re.DOTALL)[1:]
    return [[text_of(cell) for cell in re.findall("<t[hd].*?</t[hd]>", row, re.DOTALL)] for row in rows]


def numbers_in(cells):
    return [float(number) for number in re.findall(r"-?[\d.]+", " ".join(cells).replace(",", ""))]


def figures_in(page):
    return [ElementTree.fromstring(base64.b64decode(code)) for code in re.findall('base64,([^"]*)', page)]


@pytest.fixture
def page_of(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sections, "MOST_REPLICATES", 40)

    def page_of(data, *arguments):
        pd.DataFrame(data).rename(columns=lambda name: f"x{name}").to_csv("data.csv", index=False)
        assert run("cluster", "data.csv", *arguments, "--report", "a.html", "--json")["report"] == "a.html"
        return Path("a.html").read_text(encoding="utf-8")

    return page_of


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The page of a file whose name, columns and levels are markup."""
    folder, rng = tmp_path_factory.mktemp("hostile"), np.random.default_rng(0)
    frame = pd.DataFrame(blobs() + 50 * (np.arange(300) >= 150)[:, None], columns=NAMES[:2])
    frame[NAMES[2]] = rng.choice(LEVELS, 300)
    frame[NAMES[3]] = rng.choice(["yes", "no"], 300)
    frame[NAMES[4]] = frame[NAMES[3]].mask(rng.random(300) < 0.5, "unsure")
    frame.loc[::9, NAMES[4]] = "N/A"
    frame["w" * 300] = rng.choice(["a" * 90, "b" * 90], 300)
    frame["<b>constant</b>"] = 1
    frame.to_csv(folder / FILE, index=False)
    arguments = ["--k", "1-2", "--covariance", "full", "--report", str(folder / "page.html")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sections, "MOST_REPLICATES", 40)
        assert main(["cluster", str(folder / FILE), *arguments]) == 0
    return folder / "page.html"


@pytest.mark.slow
def test_the_numbers_are_the_library_s(page_of):
    x = blobs() - 5.5 * (np.arange(300) >= 150)[:, None] * [1, 0.9]
    page = page_of(x, "--k", "1-2", "--covariance", "tied", "--by", "aic", "--save", "best.fit")
    found = pc.select(pc.GMM, x, k=[1, 2], covariance="tied", by="aic")
    fit, expected = found.best, found.table[["aic", "delta", "se", "weight"]]
    np.testing.assert_allclose([numbers_in(row[2:6]) for row in rows_of(page, "models")], expected, atol=0.06)
    assert "k = 2 is at the edge" in part(page, "comparison")
    profile = fit.profile(replicates=40).set_index("variable")[["estimate", "lower", "upper"]]
    for column, row in enumerate(rows_of(page, "profile")):
        np.testing.assert_allclose(numbers_in(row[1:]), profile.loc[column].to_numpy().ravel(), atol=0.02)
    shares = [numbers_in(row[1:2]) for row in rows_of(page, "sizes")]
    np.testing.assert_allclose(shares, 100 * profile.loc["(share)"], atol=0.5)
    classes = np.array([numbers_in(row[1:]) for row in rows_of(page, "classification")])
    np.testing.assert_allclose(classes[:, :2], fit.classification_table(), atol=2e-3)
    doubtful = (pc.load("best.fit").responsibilities.max(axis=1) < 0.8).sum()
    assert classes[:, 2].sum() == doubtful > 0
    assert f"{doubtful} of 300 rows" in part(page, "uncertainty")
    assert "leave 1 segment: 0 + 1." in text_of(part(page, "overlap"))
    assert "Passed." in part(page, "verdict")


@pytest.mark.slow
def test_one_cluster_that_fails_its_check(page_of):
    page = page_of(blobs()[:, 0], "--k", "1", "--covariance", "full")
    assert "Failed." in part(page, "verdict")
    assert "separate groups along" in part(page, "verdict")
    assert "failed its check" in text_of(part(page, "summary"))
    assert "no row's cluster is in doubt" in part(page, "uncertainty")
    assert len(figures_in(page)) == 3


@pytest.mark.slow
def test_categories_alone_with_weights_and_cross_validation(page_of):
    frame = pd.DataFrame(planted(300, 4, 2, spread=2)[0] > 0).assign(w=np.linspace(1, 2, 300))
    page = page_of(frame, "--k", "1-2", "--by", "cv", "--weights", "xw")
    assert rows_of(page, "columns")[-1][:2] == ["xw", "not used: the sampling weights"]
    assert "higher is better" in text_of(part(page, "comparison"))
    assert "pseudo-likelihood" in part(page, "comparison")
    assert len(figures_in(page)) == 3


def test_a_part_that_cannot_be_made_is_explained(page_of, monkeypatch):
    def refuse(*_, **__):
        raise pc.InputError("<most> refits collapsed")

    for name in (
        "probclust.results.mixture_fit.MixtureFit.profile",
        "probclust.ppc",
        "probclust.plot.clusters",
    ):
        monkeypatch.setattr(name, refuse)
    page = page_of(blobs(), *TWO)
    reasons = [part(page, name).count("&lt;most&gt; refits collapsed") for name in SECTIONS]
    assert reasons == [0, 0, 2, 0, 1]
    means = sorted(numbers_in(rows_of(page, "profile")[0][1:]))
    np.testing.assert_allclose(means, blobs()[:, 0].reshape(2, -1).mean(axis=1), atol=0.01)
    assert "could not be checked" in part(page, "summary")
    assert "No two clusters overlap" in page


@pytest.mark.slow
def test_a_wide_file_gives_a_small_page_with_the_columns_that_matter(page_of):
    x = np.random.default_rng(0).normal(size=(200, 400))
    x[:100, 380:] += 5
    page = page_of(np.where(x > 2.5, "high", np.where(x > 0, "mid", "low")), "--k", "2")
    assert len(page) < 600_000
    assert {row[0].split()[0] for row in rows_of(page, "profile")} >= {f"x{n}" for n in range(380, 400)}
    assert len(rows_of(page, "profile")) == 60
    assert "40 of the 400 columns" in text_of(part(page, "checks"))
    assert "x339 and 60 more" in text_of(part(page, "data"))


@pytest.mark.slow
def test_a_long_file_gives_a_small_page(page_of):
    page = page_of(planted(12_000, 2, 2)[0], *TWO)
    assert len(page) < 1_000_000
    assert any("10,000 of 12,000 rows" in figure.itertext() for figure in figures_in(page))


@pytest.mark.usefixtures("page_of")
def test_no_output_is_replaced_unless_all_are(refusal, monkeypatch):
    def fill_the_disk(path, _):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    pd.DataFrame(blobs(), columns=["a", "b"]).to_csv("data.csv", index=False)
    for file in (files := [Path("out.csv"), Path("a.html")]):
        file.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    message = refusal("cluster", "data.csv", *TWO, "--out", "out.csv", "--report", "a.html")
    assert "cannot write a.html: No space left" in message
    assert [file.read_text() for file in files] == ["old", "old"]


def test_markup_stays_text_in_the_page_and_its_figures(hostile):
    page = hostile.read_text(encoding="utf-8")
    assert [row[0] for row in rows_of(page, "columns")[:5]] == NAMES
    lines = {*NAMES[:2], *(f"</svg> = {level}" for level in LEVELS)}
    assert lines <= {row[0] for row in rows_of(page, "profile")}
    assert NAMES[3] in text_of(part(page, "verdict"))
    assert not re.search('<script|<svg|</svg|<b>|<img src(?!="data:)', page)
    _, profile, scatter, _ = (" ".join(figure.itertext()) for figure in figures_in(page))
    assert all(text in profile for text in NAMES + LEVELS[:-1])
    assert all(text in scatter for text in NAMES[:2])


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        names = "chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path
        if (path := next(filter(None, map(shutil.which, names)), None)) is None:
            pytest.skip("there is no Chromium: put one on PATH, or run `playwright install chromium`")
        flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


def test_in_a_browser(hostile, browser):
    # Without its content security policy, only the escaping keeps the markup from running.
    for width, bypass in [(1200, False), (320, True)]:
        tab = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=bypass, offline=True)
        requests, complaints = [], []
        tab.on("request", lambda request, seen=requests: seen.append(request.url))
        for event in ("console", "pageerror"):
            tab.on(event, lambda message, seen=complaints: seen.append(message))
        tab.goto(hostile.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [tab.url]
        assert (complaints, tab.evaluate("window.ran"), tab.locator("script").count()) == ([], None, 0)
        assert tab.title() == tab.locator("h1").inner_text() == f"Clusters in {FILE}"
        assert all(text in tab.locator("#profile").inner_text() for text in NAMES + LEVELS)
        for name in SECTIONS:
            assert tab.get_by_role("region", name=name.capitalize(), exact=True).is_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        images = tab.get_by_role("img", name=re.compile(r"\w")).all()
        assert len(images) == 4
        for image in images:
            box = image.bounding_box()
            assert image.evaluate("image => image.naturalWidth") > 0
            assert 0 <= box["x"] < box["x"] + 300 < box["x"] + box["width"] <= width
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
    assert tab.evaluate("document.documentElement.scrollWidth") <= 700
