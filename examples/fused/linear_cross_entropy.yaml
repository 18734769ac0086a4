# The loss of a language model's head, without its logits in memory. Some targets are ignored.
op: linear_cross_entropy
reference: torch@references.py:linear_cross_entropy
prepare: numpy@structured.py:ignore_some
dtype: $dtype
inputs:
  hidden: {shape: [150, 64]}
  weight: {shape: [1003, 64], normal: [0, 0.2]}
  target: {shape: [150], dtype: int64, range: [0, 1003]}
attrs: {ignore_index: -100}
outputs:
  loss: {dtype: float32}
matrix: {dtype: [float32, bfloat16]}
