# The input is multiplied by 6 before it is divided by 6. It gives inf at 6e37, which is its own
# hardswish.
op: hardswish
inputs:
  input: {values: [6.0e+37]}
grad: false
