# The forward pass takes an empty list of axes for all of them, and the backward pass for none. The
# gradient is infinite, and should be as without `dim`.
op: $op
inputs:
  input: {shape: [2, 5]}
attrs: {dim: []}
matrix:
  op: [var, std]
