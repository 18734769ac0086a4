"""Carries out requests to run an ONNX model."""

from __future__ import annotations

from time import perf_counter

from . import errors, onnx_values
from .channel import Message
from .memory import SharedFile
from .onnx_runtime import Loaded, Runtime


class ModelExecutor:
    def __init__(self, runtime: Runtime, memory: Message) -> None:
        self._runtime = runtime
        self._inputs = SharedFile(memory["inputs"])
        self._outputs = SharedFile(memory["outputs"])
        self._loaded: Loaded | None = None

    def answer(self, request: Message) -> Message:
        try:
            return self._infer(request)
        except SystemExit:
            raise
        except NotImplementedError as error:
            return errors.unsupported(error)
        except BaseException as error:  # noqa: BLE001
            return errors.failure(error)

    def _infer(self, request: Message) -> Message:
        if model := request.get("model"):
            self._loaded = None
            data = bytes(self._inputs.region(model["offset"], model["bytes"]))
            self._loaded = self._runtime.load(data, request.get("path"))
        if self._loaded is None:
            raise errors.WorkerError("no model has been loaded")
        feeds = {
            named["name"]: onnx_values.decode(named["value"], self._inputs)
            for named in request["inputs"]
        }
        started = perf_counter()
        results = self._loaded(feeds)
        elapsed = perf_counter() - started
        outputs = onnx_values.encode(results, self._outputs)
        return {"type": "done", "outputs": outputs, "forward_ms": elapsed * 1e3}
