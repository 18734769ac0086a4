"""A kernel with a backward pass of its own.

opcheck run examples/jax -b jax@examples/jax/kernels.py
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp


def _forward(x: Any, axis: int) -> tuple[Any, Any]:
    wide = x.astype(jnp.float32)
    weights = jnp.exp(wide - wide.max(axis, keepdims=True))
    y = weights / weights.sum(axis, keepdims=True)
    return y.astype(x.dtype), y


def _backward(axis: int, y: Any, upstream: Any) -> tuple[Any]:
    return ((y * (upstream - (upstream * y).sum(axis, keepdims=True))).astype(upstream.dtype),)


_softmax = jax.custom_vjp(lambda x, axis: _forward(x, axis)[0], nondiff_argnums=(1,))
_softmax.defvjp(_forward, _backward)


def softmax(input: Any, dim: int) -> Any:
    return jax.jit(partial(_softmax, axis=dim))(input)
