# The backward pass takes its powers in float16, though float32 was asked for. With a negative order
# they overflow: it gives inf for a gradient of about 1. norm and normalize fail alike.
op: vector_norm
dtype: float16
inputs:
  input: {values: [0.002, 1.0, 2.0]}
attrs: {ord: -1, dtype: {dtype: float32}}
grad: {upstream: ones}
