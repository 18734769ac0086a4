op: clamp
inputs:
  input: {shape: [4, 33]}
cases:
  - {name: numbers, attrs: {min: -0.3, max: 0.7}}
  - name: tensors
    inputs:
      min: {shape: [33]}
      max: {shape: [4, 1]}
  - name: ties                  # The two gradients may share the upstream value in any way.
    op: $op
    inputs:
      input: {shape: [4], values: [1, 2, 3, 4]}
      other: {shape: [4], values: [4, 2, 3, 1]}
    matrix:
      op: [maximum, minimum]
  - name: where
    op: where
    inputs:
      condition: {shape: [4, 1], values: [1, 0, 0, 1]}
      other: {shape: [33]}
