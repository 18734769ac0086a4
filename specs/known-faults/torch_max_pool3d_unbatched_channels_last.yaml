# Raises "Unsupported memory format" on a [C, D, H, W] input whose strides are those of a
# channels_last image. It should pool it like any other view.
op: max_pool3d
inputs:
  input: {shape: [2, 3, 4, 5], format: channels_last}
attrs: {kernel_size: 2}
