# MXFP4: each 32 values share a power of two. In bfloat16, many lie exactly between two codes.
op: mxfp4
reference: torch@quant_references.py:mxfp4
dtype: $dtype
inputs:
  x: {shape: [24, 256]}
outputs:
  scale: {dtype: float8_e8m0fnu}
  codes: {dtype: float4_e2m1fn}
grad: false
matrix: {dtype: [bfloat16, float32]}
cases:
  - name: normal
  - {name: zeros, inputs: {x: {normal: [0, 0]}}}
