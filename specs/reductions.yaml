op: sum
inputs:
  input: {shape: [3, 130, 5]}
cases:
  - name: axes
    op: $op
    attrs: {dim: $dim, keepdim: true}
    matrix:
      op: [sum, mean, var, std, vector_norm]
      dim: [1, [0, -1]]
  - name: along
    op: $op
    attrs: {dim: 1}
    matrix:
      op: [prod, cumsum, cumprod, norm, normalize]
  - name: long                  # A float16 accumulator would stall.
    dtype: float16
    inputs:
      input: {shape: [20000], range: [0, 1]}
  - {name: widened, dtype: float16, attrs: {dim: 1, dtype: float32}}
  - name: offset                # A one-pass variance would cancel.
    op: var
    inputs:
      input: {normal: [1000, 1]}
    attrs: {dim: 1, correction: 0}
  - name: orders
    op: vector_norm
    attrs: {ord: $ord, dim: 1}
    matrix:
      ord: [0, 1, 3, 0.5, -1, inf, -inf]
  - name: zeros
    op: $op
    inputs:
      input: {shape: [3, 4], values: [[2, 3, 4, 5], [2, 0, 4, 5], [0, 3, 0, 5]]}
    attrs: {dim: 1}
    matrix:
      op: [prod, cumprod]
  - name: integers              # They add up in int64.
    op: $op
    inputs:
      input: {dtype: int8, range: [-100, 100]}
    attrs: {dim: 1}
    matrix:
      op: [sum, cumsum]
