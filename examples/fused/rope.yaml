# Rotates queries and keys by tables that `prepare` makes.
op: rope
reference: torch@references.py:rope
prepare: numpy@structured.py:rope_tables
dtype: $dtype
inputs:
  q: {shape: [2, 4, $tokens, 64]}
  k: {shape: [2, 2, $tokens, 64]}
  cos: {shape: [$tokens, 32], dtype: float32}
  sin: {shape: [$tokens, 32], dtype: float32}
outputs: [q_rotated, k_rotated]
grad: {wrt: [q, k]}
matrix: {tokens: [1, 77], dtype: [float32, float16]}
