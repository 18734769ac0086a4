import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opcheck


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x, short_by=0):
        variance = x.float().square().sum(-1, keepdim=True) / (x.shape[-1] - short_by)
        return self.weight * (x * torch.rsqrt(variance + 1e-6)).to(x.dtype)


class ShortNorm(Norm):
    def forward(self, x):
        return super().forward(x, short_by=1)


class Block(nn.Module):
    factor = 0.5

    def __init__(self, width):
        super().__init__()
        self.norm = Norm(width)
        self.up = nn.Linear(width, 2 * width)
        self.act = nn.ReLU(inplace=True)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.factor * self.down(self.act(self.up(self.norm(x))))


class Unscaled(Block):
    factor = 1.0


class Net(nn.Module):
    def __init__(self, words=40, width=16):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.ModuleList([Block(width), Block(width)])
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in [*self.blocks, self.blocks[0]]:
            x = block(x)
        return {"logits": self.head(x), "hidden": x}


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


def nets(dtype=torch.float32, **sizes):
    reference = Net(**sizes)
    return copy.deepcopy(reference).to(dtype), reference, (torch.randint(0, 40, (2, 9)),)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sound_model_has_no_faulty_layer_and_is_left_as_it_was(dtype):
    model, reference, args = nets(dtype)
    before = torch.get_rng_state()
    found = opcheck.locate(model, reference, args)
    assert (found.faulty, found.unchecked, found.judged) == ([], [], 1.0), found
    cases = {case["id"]: case for case in found.report["cases"]}
    assert "grad.weight" in [tensor["name"] for tensor in cases["blocks.0.up#2"]["tensors"]]
    assert all(weight.grad is None for weight in [*model.parameters(), *reference.parameters()])
    assert model.head.weight is model.embed.weight
    assert torch.equal(before, torch.get_rng_state())


def test_several_faults_are_named_in_one_run_and_nothing_downstream():
    model, reference, args = nets()
    model.blocks[0].norm.__class__ = ShortNorm
    model.blocks[1].__class__ = Unscaled
    model.blocks[1].down.register_forward_pre_hook(lambda _, x: Scaled.apply(x[0], 1.01))
    found = opcheck.locate(model, reference, args, repro=None)
    assert found.faulty == ["blocks.0.norm", "blocks.1", "blocks.1.down"], found
    assert "grad.input" in str(found)


def test_a_reproduction_runs_without_the_model(tmp_path):
    model, reference, args = nets()
    model.blocks[1].norm.__class__ = ShortNorm
    found = opcheck.locate(model, reference, args)
    (script,) = [case["script"] for case in found.report["cases"] if "script" in case]
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert ran.returncode == 1, ran.stderr
    assert "1 call: 1 fail" in ran.stdout
    assert list(tmp_path.glob("opcheck-faults/blocks_1_norm-*.pt"))


def test_one_wrong_element_of_a_large_gradient_is_found():
    reference = nn.Sequential(nn.Linear(64, 2000))
    model = copy.deepcopy(reference)
    factors = torch.ones(2000, 64)
    factors[1234, 5] = 1.01
    layer = model[0]
    layer.forward = lambda x: F.linear(x, Scaled.apply(layer.weight, factors), layer.bias)
    found = opcheck.locate(model, reference, (torch.randn(3, 64),), repro=None)
    assert found.faulty == ["0"]
    assert "[1234, 5]" in str(found)


class Fused(nn.Module):
    def __init__(self, block, factor):
        super().__init__()
        self.inner = block
        self.factor = factor

    def forward(self, x):
        block = self.inner
        hidden = F.linear(block.norm(x), block.up.weight, block.up.bias).relu()
        return torch.add(x, block.down(hidden), alpha=self.factor)


@pytest.mark.parametrize(("factor", "faulty"), [(0.5, []), (0.501, ["blocks.1"])])
def test_a_fused_module_is_judged_as_a_whole(factor, faulty):
    model, reference, args = nets()
    model.blocks[1] = Fused(model.blocks[1], factor)
    found = opcheck.locate(model, reference, args, repro=None)
    assert (found.faulty, found.judged) == (faulty, 1.0), found


def test_a_norm_that_is_folded_into_a_convolution_is_sound():
    reference = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()).eval()
    reference[1].running_var.uniform_(2, 3)
    model = copy.deepcopy(reference)
    model[0] = nn.utils.fuse_conv_bn_eval(model[0], model[1])
    model[1] = nn.Identity()
    x = torch.randn(2, 3, 8, 8)
    assert opcheck.locate(model, reference, (x,), grad=False).faulty == []
    model[0].bias.data += 0.01
    assert opcheck.locate(model, reference, (x,), grad=False, repro=None).faulty == ["0", "1"]


@pytest.mark.parametrize(("kind", "faulty"), [(Norm, []), (ShortNorm, ["blocks.1"])])
def test_a_compiled_submodule_is_one_layer(kind, faulty):
    model, reference, args = nets()
    model.blocks[1].norm.__class__ = kind
    model.blocks[1] = torch.compile(model.blocks[1], backend="aot_eager")
    found = opcheck.locate(model, reference, args, repro=None)
    assert (found.faulty, found.judged) == (faulty, 1.0), found
    assert "Block (compiled)" in str(found)


def test_dropout_is_not_checked_and_statistics_are():
    reference = nn.Sequential(nn.Linear(4, 6), nn.Dropout(), nn.BatchNorm1d(6))
    model = copy.deepcopy(reference)
    found = opcheck.locate(model, reference, (torch.randn(8, 4),))
    assert (found.faulty, found.unchecked, found.judged) == ([], ["1"], 0.75), found
    assert model[2].num_batches_tracked == 0
    model[2].momentum = 0.2
    found = opcheck.locate(model, reference, (torch.randn(8, 4),), repro=None)
    assert found.faulty == ["2"]
    assert "new_running_mean" in str(found)


class Skip(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.act = nn.ReLU(inplace)

    def forward(self, x):
        return self.act(x) + x


def test_a_module_may_work_in_place_unless_its_input_is_read_again():
    x = torch.randn(4, 8)
    assert opcheck.locate(Skip(True), Skip(False), (x,), repro=None).faulty == ["act"]
    assert opcheck.locate(Skip(True), Skip(True), (x.requires_grad_(),)).faulty == []
    for first, second in [(True, False), (False, True)]:
        models = [nn.Sequential(nn.Tanhshrink(), nn.ReLU(own)) for own in (first, second)]
        assert opcheck.locate(*models, (x,)).faulty == []


def test_a_lost_gradient_and_other_weights_are_faults():
    model, reference, args = nets()
    model.blocks[1].up.weight.data[3] += 0.01
    model.blocks[1].act.register_forward_hook(lambda _, __, y: y.detach())
    found = opcheck.locate(model, reference, args, repro=None)
    assert found.faulty == ["blocks.1.up", "blocks.1.act"], found
    assert "holds other values than the reference for `weight`" in str(found)


def test_the_first_nan_is_named_and_blames_nothing_after_it():
    model, reference, args = nets()
    model.blocks[1].up.register_forward_hook(lambda _, __, y: y.sqrt())
    found = opcheck.locate(model, reference, args, repro=None)
    assert (found.faulty, found.first_nan) == (["blocks.1.up"], "blocks.1.up"), found
    assert "head" in found.unchecked


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_language_model_with_a_cache(dtype):
    from transformers import LlamaConfig, LlamaForCausalLM  # noqa: PLC0415

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50}
    config = LlamaConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    reference = LlamaForCausalLM(config).eval()
    model = copy.deepcopy(reference).to(dtype)
    tokens = torch.randint(0, 50, (1, 12))
    with torch.no_grad():
        kwargs = {"cache": model(tokens).past_key_values}
    found = opcheck.locate(model, reference, (tokens,), kwargs)
    assert (found.faulty, found.judged) == ([], 1.0), found
    assert kwargs["cache"].get_seq_length() == 12

    def spoil(_module, _args, kwargs, _result):
        layer = kwargs["cache"].layers[1]
        layer.keys = layer.keys.flip(2)

    model.model.rotary_emb.inv_freq *= 1.5
    model.model.layers[1].self_attn.register_forward_hook(spoil, with_kwargs=True)
    found = opcheck.locate(model, reference, (tokens,), kwargs, grad=False, repro=None)
    assert found.faulty == ["model.rotary_emb", "model.layers.1.self_attn"], found


def test_mistakes_are_named():
    model, reference, args = nets()
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        opcheck.locate(model.forward, reference, args)
    with pytest.raises(ValueError, match="must end in"):
        opcheck.locate(model, reference, args, report="found.txt")


class _Wrapping(torch.nn.Module):
    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return self.function(self, x)


def _faulty(model, reference):
    found = opcheck.locate(model, reference, (torch.randn(4, 8),), repro=None)
    assert found.judged == 1.0, found
    return found.faulty


def test_a_recurrent_layer_is_judged():
    reference = _Wrapping(lambda own, x: own.lstm(x)[0], lstm=torch.nn.LSTM(8, 8))
    model = copy.deepcopy(reference)
    assert _faulty(model, reference) == []
    model.lstm.weight_hh_l0.data *= 1.1
    assert _faulty(model, reference) == ["lstm"]


def test_a_missing_output_does_not_hide_a_wrong_one():
    reference = _Wrapping(lambda _, x: {"p": x * 2, "q": x + 1})
    assert _faulty(_Wrapping(lambda _, x: {"p": x * 3}), reference) == [""]


def test_sound_rearrangements_pass():
    shared = {"act": torch.nn.Tanh()}
    reference = _Wrapping(lambda own, x: own.act(x) * own.act(x + 1), **shared)
    model = _Wrapping(lambda own, x: own.act(x + 1) * own.act(x), **copy.deepcopy(shared))
    assert _faulty(model, reference) == []

    reference = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    model = copy.deepcopy(reference)
    model[0].register_forward_hook(lambda _module, _args, result: result.relu())
    model[1] = torch.nn.Identity()
    model[0].weight.register_hook(lambda gradient: gradient.clamp(-99, 99))
    assert _faulty(model, reference) == []
