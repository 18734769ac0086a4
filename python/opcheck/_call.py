"""The caller's example as a flat list of inputs, and the two functions as functions of those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from opcheck_worker.example import Names

from . import _held, _library, _nested
from ._nested import Path
from ._outside import Outside
from ._result import Unchecked


@dataclass
class Input:
    name: str
    #: What the caller holds.
    array: Any
    wants_gradient: bool
    #: It is a module's parameter or buffer.
    is_state: bool = False
    is_buffer: bool = False
    #: The earlier input that is the same object.
    same_as: str | None = None
    #: The attributes that its copies get, such as `grad`.
    extras: dict[str, Any] = field(default_factory=dict)


class Call:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
    ) -> None:
        for role, function in (("kernel", kernel), ("reference", reference)):
            if not callable(function):
                raise TypeError(f"the {role} must be a function or a module, not {function!r:.60}")
        if not isinstance(args, (tuple, list)):
            raise TypeError("args must be a tuple: for a single argument, write `(x,)`")
        self._arguments = (tuple(args), dict(kwargs or {}))
        leaves = list(_nested.leaves(self._arguments))
        values = [value for _, value in leaves]
        #: The arguments that are passed as they are.
        self.constants = values
        of_kernel = _held.modules(kernel, values)
        of_reference = _held.modules(reference, values)
        self.pairs = _held.pairs(of_kernel, of_reference)
        self.library = _library.of(values + [pair.of_kernel for pair in self.pairs])

        self.inputs: list[Input] = []
        self._names = Names()
        #: The index of the input that each leaf of the arguments is.
        self._places: dict[Path, int] = {}
        positional = positional_names(reference, len(args)) or positional_names(kernel, len(args))
        self._positional = positional
        #: The places in the arguments to which the reference assigns, each with its name.
        self.assigned: dict[Path, str] = {}
        self._others = {}
        for path, value in leaves:
            if self.library.holds(value):
                self._places[path] = len(self.inputs)
                self._add(self.name_of(path), value).extras = self.library.extras(value)
            else:
                self._others[self.name_of(path)] = value
        self.kernel = Side(self, kernel, of_kernel)
        self.reference = Side(self, reference, of_reference)
        for pair in self.pairs:
            self.kernel.state[id(pair.of_kernel)] = len(self.inputs)
            self.reference.state[id(pair.of_reference)] = len(self.inputs)
            added = self._add(pair.name, pair.of_kernel)
            added.is_state = True
            added.is_buffer = pair.is_buffer
            added.wants_gradient |= pair.of_reference.requires_grad
            if pair.of_reference.requires_grad and not pair.of_kernel.requires_grad:
                self.kernel.frozen.add(id(pair.of_kernel))
        if not self.inputs:
            raise Unchecked("there is no tensor among the arguments")

    def _add(self, name: str, array: Any) -> Input:
        same_as = next((known.name for known in self.inputs if known.array is array), None)
        wants_gradient = self.library.wants_gradient(array)
        self.inputs.append(Input(self._names.take(name), array, wants_gradient, same_as=same_as))
        return self.inputs[-1]

    def name_of(self, path: Path) -> str:
        is_keyword, key, *rest = path
        if not is_keyword:
            key = self._positional[key] if self._positional else f"arg{key}"
        return ".".join(map(str, [key, *rest]))

    def watch_arguments(self) -> Outside:
        """Watch what the arguments that are passed as they are hold."""
        modules = {id(module) for module in self.reference.modules}
        others = {name: value for name, value in self._others.items() if id(value) not in modules}
        return Outside(self.library, others, self.reference.modules)

    def arguments(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Rebuild the arguments around tensors that stand for the inputs."""

        def replace(path: Path, value: Any) -> Any:
            index = self._places.get(path)
            if index is None:
                return value
            return self.library.lend(tensors[index], value, self.inputs[index].extras)

        args, kwargs = _nested.rebuilt(self._arguments, replace)
        return args, kwargs

    def differing(self) -> list[_held.Pair]:
        """List the pairs that hold other values in the kernel than in the reference."""
        if not self.pairs:
            return []
        from opcheck_worker.torch_modules import are_alike

        return [pair for pair in self.pairs if not are_alike(pair.of_kernel, pair.of_reference)]

    @contextmanager
    def preserved(self) -> Iterator[None]:
        with self.library.preserved(), self.kernel.preserved(), self.reference.preserved():
            yield


class Side:
    """The kernel or the reference."""

    def __init__(self, call: Call, function: Callable[..., Any], modules: list[Any]) -> None:
        self._call = call
        self._function = function
        self.modules = modules
        self._substitution = _held.substitution(modules)
        #: The index of the input that stands for each parameter and buffer, by its `id`.
        self.state: dict[int, int] = {}
        #: What it adds to some of those inputs to get its own values, by the same `id`.
        self.offsets: dict[int, Any] = {}
        #: Those that take no gradient, though their partners do.
        self.frozen: set[int] = set()
        #: The names of the outputs that the reference gives, once they are known.
        self.outputs: list[str] = []
        #: The dtype of each of those in its latest call.
        self.dtypes: dict[str, str] = {}
        #: The dtype that a Python float among the results gets.
        self.float_dtype = "float64"

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def watch(self) -> Outside:
        """Watch what its code names."""
        return Outside(self._call.library, _held.named_by(self._function), self.modules)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Leave the attributes of its modules as they were found."""
        found = [(part, dict(vars(part))) for module in self.modules for part in module.modules()]
        try:
            yield
        finally:
            for part, attributes in found:
                vars(part).clear()
                vars(part).update(attributes)

    def results(self, cleanup: ExitStack, tensors: Sequence[Any]) -> dict[str, Any]:
        """Call it, and name each leaf of its result but for None."""
        __tracebackhide__ = True
        args, kwargs = self._call.arguments(tensors)
        before = dict(_nested.leaves((args, kwargs)))
        if self._substitution:
            given = {key: tensors[index] for key, index in self.state.items()}
            given |= {key: given[key].detach() for key in self.frozen}
            for key, offset in self.offsets.items():
                given[key] = given[key] + offset
            cleanup.enter_context(self._substitution.of(given))
            result = self._function(*args, **kwargs)
            self._substitution.take_over_assignments(given)
        else:
            result = self._function(*args, **kwargs)
        names = Names()
        leaves = [*_nested.leaves(result), *self._assignments(before, (args, kwargs))]
        return {names.take(output_name(path)): leaf for path, leaf in leaves if leaf is not None}

    def _assignments(self, before: dict[Path, Any], arguments: Any) -> list[tuple[Path, Any]]:
        """Give what the arguments now hold wherever the reference assigns to them."""
        call = self._call
        after = dict(_nested.leaves(arguments))
        if self is call.reference:
            new = [path for path, leaf in after.items() if leaf is not before.get(path)]
            call.assigned |= {path: call.name_of(path) for path in new}
        return [(("new", name), after.get(path)) for path, name in call.assigned.items()]

    def as_tensor(self, leaf: Any) -> Any:
        """Return None for what is neither an array nor a number."""
        library = self._call.library
        tensor = library.adopt(leaf)
        if tensor is None and isinstance(leaf, (bool, int, float)):
            dtypes = {bool: "bool", int: "int64"}
            return library.number(leaf, dtypes.get(type(leaf), self.float_dtype))
        return tensor

    def call(self, cleanup: ExitStack, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> list[Any]:
        """Give the outputs in the reference's order, and then any others."""
        __tracebackhide__ = True
        if self is self._call.reference:
            # What it caches from its float64 inputs must not reach a later call, or the kernel.
            cleanup.enter_context(self.preserved())
        tensors = {name: self.as_tensor(leaf) for name, leaf in self.results(cleanup, args).items()}
        tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        self.dtypes = {name: self._call.library.dtype_name(x) for name, x in tensors.items()}
        wanted = [tensors.pop(name, None) for name in self.outputs]
        return wanted + list(tensors.values())


def positional_names(function: Any, count: int) -> list[str]:
    """Name the first `count` parameters, if the function has names for so many."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        return []
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]
    return names if len(names) >= count else []


def output_name(path: Path) -> str:
    """Name it as a spec would: `output`, `output1` and so on, or by its key."""
    first, *rest = path or (0,)
    if isinstance(first, int):
        first = f"output{first or ''}"
    return "_".join(map(str, [first, *rest])).replace(".", "_")
