"""PyTorch's tensors, as a check takes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from opcheck_worker import torch_compile, torch_modules
from opcheck_worker.example import Example

from ._library import Library, speaks_dlpack
from ._result import Unchecked


class Torch(Library):
    framework = "torch"
    has_gradients = True

    def __init__(self, device: str) -> None:
        self.device = device

    @classmethod
    def of(cls, tensors: Sequence[Any]) -> Torch:
        """Take the device of the first tensor that is not on the CPU."""
        for tensor in tensors:
            if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
                raise Unchecked("only dense tensors that hold their values can be checked")
        devices = [tensor.device for tensor in tensors if tensor.device.type != "cpu"]
        if not devices:
            return cls("cpu")
        return cls("mps" if devices[0].type == "mps" else str(devices[0]))

    def holds(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def example(self, array: Any) -> Example:
        return torch_modules.example_of(array)

    def unpacked(self, array: Any) -> Any:
        return torch_modules.unpacked(array) if torch_modules.is_packed(array) else array

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype).removeprefix("torch.")

    def wants_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad)

    def copy(self, array: Any, *, differentiate: bool) -> Any:
        copy = array.detach().clone(memory_format=torch.contiguous_format)
        # A leaf could not be changed in place.
        return copy.requires_grad_().clone() if differentiate else copy

    def has_changed(self, copy: Any, array: Any) -> bool:
        # A batch norm updates its statistics without a new version.
        return copy._version > 0 or not torch_modules.have_same_bits(copy, array)  # noqa: SLF001

    def is_writable(self, value: object) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        return value.layout == torch.strided and not (value.is_meta or value.is_quantized)

    def restore(self, array: Any, copy: Any) -> None:
        array.data.resize_(copy.shape).copy_(copy)

    def overlap(self, first: Any, second: Any) -> bool:
        storage = first.untyped_storage()
        if storage.data_ptr() != second.untyped_storage().data_ptr():
            return False
        marks = torch.zeros(storage.nbytes(), dtype=torch.bool)
        _bytes_of(first, marks).fill_(value=True)
        return bool(_bytes_of(second, marks).any())

    def extras(self, array: Any) -> dict[str, Any]:
        has_grad = array.is_leaf and array.grad is not None
        return dict(vars(array)) | ({"grad": array.grad} if has_grad else {})

    def lend(self, tensor: Any, like: Any, extras: Mapping[str, Any]) -> Any:
        tensor = tensor if tensor.device == like.device else tensor.to(like.device)
        for name, value in extras.items():
            if name != "grad":
                setattr(tensor, name, value)
            elif value.shape == tensor.shape:
                tensor.grad = value.detach().to(tensor, copy=True)
        return tensor

    def adopt(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value
        if isinstance(value, (np.ndarray, np.generic)):
            return torch.from_numpy(np.array(value))
        return torch.from_dlpack(value) if speaks_dlpack(value) else None

    def number(self, value: float, dtype: str) -> Any:
        return torch.tensor(value, dtype=getattr(torch, dtype))

    def takes_upstream(self, result: Any) -> bool:
        return isinstance(result, torch.Tensor) and result.requires_grad

    @contextmanager
    def preserved(self) -> Iterator[None]:
        device = torch.device(self.device)
        with super().preserved(), ExitStack() as stack:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if device.type != "cpu":
                runtime = getattr(torch, device.type)
                place = [] if device.type == "mps" else [device]
                stack.callback(runtime.set_rng_state, runtime.get_rng_state(*place), *place)
                if place:
                    stack.enter_context(runtime.device(device))
            if torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(mode=False))
                stack.enter_context(torch.no_grad())
            # What ran eagerly before this check is not to be laid to its kernel.
            torch_compile.why_eager()
            yield


def _bytes_of(tensor: Any, marks: Any) -> Any:
    """View the marks of a tensor's bytes, among those of its storage."""
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return marks.as_strided([*tensor.shape, size], [*strides, 1], tensor.storage_offset() * size)


def leaves_behind(tensors: Sequence[Any]) -> list[Any]:
    """List the tensors that a backward pass from these would give a gradient."""
    pending = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(pending)
    leaves = []
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)
    return leaves
