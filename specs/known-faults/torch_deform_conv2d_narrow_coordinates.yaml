# torchvision's CPU kernel adds offsets to positions in float16, which has no fractions past 1,024.
# There it returns a pixel, where it should blend two.
op: deform_conv2d
dtype: float16
inputs:
  input:  {shape: [1, 1, 1, 1100]}
  offset: {shape: [1, 2, 1, 1100], range: [0.25, 0.5]}
  weight: {shape: [1, 1, 1, 1], values: [1]}
grad: false
