"""A matmul whose order of summation the variable ORDER chooses."""

import os

import numpy as np


def matmul(a, b):
    terms = a[:, None, :] * b.T[None]
    order = os.environ.get("ORDER", "blocked")
    if order == "absent":
        raise NotImplementedError("no matmul")
    if order == "sequential":
        return terms.cumsum(-1)[..., -1]
    if order == "shuffled":
        terms = np.random.default_rng().permutation(terms, axis=-1)
    blocks = terms.reshape(*terms.shape[:2], -1, 64).cumsum(-1)[..., -1]
    return blocks.cumsum(-1)[..., -1]
