op: add
inputs:
  input: {shape: [4, 1, 33]}
  other: {shape: [5, 33]}
cases:
  - name: broadcast
    op: $op
    dtype: $dtype
    matrix:
      op: [add, sub, mul, div, floor_divide, remainder, fmod, atan2, logaddexp]
      dtype: [float32, float16]
  - {name: alpha, attrs: {alpha: -0.3}}
  - {name: number, op: mul, inputs: {other: null}, attrs: {other: 0.1}}
  - name: pow
    op: pow
    inputs: {other: null, exponent: {shape: [5, 33]}}
  - name: mixed                 # The result is float32.
    inputs:
      input: {dtype: float16}
  - name: integers              # Negative quotients tell floor from trunc.
    op: $op
    inputs:
      input: {dtype: int32, range: [-100, 100]}
      other: {dtype: int32, range: [1, 9]}
    matrix:
      op: [add, mul, div, floor_divide, remainder, fmod]
  - name: trunc
    op: div
    inputs:
      input: {dtype: int64, range: [-100, 100]}
      other: {dtype: int64, range: [-9, 0]}
    attrs: {rounding_mode: trunc}
