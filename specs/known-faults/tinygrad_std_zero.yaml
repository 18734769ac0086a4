# The slope of a root at zero is infinite, and is multiplied by zero. The gradient is NaN, where
# 0 is right for std, and the upstream value over eps for normalize.
op: $op
inputs:
  input: {shape: [1, 2], values: [0, 0]}
attrs: {dim: 1}
matrix:
  op: [std, normalize]
