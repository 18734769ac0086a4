# The part of max_pool2d that max_pool.py is meant for, pinned for `opcheck probe`.
op: max_pool2d
dtype: [float32, float16]
attrs: {dilation: null, ceil_mode: null, return_indices: null}
