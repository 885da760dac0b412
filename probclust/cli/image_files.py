"""Reads PNG, JPEG, TIFF and NIfTI files, and writes results on the same grid."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tifffile
from PIL import Image, ImageOps

from probclust.data.images import MOST_PIXELS, find_channel_axis
from probclust.errors import InputError

Writers = dict[str, Callable[[Path], object]]

_UNREADABLE = (
    OSError,
    ValueError,
    EOFError,
    SyntaxError,
    KeyError,
    zlib.error,
    Image.DecompressionBombError,
    nibabel.filebasedimages.ImageFileError,
    nibabel.spatialimages.HeaderDataError,
)


@dataclass(frozen=True)
class ImageFile:
    pixels: np.ndarray
    """With any channels last."""
    channels: bool
    alpha: bool = False
    spacing: tuple[float, ...] | None = None
    unit: str = ""
    nifti: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[: self.pixels.ndim - self.channels]

    @property
    def result_names(self) -> list[str]:
        suffix = "tif" if self.nifti is None else "nii.gz"
        flat = self.nifti is None and len(self.shape) == 2
        return [f"labels.{'png' if flat else suffix}", f"probabilities.{suffix}", f"entropy.{suffix}"]

    def writers(self, *results: np.ndarray) -> Writers:
        """For the labels, the probabilities and the entropy, by file name."""
        return {name: partial(self._write, own) for name, own in zip(self.result_names, results, strict=True)}

    def _write(self, array: np.ndarray, path: Path) -> None:
        if self.nifti is not None:
            self._like_nifti(array).to_filename(path)
        elif path.suffix == ".png":
            Image.fromarray(array).save(path)
        else:
            axes = "ZYX"[-len(self.shape) :]
            if array.ndim > len(axes):
                array, axes = np.moveaxis(array, -1, 0), "C" + axes
            tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": axes})

    def _like_nifti(self, array: np.ndarray) -> Any:
        """Only the geometry is kept: the rest of a header describes the input's values."""
        source, extra = self.nifti.header, array.shape[len(self.shape) :]
        image = type(self.nifti)(
            array.reshape((*self.shape, 1)[:3] + extra if extra else self.shape), self.nifti.affine
        )
        image.set_qform(self.nifti.get_qform(), int(source["qform_code"]))
        image.set_sform(self.nifti.get_sform(), int(source["sform_code"]))
        image.header.set_xyzt_units(source.get_xyzt_units()[0])
        return image


def read_image_file(path: Path, channel_axis: Any = "auto", axes: int | None = None) -> ImageFile:
    """The other arguments are as for an array, and serve a TIFF file that does not name its axes."""
    name = path.name.lower()
    reader: Any = _nifti if name.endswith((".nii", ".nii.gz")) else _picture
    if name.endswith((".tif", ".tiff")):
        reader = partial(_tiff, channel_axis=channel_axis, count=axes)
    elif channel_axis != "auto":
        raise InputError(f"--channel-axis is for TIFF files: {path} says where its channels are")
    path.open("rb").close()
    try:
        return reader(path)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is not a PNG, JPEG, TIFF or NIfTI image") from None
    except _UNREADABLE as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _require_within_limit(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > 4 * MOST_PIXELS:
        raise InputError(f"has shape {shape}, and the limit is {MOST_PIXELS:,} pixels")


def _picture(path: Path) -> ImageFile:
    with Image.open(path) as opened:
        if (
            getattr(opened, "n_frames", 1) > 1 and opened.format != "MPO"
        ):  # a phone's JPEG may carry a preview
            raise InputError("has several frames: save one, or save a volume as TIFF or NIfTI")
        image = ImageOps.exif_transpose(opened)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    elif image.mode == "P" or len(image.getbands()) > 1:
        image = image.convert("RGB")
    pixels = np.asarray(image)
    return ImageFile(pixels, pixels.ndim == 3, image.mode in ("LA", "RGBA"))


def _tiff(path: Path, channel_axis: Any, count: int | None) -> ImageFile:
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError("holds no image")
        series = file.series[0]
        if len(file.series) > 1 and len({own.shape for own in file.series}) == 1 and series.axes == "YX":
            _require_within_limit((len(file.pages), *series.shape))
            pixels, axes = file.asarray(key=slice(None)), "ZYX"  # a stack that was saved a page at a time
        else:
            _require_within_limit(series.shape)
            pixels, axes = series.asarray(), series.axes
        if (colours := series.keyframe.colormap) is not None and not file.is_imagej:
            pixels, axes = colours.T[pixels], axes + "S"
        # tifffile marks an array of booleans so, without meaning that true is black.
        negative = series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        if negative and pixels.dtype.kind in ("u" if file.is_shaped else "bu"):
            pixels = ~pixels
        alpha = "S" in axes and tuple(series.keyframe.extrasamples)[-1:] in ((1,), (2,))
    if channel_axis != "auto" or ("Q" in axes and not set(axes) & set("CS")):
        try:
            found = find_channel_axis(pixels.shape, channel_axis, count)
        except InputError as error:
            advice = str(error).replace("channel_axis=", "--channel-axis ").replace("None", "none")
            raise InputError(f"does not name its axes, and {advice}") from None
        axes = "".join("C" if place == found else "Q" for place in range(pixels.ndim))
    channels = [place for place, axis in enumerate(axes) if axis in "CS"]
    if len(channels) > 1 or "T" in axes or len(axes) - len(channels) > 3:
        raise InputError(f"has the axes {axes}, of shape {pixels.shape}: save one image or volume of it")
    return ImageFile(np.moveaxis(pixels, channels[0], -1) if channels else pixels, bool(channels), alpha)


def _nifti(path: Path) -> ImageFile:
    image: Any = nibabel.load(path)
    _require_within_limit(image.shape)
    pixels = np.asarray(image.dataobj)
    if pixels.dtype.names:  # RGB
        pixels = np.stack([pixels[name] for name in pixels.dtype.names], axis=-1)
    space, rest = pixels.shape[:3], [length for length in pixels.shape[3:] if length > 1]
    if len(rest) > 1:
        raise InputError(f"has shape {pixels.shape}, with more than one axis of channels")
    spacing, unit = tuple(map(float, image.header.get_zooms()[:3])), image.header.get_xyzt_units()[0]
    return ImageFile(
        pixels.reshape(*space, *rest), bool(rest), False, spacing, "" if unit == "unknown" else unit, image
    )


def read_companion(path: Path, option: str, image: ImageFile) -> np.ndarray:
    """A mask or scribbles: one number for each of the image's pixels. A clear pixel is 0."""
    own = read_image_file(path, axes=len(image.shape))
    if own.shape != image.shape:
        raise InputError(f"{option} {path} has shape {own.shape}, but the image has {image.shape}")
    if (
        own.nifti is not None
        and image.nifti is not None
        and not np.allclose(own.nifti.affine, image.nifti.affine, atol=1e-3)
    ):
        raise InputError(
            f"{option} {path} has another affine than the image: resample it to the image's grid"
        )
    if not own.channels:
        return own.pixels
    colours, alpha = (own.pixels[..., :-1], own.pixels[..., -1]) if own.alpha else (own.pixels, 1)
    if (colours != colours[..., :1]).any():
        raise InputError(f"{option} {path} has colours: save it as a grey image")
    return colours[..., 0] * (alpha > 0)
