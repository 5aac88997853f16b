"""Values in and out of a recording, fingerprints, and array files."""

import collections
import dataclasses
import enum
import functools
import json
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuequiv.formats.array_files import read_arrays
from pytest_gpuequiv.recording.fingerprint import of_function
from pytest_gpuequiv.recording.store import RecordingError, Store
from pytest_gpuequiv.recording.values import Decoder, Unrecordable, encode

Pair = collections.namedtuple("Pair", "values indices")


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    pair: Pair


class Colour(enum.IntEnum):
    RED = 1


def round_trip(value, folder, frameworks=True):
    text = json.dumps(encode(value, Store(folder)), allow_nan=False)
    return Decoder(Store(folder), frameworks=frameworks)(json.loads(text))


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, "float16", "complex128", "uint64",
     "datetime64[s]", "S2", [("a", "<i2"), ("b", "<f2", (3,))]],
)  # fmt: skip
def test_every_bit_pattern_survives(tmp_path, dtype):
    array = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(4, -1).T
    for value in (array, array[:0], array[3, 1, ...]):
        back = round_trip(value, tmp_path)
        assert (back.dtype, back.shape, back.tobytes()) == (value.dtype, value.shape, value.tobytes())


def test_containers_and_scalars_keep_their_types(tmp_path):
    value = {1: Result("x", Pair([1, 2.5], None)), ("a", 2): {3}, "type": [b"\xff", 1j, -np.inf, 2**70, "\udc80"],
             "n": np.float32(0.1), "e": Colour.RED, "t": ()}  # fmt: skip
    assert repr(round_trip(value, tmp_path)) == repr(value)
    assert round_trip(np.ma.masked_equal([1, 2], 2), tmp_path).tolist() == [1, None]
    assert round_trip(np.array([1, 2], ">i4"), tmp_path).tolist() == [1, 2]


def test_tensors_and_frames_come_back_only_where_wanted(tmp_path):
    torch, pandas = pytest.importorskip("torch"), pytest.importorskip("pandas")
    top = torch.topk(torch.arange(5.0).bfloat16(), 2)
    assert torch.equal(round_trip(top, tmp_path).values, top.values)
    assert round_trip(top, tmp_path, frameworks=False)[0].dtype == ml_dtypes.bfloat16
    frame = pandas.DataFrame({"a": [1, 2]})
    assert round_trip(frame, tmp_path).equals(frame)


def test_what_needs_a_pickle_is_refused(tmp_path):
    with pytest.raises(Unrecordable, match="type object"):
        encode([object()], Store(tmp_path))


def test_equal_arrays_are_stored_once_as_safetensors_and_mapped(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    array = np.arange(8 << 20, dtype=np.float32)
    stored = encode([array, array.copy()], Store(tmp_path))
    (blob,) = (tmp_path / "blobs").iterdir()
    assert np.array_equal(safetensors.load_file(blob)["data"], array)
    tracemalloc.start()
    back = Decoder(Store(tmp_path), frameworks=False)(stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 8 and np.array_equal(back[1], array)


def test_nothing_outside_the_folder_is_read(tmp_path):
    store = Store(tmp_path / "rec")
    stored = encode(b"secret", store)
    blob = store.root / "blobs" / stored["blob"]
    blob.rename(tmp_path / "outside")
    blob.symlink_to(tmp_path / "outside")
    for data, words in (
        (stored, "leads out"),
        ({**stored, "blob": "../../outside"}, "not the name of a blob"),
    ):
        with pytest.raises(RecordingError, match=words):
            Decoder(Store(store.root), frameworks=False)(data)


def fingerprint(function, *args, root=Path("/checkout")):
    return of_function(function, args, {}, root)


def test_fingerprints_follow_values_not_layout_or_place(tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    assert fingerprint(len, x, {"a": 1, "b": {2, 3}}) == fingerprint(
        abs, np.asfortranarray(x).astype(">f8"), {"b": {3, 2}, "a": 1}
    )
    assert fingerprint(len, "/checkout/data") == fingerprint(len, "/other/data", root=Path("/other"))
    others = [
        x.T,
        x.astype("f4"),
        x + 1e-12,
        x.ravel(),
        [x],
        np.random.default_rng(0),
        np.random.default_rng(1),
        x,
    ]
    assert len({str(fingerprint(len, value)) for value in others}) == len(others)
    (path := tmp_path / "data.bin").write_text("one")
    before = fingerprint(len, path)
    path.write_text("two")
    assert fingerprint(len, path) != before


def test_fingerprints_see_closures_partials_and_defaults():
    def closure(value):
        def recursive():
            return value, recursive

        return recursive

    for make in (
        closure,
        lambda v: functools.partial(max, v),
        lambda v: lambda x=v: x,
        lambda v: closure(closure(v)),
    ):
        assert (
            fingerprint(make(np.ones(2))) == fingerprint(make(np.ones(2))) != fingerprint(make(np.zeros(2)))
        )


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    suffix=st.sampled_from([".npy", ".npz", ".safetensors"]),
    cut=st.integers(0, 400),
    byte=st.none() | st.integers(0, 255),
)
def test_a_damaged_array_file_is_read_or_named(tmp_path_factory, suffix, cut, byte):
    path, array = tmp_path_factory.getbasetemp() / f"damaged{suffix}", np.arange(12.0)
    savers = {".npy": np.save, ".npz": np.savez_compressed}
    savers.get(suffix, lambda to, x: pytest.importorskip("safetensors.numpy").save_file({"x": x}, to))(
        path, array
    )
    raw = path.read_bytes()
    cut %= len(raw)
    path.write_bytes(raw[:cut] if byte is None else raw[:cut] + bytes([byte]) + raw[cut + 1 :])
    try:
        read_arrays(path)
        message = None
    except ValueError as error:
        message = str(error)
    assert path.name in message if message else byte is not None
