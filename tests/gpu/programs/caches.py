"""Prints what a Triton kernel and a compiled graph make of the GPU, and how many compiles came from a cache."""

import json
import types

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters

gpu = types.ModuleType("gpu")  # Triton's key does not show what a kernel reads from a module
gpu.SMS = tl.constexpr(torch.cuda.get_device_properties(0).multi_processor_count)
cached = []
triton.knobs.compilation.listener = lambda src, cache_hit, **_: cached.extend([src.name] * cache_hit)


@triton.jit
def count(target):
    tl.store(target, gpu.SMS)


found = torch.zeros(1, device="cuda", dtype=torch.int32)
count[(1,)](found)
doubled = torch.compile(lambda x: x * 2)(found)
hits = len(cached) + counters["inductor"]["fxgraph_cache_hit"]
print(json.dumps({"sms": doubled.item() // 2, "hits": hits}))
