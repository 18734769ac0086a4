"""JAX, whose arrays never change, and whose gradients come from `vjp`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .channel import Message
from .errors import WorkerError, summary
from .framework import Framework, Kernel, Loaded, Stored
from .jax_layers import OPS as LAYERS
from .jax_maths import OPS as MATHS
from .numpy_backend import view
from .settings import Setting

_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_device",
    "jax_disable_jit",
    "jax_debug_nans",
    "jax_debug_infs",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
)
_WIDE = re.compile(r'"dtype": "(float|u?int)64"')


class Jax(Framework):
    gradients = True
    ops = LAYERS | MATHS

    def __init__(self, device: str | None) -> None:
        self.version = str(jax.__version__)
        kind, _, index = (device or "").partition(":")
        try:
            self._device = jax.devices(kind or None)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise WorkerError(f"jax has no device `{device}`: {summary(error)}") from None
        self.device = device or str(self._device.platform)
        jax.config.update("jax_default_device", self._device)
        self._always_wide: bool | None = None
        self._traced: tuple[list[Any], Any] = ([], None)

    def take_over_process(self) -> None:
        if jax.config.jax_default_matmul_precision is None:
            jax.config.update("jax_default_matmul_precision", "highest")

    def notes(self) -> list[str]:
        precision = jax.config.jax_default_matmul_precision
        return [] if self._device.platform == "cpu" else [f"matmul precision {precision}"]

    def settings(self) -> list[Setting]:
        def setting(name: str) -> Setting:
            return Setting(partial(getattr, jax.config, name), partial(jax.config.update, name))

        return [setting(name) for name in _SETTINGS if hasattr(jax.config, name)]

    def begin(self, call: Message, *, own_ops: bool) -> None:
        if call.get("in_place"):
            raise NotImplementedError("a JAX kernel cannot write to its inputs")
        if self._always_wide is None:
            self._always_wide = bool(jax.config.jax_enable_x64)
        # The switch makes float64 the default, which a user's float32 kernel does not expect.
        needed = own_ops or self._always_wide or bool(_WIDE.search(json.dumps(call["op"])))
        jax.config.update("jax_enable_x64", needed)

    def dtype(self, name: str) -> Any:
        if not hasattr(jnp, name) and name != "bool":
            raise NotImplementedError(f"jax has no {name}")
        return jnp.dtype(name)

    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        array = jax.device_put(view(stored, self.dtype(stored.dtype)).copy(), self._device)
        return Loaded(array, array)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype.name)

    def store(self, tensor: Any, destination: memoryview) -> None:
        np.copyto(np.ndarray(tensor.shape, tensor.dtype, destination), np.asarray(tensor))

    def trace(
        self, kernel: partial[Any], forward: Callable[[Kernel], list[Any]], leaves: list[Any]
    ) -> list[Any]:
        if not leaves:
            return list(jax.block_until_ready(forward(kernel)))

        def of_leaves(*tracers: Any) -> list[Any]:
            standing = dict(zip(map(id, leaves), tracers))
            given = (kernel.args, kernel.keywords)
            args, keywords = jax.tree_util.tree_map(lambda v: standing.get(id(v), v), given)
            return forward(partial(kernel.func, *args, **keywords))

        self._traced = jax.vjp(of_leaves, *leaves)
        return list(jax.block_until_ready(self._traced[0]))

    def differentiate(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> list[Any]:
        (outputs, pull), self._traced = self._traced, ([], None)
        if not pairs:
            return [None] * len(leaves)
        waiting = list(pairs)

        def cotangent(output: Any) -> Any:
            given = waiting.pop(0)[1] if waiting and waiting[0][0] is output else None
            if output is None:
                return None
            if not jnp.issubdtype(output.dtype, jnp.floating):
                return np.zeros(output.shape, jax.dtypes.float0)
            return jnp.zeros_like(output) if given is None else given.astype(output.dtype)

        return list(jax.block_until_ready(pull([cotangent(output) for output in outputs])))
