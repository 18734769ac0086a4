# The running product is rounded to 16 bits after every factor, where sum and cumprod keep theirs
# in float32. The error grows with the length, to several times the result's own rounding.
op: prod
dtype: bfloat16
inputs:
  input: {shape: [257, 8], range: [0.9, 1.1]}
attrs: {dim: 0}
grad: false
