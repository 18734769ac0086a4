op: silu
dtype: $dtype
inputs:
  input: {shape: [3, $width], normal: [0, 4]}
matrix: {width: [1, 1000], dtype: [float32, float16]}
