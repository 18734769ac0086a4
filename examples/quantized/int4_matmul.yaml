# 16-bit activations times int4 weights, with a scale for each group of 64.
op: int4_matmul
reference: torch@quant_references.py:int4_matmul
dtype: $dtype
inputs:
  x: {shape: [9, 512]}
  w: {shape: [48, 512], quantize: int4, block: 64, scale_dtype: $dtype}
grad: false
matrix: {dtype: [float16, bfloat16]}
