# In log(x + sqrt(x * x + 1)) the sum cancels for a negative x. At -10,000 it gives -inf, where
# -9.903 is right.
op: asinh
inputs:
  input: {shape: [1], values: [-10000]}
grad: false
