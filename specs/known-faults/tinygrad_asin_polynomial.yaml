# These are polynomials with an absolute error of about 1e-7, which is a tenth of a result near
# 1e-6. Their gradients are the polynomials' own, and so are inexact too, as are acos's and gelu's.
op: $op
inputs:
  input: {shape: [8], range: [1.0e-6, 2.0e-6]}
grad: false
matrix:
  op: [asin, atan, erf]
