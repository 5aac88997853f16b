"""Follows the user's Pallas kernels, and compiles those that use Triton for a stand-in's card too.

XLA builds, loads and launches them among its own, so the probe knows them by name alone.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...model.cards import Card
from ...model.kernels import CardKernel, Reach
from ...patching import wraps
from ...probe.inside import HOST_ARCH
from ..card import claim, fails_on_card, posed_card

__tracebackhide__ = True

_PLACE = "Pallas"
_WITH_IR = "__gpu$xla.gpu.triton"  # the custom call that holds a kernel's Triton IR


def install() -> None:
    @wraps(sys.modules["jax._src.interpreters.mlir"], "custom_call")
    def custom_call(original: Callable[..., Any], call_target_name: str, **options: Any) -> Any:
        config = options.get("backend_config")
        if "triton" in call_target_name and isinstance(config, dict) and "name" in config:
            claim(_record(posed_card(), call_target_name, config))
        return original(call_target_name, **options)


def _record(card: Card, call: str, config: dict[str, Any]) -> CardKernel:
    name = config["name"].value
    if card.number == HOST_ARCH:
        return CardKernel(name, _PLACE, Reach.RAN)
    untried = CardKernel(name, _PLACE, Reach.UNTRIED, "XLA builds it for this GPU alone")
    if call != _WITH_IR:
        return untried
    source = config["ir"].value_bytes, config["num_warps"].value, config["num_stages"].value
    try:
        shared = _shared_memory(card.number, *source)
    except Exception:  # XLA compiles it another way, so this says nothing of the card
        return untried
    if shared > card.shared_memory:
        why = f"needs {shared} bytes of shared memory a block, and the limit is {card.shared_memory}"
        record = CardKernel(name, _PLACE, Reach.FAILS, f"it {why}", shared)
        raise fails_on_card(RuntimeError(f"{name} {why}"), f"{name} ({_PLACE}) {why}", record)
    return CardKernel(name, _PLACE, Reach.COMPILED, "XLA runs this GPU's version", shared)


@functools.cache
def _shared_memory(arch: int, module: bytes, warps: int, stages: int) -> int:
    compiler = sys.modules["jax._src.lib.triton"]
    capability = f"{arch // 10}.{arch % 10}"
    built = compiler.compile("cuda", module, capability, num_warps=warps, num_ctas=1, num_stages=stages)
    return int(built.smem_bytes)
