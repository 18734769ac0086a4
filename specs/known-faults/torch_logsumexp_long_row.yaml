# The sum of exponentials is stored in float16, where it overflows. Of 70,000 zeros, logsumexp
# gives inf and log_softmax -inf, where 11.156 and -11.156 are right.
op: $op
dtype: float16
inputs:
  input: {shape: [70000], normal: [0, 0]}
attrs: {dim: 0}
grad: false
matrix:
  op: [logsumexp, log_softmax]
