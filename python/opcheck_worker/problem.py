"""Runs the models of KernelBench's form: a problem's `Model`, and a solution's `ModelNew`."""

from __future__ import annotations

import runpy
from typing import Any

import torch

from . import delegation, torch_modules
from .errors import WorkerError, summary
from .torch_modules import Held, Substitution

_REQUIRED = ("Model", "get_inputs", "get_init_inputs")


class Problem:
    def __init__(self, path: str) -> None:
        try:
            self._names = runpy.run_path(path)
        except (Exception, SystemExit) as error:
            raise WorkerError(f"cannot import {path}: {summary(error)}") from error
        for name in _REQUIRED:
            if not callable(self._names.get(name)):
                wanted = ", ".join(f"`{name}`" for name in _REQUIRED)
                raise WorkerError(f"{path} has no `{name}`; a problem has {wanted}")

    def inputs(self, seed: int) -> list[Any]:
        torch.manual_seed(seed)
        return list(self._names["get_inputs"]())

    def build(self, model_class: Any = None) -> Any:
        """Make a model, by default the problem's own. Each gets the same random numbers."""
        torch.manual_seed(0)
        arguments = self._names["get_init_inputs"]()
        torch.manual_seed(0)
        return (model_class or self._names["Model"])(*arguments)

    def reference(self) -> Any:
        """Make the problem's model, in the mode in which it is deterministic."""
        model = self.build()
        has_dropout = any("Dropout" in type(part).__name__ for part in model.modules())
        return model.eval() if has_dropout else model


class Runner:
    """A model as a function of its inputs, and by keyword, of the problem's parameters."""

    def __init__(self, path: str, model_class: Any) -> None:
        self._problem = Problem(path)
        self._reference = self._problem.reference()
        self._model = self._problem.build(model_class)
        if not self._reference.training:
            self._model.eval()
        self._device = torch.device("cpu")
        self._names = partner_names(self._model, self._reference)
        #: The arguments of the first call, until it has been seen whether that delegates.
        self._first: tuple[list[Any], dict[str, Any]] | None = None
        self._is_delegated: bool | None = None

    def __call__(self, /, *inputs: Any, **state: Any) -> Any:
        tensors = [value for value in (*inputs, *state.values()) if torch.is_tensor(value)]
        if tensors[0].device != self._device:
            self._device = tensors[0].device
            self._model.to(self._device)
            self._reference.to(self._device)
        if self._is_delegated is None and self._first is None and tensors[0].dtype != torch.float64:
            self._first = _copies(inputs, state)
        return _run(self._model, self._names, inputs, state)

    def is_delegated(self) -> bool:
        if self._is_delegated is None and self._first:
            first, self._first = self._first, None
            own_names = [held.name for held in torch_modules.state([self._reference])]
            self._is_delegated = delegation.is_delegated(
                _logged(self._model, self._names, *_copies(*first)),
                _logged(self._reference, own_names, *first),
            )
        return bool(self._is_delegated)


def partner_names(model: Any, reference: Any) -> list[str | None]:
    """Name the problem's tensor for each parameter and buffer of the model."""
    wanted = torch_modules.state([model])
    offered = torch_modules.state([reference])
    tests = [torch_modules.is_namesake, torch_modules.is_equal, _is_of_one_kind]
    matched = torch_modules.match(wanted, offered, tests)
    taken = {held.name for held in matched.values()}
    unfed = [held for held in wanted if held.name not in matched and not held.is_buffer]
    unused = [held for held in offered if held.name not in taken and not held.is_buffer]
    if unfed and unused:
        raise NotImplementedError(
            f"the models cannot get the same parameters: the solution's `{unfed[0].name}` is "
            f"{list(unfed[0].tensor.shape)}, and the problem's `{unused[0].name}` is "
            f"{list(unused[0].tensor.shape)}"
        )
    return [matched[held.name].name if held.name in matched else None for held in wanted]


def _is_of_one_kind(first: Held, second: Held) -> bool:
    return not first.is_buffer and not second.is_buffer


def _copies(inputs: Any, state: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    def copy(value: Any) -> Any:
        return value.clone() if torch.is_tensor(value) else value

    return [copy(value) for value in inputs], {name: copy(value) for name, value in state.items()}


def _substitution(model: Any, names: Any, state: dict[str, Any]) -> Any:
    places = zip(torch_modules.state([model]), names)
    return Substitution([model]).of({id(held.tensor): state[name] for held, name in places if name})


def _run(model: Any, names: Any, inputs: Any, state: dict[str, Any]) -> Any:
    with torch.no_grad(), _substitution(model, names, state):
        return model(*inputs)


def _logged(model: Any, names: Any, inputs: Any, state: dict[str, Any]) -> delegation.Work:
    with torch.no_grad(), _substitution(model, names, state):
        return delegation.watch(model, inputs)
