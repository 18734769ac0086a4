op: $op
inputs:
  input:  {shape: [19, 7]}
  target: {shape: [19, 7]}
attrs: {reduction: $reduction}
matrix:
  reduction: [mean, none]
cases:
  - name: elements
    matrix:
      op:
        - mse_loss
        - l1_loss
        - smooth_l1_loss
        - huber_loss
        - binary_cross_entropy
        - binary_cross_entropy_with_logits
        - kl_div
  - name: indices               # The mean is over the weights of the targets that count.
    inputs:
      target: {shape: [19], dtype: int64}
      weight: {shape: [7]}
    attrs: {ignore_index: 2}
    matrix:
      op: [cross_entropy, nll_loss]
  - name: probabilities
    op: cross_entropy
    attrs: {label_smoothing: 0.1}
