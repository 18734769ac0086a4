op: liger_rope
reference: torch@references.py:rope
prepare: torch@references.py:rope_tables
inputs:
  q: {shape: [2, 4, 9, 32], mutate: allow}
  k: {shape: [2, 2, 9, 32], mutate: allow}
  cos: {shape: [1, 9, 32]}
  sin: {shape: [1, 9, 32]}
outputs: [q_rotated, k_rotated]
grad: {wrt: [q, k], mutate: allow}
