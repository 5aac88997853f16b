"""Pallas kernels that use Triton. XLA builds and launches them among its own."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas
from jax.experimental.pallas import triton


def wide_matmul(a, b, c):
    def add_step(step, total):
        depth = pallas.ds(step * 64, 64)
        return total + jnp.dot(a[:, depth], b[depth, :], preferred_element_type=jnp.float32)

    c[...] = jax.lax.fori_loop(0, 8, add_step, jnp.zeros(c.shape))


@functools.partial(jax.jit, static_argnums=2)
def matmul(a, b, stages):
    options = triton.CompilerParams(num_warps=8, num_stages=stages)
    shape = jax.ShapeDtypeStruct((128, 256), jnp.float32)
    return pallas.pallas_call(wide_matmul, out_shape=shape, compiler_params=options)(a, b)


@pytest.mark.parametrize("twin", ["planted", "healthy", "compiled already"])
def test_shared_memory(twin):
    stages = 4 if twin == "planted" else 2
    assert (matmul(jnp.ones((128, 512), "float16"), jnp.ones((512, 256), "float16"), stages) == 512).all()
