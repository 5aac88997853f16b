"""Truncated, malformed and oversized files, and properties of the parser."""

import io
import os
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_gpuequiv.hardware.archs import Arch, cubin_loads, cuda_arch, ptx_loads
from pytest_gpuequiv.hardware.binaries import UnreadableBinary, errors, fatbin, files, read_binary, summarise
from pytest_gpuequiv.hardware.binaries.audit import Audit
from tests.binaries.builders import archive, container, cubin, entry, host, ptx, unit

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def wheel(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as packed:
        for name, data in members.items():
            packed.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


FATBIN = container(entry("sm_80", codec="lz4"), entry("sm_90a"), entry("compute_90", codec="zstd"))
LIBRARY = host(FATBIN, relocatable=unit("compute_90"), data=cubin(86, ["k"]) + ptx(75, ["k"]))
SAMPLES = {
    "library": LIBRARY,
    "fatbin": FATBIN,
    "cubin": cubin(90, ["k"]),
    "archive": archive({"a.o": host(FATBIN)}),
    "wheel": wheel({"a.so": host(FATBIN)}),
    "stored wheel": wheel({"a.so": host(FATBIN)}, zipfile.ZIP_STORED),
    "ptx": ptx(90, ["k"]),
}


def read_all(path):
    binary = read_binary(path)
    audit = Audit(binary, driver=(13, 0), thorough=True)
    return [audit.coverage(gpu) for gpu in audit.gpus()], binary.cubin_archs, binary.ptx_archs


@pytest.mark.parametrize("kind", ["library", "fatbin", "cubin", "archive", "wheel"])
def test_a_file_cut_at_any_byte_is_named_truncated(write, kind):
    data = SAMPLES[kind]
    path = write(data)
    between_members = (
        (8, 73, 74) if kind == "archive" else ()
    )  # each a whole archive, as this one has no index
    for size in reversed(range(len(data))):
        os.truncate(path, size)
        if size not in between_members:
            with pytest.raises(UnreadableBinary, match=r"lib\.so: truncated"):
                read_binary(path)


def test_ptx_cut_inside_a_kernel_is_named_truncated(write):
    text = SAMPLES["ptx"]
    for size in range(text.index(b".entry k") + 8, text.rindex(b"}") + 1):
        assert "truncated" in summarise(write(text[:size], "k.ptx"))


@settings(seeded, max_examples=600)
@given(st.sampled_from(sorted(SAMPLES)), st.randoms(use_true_random=True))
def test_damage_is_refused_by_name_or_read_and_never_crashes(write, kind, random):
    data = bytearray(SAMPLES[kind])
    for _ in range(random.randint(1, 6)):
        patch = random.choice([b"\0", b"\xff", b"\xff" * 8, bytes(8), random.randbytes(random.randint(1, 4))])
        at = random.randrange(len(data))
        data[at : at + len(patch)] = patch
    path = write(data)
    try:
        rows, *_ = read_all(path)
    except UnreadableBinary as error:
        message = str(error)
    else:
        message = None
        assert all(bool(row.missing) == (row.status == "partial") for row in rows)
    assert message is None or message.startswith(str(path))


ARCHS = (75, 80, 86, 90, "90a", "100f", "103a", 120)
TARGETS = [f"{kind}_{arch}" for kind in ("sm", "compute") for arch in ARCHS]
UNITS = st.lists(
    st.tuples(
        st.lists(st.sampled_from(TARGETS), min_size=1, max_size=4, unique=True),
        st.frozensets(st.sampled_from("abcdef"), max_size=3),
        st.sampled_from([None, "lz4", "zstd"]),
    ),
    max_size=4,
)


def expected_coverage(units, gpu):
    """The rule in its plainest form: each unit with kernels needs an image of its own."""

    def fitting(targets):
        rules = {"sm": cubin_loads, "compute": ptx_loads}
        return {t.split("_")[0] for t in targets if rules[t.split("_")[0]](cuda_arch(t), gpu)}

    found = [(fitting(targets), kernels) for targets, kernels, _ in units if kernels]
    if not any(kinds for kinds, _ in found):
        return "not covered", set()
    if missing := {name for kinds, kernels in found if not kinds for name in kernels}:
        return "partial", missing
    return "native" if all("sm" in kinds for kinds, _ in found) else "JIT only", set()


@settings(seeded, max_examples=150)
@given(
    UNITS,
    st.sampled_from([lambda data: data, lambda data: archive({"a.o": data}), lambda d: wheel({"a": d})]),
)
def test_what_was_written_is_read_back_and_judged_by_the_rule(write, units, wrap):
    built = [unit(" ".join(targets), sorted(kernels), codec=codec) for targets, kernels, codec in units]
    binary = read_binary(write(wrap(host(*built))))
    assert [[(image.target, image.kernels) for image in found.images] for found in binary.units] == [
        [(target, kernels) for target in targets] for targets, kernels, _ in units
    ]
    for gpu in map(Arch, (75, 86, 89, 90, 100, 103, 121)):
        for thorough in (True, False):
            row = Audit(binary, thorough=thorough).coverage(gpu)
            assert (row.status, {gap.kernel for gap in row.missing}) == expected_coverage(units, gpu)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (unit("sm_90", codec="zstd", claimed_size=errors.MAX_IMAGE_BYTES + 1), "bytes in one image"),
        (unit("sm_90 " * 33, codec="zstd", claimed_size=errors.MAX_IMAGE_BYTES), "bytes of device code"),
        (container() * (errors.MAX_HEADERS + 1), "fatbin headers"),
        (host(data=(fatbin.MAGIC + b"\xff" * 8) * (errors.MAX_FALSE_STARTS + 1)), "false starts"),
    ],
    ids=["image", "file", "headers", "false starts"],
)
def test_limits_are_enforced_before_anything_is_decompressed(write, data, text):
    with pytest.raises(UnreadableBinary, match=f"too large.*{text}.*the limit is"):
        read_binary(write(data))


def test_a_wheel_is_measured_before_it_is_unpacked(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    assert "2,000 bytes, unpacked" in summarise(write(wheel({"a": bytes(2000)})))


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (host(unit("sm_90") + b"junk" * 8), "malformed: no fatbin header"),
        (host(unit("sm_90")[:-8]), "truncated: a fatbin"),
        (unit("sm_90", payload=host()), "where a cubin should be"),
        (unit("compute_90", payload=b"words"), "malformed: PTX"),
        (wheel({"p/_C.so": LIBRARY[:-9]}), "(p/_C.so): truncated"),
        (b"#!/bin/sh\n", "a script"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x1f\x8b\x08", "unpack it first"),
        (b"just words", "not an executable"),
    ],
    ids=range(9),
)
def test_the_cause_is_named(write, inspect, data, text):
    code, output = inspect(write(data), "--runs-on", "sm90")
    assert code == 2 and text in output


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in summarise(tmp_path / "pipe")
    assert summarise(tmp_path) == "no device code"


@pytest.mark.parametrize("path", ["", None, 3, "a\0b"])
def test_summarise_never_raises(path):
    assert summarise(path).startswith("unreadable (")
