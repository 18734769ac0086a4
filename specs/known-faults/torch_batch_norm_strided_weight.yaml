# On an [N, C] input, the CPU backward pass ignores the weight's stride, and scales each channel's
# gradient by whatever lies next in memory. It should be as with a contiguous weight.
op: batch_norm
inputs:
  input:  {shape: [4, 2]}
  weight: {shape: [2], format: sliced}
attrs: {training: true}
