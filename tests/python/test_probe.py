"""`opcheck.probe`."""

import numpy as np
import pytest
import torch

import opcheck


def reference(x, weight):
    return x.tanh() * weight


def drops_the_tail(x, weight):
    return reference(x, weight) * (torch.arange(x.shape[-1]) < x.shape[-1] // 8 * 8)


def test_a_fault_that_the_example_misses_is_found_and_shrunk():
    args = (torch.randn(4, 16), torch.randn(16))
    opcheck.check(drops_the_tail, reference, args)
    with pytest.raises(opcheck.Mismatch, match="`x_dim1` is no multiple of 8") as caught:
        opcheck.probe(drops_the_tail, reference, args)
    assert len(caught.value.result.faults) == 1


def test_a_sound_module_passes_and_keeps_its_sizes():
    layer = torch.nn.Linear(6, 3)
    result = opcheck.probe(layer, layer, (torch.randn(4, 6),), budget=3)
    statuses = [case["status"] for case in result.report["cases"]]
    assert (result.status, result.faults) == ("pass", [])
    assert statuses.count("pass") > 0.7 * len(statuses) > 10


def test_an_op_of_the_catalog():
    def naive(x, dim):
        return x.exp() / x.exp().sum(dim, keepdim=True)

    with pytest.raises(opcheck.Mismatch, match="fails only for"):
        opcheck.probe(naive, op="softmax", dtype=torch.float32, budget=2)
    assert opcheck.probe(np.abs, op="abs", framework="numpy", budget=1).status == "pass"
    with pytest.raises(ValueError, match="did you mean `softmax`"):
        opcheck.probe(naive, op="softmx")


def test_a_kernel_that_refuses_everything_is_no_pass():
    def refuses(_x):
        raise NotImplementedError

    with pytest.raises(opcheck.Unchecked):
        opcheck.probe(refuses, op="relu")
