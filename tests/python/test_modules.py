"""`opcheck.check` on modules."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opcheck


def network():
    return nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 4))


def test_parameters_get_gradients_and_buffers_are_updates():
    model = network()
    before = copy.deepcopy(model.state_dict())
    parameters = list(model.parameters())
    names = opcheck.check(model, copy.deepcopy(model), (torch.randn(9, 12),)).tensors
    assert {"grad.0.weight", "grad.1.bias", "after.1.running_var"} <= set(names)
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    assert all(a is b and a.grad is None for a, b in zip(parameters, model.parameters()))


def test_a_wrong_update_of_a_buffer_fails():
    reference = network()
    kernel = copy.deepcopy(reference)
    kernel[1].momentum = 0.11
    with pytest.raises(opcheck.Mismatch, match=r"after\.1\.running_mean"):
        opcheck.check(kernel, reference, (torch.randn(9, 12),))


class Average(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate
        self.calls = 0
        self.register_buffer("mean", torch.ones(5))

    def forward(self, x):
        self.calls += 1
        self.mean = self.mean.lerp(x.mean(0), self.rate)
        return x.tanh()


def test_a_buffer_that_is_assigned_is_an_update_too():
    kernel = Average(0.1)
    assert "after.mean" in opcheck.check(kernel, Average(0.1), (torch.randn(3, 5),)).tensors
    assert (kernel.calls, kernel.mean.tolist()) == (0, [1] * 5)
    with pytest.raises(opcheck.Mismatch, match=r"after\.mean"):
        opcheck.check(Average(0.2), Average(0.1), (torch.randn(3, 5),))


def test_a_function_may_use_the_parameters_of_the_reference():
    layer = nn.Linear(12, 5)
    x = torch.randn(3, 12)
    assert (
        "grad.bias" in opcheck.check(lambda x: x @ layer.weight.T + layer.bias, layer, (x,)).tensors
    )
    with pytest.raises(opcheck.Mismatch, match=r"grad\.bias"):
        opcheck.check(lambda x: F.linear(x, layer.weight, layer.bias.detach()), layer, (x,))


class Renamed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.w = nn.Parameter(layer.weight.detach().clone())
        self.b = nn.Parameter(layer.bias.detach().clone()[None])

    def forward(self, x):
        return x @ self.w.T + self.b


def test_parameters_are_paired_by_value_and_the_unpaired_are_named():
    layer = nn.Linear(12, 5)
    with pytest.warns(opcheck.CheckWarning, match=r"no gradient was checked for 1 .*\[5\]"):
        result = opcheck.check(Renamed(layer), layer, (torch.randn(3, 12),))
    assert "grad.weight" in result.tensors


def test_each_module_keeps_its_own_values():
    with pytest.raises(opcheck.Mismatch, match="different values for `weight`"):
        opcheck.check(nn.Linear(12, 5), nn.Linear(12, 5), (torch.randn(3, 12),))


def test_a_narrow_module_is_held_against_a_wide_one():
    reference = network().eval()
    kernel = copy.deepcopy(reference).bfloat16()
    x = torch.randn(9, 12, dtype=torch.bfloat16)
    assert opcheck.check(kernel, reference, (x,)).tensors["output"]["dtype"] == "bfloat16"


def test_a_model_of_integers_and_shared_weights():
    model = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20, bias=False))
    model[1].weight = model[0].weight
    result = opcheck.check(model, model, (torch.randint(20, (2, 7)),))
    assert list(result.tensors) == ["output", "grad.0.weight"]
