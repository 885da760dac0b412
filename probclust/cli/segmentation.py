"""Runs `probclust segment`, and reports on it."""

import argparse
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from probclust.api import fit as fit_model
from probclust.cli.image_files import ImageFile, Writers, read_companion, read_image_file
from probclust.cli.writing import check_destinations, write_together
from probclust.errors import InputError
from probclust.families.gaussian import Gaussian
from probclust.inference.em import EM
from probclust.models.potts.model import Potts
from probclust.results.summary import counted, text_table
from probclust.selection.sweep import select

PICTURE = "segmentation.png"


def segment_file(arguments: argparse.Namespace) -> str:
    axes, out = arguments.spacing and len(arguments.spacing), arguments.out
    image = read_image_file(arguments.file, arguments.channel_axis, axes)
    if out and out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file, not a folder")
    created = bool(out) and not out.exists()
    if created:
        out.mkdir(parents=True)
    try:
        return _segment(image, arguments)
    except BaseException:
        if created:
            with suppress(OSError):
                out.rmdir()
        raise


def _segment(image: ImageFile, arguments: argparse.Namespace) -> str:
    names = [*image.result_names, PICTURE] if arguments.out else []
    inputs = [path for path in (arguments.file, arguments.mask, arguments.scribbles) if path]
    check_destinations(
        {f"the result {name},": arguments.out / name for name in names} | {"--save": arguments.save}, *inputs
    )
    spacing, unit = (arguments.spacing, "") if arguments.spacing else (image.spacing, image.unit)

    def model(k: int) -> Potts:
        return Potts(
            Gaussian(), k, arguments.coupling, spacing, -1 if image.channels else None, alpha=image.alpha
        )

    model(max(span[-1] for span in arguments.k))  # refuses a vast range before it is listed
    ks = sorted({k for span in arguments.k for k in span})
    options: dict[str, Any] = {
        "engine": EM() if arguments.fast else None,
        "seed": arguments.seed,
        "mask": arguments.mask and read_companion(arguments.mask, "--mask", image),
        "known_labels": arguments.scribbles
        and _known(read_companion(arguments.scribbles, "--scribbles", image), ks[0]),
    }
    comparison = select(model, image.pixels, k=ks, **options) if len(ks) > 1 else None
    fit = comparison.best if comparison else fit_model(model(ks[0]), image.pixels, **options)

    writers: dict[Path, Callable[[Path], object]] = {}
    if arguments.out:
        writers = {arguments.out / name: write for name, write in _results(image, fit).items()}
    if arguments.save:
        writers[arguments.save] = fit.save
    record = _record(fit, comparison, unit, spacing, list(writers))
    write_together(writers)
    return (
        json.dumps(record, indent=2) if arguments.json else _as_text(arguments.file, record, fit, comparison)
    )


def _known(scribbles: np.ndarray, k: int) -> np.ndarray:
    if (wrong := ~np.isin(scribbles, np.arange(k + 1))).any():
        raise InputError(
            f"--scribbles must hold labels from 1 to {k}, and 0 elsewhere, not {scribbles[wrong][0]:g}"
        )
    return scribbles.astype(np.int16) - 1


def _results(image: ImageFile, fit: Any) -> Writers:
    def picture(path: Path) -> None:
        from matplotlib.figure import Figure

        from probclust.plot.images import segmentation

        figure = Figure((13, 4.6), layout="constrained")
        segmentation(
            fit, image.pixels, axis=0 if image.nifti is None else -1, first=1, ax=figure.subplots(1, 3)
        )
        figure.savefig(path, dpi=130, bbox_inches="tight")

    probabilities = fit._grid.spread(fit._shares, 0, np.float32)
    labels = (fit.labels + 1).astype(np.uint8)
    return image.writers(labels, probabilities, fit.entropy.astype(np.float32)) | {PICTURE: picture}


def _record(fit: Any, comparison: Any, unit: str, spacing: Any, written: list[Path]) -> dict[str, Any]:
    means, areas = fit._layout.write(fit.params["mean"]).reshape(fit.k, -1), fit.areas()
    axes = fit.labels.ndim
    return {
        "shape": list(fit.labels.shape),
        "pixels": len(fit._shares),
        "spacing": spacing and list(spacing),
        "unit": f"{unit}^{axes}" if unit else "" if spacing else "pixels",
        "k": fit.k,
        "scores": comparison
        and {str(k): own for k, own in comparison.table[["k", "cv"]].dropna().itertuples(index=False)},
        "engine": fit.estimator,
        "converged": bool(fit.converged),
        "coupling": fit.coupling,
        "classes": [
            {"label": own + 1, "mean": means[own].tolist(), **areas.iloc[own].to_dict()}
            for own in range(fit.k)
        ],
        "files": list(map(str, written)),
    }


def _as_text(file: Path, record: dict[str, Any], fit: Any, comparison: Any) -> str:
    size = ("area" if len(record["shape"]) == 2 else "volume") + f" ({record['unit']})" * bool(record["unit"])
    rows = [
        [
            str(own["label"]),
            " ".join(f"{mean:.4g}" for mean in own["mean"][:4]),
            f"{own['share']:.3f}",
            f"{own['area']:.6g}",
            f"{own['lower']:.6g} to {own['upper']:.6g}",
        ]
        for own in record["classes"]
    ]
    lines = [
        f"{file}: {' x '.join(map(str, record['shape']))}, {counted(record['pixels'], 'pixel')} segmented"
    ]
    lines += ["", comparison.summary(), ""] if comparison else []
    lines += [
        f"k = {fit.k} by {fit.estimator}, coupling {fit.coupling:.2f}, "
        f"{'converged' if fit.converged else 'NOT converged'}",
        "",
        text_table(["label", "mean", "share", size, "95% interval"], rows),
        "",
    ]
    return "\n".join(lines + [f"Wrote {path}" for path in record["files"]])
