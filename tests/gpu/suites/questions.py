"""Each way of asking which card this is. The planted bug is in the path for a card that differs from an H100."""

import ctypes
import subprocess
import sys

import cupy
import pynvml
import pytest
import torch
import triton

from pytest_gpuequiv import current_target
from pytest_gpuequiv.hardware.cards import CARDS

MIB = 1 << 20
H100 = vars(CARDS["h100"])


def number(major, minor):
    return major * 10 + minor


def printed(*command):
    return subprocess.check_output(command, text=True).strip()


def by_torch():
    gpu = torch.cuda.get_device_properties(0)
    arch = number(*torch.cuda.get_device_capability())
    return {"number": arch, "title": gpu.name, "sms": gpu.multi_processor_count}


def by_torchs_guards():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_cuda import SM89OrLater, SM100OrLater
    from torch.utils._triton import has_triton_tma_device

    is_hopper = SM89OrLater and has_triton_tma_device()
    return {"number": 100 if SM100OrLater else 90 if is_hopper else 80, "title": by_torch()["title"]}


def by_memory_size():
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1]
    return {"memory": torch.cuda.mem_get_info()[1]}


def by_triton():
    driver = triton.runtime.driver.active
    sms = driver.utils.get_device_properties(0)["multiprocessor_count"]
    return {"number": driver.get_current_target().arch, "sms": sms}


def by_cupy():
    ask, gpu = cupy.cuda.runtime.getDeviceProperties, cupy.cuda.Device()
    archs = {gpu.compute_capability, cupy.cuda.device.get_compute_capability()}
    sms = (lambda: getattr(gpu, "attributes", {}))()["MultiProcessorCount"]
    return {"number": int(*archs), "sms": sms, "title": (lambda: ask(0))()["name"].decode()}


def by_jax():
    jax = pytest.importorskip("jax")
    gpu = jax.devices()[0]
    assert jax.jit(lambda x: x @ x)(jax.numpy.ones((64, 64)))[0, 0] == 64
    arch = int(gpu.compute_capability.replace(".", ""))
    return {"number": arch, "title": gpu.device_kind, "sms": gpu.core_count}


def by_nvml():
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    arch = number(*pynvml.nvmlDeviceGetCudaComputeCapability(gpu))
    memory = pynvml.nvmlDeviceGetMemoryInfo(gpu).total
    return {"number": arch, "title": pynvml.nvmlDeviceGetName(gpu), "memory": memory}


def by_nvidia_smi():
    query = "--query-gpu=name,compute_cap,memory.total", "--format=csv,noheader,nounits", "--id=0"
    title, capability, memory = printed("nvidia-smi", *query).split(", ")
    assert title in printed("sh", "-c", "nvidia-smi -L")
    return {"number": int(capability.replace(".", "")), "title": title, "memory": int(memory) * MIB}


def by_the_driver():
    driver, sms, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
    name = ctypes.create_string_buffer(99)
    driver.cuDeviceGetAttribute(ctypes.byref(sms), 16, 0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(size), 0)
    driver.cuDeviceGetName(name, 99, 0)
    return {"sms": sms.value, "memory": size.value, "title": name.value.decode()}


def by_the_runtime():
    _, gpu = pytest.importorskip("cuda.bindings.runtime").cudaGetDeviceProperties(0)
    return {"number": number(gpu.major, gpu.minor), "sms": gpu.multiProcessorCount}


def by_cuda_core():
    gpu = pytest.importorskip("cuda.core").Device(0)
    return {"number": number(*gpu.compute_capability), "sms": gpu.properties.multiprocessor_count}


def by_a_child():
    program = "import cupy; print(cupy.cuda.Device().compute_capability)"
    return {"number": int(printed(sys.executable, "-c", program))}


WAYS = {name: way for name, way in list(globals().items()) if name.startswith("by_")}


@pytest.mark.parametrize("is_planted", [False, True], ids=["healthy", "planted"])  # cuda.core asks once
@pytest.mark.parametrize("way", WAYS)
def test_asking(way, is_planted):
    card, total = current_target().card, torch.ones(1, device="cuda").sum().item()
    if card:
        answers = WAYS[way]()
        assert answers == {fact: getattr(card, fact) for fact in answers}
        total += is_planted and not answers.items() <= H100.items()
    assert total == 1, "the other card's path is wrong"
