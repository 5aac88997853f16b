"""The program that `vtk.read_vtk` starts. It answers each request with a file's arrays, or with what is wrong."""

import os
import pickle
import re
import resource
from contextlib import suppress
from typing import Any

import numpy as np
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow, vtkVersion

_ATTRIBUTE_KINDS = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")
_OWN_MEMORY = 512 << 20  # bytes that Python and the libraries may take


def read(path: bytes, xml_type: str | None, limit: int) -> dict[str, Any] | str:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError):  # the hard limit is lower still
        resource.setrlimit(resource.RLIMIT_DATA, (2 * limit + _OWN_MEMORY, hard))
    messages = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(messages)
    if xml_type:
        reader = getattr(vtkIOXML, f"vtkXML{xml_type}Reader")()
    else:
        reader = vtkIOLegacy.vtkGenericDataObjectReader()
        for kind in _ATTRIBUTE_KINDS:  # by default it keeps only the first of each
            getattr(reader, f"ReadAll{kind}On")()
    reader.SetFileName(path)
    reader.Update()
    # It reports damage only by a message, and goes on with what it has.
    if messages.GetOutput():
        lines = str(messages.GetOutput()).strip().splitlines()
        return re.sub(r"^vtk\w+ \(0x\w+\): ", "", lines[min(1, len(lines) - 1)])[:300]
    data = reader.GetOutput()
    if data.GetActualMemorySize() * 1024 > limit:
        return f"it expands to more than {limit >> 20:,} MiB, the limit"
    return geometry(data) | arrays(data)


def geometry(data: Any) -> dict[str, Any]:
    items: dict[str, Any] = {"type": data.GetClassName()}
    if hasattr(data, "GetExtent"):
        items["extent"] = np.array(data.GetExtent())
    if data.IsA("vtkImageData"):
        items["origin"], items["spacing"] = np.array(data.GetOrigin()), np.array(data.GetSpacing())
        items["direction"] = np.array(data.GetDirectionMatrix().GetData())
    elif data.IsA("vtkRectilinearGrid"):
        items |= {axis.lower(): values(getattr(data, f"Get{axis}Coordinates")()) for axis in "XYZ"}
    elif data.IsA("vtkPointSet") and data.GetPoints():
        items["points"] = values(data.GetPoints().GetData())

    lists = {}
    if data.IsA("vtkPolyData"):
        lists = {
            kind.lower(): getattr(data, f"Get{kind}")() for kind in ("Verts", "Lines", "Polys", "Strips")
        }
    elif data.IsA("vtkUnstructuredGrid") and data.GetNumberOfCells():
        lists = {"cells": data.GetCells(), "faces": data.GetPolyhedronFaces()}
        renamed = vtkVersion.GetVTKMajorVersion() > 9 or vtkVersion.GetVTKMinorVersion() > 5
        items["cells/types"] = values(data.GetCellTypes() if renamed else data.GetCellTypesArray())
    for name, cells in lists.items():
        if cells and cells.GetNumberOfCells():
            items[f"{name}/offsets"] = values(cells.GetOffsetsArray())
            items[f"{name}/connectivity"] = values(cells.GetConnectivityArray())
    return items


def arrays(data: Any) -> dict[str, Any]:
    groups = {"field_data": data.GetFieldData()}
    if data.IsA("vtkDataSet"):
        groups |= {"point_data": data.GetPointData(), "cell_data": data.GetCellData()}
    items = {}
    for name, group in groups.items():
        for index in range(group.GetNumberOfArrays()):
            array = group.GetAbstractArray(index)
            key = f"{name}/{array.GetName() or index}".replace("@", "%40")  # "@" marks an attribute
            items[key] = values(array)
    return items


def values(array: Any) -> Any:
    if array.IsA("vtkDataArray") and not array.IsA("vtkBitArray"):
        return np.array(vtk_to_numpy(array))
    return np.array([array.GetValue(index) for index in range(array.GetNumberOfValues())])


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # VTK may print
    requests = os.fdopen(0, "rb")
    while requests.peek():
        pickle.dump(read(*pickle.load(requests)), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
