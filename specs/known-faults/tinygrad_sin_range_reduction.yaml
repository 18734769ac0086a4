# The argument is reduced in float32, so near a multiple of pi the result loses digits that a
# maths library keeps.
op: sin
inputs:
  input: {shape: [4096], range: [-120, 120]}
grad: false
