# With aligned corners and one output, the position is 0 / 0. It gives NaN for the first element.
op: interpolate
inputs:
  input: {shape: [1, 1, 5]}
attrs: {size: 1, mode: linear, align_corners: true}
grad: false
