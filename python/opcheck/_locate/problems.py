"""The two models of a problem in KernelBench's form, with the same parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from opcheck_worker import torch_modules
from opcheck_worker.problem import Problem, partner_names
from opcheck_worker.problem_spec import has_finite_results, signed, varied

from .state import State, copied


def models_of(
    problem: Problem, model_class: Any, solution: Mapping[str, Any]
) -> tuple[Any, Any, list[Any]]:
    """Give the solution's model, the problem's, and the arguments."""
    reference = problem.reference()
    model = problem.build(model_class).train(reference.training)
    names = partner_names(model, reference)
    offered = {held.name: held for held in torch_modules.state([reference])}
    with torch.no_grad():
        for held in offered.values():
            held.tensor.copy_(varied(held))
        for held, name in zip(torch_modules.state([model]), names):
            if name:
                held.tensor.copy_(offered[name].tensor)
    device = solution["device"] or "cpu"
    model.to(device)
    args = _inputs(problem, reference)
    args = [value.to(device) if torch.is_tensor(value) else value for value in args]
    return torch.compile(model) if solution["compiles"] else model, reference, args


def _inputs(problem: Problem, reference: Any) -> list[Any]:
    """Prefer inputs of both signs, since a missing relu shows only on those."""
    spread = [signed(value) for value in problem.inputs(0)]
    with State(reference).on_copies(), torch.no_grad():
        is_in_domain = has_finite_results(lambda: reference(*copied(spread)))
    return spread if is_in_domain else problem.inputs(0)
