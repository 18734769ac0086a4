op: conv2d
inputs:
  input:  {shape: [2, 4, 9, 12]}
  weight: {shape: [6, 4, 3, 3]}
cases:
  # Shapes and tolerances as tinygrad's op tests have them. No input is negative, so the relu
  # never clips here.
  - name: sizes
    then: [relu]
    inputs:
      input:  {shape: [$batch, $cin, 11, 28], range: [0, 1]}
      weight: {shape: [4, $cin, $h, $w], range: [0, 1]}
    matrix:
      batch: [1, 8]
      cin: [1, 3]
      h: [2, 5]
      w: [2, 3, 5]
    grad: {upstream: mean}
    tolerance:
      output: {rtol: 1.0e-7, atol: 2.0e-5}
      grad: {rtol: 1.0e-7, atol: 2.0e-6}
  - name: strided
    then: [relu]
    inputs:
      input:  {shape: [4, 3, 11, 28], range: [0, 1]}
      weight: {shape: [4, 3, 3, 3], range: [0, 1]}
    attrs: {stride: $stride}
    matrix:
      stride: [2, [2, 1]]
    grad: {upstream: mean}
    tolerance:
      output: {rtol: 1.0e-7, atol: 2.0e-5}
      grad: {rtol: 1.0e-7, atol: 2.0e-6}

  # The rest have no tolerance to tune, inputs of both signs, and a random upstream gradient.
  - name: bias_relu
    then: [relu]
    inputs:
      bias: {shape: [6]}
    attrs: {padding: 1}
  - name: dilation
    attrs: {stride: [1, 2], padding: [2, 1], dilation: [2, 3]}
  - name: groups                # Four groups make it depthwise.
    inputs:
      weight: {shape: [8, 4 / $groups, 3, 3]}
    attrs: {groups: $groups}
    matrix:
      groups: [2, 4]
  - name: same                  # An even kernel pads one side more than the other.
    inputs:
      weight: {shape: [6, 4, 2, 3]}
    attrs: {padding: same}
  - name: channels_last
    inputs:
      input:  {format: NHWC}
      weight: {format: NHWC}
    grad: {format: NHWC}
  - name: half
    dtype: float16
