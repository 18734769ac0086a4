"""`opcheck.check` on arrays that are not PyTorch's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opcheck

X = np.random.default_rng(0).standard_normal((5, 30)).astype(np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_numpy():
    x = X.T[::2]
    seen = []

    def kernel(x):
        seen.append(x.strides)
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    opcheck.check(kernel, softmax, (x,))
    assert seen == [x.strides]
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda x: softmax(x * 1.01), softmax, (x,))


@jax.custom_vjp
def wrong_tanh(x):
    return jnp.tanh(x)


wrong_tanh.defvjp(lambda x: (jnp.tanh(x), x), lambda x, g: (g * (1 - jnp.tanh(x)),))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_jax(dtype):
    x = jnp.asarray(X, dtype)
    assert "grad.x" in opcheck.check(jax.jit(jnp.tanh), jnp.tanh, (x,)).tensors
    with pytest.raises(opcheck.Mismatch, match=r"grad\.x"):
        opcheck.check(wrong_tanh, jnp.tanh, (x,))
    assert not jax.config.jax_enable_x64


def test_jax_against_numpy_says_that_it_has_no_gradients():
    with pytest.warns(opcheck.CheckWarning, match="forward-only"):
        opcheck.check(jax.nn.softmax, lambda x: softmax(np.asarray(x)), (jnp.asarray(X),))


class Array:
    """It speaks DLPack, and nothing else."""

    def __init__(self, source):
        self.values = np.from_dlpack(source)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def test_any_array_that_speaks_dlpack():
    def reference(x):
        return Array(softmax(x.values))

    assert opcheck.check(reference, reference, (Array(X),)).status == "pass"
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda x: Array(softmax(x.values * 1.01)), reference, (Array(X),))
