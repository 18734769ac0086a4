"""Writes a spec of random tensors that lie close to the limit of `{rtol, atol}`, on either side,
and how many elements of each numpy refuses."""

import json
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
cases, expected = [], []
for index in range(600):
    dtype = ["float64", "float32", "float16"][index % 3]
    rtol, atol = 10.0 ** random.uniform(-7, -1, 2) * random.integers(0, 2, 2)
    count = random.integers(1, 5)
    want = (random.normal(size=count) * 10.0 ** random.integers(-4, 4)).astype(dtype).astype(float)
    reach = random.choice([0, 0.5, 1 - 1e-15, 1, 1, 1 + 1e-15, 2], count)
    got = want + random.choice([-1, 1], count) * reach * (atol + rtol * abs(want))
    got = got.astype(dtype).astype(float)
    for tensor in (got, want):
        special = random.random(count) < 0.08
        tensor[special] = random.choice([np.nan, np.inf, -np.inf], special.sum())
    expected.append(int((~np.isclose(got, want, rtol, atol, equal_nan=True)).sum()))
    inputs = {"got": {"values": got.tolist()}, "want": {"values": want.tolist()}}
    cases.append({"dtype": dtype, "tolerance": {"rtol": rtol, "atol": atol}, "inputs": inputs})

spec = {"op": "pair", "reference": "numpy@pair.py:want", "cases": cases}
Path("pairs.json").write_text(json.dumps(spec))
Path("expected.json").write_text(json.dumps(expected))
