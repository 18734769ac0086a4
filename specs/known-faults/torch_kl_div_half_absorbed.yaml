# In float16, each step is rounded, so log(target) is lost beside an input in the thousands. The
# losses all lean one way: it gives -5.07 for -5.17.
op: kl_div
dtype: float16
inputs:
  input:  {shape: [2, 3214], range: [-5000, 5000]}
  target: {shape: [2, 3214], range: [0, 1]}
seed: 436
grad: false
