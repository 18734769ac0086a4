name: worker
inputs: {input: {shape: [45]}}
cases:
  - {name: sound, op: leaky_relu, attrs: {negative_slope: 0.25}}
  - {name: wrong, op: abs}
  - name: chain
    op: leaky_relu
    then: [square, {op: leaky_relu, attrs: {negative_slope: 0.5}}]
  - {name: mask, op: flip, inputs: {input: {dtype: bool}}, attrs: {dims: [0]}}
  - {name: sum, op: sum, attrs: {dim: 0, keepdim: $keep}, grad: false, matrix: {keep: [true, false]}}
  - name: list
    op: cat
    inputs: {input: null, tensors: [{shape: [4]}, {shape: [7]}, {shape: [2]}]}
    grad: false
  - {name: unknown, op: tanh}
  - {name: half, op: square, dtype: float16}
  - {name: failed, op: gelu, attrs: {approximate: tanh}}
  - {name: foreign_error, op: sum, attrs: {dim: -1}, grad: false}
