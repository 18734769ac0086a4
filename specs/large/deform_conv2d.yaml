# Shapes and tolerances as the tests of Ascend's mx_driving have them.
name: large/deform_conv2d
op: deform_conv2d
inputs:
  input:  {shape: [18, 512, 29, 50], range: [-5, 5]}
  offset: {shape: [18, 18, 29, 50], range: [-5, 5]}
  weight: {shape: [512, 512 / $groups, 3, 3], range: [-0.05, 0.05]}
attrs: {stride: 1, padding: 1, dilation: 1}
matrix:
  groups: [1, 8]
grad: {upstream: ones}
tolerance:
  output: {rule: ascend}
  grad.input: {rule: ascend}
  grad.offset: {rule: ascend, prec: 1.0e-3}
  grad.weight: {rule: ascend, prec: 1.0e-2}
