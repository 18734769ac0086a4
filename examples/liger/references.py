"""What Liger's kernels are meant to compute."""

from __future__ import annotations

from typing import Any

import torch


def cross_entropy(logits: Any, target: Any, weight: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits, target, weight)


def softmax(x: Any) -> Any:
    # As model code does, this casts to float32. opcheck notices, and allows for it.
    return x.float().softmax(-1).to(x.dtype)


def rope(q: Any, k: Any, cos: Any, sin: Any) -> Any:
    def rotate(x: Any) -> Any:
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotate(q), rotate(k)


def rope_tables(inputs: dict[str, Any], _attrs: object, _seed: int) -> dict[str, Any]:
    _, tokens, width = inputs["cos"].shape
    angles = torch.outer(torch.arange(tokens), 1e4 ** (-torch.arange(0, width, 2) / width))
    angles = angles.repeat(1, 2)[None]
    return {"cos": angles.cos(), "sin": angles.sin()}
