"""PyTorch's global settings that bear on a kernel's results."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import torch

from . import torch_compile
from .settings import Setting, attribute

# The names of a getter and a setter, under `torch`. Each release has only some of them.
_PAIRS = (
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_default_dtype", "set_default_dtype"),
    ("get_num_threads", "set_num_threads"),
    ("is_anomaly_enabled", "set_anomaly_enabled"),
    ("backends.cuda.flash_sdp_enabled", "backends.cuda.enable_flash_sdp"),
    ("backends.cuda.mem_efficient_sdp_enabled", "backends.cuda.enable_mem_efficient_sdp"),
    ("backends.cuda.math_sdp_enabled", "backends.cuda.enable_math_sdp"),
    ("backends.cuda.cudnn_sdp_enabled", "backends.cuda.enable_cudnn_sdp"),
    (
        "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
        "backends.cuda.allow_fp16_bf16_reduction_math_sdp",
    ),
)

# Writing one of these writes some of the `fp32_precision` flags too, so they are restored first.
_TF32_PAIRS = (
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("_C._get_cudnn_allow_tf32", "_C._set_cudnn_allow_tf32"),
)

# Attributes under `torch.backends`. A parent comes before the flags that it overwrites.
_FLAGS = (
    "fp32_precision",
    "cuda.matmul.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "mkldnn.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
    "mkldnn.rnn.fp32_precision",
    "mkldnn.enabled",
    "mkldnn.deterministic",
)

#: The inference mode has no setter. A guard sets it for as long as the guard lives.
_inference_guards: list[Any] = []


def of_device(kind: str) -> list[Setting]:
    """List the settings that this release of PyTorch has."""
    # Writing the inference mode writes the grad mode too, so it is restored first.
    settings = [Setting(torch.is_inference_mode_enabled, _write_inference_mode)]
    settings += [*_pairs(_PAIRS), *map(_unless_superseded, _pairs(_TF32_PAIRS))]
    for path in _FLAGS:
        owner, _, name = f"backends.{path}".rpartition(".")
        if _find(f"{owner}.{name}") is not None:
            settings.append(attribute(_find(owner), name))
    settings.append(Setting(_read_determinism, _write_determinism))
    settings.append(Setting(_read_default_device, torch.set_default_device))
    settings += _autocast(kind)
    settings += torch_compile.settings()
    return settings


def _find(path: str) -> Any:
    try:
        return reduce(getattr, path.split("."), torch)
    except (AttributeError, AssertionError):
        # The second is what PyTorch 2.1 raises for a flag that it lacks.
        return None


def _pairs(names: tuple[tuple[str, str], ...]) -> Iterator[Setting]:
    for getter, setter in names:
        if _find(getter) and _find(setter):
            yield Setting(_find(getter), _find(setter))


def _unless_superseded(setting: Setting) -> Setting:
    """Allow for a flag that refuses to be read once its successor has been set."""

    def read() -> Any:
        try:
            return setting.read()
        except RuntimeError:
            return None

    def write(value: Any) -> None:
        if value is not None:
            setting.write(value)

    return Setting(read, write)


def _write_inference_mode(enabled: Any) -> None:
    guard = torch.inference_mode(enabled)
    guard.__enter__()
    _inference_guards.append(guard)


def _read_determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


def _write_determinism(value: tuple[bool, bool]) -> None:
    enabled, warn_only = value
    torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def _read_default_device() -> Any:
    """Return what was last given to `set_default_device`. Reading it makes no tensor."""
    return torch.utils._device.CURRENT_DEVICE if _find("utils._device") else None  # noqa: SLF001


def _autocast(kind: str) -> list[Setting]:
    if not _find("get_autocast_dtype"):
        return list(
            _pairs(
                (
                    ("is_autocast_enabled", "set_autocast_enabled"),
                    ("is_autocast_cpu_enabled", "set_autocast_cpu_enabled"),
                )
            )
        )
    pairs = (
        (torch.is_autocast_enabled, torch.set_autocast_enabled),
        (torch.get_autocast_dtype, torch.set_autocast_dtype),
    )
    return [Setting(partial(getter, kind), partial(setter, kind)) for getter, setter in pairs]
