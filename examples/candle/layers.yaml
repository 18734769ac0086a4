cases:
  - name: conv
    op: conv2d
    then: [relu]
    inputs:
      input: {shape: [2, 4, 9, 9]}
      weight: {shape: [6, 2, 3, 3]}
    attrs: {padding: 1, groups: 2}
  - name: product
    op: mm
    inputs:
      input: {shape: [17, 300]}
      mat2: {shape: [300, 5]}
