"""Gives a worker a CUDA device and an NPU that are really the CPU. Put this on PYTHONPATH."""

import os
import sys
import types
from pathlib import Path


def _install():  # noqa: C901
    import torch  # noqa: PLC0415

    state = torch.mock = types.SimpleNamespace(is_dead=False, streams=[], emptied=0, flushed=0)

    def synchronize(*_):
        if state.is_dead:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def snapshot():
        if os.environ.get("ASYNC_ALLOCATOR"):
            raise RuntimeError("a snapshot is not meaningful under this allocator")
        block = {"state": "inactive", "size": 4096}
        segment = {"device": 0, "segment_type": "small", "blocks": [block]}
        return [
            segment | {"stream": 0, "segment_pool_id": (0, 0)},
            segment | {"stream": 7, "segment_pool_id": (0, 0)},
            segment | {"stream": 9, "segment_pool_id": (1, 0)},
        ]

    def empty_cache():
        state.emptied += 1

    def enter_stream(stream):
        state.streams.append(stream)
        return torch.enable_grad()

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            pass

        def elapsed_time(self, _end):
            assert state.flushed
            return 21.0

    common = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda _: None,
        "synchronize": synchronize,
        "empty_cache": empty_cache,
    }
    vars(torch.cuda).update(
        common,
        memory_snapshot=snapshot,
        current_stream=lambda: types.SimpleNamespace(cuda_stream=0),
        ExternalStream=int,
        stream=enter_stream,
        Event=Event,
    )
    torch.utils.rename_privateuse1_backend("npu")
    torch.npu = types.SimpleNamespace(
        matmul=types.SimpleNamespace(allow_hf32=False),
        conv=types.SimpleNamespace(allow_hf32=True),
        config=types.SimpleNamespace(allow_internal_format=False),
        **common,
    )

    def format_cast(tensor, number):
        is_whole = tensor.untyped_storage().nbytes() == tensor.nbytes
        is_allowed = torch.npu.config.allow_internal_format and not os.environ.get("NO_FORMATS")
        tensor.npu_format = number if is_whole and is_allowed else 2
        return tensor

    sys.modules["torch_npu"] = types.SimpleNamespace(
        npu_format_cast=format_cast, get_npu_format=lambda tensor: tensor.npu_format
    )

    def is_mocked(device):
        return isinstance(device, torch.device) and device.type in ("cuda", "npu")

    real_to, real_empty = torch.Tensor.to, torch.empty

    def to(tensor, *args, **kwargs):
        return tensor.clone() if args and is_mocked(args[0]) else real_to(tensor, *args, **kwargs)

    def empty(*args, device=None, **kwargs):
        state.flushed += args == (256 << 20,)
        return real_empty(*args, device="cpu" if is_mocked(device) else device, **kwargs)

    torch.Tensor.to, torch.empty = to, empty


if b"Start a worker" in Path("/proc/self/cmdline").read_bytes():
    _install()
