# These subtract numbers near 1, or take the logarithm of one, and lose a small result entirely.
op: $op
grad: false
cases:
  - name: near_zero             # Each gives 0, where -1e-10 is right.
    inputs:
      input: {shape: [1], values: [-1.0e-10]}
    matrix:
      op: [tanh, sinh, asinh, atanh, elu, celu]
  - name: tail                  # They give 0, where 2.06e-9 and -4.12e-8 are right.
    inputs:
      input: {shape: [1], values: [-20]}
    matrix:
      op: [softplus, mish]
