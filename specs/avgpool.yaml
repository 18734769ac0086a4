op: avg_pool2d
inputs:
  input: {shape: [2, 3, 13, 10]}
cases:
  # Shape and tolerance as tinygrad's op tests have them. The mean makes every gradient about
  # 5e-6, so this tolerance would let one be 2% off.
  - name: 2x2
    inputs:
      input: {shape: [32, 2, 111, 28], range: [0, 1]}
    attrs: {kernel_size: [2, 2]}
    grad: {upstream: mean}
    tolerance: {rtol: 1.0e-7, atol: 1.0e-7}

  # The rest have no tolerance to tune, and a random upstream gradient.
  - name: border                # Both flags change what a window on the border is divided by.
    attrs:
      kernel_size: 3
      stride: 2
      padding: 1
      ceil_mode: $ceil
      count_include_pad: $count_pad
    matrix:
      ceil: [false, true]
      count_pad: [false, true]
  - name: unbatched
    inputs:
      input: {shape: [3, 13, 10]}
    attrs: {kernel_size: [3, 2], stride: [1, 2], padding: [1, 0]}
  - name: layouts
    inputs:
      input: {format: $format}
    attrs: {kernel_size: 3, stride: 2, padding: 1}
    grad: {format: $format}
    matrix:
      format: [NHWC, transposed]
  - name: half
    dtype: float16
    attrs: {kernel_size: 3}
