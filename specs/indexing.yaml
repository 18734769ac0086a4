# With no recipe, an index ranges over the whole of its dimension.
op: gather
dtype: $dtype
inputs:
  input: {shape: [3, 7, 5]}
  index: {shape: [3, 20, 4]}
attrs: {dim: 1}
matrix:
  dtype: [float32, float16]
cases:
  - name: gather
  - name: scatter_add
    op: scatter_add
    inputs:
      src: {shape: [3, 20, 4]}
  - name: index_select
    op: index_select
    inputs:
      index: {shape: [20]}
