# The CPU kernel adds in bfloat16, so each sum stalls at 256. It gives 0.25 for a mean of 0.5.
# interpolate's area mode on a volume is the same kernel.
op: adaptive_avg_pool3d
dtype: bfloat16
inputs:
  input: {shape: [1, 1, 1, 64, 64], range: [0, 1]}
attrs: {output_size: [1, 2, 2]}
grad: false
