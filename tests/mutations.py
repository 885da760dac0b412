"""Saved files that are valid zips, each with one value or array changed."""

import copy
import io
import json
import zipfile

import numpy as np

ABSENT = object()
VALUES = [ABSENT, None, True, 0, -1, 3, 10**9, 10**400, 1.5, "text", [], [1, 2], {}, {"$float": "nan"}]
VALUES += [{"$tuple": [10**6, 10**6]}, {"$object": {"type": "KMeans", "arguments": {"k": 2}}}]
ARRAYS = {
    "empty": lambda own: own[:0],
    "shorter": lambda own: own[1:],
    "longer": lambda own: np.concatenate([own, own]),
    "narrower": lambda own: own[..., 1:],
    "wider": lambda own: np.concatenate([own, own], axis=-1),
    "flat": lambda own: own.ravel(),
    "deeper": lambda own: own[..., None],
    "scalar": lambda own: np.zeros((), own.dtype),
    "vast and empty": lambda own: np.empty((10**12, 0), own.dtype),
    "zeros": np.zeros_like,
    "negative": lambda own: np.full_like(own, -5, np.result_type(own.dtype.char, "b")),
    "huge": lambda own: np.full_like(own, 2**62 if own.dtype.itemsize == 8 else 1),
    "nan": lambda own: np.full(own.shape, np.nan),
    **{
        dtype: lambda own, dtype=dtype: own.astype(dtype)
        for dtype in ("bool", "int8", "uint64", "float16", "float32", ">f8", "complex128", "U3")
    },
}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def as_npy(array):
    np.save(contents := io.BytesIO(), array)
    return contents.getvalue()


def _places(value, path=()):
    """Of a long list, only the first items."""
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:3] if isinstance(value, list) else ())
    )
    for key, item in items:
        yield (*path, key), item
        yield from _places(item, (*path, key))


def edits_of(members):
    """Each is a place in the document, and a new value or the name of a change to the array there."""
    places = list(_places(json.loads(members["fit.json"])))
    arrays = [place for place, _ in places if place[-1] in ("$array", "$diagonals")]
    values = [(place, value) for place, _ in places if place not in arrays for value in VALUES]
    return values + [(place, change) for place in arrays for change in ARRAYS]


def edited(members, place, change):
    document = parent = json.loads(members["fit.json"])
    for key in place[:-1]:
        parent = parent[key]
    if place[-1] in ("$array", "$diagonals"):
        name = parent[place[-1]]
        array = np.load(io.BytesIO(members[name]))
        return members | {name: as_npy(ARRAYS[change](array.view(int) if array.dtype.kind == "M" else array))}
    if change is ABSENT:
        del parent[place[-1]]
    else:
        parent[place[-1]] = copy.deepcopy(change)
    return members | {"fit.json": json.dumps(document)}
