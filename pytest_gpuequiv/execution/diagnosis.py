"""Holds a finished run against its evidence, and explains arch-related CUDA errors."""

import os
import re
from dataclasses import replace

from ..hardware.archs import cuda_arch
from ..hardware.binaries import summarise
from ..instruments.registry import explain
from ..model.events import Cause, LoadError, NoteKind
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import Target
from ..probe.vendors import is_nvidias, is_vendors
from .modes import mode_of

_NOT_LINKED, _NOT_FOUND = 300, 500
NO_IMAGE = (209, 222, 223, _NOT_FOUND)

# Each code's meaning, and how the runtime and the driver word it.
_ERRORS = {
    209: ("no kernel image", "no kernel image is available|NO_BINARY_FOR_GPU|NoKernelImageForDevice"),
    222: (
        "the PTX is too new for the driver",
        "unsupported toolchain|UNSUPPORTED_PTX_VERSION|UnsupportedPtx",
    ),
    223: ("JIT is disabled", "JIT compilation was disabled|JIT_COMPILATION_DISABLED|JitCompilationDisabled"),
    218: ("the PTX did not compile", "PTX JIT compilation failed|CUDA_ERROR_INVALID_PTX|cudaErrorInvalidPtx"),
    221: ("the driver's JIT library is absent", "JIT compiler library not found|JIT_COMPILER_NOT_FOUND"),
    300: ("the device code did not compile or link", "CUDA_ERROR_INVALID_SOURCE|cudaErrorInvalidSource"),
    200: ("invalid kernel image", "device kernel image is invalid|CUDA_ERROR_INVALID_IMAGE"),
    98: ("invalid device function", "invalid device function|cudaErrorInvalidDeviceFunction"),
    500: (
        "symbol not found, as CUDA 12 may say of a missing image",
        "named symbol not found|cudaErrorSymbolNotFound",
    ),
    35: ("the driver is too old", "driver version is insufficient|cudaErrorInsufficientDriver"),
    803: ("driver mismatch", "unsupported display driver|SYSTEM_DRIVER_MISMATCH|SystemDriverMismatch"),
}
_LIBRARY_ERROR = re.compile(r"CU[A-Z]+_(STATUS_)?(INTERNAL_ERROR|EXEC(UTION)?_FAILED|SETUP_FAILED|NVJITLINK)")
_BUSY = re.compile("busy or unavailable|CUDA_ERROR_DEVICE_UNAVAILABLE|cudaErrorDevicesUnavailable")
_DRIVER_REMEDIES = {
    222: "Update the driver, build with a toolkit no newer than it, or ship a cubin for this GPU.",
    221: "Install the whole driver: libnvidia-ptxjitcompiler belongs to it.",
    35: "Update the driver, or build with a toolkit no newer than it.",
    803: "The loaded libcuda does not match the kernel module: look for a stale compat folder, or reboot.",
}


def error_named_in(text: str) -> LoadError | None:
    """The arch-related CUDA error that an exception or a log spells out."""
    return next((LoadError(code) for code, (_, words) in _ERRORS.items() if re.search(words, text)), None)


def settle(run: Run, target: Target, *, optional: bool, strict: bool, needs_gpu: bool = True) -> Run:
    """The run with its true status. `optional` says that nobody named this mode, so it may be unavailable."""
    is_plain_host = target.device.platform is None and run.evidence is None
    if is_plain_host or run.status not in (RunStatus.OK, RunStatus.ERROR) or run.timed_out:
        return run
    explained, is_decided = explain(run, target)
    causes = run.evidence.events_of(Cause) if run.evidence and run.status == RunStatus.ERROR else []
    # A limit that was passed on the way counts, even if the run then met what only this GPU lacks.
    is_past_limit = run.notes_of(NoteKind.LIMIT)
    if causes and (causes[0].status == RunStatus.ERROR or not is_past_limit):
        return replace(explained, status=causes[0].status, reason=causes[0].reason, output=None)
    if is_decided or target.device.platform is None:
        return explained
    run = explained
    evidence = run.evidence
    errors = _load_errors(run, target)
    if errors and evidence and not evidence.load_errors and all(_is_refused_jit(error) for error in errors):
        library = os.path.basename(errors[0].binary)
        reason = f"{library} needs JIT for this call, and this mode forbids it. {_DEFAULT_RUNS}"
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)
    loading_ptx = {note.subject for note in evidence.notes_of(NoteKind.OWN_PTX)} if evidence else set()
    if errors and all(error.call in loading_ptx for error in errors):
        reason = f"it loads PTX as it runs, which needs JIT, and this mode forbids that. {_DEFAULT_RUNS}"
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)
    if errors:
        error = min(errors, key=lambda error: (error.code not in NO_IMAGE, not error.binary))
        lacks_code = error.code in NO_IMAGE or (error.code == _NOT_LINKED and bool(target.jit))
        return _rejected(run, _load_problem(run, error, target), excusable=optional and lacks_code)
    if run.status == RunStatus.ERROR and target.device.exclusive and _BUSY.search(f"{run.reason}\n{run.log}"):
        return replace(run, reason=f"{run.reason} {_EXCLUSIVE}")
    if run.status == RunStatus.ERROR or evidence is None or not needs_gpu:
        return run
    if evidence.activity == "untouched":
        return _rejected(run, f"{_UNTOUCHED} {_EXCLUSIVE}" if target.device.exclusive else _UNTOUCHED)
    unexercised = mode_of(target).lacks(target, evidence)
    if unexercised:
        return _rejected(run, unexercised, excusable=optional)
    if strict and evidence.activity != "launched":
        return _rejected(
            run, f"strict evidence: no kernel is known to have been launched: {evidence.summary}"
        )
    if strict and target.jit and evidence.jit is None:
        return _rejected(
            run, f"strict evidence: no kernel is known to have been JIT-compiled: {evidence.summary}"
        )
    return run


def _is_refused_jit(error: LoadError) -> bool:
    return error.code == 223 and is_nvidias(error.binary)


def needs_default(run: Run) -> bool:
    """Whether a settled run was unavailable because its own PTX, or a library of NVIDIA's, could not do without JIT."""
    return run.status == RunStatus.UNAVAILABLE and run.reason.endswith(_DEFAULT_RUNS)


def _rejected(run: Run, reason: str, *, excusable: bool = False) -> Run:
    return replace(
        run, status=RunStatus.UNAVAILABLE if excusable else RunStatus.ERROR, reason=reason, output=None
    )


_DEFAULT_RUNS = "The mode default runs in its place."
_UNTOUCHED = (
    "it never used its GPU: no kernel was launched and nothing was read back, so the answer came from the CPU. "
    'Look for a silent fallback; if this is meant, pass evidence="off".'
)
_EXCLUSIVE = (
    "This GPU is in exclusive-process mode, so no run can open it while another process has it open. That may be "
    "pytest's own: make inputs on the CPU, or inside the function."
)


def _load_errors(run: Run, target: Target) -> list[LoadError]:
    """Those that were seen; failing that, one that the run's own failure names."""
    if run.evidence and run.evidence.load_errors:
        return list(run.evidence.load_errors)
    if run.status != RunStatus.ERROR:
        return []
    named = error_named_in(f"{run.reason}\n{run.log}")
    if named and named.code == _NOT_FOUND and run.evidence and not run.evidence.gap:
        named = None  # the probe saw no launch fail, so a name was looked up and is wrong
    if named and target.device.is_cuda:
        return [named]
    failed = _LIBRARY_ERROR.search(f"{run.reason}\n{run.log}")
    if run.evidence and failed:
        # Several libraries may have been refused JIT, and only the one that then failed needed it.
        library = f"lib{failed[0].partition('_')[0].lower()}"
        refused = [
            note
            for note in run.evidence.notes_of(NoteKind.TRIED_JIT)
            if library in note.subject or not note.subject
        ]
        return [LoadError(223, note.text, note.subject) for note in refused]
    return []


def _load_problem(run: Run, error: LoadError, target: Target) -> str:
    code = f"CUDA error {error.code}"
    if error.call:
        code += f" from {error.call}"
    details = f"({code}: {_ERRORS[error.code][0]}). {_explain(error, target)}"
    if run.status == RunStatus.OK:
        return f"a kernel failed to load, and the program carried on without it {details}"
    if error_named_in(run.reason):
        return f"a kernel failed to load {details}"
    return f"a kernel failed to load {details} The run then failed: {run.reason}"


def _explain(error: LoadError, target: Target) -> str:
    device, arch = target.device, cuda_arch(target.arch)
    assert arch
    held = ""
    if os.path.isfile(error.binary):
        summary = summarise(error.binary)
        if summary != "no device code":  # then it loaded some other file's
            held = f" {os.path.basename(error.binary)}: {summary}."
    if error.code in _DRIVER_REMEDIES:
        return f"Driver {device.driver} supports CUDA {device.cuda}.{held} {_DRIVER_REMEDIES[error.code]}"
    if error.code == _NOT_LINKED and target.jit:
        return (
            "The driver links relocatable code from PTX in this mode, and some of it has none. Dynamic parallelism "
            "always ends so, since libcudadevrt holds no PTX: leave this mode out."
        )
    sm = arch.number
    needs, code, torch_suffix, cmake_suffix = f"a cubin for sm_{sm}", f"sm_{sm}", "", ""
    if target.jit:
        needs, code, torch_suffix, cmake_suffix = (
            f"PTX for compute_{sm} or older",
            f"compute_{sm}",
            "+PTX",
            "-virtual",
        )
    elif target.jit is None:
        needs += " or PTX"
    if is_vendors(error.binary):
        remedy = (
            "so leave this mode out" if target.jit else f"so install a release of it that supports sm{sm}"
        )
        return f"{target.label} needs {needs}.{held} That library is not yours to build, {remedy}."
    advice = "Build" if error.binary else "If the kernel is your own, build"
    return (
        f"{target.label} needs {needs}.{held} {advice} with -gencode=arch=compute_{sm},code={code}, "
        f'TORCH_CUDA_ARCH_LIST="{arch.capability}{torch_suffix}" or CMAKE_CUDA_ARCHITECTURES={sm}{cmake_suffix}.'
    )
