# The branch that is not taken computes exp(100) = inf, and its gradient 0 * inf. The gradient is
# NaN, where 1 is right.
op: $op
inputs:
  input: {shape: [1], values: [100]}
grad: {upstream: ones}
matrix:
  op: [elu, celu]
