# With a weight, the sum is rounded to float16 before it is divided. It gives inf for a mean of
# about 100, which it gets right without a weight. l1_loss does the same.
op: mse_loss
dtype: float16
inputs:
  input:  {shape: [1000], normal: [10, 1]}
  target: {shape: [1000]}
  weight: {shape: [1000]}
grad: false
