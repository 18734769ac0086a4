# The backward pass rounds a product to float16 before it scales it. With alpha 0, one that
# overflows gives NaN for a gradient of 0. baddbmm does the same.
op: addmm
dtype: float16
inputs:
  input: {shape: [4, 4]}
  mat1: {shape: [4, 4], range: [30000, 60000]}
  mat2: {shape: [4, 4], normal: [0, 0.01]}
attrs: {alpha: 0.0}
grad: {wrt: [mat2], upstream: ones}
