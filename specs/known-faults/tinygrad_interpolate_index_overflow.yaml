# Linear mode multiplies a position by the input's size in int32, which overflows. The second half
# of the output reads the wrong elements, where each should be the mean of two neighbours.
op: interpolate
inputs:
  input: {shape: [1, 1, 66000]}
attrs: {size: 33000, mode: linear}
grad: false
