"""`gpuequiv doctor`: what this machine has, and whether the user's code loads and launches on it."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..config.file import parse_preflight
from ..doctor.checkup import examine
from ..report.text import one_line, table
from .targets import add_target_arguments, open_session

_REQUIREMENTS = ("gpus", "min_driver", "min_toolkit", "import", "call")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    group = parser.add_argument_group(
        "requirements", "Each flag replaces the same setting in the config file's preflight."
    )
    group.add_argument("--gpus", type=int, metavar="N", help="require at least this many GPUs")
    group.add_argument(
        "--min-driver", metavar="CUDA", help="require a driver for this CUDA version, such as 12.8"
    )
    group.add_argument("--min-toolkit", metavar="CUDA", help="require an nvcc of this version or later")
    group.add_argument(
        "--import",
        action="append",
        metavar="MODULE[:NAME]",
        help="require that this imports on each target, and is not None",
    )
    group.add_argument(
        "--call",
        action="append",
        metavar="MODULE:FUNC",
        help="require that this function launches a kernel on each target",
    )
    parser.set_defaults(allow_missing=True)  # an absent arch is a finding here, not bad usage


def run(args: argparse.Namespace) -> int:
    given = parse_preflight(
        {name: vars(args)[name] for name in _REQUIREMENTS if vars(args)[name] is not None}
    )
    with open_session(args) as session:
        wanted = replace(
            session.config.preflight, **{name: value for name, value in vars(given).items() if value}
        )
        found = examine(session, wanted)
    print(
        json.dumps(found, indent=2)
        if args.json
        else "\n\n".join("\n".join(lines) for lines in _sections(found))
    )
    return 0 if found["ok"] else 1


def _sections(found: dict[str, Any]) -> Iterator[list[str]]:
    gpus = found["gpus"]
    yield _gpu_table(gpus) if gpus else [one_line(f"No GPU: {found['absence']}.")]
    if found["faults"]:
        yield [one_line(f"Left out: {fault}.") for fault in found["faults"]]
    yield table([[name, one_line(text)] for name, text in _software(found)])
    if sum(gpu["peers"] is not None for gpu in gpus) > 1:
        yield _peer_matrix([gpu for gpu in gpus if gpu["peers"] is not None])
    if found["launches"]:
        rows = [[item["what"], item["target"], _result(item)] for item in found["launches"]]
        yield table([[*map(one_line, row)] for row in rows], ["tried", "target", "result"])
    if found["build_settings"]:
        yield [
            "To build for these GPUs:",
            *table([[*map(one_line, pair)] for pair in found["build_settings"].items()]),
        ]
    yield [f"FAILED: {one_line(problem)}" for problem in found["problems"]] or ["OK"]


def _result(item: dict[str, Any]) -> str:
    detail = item["evidence"] if item["status"] == "ok" else item["reason"].partition(". ")[0]
    return f"{item['status']}: {detail}" if detail else str(item["status"])


def _gpu_table(gpus: list[dict[str, Any]]) -> list[str]:
    def row(gpu: dict[str, Any]) -> list[str]:
        busy = "unknown" if gpu["processes"] is None else ", ".join(map(str, gpu["processes"])) or "none"
        memory = gpu["memory"] and f"{gpu['memory'] / 2**30:.0f} GiB"
        facts = (gpu["name"], gpu["arch"], gpu["capability"], memory, gpu["sm_count"], busy, gpu["id"])
        return [str(gpu["index"]), *(one_line(str(fact or "-")) for fact in facts)]

    return table(
        [*map(row, gpus)], ["GPU", "name", "arch", "capability", "memory", "SMs", "other processes", "id"]
    )


def _software(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "platform", found["platform"]
    if first := next((gpu for gpu in found["gpus"] if gpu["driver"]), None):
        yield "driver", f"{first['driver']}, for CUDA {first['driver_cuda']} and older"
        evidence = "kernel launches can be counted: one was launched, and seen"
        if found["evidence_gap"]:
            evidence = f"limited: {found['evidence_gap']}"
        yield "evidence", evidence
    yield from found["libraries"].items()
    exclusive = [str(gpu["index"]) for gpu in found["gpus"] if gpu["exclusive"]]
    if exclusive:
        yield "compute mode", f"exclusive-process on GPU {', '.join(exclusive)}: each call gets a new process"
    yield "toolkit", f"nvcc {found['toolkit']}" if found["toolkit"] else "no nvcc"
    for name, version in found["runtimes"].items():
        yield "runtime", f"{version} ({name})"
    for name, value in found["environment"].items():
        yield "inherited", f"{name}={value}" + (" (each mode replaces it)" if "JIT" in name else "")


def _peer_matrix(gpus: list[dict[str, Any]]) -> list[str]:
    rows = [
        [
            str(gpu["index"]),
            *("-" if to is gpu else "yes" if to["index"] in gpu["peers"] else "no" for to in gpus),
        ]
        for gpu in gpus
    ]
    lines = table(rows, ["peer access", *(str(gpu["index"]) for gpu in gpus)])
    if len({gpu["name"] for gpu in gpus}) > 1:
        lines.append(
            "Different models often have no peer access, and copy through the host: gpus=N never mixes them."
        )
    return lines
