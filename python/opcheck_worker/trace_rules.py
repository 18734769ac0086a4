"""Sorts PyTorch's primitive ops by how a sound kernel rounds in them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .trace_blurs import Blur, blur_of


class Kind(enum.Enum):
    VIEW = enum.auto()
    #: Selects, moves or makes up values, exactly.
    MOVE = enum.auto()
    #: One rounding.
    POINTWISE = enum.auto()
    #: One rounding, of terms that a kernel may add in another order.
    ADDITION = enum.auto()
    #: Good to a few ulp, of an operand that may be scaled first.
    TRANSCENDENTAL = enum.auto()
    #: Exponentials, and a sum of them.
    SOFTMAX = enum.auto()
    #: Sums of products, whose operands a 16-bit kernel has in 16 bits.
    PRODUCT = enum.auto()
    #: Adds terms into places of the result, which a 16-bit kernel does in 16 bits.
    SCATTER = enum.auto()
    #: Any other op. It is taken to round as a sum does.
    REDUCTION = enum.auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALLOCATIONS = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# They read only the shape and dtype of their operand.
_FACTORIES = _ALLOCATIONS | _names(
    "zeros ones eye zeros_like ones_like new_zeros new_ones zero full full_like new_full "
    "scalar_tensor fill"
)
# Their results are whole numbers, however inexact the operand is.
_STEPS = _names("floor ceil round trunc sign sgn floor_divide")
_MOVES = _names("""
    clone copy _to_copy cat stack repeat repeat_interleave flip roll tril triu where masked_fill
    index index_select gather take embedding masked_select masked_scatter index_copy index_fill
    index_put _index_put_impl scatter slice_scatter select_scatter diagonal_scatter diag_embed
    as_strided_scatter select_backward slice_backward diagonal_backward im2col pixel_shuffle
    pixel_unshuffle channel_shuffle constant_pad_nd reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d max_unpool2d max_unpool3d neg abs copysign nan_to_num
    relu threshold hardtanh hardshrink clamp clamp_min clamp_max maximum minimum fmax fmin
    threshold_backward hardtanh_backward hardshrink_backward softshrink_backward amax amin aminmax
    max min argmax argmin cummax cummin topk sort median kthvalue max_pool2d_with_indices
    max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d gt ge lt le eq ne isnan isinf
    isneginf isposinf signbit any all nonzero searchsorted bucketize equal _local_scalar_dense
    logical_and logical_or logical_not complex
""")
_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk resize resize_as")
_ADDITIONS = _names("add sub rsub addcmul addcdiv lerp")
_POINTWISE = _names("""
    arange linspace logspace leaky_relu leaky_relu_backward _prelu_kernel _prelu_kernel_backward
    nll_loss_backward nll_loss2d_backward binary_cross_entropy_backward softshrink
""")
_TRANSCENDENTALS = _names("""
    exp exp2 expm1 log log2 log10 log1p pow rsqrt sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh erf erfc erfinv lgamma digamma sigmoid logit logaddexp logaddexp2 xlogy
    silu gelu elu celu mish softplus log_sigmoid_forward hardswish hardsigmoid glu polar prod
    cumprod sigmoid_backward tanh_backward silu_backward gelu_backward elu_backward mish_backward
    softplus_backward log_sigmoid_backward hardswish_backward hardsigmoid_backward glu_backward
""")
_SOFTMAXES = _names("""
    _softmax _safe_softmax _log_softmax logsumexp logcumsumexp _logcumsumexp binary_cross_entropy
""")
_PRODUCTS = _names("""
    mm bmm mv dot vdot addmm addmv addbmm baddbmm convolution _convolution convolution_backward
""")
_SCATTERS = _names("""
    index_add scatter_add scatter_reduce index_reduce embedding_dense_backward col2im
    unfold_backward as_strided_backward
""")
_SCATTERING_WORDS = ("pool", "upsample", "_pad", "grid_sampler")
_OPAQUE_WORDS = ("fft", "linalg_matrix", "linalg_eig", "linalg_svd", "solve", "cholesky", "dist")
# Their results never pass 1, and later ops may rely on that.
_WITHIN_ONE = _names("sigmoid tanh erf sin cos hardsigmoid _softmax _safe_softmax")
# A kernel would not round the logarithms that these exponentiate, to save them for later.
_READ_SAVED_IN_FULL = _names("add sub rsub _log_softmax_backward_data")
_ALONG_AXIS = {
    "_softmax": 1,
    "_safe_softmax": 1,
    "_log_softmax": 1,
    "cumsum": 1,
    "logcumsumexp": 1,
    "_logcumsumexp": 1,
    "_softmax_backward_data": 2,
    "_log_softmax_backward_data": 2,
}


class Rule(NamedTuple):
    #: The op's name, the same for its in-place form.
    name: str
    kind: Kind
    #: The positions and the names of the arguments that it writes.
    written: tuple[tuple[int, str], ...]
    is_allocation: bool
    is_factory: bool
    is_step: bool
    is_random: bool
    #: It is no part of PyTorch, so nothing is known of how it rounds.
    is_extension: bool
    #: It runs a long algorithm of its own.
    is_opaque: bool
    is_within_one: bool
    #: In a backward pass, a 16-bit kernel may have saved its operands in 16 bits.
    reads_saved: bool
    blur: Blur | None


@functools.cache
def rule_of(op: Any) -> Rule:
    name = op.overloadpacket.__name__.removeprefix("_foreach_")
    if not name.endswith("__"):
        name = name.removesuffix("_")
    is_extension = op.namespace != "aten"
    if is_extension:
        name = f"{op.namespace}::{name}"
    arguments = enumerate(op._schema.arguments)  # noqa: SLF001
    kind = _kind_of(op, name)
    return Rule(
        name=name,
        kind=kind,
        written=tuple(
            (position, argument.name)
            for position, argument in arguments
            if argument.alias_info is not None and argument.alias_info.is_write
        ),
        is_allocation=name in _ALLOCATIONS,
        is_factory=name in _FACTORIES,
        is_step=name in _STEPS,
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        is_extension=is_extension,
        is_opaque=is_extension or any(word in name for word in _OPAQUE_WORDS),
        is_within_one=name in _WITHIN_ONE,
        reads_saved=kind is not Kind.MOVE and name not in _READ_SAVED_IN_FULL,
        blur=blur_of(name),
    )


def _kind_of(op: Any, name: str) -> Kind:
    if op.is_view or name in _VIEWS or torch.Tag.inplace_view in op.tags:
        return Kind.VIEW
    for names, kind in (
        (_MOVES | _FACTORIES | _STEPS, Kind.MOVE),
        (_ADDITIONS, Kind.ADDITION),
        (_TRANSCENDENTALS, Kind.TRANSCENDENTAL),
        (_SOFTMAXES, Kind.SOFTMAX),
        (_PRODUCTS, Kind.PRODUCT),
        (_SCATTERS, Kind.SCATTER),
    ):
        if name in names:
            return kind
    if name in _POINTWISE or torch.Tag.pointwise in op.tags:
        return Kind.POINTWISE
    if name.endswith("_backward") and any(word in name for word in _SCATTERING_WORDS):
        return Kind.SCATTER
    return Kind.REDUCTION


def kind_of_call(rule: Rule, args: Sequence[Any], kwargs: Any) -> Kind:
    """Return the rule's kind, unless an argument makes the op another."""
    if rule.name in ("index_put", "_index_put_impl") and len(args) > 3 and args[3]:
        return Kind.SCATTER
    if rule.name == "scatter" and kwargs.get("reduce"):
        return Kind.SCATTER
    if rule.name == "pow" and isinstance(args[1], (int, float)) and args[1] in (1, 2):
        return Kind.POINTWISE
    return rule.kind


def running_statistics(rule: Rule, args: Sequence[Any]) -> Sequence[Any]:
    """Return the arguments that a batch norm updates, though its schema does not say so."""
    is_batch_norm = rule.name in ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
    return args[3:5] if is_batch_norm and args[5] else ()


def terms(rule: Rule, args: Sequence[Any], operands: Sequence[Any], results: Sequence[Any]) -> int:
    """Count the terms in the longest sum behind an element of the results."""
    name = rule.name
    if name in _ALONG_AXIS:
        return int(args[0].shape[args[_ALONG_AXIS[name]]]) if args[0].dim() else 1
    if name in ("mm", "bmm", "mv", "dot", "vdot"):
        return int(args[0].shape[-1])
    if name in ("addmm", "addmv", "baddbmm"):
        return int(args[1].shape[-1])
    if name in ("convolution", "_convolution"):
        return int(args[1].numel() // max(results[0].shape[1], 1))
    if name == "convolution_backward":
        return _convolution_backward_terms(args)
    if name in ("nll_loss_forward", "nll_loss2d_forward"):
        return int(args[1].numel())
    sizes = [tensor.numel() for tensor in results if tensor.numel()]
    largest = max((tensor.numel() for tensor in operands), default=1)
    count = largest // min(sizes, default=1)
    is_plain = name in ("sum", "mean", "nansum") or rule.kind is Kind.SOFTMAX
    # The shapes do not show windows that overlap, or the sums within a norm's backward pass.
    return int(count if is_plain else max(count, _HIDDEN_TERMS))


_HIDDEN_TERMS = 16


def _convolution_backward_terms(args: Sequence[Any]) -> int:
    gradient, image, weight = args[:3]
    wants_image = args[-1][0]
    if wants_image:
        return int(weight.numel() // max(image.shape[1], 1))
    return int(max(tensor.numel() // max(tensor.shape[1], 1) for tensor in (gradient, image)))
