"""What the worker needs of something that runs ONNX models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

#: A loaded model. It takes its inputs by name, in the graph's order, and returns its outputs.
Loaded = Callable[[dict[str, Any]], list[Any]]


class Runtime(ABC):
    version: str
    device: str

    @abstractmethod
    def load(self, model: bytes, path: str | None) -> Loaded:
        """Prepare a model. `path` is its file, if it refers to others beside that.

        This and the result raise NotImplementedError for an op, type or opset that is lacking.
        """

    def share_threads(self) -> None:
        """Keep threads from one model to the next, since no other worker needs the cores."""

    def lacks(self, dtype: str) -> bool:
        """Say whether the device is without the dtype of that name."""
        return False

    def notes(self) -> list[str]:
        """List the current settings that bear on precision."""
        return []

    def prelude(self) -> str:
        """Define `execute(model, feeds)`, for a script that has to run without opcheck."""
        raise NotImplementedError("this runtime has no stand-alone form")
