# NVFP4: each 16 values share a float8 scale, and the whole tensor a float32 one.
op: nvfp4
reference: torch@quant_references.py:nvfp4
dtype: bfloat16
inputs:
  x: {shape: [24, 256]}
  tensor_scale: {dtype: float32, values: $scale}
outputs:
  scale: {dtype: float8_e4m3fn}
  codes: {dtype: float4_e2m1fn}
grad: false
# Under the last, the scales of most blocks saturate, and so do their largest codes.
matrix: {scale: [0.0017, 0.00390625, 0.0004]}
