# An infinite maximum is subtracted from itself. Each case gives NaN, where that infinity is right.
op: logsumexp
grad: false
cases:
  - name: masked_row
    inputs:
      input: {shape: [4], values: [-inf, -inf, -inf, -inf]}
    attrs: {dim: 0}
  - name: logcumsumexp
    op: logcumsumexp
    inputs:
      input: {shape: [2], values: [inf, 1]}
    attrs: {dim: 0}
  - name: logaddexp
    op: logaddexp
    inputs:
      input: {shape: [1], values: [inf]}
      other: {shape: [1], values: [1]}
  - name: softplus
    op: softplus
    inputs:
      input: {shape: [1], values: [inf]}
  - name: logsigmoid
    op: logsigmoid
    inputs:
      input: {shape: [1], values: [-inf]}
