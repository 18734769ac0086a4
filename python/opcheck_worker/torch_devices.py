"""What differs between PyTorch's devices: their settings, their allocators and their clocks."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections import defaultdict
from typing import Any

import torch

from .errors import WorkerError, summary
from .framework import Stopwatch

# A caching allocator serves requests up to this size from a pool of their own.
_SMALL_BLOCK = 1 << 20
#: Writing this many bytes empties any GPU's cache. Triton's `do_bench` writes as many.
_CACHE_BYTES = 256 << 20
_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
_NPU_FORMATS = {"NC1HWC0": 3, "NDC1HWC0": 32, "FRACTAL_Z": 4, "FRACTAL_NZ": 29}


class Device:
    """The CPU, and the defaults for other devices."""

    formats: tuple[str, ...] = ()

    def __init__(self, device: Any) -> None:
        self.device = device

    def use_full_precision(self) -> None:
        """Turn off the cheaper arithmetic that PyTorch's own ops would choose."""

    def shortcuts(self) -> dict[str, list[str]]:
        """List each kind of such arithmetic, with the libraries that it is on for."""
        return {}

    def poison(self, input_bytes: int) -> None:
        """Overwrite the memory that the allocator keeps for reuse."""

    def stopwatch(self) -> Stopwatch | None:
        """Make one by the device's own clock, if it has one."""
        return None

    def packed(self, tensor: Any, format_name: str) -> Any:
        raise NotImplementedError(f"this device has no {format_name} layout")


class Accelerator(Device):
    def poison(self, input_bytes: int) -> None:
        getattr(torch, self.device.type).empty_cache()
        self._stock(input_bytes)

    def _stock(self, input_bytes: int) -> None:
        """Fill both pools, so that the kernel is unlikely to need memory from the driver."""
        self._fill([max(2 * input_bytes, 32 * _SMALL_BLOCK), *[_SMALL_BLOCK] * 4])

    def _fill(self, sizes: list[int]) -> None:
        try:
            # Largest first and all held at once, so that each request takes the block meant for it.
            blocks = [
                torch.empty(size, dtype=torch.uint8, device=self.device).fill_(0xFF)
                for size in sorted(sizes, reverse=True)
            ]
            del blocks
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise


class Cuda(Accelerator):
    def use_full_precision(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        for flag in _REDUCTIONS:
            setattr(torch.backends.cuda.matmul, flag, False)

    def shortcuts(self) -> dict[str, list[str]]:
        matmul = torch.backends.cuda.matmul
        users = {"matmul": matmul, "cuDNN": torch.backends.cudnn}
        reduces = any(getattr(matmul, flag) for flag in _REDUCTIONS)
        return {
            "TF32": [name for name, settings in users.items() if _allows_tf32(settings)],
            "16-bit reductions": ["matmul"] if reduces else [],
        }

    def poison(self, input_bytes: int) -> None:
        try:
            self._free_blocks()
        except RuntimeError:
            # Only PyTorch's native allocator can list its blocks.
            super().poison(input_bytes)
            return
        self._stock(input_bytes)
        current = torch.cuda.current_stream
        for stream, sizes in self._free_blocks().items():
            # A block is given out again only on its own stream.
            with contextlib.ExitStack() as stack:
                if stream != current().cuda_stream:
                    stack.enter_context(torch.cuda.stream(_stream_at(stream)))
                self._fill(sizes)
        torch.cuda.synchronize()

    def _free_blocks(self) -> dict[int, list[int]]:
        """List, for each stream, requests that together take all its cached blocks."""
        sizes = defaultdict(list)
        for segment in torch.cuda.memory_snapshot():
            is_of_graph = any(segment.get("segment_pool_id", ()))
            if segment["device"] != self.device.index or is_of_graph:
                continue
            for block in segment["blocks"]:
                if block["state"] != "inactive":
                    continue
                size = block["size"]
                while segment["segment_type"] == "small" and size > _SMALL_BLOCK:
                    sizes[segment["stream"]].append(_SMALL_BLOCK)
                    size -= _SMALL_BLOCK
                sizes[segment["stream"]].append(size)
        return sizes

    def stopwatch(self) -> Stopwatch:
        # The device is still busy with this as the kernel is launched, which hides the launch.
        torch.empty(_CACHE_BYTES, dtype=torch.uint8, device=self.device).zero_()
        return _Events()


class _Events:
    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def between(self, start: Any, end: Any) -> float:
        torch.cuda.synchronize()
        return float(start.elapsed_time(end))


class Npu(Accelerator):
    formats = tuple(_NPU_FORMATS)

    def use_full_precision(self) -> None:
        torch.npu.matmul.allow_hf32 = False
        torch.npu.conv.allow_hf32 = False

    def shortcuts(self) -> dict[str, list[str]]:
        users = ("matmul", "conv")
        return {"HF32": [name for name in users if getattr(torch.npu, name).allow_hf32]}

    def packed(self, tensor: Any, format_name: str) -> Any:
        torch_npu = importlib.import_module("torch_npu")
        # Later chips have packed formats only on request.
        torch.npu.config.allow_internal_format = True
        # The cast goes by the shape that a storage was made with, and not by that of a view.
        shaped = tensor.clone(memory_format=torch.contiguous_format)
        packed = torch_npu.npu_format_cast(shaped, _NPU_FORMATS[format_name])
        if int(torch_npu.get_npu_format(packed)) != _NPU_FORMATS[format_name]:
            raise NotImplementedError(f"the device did not give this tensor {format_name}")
        return packed


def _stream_at(address: int) -> Any:
    return torch.cuda.ExternalStream(address) if address else torch.cuda.default_stream()


def _allows_tf32(settings: Any) -> bool:
    try:
        return bool(settings.allow_tf32)
    except RuntimeError:
        # The flag refuses to be read once the user has set its successor.
        current = settings.conv if settings is torch.backends.cudnn else settings
        return bool(current.fp32_precision == "tf32")


def open_device(name: str) -> Device:
    if not re.fullmatch(r"cpu|mps|(cuda|npu)(:(0|[1-9]\d*))?", name):
        raise WorkerError(f"torch has no device `{name}`; use cpu, cuda[:N], mps or npu[:N]")
    kind, _, number = name.partition(":")
    if kind == "cpu":
        return Device(torch.device(name))
    if kind == "npu":
        _import_npu()
    runtime = torch.backends.mps if kind == "mps" else getattr(torch, kind)
    if not runtime.is_available():
        why = _why_no_cuda() if kind == "cuda" else ""
        raise WorkerError(f"torch {torch.__version__} finds no {kind} device on this machine{why}")
    if kind == "mps":
        return Accelerator(torch.device(name))
    index, count = int(number or 0), runtime.device_count()
    if index >= count:
        raise WorkerError(f"there is no {name}: the last device is {kind}:{count - 1}")
    runtime.set_device(index)
    return (Cuda if kind == "cuda" else Npu)(torch.device(kind, index))


def _import_npu() -> None:
    try:
        importlib.import_module("torch_npu")
    except ImportError as error:
        raise WorkerError(f"the npu device needs torch_npu: {summary(error)}") from None


def _why_no_cuda() -> str:
    """Only an attempt to start tells an absent driver from one that is too old."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return f" ({str(error).split('. ')[0].strip()})"
    return ""
