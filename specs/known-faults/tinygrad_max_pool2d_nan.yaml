# A NaN can lose the comparison, by its place in the window. NaN is right for all four.
op: max_pool2d
inputs:
  input:
    values: [[[[nan, 1], [2, 3]], [[1, nan], [2, 3]], [[1, 2], [nan, 3]], [[1, 2], [3, nan]]]]
attrs: {kernel_size: 2}
grad: false
