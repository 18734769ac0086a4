# 20 channels fill one block of 16, and a quarter of the next.
op: max_pool2d
inputs:
  input: {shape: [2, $channels, 13, 10], range: [-2, -1], format: NC1HWC0}
attrs: {kernel_size: [3, 2], stride: 2, padding: 1, ceil_mode: $ceil}
matrix: {channels: [16, 20], ceil: [false, true]}
