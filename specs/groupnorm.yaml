op: group_norm
inputs:
  input: {shape: [3, 6, 7, 5]}
attrs: {num_groups: 2}
cases:
  # Shapes, formats and tolerances as torch_npu's tests have them. With an upstream of ones and
  # no weight, the true gradient is zero: these would pass a backward that returns zeros.
  - name: ascend
    dtype: $dtype
    inputs:
      input: {shape: [20, $channels, 10, 10], range: [-100, 100], format: $format}
    matrix:
      dtype: [float32, float16]
      channels: [6, 2]
      format: [NCHW, NC1HWC0]
    grad: {upstream: ones}
    tolerance: {rule: ascend, prec: 1.0e-2, prec16: 1.0e-2}

  # The rest have no tolerance to tune, and a random upstream gradient.
  - name: groups                # From a layer norm to an instance norm.
    attrs: {num_groups: $groups}
    matrix:
      groups: [1, 3, 6]
  - name: affine
    inputs:
      weight: {shape: [6]}
      bias:   {shape: [6]}
  - name: eps                   # As large as the variance, so that a misplaced eps shows.
    inputs:
      input: {normal: [0, 0.1]}
    attrs: {eps: 1.0e-2}
  - name: sequence
    inputs:
      input: {shape: [3, 6, 67]}
  - name: channels_last
    inputs:
      input:  {format: NHWC}
      weight: {shape: [6]}
      bias:   {shape: [6]}
  - name: half
    dtype: float16
