"""JAX's arrays, as a check takes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opcheck_worker.example import Example

from ._library import Library, speaks_dlpack, storable

#: A worker sets these.
_SETTINGS = ("jax_enable_x64", "jax_default_device")


class Jax(Library):
    framework = "jax"
    has_gradients = True

    def __init__(self, device: str | None) -> None:
        self.device = device

    @classmethod
    def of(cls, array: Any) -> Jax:
        device = min(array.devices(), key=lambda device: device.id)
        index = jax.devices(device.platform).index(device)
        return cls(f"{device.platform}:{index}" if index else device.platform)

    def holds(self, value: object) -> bool:
        is_array = isinstance(value, (jax.Array, np.ndarray))
        return is_array and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)  # type: ignore[attr-defined]

    def example(self, array: Any) -> Example:
        return Example(dtype=self.copy(array).dtype.name, values=storable(array))

    def wants_gradient(self, array: Any) -> bool:
        """JAX marks no array as needing one, so all that can have one do."""
        return isinstance(array, jax.Array) and bool(jnp.issubdtype(array.dtype, jnp.floating))

    def copy(self, array: Any, *, differentiate: bool = False) -> Any:  # noqa: ARG002
        return jnp.array(array)

    def has_changed(self, _copy: Any, _array: Any) -> bool:
        return False

    def adopt(self, value: Any) -> Any:
        if isinstance(value, (jax.Array, np.ndarray, np.generic)):
            return jnp.asarray(value)
        return jnp.from_dlpack(value) if speaks_dlpack(value) else None

    def number(self, value: float, dtype: str) -> Any:
        return jnp.array(value, jax.dtypes.canonicalize_dtype(dtype))

    def takes_upstream(self, result: Any) -> bool:
        return self.wants_gradient(result)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        found = {name: getattr(jax.config, name) for name in _SETTINGS}
        try:
            with super().preserved():
                yield
        finally:
            for name, value in found.items():
                jax.config.update(name, value)
