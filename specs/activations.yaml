op: relu
dtype: $dtype
inputs:
  input: {shape: [4, 6, 33], normal: [0, 3]}
matrix:
  dtype: [float32, float16]
cases:
  - name: plain
    op: $op
    matrix:
      op: [relu, relu6, leaky_relu, elu, selu, celu, gelu, silu, mish, sigmoid, logsigmoid, tanh,
           softplus, softsign, hardtanh, hardsigmoid, hardswish, hardshrink, softshrink, tanhshrink]
  - name: corners               # Any slope between the two sides' is right.
    op: $op
    inputs:
      input: {shape: [6], values: [-3, -1, 0, 1, 3, 6]}
    matrix:
      op: [relu, relu6, hardtanh, hardswish]
  - {name: gelu_tanh, op: gelu, attrs: {approximate: tanh}}
  - {name: threshold, op: threshold, attrs: {threshold: 0.1, value: -2.3}}
  - {name: glu, op: glu, attrs: {dim: 1}}
  - name: prelu
    op: prelu
    inputs:
      weight: {shape: [6]}
