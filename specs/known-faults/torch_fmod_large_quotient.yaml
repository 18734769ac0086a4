# The vectorised CPU kernel gives NaN where the quotient overflows float32, though the remainder is
# smaller than the divisor.
op: $op
inputs:
  input: {shape: [64], normal: [3.0e+38, 0]}
  other: {shape: [64], normal: [0.5, 0]}
grad: false
matrix:
  op: [fmod, remainder]
