"""An image beside its labels and their uncertainty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from probclust.data.arguments import whole_number
from probclust.data.images import open_image
from probclust.errors import InputError
from probclust.plot import style
from probclust.results.image_fit import ImageFit

_MOST_PIXELS, _MOST_NAMED = 1200, 16


def _brightness(pixels: np.ndarray) -> np.ndarray:
    """Three channels as colours, and any other number as their mean, from 0 to 1."""
    pixels = pixels if pixels.shape[-1] == 3 else pixels.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    if np.isnan(pixels).all():
        return np.ones(pixels.shape)
    low, high = np.nanquantile(pixels, [0.002, 0.998])
    return np.nan_to_num(np.clip((pixels - low) / (high - low or 1), 0, 1), nan=1)


def segmentation(
    fit: ImageFit,
    image: Any = None,
    *,
    axis: int = -1,
    index: int | None = None,
    first: int = 0,
    ax: Any = None,
) -> tuple[Axes, Axes, Axes]:
    """The image, its labels and their entropy, on three axes.

    Args:
        image: the fitted one, which only a loaded fit needs.
        axis, index: the slice of a volume. By default, the one with the most pixels in the mask.
        first: the number that the legend gives the first class.
    """
    if not isinstance(fit, ImageFit):
        raise InputError(
            f"fit must be that of a Potts model, not {getattr(fit, 'model', type(fit).__name__)}"
        )
    grid, spacing = fit._grid, list(fit._settled.spacing or np.ones(fit.labels.ndim))
    if image is None:
        rows = fit._layout.write(fit._data("the picture", ": pass the image").all_rows())
        pixels = grid.spread(rows.reshape(len(rows), -1), np.nan, np.float32)
    else:
        rows, own = open_image(image, grid.channel_axis, alpha=grid.alpha)
        if own.shape != grid.shape:
            raise InputError(f"image has shape {own.shape}, but the fitted one had {grid.shape}")
        pixels = own.spread(rows, np.nan, np.float32)
    cut, where = [slice(None, None, -(-length // _MOST_PIXELS)) for length in grid.shape], ""
    if len(grid.shape) == 3:
        if axis not in range(-3, 3):
            raise InputError(f"axis must be 0, 1 or 2, not {axis!r}")
        counts = grid.inside.sum(axis=tuple({0, 1, 2} - {axis % 3}))
        fullest = np.flatnonzero(counts == counts.max())
        index = int(fullest[len(fullest) // 2]) if index is None else whole_number("index", index, least=0)
        if index >= len(counts):
            raise InputError(f"index is {index}, but axis {axis} has {len(counts)} slices")
        cut[axis], where = index, f", slice {index} of axis {axis % 3}"  # type: ignore[call-overload]
        del spacing[axis]
    labels, shown = (
        fit.labels[tuple(cut)],
        [length for length, own in zip(grid.shape, cut, strict=True) if isinstance(own, slice)],
    )
    height = shown[0] * spacing[0] / (shown[1] * spacing[1])
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(1, 3, figsize=(12, np.clip(3.5 * height, 1.2, 7) + 0.6), layout="constrained")[1]
    if np.size(ax) != 3:
        raise InputError("ax must be three matplotlib Axes")
    left, middle, right = map(style.axes, np.ravel(ax))
    placing: dict[str, Any] = {
        "extent": (-0.5, shown[1] - 0.5, shown[0] - 0.5, -0.5),
        "aspect": spacing[0] / spacing[1],
    }
    palette = style.colours(fit.k)
    palette[-1] = 0
    left.imshow(_brightness(pixels[tuple(cut)]), **placing)
    middle.imshow(palette[labels], interpolation="nearest", **placing)
    entropy = np.ma.masked_where(labels < 0, fit.entropy[tuple(cut)])
    heat = right.imshow(entropy, "magma", vmin=0, vmax=np.log(max(fit.k, 2)), **placing)
    right.figure.colorbar(heat, right.inset_axes((1.03, 0, 0.04, 1)), label="entropy, nats")
    for panel, title in zip((left, middle, right), ("image" + where, "labels", "uncertainty"), strict=True):
        panel.set(title=title, xticks=[], yticks=[])
    if fit.k <= _MOST_NAMED:
        style.legend(
            middle,
            [(Patch(color=palette[own]), f"{first + own}: {fit.weights[own]:.0%}") for own in range(fit.k)],
        )
    return left, middle, right
