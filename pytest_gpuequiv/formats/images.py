"""Reads the pixels of PNG files with Pillow, and of TIFF files with tifffile."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array
from .errors import reading, require_extra
from .limits import require_size

# Pillow would drop the low byte of 16-bit colour, so such a file is left to be compared as bytes.
PNG_START = re.compile(rb"\x89PNG\r\n\x1a\n.{16}(?!\x10[\x02\x04\x06])", re.DOTALL)
TIFF_SUFFIXES = (".tif", ".tiff")  # its first bytes alone could be raw numbers


def read_png(path: Path) -> Array:
    """Return rows × columns × channels. An animation has its frames in front, and a palette is looked up."""
    require_extra("PIL", path, "a PNG file", "png")
    from PIL import Image, ImageSequence

    with reading(path, (Exception,), " cannot be read as PNG"), Image.open(path, formats=["PNG"]) as image:
        channels = 4 if image.mode == "P" else len(image.getbands())
        frame_count = getattr(image, "n_frames", 1)
        require_size(image.width * image.height * channels * frame_count, path.stat().st_size)
        frames = [
            np.asarray(frame.convert("RGBA") if frame.mode == "P" else frame)
            for frame in ImageSequence.Iterator(image)
        ]
        return frames[0] if len(frames) == 1 else np.stack(frames)


def read_tiff(path: Path) -> Any:
    """Return the pages as one array, or as a tuple of arrays if they differ in shape. A palette is looked up."""
    for module in ("tifffile", "imagecodecs"):
        require_extra(module, path, "a TIFF file", "tiff")
    import tifffile

    # An OME-TIFF file may name other files, which are never opened.
    with (
        reading(path, (Exception,), " cannot be read as TIFF"),
        tifffile.TiffFile(path, is_ome=False) as file,
    ):
        require_size(sum(series.nbytes for series in file.series), path.stat().st_size)
        # Newer releases of tifffile pad a strip that is cut short, and only log it.
        for page in file.pages:
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > file.filehandle.size:
                raise ValueError("it is cut short")
        stacks = []
        for series in file.series:
            pixels, palette = series.asarray(), series.keyframe.colormap
            stacks.append(pixels if palette is None else palette.T[pixels])
        if not stacks:
            raise ValueError("it holds no image")
        return stacks[0] if len(stacks) == 1 else tuple(stacks)
