# The norms other than group_norm, which has a spec of its own.
op: batch_norm
dtype: $dtype
inputs:
  input:  {shape: [4, 6, 5, 6], normal: [1, 2]}
  weight: {shape: [6]}
  bias:   {shape: [6]}
matrix:
  dtype: [float32, bfloat16]
cases:
  - name: batch
    attrs: {training: true}
  - name: batch_running         # In training, the updated statistics are judged too.
    inputs:
      running_mean: {shape: [6]}
      running_var:  {shape: [6]}
    attrs: {training: $training, momentum: 0.3}
    matrix:
      training: [true, false]
  - name: instance
    op: instance_norm
    inputs:
      running_mean: {shape: [6]}
      running_var:  {shape: [6]}
  - name: layer
    op: layer_norm
    attrs: {normalized_shape: [6]}
  - name: rms                   # So small that the default eps matters.
    op: rms_norm
    inputs:
      input: {normal: [0, 0.001]}
      bias: null
    attrs: {normalized_shape: [6]}
