"""What `gpuequiv doctor` finds out, as plain data."""

import os
from dataclasses import replace
from importlib.metadata import distributions
from typing import Any

from ..config.file import Preflight
from ..config.settings import CallOptions
from ..execution.environment import fill, placeholders
from ..execution.executor import Policy
from ..execution.function.job import FunctionJob
from ..execution.modes import JIT_VARIABLES
from ..hardware import nvrtc, selftest
from ..hardware.archs import arch_order, cuda_arch
from ..hardware.devices import compute_processes
from ..hardware.driver import DriverError
from ..hardware.libraries import find_library, why_absent
from ..hardware.platforms import detect_platform
from ..hardware.query import CudaDevice, ask_cuda
from ..model.devices import Device
from ..model.evidence import Evidence
from ..model.results import Run, TargetRuns
from ..model.states import RunStatus
from ..model.targets import Target
from ..session.core import Session
from . import preflight

_WATCHED_VARIABLES = (
    *JIT_VARIABLES,
    "CUDA_CACHE_PATH",
    "CUDA_CACHE_DISABLE",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
)


def examine(session: Session, wanted: Preflight) -> dict[str, Any]:
    machine, problems = session.plan.machine, []
    cuda: dict[str, CudaDevice] = {}
    has_cuda = any(device.is_cuda for device in machine.devices)
    try:
        cuda = ask_cuda() if has_cuda else {}
    except DriverError as error:
        problems.append(f"NVML lists GPUs, but CUDA does not start: {error}")
    gpus = [_gpu(device, machine.devices, cuda) for device in machine.devices]  # before our own workers start
    if not session.plan.devices and not session.plan.missing:
        problems.append(f"{machine.describe()}.")
    problems += [f"{arch} is required; {machine.describe()}." for arch in session.plan.missing]
    problems += preflight.machine_problems(session, wanted)
    results = {"a small kernel": _try_kernel(session)} if cuda else {}
    watched = [device for device in session.plan.devices if device.is_cuda]
    results |= preflight.try_code(session, wanted)
    problems += preflight.code_problems(results)
    gap = "no kernel was launched to find out" if has_cuda else ""
    if cuda and watched:
        gap, fatal = _watch_a_launch(session, watched)
        if fatal and not problems and session.settings.evidence != "off":
            problems.append(f"every run would be rejected, unless evidence is off: {gap}.")
    platform = detect_platform(session.config.platforms)
    return {
        "ok": not problems,
        "problems": problems,
        "platform": platform.name,
        "absence": machine.absence,
        "faults": list(machine.faults),
        "gpus": gpus,
        "toolkit": preflight.toolkit_version(session.config),
        "runtimes": _runtime_wheels(),
        "evidence_gap": gap,
        "libraries": _libraries(watched[0]) if watched else {},
        "environment": {name: os.environ[name] for name in _WATCHED_VARIABLES if name in os.environ},
        "launches": [_launch(title, result) for title, targets in results.items() for result in targets],
        "build_settings": _build_settings(machine.devices),
    }


def _gpu(device: Device, devices: tuple[Device, ...], cuda: dict[str, CudaDevice]) -> dict[str, Any]:
    arch, known = cuda_arch(device.arch), cuda.get(device.uuid)
    return {
        "index": device.index,
        "name": device.name,
        "arch": device.arch,
        "id": device.id,
        "capability": arch and arch.capability,
        "memory": device.memory or None,
        "sm_count": known and known.sm_count,
        "exclusive": device.exclusive,
        "driver": device.driver,
        "driver_cuda": device.cuda,
        "peers": known and [other.index for other in devices if other.uuid in known.peers],
        "processes": compute_processes(device),
    }


def _launch(title: str, result: TargetRuns) -> dict[str, Any]:
    run = result.last
    evidence = run.evidence.summary if run.evidence else ""
    return {
        "what": title,
        "target": result.target.label,
        "status": run.status,
        "reason": run.reason,
        "evidence": evidence,
    }


def _try_kernel(session: Session) -> list[TargetRuns]:
    """PTX where the mode allows JIT; where it does not, a cubin that the driver made in another process."""

    def attempt(target: Target, job: FunctionJob) -> Run:
        policy = Policy(timeout=session.settings.timeout, evidence="off", modes_named=True)
        return session.executor.run(job, [target], policy)[0][1][-1]

    results = []
    for target in session.targets(CallOptions()):
        if target.device.is_cuda:
            run = Run(RunStatus.OK, selftest.PTX)
            if target.jit is False:
                run = attempt(replace(target, mode="default", env={}), FunctionJob(selftest.compile_cubin))
            if run.status == RunStatus.OK:
                run = attempt(target, FunctionJob(selftest.launch, (run.output,)))
            results.append(TargetRuns(target.id, (run,)))
    return results


def _watch_a_launch(session: Session, devices: list[Device]) -> tuple[str, bool]:
    """Why a launch was not counted on one of the devices, if it was not; and whether that fails every run."""
    policy = Policy(timeout=session.settings.timeout, evidence="check", modes_named=True)
    targets = [Target((device,), "default") for device in devices]
    for target, (run, *_) in session.executor.run(
        FunctionJob(selftest.launch, (selftest.PTX,)), targets, policy
    ):
        evidence = run.evidence or Evidence()
        if evidence.gap:
            return evidence.gap, False
        if not evidence.launches:
            return f"the launch of a test kernel on {target.device.name} was not seen", True
    return "", False


def _libraries(device: Device) -> dict[str, str]:
    """The CUPTI and the NVRTC that would be used, or why there is none."""
    cupti = find_library("cupti", device.cuda_major)
    found = {"CUPTI": str(cupti or why_absent("cupti", device.cuda_major))}
    try:
        found["NVRTC"] = str(nvrtc.library_for(int(device.arch.removeprefix("sm")), device.cuda_major))
    except nvrtc.CompileError as error:
        found["NVRTC"] = f"{error}. Until then, arrays on the GPU are compared through the host"
    return found


def _runtime_wheels() -> dict[str, str]:
    """The CUDA runtimes that this Python's frameworks would load."""
    return {
        item.name: item.version
        for item in distributions()
        if (item.name or "").startswith("nvidia-cuda-runtime")
    }


def _build_settings(devices: tuple[Device, ...]) -> dict[str, str]:
    """A cubin and PTX for each arch that is here. With no GPU there are none: an arch is never guessed."""
    by_arch = {device.arch: device for device in sorted(devices, key=lambda device: arch_order(device.arch))}
    values = {device: placeholders(Target((device,), "default")) for device in by_arch.values()}
    cuda = [found for device, found in values.items() if device.is_cuda]
    settings = {
        f"{device.platform.name} flags for {device.arch}": found["gencode"] or "not configured"
        for device, found in values.items()
        if device.platform and not device.is_cuda
    }
    if cuda:
        both = "-gencode=arch=compute_${sm},code=sm_${sm} -gencode=arch=compute_${sm},code=compute_${sm}"
        settings["nvcc"] = " ".join(fill(both, found) for found in cuda)
        settings["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{found['capability']}+PTX" for found in cuda)
        settings["CMAKE_CUDA_ARCHITECTURES"] = ";".join(found["sm"] for found in cuda)
    return settings
