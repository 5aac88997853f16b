"""A mock of NVML, for the GPUs that MOCK_GPUS lists as "arch:name". A name with "MIG" is a partitioned card."""

import os
from types import SimpleNamespace

GPUS = [item.split(":") for item in os.environ["MOCK_GPUS"].split(",") if item]


class NVMLError(Exception):
    pass


NVMLError_NoPermission = NVMLError_GpuIsLost = NVMLError


def nvmlInit():
    if os.environ.get("MOCK_NO_DRIVER"):
        raise NVMLError("Driver Not Loaded")


def nvmlShutdown():
    pass


def nvmlSystemGetCudaDriverVersion():
    return 12040


def nvmlSystemGetDriverVersion():
    return "550.0"


def nvmlDeviceGetCount():
    return len(GPUS)


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    return int(uuid[4:12])


def nvmlDeviceGetCudaComputeCapability(index):
    return divmod(int(GPUS[index][0]), 10)


def nvmlDeviceGetMemoryInfo(index):
    return SimpleNamespace(total=80 << 30)


def nvmlDeviceGetName(index):
    return GPUS[index][1]


def nvmlDeviceGetUUID(index):
    return f"{'MIG' if nvmlDeviceGetMigMode(index)[0] else 'GPU'}-{index:08}-0000-0000-0000-000000000000"


def nvmlDeviceGetMigMode(index):
    return ["MIG" in GPUS[index][1]] * 2


def nvmlDeviceGetMaxMigDeviceCount(index):
    return 2


def nvmlDeviceGetMigDeviceHandleByIndex(index, slot):
    if slot:
        raise NVMLError("Not Found")
    return index


def nvmlDeviceGetComputeRunningProcesses(index):
    """MOCK_BUSY lists the GPUs that somebody else is using."""
    return [SimpleNamespace(pid=4242)] if str(index) in os.environ.get("MOCK_BUSY", "").split(",") else []
