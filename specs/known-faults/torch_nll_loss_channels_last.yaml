# The CPU backward pass raises "grad_input must be contiguous". It should give the same gradient as
# for a contiguous input.
op: nll_loss
inputs:
  input:  {shape: [2, 5, 3, 4], format: channels_last}
  target: {shape: [2, 3, 4]}
