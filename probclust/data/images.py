"""An image or volume as a table of the pixels in its mask, with the grid that they lie on."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probclust.data.context import read_table
from probclust.data.sources import Source, numeric_array
from probclust.data.table import LARGEST_VALUE, Table
from probclust.errors import InputError

MOST_PIXELS = 2**28
_FEW = 4  # an axis this short may hold colours
_MOST_BANDS = 16
_SINGLE_PRECISION_CELLS = 2**14
_OPAQUE = 1, 255, 65535


class Grid(NamedTuple):
    shape: tuple[int, ...]
    mask: np.ndarray | None
    channel_axis: int | None
    alpha: bool = False

    @property
    def inside(self) -> np.ndarray:
        return np.broadcast_to(True, self.shape) if self.mask is None else self.mask

    def spread(self, rows: np.ndarray, outside: Any, dtype: Any = None) -> np.ndarray:
        """Values for the pixels in the mask, in the image's shape."""
        if self.mask is None:
            return np.asarray(rows, dtype, "C").reshape(self.shape + rows.shape[1:])
        image = np.full(self.shape + rows.shape[1:], outside, dtype or rows.dtype)
        image[self.mask] = rows
        return image

    def gather(self, image: np.ndarray) -> np.ndarray:
        return image.reshape(-1, *image.shape[len(self.shape) :]) if self.mask is None else image[self.mask]

    def picture(self, rows: np.ndarray, outside: Any = np.nan) -> np.ndarray:
        """Pixels x channels, laid out as the input was."""
        image = self.spread(rows.reshape(len(rows), -1), outside, np.result_type(rows, outside))
        return image[..., 0] if self.channel_axis is None else np.moveaxis(image, -1, self.channel_axis)

    def of_each_pixel(self, name: str, values: Any, trailing: int | None = None) -> np.ndarray:
        """An argument that has the image's shape, for the pixels in the mask."""
        array = np.asarray(values)
        if array.shape not in (self.shape, (*self.shape, trailing)):
            raise InputError(f"{name} must have the image's shape, {self.shape}, not {array.shape}")
        return self.gather(array)


def check_channel_axis(axis: Any) -> Any:
    if isinstance(axis, int | np.integer) and not isinstance(axis, bool):
        return int(axis)
    if axis is not None and not (isinstance(axis, str) and axis == "auto"):
        raise InputError(f"channel_axis must be 'auto', None or an axis's number, not {axis!r}")
    return axis


def find_channel_axis(shape: tuple[int, ...], given: Any, axes: int | None) -> int | None:
    """`axes` is the number of the grid's own, if the mask or the spacing tells it."""
    if isinstance(given, int) and not -len(shape) <= given < len(shape):
        raise InputError(f"channel_axis is {given}, but the image has shape {shape}")
    if given != "auto":
        return None if given is None else given % len(shape)
    if len(shape) not in (3, 4) or axes == len(shape):
        return None
    shortest, second = sorted(shape)[:2]
    if shape[-1] < min(shape[:-1]) and (
        shape[-1] in (1, 3, 4) and second > _FEW
        if len(shape) == 3 and axes != 2
        else shape[-1] <= _MOST_BANDS
    ):
        return len(shape) - 1
    if (
        len(shape) == 3
        and axes != 2
        and shortest > _FEW
        and (shortest > _MOST_BANDS or 8 * shortest > second)
    ):
        return None
    volume = ", or channel_axis=None if it is a volume" * (len(shape) == 3)
    raise InputError(
        f"an array of shape {shape} can be read in more than one way: pass "
        f"channel_axis={shape.index(shortest)} "
        f"if that axis holds channels{volume}"
    )


def _has_alpha(image: Any, pixels: Any) -> bool:
    """Pillow says so. In an array it is the last of four channels, if what is not clear is mostly opaque."""
    if hasattr(image, "has_transparency_data"):
        return image.mode in ("LA", "RGBA", "P", "PA")
    if pixels.shape[-1] != 4:
        return False
    last = pixels[..., -1]
    top = last.max()
    return bool(
        top in _OPAQUE and last.min() >= 0 and 2 * np.count_nonzero(last == top) > np.count_nonzero(last)
    )


def _read_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = numeric_array("mask", mask)
    if array.shape != shape:
        raise InputError(f"mask must have the image's shape without its channels, {shape}, not {array.shape}")
    if array.dtype.kind == "f" and (array % 1 != 0).any():
        raise InputError(
            "mask must be true or false at each pixel, but has fractions or NaN: use a threshold"
        )
    return array != 0


def as_array(image: Any) -> np.ndarray:
    """Without any mask of NumPy's. Pillow's numbers for an image with a palette would be places in it."""
    if getattr(image, "mode", None) in ("P", "PA"):
        image = image.convert("RGBA")
    return numeric_array("image", image.data if np.ma.isMaskedArray(image) else image)


def open_image(
    image: Any, channel_axis: Any = "auto", mask: Any = None, axes: int | None = None, alpha: Any = None
) -> tuple[np.ndarray, Grid]:
    """Pixels x channels, without any alpha channel. Clear pixels are outside the mask."""
    pixels, hidden = as_array(image), np.ma.getmask(image)
    axis = find_channel_axis(pixels.shape, channel_axis, axes if mask is None else np.ndim(mask))
    pixels = pixels[..., None] if axis is None else np.moveaxis(pixels, axis, -1)
    shape = pixels.shape[:-1]
    if len(shape) not in (2, 3) or not pixels.size:
        raise InputError(
            f"an image has 2 or 3 axes besides any channel_axis, and none is empty, but this has {shape}"
        )
    if np.prod(shape) > MOST_PIXELS:
        raise InputError(f"the image has {np.prod(shape):,} pixels, and the limit is {MOST_PIXELS:,}")
    masks = [] if mask is None else [_read_mask(mask, shape)]
    if hidden is not np.ma.nomask:
        masks.append(~(hidden if axis is None else np.any(hidden, axis)))
    if alpha not in (None, False) and (alpha is not True or pixels.shape[-1] < 2):
        raise InputError(
            f"alpha must be None, False, or True for an image of several channels, not {alpha!r}"
        )
    if alpha := bool(_has_alpha(image, pixels) if alpha is None else alpha):
        masks.append(pixels[..., -1] > 0)
        pixels = pixels[..., :-1]
    inside: Any = np.logical_and.reduce(masks) if masks else np.True_
    if not inside.any():
        raise InputError("the mask has no pixels in it")
    grid = Grid(shape, None if inside.all() else inside, axis, alpha)
    return grid.gather(pixels), grid


def read_image(
    image: Any,
    channel_axis: Any = "auto",
    mask: Any = None,
    axes: int | None = None,
    alpha: Any = None,
    known_labels: Any = None,
) -> Table:
    """A pixel that is NaN stays on the grid, and does not count."""
    rows, grid = open_image(image, channel_axis, mask, axes, alpha)
    if (
        rows.dtype.kind == "f"
        and (wrong := np.abs(rows) > min(LARGEST_VALUE, np.finfo(rows.dtype).max.item())).any()
    ):
        place = tuple(np.argwhere(grid.inside)[wrong.any(axis=1).argmax()].tolist())
        raise InputError(f"pixel {place} is {rows[wrong][0]:g}: values must be finite, or NaN where unknown")
    known = None if known_labels is None else grid.of_each_pixel("known_labels", known_labels)
    source = Source(rows, rows.shape, flat=rows.shape[1] == 1, rounded=_can_round(rows))
    table = read_table(source, known_labels=known)
    return replace(table, remarks=table.remarks._replace(grid=grid))


def _can_round(rows: np.ndarray) -> bool:
    """Whether float32 would save time, and keep five digits of each channel's spread."""
    if rows.size < _SINGLE_PRECISION_CELLS:
        return False
    if rows.dtype.itemsize <= 2 or rows.dtype == np.float32:
        return True
    largest = np.fmax(np.fmax.reduce(rows, axis=None), -1.0 * np.fmin.reduce(rows, axis=None))
    some = np.sort(np.nan_to_num(rows[:: len(rows) // 1000 + 1] * 1.0), axis=0)
    spread = (some[len(some) * 9 // 10] - some[len(some) // 10]).min()
    return bool(1e-20 < largest < min(100 * spread, 1e20))
