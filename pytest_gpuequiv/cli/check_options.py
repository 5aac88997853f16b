"""The flags that say how files are compared, for `compare` and `run`: the options of `assert_files_close`."""

import argparse
import re
from typing import Any

from ..compare.defaults import validate_file_options, validate_outputs
from .table_options import TABLE_FLAGS, add_table_arguments, given, table_options

_FLAGS = ("ignore_lines", "rel_l2", "precision", "scale", "outliers", "bits", "modulus", "dtype", "shape")


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "comparing files", "Each flag goes to the outputs that can use it."
    ).add_argument
    add(
        "--for",
        action=_ForOutput,
        dest="output_glob",
        metavar="GLOB",
        help="give the flags that follow to these outputs alone",
    )
    add(
        "--ignore-lines",
        action="append",
        metavar="REGEX",
        help="ignore the lines that match, such as timings",
    )
    parser.set_defaults(earlier_options=())

    add = parser.add_argument_group(
        "arrays, and columns of text", "--rtol and --atol apply to these too."
    ).add_argument
    add("--rel-l2", type=float, metavar="X", help="set the limit of rel L2; the other limits follow it")
    add(
        "--precision",
        metavar="TYPE",
        help="name the arithmetic, such as tf32, if it is coarser than the output",
    )
    add("--scale", type=float, metavar="X", help="give the operands' size, for results that cancel")
    add(
        "--outliers",
        type=_count_or_share,
        metavar="N",
        help="let this count or share of elements miss the limit",
    )
    add(
        "--bits",
        action="store_true",
        default=None,
        help="require equal bits in arrays, and equal bytes in other files",
    )
    add(
        "--modulus", type=lambda text: int(text, 0), metavar="P", help="require integers to be equal modulo P"
    )
    add("--dtype", metavar="TYPE", help="read raw binary as an array of this type: float32, '>f8'")
    add(
        "--shape",
        type=_shape,
        metavar="N,N...",
        help="give raw binary this shape, in which one length may be -1",
    )
    add_table_arguments(parser)


def _count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _shape(text: str) -> list[int]:
    return [int(length) for length in re.split("[,x×]", text)]


class _ForOutput(argparse.Action):
    """Sets aside the flags that came before it, so that those after it start afresh."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.earlier_options += ((namespace.output_glob, argparse.Namespace(**vars(namespace))),)
        for name in (*_FLAGS, *TABLE_FLAGS):
            setattr(namespace, name, None)
        namespace.output_glob = values


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    """Only the options that were given, as plain data. Raises ValueError for one that is wrong in itself."""
    general: dict[str, Any] = {}
    outputs: dict[str, dict[str, Any]] = {}
    for glob, flags in (*args.earlier_options, (args.output_glob, args)):
        options = given(flags, *_FLAGS) | table_options(flags)
        if glob is None:
            general = options
        elif glob in outputs or not options:
            raise ValueError(
                f"--for {glob!r}: give it once, and put its flags after it, as in --for '*.csv' --key id"
            )
        else:
            outputs[glob] = options
    validate_file_options(general)
    if outputs:
        general["outputs"] = validate_outputs(outputs)
    return general
