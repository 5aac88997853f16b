"""What only CUDA knows of the devices: their order, SM counts and peer access. Asked in a child process."""

import json
import subprocess
import sys
from ctypes import byref, c_int
from dataclasses import asdict, dataclass

from . import driver

_TIMEOUT = 120


@dataclass(frozen=True)
class CudaDevice:
    uuid: str
    sm_count: int
    peers: list[str]  # the UUIDs of the devices whose memory it can address


def ask_cuda() -> dict[str, CudaDevice]:
    """The devices that CUDA sees under this environment, by UUID and in its order."""
    try:
        child = subprocess.run(
            [sys.executable, "-m", __name__], capture_output=True, text=True, timeout=_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired:
        raise driver.DriverError(f"CUDA did not start within {_TIMEOUT} s") from None
    if child.returncode:
        raise driver.DriverError(child.stderr.strip()[-500:] or "the CUDA driver crashed while starting")
    return {item["uuid"]: CudaDevice(**item) for item in json.loads(child.stdout.splitlines()[-1])}


def _describe_devices() -> list[CudaDevice]:
    def reaches(device: int, peer: int) -> bool:
        answer = c_int()
        driver.call("cuDeviceCanAccessPeer", byref(answer), device, peer)
        return bool(answer.value)

    uuids = dict(enumerate(map(driver.device_uuid, range(driver.device_count()))))
    return [
        CudaDevice(
            uuid,
            driver.attribute(driver.SM_COUNT, device),
            [name for peer, name in uuids.items() if peer != device and reaches(device, peer)],
        )
        for device, uuid in uuids.items()
    ]


if __name__ == "__main__":
    try:
        print(json.dumps([*map(asdict, _describe_devices())]))
    except driver.DriverError as error:
        sys.exit(str(error))
