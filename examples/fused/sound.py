"""Sound kernels for the specs beside this file, written as fused ones work: in float32, by blocks.

`faulty.py` makes one slip in each, through the keyword arguments that no spec sets.
"""

from __future__ import annotations

from typing import Any

import torch


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float, *, eps_inside: bool = True) -> Any:
    if eps <= 0:
        raise ValueError("eps must be positive")
    total = residual.add_(x).float()
    square = (total * total).sum(-1) / total.shape[-1]
    rstd = 1 / (torch.sqrt(square + eps) if eps_inside else torch.sqrt(square) + eps)
    return (total * rstd[:, None] * weight.float()).to(x.dtype), rstd


def rope(q: Any, k: Any, cos: Any, sin: Any, *, tables: Any = torch.float32) -> Any:
    cos, sin = cos.to(tables).float(), sin.to(tables).float()

    def rotate(x: Any) -> Any:
        first, second = x.float().chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)

    return rotate(q), rotate(k)


def linear_cross_entropy(
    hidden: Any, weight: Any, target: Any, ignore_index: int, *, mean_of_means: bool = False
) -> Any:
    sums, counts, wide = [], [], weight.float()
    for rows, labels in zip(hidden.split(50), target.split(50)):
        logits, counted = rows.float() @ wide.T, labels != ignore_index
        chosen = logits.gather(1, (labels * counted)[:, None])[:, 0]
        sums.append(((logits.logsumexp(1) - chosen) * counted).sum())
        counts.append(counted.sum())
    if mean_of_means:
        return (torch.stack(sums) / torch.stack(counts)).mean()
    return torch.stack(sums).sum() / torch.stack(counts).sum()


def varlen_attention(q: Any, k: Any, v: Any, cu_seqlens: Any, *, align: int = 1) -> Any:
    results, ends = [], cu_seqlens.tolist()
    queries, keys, values = (x.float().transpose(0, 1) for x in (q, k, v))
    for start, end in zip(ends, ends[1:]):
        rows = torch.arange(start, end)[:, None]
        peak = queries.new_full((len(queries), end - start, 1), -1e30)
        total, mixed = torch.zeros_like(peak), torch.zeros_like(queries[:, start:end])
        for first in range(start - start % align, end, 32):
            block = torch.arange(first, min(first + 32, end))
            scores = queries[:, start:end] @ keys[:, block].mT / q.shape[-1] ** 0.5
            scores = scores.masked_fill(block > rows, -torch.inf)
            higher = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
            weights, kept = (scores - higher).exp(), (peak - higher).exp()
            total = total * kept + weights.sum(-1, keepdim=True)
            mixed, peak = mixed * kept + weights @ values[:, block], higher
        results.append(mixed / total)
    return torch.cat(results, 1).transpose(0, 1).to(q.dtype)


def scaled_mm(
    out: Any, a: Any, b: Any, scale_a: Any, scale_b: Any, *, sums: Any = torch.float32
) -> None:
    total = torch.zeros(out.shape, dtype=sums)
    for left, right in zip(a.float().split(32, 1), b.float().split(32, 0)):
        total += left @ right
    out.copy_(total.float() * scale_a * scale_b)


def nms(boxes: Any, scores: Any, threshold: float, *, pixel: int = 0) -> Any:
    order = scores.argsort(descending=True, stable=True)
    near, far = boxes[order, :2], boxes[order, 2:] + pixel
    areas = (far - near).prod(1)
    sides = torch.minimum(far[:, None], far) - torch.maximum(near[:, None], near)
    shared = sides.clamp(min=0).prod(2)
    covers = (shared > threshold * (areas[:, None] + areas - shared)).triu(1)
    kept = torch.ones(len(order), dtype=torch.bool)
    for index in range(len(order)):
        if kept[index]:
            kept &= ~covers[index]
    return order[kept]
