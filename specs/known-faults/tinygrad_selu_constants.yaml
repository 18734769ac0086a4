# The two constants have five and six digits. At 1 it gives 1.0507, where 1.050701 is right.
op: selu
inputs:
  input: {shape: [1], values: [1]}
grad: false
