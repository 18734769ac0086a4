"""Calls a spec's `prepare`, which makes structured inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import results
from .arguments import Arguments
from .channel import Message
from .errors import WorkerError
from .framework import Framework, Kernel
from .memory import SharedFile
from .numpy_backend import Numpy


def run(
    function: Kernel, call: Message, framework: Framework, arguments: Arguments, outputs: SharedFile
) -> Message:
    inputs: dict[str, Any] = {}
    attrs: dict[str, Any] = {}
    for argument in call["op"]["args"]:
        name, value = argument["name"], argument["value"]
        if isinstance(value, dict) and "dtype" in value:
            attrs[name] = value["dtype"]
            continue
        decoded = arguments.decode(value, name)
        is_input = isinstance(decoded, list) or framework.is_tensor(decoded)
        (inputs if is_input else attrs)[name] = decoded

    given = dict(inputs)
    returned = function(inputs, attrs, call["prepare"])
    if returned is not None and not isinstance(returned, Mapping):
        raise WorkerError(f"it returned a {type(returned).__name__}, not a dict of inputs")
    assigned = {name: value for name, value in inputs.items() if value is not given.get(name)}
    made: dict[str, Any] = {}
    for name, value in {**assigned, **(returned or {})}.items():
        if isinstance(given.get(name), list):
            made |= {f"{name}.{index}": item for index, item in enumerate(value)}
        else:
            made[str(name)] = value

    arrays = [_array(framework, name, value) for name, value in made.items()]
    values = results.export(Numpy(None), arrays, outputs)
    arguments.settle()
    return {"outputs": values, "names": list(made), "forward_ms": 0.0}


def _array(framework: Framework, name: str, value: Any) -> Any:
    """Read a tensor, or plain Python numbers, as a numpy array."""
    if framework.is_tensor(value) and not isinstance(value, (np.ndarray, np.generic)):
        dtype = framework.dtype_name(value)
        wide = "float64" if "float" in dtype else dtype
        return np.array(value.tolist(), wide).reshape(tuple(value.shape))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise WorkerError(f"it returned no numbers for `{name}`")
    return array
