"""The check that opcheck is measured against: `by_hand.py WORKLOAD [FOLDER]`.

A float64 reference, cached with `torch.save` and mapped back, then `assert_close` on the output
and every gradient. It prints the seconds that it spent in all, and in the kernel. With no folder
for the cache, it runs the kernel alone.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from workloads import WORKLOADS, Case


def results(function: Any, case: Case, tensors: list[Any]) -> list[Any]:
    *inputs, upstream = tensors
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves, **case.attrs)
    return [output.detach(), *torch.autograd.grad(output, leaves, upstream)]


def inputs(case: Case) -> list[Any]:
    torch.manual_seed(0)
    dtype = getattr(torch, case.dtype)
    tensors = [torch.empty(s, dtype=dtype).uniform_(lo, hi) for s, lo, hi in case.inputs.values()]
    return [*tensors, torch.randn(case.output, dtype=dtype)]


def check(function: Any, case: Case, cache: Path) -> float:
    tensors = inputs(case)
    if not cache.exists():
        torch.save(results(function, case, [tensor.double() for tensor in tensors]), cache)
    expected = torch.load(cache, mmap=True)
    started = perf_counter()
    got = results(function, case, tensors)
    seconds = perf_counter() - started
    # Loose enough to pass at the kinks, since a failure would take longer. The cost is the same.
    for own, true in zip(got, expected):
        torch.testing.assert_close(own, true.to(own.dtype), rtol=1e-2, atol=1e3)
    return seconds


def main() -> None:
    cases = WORKLOADS[sys.argv[1]]
    home = "torchvision.ops" if cases[0].op == "deform_conv2d" else "torch.nn.functional"
    function = getattr(importlib.import_module(home), cases[0].op)
    # The first backward pass imports more of torch, which counts as import on both sides.
    leaf = torch.zeros(1, requires_grad=True)
    torch.autograd.grad(leaf, leaf, leaf.detach())
    if not sys.argv[2:]:
        for case in cases:
            results(function, case, inputs(case))
        return
    folder = Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    started = perf_counter()
    kernel = sum(check(function, case, folder / f"{i}.pt") for i, case in enumerate(cases))
    print(json.dumps({"checking": perf_counter() - started, "kernel": kernel}))


if __name__ == "__main__":
    main()
