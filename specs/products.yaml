op: matmul
dtype: $dtype
matrix:
  dtype: [float32, float16]
cases:
  - name: broadcast
    inputs:
      input: {shape: [2, 1, 5, 67]}
      other: {shape: [3, 67, 9]}
  - name: vector
    inputs:
      input: {shape: [67]}
      other: {shape: [3, 67, 9]}
  - name: long                  # Terms of one sign, which a narrow accumulator would lose.
    op: mm
    inputs:
      input: {shape: [3, 4099], range: [0, 1]}
      mat2:  {shape: [4099, 5], range: [0, 1]}
  - name: bmm
    op: bmm
    inputs:
      input: {shape: [3, 5, 17]}
      mat2:  {shape: [3, 17, 9], format: transposed}
  - name: linear
    op: linear
    inputs:
      input:  {shape: [2, 5, 33]}
      weight: {shape: [9, 33]}
      bias:   {shape: [9]}
  - name: addmm
    op: addmm
    inputs:
      input: {shape: [9]}
      mat1:  {shape: [5, 17]}
      mat2:  {shape: [17, 9]}
    attrs: {beta: -0.5, alpha: 3}
  - name: baddbmm               # With a beta of 0, the addend must not be read.
    op: baddbmm
    inputs:
      input:  {shape: [1], values: [nan]}
      batch1: {shape: [3, 5, 17]}
      batch2: {shape: [3, 17, 9]}
    attrs: {beta: 0}
