"""Names the forms of call that PyTorch's OpInfo samples have, and that no probe case has.

A form is one trait of a call, such as the rank of an input, the sign of a number, the order of a
list of axes, or the way in which two shapes broadcast on one axis.

Each line of the standard input is JSON: an `op`, its `params` with their defaults, and its `cases`.
"""

import itertools
import json
import math
import re
import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

# The forms that the probe leaves out, and why.
LEFT_OUT = {
    "(batch|instance)_norm: `momentum` is negative": "it means nothing",
    "batch_norm: `(input` has 1 dimensions|running_.* is empty)": "the sample has no channels",
    "(group|layer|rms)_norm: `eps` is negative": "the results are mostly NaN",
    "scaled_dot_product_attention: `dropout_p` is positive": "the results are random",
    "embedding: `sparse` is True": "sparse tensors cannot be judged",
    "norm: `p` is 'nuc'": "a matrix norm is another op",
}
MOST_AXES = 5
# The inputs that broadcast against each other, and how many trailing axes take no part in that.
BROADCASTING = {
    "matmul": (["input", "other"], 2),
    "where": (["condition", "input", "other"], 0),
    "clamp": (["input", "min", "max"], 0),
    "pow": (["input", "exponent"], 0),
    "binary_cross_entropy": (["input", "weight"], 0),
    "binary_cross_entropy_with_logits": (["input", "weight", "pos_weight"], 0),
}


def plain(value):
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape)}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, torch.dtype):
        return "a dtype"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def bind(op, names, sample):
    """The sample's arguments by name, with a list of tensors spread out as in a spec."""
    values = [sample.input, *sample.args]
    # Some samples are for a wrapper or an overload that takes its arguments in another order.
    if op in ("where", "embedding"):
        values[:2] = values[1::-1]
    if op in ("var", "std") and isinstance(values[-1], bool):
        names = ["input", "unbiased"]
    arguments = {name: plain(value) for name, value in zip(names, values)}
    arguments.update({name: plain(value) for name, value in sample.kwargs.items()})
    for index, tensor in enumerate(arguments.pop("tensors", [])):
        arguments[f"tensors.{index}"] = tensor
    return arguments


def sign(number):
    if not isinstance(number, (int, float)):
        return repr(number)
    return "negative" if number < 0 else "positive" if number > 0 else "zero"


def forms_of_axes(axes, rank):
    yield "has " + " and ".join(sorted({"negative" if axis < 0 else "other" for axis in axes}))
    places = [axis % max(rank, 1) for axis in axes]
    yield "is in order" if places == sorted(places) else "is out of order"
    for place in places:
        yield f"names axis {place}"


def forms_of_value(name, value, rank):
    if isinstance(value, dict):
        yield f"has {min(len(value['shape']), MOST_AXES)} dimensions"
        yield "is empty" if 0 in value["shape"] else "has elements"
    elif isinstance(value, list):
        yield f"is a list of {len(value)}"
        if name in ("dim", "dims"):
            yield from forms_of_axes(value, rank)
        else:
            yield from (f"has an item that is {sign(item)}" for item in value)
            yield "is even" if len(set(value)) <= 1 else "is uneven"
    elif isinstance(value, bool):
        yield f"is {value}"
    else:
        yield f"is {sign(value)}"
        if name == "dim" and value is not None:
            yield from forms_of_axes([value], rank)


def forms_of_broadcast(first, second, trailing):
    pairs = list(itertools.zip_longest(first[::-1], second[::-1]))
    for axis, (a, b) in enumerate(pairs[trailing:], trailing + 1):
        if a != b:
            sizes = ["none" if size is None else "1" if size == 1 else "n" for size in (a, b)]
            yield f"are {sizes[0]} and {sizes[1]} on axis -{axis}"


def forms(op, defaults, arguments):
    shapes = {name: value["shape"] for name, value in arguments.items() if isinstance(value, dict)}
    rank = len(shapes.get("input", shapes.get("tensors.0", [])))
    for name, value in {**defaults, **arguments}.items():
        given = defaults.get(name) if value is None else value
        yield from (f"`{name}` {form}" for form in forms_of_value(name, given, rank))
    names, trailing = BROADCASTING.get(op, (["input", "other"], 0))
    for a, b in itertools.combinations([name for name in names if name in shapes], 2):
        for form in forms_of_broadcast(shapes[a], shapes[b], trailing):
            yield f"`{a}` and `{b}` {form}"


def samples(op):
    names = ["linalg.vector_norm"] if op == "vector_norm" else [op, f"nn.functional.{op}"]
    for info in op_db:
        if info.name in names:
            yield from info.sample_inputs("cpu", torch.float32)


def holes(described):
    op = described["op"]
    defaults = dict(described["params"])
    known = set()
    for case in described["cases"]:
        known.update(forms(op, defaults, json.loads(case)))
    calls = [bind(op, defaults, sample) for sample in samples(op)]
    # That one is torchvision's.
    assert calls or op == "deform_conv2d", f"{op} has no samples"
    for arguments in calls:
        for form in sorted(set(forms(op, defaults, arguments)) - known):
            known.add(form)
            hole = f"{op}: {form}"
            if not any(re.fullmatch(pattern, hole) for pattern in LEFT_OUT):
                yield f"{hole}, as in {json.dumps(arguments, default=str)}"


found = [hole for line in sys.stdin for hole in holes(json.loads(line))]
sys.exit("\n".join(found) or None)
