# The CPU backward pass casts the window's size to float16, where 66,000 is infinite. The gradient
# is 0, and should be 1.5e-5.
op: avg_pool1d
dtype: float16
inputs:
  input: {shape: [1, 1, 66000]}
attrs: {kernel_size: 66000}
grad: {upstream: ones}
