op: max_pool2d
inputs:
  input: {shape: [2, 3, 13, 10]}
cases:
  # Shapes and tolerances as tinygrad's op tests have them.
  - name: 2x2
    inputs:
      input: {shape: [32, 2, 110, 28], range: [0, 1]}
    attrs: {kernel_size: [2, 2]}
    grad: {upstream: mean}
    tolerance: {rtol: 1.0e-7, atol: 1.0e-7}
  - name: sizes
    inputs:
      input: {shape: [32, 2, 110, 28], range: [0, 1]}
    attrs: {kernel_size: $k}
    matrix:
      k: [[2, 2], [3, 3], [3, 2], [5, 5], [5, 1]]
    grad: {upstream: mean}
    tolerance: {rtol: 1.0e-7, atol: 1.0e-7}

  # The rest have no tolerance to tune, and a random upstream gradient.
  - name: indices
    attrs: {kernel_size: 3, stride: 2, padding: 1, return_indices: true}
  - name: ceil_mode
    attrs: {kernel_size: [2, 3], stride: 2, ceil_mode: true}
  - name: dilation
    attrs: {kernel_size: [3, 2], stride: [1, 2], dilation: [2, 3]}
  - name: negative              # Padding with zeros would win every window on the border.
    inputs:
      input: {range: [-2, -1]}
    attrs: {kernel_size: 3, stride: 2, padding: 1}
  - name: unbatched
    inputs:
      input: {shape: [3, 13, 10]}
    attrs: {kernel_size: 2}
  - name: layouts
    inputs:
      input: {format: $format}
    attrs: {kernel_size: 3, stride: 2, padding: 1}
    matrix:
      format: [NHWC, sliced]
  - name: half
    dtype: float16
    attrs: {kernel_size: 2}
