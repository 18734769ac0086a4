"""The compiler's version of PyTorch's ops, or of the user's functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch._dynamo

from .errors import summary
from .torch_backend import Torch


def _in_turn(kernel: partial[Any], chain: list[partial[Any]]) -> Any:
    result = kernel()
    for step in chain:
        result = step(result[0] if isinstance(result, (tuple, list)) else result)
    return result


class CompiledTorch(Torch):
    compiles = True
    traces = False

    def __init__(self, device: str | None) -> None:
        super().__init__(device)
        # A graph break would run a part eagerly. With dynamic shapes, which kernel a case gets
        # would depend on the cases before it.
        self._compiled = torch.compile(_in_turn, fullgraph=True, dynamic=False)

    def fuse(
        self, kernel: partial[Any], chain: list[partial[Any]]
    ) -> tuple[partial[Any], list[partial[Any]]]:
        return partial(self._run, kernel, chain), []

    def _run(self, kernel: partial[Any], chain: list[partial[Any]]) -> Any:
        try:
            return self._compiled(kernel, chain)
        except torch._dynamo.exc.Unsupported as error:  # noqa: SLF001
            raise NotImplementedError(f"it cannot be compiled whole: {summary(error)}") from error
