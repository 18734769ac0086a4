op: softmax
inputs:
  input: {shape: [3, 67, 5], normal: [0, 3]}
attrs: {dim: 1}
cases:
  - name: plain
    op: $op
    dtype: $dtype
    attrs: {dim: $dim}
    matrix:
      op: [softmax, log_softmax, logsumexp, logcumsumexp]
      dim: [1, -1]
      dtype: [float32, float16]
  - name: large                 # Overflows unless the maximum is subtracted.
    inputs:
      input: {normal: [500, 30]}
  - name: masked
    inputs:
      input: {shape: [2, 4], values: [[-inf, -inf, 1, 2], [0, -inf, 3, -inf]]}
  - name: widened
    dtype: bfloat16
    attrs: {dtype: float32}
  - name: nothing_left
    op: logsumexp
    inputs:
      input: {shape: [2, 2], values: [[-inf, -inf], [1, 2]]}
