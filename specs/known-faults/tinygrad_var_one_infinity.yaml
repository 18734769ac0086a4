# The variance of one infinity is NaN, since its distance from the mean is undefined. These give 0.
op: $op
inputs:
  input: {values: [inf]}
attrs: {correction: 0}
grad: false
matrix:
  op: [var, std]
