# Deviations are squared in float16, which overflows past 256. The output is all zeros, and should
# have a variance of 1.
op: layer_norm
dtype: float16
inputs:
  input: {shape: [2, 64], normal: [0, 300]}
attrs: {normalized_shape: [64]}
grad: false
