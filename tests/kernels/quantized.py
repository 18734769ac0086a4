"""References and kernels for the tests of quantised formats."""

import torch

FP8 = torch.float8_e4m3fn


def plain(x):
    groups = x.view(len(x), -1, 128)
    scale = groups.abs().amax(-1, keepdim=True) / 448
    return (groups / scale).view(x.shape), scale[..., 0]


def with_cast(x):
    values, scale = plain(x)
    return values.to(FP8), scale


def untraceable(x):
    values, scale = plain(torch.from_numpy(x.numpy()))
    return values.to(FP8), scale


def by_reciprocal(x):
    groups = x.float().view(len(x), -1, 128)
    scale = groups.abs().amax(-1, keepdim=True) / 448
    return (groups * (1 / scale)).clamp(-448, 448).view(x.shape).to(FP8), scale[..., 0]


def zeros(x):
    values, scale = by_reciprocal(x)
    return torch.zeros_like(values), scale


def truncates(x):
    values, scale = plain(x.float())
    return (values.view(torch.int32) & -(1 << 20)).view(torch.float32).to(FP8), scale


def identity(x):
    return x.clone()


def saturates(x):
    return x.clamp(-240, 240).to(torch.float8_e4m3fnuz)


def overflows(x):
    codes = saturates(x).view(torch.uint8)
    return codes.masked_fill(x.abs() > 248, 0x80).view(torch.float8_e4m3fnuz)


def scaled(x, toward_scale=1.0, toward_codes=1.0):
    """The scale of a row is on a tie between two float8 values if its maximum is 6.375."""
    wanted = x.abs().amax(-1, keepdim=True) / 6
    scale = (wanted * toward_scale).to(FP8)
    return scale, x / (wanted * toward_codes).to(FP8).to(x.dtype)


def scaled_reference(x):
    scale = (x.abs().amax(-1, keepdim=True) / 6).to(FP8)
    return scale, x / scale.to(x.dtype)


def _rounded(x, toward_scale, toward_codes):
    scale, values = scaled(x, toward_scale, toward_codes)
    return scale, values.to(FP8)


def scale_down(x):
    return _rounded(x, 0.999, 0.999)


def scale_up(x):
    return _rounded(x, 1.001, 1.001)


def scale_up_and_codes_down(x):
    return _rounded(x, 1.001, 0.999)


_STEPS = iter([1.0, 2.0])


def scale_doubled_later(x):
    """Its second call has codes that fit its scale, which is wrong."""
    factor = next(_STEPS) * 1.001
    return _rounded(x, factor, factor)


def int4_reference(x):
    return (x * 2).round().clamp(-8, 7).to(torch.int8)


def int4_packed(x):
    codes = int4_reference(x).view(torch.uint8) & 15
    return codes[:, ::2] | codes[:, 1::2] << 4


def int4_ties_away(x):
    return int4_packed(((x * 2).abs() + 0.5).floor().copysign(x) / 2)


def int4_into(x, out):
    out.copy_(int4_packed(x))


def int4_into_reference(x, out):
    out.copy_(int4_reference(x))


def columns_reference(w):
    return w.to(torch.int64)


def columns(w):
    """The bytes hold neighbours of a column."""
    assert w.stride(0) == 1
    return torch.stack([w & 15, w >> 4], 1).flatten(0, 1).to(torch.int64)


def mx_by_torchao(w, w_scale, x):
    from torchao.prototype.mx_formats.mx_tensor import to_mx  # noqa: PLC0415

    scale, codes = to_mx(x, w.dtype, 32)
    return _agree((scale, w_scale), (codes, w))


def nvfp4_by_torchao(w, w_scale, w_tensor_scale, x):
    from torchao.prototype.mx_formats import nvfp4_tensor  # noqa: PLC0415

    whole = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
    scale, codes = nvfp4_tensor.nvfp4_quantize(x, 16, whole)
    return _agree((whole.view(1), w_tensor_scale.view(1)), (scale, w_scale), (codes, w))


def _agree(*pairs):
    as_bytes = [[tensor.flatten().view(torch.uint8) for tensor in pair] for pair in pairs]
    return torch.tensor(all(torch.equal(*pair) for pair in as_bytes))


def half_scale(x, is_used_rounded=True):
    exact = x.float().abs().amax(-1, keepdim=True) / 127
    scale = exact.to(torch.bfloat16)
    divisor = scale.float() if is_used_rounded else exact
    return (x.float() / divisor).round().clamp(-127, 127).to(torch.int8), scale


def half_scale_unused(x):
    return half_scale(x, is_used_rounded=False)


def zero_point(x, toward_used=1.0, toward_returned=1.0):
    """For values from -1 to 1, the zero point is on a tie."""
    x = x.clamp(-1, 1)
    low = x.amin(-1, keepdim=True)
    scale = (x.amax(-1, keepdim=True) - low) / 15
    used = (-low / scale * toward_used).round()
    returned = used if toward_used == toward_returned else (-low / scale * toward_returned).round()
    return ((x / scale).round() + used).clamp(0, 15).to(torch.uint8), returned.to(torch.uint8)


def zero_point_down(x):
    return zero_point(x, 0.999, 0.999)


def zero_point_up(x):
    return zero_point(x, 1.001, 1.001)


def zero_point_mixed(x):
    return zero_point(x, 0.999, 1.001)
