# With a batch of one, the CPU backward pass reads a channels_last upstream gradient as if it were
# contiguous. The gradient should not depend on that layout.
op: instance_norm
inputs:
  input: {shape: [1, 3, 4, 5]}
grad: {format: channels_last}
