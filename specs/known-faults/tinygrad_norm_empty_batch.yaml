# On an empty batch, batch_norm turns its running statistics into NaN, where they should stay as
# they are, and group_norm raises ZeroDivisionError, where an empty result is right.
grad: false
inputs:
  input: {shape: [0, 2, 4]}
cases:
  - name: batch
    op: batch_norm
    inputs:
      running_mean: {shape: [2]}
      running_var:  {shape: [2], range: [1, 2]}
    attrs: {training: true}
  - {name: group, op: group_norm, attrs: {num_groups: 2}}
