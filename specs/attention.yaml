op: scaled_dot_product_attention
dtype: $dtype
inputs:
  query: {shape: [2, 4, 19, 16]}
  key:   {shape: [2, 4, 37, 16]}
  value: {shape: [2, 4, 37, 16]}
matrix:
  dtype: [float32, bfloat16]
cases:
  - name: scale
    attrs: {scale: 0.5}
  - name: causal                # With more keys than queries, the diagonal starts at the top left.
    attrs: {is_causal: true}
  - name: bool_mask
    inputs:
      attn_mask: {shape: [19, 37], dtype: bool}
  - name: float_mask
    inputs:
      attn_mask: {shape: [2, 1, 19, 37]}
  - name: grouped
    inputs:
      key:   {shape: [2, 2, 37, 16]}
      value: {shape: [2, 2, 37, 16]}
    attrs: {enable_gqa: true}
