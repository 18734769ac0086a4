"""`opcheck.check` on PyTorch's functions."""

import dataclasses
import random
import warnings
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opcheck


def rms_norm(x, weight, eps=1e-5):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight


def fused_rms_norm(x, weight, eps=1e-5):
    return F.rms_norm(x, weight.shape, weight, eps)


def example(dtype=torch.float32):
    x = torch.randn(6, 40, dtype=dtype, requires_grad=True)
    return x, torch.randn(40, dtype=dtype, requires_grad=True)


class ScaledGradient(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient * 1.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_a_sound_kernel_passes_and_a_wrong_one_fails(dtype):
    def reference(x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight

    result = opcheck.check(fused_rms_norm, reference, example(dtype))
    assert list(result.tensors) == ["output", "grad.x", "grad.weight"]
    assert "auto (traced)" in str(result)
    with pytest.raises(opcheck.Mismatch, match=r"output: .* elements are wrong") as caught:
        opcheck.check(lambda x, w: fused_rms_norm(x, w, 0.2), reference, example(dtype))
    assert isinstance(caught.value, AssertionError)
    assert caught.value.result.status == "fail"


def _rotated(x, angle):
    a, b = x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)


@pytest.mark.parametrize(
    ("function", "seed", "scales"),
    [
        # In each, the effects of two kinks or of two roundings cancel at one element.
        (lambda x, w, b: F.relu(x @ w + b), 11, {(1024, 128): 1, (128, 512): 11, (512,): 1}),
        (
            lambda x, w: F.max_pool2d(F.relu(F.conv2d(x, w, padding=1)), 2),
            1,
            {(8, 16, 48, 48): 1, (32, 16, 3, 3): 12},
        ),
        (_rotated, 7, {(16, 512, 64): 1, (512, 32): 1 / 3}),
    ],
)
def test_no_element_of_a_large_sound_gradient_fails_by_chance(function, seed, scales):
    torch.manual_seed(seed)
    args = [(torch.randn(shape) / by).bfloat16().requires_grad_() for shape, by in scales.items()]
    assert opcheck.check(function, function, tuple(args)).status == "pass"


def test_only_what_requires_a_gradient_gets_one_unless_told():
    def kernel(x, weight):
        return fused_rms_norm(x, ScaledGradient.apply(weight))

    x, weight = example()
    with pytest.raises(opcheck.Mismatch, match=r"grad\.weight"):
        opcheck.check(kernel, rms_norm, (x, weight))
    assert list(opcheck.check(kernel, rms_norm, (x, weight), grad=False).tensors) == ["output"]
    assert "grad.x" in opcheck.check(kernel, rms_norm, (x, weight.detach())).tensors
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(kernel, rms_norm, (x.detach(), weight.detach()), grad=True)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), pytest.raises(opcheck.Mismatch):
            opcheck.check(kernel, rms_norm, (x, weight))


def test_the_options_are_a_specs_keys():
    def kernel(x, weight):
        return fused_rms_norm(x, weight) * 1.0002

    with pytest.raises(opcheck.Mismatch):
        opcheck.check(kernel, rms_norm, example())
    opcheck.check(kernel, rms_norm, example(), tolerance={"rtol": 1e-3, "atol": 1e-5})
    opcheck.check(kernel, rms_norm, example(), compute=torch.bfloat16)
    opcheck.check(fused_rms_norm, rms_norm, example(), grad={"upstream": torch.rand(6, 40)})
    with pytest.raises(TypeError, match="did you mean `tolerance`"):
        opcheck.check(kernel, rms_norm, example(), tolerence="exact")
    with pytest.raises(ValueError, match="rtoll"):
        opcheck.check(kernel, rms_norm, example(), tolerance={"rtoll": 1})
    with pytest.raises(ValueError, match=r"grad\.wieght"):
        opcheck.check(kernel, rms_norm, example(), tolerance={"grad.wieght": "exact"})
    with pytest.raises(TypeError, match=r"write `\(x,\)`"):
        opcheck.check(torch.tanh, torch.tanh, torch.randn(3))


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float
    shift: torch.Tensor


def test_arguments_and_results_may_nest():
    def reference(batch, *, settings):
        first, second = batch["pair"]
        total = sum(batch["rest"]) * settings.scale + settings.shift
        return {"sum": total, "parts": (first * second, None), "count": 3, "label": "x"}

    def wrong(batch, *, settings):
        result = reference(batch, settings=settings)
        return result | {"parts": (result["parts"][0] + 0.01, None)}

    tensors = [torch.randn(5, requires_grad=True) for _ in range(5)]
    args = ({"pair": Pair(*tensors[:2]), "rest": tensors[2:4]},)
    kwargs = {"settings": Settings(0.3, tensors[4])}
    names = opcheck.check(reference, reference, args, kwargs).tensors
    assert {"sum", "parts_0", "count", "grad.batch.rest_1", "grad.settings.shift"} <= set(names)
    with pytest.raises(opcheck.Mismatch, match="parts_0"):
        opcheck.check(wrong, reference, args, kwargs)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: (x.sin(),),
        lambda x: (x.sin(), None),
        lambda x: (x.sin(), x.cos(), x),
        lambda x: (x.sin(), x.cos().double()),
        lambda x: (x.sin(), x.cos()[None]),
        lambda _: None,
    ],
)
def test_a_result_of_another_form_fails(kernel):
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(kernel, lambda x: (x.sin(), x.cos()), (torch.randn(5),))


def test_a_result_that_cannot_be_judged_is_no_pass():
    def function(x):
        return x.sin(), object()

    with pytest.raises(opcheck.Unchecked, match="`output1` is a object"):
        opcheck.check(function, function, (torch.randn(5),))
    opcheck.check(function, function, (torch.randn(5),), outputs={"output1": "ignore"})


def test_an_output_has_the_references_dtype_or_the_cases():
    def reference(x):
        return x.float().logsumexp(-1)

    x = torch.randn(4, 30, dtype=torch.bfloat16)
    assert opcheck.check(reference, reference, (x,)).tensors["output"]["dtype"] == "float32"
    assert "in bfloat16" in str(opcheck.check(lambda x: reference(x).bfloat16(), reference, (x,)))
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda x: reference(x).bfloat16().float(), reference, (x,))
    with pytest.raises(opcheck.Mismatch, match="float16"):
        opcheck.check(lambda x: reference(x).half(), reference, (x,))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[1:, 3::2],
        lambda x: x[0].expand(3, 12),
        lambda x: x.view(1, 4, 4, 6).to(memory_format=torch.channels_last),
    ],
)
def test_layouts_are_kept(view):
    x = view(torch.randn(8, 12))
    seen = []

    def kernel(x):
        seen.append((x.stride(), x.storage_offset()))
        return x.tanh()

    opcheck.check(kernel, torch.tanh, (x,))
    assert seen == [(x.stride(), x.storage_offset())]


def test_a_layout_that_cannot_be_kept_is_a_warning():
    with pytest.warns(opcheck.CheckWarning, match="layout-fallback"):
        opcheck.check(torch.tanh, torch.tanh, (torch.randn(9).unfold(0, 4, 1),))


def test_one_tensor_for_two_arguments_stays_one():
    x = torch.randn(7, requires_grad=True)
    opcheck.check(torch.mul, torch.mul, (x, x))
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda a, b: a * (b.detach() if a is b else b), torch.mul, (x, x))


def test_in_place_results_are_judged_and_the_callers_stay():
    def reference(total, x):
        total.add_(x.exp())

    total, x = torch.randn(9), torch.randn(9)
    before = total.clone()
    assert list(opcheck.check(reference, reference, (total, x)).tensors) == ["after.total"]
    with pytest.raises(opcheck.Mismatch, match=r"after\.total"):
        opcheck.check(lambda *_: None, reference, (total, x))
    with pytest.raises(opcheck.Mismatch, match="changed its input"):
        opcheck.check(torch.relu_, torch.relu, (total,))
    opcheck.check(torch.relu_, torch.relu, (total,), inputs={"arg0": {"mutate": "allow"}})
    assert torch.equal(total, before)


def test_gradients_random_state_and_settings_are_left_as_they_were():
    def kernel(x, weight):
        torch.manual_seed(5)
        np.random.seed(5)  # noqa: NPY002
        random.seed(5)
        torch.set_default_dtype(torch.float64)
        return fused_rms_norm(x, weight)

    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    x, weight = example()
    before = state()
    opcheck.check(kernel, rms_norm, (x, weight))
    assert state() == before
    assert (x.grad, weight.grad, torch.get_default_dtype()) == (None, None, torch.float32)


def test_what_a_kernel_raises_comes_through_with_its_traceback():
    def kernel(x):
        return x[100]

    with pytest.raises(IndexError) as caught:
        opcheck.check(kernel, torch.tanh, (torch.randn(3),))
    assert caught.traceback[-1].name == "kernel"
    opcheck.check(kernel, torch.tanh, (torch.randn(3),), raises="out of bounds")


@pytest.mark.parametrize("error", [KeyboardInterrupt, pytest.skip.Exception, SystemExit])
def test_an_interruption_comes_through_and_the_next_check_works(error):
    def kernel(_x):
        raise error

    with pytest.raises(error):
        opcheck.check(kernel, torch.tanh, (torch.randn(3),))
    assert opcheck.check(torch.tanh, torch.tanh, (torch.randn(3),)).status == "pass"


def refuses(_x):
    raise NotImplementedError("only float16")


@pytest.mark.parametrize(
    ("kernel", "reference", "cause"),
    [
        (refuses, torch.tanh, "only float16"),
        (torch.tanh, lambda x: x[100], "the reference failed: IndexError"),
        (torch.tanh, F.dropout, "not deterministic"),
        (lambda _: None, lambda _: None, "returns no tensor"),
    ],
)
def test_no_verdict_is_no_pass(kernel, reference, cause):
    with pytest.raises(opcheck.Unchecked, match=cause):
        opcheck.check(kernel, reference, (torch.randn(30),))


def test_a_weak_check_is_a_warning_that_can_be_denied():
    x = -torch.rand(20)
    with pytest.warns(opcheck.CheckWarning, match="weak") as caught:
        opcheck.check(torch.relu, torch.relu, (x,))
    assert caught[0].filename == __file__
    with pytest.raises(opcheck.Mismatch, match="weak"):
        opcheck.check(torch.relu, torch.relu, (x,), deny="weak")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        opcheck.check(torch.relu, torch.relu, (-x,))


def test_a_golden_is_stored_and_never_serves_an_edited_reference(tmp_path):
    x = torch.randn(64, 300, requires_grad=True)
    table = torch.ones(300)
    file = tmp_path / "scale"
    file.write_text("1")
    power = 1

    def reference(x):
        return (x.softmax(-1) * table * float(file.read_text())) ** power

    def check():
        return opcheck.check(lambda x: x.softmax(-1), reference, (x,))

    assert [check().cached, check().cached] == [False, True]
    power = 2
    with pytest.raises(opcheck.Mismatch):
        check()
    power = 1
    table[7] = 1.01
    with pytest.raises(opcheck.Mismatch):
        check()
    table[7] = 1
    file.write_text("1.01")
    with pytest.raises(opcheck.Mismatch):
        check()
    file.write_text("1")
    assert check().cached


def test_an_edit_that_changes_only_the_precision_is_another_reference():
    x = torch.randn(64, 300, dtype=torch.bfloat16)

    def narrow(x):
        return (x + 30).sin()

    def wide(x):
        return (x.float() + 30).sin().to(x.dtype)

    opcheck.check(narrow, narrow, (x,))
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(narrow, wide, (x,))


def test_a_reference_that_leaves_pytorch_is_never_stored():
    def reference(x):
        return torch.from_numpy(np.tanh(x.numpy()))

    x = torch.randn(300, 300)
    assert [opcheck.check(torch.tanh, reference, (x,)).cached for _ in range(2)] == [False, False]
