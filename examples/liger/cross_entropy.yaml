op: liger_cross_entropy
reference: torch@references.py:cross_entropy
inputs:
  # Liger saves memory by writing the gradient over the logits.
  logits: {shape: [6, 1000], normal: [0, 3], mutate: allow}
  target: {values: [3, 999, -100, 0, 512, -100], dtype: int64}
  weight: {shape: [1000], range: [0.5, 2]}
outputs: {loss: {}, z_loss: ignore, accuracy: ignore, predictions: ignore}
grad: {wrt: [logits]}
