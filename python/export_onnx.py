"""Write the backend test cases of the installed onnx into a folder, as KIND/NAME/.

The runner passes this text to `python -c`, with the folder as its argument.
"""

from __future__ import annotations

import sys

# `python -c` searches the working folder first, where a checkout of onnx would shadow the package.
sys.path[:] = [entry for entry in sys.path if entry]

import json
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

# The last two are in older releases only.
KINDS = ("node", "simple", "real", "pytorch-converted", "pytorch-operator")


def message(value: Any, declared: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        # Files are matched to the graph by name where they can be.
        value.name = declared.name
        return value
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if declared.type.HasField("map_type"):
        return numpy_helper.from_dict(value, declared.name)
    return numpy_helper.from_array(np.asarray(value), declared.name)


def free_inputs(graph: Any) -> list[Any]:
    weights = {tensor.name for tensor in graph.initializer}
    return [declared for declared in graph.input if declared.name not in weights]


def write(folder: Path, model: Any, data_sets: Iterable[tuple[Any, Any]]) -> None:
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    ends = {"input": free_inputs(model.graph), "output": model.graph.output}
    for number, data_set in enumerate(data_sets):
        home = folder / f"test_data_set_{number}"
        home.mkdir()
        for (role, slots), values in zip(ends.items(), data_set):
            for index, (value, declared) in enumerate(zip(values, slots)):
                encoded = message(value, declared).SerializeToString()
                (home / f"{role}_{index}.pb").write_bytes(encoded)


def write_network(folder: Path, source: Path) -> None:
    """Write a real model, whose outputs lie beside it and are for the official runner's input."""
    model = onnx.load(source)
    inputs = [Runner.generate_dummy_data(declared) for declared in free_inputs(model.graph)]
    outputs = [
        onnx.load_tensor(source.with_name(f"{source.stem}_output_{index}.pb"))
        for index in range(len(model.graph.output))
    ]
    write(folder, model, [(inputs, outputs)])


def export(case: Any, folder: Path) -> None:
    if case.model_dir:
        shutil.copytree(case.model_dir, folder, copy_function=shutil.copyfile)
    elif case.model:
        write(folder, case.model, case.data_sets)
    elif case.url.startswith("onnx/"):
        write_network(folder, Path(onnx.__file__).parent.parent / case.url)
    else:
        # Old releases name a download.
        return
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def main() -> None:
    warnings.simplefilter("ignore")
    for kind in KINDS:
        if kind == "node" or Path(loader.DATA_DIR, kind).is_dir():
            home = Path(sys.argv[1], kind)
            home.mkdir()
            for case in loader.load_model_tests(kind=kind):
                export(case, home / case.name)


if __name__ == "__main__":
    main()
