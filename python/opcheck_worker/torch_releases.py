"""What the releases of PyTorch from 2.1 on spell in different ways."""

from __future__ import annotations

from typing import Any

import torch


def autocast_dtype(device: str) -> Any:
    """Return None unless autocast is on for this kind of device."""
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def unfused_attention() -> Any:
    """Give the context in which attention is composed of other ops."""
    if hasattr(torch.nn, "attention"):
        return torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)
