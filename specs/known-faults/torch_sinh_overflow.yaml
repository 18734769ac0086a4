# In bfloat16, sinh and cosh overflow where exp does, past 88.72, though half of that exponential
# fits until 89.41. They give inf at 89, where 2.245e38 is right.
op: $op
dtype: bfloat16
inputs:
  input: {shape: [256], normal: [89, 0]}
grad: false
matrix:
  op: [sinh, cosh]
