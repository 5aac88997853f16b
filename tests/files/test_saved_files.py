"""PyTorch, MATLAB, image and XML files, written by their own libraries."""

import struct
import zlib

import numpy as np
import pytest
from scipy import io, sparse

from pytest_gpuequiv.formats.errors import UnreadableFile
from tests.files.helpers import failure, pair, verdict, write

FIELD = np.random.default_rng(0).uniform(1, 2, (20, 30)).astype("f")
WRONG = FIELD * (np.arange(20)[:, None] != 5)
PICTURE = np.random.default_rng(0).integers(9, 200, (20, 30, 3), "u1")


def torch_file(path, values, **options):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(values)
    torch.save(
        {"layers": [tensor, tensor.bfloat16(), tensor.to_sparse()], "step": 3, "name": "a"}, path, **options
    )


SAVERS = {
    "a.pt": torch_file,
    "old.pth": lambda path, values: torch_file(path, values, _use_new_zipfile_serialization=False),
    "a.mat": lambda path, values: io.savemat(path, {"x": values, "name": "a"}, do_compression=True),
    "struct.mat": lambda path, values: io.savemat(path, {"run": {"x": values, "name": "a"}}),
    "cells.mat": lambda path, values: io.savemat(path, {"cells": np.array([values, "a"], object)}),
    "sparse.mat": lambda path, values: io.savemat(
        path, {"x": sparse.csc_array(values.round(2).astype(float))}
    ),
    "a.tif": lambda path, values: pytest.importorskip("tifffile").imwrite(
        path, np.stack([FIELD, values]), compression="lzw"
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_arrays_are_compared_by_their_values(tmp_path, name):
    old, noisy, wrong = paths = [tmp_path / f"{side}_{name}" for side in ("old", "noisy", "wrong")]
    for path, values in zip(paths, (FIELD, np.nextafter(FIELD, 9), WRONG), strict=True):
        SAVERS[name](path, values)
    assert verdict(noisy, old) != "differs" and "all zero" in failure(wrong, old)
    with pytest.raises(UnreadableFile, match="cut_"):
        verdict(write(tmp_path / f"cut_{name}", old.read_bytes()[:-300]), old)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pytorch_file_runs_no_code(tmp_path):
    torch = pytest.importorskip("torch")
    for name in ("a", "b"):
        torch.save(Touch(tmp_path / name), tmp_path / f"{name}.pt")
    assert verdict(tmp_path / "a.pt", tmp_path / "a.pt") == "identical"
    with pytest.raises(ValueError, match="state_dict"):
        verdict(tmp_path / "a.pt", tmp_path / "b.pt")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.mat", "a.png"])
def test_text_under_such_a_name_is_text(tmp_path, name):
    assert verdict(*pair(tmp_path, "1.2345 0", "1.2346 0", name)) == "close"


def test_png_by_its_pixels(tmp_path):
    image = pytest.importorskip("PIL.Image")

    def png(name, *frames, mode="RGB", **options):
        first, *others = (image.fromarray(frame).convert(mode) for frame in frames)
        first.save(tmp_path / name, "PNG", save_all=bool(others), append_images=others, **options)
        return tmp_path / name

    old, dark = png("old", PICTURE), PICTURE * (np.arange(20)[:, None, None] != 5)
    assert verdict(png("a", PICTURE, compress_level=1), old) == "identical"
    assert (verdict(png("a", PICTURE + 1), old), verdict(png("a", PICTURE + 1), old, atol=1)) == (
        "differs",
        "close",
    )
    assert verdict(png("a", dark), old, atol=3) == "differs"
    assert verdict(png("a", PICTURE, dark), png("b", PICTURE, PICTURE + 1), atol=3) == "differs"
    with image.open(png("a", PICTURE, mode="P")) as indexed:
        indexed.putpalette(indexed.getpalette()[::-1])
        indexed.save(tmp_path / "b", "PNG")
    assert verdict(tmp_path / "a", tmp_path / "b") == "differs"


def test_the_low_byte_of_16_bit_colour_counts(tmp_path):
    def png(low):
        head = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
        chunks = b"IHDR" + head, b"IDAT" + zlib.compress(bytes([0, 9, 9, 9, 9, 9, low])), b"IEND"
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    assert verdict(*pair(tmp_path, png(1), png(2), "a.png")) == "differs"


def traffic(speeds, order=range(30), record='<car id="c{}" speed="{:.2f}"/>'):
    steps = (
        f'<step time="{time}.00">{"".join(record.format(car, row[car]) for car in order)}</step>\n'
        for time, row in enumerate(speeds)
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<run xmlns="urn:a" by="é">\n{"".join(steps)}</run>\n'


@pytest.mark.parametrize(
    "record", ['<car id="c{}" speed="{:.2f}"/>', "<car><id>{}</id><speed>{:.2f}</speed></car>"]
)
def test_xml_records_pair_by_key_within_their_parent(tmp_path, record):
    old, backwards = traffic(FIELD, record=record), range(29, -1, -1)

    def files(speeds, order=backwards):
        return pair(tmp_path, traffic(speeds, order, record), old, "a.xml")

    assert verdict(*files(FIELD), key="id") == "identical"
    assert verdict(*files(FIELD[::-1]), key="id") == "differs"
    assert verdict(*files(FIELD[::-1]), key="id", aggregates={"speed": {"mean": 1e-3}}) == "close"
    message = failure(*files(WRONG), key="id")
    assert "'speed'" in message and "step[5]" in message
    assert "missing from actual" in failure(*files(FIELD, range(29)), key="id")
    assert "'time'" in failure(*pair(tmp_path, old.replace('"3.00"', '"3.50"'), old, "a.xml"), key="id")
    with pytest.raises(UnreadableFile, match="cannot be read as XML"):
        verdict(*pair(tmp_path, old[:-20], old, "a.xml"), key="id")
