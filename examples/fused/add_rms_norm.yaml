# Adds x to the residual in place, and normalises the sum.
op: add_rms_norm
reference: torch@references.py:add_rms_norm
dtype: $dtype
args: [x, residual, weight, eps]
inputs:
  x: {shape: [$tokens, 512], normal: [0, 0.02]}
  residual: {shape: [$tokens, 512], normal: [0, 0.02], mutate: check}
  weight: {shape: [512]}
attrs: {eps: 1.0e-5}
outputs:
  y: {}
  rstd: {dtype: float32, grad: false}
matrix: {tokens: [1, 37], dtype: [float32, bfloat16]}
cases:
  - name: plain
  - {name: refuses, attrs: {eps: -1}, raises: eps must be positive, matrix: {tokens: [1]}}
