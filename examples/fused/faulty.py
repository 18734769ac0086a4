"""The kernels of `sound.py`, each with one slip."""

from functools import partial

import sound
import torch

#: eps is added to the root, and not under it.
add_rms_norm = partial(sound.add_rms_norm, eps_inside=False)
#: The tables pass through float16.
rope = partial(sound.rope, tables=torch.float16)
#: Chunks weigh alike, however many of their targets are ignored.
linear_cross_entropy = partial(sound.linear_cross_entropy, mean_of_means=True)
#: The first block of keys starts at an even index, so a sequence may see its neighbour's last key.
varlen_attention = partial(sound.varlen_attention, align=2)
#: The running sum is bfloat16.
scaled_mm = partial(sound.scaled_mm, sums=torch.bfloat16)
#: Boxes count as one pixel larger, as they did in early detectors.
nms = partial(sound.nms, pixel=1)
