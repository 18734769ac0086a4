"""The user's implementation of `onnx.backend.base.Backend`."""

from __future__ import annotations

import contextlib
import unittest
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from .channel import Message
from .errors import WorkerError
from .kernels import UserKernels
from .onnx_runtime import Loaded, Runtime

_PRELUDE = """
def execute(model, feeds):
    return backend.prepare(model, {device!r}).run(list(feeds.values()))
"""


class BackendClass(Runtime):
    def __init__(self, device: str | None, hello: Message) -> None:
        self._origin = hello.get("file") or hello.get("module")
        self._hello = hello
        self.version, self.device = str(onnx.__version__), (device or "CPU").upper()
        user = UserKernels(hello.get("file"), hello.get("module"), hello.get("function"))
        # Upstream takes a module with the class's functions too.
        self._backend: Any = user.function("") if hello.get("function") else user.module
        if not callable(getattr(self._backend, "prepare", None)):
            name = hello.get("function") or self._origin
            raise WorkerError(
                f"{name} has no `prepare`; name a subclass of onnx.backend.base.Backend"
            )
        if not getattr(self._backend, "supports_device", lambda _: True)(self.device):
            raise WorkerError(f"it does not support the device {self.device}")

    def prelude(self) -> str:
        file, name = self._hello.get("file"), self._hello.get("function")
        if file:
            scope = f"types.SimpleNamespace(**runpy.run_path({file!r}))"
            lines = ["import types\n", f"sys.path.insert(0, {str(Path(file).parent)!r})"]
        else:
            scope = f"importlib.import_module({self._origin!r})"
            lines = [f"sys.path.insert(0, {str(Path.cwd())!r})"]
        lines.append(f"backend = {scope}.{name}" if name else f"backend = {scope}")
        return "\n".join(["", *lines, "", _PRELUDE.format(device=self.device)])

    def load(self, model: bytes, path: str | None) -> Loaded:
        proto = onnx.load(path) if path else onnx.load_model_from_string(model)
        with _refusals():
            if not getattr(self._backend, "is_compatible", lambda _: True)(proto):
                raise NotImplementedError("the backend says that the model is not compatible")
            prepared = self._backend.prepare(proto, self.device)
        if prepared is None:
            raise WorkerError("`prepare` returned None")
        return partial(_run, prepared)


def _run(prepared: Any, feeds: dict[str, Any]) -> list[Any]:
    with _refusals():
        results = prepared.run(list(feeds.values()))
    if not isinstance(results, (list, tuple)):
        raise WorkerError(f"`run` returned a {type(results).__name__}, not a list of outputs")
    return list(results)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    """Read a request to skip as a refusal. The official runner passes some of those."""
    try:
        yield
    except unittest.SkipTest as error:
        raise NotImplementedError(str(error)) from None
