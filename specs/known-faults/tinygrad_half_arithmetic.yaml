# Every step is rounded to float16, where PyTorch works in float32 and rounds once. In the tails,
# softplus and mish are 5% off. sigmoid and silu lose a few ulp, which `compute: float16` is for.
op: $op
dtype: float16
inputs:
  input: {shape: [256], normal: [0, 2]}
grad: false
matrix:
  op: [softplus, mish, sigmoid, silu]
