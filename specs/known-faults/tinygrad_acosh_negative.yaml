# In log(x + sqrt(x * x - 1)) the sum cancels to 0 for a large negative x. At -1e8 it gives -inf,
# where NaN is right.
op: acosh
inputs:
  input: {shape: [1], values: [-1.0e+8]}
grad: false
