# The CPU kernel keeps the sum, and the count that divides it, in float16. The first case gives inf
# for 1,000, and the second 0 for 0.5. cross_entropy is built on it, and fails alike.
op: nll_loss
dtype: float16
grad: false
cases:
  - name: sum
    inputs:
      input:  {shape: [100, 2], normal: [-1000, 1]}
      target: {shape: [100]}
  - name: count
    inputs:
      input:  {shape: [70000, 2], range: [-1, 0]}
      target: {shape: [70000]}
