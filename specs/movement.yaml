# These ops only move data, so their results must be exact.
op: flip
inputs:
  input: {shape: [2, 3, 9, 17], format: $format}
matrix:
  format: [ND, NHWC]
cases:
  - {name: flip, attrs: {dims: [1, -1]}}
  - {name: permute, op: permute, attrs: {dims: [2, 0, 3, 1]}}
  - {name: tril, op: tril, attrs: {diagonal: 2}}
  - {name: triu, op: triu, attrs: {diagonal: -1}}
  - name: cat
    op: cat
    inputs:
      input: null
      tensors:
        - {shape: [2, 3, 4, 5], format: $format}
        - {shape: [2, 0, 4, 5]}
        - {shape: [2, 7, 4, 5]}
    attrs: {dim: 1}
