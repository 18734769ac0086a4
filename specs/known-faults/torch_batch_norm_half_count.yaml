# Where input and upstream gradient differ in layout, the CPU backward pass works in float16. Past
# 65,504 values a channel, a term of the gradient is lost. With equal layouts it is right.
op: batch_norm
dtype: float16
inputs:
  input: {shape: [2, 1, 259, 257], format: channels_last}
attrs: {training: true}
