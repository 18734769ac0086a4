# The backward pass squares the input in its own dtype. In float16 the gradient at 300 is 0, where
# 1/300 of the upstream gradient is right. In float32 the same happens past 2e19.
op: $op
dtype: float16
inputs:
  input: {shape: [8], normal: [300, 0]}
matrix:
  op: [asinh, acosh]
