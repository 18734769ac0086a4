# On channels_last, the CPU kernel takes the variance as E[x^2] - E[x]^2, which cancels when the
# mean is large. The output is several percent off. A contiguous input gets the right one.
op: group_norm
inputs:
  input: {shape: [2, 4, 96, 96], normal: [300, 1], format: channels_last}
attrs: {num_groups: 2}
grad: false
