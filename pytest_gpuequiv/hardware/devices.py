"""Finds the GPUs that this process may use, through NVML, without starting CUDA."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from ..model.devices import Device, Platform
from .archs import CPU, arch_order
from .driver import DriverError
from .platforms import CUDA, PLATFORMS, detect_platform, is_present, platform_named, visible_ids

_SEVERAL_INSTANCES_DRIVER = 570  # older drivers show a process one MIG instance
_MPS_SERVER = "nvidia-cuda-mps-server"


HOST = Device(CPU, "host CPU")


@dataclass(frozen=True)
class Machine:
    """The visible GPUs. With none, `absence` starts "no driver", "no device" or "hidden by the environment"."""

    devices: tuple[Device, ...]
    absence: str = ""
    faults: tuple[
        str, ...
    ] = ()  # why each card that is installed, and not hidden by a cgroup, cannot be used

    def describe(self) -> str:
        text = "visible: " + ", ".join(f"{device.name} ({device.arch})" for device in self.devices)
        if not self.devices:
            text = f"no GPU is visible ({self.absence})"
        return "; ".join([text, *self.faults])

    def same_model(self, device: Device) -> list[Device]:
        """The device, then the other cards of its model."""
        model = device.arch, device.name
        return [
            device,
            *(card for card in self.devices if (card.arch, card.name) == model and card != device),
        ]

    def usable_with(self, device: Device) -> list[Device]:
        """The device, then the cards of its model that one process can use along with it."""
        if not device.gpu_instance:
            return self.same_model(device)
        if int(device.driver.partition(".")[0]) < _SEVERAL_INSTANCES_DRIVER:
            return [device]
        one_each: dict[str, Device] = {}
        for card in self.same_model(device):
            one_each.setdefault(card.gpu_instance, card)
        return list(one_each.values())


def discover(declared: Sequence[Device] = (), platforms: tuple[Platform, ...] = PLATFORMS) -> Machine:
    """NVIDIA's GPUs, then those `declared` in the config file, inside the inherited visibility variables."""
    platform, cuda = detect_platform(platforms), platform_named(CUDA.name, platforms)
    found = Machine((), f"no device: {platform.name} was detected; declare its devices in the config file")
    if platform == cuda or is_present(cuda):
        found = _discover_cuda(cuda)
    others = tuple(filter(_is_visible, declared))
    if found.devices or others:
        return Machine(found.devices + others, faults=found.faults)
    if declared:
        left = dict.fromkeys(_what_is_left(device.platform) for device in declared if device.platform)
        return Machine((), f"hidden by the environment: no declared device is visible; {'; '.join(left)}")
    return found


def _is_visible(device: Device) -> bool:
    if device.platform is None:
        return True
    ids = visible_ids(device.platform)
    return ids is None or device.id in ids


def _what_is_left(platform: Platform) -> str:
    names = dict.fromkeys((*platform.visibility, *platform.unset))
    settings = " ".join(f"{name}={os.environ[name]!r}" for name in names if name in os.environ)
    ids = visible_ids(platform)
    if ids:
        return f"{settings} leaves the id {', '.join(ids)}, which you may declare"
    return f"{settings} leaves none"


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _discover_cuda(platform: Platform) -> Machine:
    import pynvml

    try:
        with _nvml() as nvml:
            installed, faults = _installed(nvml)
    except pynvml.NVMLError as error:
        return Machine((), f"no driver: NVML says {str(error)!r}")
    if not installed:
        return Machine((), "no device: the NVIDIA driver is loaded, but lists no usable GPU", faults)
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    hider = f"CUDA_VISIBLE_DEVICES={setting!r}"
    if _mps_is_running():
        hider = f"MPS with {hider}"
    try:
        visible = _visible(installed, setting, all_listed=not faults)
    except DriverError as error:
        return Machine((), f"hidden by the environment: with {hider}, {error}", faults)
    if not visible:
        return Machine((), f"hidden by the environment: {hider} hides all {len(installed)}", faults)
    devices = tuple(replace(gpu, index=index, platform=platform) for index, gpu in enumerate(visible))
    return Machine(devices, faults=faults)


def _installed(nvml: Any) -> tuple[list[Device], tuple[str, ...]]:
    """Every usable GPU in PCI order, and what is wrong with the others."""
    driver, version = nvml.nvmlSystemGetDriverVersion(), nvml.nvmlSystemGetCudaDriverVersion()
    cuda = f"{version // 1000}.{version % 1000 // 10}"  # 12080 is 12.8
    devices, faults = [], []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            devices += [replace(device, driver=driver, cuda=cuda) for device in _on_card(nvml, index)]
        except nvml.NVMLError_NoPermission:  # outside this job's cgroup, so CUDA does not count it either
            continue
        except nvml.NVMLError as error:
            faults.append(f"nvidia-smi's GPU {index} does not answer: NVML says {str(error)!r}")
        except _Unusable as error:
            faults.append(f"nvidia-smi's GPU {index} {error}")
    return devices, tuple(faults)


class _Unusable(Exception):
    """A card answers, but is set up so that nothing can run on it."""


def _on_card(nvml: Any, index: int) -> list[Device]:
    """The card, or if it is partitioned, its MIG instances."""
    card = nvml.nvmlDeviceGetHandleByIndex(index)
    arch = "sm{}{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(card))
    mode, partitioned = nvml.NVML_COMPUTEMODE_DEFAULT, False
    with suppress(nvml.NVMLError):
        mode = nvml.nvmlDeviceGetComputeMode(card)
    with suppress(nvml.NVMLError):
        partitioned = bool(nvml.nvmlDeviceGetMigMode(card)[0])
    if mode == nvml.NVML_COMPUTEMODE_PROHIBITED:
        raise _Unusable("is in the compute mode 'prohibited'")
    # Under MPS, its server is the one process, and any number of clients share it.
    exclusive = mode == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS and not _mps_is_running()
    if not partitioned:
        device = replace(_describe(nvml, card, arch), exclusive=exclusive)
        # A Jetson's bare UUID would be read as a number. And some programs, as vLLM, can read only an index,
        # which is safe where there is one GPU.
        if not device.id.startswith("GPU-") or nvml.nvmlDeviceGetCount() == 1:
            return [replace(device, ordinal=str(index))]
        return [device]
    devices = []
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(nvml.NVMLError):  # an empty slot, or another job's instance
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot)
            partition = f"{index}/{nvml.nvmlDeviceGetGpuInstanceId(handle)}"
            devices.append(
                replace(_describe(nvml, handle, arch), exclusive=exclusive, gpu_instance=partition)
            )
    if not devices:
        raise _Unusable("is in MIG mode, with no instance that this process may use")
    return devices


def _describe(nvml: Any, handle: Any, arch: str) -> Device:
    name, memory = f"unnamed {arch} GPU", 0
    with suppress(UnicodeDecodeError):  # some drivers give garbage under WSL
        name = nvml.nvmlDeviceGetName(handle)
    with suppress(nvml.NVMLError):  # GPUs that share the host's memory do not say
        memory = nvml.nvmlDeviceGetMemoryInfo(handle).total
    return Device(arch, name, nvml.nvmlDeviceGetUUID(handle), memory=memory, platform=CUDA)


def _mps_is_running() -> bool:
    """Whether CUDA will find the daemon of the Multi-Process Service."""
    return os.path.exists(
        os.path.join(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    )


def _visible(installed: list[Device], setting: str | None, *, all_listed: bool) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES as the driver does: parsing stops at the first invalid entry."""
    entries = [entry.strip() for entry in (setting or "").split(",")]
    if setting != "" and _only_cuda_knows(installed, entries, all_listed):
        from .query import ask_cuda

        by_uuid = {device.uuid: device for device in installed}
        return [by_uuid[uuid] for uuid in ask_cuda() if uuid in by_uuid]
    if setting is None:
        return installed
    visible: list[Device] = []
    for entry in entries:
        if entry.isdecimal():
            matches = installed[int(entry) : int(entry) + 1]
        else:
            matches = [gpu for gpu in installed if len(entry) > len("GPU-") and gpu.id.startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] in visible:
            return []  # CUDA refuses a list that names a device twice
        visible += matches
    return visible


def _only_cuda_knows(installed: list[Device], entries: list[str], all_listed: bool) -> bool:
    """Whether NVML's list is not enough to tell which devices these entries of CUDA_VISIBLE_DEVICES mean."""
    if _mps_is_running():  # its clients see only the cards that it serves, numbered anew
        return True
    whole_cards = all(device.id.startswith("GPU-") for device in installed)
    if any("/" in entry or (entry.startswith("GPU-") and not whole_cards) for entry in entries):
        return True  # an old spelling of a MIG instance, a partitioned card, or a Jetson
    one_model = len({(device.arch, device.name) for device in installed}) == 1
    pci_order = one_model or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"  # or else fastest first
    return any(map(str.isdecimal, entries)) and not (pci_order and whole_cards and all_listed)


def one_per_model(devices: Sequence[Device]) -> list[Device]:
    """The first card of each model, in arch order."""
    first = {(device.arch, device.name): device for device in reversed(devices)}
    return sorted(first.values(), key=lambda device: (arch_order(device.arch), device.index))


def compute_processes(device: Device) -> list[int] | None:
    """The ids of the processes computing on a GPU (in a container, maybe the host's ids); None if unknown."""
    if not device.is_cuda:
        return None
    import pynvml

    try:
        with _nvml() as nvml:
            handle = nvml.nvmlDeviceGetHandleByUUID(device.id)
            pids = [process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
            servers = [pid for pid in pids if _is_mps_server(nvml, pid)]
            if servers:  # it outlasts its clients, and they are the ones that compute
                pids += [process.pid for process in nvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)]
            return [pid for pid in dict.fromkeys(pids) if pid not in servers]
    except pynvml.NVMLError:
        return None


def _is_mps_server(nvml: Any, pid: int) -> bool:
    with suppress(nvml.NVMLError, UnicodeDecodeError):
        return _MPS_SERVER in nvml.nvmlSystemGetProcessName(pid)
    return False
