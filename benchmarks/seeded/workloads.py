"""Code of many kernels, forward and backward. Each function returns its output and its gradients."""

import functools
from typing import Any

import torch
from mutants import seeded
from torch.nn import functional

from pytest_gpuequiv import current_target


def _leaf(*shape: int, scale: float = 1.0, dtype: Any = torch.bfloat16) -> Any:
    return (torch.randn(*shape) * scale).to("cuda", dtype).requires_grad_()


def liger() -> list[Any]:
    """Two transformer blocks and a loss, on Liger-Kernel's operators."""
    from liger_kernel import ops

    half = functools.partial(_leaf, dtype=torch.float16)
    x = hidden = half(2, 128, 256)
    leaves = [x]
    angles = torch.randn(1, 128, 32).repeat(1, 1, 2).to("cuda", torch.float16)
    for gate in (ops.LigerSiLUMulFunction, ops.LigerGELUMulFunction):
        gains, qkv = half(3, 256), half(256, 768, scale=1 / 16)
        up, down = half(256, 1024, scale=1 / 16), half(512, 256, scale=1 / 23)
        leaves += [gains, qkv, up, down]
        normed = ops.LigerRMSNormFunction.apply(hidden, gains[0], 1e-6)
        q, k, v = (part.reshape(2, 128, 4, 64).transpose(1, 2) for part in (normed @ qkv).chunk(3, -1))
        q, k = ops.LigerRopeFunction.apply(q, k, angles.cos(), angles.sin())
        weights = ops.LigerSoftmaxFunction.apply(q @ k.mT / 8)
        hidden = hidden + (weights @ v).transpose(1, 2).reshape(2, 128, 256)
        normed = ops.LigerLayerNormFunction.apply(hidden, gains[1], gains[2], 1e-6)
        hidden = hidden + gate.apply(*(normed @ up).chunk(2, -1)) @ down
    labels = torch.randint(256, (256,)).cuda()
    loss = ops.LigerCrossEntropyFunction.apply(
        hidden.reshape(256, 256) * 1, labels, None, -100, 0.0, 0.0, "sum"
    )[0]
    loss.backward()
    return [hidden.detach(), *(leaf.grad for leaf in leaves)]


def fla() -> list[Any]:
    """Two kinds of linear attention, one after the other, from flash-linear-attention."""
    from triton.runtime.autotuner import Autotuner

    Autotuner.prune_configs = lambda tuner, kwargs: tuner.configs[:1]  # tuning would take minutes
    Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
    from fla.ops.gla import chunk_gla
    from fla.ops.simple_gla import chunk_simple_gla

    q, k, v, gate = leaves = [_leaf(2, 200, 2, 64, dtype=torch.float16) for _ in range(4)]
    decay = functional.logsigmoid(gate.float()) / 8
    hidden, _ = chunk_simple_gla(q, k / 4, v)
    out, _ = chunk_gla(k, q / 4, hidden, decay)
    out.backward(torch.randn(out.shape).to(out))
    return [out.detach(), *(leaf.grad for leaf in leaves)]


@functools.cache
def _compiled_block() -> Any:
    def block(x: Any, gain: Any, qkv: Any, up: Any, down: Any) -> Any:
        q, k, v = (functional.layer_norm(x, (256,), gain) @ qkv).chunk(3, -1)
        x = x + (q @ k.mT / 16).softmax(-1) @ v
        return x + functional.gelu(functional.rms_norm(x, (256,)) @ up) @ down

    return torch.compile(block)


def compiled() -> list[Any]:
    """A transformer block under torch.compile, applied twice."""
    half = functools.partial(_leaf, dtype=torch.float16)
    x = half(2, 128, 256)
    weights = (
        half(256),
        half(256, 768, scale=1 / 16),
        half(256, 512, scale=1 / 16),
        half(512, 256, scale=1 / 23),
    )
    out = _compiled_block()(_compiled_block()(x, *weights), *weights)
    out.backward(torch.randn(out.shape).to(out))
    return [out.detach(), *(leaf.grad for leaf in (x, *weights))]


def with_fault(workload: str, kernel: str, seed: int) -> list[Any]:
    """Only the stand-in has the fault."""
    with seeded(kernel if current_target().card else "", seed):
        return list(globals()[workload]())


def kernels_of(workload: str) -> list[str]:
    with seeded("", 0) as launched:
        globals()[workload]()
    return sorted(launched)
