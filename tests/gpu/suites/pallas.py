"""XLA builds and launches Pallas kernels among its own. A question about the card must not make them look tried."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas
from jax.experimental.pallas import triton


def twice(source, target):
    target[...] = 2 * source[...]


X = jax.ShapeDtypeStruct((128,), jnp.float32)
KERNEL = jax.jit(pallas.pallas_call(twice, out_shape=X, compiler_params=triton.CompilerParams()))


@pytest.mark.parametrize("case", ["first", "compiled already", "plain"])
def test_kernel(case):
    assert jax.devices()[0].device_kind
    x = jnp.ones(X.shape)
    assert ((x + x if case == "plain" else KERNEL(x)) == 2).all()
