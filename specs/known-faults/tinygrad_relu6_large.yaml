# These are built on relu(x) - relu(x - 6) or the like, which cancels. At 1e10 each gives 0, where
# 6, 1 and 1e10 are right.
op: $op
inputs:
  input: {shape: [1], values: [1.0e+10]}
grad: false
matrix:
  op: [relu6, hardsigmoid, hardswish]
