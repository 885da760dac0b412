"""`probclust segment`: labels and their probabilities for an image or volume."""

import argparse
from pathlib import Path

from probclust.cli.options import ranges, seed
from probclust.errors import InputError


def add_command(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser(
        "segment",
        help="divide an image or volume into classes",
        description="Fits a Potts model, and writes each pixel's label, probabilities and entropy.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="IMAGE", help="a PNG, JPEG, TIFF or NIfTI file")
    add(
        "--k",
        type=ranges,
        required=True,
        help="the number of classes, or several to choose from: 3, 2-6 or 2,4",
    )
    add("--out", type=Path, metavar="DIR", help="the folder to write the results to")
    add("--mask", type=Path, metavar="IMAGE", help="segment only where this is not 0")
    add("--scribbles", type=Path, metavar="IMAGE", help="known labels from 1 to k, and 0 elsewhere")
    add(
        "--spacing",
        type=_sizes,
        metavar="A,B,C",
        help="a pixel's size along each axis (default: a NIfTI file's)",
    )
    add(
        "--channel-axis",
        type=_axis,
        default="auto",
        metavar="N",
        help="of a TIFF file: an axis's number, or none",
    )
    add("--coupling", type=float, help="how much neighbours count (default: learnt)")
    add("--fast", action="store_true", help="use mean field, whose probabilities are overconfident")
    add("--seed", type=seed, default=0, help="seed of the starts and the draws (default: 0)")
    add("--save", type=Path, metavar="MODEL", help="write the fit to a file, for probclust.load")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    # Imported here so that --help does not wait for JAX.
    from probclust.cli.segmentation import segment_file

    if not (arguments.out or arguments.save or arguments.json):
        raise InputError("the labels would be lost: give --out DIR")
    return segment_file(arguments)


def _sizes(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected sizes between commas, as in 1,1,2.5, not {text!r}"
        ) from None


def _axis(text: str) -> int | str | None:
    if not (text.lower() in ("auto", "none") or text.removeprefix("-").isdecimal()):
        raise argparse.ArgumentTypeError(f"expected an axis's number from 0, or none, not {text!r}")
    return {"auto": "auto", "none": None}[text.lower()] if text.isalpha() else int(text)
