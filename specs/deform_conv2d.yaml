# There are no attributes for groups. The weight's second axis gives their number, and the offset
# has a (dy, dx) pair of channels for each offset group and kernel position.
op: deform_conv2d
inputs:
  input:  {shape: [2, 4, 7, 9]}
  offset: {shape: [2, 18, 7, 9], range: [-2, 2]}
  weight: {shape: [6, 4, 3, 3]}
attrs: {padding: 1}
cases:
  # large/deform_conv2d.yaml in miniature, with the same ranges and tolerances.
  - name: ascend
    inputs:
      input:  {shape: [2, 16, 9, 14], range: [-5, 5]}
      offset: {shape: [2, 18, 9, 14], range: [-5, 5]}
      weight: {shape: [16, 16 / $groups, 3, 3], range: [-0.05, 0.05]}
    matrix:
      groups: [1, 8]
    grad: {upstream: ones}
    tolerance:
      output: {rule: ascend}
      grad.input: {rule: ascend}
      grad.offset: {rule: ascend, prec: 1.0e-3}
      grad.weight: {rule: ascend, prec: 1.0e-2}

  # The rest have no tolerance to tune, and a random upstream gradient.
  - name: groups
    inputs:
      offset: {shape: [2, 18 * $offset_groups, 7, 9]}
      weight: {shape: [6, 4 / $groups, 3, 3]}
    matrix:
      groups: [1, 2]
      offset_groups: [1, 2]
  - name: mask_bias
    inputs:
      offset: {shape: [2, 36, 7, 9]}
      mask:   {shape: [2, 18, 7, 9], range: [0, 1]}
      bias:   {shape: [6]}
  - name: geometry              # Everything differs between the axes, so that a swap shows.
    inputs:
      offset: {shape: [2, 12, 4, 7]}
      weight: {shape: [6, 4, 3, 2]}
    attrs: {stride: [2, 1], padding: [1, 0], dilation: [1, 2]}
  - name: outside               # Most samples fall off the image.
    inputs:
      offset: {range: [-10, 10]}
  - name: channels_last
    inputs:
      input:  {format: NHWC}
      offset: {format: NHWC}
