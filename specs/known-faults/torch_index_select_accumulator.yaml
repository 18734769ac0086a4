# The gradient is added up in the tensor's own dtype. In bfloat16 a sum of ones stalls at 256,
# where 1,000 is right.
op: index_select
dtype: bfloat16
inputs:
  input: {shape: [2, 1, 2]}
  index: {shape: [1000], range: [0, 1]}
attrs: {dim: 1}
grad: {upstream: ones}
