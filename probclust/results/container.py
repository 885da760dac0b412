"""A document of JSON and NumPy arrays in a zip file. Nothing that it names is imported or run."""

import dataclasses
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from probclust.data.codings import plain
from probclust.families.gaussian.matrices import dense, is_diagonal
from probclust.files import replacing

DOCUMENT = "fit.json"


def write_document(path: Path, document: Any, encode_object: Callable[[Any], Any]) -> None:
    """`encode_object` gives something simpler for any other kind of value."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def store(array: np.ndarray) -> str:
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return name

        def encode(value: Any) -> Any:
            if hasattr(value, "__array__") and not dataclasses.is_dataclass(value):
                array = np.asarray(value)
                if array.ndim == 0 or array.dtype.kind not in "biufMm":
                    return encode(plain(array[()]) if array.ndim == 0 else [plain(cell) for cell in array])
                if (
                    array.ndim > 2
                    and array.shape[-1] == array.shape[-2]
                    and array.size
                    and is_diagonal(array)
                ):
                    return {"$diagonals": store(np.diagonal(array, axis1=-2, axis2=-1))}
                return {"$array": store(array)}
            if isinstance(value, Mapping):
                if all(isinstance(key, str) and not key.startswith("$") for key in value):
                    return {key: encode(item) for key, item in value.items()}
                return {"$dict": [[encode(plain(key)), encode(item)] for key, item in value.items()]}
            if isinstance(value, list | tuple | range):
                return (
                    list(map(encode, value))
                    if isinstance(value, list)
                    else {"$tuple": list(map(encode, value))}
                )
            if isinstance(value, float) and not math.isfinite(value):
                return {"$float": str(value)}
            if value is None or isinstance(value, str | int | float):
                return value
            return {"$object": encode(encode_object(value))}

        archive.writestr(DOCUMENT, json.dumps(encode(document), allow_nan=False))


def read_header(archive: zipfile.ZipFile) -> Any:
    """The document with its tags left as they are."""
    return json.loads(archive.read(DOCUMENT))


def decode(value: Any, archive: zipfile.ZipFile, decode_object: Callable[[Any], Any]) -> Any:
    def fetch(name: str) -> np.ndarray:
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reading to the end also verifies the checksum
                raise ValueError(f"{name} is longer than its array")
        return array

    def walk(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(walk, value))
        if not isinstance(value, dict):
            return value
        tag = next((key for key in value if key.startswith("$")), None)
        return (
            {key: walk(item) for key, item in value.items()} if tag is None else tags[tag](walk(value[tag]))
        )

    tags: dict[str, Callable[[Any], Any]] = {
        "$array": fetch,
        "$diagonals": lambda name: dense(fetch(name)),
        "$dict": dict,
        "$tuple": tuple,
        "$float": float,
        "$object": decode_object,
    }
    return walk(value)
