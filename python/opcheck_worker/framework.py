"""What the worker needs of an array library."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from . import spelling
from .channel import Message
from .errors import WorkerError

if TYPE_CHECKING:
    from .settings import Setting

Kernel = Callable[..., Any]

_COMMON_SIZES = {
    **dict.fromkeys(("float64", "int64", "uint64"), 8),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "int8", "uint8", "bool"), 1),
}
#: The dtypes that most libraries have.
COMMON_DTYPES = tuple(_COMMON_SIZES)
ITEM_SIZES = {
    **_COMMON_SIZES,
    **dict.fromkeys(("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"), 1),
    # The first has two elements in each item. The others have one, as ml_dtypes keeps them.
    **dict.fromkeys(("float4_e2m1fn_x2", "float4_e2m1fn", "int4", "uint4"), 1),
}

# The module of each framework's class, and that class.
_BACKENDS = {
    "jax": ("jax_backend", "Jax"),
    "numpy": ("numpy_backend", "Numpy"),
    "tinygrad": ("tinygrad_backend", "Tinygrad"),
    "torch": ("torch_backend", "Torch"),
    "torch.compile": ("torch_compiled_backend", "CompiledTorch"),
}


@dataclass
class Stored:
    """A tensor in the inputs file."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    format: str | None
    #: Its storage, which other tensors may share.
    data: memoryview
    #: How many elements into that it starts.
    start: int = 0
    #: Its storage with the margins around it, and the bytes of each margin.
    block: memoryview | None = None
    margin: int = 0
    #: The tensor that has been loaded from the same storage, if one has.
    neighbour: Loaded | None = None


@dataclass
class Loaded:
    """A stored tensor as a framework holds it."""

    #: What the kernel is given.
    tensor: Any
    #: What a gradient is taken with respect to, whatever the kernel does to `tensor`.
    leaf: Any = None
    #: Where `tensor` is a copy, carries the kernel's changes back to the inputs file.
    write_back: Callable[[], None] | None = None
    #: Where `tensor` is a copy, gives it what the inputs file holds now.
    refill: Callable[[], None] | None = None
    #: Whatever the framework needs to load further tensors of the same storage.
    storage: Any = None


class Stopwatch(Protocol):
    def mark(self) -> Any:
        """Note the moment at which the work so far is done."""

    def between(self, start: Any, end: Any) -> float:
        """Give the milliseconds from one mark to another."""


@dataclass
class _HostStopwatch:
    clock: Callable[[], float]

    def mark(self) -> float:
        return self.clock()

    def between(self, start: float, end: float) -> float:
        return (end - start) * 1e3


class Framework(ABC):
    """One array library on one device. The defaults suit an eager one with no gradients."""

    version: str
    device: str
    gradients = False
    #: Whether a backward pass can change the outputs, which are then read before it.
    backward_can_write = False
    #: Whether it heeds a call's `trace`.
    traces = False
    #: Whether it compiles every call, so that even its own ops are code under test.
    compiles = False
    layouts: tuple[str, ...] = ()
    #: The kinds of a call's `sequence` that it can carry out.
    sequences: tuple[str, ...] = ()
    #: The library's own operators, which take PyTorch's parameters by name.
    ops: Mapping[str, Kernel] = MappingProxyType({})

    @abstractmethod
    def dtype(self, name: str) -> Any:
        """Return the dtype of that name, or raise NotImplementedError."""

    @abstractmethod
    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        """Make a tensor, without a copy where that is possible."""

    @abstractmethod
    def is_tensor(self, value: object) -> bool:
        """Say whether a kernel may return this."""

    @abstractmethod
    def dtype_name(self, tensor: Any) -> str:
        """Name a tensor's dtype, as the protocol does if it has that dtype."""

    @abstractmethod
    def store(self, tensor: Any, destination: memoryview) -> None:
        """Write the elements of a tensor that has some, in row-major order."""

    def lacks(self, dtype: str) -> bool:
        """Say whether the device is without the dtype of that name."""
        try:
            self.dtype(dtype)
        except NotImplementedError:
            return True
        return False

    def writable(self, leaf: Any) -> Any:
        """Return a tensor that is being differentiated in a form that a kernel may change."""
        return leaf

    def has_history(self, tensor: Any) -> bool:
        """Say whether a kernel has changed what `writable` returned, as far as autograd knows."""
        return False

    def geometry(self, tensor: Any) -> object:
        """Return what, apart from the elements, a kernel must leave alone in an argument."""
        return tuple(tensor.shape)

    def take_over_process(self) -> None:
        """Make the global settings that a worker with a process of its own starts from."""

    def begin(self, call: Message, *, own_ops: bool) -> None:
        """Get ready for a call, before any of its tensors is loaded."""

    def follow(self, request: Message | None, inputs: Mapping[str, Any]) -> None:
        """Trace the coming passes as a call's `trace` asks, or not at all."""

    def followed(self) -> Message:
        """Return what a reply says of the passes that were traced."""
        return {}

    def fuse(
        self, kernel: partial[Any], chain: list[partial[Any]]
    ) -> tuple[partial[Any], list[partial[Any]]]:
        """Return a kernel and the steps that follow it, as they are to be run."""
        return kernel, chain

    def trace(
        self, kernel: partial[Any], forward: Callable[[Kernel], list[Any]], leaves: list[Any]
    ) -> list[Any]:
        """Run `forward` on a kernel, in such a way that `differentiate` can follow."""
        return forward(kernel)

    def differentiate(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> list[Any]:
        """Pull (output, upstream) pairs back to each leaf. None where no gradient arrives."""
        raise NotImplementedError("this framework has no gradients")

    def differentiate_and_retain(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> None:
        """Make a backward pass that leaves the graph for another."""
        raise NotImplementedError("this framework has no graph to retain")

    def realize(self, tensors: list[Any]) -> list[Any]:
        """Start computing tensors that are lazy."""
        return tensors

    def synchronize(self) -> None:
        """Wait for the device. Raises if an earlier failure has left it unusable."""

    def clock(self) -> float:
        """Tell the time in seconds, once the device is idle."""
        self.synchronize()
        return perf_counter()

    def stopwatch(self, *, timed: bool) -> Stopwatch:
        """Make one for a run that is about to begin. Unless it is `timed`, each mark must wait."""
        return _HostStopwatch(self.clock)

    def spell(self, steps: list[partial[Any]]) -> Message:
        """Write some of `ops`, bound to their arguments, as the `source` of a reply."""
        return {"source": spelling.spell(self.is_tensor, steps)}

    def poison(self, input_bytes: int) -> None:
        """Remove earlier results from any memory that the library keeps for reuse."""

    def is_refusal(self, error: BaseException) -> bool:
        """Say whether this is how one of `ops` reports a case that it does not implement."""
        return False

    def settings(self) -> list[Setting]:
        """List the global settings that one kernel must not change for the next."""
        return []

    def why_not_as_asked(self) -> str | None:
        """Say why other code than the user's own has run since this was last asked, if it has."""
        return None

    def notes(self) -> list[str]:
        """List the current settings that bear on precision."""
        return []

    def notes_for_kernels(self) -> list[str]:
        """Word them for a user's kernels, which need not heed them."""
        return self.notes()


def require(name: str) -> None:
    """Explain the absence of a package, or of numpy."""
    for package in (name, "numpy"):
        if importlib.util.find_spec(package) is None:
            fix = "run `opcheck setup`, install" if name in ("torch", "numpy") else "install"
            raise WorkerError(
                f"{package} is not installed in {sys.executable}; "
                f"{fix} it there, or choose another interpreter with --python"
            )


def class_of(name: str) -> Callable[[str | None], Framework]:
    """Import a framework, which touches no device."""
    if name not in _BACKENDS:
        raise WorkerError(f"unknown framework `{name}`; there are {', '.join(_BACKENDS)}")
    require(name.partition(".")[0])
    module, cls = _BACKENDS[name]
    imported = importlib.import_module(f".{module}", __package__)
    found: Callable[[str | None], Framework] = getattr(imported, cls)
    return found


def start(name: str, device: str | None, *, is_guest: bool = False) -> Framework:
    """With `is_guest`, the process is the user's own, and its settings hold."""
    framework = class_of(name)(device)
    if not is_guest:
        framework.take_over_process()
    return framework
