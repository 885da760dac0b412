"""`pc.quantise`: an image in a few colours."""

from typing import Any, NamedTuple

import numpy as np

from probclust.api import fit
from probclust.data.images import as_array, check_channel_axis, open_image
from probclust.errors import InputError
from probclust.inference.base import Engine
from probclust.models.base import Model
from probclust.models.coupled import CoupledModel
from probclust.models.kmeans import KMeans
from probclust.results.fit import Fit


class Quantised(NamedTuple):
    """The result of `pc.quantise`."""

    image: np.ndarray
    """Of the input's shape and type. Alpha, and the pixels outside the mask, are as they were."""
    labels: np.ndarray
    """Each pixel's place in the palette, or -1 outside the mask."""
    palette: np.ndarray
    """Colours x channels, commonest first."""
    fit: Fit
    """To the image's distinct colours, with their frequencies."""


def _distinct(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, Any]:
    """The colours, how often each occurs, and which of them each pixel has."""
    width = pixels.shape[1] * pixels.itemsize
    if pixels.dtype.kind == "f" or width > 8:
        return pixels, None, slice(None)
    packed = np.zeros((len(pixels), 4 if width <= 4 else 8), np.uint8)
    packed[:, :width] = np.ascontiguousarray(pixels).view(np.uint8)
    keys, which, counts = np.unique(
        packed.view(f"u{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True
    )
    return keys.view(np.uint8).reshape(len(keys), -1)[:, :width].copy().view(pixels.dtype), counts, which


def quantise(
    image: Any,
    colours: int | Model,
    mask: Any = None,
    engine: Engine | None = None,
    *,
    channel_axis: Any = "auto",
    alpha: bool | None = None,
    seed: Any = 0,
    progress: bool | None = None,
) -> Quantised:
    """Replace each pixel by the mean colour of its cluster. Where a pixel lies plays no part.

    Args:
        colours: the most that the result has, by `KMeans`; or a model such as `GMM(16)`.
    """
    pixels, grid = open_image(image, check_channel_axis(channel_axis), mask, alpha=alpha)
    rows, counts, which = _distinct(pixels)
    model = colours if isinstance(colours, Model) else KMeans(colours)
    if isinstance(model, CoupledModel):
        raise InputError(f"colours must be a number, KMeans or a mixture, not {model}: see pc.segment")
    if model is not colours and len(np.unique(rows[:: len(rows) // 4096 + 1], axis=0)) < model.most_clusters:
        model = KMeans(min(model.most_clusters, len(np.unique(rows, axis=0))))
    found = fit(
        model,
        rows.astype(np.float32) if rows.itemsize <= 2 else rows,
        engine,
        seed=seed,
        progress=progress,
        frequencies=counts,
    )

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(found.labels, terms * (1.0 if counts is None else counts), found.k)

    palette = np.transpose([total(np.nan_to_num(own)) / np.maximum(total(own == own), 1) for own in rows.T])
    palette = (palette if pixels.dtype.kind == "f" else palette.round()).astype(pixels.dtype)

    labels, result = grid.spread(found.labels[which], -1), np.array(as_array(image), pixels.dtype)
    channels = result[..., None] if grid.channel_axis is None else np.moveaxis(result, grid.channel_axis, -1)
    np.copyto(channels[..., : pixels.shape[1]], palette.take(labels, axis=0), where=grid.inside[..., None])
    return Quantised(result, labels, palette, found)
