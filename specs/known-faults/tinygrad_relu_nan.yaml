# A NaN loses every comparison. The activations give 0 where NaN is right, and argmax and argmin
# give an index other than the NaN's.
op: $op
inputs:
  input: {shape: [3], values: [1, nan, -1]}
grad: false
matrix:
  op: [relu, relu6, elu, hardsigmoid, argmax, argmin]
