"""Each way of asking which card this is."""

import ctypes

import pynvml
import pytest
import torch

from pytest_gpuequiv import current_target


@pytest.fixture
def card():
    torch.ones(1, device="cuda").sum().item()
    return current_target().card or pytest.skip("this is the real GPU")


def test_nvml(card):
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert pynvml.nvmlDeviceGetCudaComputeCapability(gpu) == card.capability
    assert pynvml.nvmlDeviceGetName(gpu) == card.title
    assert pynvml.nvmlDeviceGetMemoryInfo(gpu).total == card.memory


def test_driver(card):
    driver, number, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
    name = ctypes.create_string_buffer(99)
    driver.cuDeviceGetAttribute(ctypes.byref(number), 16, 0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(size), 0)
    driver.cuDeviceGetName(name, 99, 0)
    assert (number.value, size.value, name.value.decode()) == (card.sms, card.memory, card.title)


def test_cuda_core(card):
    gpu = pytest.importorskip("cuda.core").Device(0)
    assert (tuple(gpu.compute_capability), gpu.properties.multiprocessor_count) == (card.capability, card.sms)


def test_pytorchs_guards(card):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_cuda import SM89OrLater, SM100OrLater
    from torch.utils._triton import has_triton_tma_device

    found = bool(SM89OrLater), has_triton_tma_device(), bool(SM100OrLater)
    assert found == (card.number >= 89, card.number >= 90, card.number >= 100)


def test_memory_size(card):
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] == card.memory


def test_jax(card):
    jax = pytest.importorskip("jax")
    (gpu, *_), capability = jax.devices(), "{}.{}".format(*card.capability)
    assert (gpu.device_kind, gpu.compute_capability, gpu.core_count) == (card.title, capability, card.sms)
    assert jax.jit(lambda x: x @ x)(jax.numpy.ones((64, 64)))[0, 0] == 64
