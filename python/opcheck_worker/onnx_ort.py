"""ONNX Runtime, on one of its execution providers."""

from __future__ import annotations

import contextlib
import ctypes
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from .errors import WorkerError
from .onnx_runtime import Loaded, Runtime
from .onnx_values import CODES, NAMES, element, is_native, numpy_dtype

_SUFFIX = "ExecutionProvider"
_CPU = f"CPU{_SUFFIX}"
_FATAL_ONLY = 4

# How it says that it lacks an op, a type or an opset, each with the gist of that.
_LACKS = {
    r"(?:not find an implementation|Failed to find kernel) for (\S+)": (
        r"no kernel for \1, or none for these types"
    ),
    r"(\S+?)\(-?\d+\) is not a registered function/op": r"no operator \1",
    r"Opset (\d+) is under development.* domain (\S+) is till": r"no opset \1 of \2",
    r"Unsupported model IR version: (\d+)": r"no IR version \1",
    r"tensor type (\d+) is not supported": r"no element type \1",
    r"(\w+) data type is not supported with (\w+)": r"no such \2 for \1",
    r"fallback to CPU EP has been explicitly disabled": "only a CPU kernel for some of this graph",
    r": NOT_IMPLEMENTED : (.*)": r"no implementation: \1",
}
# A status code, the folder of a source file, and the C++ signature that follows a line number.
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : |Name:'' Status Message: |/onnxruntime_src/\S*/"
    r"|(?<=\d) [^()]*onnxruntime::[^()]*\([^()]*\)(::<lambda\(\)>| const| \[with [^]]*\])*"
)
# Its types that numpy lacks, as a session names them.
_FOREIGN = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
#: A model that is the relu of one number. The `onnx` package need not be there to make it.
_RELU = bytes.fromhex(
    "0808 4202100d 3a33 0a0c 0a0178 120179 220452656c75 120167"
    "5a0f 0a0178 120a0a08080112040a020801 620f 0a0179 120a0a08080112040a020801"
)

_PRELUDE = """
import ctypes

import onnxruntime


def execute(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers={providers!r})
    # These calls can also carry the types that numpy lacks.
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    types = {{i.name: i.type.tensor_type.elem_type for i in model.graph.input}}
    values = {{name: wrap(array, types[name]) for name, array in feeds.items()}}
    return [
        np.frombuffer(
            ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(y.element_type()),
        ).reshape(y.shape())
        for y in session.run_with_ort_values(None, values)
    ]
"""


class OnnxRuntime(Runtime):
    def __init__(self, device: str | None) -> None:
        wanted, _, index = (device or "CPU").partition(":")
        known = [name.removesuffix(_SUFFIX) for name in ort.get_available_providers()]
        found = [
            name for name in known if wanted.lower() in (name.lower(), (name + _SUFFIX).lower())
        ]
        if not found:
            raise WorkerError(f"it has no provider `{wanted}`; this build has {', '.join(known)}")
        self._provider = found[0] + _SUFFIX
        if index and (self._provider == _CPU or not index.isdecimal()):
            raise WorkerError(f"{self._provider} has no device `{index}`")
        self._settings = {"device_id": index} if index else {}
        if found[0] == "CUDA":
            self._settings["use_tf32"] = "0"
        self.version = str(ort.__version__)
        self.device = found[0] + (f":{index}" if index else "")
        if self._provider != _CPU:
            self._try_provider()
        # What it would log of a failure is in the exception too.
        ort.set_default_logger_severity(_FATAL_ONLY)
        self._shares_threads = False

    def _try_provider(self) -> None:
        """A provider that cannot load its libraries is only logged, and the CPU takes its place."""
        if "use_tf32" in self._settings and hasattr(ort, "preload_dlls"):
            # It does not find the libraries that pip has installed by itself.
            ort.preload_dlls()
        providers = [(self._provider, self._settings)]
        with _refusals():
            session = ort.InferenceSession(_RELU, providers=providers, enable_fallback=0)
        if self._provider not in session.get_providers():
            raise WorkerError(f"onnxruntime could not start {self._provider}")

    def share_threads(self) -> None:
        # Starting and joining a pool takes most of the time of a small model.
        if hasattr(ort, "set_global_thread_pool_sizes"):
            ort.set_global_thread_pool_sizes(0, 1)
            self._shares_threads = True

    def notes(self) -> list[str]:
        return ["TF32 off"] if "use_tf32" in self._settings else []

    def prelude(self) -> str:
        return _PRELUDE.format(providers=[(self._provider, self._settings)])

    def load(self, model: bytes, path: str | None) -> Loaded:
        options = ort.SessionOptions()
        if self._shares_threads:
            options.use_per_session_threads = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self._provider != _CPU:
            # Otherwise the CPU would earn this provider's passes.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(self._provider, self._settings)]
        with _refusals():
            session = ort.InferenceSession(path or model, options, providers, enable_fallback=0)
        if self._provider not in session.get_providers():
            raise WorkerError(f"onnxruntime could not start {self._provider}")
        return partial(_run, session)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, WorkerError):
        raise
    except Exception as error:  # noqa: BLE001
        text = " ".join(str(error).split())
        for pattern, gist in _LACKS.items():
            if found := re.search(pattern, text):
                raise NotImplementedError(f"onnxruntime has {found.expand(gist)}") from None
        # The traceback would be the same two frames of its Python wrapper every time.
        raise WorkerError(_NOISE.sub("", text)) from None


def _run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    with _refusals():
        if not any(_FOREIGN.fullmatch(output.type) for output in session.get_outputs()):
            fed = {name: _wrap(v) if _is_foreign(v) else v for name, v in feeds.items()}
            return list(session.run(None, fed))
        values = {name: _wrap(value) for name, value in feeds.items()}
        return [_unwrap(value) for value in session.run_with_ort_values(None, values)]


def _is_foreign(value: object) -> bool:
    return isinstance(value, np.ndarray) and not is_native(element(value.dtype))


def _wrap(array: Any) -> Any:
    """Make an OrtValue, in which elements of under a byte are packed."""
    name = element(array.dtype) if isinstance(array, np.ndarray) else "string"
    if name == "string":
        raise NotImplementedError("onnxruntime's Python API has no such mix of types in one call")
    if is_native(name):
        return ort.OrtValue.ortvalue_from_numpy(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, CODES[name])
    data = array.tobytes()
    if name in _BITS:
        bits = np.unpackbits(np.frombuffer(data, np.uint8)[:, None], 1, _BITS[name], "little")
        data = np.packbits(bits, bitorder="little").tobytes()
    if len(data) != value.tensor_size_in_bytes():
        raise NotImplementedError(f"onnxruntime has another layout for {name}")
    if data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _unwrap(value: Any) -> NDArray[Any]:
    name, shape = NAMES[value.element_type()], value.shape()
    if is_native(name):
        return np.array(value.numpy())
    size = value.tensor_size_in_bytes()
    data = np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8)
    if name in _BITS:
        bits = np.unpackbits(data, count=math.prod(shape) * _BITS[name], bitorder="little")
        data = np.packbits(bits.reshape(-1, _BITS[name]), 1, "little").ravel()
    return data.view(numpy_dtype(name)).reshape(shape)
