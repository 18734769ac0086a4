"""Starts the ONNX runtime that a handshake names."""

from __future__ import annotations

import importlib
import re
from typing import Any

from . import framework
from .channel import Message
from .errors import WorkerError
from .framework import Framework
from .onnx_runtime import Runtime

# The module of each runtime's class, and that class.
_RUNTIMES = {
    "onnx": ("onnx_class", "BackendClass"),
    "onnxruntime": ("onnx_ort", "OnnxRuntime"),
    "tinygrad": ("onnx_tinygrad", "TinygradRuntime"),
}
#: These have no operators but ONNX's.
GRAPH_ONLY = ("onnx", "onnxruntime")


def runtime(hello: Message) -> Runtime:
    """Start a runtime for whole models."""
    if _split(hello.get("device"))[1] is not None:
        raise WorkerError("a model names its own opset, so leave `opset=` out")
    started = _runtime(hello, hello.get("device"))
    started.share_threads()
    return started


def lowering(hello: Message) -> Framework:
    """Start a runtime for the ops of the catalog."""
    device, opset = _split(hello.get("device"))
    framework.require("onnx")
    started: Framework = _import("onnx_backend").Lowering(_runtime(hello, device), opset)
    return started


def _split(device: str | None) -> tuple[str | None, int | None]:
    """Read `DEVICE`, `opset=N` or `DEVICE,opset=N`."""
    if not (found := re.fullmatch(r"(?:(.*),)?opset=(.*)", device or "")):
        return device, None
    if not found[2].isdecimal():
        raise WorkerError(f"`{found[2]}` is not the number of an opset")
    return found[1], int(found[2])


def _runtime(hello: Message, device: str | None) -> Runtime:
    name = hello["framework"]
    if name not in _RUNTIMES:
        raise WorkerError("it runs no ONNX models; use onnxruntime, tinygrad or onnx@FILE.py:Class")
    is_users = bool(hello.get("file") or hello.get("module"))
    if is_users != (name == "onnx"):
        raise WorkerError("name your own ONNX backend as in onnx@FILE.py:Class")
    framework.require(name)
    module, cls = _RUNTIMES[name]
    arguments = (device, hello) if is_users else (device,)
    started: Runtime = getattr(_import(module), cls)(*arguments)
    return started


def _import(module: str) -> Any:
    return importlib.import_module(f".{module}", __package__)
