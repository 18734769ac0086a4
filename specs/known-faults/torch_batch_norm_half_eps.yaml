# On a strided float16 input, the CPU kernel adds eps in float16, where 1e-8 is 0. It gives
# infinities for 10,000 times the input, which a contiguous input gets.
op: batch_norm
dtype: float16
inputs:
  input:        {shape: [2, 1, 4, 5], range: [0.5, 1], format: transposed}
  running_mean: {shape: [1], values: [0]}
  running_var:  {shape: [1], values: [0]}
attrs: {eps: 1.0e-8}
grad: false
