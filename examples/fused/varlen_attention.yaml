# Causal attention over sequences that are packed end to end.
op: varlen_attention
reference: torch@references.py:varlen_attention
prepare: numpy@structured.py:cut_into_sequences
dtype: $dtype
inputs:
  q: {shape: [$tokens, 2, 32]}
  k: {shape: [$tokens, 2, 32]}
  v: {shape: [$tokens, 2, 32]}
  cu_seqlens: {shape: [5], dtype: int32}
matrix: {tokens: [9, 150], dtype: [float32, float16]}
