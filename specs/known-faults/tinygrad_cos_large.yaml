# The cosine is sin(pi / 2 - x), and that difference is rounded. At 1e8 it gives -0.93, where
# -0.363 is right. tan and the gradient of sin use it.
op: cos
inputs:
  input: {shape: [1], values: [1.0e+8]}
grad: false
