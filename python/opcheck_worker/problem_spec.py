"""Writes the spec of a problem in KernelBench's form."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import example, torch_modules
from .channel import Message
from .errors import WorkerError
from .example import Example, Names
from .kernels import PROBLEM_PREFIX
from .problem import Problem
from .torch_modules import Held, Substitution

_SEEDS = (0, 1, 2)
#: About the bytes that a traced check takes for each element of the inputs, parameters and outputs,
_BYTES_PER_ELEMENT = 120
#: and for each element of the largest intermediate result.
_BYTES_PER_INTERMEDIATE = 40


def describe(request: Message) -> str:
    """Answer a `problem` request, which has a `path`, a `folder` for tensors, and `memory`."""
    path = request["path"]
    problem = Problem(path)
    _require_memory(problem, path, request["memory"])
    writer = _Writer(problem, request["folder"])
    place = path.replace("$", "$$")
    spec = {
        "name": Path(place).stem,
        "op": PROBLEM_PREFIX + place,
        "reference": f"torch@./{Path(place).name}:Model",
        "grad": False,
    }
    if request["around"]:
        spec |= writer.around(problem.inputs(0))
    else:
        spec["cases"] = writer.cases()
    return json.dumps(spec, indent=1)


class _Largest(TorchFunctionMode):  # type: ignore[misc]
    elements = 0

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.elements = max(self.elements, _elements(result))
        return result


def _elements(value: Any) -> int:
    if isinstance(value, (tuple, list)):
        return sum(map(_elements, value))
    return int(value.numel()) if isinstance(value, torch.Tensor) else 0


def _require_memory(problem: Problem, path: str, available: int | None) -> None:
    """Count the elements on the meta device, which allocates none."""
    elements = 0
    largest = _Largest()
    # A model that needs values cannot run there. What has been counted by then is a lower bound.
    with suppress(Exception), torch.device("meta"):
        inputs = problem.inputs(0)
        elements += _elements(inputs)
        model = problem.build()
        elements += _elements([held.tensor for held in torch_modules.state([model])])
        with largest, torch.no_grad():
            elements += _elements(model(*inputs))
    needed = _BYTES_PER_ELEMENT * elements + _BYTES_PER_INTERMEDIATE * largest.elements
    if available is not None and needed > available:
        raise WorkerError(
            f"{path} is too large: its {elements:,} elements need about {needed / 1e9:,.1f} GB in "
            f"float64 with their bounds, and {available / 1e9:.1f} GB are free. "
            "Make its sizes smaller"
        )


def varied(held: Held) -> Any:
    """Give other values to a parameter or a running statistic whose elements are all equal."""
    tensor = held.tensor.detach()
    is_learned = not held.is_buffer or "running_" in held.name
    if not is_learned or not tensor.is_floating_point() or tensor.numel() == 0:
        return tensor
    first = tensor.flatten()[0]
    if (tensor != first).any():
        return tensor
    return tensor + (torch.rand_like(tensor) - 0.5) * (first.abs() if first != 0 else 1)


class _Writer:
    def __init__(self, problem: Problem, folder: str) -> None:
        self._problem = problem
        self._folder = folder
        self._model = problem.reference()
        self._state = torch_modules.state([self._model])
        self._values = {held.name: varied(held) for held in self._state}
        self._examples = {name: torch_modules.example_of(x) for name, x in self._values.items()}

    def cases(self) -> list[dict[str, Any]]:
        cases = []
        for seed in _SEEDS:
            inputs = self._problem.inputs(seed)
            cases.append({"name": f"seed{seed}", **self._case(inputs)[0]})
        cases[-1]["calls"] = "refilled"
        spread = [signed(value) for value in inputs]
        is_other = any(new is not old for new, old in zip(spread, inputs))
        if is_other and has_finite_results(lambda: self._run(spread)[0]):
            cases.append({"name": "signed", **self._case(spread)[0]})
        return cases

    def around(self, inputs: list[Any]) -> dict[str, Any]:
        case, examples = self._case(inputs)
        numbers = [*inputs, *(value for part in self._model.modules() for value in _settings(part))]
        sizes = [number for number in numbers if type(number) is int]
        matrix = example.loosen(case["inputs"], examples, self._values, sizes)
        return case | {"matrix": matrix} if matrix else case

    def _case(self, inputs: list[Any]) -> tuple[dict[str, Any], dict[str, Example]]:
        names = Names()
        for name in self._values:
            names.take(name)
        order = [names.take(f"input{index or ''}") for index in range(len(inputs))]
        given = dict(zip(order, inputs))
        tensors = {name: value for name, value in given.items() if torch.is_tensor(value)}
        attrs = {name: value for name, value in given.items() if name not in tensors}
        for value in attrs.values():
            if not isinstance(value, (bool, int, float)):
                kind = type(value).__name__
                raise WorkerError(f"`get_inputs` gives a {kind}, which is no tensor or number")
        examples = {name: torch_modules.example_of(x) for name, x in tensors.items()}
        examples |= self._examples
        dtype = example.case_dtype(examples.values())
        entries = {name: one.entry(self._folder, dtype) for name, one in examples.items()}
        _, after = self._run(inputs)
        for name, value in zip(order, after):
            if name in tensors and not torch_modules.have_same_bits(value, tensors[name]):
                entries[name]["mutate"] = "allow"
        for held in self._state:
            if held.is_buffer:
                entries[held.name]["mutate"] = "allow"
        return {"dtype": dtype, "inputs": entries, "attrs": attrs, "args": order}, examples

    def _run(self, inputs: list[Any]) -> tuple[Any, list[Any]]:
        """Return the model's result, and the inputs as it leaves them."""
        copies = [value.clone() if torch.is_tensor(value) else value for value in inputs]
        given = {id(held.tensor): self._values[held.name].clone() for held in self._state}
        with torch.no_grad(), Substitution([self._model]).of(given):
            return self._model(*copies), copies


def has_finite_results(run: Callable[[], Any]) -> bool:
    """Say whether the inputs of this run lie within the model's domain."""
    try:
        result = run()
    except (RuntimeError, ValueError, AssertionError):
        return False
    outputs = result if isinstance(result, (tuple, list)) else [result]
    return all(output.isfinite().all() for output in outputs if torch.is_tensor(output))


def _settings(module: Any) -> list[Any]:
    """List the values of a module's public attributes, with their tuples spread out."""
    values = [value for name, value in vars(module).items() if not name.startswith("_")]
    return [item for value in values for item in (value if type(value) is tuple else [value])]


def signed(value: Any) -> Any:
    """Spread what `torch.rand` gave over both signs, since a missing relu shows only then."""
    if not torch.is_tensor(value) or not value.is_floating_point() or value.numel() < 2:
        return value
    is_uniform = 0 <= value.min() < value.max() < 1
    return 4 * value - 2 if is_uniform else value
