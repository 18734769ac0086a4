# The norm is stored in float16. Where it overflows, every element comes out as 0, and 0.25 is right.
op: normalize
dtype: float16
inputs:
  input: {shape: [1, 16], normal: [30000, 0]}
grad: false
