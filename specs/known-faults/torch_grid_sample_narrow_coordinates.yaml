# The CPU kernel works out pixel coordinates in bfloat16, which has no fractions past 128. Samples
# are up to a pixel from where the grid puts them, and unrelated to the right values. On larger
# planes, in float16 too, it can read and write out of bounds.
op: grid_sample
dtype: bfloat16
inputs:
  input: {shape: [1, 1, 1, 200]}
  grid:  {shape: [1, 1, 2, 2], values: [0.3046875, 0, 0.6015625, 0]}
grad: false
