name: worker
inputs: {input: {shape: [5, 9]}}
cases:
  - {name: sound, op: relu}
  - {name: wrong, op: abs}
  - {name: chain, op: relu, then: [square, square]}
  - {name: unknown, op: tanh}
