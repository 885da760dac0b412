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
from probclust.memory import require_memory

DOCUMENT = "fit.json"
_KINDS = "biufMm"
_DEEPEST = 64
_MOST_EXPANSION, _SMALL = 100, 2**22  # times the file's size; bytes
_BYTES_A_CHARACTER = 50  # of JSON, at worst, once it is parsed and decoded
_ADVICE = "open it on a larger machine"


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
                if array.ndim == 0 or array.dtype.kind not in _KINDS:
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


def read_header(archive: zipfile.ZipFile, file_size: int) -> Any:
    """The document with its tags left as they are."""
    members = archive.infolist()
    # Only deflate can be read a bounded piece at a time. It is what a user who zips a fit again will get.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ValueError("it is compressed by a method other than deflate")
    size = sum(member.file_size for member in members)
    if size > _MOST_EXPANSION * file_size + _SMALL:
        raise ValueError(f"its {file_size:,} bytes claim to hold {size:,}")
    length = archive.getinfo(DOCUMENT).file_size
    require_memory(size + _BYTES_A_CHARACTER * length, "this fit", _ADVICE)
    with archive.open(DOCUMENT) as member:
        return json.loads(member.read(length))


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    size = archive.getinfo(name).file_size
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} has an unknown format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in _KINDS or dtype.itemsize > 8:
            raise ValueError(f"{name} holds values of type {dtype}")
        # An empty array could have an axis of any length. Reading to the end also verifies the checksum.
        if math.prod(shape) * dtype.itemsize != size - member.tell() or max(shape, default=0) > size + _SMALL:
            raise ValueError(f"{name} does not have the size of its shape, {shape}")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def decode(value: Any, archive: zipfile.ZipFile, decode_object: Callable[[Any], Any]) -> Any:
    unread = set(archive.namelist())

    def fetch(name: str) -> np.ndarray:
        unread.remove(name)  # or a short document could ask for a large array without end
        return _read_array(archive, name)

    def walk(value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError("it is nested too deeply")
        if isinstance(value, list):
            return [walk(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        tag = next((key for key in value if key.startswith("$")), None)
        if tag is None:
            return {key: walk(item, depth + 1) for key, item in value.items()}
        return tags[tag](walk(value[tag], depth + 1))

    tags: dict[str, Callable[[Any], Any]] = {
        "$array": fetch,
        "$diagonals": lambda name: dense(fetch(name)),
        "$dict": dict,
        "$tuple": tuple,
        "$float": float,
        "$object": decode_object,
    }
    return walk(value, 0)
