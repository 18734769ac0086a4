# A float8 product with a scale for each 128 activations, and for each tile of the weights.
op: block_matmul
reference: torch@quant_references.py:block_matmul
inputs:
  a: {shape: [17, $depth], quantize: fp8, block: 128}
  b: {shape: [256, $depth], quantize: fp8, block: [128, 128]}
accumulate: fp22
grad: false
matrix: {depth: [256, 640]}
