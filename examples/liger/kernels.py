"""Liger-Kernel's Triton kernels, as it is installed, under the names of the specs' ops."""

from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction

liger_cross_entropy = LigerCrossEntropyFunction.apply
liger_rope = LigerRopeFunction.apply
liger_softmax = LigerSoftmaxFunction.apply
