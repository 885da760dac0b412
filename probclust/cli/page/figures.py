"""Plots as images that a page can hold."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from probclust.errors import InputError

WIDTH = 5.2  # inches: the text can still be read when that is shrunk to a phone
_LEGEND_ROW = 0.2  # inches
_MOST_VECTOR_POINTS = 100
# Text stays text, so that the browser's fonts supply any script. The salt makes the output repeatable.
_SETTINGS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "probclust"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Image(NamedTuple):
    """A data URI, or the reason why there is none."""

    source: str = ""
    refusal: str = ""


def draw(plot: Callable[..., Any], *arguments: Any, height: float = 3.6) -> Image:
    """`height` is without the legend. As an image an SVG runs no script, and shares no ids with the page."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((WIDTH, height), layout="constrained")
        ax = figure.subplots()
        ax.spines[["top", "right"]].set_visible(False)
        try:
            plot(*arguments, ax=ax)
        except InputError as error:
            return Image(refusal=str(error))
        entries = sum(len(legend.get_texts()) for legend in figure.legends)
        figure.set_figheight(height + _LEGEND_ROW * np.ceil(entries / 3))
        for points in ax.collections:
            points.set_rasterized(np.shape(points.get_offsets())[0] > _MOST_VECTOR_POINTS)
        figure.savefig(text := io.StringIO(), format="svg", dpi=200, metadata=_NO_METADATA)
    svg = _NOT_XML.sub("\ufffd", text.getvalue())
    return Image("data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode())
