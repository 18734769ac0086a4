# The CPU backward pass adds in bfloat16, so the gradient of an entry that is looked up 1,000 times
# stalls at 256.
op: embedding
dtype: bfloat16
inputs:
  input:  {shape: [1000]}
  weight: {shape: [1, 2]}
grad: {upstream: ones}
