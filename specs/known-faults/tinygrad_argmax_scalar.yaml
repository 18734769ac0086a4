# These raise on a 0-d tensor, which PyTorch lets have a dimension 0. The index 0, and the input
# itself, are right.
op: argmax
inputs:
  input: {shape: []}
grad: false
cases:
  - {name: argmax, attrs: {dim: 0}}
  - {name: flip, op: flip, attrs: {dims: [0]}}
