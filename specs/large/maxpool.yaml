# Shapes, formats and tolerances as torch_npu's tests have them. In float16, some windows have
# tied maxima.
name: large/maxpool
op: max_pool2d
dtype: float16
grad: {upstream: ones}
tolerance:
  output: {rule: ascend}
  grad: {rule: ascend}
cases:
  - name: overlapping
    inputs:
      input: {shape: [256, 64, 112, 112], range: [0, 100], format: NC1HWC0}
    attrs: {kernel_size: [3, 3], stride: [2, 2], padding: 1, return_indices: true}
  - name: odd_height
    inputs:
      input: {shape: [1, 128, 375, 500], range: [0, 1]}
    attrs: {kernel_size: 2, stride: 2}
