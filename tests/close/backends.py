"""Pairs that take every branch of the GPU kernel, and a check that it agrees with the CPU."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import assert_exact
from pytest_gpuequiv.compare import exact
from pytest_gpuequiv.compare.apply import verdict_of
from pytest_gpuequiv.compare.close.device import DeviceBackend
from pytest_gpuequiv.compare.close.operands import Layout, Pair, Source
from pytest_gpuequiv.compare.close.outline import host_outline
from pytest_gpuequiv.compare.close.policy import Limits
from pytest_gpuequiv.watch.measuring import measure
from tests.close.corpus import corpus
from tests.close.helpers import compare, in_full, jittered, normal
from tests.close.reference import reference

FLOAT8 = "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"
_BEYOND_THE_REFERENCE = (
    "all nan",
    "float64 of 1e+307",
    "float64 of 1e-300",
    "equal integers",
    "unequal integers",
)


def _changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def edge_cases():
    """`(name, actual, expected, options)`."""
    for shape in [(), (5,), (3000,), (70, 3), (33, 257), (2, 3, 40, 16), (300, 1040)]:
        expected = normal(shape)
        yield f"close {shape}", jittered(expected), expected, {}
        yield f"last element {shape}", _changed(expected, (-1,) * len(shape), 9), expected, {}
    for dtype in ("float32", "bfloat16", "float8_e4m3fn"):
        expected = normal((2051,), dtype)
        yield (
            f"masked end {dtype}",
            _changed(expected, np.s_[-2:], 9),
            expected,
            {"mask": np.arange(2051) != 2049},
        )
    expected = normal((100, 96))
    actual = jittered(expected)
    yield "identical", expected.copy(), expected, {}
    yield "unwritten tile", _changed(actual, np.s_[32:64, 16:48], 0), expected, {}
    yield "nan on one side", _changed(actual, np.s_[7, 5:9], np.nan), expected, {}
    yield "all nan", actual * np.nan, expected * np.nan, {}
    yield "wider reference", actual, expected.astype(np.float64), {}
    yield "outlier", _changed(actual, (3, 3), expected[3, 3] + 1e-3), expected, {"outliers": 1}
    yield "atol met exactly", np.round(expected) + 3, np.round(expected), {"atol": 3}
    yield "rtol with zeros", actual.clip(0), expected.clip(0), {"rtol": 1e-8}
    yield "scale", actual + 1e-3, expected, {"scale": 1e3}
    yield "row mask", _changed(actual, np.s_[2:16], 5), expected, {"mask": np.arange(100)[:, None] >= 16}
    yield "full mask", np.where(expected > 1, 0, actual), expected, {"mask": expected <= 1}
    future = np.triu(np.ones(expected.shape, bool), 1)
    for fill in (-np.inf, -1e9, np.finfo(np.float32).min):
        yield f"fill {fill}", np.where(future, fill, actual), np.where(future, fill, expected), {}
    factors = np.linspace(0.5, 2, len(expected), dtype=np.float32)[:, None]
    yield "fill by row", *(np.where(future, -1e9, each) * factors for each in (actual, expected)), {}
    # Only the start of the row with the most energy shows that this is no fill, or that it is one.
    for name, first in (("no fill", -2e8), ("fill", 1)):
        marked = (
            _changed(_changed(each, np.s_[77, 40:], -1e9), (77, 0), first) for each in (actual, expected)
        )
        yield f"{name} in one row", *marked, {}
    filled = np.where(future, np.finfo(np.float32).min, expected)
    yield "fill missing", _changed(filled, (50, 90), 1), filled, {}
    for dtype, size in [("float32", 1e37), ("float32", 1e-33), ("float64", 1e307), ("float64", 1e-300)]:
        scaled = normal((40, 24), dtype) * size
        yield f"{dtype} of {size}", jittered(scaled), scaled, {}
    yield "garbage", _changed(actual, (9, 9), 1e35), expected, {}
    loud = expected * np.where(np.arange(96) % 40, 1, 100).astype(np.float32)
    yield "outlier channels", jittered(loud), loud, {}
    for dtype in (np.float16, ml_dtypes.bfloat16, *(f"float8_{name}" for name in FLOAT8)):
        narrow = _changed(expected, (0, 0), np.nan).astype(dtype)
        yield np.dtype(dtype).name, jittered(narrow), narrow, {}
    spectrum = np.fft.fft(expected.astype(np.float64))
    yield "complex128", jittered(spectrum), spectrum, {}
    yield from _faults_within_the_limits()
    whole = (expected * 1000).astype(np.int32)
    yield "equal integers", whole.copy(), whole, {}
    yield "unequal integers", _changed(whole, (99, 95), 1 << 20), whole, {}


def _faults_within_the_limits():
    for shape in [(100, 96), (1024, 1024)]:
        values = normal(shape) * np.where(np.arange(shape[1]) == 7, 0.01, 1).astype(np.float32)
        expected = values.astype("bfloat16")
        yield f"evidence: small column {shape}", _changed(expected, np.s_[:, 7], 0), expected, {}
        cut = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
        yield f"evidence: truncated {shape}", cut.astype("bfloat16"), expected, {}
        yield f"evidence: offset {shape}", (values + 0.7 / 128).astype("bfloat16"), expected, {}
    decay = np.logspace(0, -14, 5000, dtype=np.float32)
    yield "evidence: tail", _changed(decay, np.s_[-500:], 0), decay, {}


def large_cases():
    """`(name, actual, expected)`, large enough for many blocks and threads."""
    for shape in [(1 << 20,), (1024, 1024), (8192, 128), (131072, 8), (1031, 1033)]:
        for dtype in ("float32", "bfloat16"):
            expected = normal(shape, dtype)
            yield f"{dtype} {shape}", jittered(expected), expected
    expected = normal((1024, 1024)) * np.where(np.arange(1024) % 400, 1, 300).astype(np.float32)
    yield "loud columns", jittered(expected, 2e-5), expected
    yield "one wrong element", _changed(expected, (700, 3), expected[700, 3] + 0.005), expected
    expected = normal((4096, 256)) * np.append(np.logspace(-11, 10, 4095), 0).astype(np.float32)[:, None]
    yield "rows of many sizes", jittered(expected), expected


def assert_like_reference(result, actual, expected):
    """Against the plain NumPy of reference.py."""
    figures = reference(actual, expected)
    assert result.passed == all(observed <= allowed for observed, allowed in figures.values())
    measures = {each.name.replace("block", "row"): each for each in result.measures}
    for name, (observed, allowed) in figures.items():
        assert measures[name].allowed == pytest.approx(allowed, rel=1e-3), name
        slack = 1e-5 * figures["rel L2"][0]
        assert measures[name].observed == pytest.approx(observed, rel=1e-3, abs=slack), name


def reference_cases():
    """Every pair that is judged with no options, and whose squares float64 holds."""
    floats = [case for case in corpus() if case.expected.dtype.kind != "i"]
    plain = [case[:3] for case in edge_cases() if not case[3] and case[0] not in _BEYOND_THE_REFERENCE]
    plain = [case for case in plain if not case[0].startswith("evidence")]
    return [*plain, *large_cases(), *((case.name, case.actual, case.expected) for case in floats)]


def assert_same_result(device, host):
    assert (device.verdict, device.subject, device.notes) == (host.verdict, host.subject, host.notes)
    assert [each.name for each in device.measures] == [each.name for each in host.measures]
    rel_l2 = host.measures[0].observed if host.measures else 0
    for ours, theirs in zip(device.measures, host.measures, strict=True):
        # The gain is a sum that cancels, so its rounding is relative to the whole error.
        slack = 1e-5 * rel_l2 if ours.name == "gain" else 0
        assert ours.observed == pytest.approx(theirs.observed, rel=1e-4, abs=slack), ours.name
        assert (ours.allowed or 0) == pytest.approx(theirs.allowed or 0, rel=1e-4, abs=0), ours.name
    assert len(device.findings) == len(host.findings)
    if any("unwritten" in finding for finding in host.findings):
        assert device.findings[0] == host.findings[0]
    if host.error_map:
        np.testing.assert_allclose(device.error_map.tiles, host.error_map.tiles, rtol=1e-3, atol=2e-4)


OUTLINED = [(3000,), (3003,), (13,), (70, 3), (33, 257), (5, 40, 16), (2, 2100), (2100, 2)]


def assert_same_outline(upload, shape, dtype):
    expected = normal(shape, dtype)
    actual = (expected + normal(shape, seed=1) * ml_dtypes.finfo(dtype).eps / 4).astype(dtype)
    wide, layout = dtype == "float64", Layout.of(shape)

    def outlines(actual):
        on_device, on_host = (
            Pair(Source(move(actual), ""), Source(move(expected), "")) for move in (upload, np.asarray)
        )
        coarse = Limits(1, 1, 0.002, 0, 1)  # under which the host sums every line
        return DeviceBackend(on_device, layout).outline(wide, 0.01), host_outline(
            on_host, layout, wide, 0.01, coarse
        )

    outlines(2 * actual)  # which must leave nothing behind
    device, host = outlines(actual)
    assert device.line_start[: len(host.line_start)] == pytest.approx(host.line_start)
    assert list(device.start) == expected.reshape(-1)[:64].astype(float).tolist()
    for name in ("energy", "error", "gap", "relative", "worst_line", "smallest", "floor", "top_peak"):
        assert getattr(device, name) == pytest.approx(getattr(host, name), rel=1e-4, abs=0), name
    assert device.gain == pytest.approx(host.gain, abs=1e-4 * host.l2)
    assert device.offset == pytest.approx(host.offset, abs=1e-4 * host.gap * expected.size)
    for place in (0, -1):
        assert outlines(_changed(actual.reshape(-1), place, np.nan).reshape(shape)) == (None, None)


def _turned(array):
    """The same values, stored with the last two axes swapped."""
    return np.ascontiguousarray(array.swapaxes(-1, -2)), lambda stored: stored.swapaxes(-1, -2)


def _padded(array):
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(1, 2)]), lambda stored: stored[..., 1:-2]


# Each gives an array to upload, and the view of it that has the first one's values.
STORAGES = {"plain": lambda array: (array, lambda stored: stored), "turned": _turned, "padded": _padded}


def _stored(upload, array, storage):
    array, view = STORAGES[storage](array)
    return view(upload(array))


def assert_same_in_storage(upload, shape, storages, dtype="float32"):
    """A pass, a masked pass and two failures, with actual and expected each stored in its own way."""
    expected = normal(shape, dtype)
    close = jittered(expected)

    wrong = _changed(close, (-1,) * len(shape), 9)
    mask = wrong < 2
    for actual, options in [
        (close, {}),
        (wrong, {"mask": mask}),
        (wrong, {}),
        (_changed(close, np.s_[..., -1, :], np.nan), {}),
    ]:
        sides = [_stored(upload, *each) for each in zip((actual, expected), storages, strict=True)]
        with in_full():
            device, host = compare(*sides, **options), compare(actual, expected, **options)
        assert_same_result(device, host)
        assert device.findings == host.findings
        assert compare(*sides, **options).verdict == host.verdict


def many_lines_cases(shape):
    """`(name, actual, expected, options)`, for a shape with so many rows or columns that a GPU groups them."""
    sizes = np.logspace(-1, 1, max(shape), dtype=np.float32)
    expected = normal(shape) * (sizes[:, None] if shape[0] > shape[1] else sizes)
    actual, row, column = jittered(expected), shape[0] * 2 // 3, shape[1] * 2 // 3
    yield "close", actual, expected, {}
    yield "rtol", actual, expected, {"rtol": 1e-3, "atol": 1e-5}
    yield "too tight", actual, expected, {"rtol": 1e-8, "atol": 1e-9}
    yield "gain", expected * np.float32(1.00004), expected, {}
    yield "unwritten rows", _changed(actual, np.s_[row : row + 2], 0), expected, {}
    yield "unwritten column", _changed(actual, np.s_[:, column], 0), expected, {}
    yield "only a row is off", _changed(actual, row, expected[row] * (1 + 9e-5)), expected, {}
    moved = _changed(actual, (row, column), expected[row, column] + 1e-2)
    yield "one element", moved, expected, {}
    yield "outlier", moved, expected, {"outliers": 1}
    yield "all nan", actual * np.nan, expected, {}
    yield "mask", np.where(expected > 1, 0, actual), expected, {"mask": expected <= 1}
    for fill in (-np.inf, -1e9):
        yield f"fill {fill}", *(np.where(expected > 1, fill, each) for each in (actual, expected)), {}
    yield "zero rows", *(_changed(each, np.s_[::3], 0) for each in (actual, expected)), {}
    yield "truth", actual, jittered(expected, 1e-6), {"truth": expected.astype(np.float64)}
    yield "noise", actual, expected, {"noise": [jittered(expected, size) for size in (1e-5, 2e-5, 3e-5)]}
    huge = expected.astype(np.float64) * 1e300
    yield "float64", _changed(jittered(huge), row, 0), huge, {}


def assert_same_with_many_lines(upload, shape):
    for name, actual, expected, options in many_lines_cases(shape):
        with in_full():
            host = compare(actual, expected, **options)
            devices = [compare(upload(actual), upload(expected), **options)]
            if name == "truth":
                devices += [
                    compare(upload(actual), move(expected), truth=upload(options["truth"]))
                    for move in (upload, np.asarray)
                ]
        if not options:  # as a wrapped comparison is measured
            ours, theirs = (
                measure(move(actual), move(expected), 1e-6, audits=True) for move in (upload, np.asarray)
            )
            assert (ours.finite, ours.unmatched) == (theirs.finite, theirs.unmatched), name
            assert ours.needed_atol == pytest.approx(theirs.needed_atol, rel=1e-3), name
            assert ours.structure == pytest.approx(theirs.structure, rel=2e-3, abs=1e-9), name
        for device in devices:
            assert_same_result(device, host)
            assert (device.findings, device.hints) == (host.findings, host.hints), name
            assert [each.where for each in device.measures] == [each.where for each in host.measures], name
            if host.error_map:
                assert device.error_map.histogram == pytest.approx(host.error_map.histogram, abs=2), name


def assert_exact_stays_on_the_device(upload, dtype):
    """Equal bits pass with no copy of the arrays. Anything else gets the host's result."""
    values = (100 * normal((30, 41))).astype(dtype)
    for storages in [("plain", "plain"), ("turned", "turned"), ("padded", "turned")]:
        pairs = [(values, values), (_changed(values, (29, 40), 1), _changed(values, (29, 40), 0))]
        if values.dtype.kind != "i":
            pairs += [(values * 0, -values * 0), (np.full_like(values, np.nan),) * 2]
        for pair in pairs:
            with mock.patch.object(exact, "read", wraps=exact.read) as read:
                device = verdict_of(
                    assert_exact, *(_stored(upload, *each) for each in zip(pair, storages, strict=True))
                )
            assert device == verdict_of(assert_exact, *pair)
            assert read.called != (device.verdict == "identical") or dtype == "complex128"
