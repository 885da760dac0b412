"""`probclust segment`, on files as people save them."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from images import planted_image
from PIL import Image

import probclust as pc

VALUES, TRUTH = planted_image(np.random.default_rng(0), (60, 70), 2, 5, 0.3)
GREY = np.clip(80 + 70 * VALUES, 0, 255).astype(np.uint8)
VOLUME, TISSUE = planted_image(np.random.default_rng(1), (16, 20, 4), 2, 2, 0.2)
AFFINE = np.array([[0, -1.5, 0, 30], [1, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
FAST = "--k", 2, "--fast", "--out", "out"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(GREY).save("grey.png")


def labels():
    return np.asarray(Image.open("out/labels.png"))


def test_a_png_gives_the_librarys_results(run):
    printed, fit = run("segment", "grey.png", "--k", 2, "--out", "out", "--save", "fit"), pc.segment(GREY, 2)
    assert (labels() == fit.labels + 1).all() and (pc.load("fit").labels == fit.labels).all()
    np.testing.assert_allclose(
        tifffile.imread("out/probabilities.tif"), np.moveaxis(fit.responsibilities, -1, 0), atol=1e-6
    )
    np.testing.assert_allclose(tifffile.imread("out/entropy.tif"), fit.entropy, atol=1e-6)
    assert Image.open("out/segmentation.png").width > 1000 and f"{fit.sizes[0]:.6g}" in printed


def rotated(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(name, exif=exif, quality=100)


def with_palette(name):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(order.argsort().astype(np.uint8)[GREY])
    image.putpalette(order.repeat(3).tobytes())
    image.save(name)


SAVERS = {
    "rgb.PNG": Image.fromarray(GREY).convert("RGB").save,
    "rgba.png": Image.fromarray(GREY).convert("RGBA").save,
    "alpha.png": Image.fromarray(GREY).convert("LA").save,
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "palette.png": with_palette,
    "palette.tif": with_palette,
    "turned.jpg": rotated,
    "lzw.tiff": lambda name: Image.fromarray(GREY).save(name, compression="tiff_lzw"),
    "planes.tif": lambda name: tifffile.imwrite(
        name, np.stack([GREY] * 3), photometric="rgb", planarconfig="separate"
    ),
    "negative.tif": lambda name: tifffile.imwrite(name, 255 - GREY, photometric="miniswhite"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_other_ways_to_save_it(name, run):
    SAVERS[name](name)
    record = run("segment", name, "--k", 2, "--fast", "--save", "fit", "--json")
    assert record["shape"] == [60, 70] and (pc.load("fit").labels == TRUTH).mean() > 0.99


def test_nifti_keeps_its_affine_and_gives_volumes(run):
    image = nibabel.Nifti1Image(VOLUME[..., None], AFFINE, dtype=np.int16)
    image.header.set_xyzt_units("mm")
    image.to_filename("scan.nii.gz")
    mask = np.indices(VOLUME.shape)[0] > 2
    nibabel.Nifti1Image(mask.astype(np.uint8), AFFINE).to_filename("mask.nii")
    record = run("segment", "scan.nii.gz", *FAST, "--mask", "mask.nii", "--json")
    found, chances = nibabel.load("out/labels.nii.gz"), nibabel.load("out/probabilities.nii.gz")
    assert (found.affine == AFFINE).all() and (chances.affine == AFFINE).all()
    assert (found.get_fdata() == (TISSUE + 1) * mask).mean() > 0.99
    np.testing.assert_allclose(chances.get_fdata().sum(axis=-1), mask, atol=1e-6)
    assert record["unit"] == "mm^3" and sum(own["area"] for own in record["classes"]) == pytest.approx(
        4.5 * mask.sum()
    )


@pytest.mark.parametrize("by_page", [False, True])
def test_a_tiff_stack_is_a_volume(by_page, run):
    stack = np.moveaxis(VOLUME, -1, 0).astype(np.float32)
    with tifffile.TiffWriter("stack.tif") as file:
        for part in stack if by_page else [stack]:
            file.write(part, photometric="minisblack")
    run("segment", "stack.tif", *FAST, "--spacing", "3,1,1.5")
    assert (tifffile.imread("out/labels.tif") == np.moveaxis(TISSUE, -1, 0) + 1).mean() > 0.99


def test_scribbles_and_a_choice_of_k(run):
    Image.fromarray(np.where(np.indices(TRUTH.shape)[0] == 30, 2 - TRUTH, 0).astype(np.uint8)).save(
        "marks.png"
    )
    run("segment", "grey.png", *FAST, "--scribbles", "marks.png")
    assert (labels() == 2 - TRUTH).mean() > 0.99
    record = run("segment", "grey.png", "--k", "1-2", "--fast", "--json")
    assert record["k"] == 2 and record["scores"]["2"] > record["scores"]["1"]


def test_refusals_leave_nothing_behind(refusal):
    Path("text.png").write_text("not an image")
    for name in ("whole.png", "whole.tif"):
        Image.fromarray(GREY).save(name)
    nibabel.Nifti1Image(VOLUME, AFFINE).to_filename("whole.nii.gz")
    nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename("moved.nii")
    for name in ("whole.png", "whole.tif", "whole.nii.gz"):
        Path(cut := name.replace("whole", "cut")).write_bytes(Path(name).read_bytes()[:2000])
        assert f"cannot read {cut}" in refusal("segment", cut, *FAST)
    for arguments, message in [
        (["absent.png"], "No such file"),
        (["text.png"], "not a PNG, JPEG, TIFF or NIfTI"),
        (["grey.png", "--mask", "whole.nii.gz"], "has shape (16, 20, 4)"),
        (["whole.nii.gz", "--mask", "moved.nii"], "another affine"),
        (["grey.png", "--scribbles", "grey.png"], "labels from 1 to 2"),
        (["grey.png", "--save", "grey.png"], "an input file"),
        (["grey.png", "--spacing", "1,1,1"], "spacing has 3"),
    ]:
        assert message in refusal("segment", *arguments, *FAST)
    assert "limit of 64" in refusal("segment", "grey.png", "--k", "2-99999999999", "--json")
    assert not Path("out").exists()
    Path("grey.png").rename("labels.png")
    assert "an input file" in refusal("segment", "labels.png", "--k", 2, "--out", ".")


@pytest.mark.slow
def test_tiff_files_mean_what_they_declare(run, refusal):
    mask, spot = np.indices(TRUTH.shape)[0] > 20, np.where(TRUTH, 255, 0).astype(np.uint8)
    tifffile.imwrite("mask.tif", mask)
    tifffile.imwrite("stains.tif", np.stack([GREY, spot]), imagej=True, metadata={"axes": "CYX"})
    run("segment", "stains.tif", *FAST, "--mask", "mask.tif")
    assert (labels() == (TRUTH + 1) * mask).all()
    tifffile.imwrite("unnamed.tif", np.stack([GREY, spot]), photometric="minisblack")
    assert "--channel-axis 0" in refusal("segment", "unnamed.tif", *FAST)
    assert run("segment", "unnamed.tif", *FAST, "--channel-axis", 0, "--json")["shape"] == [60, 70]


def test_the_labels_of_a_flat_nifti_file_serve_as_its_mask(run):
    nibabel.Nifti1Image(VALUES, AFFINE).to_filename("flat.nii")
    run("segment", "flat.nii", *FAST)
    assert (
        run("segment", "flat.nii", "--k", 2, "--fast", "--mask", "out/labels.nii.gz", "--json")["pixels"]
        == 4200
    )
