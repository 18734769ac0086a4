# binary_crossentropy does not hold its logarithms above -100, as PyTorch does. A probability of
# exactly 0 gives NaN and inf, for losses of 0 and 100.
op: binary_cross_entropy
inputs:
  input:  {shape: [2], values: [0, 0]}
  target: {shape: [2], values: [0, 1]}
attrs: {reduction: none}
grad: false
