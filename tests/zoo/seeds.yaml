# Ordinary cases of each of the zoo's ops. verdicts.py fills in the seeds.
dtype: $dtype
seed: $seed
matrix:
  dtype: [float32, float16, bfloat16]
  seed: [0]
inputs:
  input: {shape: [6, 1500]}
cases:
  - {name: pointwise, op: $op, matrix: {op: [gelu, sigmoid, tanh, softplus]}, inputs: {input: {normal: [0, 4]}}}
  - name: rows
    op: $op
    attrs: {dim: 1}
    matrix:
      op: [softmax, log_softmax, logsumexp, sum, mean, var, cumsum]
  - name: pools
    op: $op
    inputs: {input: {shape: [2, 3, 17, 20]}}
    attrs: {kernel_size: 3, stride: 2, padding: 1}
    matrix:
      op: [max_pool2d, avg_pool2d]
  - name: conv
    op: conv2d
    inputs: {input: {shape: [2, 32, 9, 10]}, weight: {shape: [8, 32, 3, 3]}, bias: {shape: [8]}}
    attrs: {padding: 1}
  - name: deform
    op: deform_conv2d
    inputs:
      input: {shape: [2, 8, 9, 10]}
      offset: {shape: [2, 18, 7, 8], range: [-3, 3]}
      weight: {shape: [4, 8, 3, 3]}
      mask: {shape: [2, 9, 7, 8], range: [0, 1]}
  - name: group_norm
    op: group_norm
    inputs: {input: {shape: [3, 8, 20, 20], normal: [3, 1]}, weight: {shape: [8]}, bias: {shape: [8]}}
    attrs: {num_groups: 2}
  - name: layer_norm
    op: layer_norm
    inputs: {weight: {shape: [1500]}, bias: {shape: [1500]}}
    attrs: {normalized_shape: [1500]}
  - {name: matmul, op: matmul, inputs: {other: {shape: [1500, 12]}}}
  - name: attention
    op: scaled_dot_product_attention
    inputs:
      input: null
      query: {shape: [1, 2, 40, 32]}
      key: {shape: [1, 2, 100, 32]}
      value: {shape: [1, 2, 100, 32]}
