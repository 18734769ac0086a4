"""Kernels that fail as a device does, each on the input of three elements."""

import sys

import torch

_seen = set()


def _from_now_on(input):
    _seen.add(input.numel())
    return 3 in _seen


def dead_context(input):
    if _from_now_on(input):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return input.relu()


def failed_assertion(input):
    if input.numel() == 3:
        print("Assertion `index < size` failed.", file=sys.stderr)
        torch.mock.is_dead = True
    return input.relu()


def out_of_memory(input):
    if input.numel() == 3:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return input.relu()


def falls_back(input):
    """It warns once in a process, as PyTorch does."""
    if input.numel() != 5 and "warned" not in _seen:
        _seen.add("warned")
        print("The operator 'aten::relu' will fall back to run on the CPU.", file=sys.stderr)
    return input.relu()


def expects_full_precision(input):
    matmul = torch.backends.cuda.matmul
    assert not matmul.allow_fp16_reduced_precision_reduction
    assert not matmul.allow_bf16_reduced_precision_reduction
    assert not torch.backends.cudnn.allow_tf32
    return input.relu()


def expects_poisoned_streams(input):
    assert set(torch.mock.streams) == {7}
    return input.relu()


def expects_emptied_cache(input):
    assert torch.mock.emptied
    return input.relu()


def expects_packed(input):
    assert input.npu_format == 3
    assert not torch.npu.conv.allow_hf32
    return expects_emptied_cache(input)


def negates(input):
    return -input
