# In 16 bits, erf is one minus a polynomial, with an absolute error of about 1e-7. Near 1e-9 it
# gives 0, where 1.128e-9 is right.
op: erf
dtype: bfloat16
inputs:
  input: {shape: [64], normal: [1.0e-9, 0]}
grad: false
