op: softmax
dtype: $dtype
inputs:
  input: {shape: [5, 300], normal: [0, 3]}
attrs: {dim: $dim}
matrix: {dim: [0, -1], dtype: [float32, bfloat16]}
