"""Writes a script that replays a located launch without this package, and runs it before it is offered."""

import hashlib
import re
import shlex
import shutil
import string
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np

from ..compare.precision import epsilon_of, epsilons_of
from ..execution.modes import mode_of
from ..execution.process.launch import launch as run_program
from ..execution.process.scratch import tail
from ..model.targets import Target
from ..redaction import redact
from ..report.model import Located
from ..report.text import one_line
from ..tracing.buffers import ON_HOST, Buffer
from ..tracing.records import Replay, TracedLaunch
from .commands import exec_arguments, shown_path
from .confirming import Culprit, SavedRun
from .failures import Side
from .flow import Flow
from .reruns import Reruns
from .suspects import arrays_at

_THERE = "the fault is there"
_ALIGNMENT = 256  # an array's address keeps its remainder by this, since kernels are specialised on it
_LONGEST_NAME = 100
_HOST_VARIABLES = ("ATEN_CPU_CAPABILITY",)  # of a mode's, those that a script takes over


class _NoScript(Exception):
    """Says why there is none."""


@dataclass(frozen=True)
class ReproCheck:
    """The array that a script looks at. With no `culprit` it looks for NaN."""

    launch: TracedLaunch
    moment: str
    name: str
    culprit: Culprit | None = None


@dataclass(frozen=True)
class Repro:
    """What a script replays. With no `check` it only waits for the GPU to fault."""

    launches: Sequence[TracedLaunch]
    saved: SavedRun
    flow: Flow | None  # needed only where one of the launches reads what another wrote
    check: ReproCheck | None


def offer(repro: Repro, located: Located, reruns: Reruns, side: Side, root: Path, test_id: str) -> None:
    """Put a script that shows the fault in `located`, and its files under `root`; or say there why there is none."""
    target = reruns.call.target_of(side)
    draft = reruns.folder / "repro" / f"{_file_name(located.kernel)}.py"
    script = root / _file_name(redact(test_id).replace(".py::", "-")) / draft.name
    try:
        variables = mode_of(target).environment(target, reruns.executor.scratch.root)
        environment = {name: str(variables[name]) for name in _HOST_VARIABLES if name in variables}
        writer = _ScriptWriter(repro, draft, host_stands_in=bool(target.card) and not target.device.platform)
        writer.write(f"{test_id} on {target.label}: {located.summary}", environment)
        prefix = _verified(draft, target, reruns)
        shutil.copytree(draft.parent, script.parent, dirs_exist_ok=True)
    except (_NoScript, OSError) as error:
        located.differences.append(f"No script was written: {error}.")
        return
    located.repro = shown_path(script)
    located.repro_command = shlex.join([*prefix, "python", located.repro])


def _file_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")
    if len(name) <= _LONGEST_NAME and name:
        return name
    return f"{name[-_LONGEST_NAME:]}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}".strip(
        "-"
    )


def _verified(script: Path, target: Target, reruns: Reruns) -> list[str]:
    """What must come before `python SCRIPT` for it to show the fault: nothing, or `gpuequiv exec`."""
    executor = reruns.executor
    plain = Target(target.devices, "default", env=target.env)
    through_exec = ["gpuequiv", *exec_arguments(target), "--"]
    log = script.parent.with_name("repro.log")
    for prefix in ([], through_exec):
        ours = [sys.executable, "-m", "pytest_gpuequiv", *prefix[1:]] if prefix else []
        log.write_bytes(b"")
        with executor.gpu_lock(target):
            ended = run_program(
                executor.scratch,
                [*ours, sys.executable, str(script)],
                log=log,
                env=executor.environment(plain, {}),
                cwd=Path.cwd(),
                timeout=reruns.call.policy.timeout,
                progress=lambda line: executor.progress(f"{script.name} is {line}"),
            )
        if ended.returncode == 1 and _THERE in tail(log):
            return prefix
    if ended.returncode == 0:
        raise _NoScript("replayed alone, the launch does not show the fault")
    last_line = "".join(tail(log).strip().splitlines()[-1:])
    raise _NoScript(f"it {ended.problem.removesuffix('.')}: {last_line}")


class _ScriptWriter:
    """Fills in script.txt, and puts the arrays beside it."""

    def __init__(self, repro: Repro, script: Path, *, host_stands_in: bool) -> None:
        self._repro, self._script = repro, script
        self._host_stands_in = host_stands_in  # then the test's CUDA tensors were traced in the host's memory
        self._data = script.with_name(f"{script.stem}-data")
        self._replays: list[Replay] = []
        for launch in repro.launches:
            again = repro.saved.launches.get(launch)
            if not (again and again.ended and again.ended.replay):
                raise _NoScript(
                    f"{launch.site.kernel} cannot be replayed. A script can call PyTorch's own operators, and "
                    "Triton kernels that a module defines at its top level"
                )
            self._replays.append(again.ended.replay)
        if not self._replays:
            raise _NoScript("there is no launch to replay")
        launches = [repro.saved.launches[launch] for launch in repro.launches]
        buffers = [
            item.buffer for launch in launches for item in (*launch.before.values(), *launch.after.values())
        ]
        self._checked = None
        if repro.check:
            if repro.check.launch not in repro.saved.launches:
                raise _NoScript("the launch was not made again")
            arrays = arrays_at(repro.saved.launches[repro.check.launch], repro.check.moment)
            self._checked = arrays[repro.check.name].buffer
            buffers.append(self._checked)
        self._blocks = _blocks_of(buffers)

    def write(self, title: str, environment: dict[str, str]) -> None:
        self._data.mkdir(parents=True)
        lines = ["memory = ["]
        for start, stop, device in self._blocks:
            place = "cpu" if device == ON_HOST and not self._host_stands_in else "cuda"
            lines.append(f"    torch.zeros({stop - start}, dtype=torch.uint8, device={place!r}),")
        lines.append("]")
        for step, (launch, replay) in enumerate(zip(self._repro.launches, self._replays, strict=True), 1):
            lines += ["arrays = {", *self._arrays(launch, step), "}", replay.code]
            environment |= replay.environment
        setup = dict.fromkeys(line for replay in self._replays for line in replay.setup)
        template = resources.files(__package__).joinpath("script.txt").read_text()
        text = string.Template(template).substitute(
            comment=textwrap.indent(textwrap.fill(f"Replays a failure. {one_line(title)}", 108), "# "),
            environment=repr(environment),
            path=repr(list(dict.fromkeys(entry for replay in self._replays for entry in replay.path))),
            body=textwrap.indent("\n".join([*lines, *self._check()]), " " * 4),
            setup=textwrap.indent("\n".join(setup), " " * 8),
            there=_THERE,
        )
        self._script.write_text(text, encoding="utf-8")

    def _arrays(self, launch: TracedLaunch, step: int) -> list[str]:
        saved, lines = self._repro.saved, []
        again = saved.launches[launch]
        for name, argument in (again.after | again.before).items():
            file = ""
            if name in again.before and not self._is_made_here(launch, name):
                file = f"{step}-{_file_name(name)}"
                shutil.copyfile(saved.file(launch, "before", name), self._data / file)
            lines.append(f"    {name!r}: {self._array(argument.buffer, file)},")
        return lines

    def _is_made_here(self, launch: TracedLaunch, name: str) -> bool:
        """Whether an earlier launch of the script writes this input."""
        producers = self._repro.flow.producers.get((launch, name), []) if self._repro.flow else []
        are_here = {producer in self._repro.launches for producer, _ in producers}
        if len(are_here) > 1:
            raise _NoScript(f"launches outside the stretch write part of `{name}`")
        return True in are_here

    def _array(self, buffer: Buffer, file: str = "") -> str:
        start, stop = buffer.span
        index = next(
            index for index, block in enumerate(self._blocks) if block[0] <= start and stop <= block[1]
        )
        origin = self._blocks[index][0]
        arguments = [f"memory[{index}]", start - origin, stop - origin, f"torch.{buffer.dtype}"]
        arguments += [buffer.shape, buffer.strides, *([repr(file)] if file else [])]
        return f"array({', '.join(map(str, arguments))})"

    def _check(self) -> list[str]:
        check = self._repro.check
        if check is None or self._checked is None:
            return ["torch.cuda.synchronize()", "return False"]
        if check.moment == "before":
            self._is_made_here(check.launch, check.name)
        output, culprit = f"output = {self._array(self._checked)}", check.culprit
        if culprit is None:
            return [output, "return has_nan(output)"]
        (self._data / "expected").write_bytes(np.ascontiguousarray(culprit.expected).tobytes())
        masked = not culprit.compared.all()
        if masked:
            (self._data / "compared").write_bytes(culprit.compared.tobytes())
        return [
            output,
            f"return differs(output, torch.{culprit.expected.dtype.name}, {_limits(culprit)}, {masked})",
        ]


def _limits(culprit: Culprit) -> dict[str, float]:
    """The script's measures, each with the limit that the output was judged by. Integers have none."""
    if not culprit.precision:
        return {}
    epsilon, multiples = epsilon_of(culprit.precision), epsilons_of(culprit.precision)
    limits = {"rel L2": multiples.l2 * epsilon, "gain": multiples.gain * epsilon}
    limits["worst element"] = multiples.element * epsilon
    judged = {measure.name: measure for measure in culprit.comparison.measures if measure.allowed}
    # The script's measures are plainer than ours. So as not to fail a mended kernel, it keeps those that failed.
    failed = [name for name in limits if name in judged and not judged[name].passed]
    names = failed[:1] or ["worst element"]
    return {
        name: float(f"{max(limits[name], judged[name].allowed or 0 if name in judged else 0):.3g}")
        for name in names
    }


def _blocks_of(buffers: Sequence[Buffer]) -> list[tuple[int, int, int]]:
    """The start, the end and the device of each stretch of memory that overlapping arrays lie in."""
    blocks: list[tuple[int, int, int]] = []
    for (start, stop), device in sorted((buffer.span, buffer.device) for buffer in buffers):
        if blocks and start < blocks[-1][1]:
            blocks[-1] = blocks[-1][0], max(stop, blocks[-1][1]), device
        else:
            blocks.append((start // _ALIGNMENT * _ALIGNMENT, stop, device))
    return blocks
