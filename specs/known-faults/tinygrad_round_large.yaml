# It adds a half, and that sum is itself rounded. It gives 8388610, where 8388609 is right.
op: round
inputs:
  input: {shape: [1], values: [8388609]}
grad: false
