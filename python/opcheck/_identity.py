"""Names a PyTorch reference by what it does, so that its golden can be stored.

Nothing is read from the reference's source, closure or files, as no reading of those is complete.
It is run once in float64. The name is a hash of each PyTorch call that it makes, and of the bits
of its results and gradients.
"""

from __future__ import annotations

import hashlib
from contextlib import ExitStack
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from opcheck_worker import torch_backend, torch_modules
from opcheck_worker.torch_releases import autocast_dtype

from ._call import Call
from ._rehearsal import copies


class _Log(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.hash = hashlib.sha256(torch.__version__.encode())
        self._numbers = WeakIdKeyDictionary()
        self._count = 0

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        autocast = [autocast_dtype("cpu"), autocast_dtype("cuda")]
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            spelled = self._spell([list(args), sorted(kwargs.items())])
        self.hash.update(f"{name} {getattr(func, '__name__', '')} {autocast} {spelled}\n".encode())
        result = func(*args, **kwargs)
        self.number(result)
        return result

    def number(self, value: Any) -> None:
        """Give tensors the numbers by which later calls name them."""
        if isinstance(value, torch.Tensor):
            self._count += 1
            self._numbers[value] = self._count
        elif isinstance(value, (tuple, list)):
            for item in value:
                self.number(item)

    def add_values(self, tensor: Any) -> None:
        self.hash.update(f"{tensor.dtype} {tensor.shape}".encode())
        self.hash.update(torch_modules.bits(tensor).cpu().numpy().data)

    def _spell(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            if value not in self._numbers:
                self.add_values(value)
                self.number(value)
            return f"#{self._numbers[value]}"
        if isinstance(value, (tuple, list)):
            return f"[{','.join(map(self._spell, value))}]"
        return repr(value)


def of_reference(call: Call, wrt: list[str], dtype: str) -> str | None:
    """Return None if the reference cannot be followed."""
    try:
        with torch.set_grad_enabled(bool(wrt)), ExitStack() as cleanup:
            return _follow(call, wrt, dtype, cleanup)
    except Exception:  # noqa: BLE001
        # The engine meets the same obstacle, and says what it is.
        return None


def _follow(call: Call, wrt: list[str], dtype: str, cleanup: ExitStack) -> str:
    from opcheck_worker.trace import widening

    tensors = copies(call, wrt, wide=True)
    by_name = {given.name: tensor for given, tensor in zip(call.inputs, tensors)}
    dtypes = {given.name: call.library.dtype_name(given.array) for given in call.inputs}
    trace = widening(by_name, dtype, {key: name for key, name in dtypes.items() if "float" in name})
    # A function may change an input in place, which gives it another place in the graph.
    leaves = [by_name[name].grad_fn.next_functions[0][0].variable for name in wrt]
    log = _Log()
    log.number(tensors)
    with trace.active(), log:
        outputs = call.reference.call(cleanup, tuple(tensors), {})
    results = [*outputs, *tensors]
    roots = [output for output in outputs if output is not None and output.requires_grad]
    if leaves and roots:
        upstream = [_generic(root) for root in roots]
        log.number(upstream)
        backward = torch_backend.backward_for(roots)
        with trace.active(), log:
            results += backward(roots, leaves, upstream)
    for result in results:
        if result is not None:
            log.add_values(result)
    return log.hash.hexdigest()


def _generic(like: Any) -> Any:
    """Make an upstream gradient that has no pattern."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(like.shape, generator=generator, device="cpu").to(like)
