# A query whose keys are all masked gives NaN. PyTorch gives zeros.
op: scaled_dot_product_attention
inputs:
  query:     {shape: [1, 1, 2, 4]}
  key:       {shape: [1, 1, 2, 4]}
  value:     {shape: [1, 1, 2, 4]}
  attn_mask: {shape: [2, 2], dtype: bool, values: [[1, 1], [0, 0]]}
grad: false
