# On the CPU, a strided 1x1 kernel with output padding gets a wrong weight gradient when its input
# is channels_last, and can corrupt the heap. A contiguous input gets the right one.
op: conv_transpose2d
inputs:
  input:  {shape: [2, 1, 33, 15], format: channels_last}
  weight: {shape: [1, 1, 1, 1]}
attrs: {stride: [2, 1], output_padding: [1, 0]}
