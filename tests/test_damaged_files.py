"""A saved file that was damaged or edited is refused with an `InputError`, or works."""

import io
import json
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from kinds_of_fit import KINDS
from mutations import as_npy, edited, edits_of, members_of, write
from support import ROOT

import probclust as pc

SAVED = ROOT / "tests" / "saved"
MIXTURE = SAVED / "version_1.probclust"
# Those that compile little, or that other tests compile anyway.
QUICK = "gmm", "kmeans", "topics", "blocks", "tree", "scaled_medoids"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # absurd values overflow


def opens(path, predict=lambda fit: None):
    """Any error but an `InputError` fails the test."""
    try:
        fit = pc.load(path)
    except pc.InputError as error:
        assert "MemoryError" not in str(error)
        return False
    for use in (type(fit).summary, type(fit).to_frame, predict):
        with suppress(pc.InputError):
            use(fit)
    return True


def try_edits(members, count, path, predict=lambda fit: None):
    edits, opened = edits_of(members), []
    for number in np.random.default_rng(0).permutation(len(edits))[:count]:
        try:
            opened.append(opens(write(path, edited(members, *edits[number])), predict))
        except Exception as error:
            error.add_note(f"after the edit {edits[number]}")
            raise
    assert 0 < np.mean(opened) < 0.5


@pytest.mark.parametrize(
    ("name", "count"),
    [(name, 150) for name in QUICK] + [pytest.param(name, 400, marks=pytest.mark.slow) for name in KINDS],
)
def test_edited_values_and_arrays(name, count, tmp_path):
    kind, path = KINDS[name], tmp_path / "fit"
    fit = kind.fit()
    fit.save(path)
    assert pc.load(path).summary() == fit.summary()
    try_edits(members_of(path), count, path, kind.predict)


@pytest.mark.parametrize("saved", sorted(SAVED.glob("*.probclust")), ids=lambda path: path.stem)
def test_released_files_that_were_edited_or_damaged(saved, tmp_path):
    path, whole, rng = tmp_path / "fit", saved.read_bytes(), np.random.default_rng(0)
    try_edits(members_of(saved), 100, path)
    expected = pc.load(saved).summary()
    # Half of the places are in the directory at the end, which no checksum covers.
    for place in (*rng.integers(len(whole), size=40), *(len(whole) - rng.integers(1, 600, 40))):
        noise, lost = rng.bytes(rng.integers(9)), rng.integers(1, 9)
        path.write_bytes(whole[:place] + noise + whole[place + (lost if place % 2 else len(noise)) :])
        if opens(path):
            assert pc.load(path).summary() == expected


def header_for(shape):
    np.lib.format.write_array_header_1_0(
        contents := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return contents.getvalue()


def with_document(members, **changes):
    return members | {"fit.json": json.dumps(json.loads(members["fit.json"]) | changes)}


def nested(members, depth):
    return members | {"fit.json": members["fit.json"][:-1] + b', "x": ' + b"[" * depth + b"]" * depth + b"}"}


@pytest.mark.parametrize(
    ("change", "compression", "message"),
    [
        (lambda own: own | {"arrays/0.npy": header_for((10**9,))}, zipfile.ZIP_STORED, "size of its shape"),
        (
            lambda own: own | {"arrays/0.npy": header_for((10**12, 0))},
            zipfile.ZIP_STORED,
            "size of its shape",
        ),
        (lambda own: own | {"arrays/0.npy": as_npy(np.zeros(2**22))}, zipfile.ZIP_DEFLATED, "claim to hold"),
        (
            lambda own: own | {"fit.json": own["fit.json"] + b" " * 2**25},
            zipfile.ZIP_DEFLATED,
            "claim to hold",
        ),
        (lambda own: own, zipfile.ZIP_BZIP2, "other than deflate"),
        (lambda own: nested(own, 100), zipfile.ZIP_STORED, "nested too deeply"),
        (lambda own: nested(own, 10**5), zipfile.ZIP_STORED, "damaged"),
        (
            lambda own: with_document(own, x=[{"$array": "arrays/0.npy"}] * 1000),
            zipfile.ZIP_STORED,
            "damaged",
        ),
        (
            lambda own: edited(own, ("rows", "index"), [{"name": None, "range": [0, 10**9, 1]}] * 2),
            zipfile.ZIP_STORED,
            "index does not match",
        ),
        (
            lambda own: edited(own, ("settled_model", "$object", "arguments", "k"), 10**9),
            zipfile.ZIP_STORED,
            "k does not match",
        ),
    ],
)
def test_a_small_file_cannot_ask_for_much_memory(change, compression, message, tmp_path):
    path = write(tmp_path / "fit", change(members_of(MIXTURE)), compression)
    pc.load(MIXTURE)  # so that importing is not measured
    tracemalloc.start()
    try:
        with pytest.raises(pc.InputError, match=message):
            pc.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_file_that_claims_to_span_disks(tmp_path):
    whole, locator = MIXTURE.read_bytes(), struct.pack("<4sLQL", b"PK\x06\x07", 1, 0, 2)
    (tmp_path / "fit").write_bytes(whole[:-22] + locator + whole[-22:])
    assert not opens(tmp_path / "fit")


def test_a_fit_that_was_zipped_again_still_opens(tmp_path):
    path = write(tmp_path / "fit", members_of(MIXTURE), zipfile.ZIP_DEFLATED)
    assert pc.load(path).summary() == pc.load(MIXTURE).summary()
