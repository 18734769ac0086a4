# The CPU backward pass adds up the rows' parts of the parameters' gradients in bfloat16. Each
# thread's sum stalls at 256, where the bias's gradient should be about 16,000.
op: layer_norm
dtype: bfloat16
inputs:
  input: {shape: [32768, 2]}
  bias:  {shape: [2]}
attrs: {normalized_shape: [2]}
grad: {wrt: [bias], upstream: {range: [0, 1]}}
