# bfloat16 has so few values from 1 to 2 that every row has ties.
op: sort
dtype: $dtype
inputs:
  input: {shape: [4, 300], range: [1, 2]}
attrs: {dim: 1}
matrix:
  dtype: [float32, bfloat16]
cases:
  - name: extremes
    op: $op
    matrix:
      op: [amax, amin, argmax, argmin]
  - name: sort
  - name: stable
    attrs: {descending: true, stable: true}
  - name: topk
    op: topk
    attrs: {k: 7, largest: $largest}
    matrix:
      largest: [true, false]
  - name: unsorted
    op: topk
    attrs: {k: 7, sorted: false}
