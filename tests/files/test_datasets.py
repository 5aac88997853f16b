"""HDF5, NetCDF and VTK, written by their own libraries."""

import locale
import sys
import tracemalloc

import numpy as np
import pytest

from pytest_gpuequiv import LooseToleranceWarning, assert_files_close
from pytest_gpuequiv.compare.files import trees
from pytest_gpuequiv.formats import errors
from tests.files.helpers import failure, verdict, write

h5py = pytest.importorskip("h5py")

FIELD = np.random.default_rng(2).uniform(1, 2, (6, 50, 400)).astype("f")
NOISY = np.nextafter(FIELD, 9)
WRONG = NOISY.copy()
WRONG[4, 17, 3] *= 1.05


def hdf5(path, items, **storage):
    with h5py.File(path, "w", userblock_size=1024) as file:
        for name, value in items.items():
            if "@" in name:
                owner, key = name.split("@")
                file[owner or "/"].attrs[key] = value
            elif storage:
                file.create_dataset(name, data=value, **storage)
            else:
                file[name] = value
    return path


def netcdf(path, values, kind, **attributes):
    with pytest.importorskip("netCDF4").Dataset(path, "w", format=kind) as file:
        for name, length in (("time", None), ("y", 50), ("x", 400)):
            file.createDimension(name, length)
        variable = file.createVariable("density", attributes.pop("stored", "f4"), ("time", "y", "x"))
        variable.setncatts({"units": "kg", **attributes})
        variable[:] = values
    return path


def vtk(path, values, mode):
    pytest.importorskip("vtkmodules")
    from vtkmodules import vtkCommonDataModel, vtkIOLegacy, vtkIOXML
    from vtkmodules.util.numpy_support import numpy_to_vtk

    grid = vtkCommonDataModel.vtkImageData()
    grid.SetDimensions(values.shape[::-1])
    for name, array in (("first", FIELD), ("density", values)):
        data = numpy_to_vtk(array.reshape(-1), deep=True)
        data.SetName(name)
        grid.GetPointData().AddArray(data)
    writer = vtkIOLegacy.vtkDataSetWriter() if mode.startswith("File") else vtkIOXML.vtkXMLImageDataWriter()
    getattr(writer, f"Set{mode}")()
    writer.SetFileName(str(path))
    writer.SetInputData(grid)
    before = locale.setlocale(locale.LC_ALL)
    writer.Write()
    locale.setlocale(locale.LC_ALL, before)  # VTK 9.5's legacy writer leaves it as "C"
    return path


WRITERS = {
    "contiguous": lambda path, values: hdf5(path, {"fields/density": values}),
    "big-endian": lambda path, values: hdf5(path, {"fields/density": values.astype(">f4")}),
    "compressed": lambda path, values: hdf5(
        path, {"density": values}, chunks=(4, 16, 64), compression="gzip"
    ),
    "netcdf 3": lambda path, values: netcdf(path, values, "NETCDF3_CLASSIC"),
    "netcdf 4": lambda path, values: netcdf(path, values, "NETCDF4"),
    "legacy vtk": lambda path, values: vtk(path, values, "FileTypeToBinary"),
    "inline vtk": lambda path, values: vtk(path, values, "DataModeToBinary"),
    "appended vtk": lambda path, values: vtk(path, values, "DataModeToAppended"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_whatever_its_name(tmp_path, kind):
    old, noisy, wrong = (
        WRITERS[kind](tmp_path / str(n), values) for n, values in enumerate([FIELD, NOISY, WRONG])
    )
    assert (verdict(old, old), verdict(noisy, old)) == ("identical", "close")
    message = failure(wrong, old)
    assert "density" in message and ("[4, 17, 3]" in message or "[86803]" in message)
    assert verdict(wrong, old, rtol=0.06) == verdict(wrong, old, rtol={"*density": 0.06}) == "close"
    assert verdict(noisy, old, bits=True) == verdict(noisy, old, exact="*density") == "differs"
    for content in (old.read_bytes()[:-2000], b""):
        with pytest.raises(errors.UnreadableFile, match="cut"):
            verdict(write(tmp_path / "cut", content), old)


def test_netcdf_versions_compare_with_each_other_and_text_vtk_with_binary(tmp_path):
    assert (
        verdict(WRITERS["netcdf 3"](tmp_path / "a", NOISY), WRITERS["netcdf 4"](tmp_path / "b", FIELD))
        == "close"
    )
    for text, binary in (("FileTypeToASCII", "FileTypeToBinary"), ("DataModeToAscii", "DataModeToBinary")):
        assert verdict(vtk(tmp_path / "a", NOISY, text), vtk(tmp_path / "b", FIELD, binary)) == "close"


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_packed_and_missing_values(tmp_path, kind):
    def packed(name, values):
        return netcdf(tmp_path / name, values, kind, stored="i2", scale_factor=1e-3, add_offset=1.0)

    old = packed("old", FIELD)
    jitter = np.random.default_rng(0).uniform(-4e-4, 4e-4, FIELD.shape)
    assert verdict(packed("a", FIELD + jitter), old) == "close"
    assert verdict(packed("b", WRONG), old) == verdict(packed("c", FIELD + 1e-3), old) == "differs"

    def with_land(name, values):
        return netcdf(
            tmp_path / name, np.where(FIELD > 1.99, -999, values), kind, missing_value=np.float32(-999)
        )

    old = with_land("old", FIELD)
    assert verdict(with_land("a", NOISY), old) == "close"
    assert verdict(with_land("b", FIELD * 1.001), old) == "differs"  # the fill sets no scale


def test_structure_attributes_and_ignoring_by_path(tmp_path):
    common = {"mesh/ids": np.arange(10_000, 10_009), "empty": np.empty(0), "names": ["a", "b"], "x": [1.5]}
    old = hdf5(tmp_path / "old", {**common, "timers/total": 3.5, "x@units": "m", "@date": "May"})
    new = hdf5(tmp_path / "new", {**common, "timers/total": 4.5, "x@units": "m", "@date": "June"})
    assert "ignore='@date'" in failure(new, old) and "timers/total" in failure(new, old, ignore="@date")
    assert verdict(new, old, ignore=["/timers", "*@date"]) == "identical"
    assert verdict(new, old, ignore="timers", ignore_lines="May|June") == "identical"
    with pytest.raises(ValueError, match="did you mean 'timers/total'"):
        verdict(new, old, ignore="timer/total")

    old = hdf5(tmp_path / "old", common)
    assert "only expected has it" in failure(hdf5(tmp_path / "a", {"x": [1.5]}), old)
    assert "'c'" in failure(hdf5(tmp_path / "a", common | {"names": ["a", "c"]}), old)
    assert "numbers" in failure(hdf5(tmp_path / "a", common | {"names": [1, 2]}), old)
    renumbered = hdf5(tmp_path / "a", common | {"mesh/ids": np.arange(10_001, 10_010)})
    assert "mesh/ids" in failure(renumbered, old, rtol=1e-3)
    assert verdict(renumbered, old, atol={"mesh/ids": 1}) == "close"


@pytest.mark.parametrize(
    "items",
    [
        {},
        {"@energy": 1.5},
        {"x": np.empty(0)},
        {"x": np.full(9, np.nan), "x@units": "m"},
        {"step": [1, 2], "density": np.full(9, np.nan)},
    ],
)
def test_a_file_whose_results_hold_no_values_is_no_pass(tmp_path, items):
    assert "nothing was compared" in failure(hdf5(tmp_path / "a", items), hdf5(tmp_path / "b", items))


def made(path, make):
    with h5py.File(path, "w") as file:
        make(file)
    return path


@pytest.mark.parametrize(
    ("make", "beside_results"),
    [
        (lambda file: file.create_dataset("T@wall", data=np.full(9, np.nan)), "differs"),
        (lambda file: file.create_dataset("x", (9,), "f4", fillvalue=-9999.0), "differs"),
        (lambda file: file.create_dataset("x", (9,), "i4", fillvalue=-9999), "differs"),
        (lambda file: file.create_dataset("x", (9,), "f4"), "identical"),
        (lambda file: file.create_dataset("crs", (), "i4", fillvalue=-9999), "identical"),
        (lambda file: file.create_group("fields"), "identical"),
    ],
)
def test_what_was_never_written_is_no_result(tmp_path, make, beside_results):
    path = made(tmp_path / "a", make)
    assert "nothing was compared" in failure(path, path)
    with h5py.File(path, "a") as file:
        file["energy"] = [1.5]
    assert verdict(path, path) == beside_results
    assert verdict(path, hdf5(tmp_path / "b", {"energy": [1.5]})) == "differs"


def test_a_dataset_named_like_an_attribute_is_not_lost(tmp_path):
    def make(value):
        def fill(file):
            file["T@wall"], file["T"] = [value], [2.5]
            file["T"].attrs["wall"] = 1

        return made(tmp_path / str(value), fill)

    assert "T%40wall" in failure(make(1.5), make(1.6))


@pytest.mark.parametrize("fields", [("r", "i"), ("real", "imag"), ("Re", "Im")])
def test_a_record_of_two_parts_is_a_complex_number(tmp_path, fields):
    def psi(name, imaginary):
        values = np.zeros(70_000, [(field, "f8") for field in fields])
        values[fields[0]], values[fields[1]] = 1.5, imaginary
        return hdf5(tmp_path / name, {"psi": values})

    old = psi("old", 1e-16)
    assert (verdict(psi("a", -1e-16), old), verdict(psi("b", 1e-3), old)) == ("close", "differs")


def test_records_are_compared_by_field_or_paired_by_key(tmp_path):
    particles = np.zeros(70_000, [("id", "i8"), ("position", "f4", 3)])
    particles["id"], particles["position"] = np.arange(70_000), np.resize(FIELD, (70_000, 3))
    old = hdf5(tmp_path / "old", {"particles": particles})
    particles["position"] = np.nextafter(particles["position"], 9)
    assert verdict(hdf5(tmp_path / "a", {"particles": particles}), old) == "close"
    backwards = hdf5(tmp_path / "b", {"particles": particles[::-1]})
    assert "particles.id" in failure(backwards, old) and verdict(backwards, old, key="id") == "close"
    particles["position"][5, 1] = 7
    assert "id=5" in failure(hdf5(tmp_path / "c", {"particles": particles[::-1]}), old, key="id")


def test_noise_and_aggregates(tmp_path):
    rng = np.random.default_rng(4)
    runs = [
        hdf5(tmp_path / str(n), {"t": FIELD + rng.normal(0, 1e-3, FIELD.shape), "n": 3}) for n in range(5)
    ]
    wrong = hdf5(tmp_path / "wrong", {"t": FIELD * 1.02, "n": 3})
    for options in (
        {"noise": runs[2:]},
        {"aggregates": {"mean": 1e-3}},
        {"aggregates": {"t": {"mean": 1e-3}}},
    ):
        assert (verdict(*runs[:2], **options), verdict(wrong, runs[1], **options)) == ("close", "differs")


def test_no_link_is_followed_out_of_the_file(tmp_path):
    def linking(folder, values):
        folder.mkdir()
        hdf5(folder / "outside.h5", {"x": values})
        values.tofile(folder / "outside.raw")
        with h5py.File(folder / "main.h5", "w") as file:
            file["own"], file["loop"] = [1.5], file["/"]
            file["external"], file["soft"] = (
                h5py.ExternalLink("outside.h5", "/"),
                h5py.SoftLink("/external/x"),
            )
            file.create_dataset("raw", (4,), "f8", external=[("outside.raw", 0, 32)])
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource("outside.h5", "x", (4,))
            file.create_virtual_dataset("virtual", layout)
        return folder

    new, old = linking(tmp_path / "new", np.ones(4)), linking(tmp_path / "old", np.full(4, 2.0))
    with pytest.warns(LooseToleranceWarning, match="compare that file too"):
        assert str(assert_files_close(new / "main.h5", old / "main.h5")).count("never opened") == 3
    assert "outside.h5: x" in failure(new, old, ignore="main.h5")


def test_datasets_are_read_in_blocks(tmp_path):
    values = np.resize(FIELD, (4000, 4000))
    new, old = hdf5(tmp_path / "new", {"x": np.nextafter(values, 9)}), hdf5(tmp_path / "old", {"x": values})
    tracemalloc.start()
    result, peak = verdict(new, old), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == "close" and peak < values.nbytes * 0.7


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [("contiguous", "h5py", "hdf5"), ("netcdf 3", "netCDF4", "netcdf"), ("legacy vtk", "vtkmodules", "vtk")],
)
def test_a_missing_extra_is_named_unless_the_bytes_are_equal(tmp_path, monkeypatch, kind, module, extra):
    new, old = WRITERS[kind](tmp_path / "new", NOISY), WRITERS[kind](tmp_path / "old", FIELD)
    monkeypatch.setitem(sys.modules, module, None)
    assert verdict(write(tmp_path / "copy", old.read_bytes()), old, rtol=1e-3) == "identical"
    with pytest.raises(ValueError, match=rf"pip install 'pytest-gpuequiv\[{extra}\]'"):
        verdict(new, old)


def variable(path, kind, values, stored="f4", dimensions=("x", "y"), **attributes):
    """A 10 x 10 variable, of which only as many rows are written as `values` has."""
    with pytest.importorskip("netCDF4").Dataset(path, "w", format=kind) as file:
        for name in ("x", "y"):
            file.createDimension(name, 10)
        made = file.createVariable("t", stored, dimensions)
        made.setncatts(attributes)
        if len(values):
            made[: len(values)] = values
    return path


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    ("stored", "attributes"), [("f4", {}), ("f8", {}), ("i4", {}), ("i2", {"scale_factor": 0.1})]
)
def test_the_default_fill_is_not_data(tmp_path, kind, stored, attributes):
    rows = np.arange(1, 41).reshape(4, 10)
    empty, old, moved, doubled = (
        variable(tmp_path / str(n), kind, values, stored, **attributes)
        for n, values in enumerate([[], rows, rows[::-1], 2 * rows])
    )
    for options in ({}, {"bits": True}):
        assert "nothing was compared" in failure(empty, empty, **options)
    assert (verdict(old, old), verdict(empty, old)) == ("identical", "differs")
    mean = {"t": {"mean": 1e-3}}
    assert (verdict(moved, old, aggregates=mean), verdict(doubled, old, aggregates=mean)) == (
        "close",
        "differs",
    )


def test_plain_hdf5_has_no_default_fill(tmp_path):
    path = hdf5(tmp_path / "a", {"x": np.full(9, 65535, "u2")})
    assert verdict(path, path) == "identical"


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_the_order_of_dimensions_counts(tmp_path, kind):
    old = variable(tmp_path / "old", kind, FIELD[0, :10, :10])
    new = variable(tmp_path / "new", kind, FIELD[0, :10, :10], dimensions=("y", "x"))
    assert "actual has 'y, x', and expected 'x, y'" in failure(new, old)
    assert verdict(new, old, ignore="*@DIMENSION_LIST") == "identical"


def test_a_dataset_copied_without_its_dimensions_is_read(tmp_path):
    old = variable(tmp_path / "old", "NETCDF4", FIELD[0, :10, :10])
    with h5py.File(old) as source, h5py.File(tmp_path / "copy", "w") as file:
        source.copy("t", file)
    assert verdict(tmp_path / "copy", tmp_path / "copy") == "identical"


def pointing(path, kind, last):
    """Two files made with different `last` differ only in the last thing that "link" points at."""
    with h5py.File(path, "w") as file:
        file["own"] = [1.5]
        if kind == "link":
            file["link"] = h5py.ExternalLink("o.h5", f"/step{last}")
        elif kind == "storage":
            file.create_dataset("link", (4,), "f8", external=[("o.raw", 0, 16), ("o.raw", 16 * last, 16)])
        else:
            layout, at = h5py.VirtualLayout((4,), "f8"), {kind: last}
            layout[:2] = h5py.VirtualSource("o.h5", "x", (9,))[:2]
            source = h5py.VirtualSource(f"o{at.get('file')}.h5", f"x{at.get('dataset')}", (9,))
            start = at.get("slice", 0)
            layout[2:] = source[start : start + 2]
            file.create_virtual_dataset("link", layout)
    return path


@pytest.mark.parametrize("kind", ["link", "storage", "file", "dataset", "slice"])
def test_links_must_point_at_the_same_data(tmp_path, kind):
    old = pointing(tmp_path / "old", kind, 1)
    assert "link" in failure(pointing(tmp_path / "other", kind, 2), old)
    with pytest.warns(LooseToleranceWarning, match="compare that file too"):
        assert verdict(pointing(tmp_path / "same", kind, 1), old) == "identical"


@pytest.mark.parametrize("size", [9, 70_000])
def test_bits_are_the_stored_bits(tmp_path, size):
    nan, filled = (
        hdf5(tmp_path / str(gap), {"x": np.r_[np.arange(size), gap], "x@_FillValue": -999.0})
        for gap in (np.nan, -999.0)
    )
    assert verdict(nan, filled) == verdict(filled, filled, bits=True) == "identical"
    assert "expected -999" in failure(nan, filled, bits=True)


@pytest.mark.parametrize("name", ["m", "p.m"])
def test_aggregates_of_one_field_of_a_record_excuse_no_other(tmp_path, name):
    records = np.array([(n, n + 1, 7) for n in range(5)], [("id", "i4"), ("m", "f8"), ("v", "f8")])
    old, mean = hdf5(tmp_path / "old", {"p": records}), {name: {"mean": 1e-3}}
    records["m"] = records["m"][::-1].copy()
    assert verdict(hdf5(tmp_path / "moved", {"p": records}), old, aggregates=mean) == "close"
    records["v"] = 0
    wrong = hdf5(tmp_path / "wrong", {"p": records})
    assert verdict(wrong, old, aggregates=mean) == "differs"
    assert verdict(wrong, old, aggregates=mean, ignore=name.replace("m", "v")) == "close"
    assert verdict(wrong, old, aggregates={"m": {"mean": 1e-3}}, key="id") == "differs"


def test_the_command_warns_in_one_plain_line(project, tmp_path):
    path = str(pointing(tmp_path / "a", "link", 1))
    result = project.gpuequiv("compare", path, path)
    assert result.code == 0 and ".py" not in result.out and "warn_loose" not in result.out
    assert result.out.splitlines()[-1].startswith("gpuequiv compare: warning: link was not compared")


@pytest.mark.parametrize("in_record", [False, True])
def test_the_labels_of_an_enum_count(tmp_path, in_record):
    def labelled(*labels):
        kind = h5py.enum_dtype({labels[0]: 0, labels[1]: 1})
        values = np.ones(2, [("status", kind), ("x", "f4")] if in_record else kind)
        return hdf5(tmp_path / labels[0], {"e": values})

    new, old = labelled("OK", "BAD"), labelled("BAD", "OK")
    assert verdict(old, old) == "identical" and "BAD = 1'" in failure(new, old)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("slab", [1 << 24, 40_000])
def test_each_file_may_be_packed_by_its_own_range(tmp_path, monkeypatch, kind, slab):
    monkeypatch.setattr(trees, "_SLAB", slab)

    def packed(name, values, levels=65_000):
        packing = {"scale_factor": np.ptp(values) / levels, "add_offset": (values.max() + values.min()) / 2}
        return netcdf(tmp_path / name, values, kind, stored="i2", **packing)

    field = FIELD - np.float32(1.5)  # so that the offset is what a cancellation left
    old = packed("old", field)
    assert verdict(packed("a", field + (NOISY - FIELD)), old) == "close"
    assert verdict(packed("b", field * 1.001), old) == verdict(packed("c", field, 200), old) == "differs"


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unsigned_values_in_signed_storage(tmp_path, kind):
    def stored(first):
        path = tmp_path / str(first)
        with pytest.importorskip("netCDF4").Dataset(path, "w", format=kind) as file:
            file.createDimension("x", 3)
            variable = file.createVariable("t", "i2", ("x",), fill_value=-2)
            variable.set_auto_maskandscale(False)
            variable.setncatts({"_Unsigned": "true", "scale_factor": 0.01})
            variable[:] = np.array([first, 5, 9], "u2").view("i2")
        return path

    assert "655.35" in failure(stored(0), stored(65535))
    assert verdict(stored(32767), stored(32768)) == verdict(stored(32769), stored(32770)) == "close"
    assert "NaN" in failure(stored(65533), stored(65534))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
def test_netcdf_3_that_lacks_its_last_values_is_refused(tmp_path, kind):
    whole = variable(tmp_path / "whole", kind, FIELD[0, :10, :10], units="°C", range=[1.0, 2.0])
    assert verdict(whole, whole) == "identical"
    with pytest.raises(errors.UnreadableFile, match="cut short"):
        verdict(write(tmp_path / "cut", whole.read_bytes()[:-4]), whole)


def test_an_unstructured_grid_has_its_cells_compared(tmp_path):
    pytest.importorskip("vtkmodules")
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOXML

    def grid(name, cell_type):
        data, points = vtkCommonDataModel.vtkUnstructuredGrid(), vtkCommonCore.vtkPoints()
        for point in np.eye(4, 3):
            points.InsertNextPoint(point)
        data.SetPoints(points)
        data.InsertNextCell(cell_type, 4, range(4))
        writer = vtkIOXML.vtkXMLUnstructuredGridWriter()
        writer.SetFileName(str(tmp_path / name))
        writer.SetInputData(data)
        writer.Write()
        return tmp_path / name

    old = grid("old.vtu", vtkCommonDataModel.VTK_TETRA)
    assert verdict(old, old) == "identical"
    assert "cells/types" in failure(grid("new.vtu", vtkCommonDataModel.VTK_QUAD), old)
