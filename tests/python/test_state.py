"""What lies around a call's tensors: other state, shared memory, and the limits of the dtype."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import opcheck


class Cache:
    def __init__(self):
        self.keys = torch.zeros(8)


def test_a_write_to_what_is_no_input_is_refused_and_undone():
    cache = Cache()

    def by_argument(x, cache):
        cache.keys.copy_(x)
        return x * 2

    def by_assignment(x, cache):
        cache.more = x + 1
        return x * 2

    x = torch.randn(8)
    for reference in (by_argument, by_assignment):
        with pytest.raises(opcheck.Unchecked, match=r"changes `cache\.\w+`, which is no input"):
            opcheck.check(lambda x, _: x * 2, reference, (x, cache))
    with pytest.raises(opcheck.Unchecked, match=r"changes `cache\.keys`"):
        opcheck.check(lambda x: x * 2, lambda x: by_argument(x, cache), (x,))
    assert list(vars(cache)) == ["keys"]
    assert not cache.keys.any()


def test_an_assignment_to_an_argument_is_judged():
    def reference(state, g):
        state["m"] = state["m"] * 0.9 + g
        return g * 2

    def in_place(state, g):
        state["m"].mul_(0.9).add_(g)
        return g * 2

    args = ({"m": torch.randn(8)}, torch.randn(8))
    assert "new_state_m" in opcheck.check(in_place, reference, args).tensors
    with pytest.raises(opcheck.Mismatch, match="new_state_m"):
        opcheck.check(lambda _, g: g * 2, reference, args)


def test_a_module_is_found_behind_an_attribute():
    suite = SimpleNamespace(norm=torch.nn.BatchNorm1d(4), other=torch.nn.Linear(4, 4))
    x = torch.randn(6, 4)
    result = opcheck.check(lambda x: suite.norm(x) * 1, lambda x: suite.norm(x) + 0, (x,))
    assert {"grad.weight", "after.running_mean"} <= set(result.tensors)
    assert suite.norm.num_batches_tracked == 0


def test_inputs_may_share_a_buffer_but_not_the_elements_that_are_written():
    buffer = torch.randn(4, 8)
    opcheck.check(torch.Tensor.add_, torch.Tensor.add_, (buffer[:, :4], buffer[:, 4:]))
    with pytest.raises(opcheck.Unchecked, match="overlaps"):
        opcheck.check(torch.Tensor.add_, torch.Tensor.add_, (buffer[:, :4], buffer[:, 3:7]))


def test_copies_keep_their_attributes_and_gradient():
    def step(p):
        if p.grad is not None:
            p.sub_(getattr(p, "rate", 0) * p.grad)

    p = torch.randn(8)
    p.grad = torch.randn(8)
    p.rate = 0.1
    opcheck.check(step, step, (p,))
    with pytest.raises(opcheck.Mismatch, match=r"after\.p"):
        opcheck.check(lambda _: None, step, (p,))


def test_a_weight_that_cannot_train_fails():
    reference = torch.nn.Linear(4, 4)
    kernel = torch.nn.Linear(4, 4)
    kernel.load_state_dict(reference.state_dict())
    kernel.weight.requires_grad = False
    with pytest.raises(opcheck.Mismatch, match=r"grad\.weight"):
        opcheck.check(kernel, reference, (torch.randn(3, 4),))


@pytest.mark.filterwarnings("ignore:weak")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.rms_norm(x * 0.001, [16]),
        lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min),
        lambda x: x.clamp(min=torch.finfo(x.dtype).tiny).log(),
        lambda x: x.abs() + torch.finfo((x * 2).dtype).eps,
        lambda x: x.masked_fill(x < 0, -torch.inf).nan_to_num(),
        lambda x: F.silu(x - 90),
    ],
)
def test_a_reference_gets_the_limits_of_the_dtype(function, dtype):
    x = torch.linspace(-2, 2, 64).view(4, 16).to(dtype)
    assert opcheck.check(function, function, (x,)).status == "pass"


def test_a_norm_without_the_default_eps_fails():
    x = torch.randn(4, 16) * 0.001
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda x: F.rms_norm(x, [16], eps=0.0), lambda x: F.rms_norm(x, [16]), (x,))


def test_a_reference_that_fails_its_own_check_is_named():
    def clamped(x):
        return x.clamp(-1, 1) if x.dtype == torch.float16 else x * 1

    with pytest.raises(opcheck.Mismatch, match="the reference fails this check too"):
        opcheck.check(clamped, clamped, (torch.linspace(-2, 2, 64).half(),))
