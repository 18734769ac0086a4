# The convolutions other than conv2d and deform_conv2d, which have specs of their own.
op: conv1d
inputs:
  input:  {shape: [2, 4, 33]}
  weight: {shape: [6, 2, 4]}
  bias:   {shape: [6]}
attrs: {groups: 2}
cases:
  - name: 1d_same               # An even kernel pads one side more than the other.
    attrs: {padding: same, dilation: 3}
  - name: 3d
    op: conv3d
    inputs:
      input:  {shape: [2, 4, 5, 6, 7], format: NDHWC}
      weight: {shape: [6, 2, 1, 3, 2]}
    attrs: {stride: [1, 2, 1], padding: [0, 1, 2]}
  - name: transposed_1d
    op: conv_transpose1d
    inputs:
      weight: {shape: [4, 3, 4]}
    attrs: {stride: 3, padding: 1, output_padding: 2}
  - name: transposed_2d
    op: conv_transpose2d
    inputs:
      input:  {shape: [2, 4, 5, 6]}
      weight: {shape: [4, 3, 3, 2]}
    attrs: {stride: [2, 1], padding: [1, 0], output_padding: 1, dilation: [1, 2]}
  - name: transposed_3d
    op: conv_transpose3d
    inputs:
      input:  {shape: [4, 3, 4, 5]}
      weight: {shape: [4, 3, 2, 2, 2]}
    attrs: {stride: 2}
