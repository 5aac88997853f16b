"""Each kind of input, healthy."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from pytest_gpuequiv import EquivalenceError, assert_covers
from pytest_gpuequiv.hardware.archs import Arch
from pytest_gpuequiv.hardware.binaries import UnreadableBinary, files, read_binary, summarise
from pytest_gpuequiv.hardware.binaries.names import plain_name
from tests.binaries.builders import archive, cubin, host, ptx, unit

LIBRARY = host(unit("sm_90 compute_90"))
BOTH = "cubins for sm_90; PTX for compute_90"


def kernels(path):
    return {name for unit in read_binary(path).units for image in unit.code for name in image.kernels}


@pytest.mark.parametrize(
    ("data", "summary"),
    [
        (LIBRARY, BOTH),
        (unit("sm_90") + bytes(8) + unit("compute_90"), BOTH),
        (archive({"host.o": host(), "notes": b"odd", "a_very_long_member_name.o": LIBRARY}), BOTH),
        (cubin(90, ["k"], specific=True), "cubins for sm_90a; no PTX"),
        (ptx("100f", ["k"]), "no cubins; PTX for compute_100f"),
        (host(), "no device code"),
        (archive({}), "no device code"),
        (cubin(75), "no kernels (only empty cubins for sm_75)"),
    ],
    ids=range(8),
)
def test_a_file_is_known_by_its_bytes_not_its_name(write, data, summary):
    assert summarise(write(data, "file")) == summary


def test_the_archs_of_a_binary(write):
    binary = read_binary(write(host(unit("sm_75", ()), unit("sm_100f sm_90a compute_80"))))
    assert binary.cubin_archs == [Arch(90, "a"), Arch(100, "f")]
    assert (binary.ptx_archs, binary.stub_archs) == ([Arch(80)], [Arch(75)])


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_compressed_images(write, codec):
    assert summarise(write(unit("sm_90 compute_90", codec=codec))) == BOTH
    for size in (100, 5000, 1 << 30):
        assert "does not decompress" in summarise(write(unit("sm_90", codec=codec, claimed_size=size)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_ptx_however_it_was_saved(write, encoding, newline):
    text = "// café " + "long " * 1000 + "\n" + ptx(90, ["k"]).decode()
    assert kernels(write(text.replace("\n", newline).encode(encoding), "k.ptx")) == {"k"}


def test_ptx_comments_and_declarations_are_not_kernels(write):
    extra = b'// .entry a() {\n/* .entry b()\n{ */\n.extern .entry c(.param .u64 p);\n.file 1 "/x/{/*.cu"\n'
    assert kernels(write(ptx(90, ["k"]) + extra + ptx(90, ["last"]).split(b"64\n", 1)[1])) == {"k", "last"}


def test_a_gap_in_a_static_library_names_its_member(write):
    path = write(archive({"a.o": LIBRARY, "forgotten_source.o": host(unit("sm_80", ["old"]))}), "lib.a")
    with pytest.raises(EquivalenceError, match=r"old; in forgotten_source\.o"):
        assert_covers(path, native="sm90")
    assert assert_covers(path, native="sm90", ignore="forgotten_*.o").passed


@pytest.mark.skipif(not shutil.which("ar"), reason="needs ar")
def test_a_thin_archive(write, tmp_path):
    member = write(host(unit("sm_90 compute_90"), linked=False), "objects/a.o")
    subprocess.run(["ar", "rcST", "thin.a", "objects/a.o"], cwd=tmp_path, check=True)
    assert summarise(tmp_path / "thin.a") == BOTH
    member.unlink()
    assert "member is not there" in summarise(tmp_path / "thin.a")


def test_a_wheel_alone_and_in_a_folder(tmp_path, listing):
    with zipfile.ZipFile(tmp_path / "p.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("p/__init__.py", "")
        wheel.writestr("p/_C.so", host(unit("sm_80 sm_90"), data=bytes(2 << 20)))
        wheel.writestr("p/_flash.so", host(unit("sm_90a", ["flash"])))
        wheel.writestr("p/liblink.so", "liblink.so.1")
    for path in (tmp_path / "p.whl", tmp_path):
        rows = listing(path)["archs"]
        assert rows["sm90"]["status"] == "native"
        assert [gap["file"] for gap in rows["sm80"]["missing"]] == [f"{tmp_path}/p.whl(p/_flash.so)"]


def test_a_folder_of_cubins_with_one_for_each_arch(write, tmp_path):
    for number in (80, 90):
        write(cubin(number, ["k"]), f"sm{number}/k.cubin")
    write(b"notes", "README")
    (tmp_path / "sm80/loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to(tmp_path / "gone")
    (tmp_path / "alias.cubin").symlink_to(tmp_path / "sm90/k.cubin")
    assert assert_covers(tmp_path, native="sm80,sm90").passed
    assert len(read_binary(tmp_path).units) == 2


def test_only_so_many_files_stay_mapped(write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_maps", type(files._maps)())
    monkeypatch.setattr(files, "_MAP_FROM_BYTES", 1)
    monkeypatch.setattr(files, "_MOST_MAPS", 3)
    for index in range(10):
        write(LIBRARY, f"{index}.so")
    binary = read_binary(tmp_path)
    assert (len(binary.units), len(files._maps)) == (10, 3)


@pytest.fixture
def site(write, tmp_path, monkeypatch):
    write(b"raise SystemExit('imported')", "site/fastops/__init__.py")
    write(b"raise SystemExit('imported')", "site/fastops/cuda/__init__.py")
    write(LIBRARY, "site/fastops/cuda/_C.so")
    write(b"Name: fast-ops-cu12\nVersion: 1\n", "site/fast_ops_cu12-1.dist-info/METADATA")
    write(b"fastops/cuda/_C.so,,\n", "site/fast_ops_cu12-1.dist-info/RECORD")
    monkeypatch.syspath_prepend(tmp_path / "site")


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize(
    "name", ["fastops", "fastops.cuda", "fastops.cuda._C", "fast-ops-cu12", "Fast_Ops.cu12"]
)
def test_an_installed_package_is_found_and_not_imported(inspect, name):
    assert inspect(name)[1].startswith(f"{name} (installed package): {BOTH}")
    assert "fastops" not in sys.modules


@pytest.mark.usefixtures("site")
def test_an_editable_install_leads_to_its_packages(write):
    info = "site/fast_ops_cu12-1.dist-info"
    write(b"fast_ops_cu12-1.dist-info/METADATA,,\n", f"{info}/RECORD")
    write(b'{"dir_info": {"editable": true}}', f"{info}/direct_url.json")
    write(b"fastops\n", f"{info}/top_level.txt")
    assert summarise("fast-ops-cu12") == BOTH


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize(
    "name", ["fastops.nothing", "fastops.cuda._C.deeper", "no-such-package", "build/a.so"]
)
def test_a_name_that_is_nothing(name):
    with pytest.raises(FileNotFoundError, match="no such file"):
        read_binary(name)
    assert summarise(name).startswith("unreadable (")


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
@pytest.mark.parametrize("name", ["lost.so.1", "lost.cubin", "lost.ptx"])
def test_a_lost_file_in_a_folder_is_not_passed_over(write, tmp_path, name, data):
    write(LIBRARY)
    write(data, name)
    with pytest.raises(UnreadableBinary, match=name):
        read_binary(tmp_path)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("axpy", "axpy"),
        ("_Z4axpyPf", "axpy"),
        ("_ZL4axpyPf", "axpy"),
        ("_Z4fill6Config", "fill"),
        ("_ZN2at6native6reduceILi4EEEvv", "at::native::reduce"),
        ("_ZN2at12_GLOBAL__N_14copyEv", "at::copy"),
        ("__nv_static_25__d9e28ce0_4_r_cu_f4346402__Z6hiddenPf", "hidden"),
        ("_ZSt4fill6Config", "std::fill"),
        ("_ZN19_INTERNAL_4_r_cu_f43ops5scaleEPf", "ops::scale"),
        ("_Zzz", "_Zzz"),
    ],
)
def test_plain_names(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.parametrize(("name", "data"), [("b.so", bytes(64)), ("b.a", b""), ("b.o", b"BC\xc0\xde\0")])
def test_a_member_named_as_code_is_never_passed_over(write, name, data):
    folder = write(LIBRARY, "pkg/a.so").parent
    write(data, f"pkg/{name}")
    for path in (folder, write(archive({"a.o": LIBRARY, name: data}), "all.a")):
        with pytest.raises(UnreadableBinary, match=name):
            read_binary(path)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_an_object_whose_code_is_hidden_by_host_lto_is_refused(write):
    source = write(b"__global__ void k() {}\nvoid go() { k<<<1, 1>>>(); }", "k.cu")
    subprocess.run(["nvcc", "-c", "-Xcompiler", "-flto", source], cwd=source.parent, check=True)
    with pytest.raises(UnreadableBinary, match="-flto"):
        read_binary(source.with_suffix(".o"))
