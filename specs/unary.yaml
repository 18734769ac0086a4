# With no recipe, each function gets inputs from its own domain.
op: $op
inputs:
  input: {shape: [5, 67]}
cases:
  - name: floats
    matrix:
      op: [abs, neg, sign, exp, exp2, expm1, log, log2, log10, log1p, sqrt, rsqrt, reciprocal,
           square, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, erf, erfc]
  - name: tiny                  # log(1 + x) and exp(x) - 1 would lose it all.
    inputs:
      input: {range: [-1.0e-8, 1.0e-8]}
    matrix:
      op: [log1p, expm1]
  - name: steps
    inputs:
      input: {shape: [8], values: [-2.5, -1.5, -0.5, -0.2, 0.5, 1.5, 2.5, 2.7]}
    grad: false
    matrix:
      op: [floor, ceil, round, trunc]
  - name: integers
    inputs:
      input: {dtype: int32, range: [-1000, 1000]}
    matrix:
      op: [abs, neg, sign, square]
