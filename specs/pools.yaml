# The pools, beyond what maxpool.yaml and avgpool.yaml hold.
op: max_pool1d
inputs:
  input: {shape: [2, 3, 34]}
cases:
  - name: max_1d
    attrs: {kernel_size: 3, stride: 2, dilation: 2, ceil_mode: true, return_indices: true}
  - name: avg_1d
    op: avg_pool1d
    attrs: {kernel_size: 4, stride: 3, padding: 2, count_include_pad: false}
  - name: 3d
    op: $op
    inputs:
      input: {shape: [2, 3, 5, 6, 7]}
    attrs: {kernel_size: [2, 3, 2], stride: [1, 2, 2], padding: [1, 1, 0], ceil_mode: true}
    matrix:
      op: [max_pool3d, avg_pool3d]
  - name: adaptive_1d           # 5 does not divide 34, so regions differ in size and overlap.
    op: $op
    attrs: {output_size: 5}
    matrix:
      op: [adaptive_max_pool1d, adaptive_avg_pool1d]
  - name: adaptive_2d           # A null keeps the input's size.
    op: $op
    attrs: {output_size: [null, 5]}
    matrix:
      op: [adaptive_max_pool2d, adaptive_avg_pool2d]
  - name: adaptive_3d
    op: $op
    inputs:
      input: {shape: [2, 3, 5, 6, 7]}
    attrs: {output_size: [2, 9, 3]}
    matrix:
      op: [adaptive_max_pool3d, adaptive_avg_pool3d]
  - name: divisor
    op: avg_pool2d
    attrs: {kernel_size: 2, divisor_override: 3}
