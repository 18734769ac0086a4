op: embedding
inputs:
  input:  {shape: [4, 9]}       # More indices than entries, so gradients have to add up.
  weight: {shape: [20, 17]}
cases:
  - name: plain
  - name: padding
    attrs: {padding_idx: -1, scale_grad_by_freq: true}
  - name: max_norm              # Long entries are shortened in place, and judged as after.weight.
    attrs: {max_norm: 4}
