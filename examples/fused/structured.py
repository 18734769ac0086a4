"""Inputs that have a structure. Each function returns those that it replaces."""

from __future__ import annotations

from typing import Any

import numpy as np

Named = dict[str, Any]


def rope_tables(inputs: Named, _attrs: Named, _seed: int) -> Named:
    tokens, half = inputs["cos"].shape
    angles = np.outer(np.arange(tokens), 10000.0 ** (-np.arange(half) / half))
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def ignore_some(inputs: Named, attrs: Named, seed: int) -> Named:
    ignored = np.random.default_rng(seed).random(inputs["target"].shape) < 0.2
    return {"target": np.where(ignored, attrs["ignore_index"], inputs["target"])}


def cut_into_sequences(inputs: Named, _attrs: Named, seed: int) -> Named:
    tokens, cuts = len(inputs["q"]), len(inputs["cu_seqlens"]) - 2
    ends = np.sort(np.random.default_rng(seed).integers(0, tokens + 1, cuts))
    return {"cu_seqlens": [0, *ends, tokens]}


def crowded_boxes(inputs: Named, _attrs: Named, seed: int) -> Named:
    generator, count = np.random.default_rng(seed), len(inputs["boxes"])
    corners = generator.uniform(0, 100, (count, 2))
    return {"boxes": np.hstack([corners, corners + generator.uniform(20, 40, (count, 2))])}
