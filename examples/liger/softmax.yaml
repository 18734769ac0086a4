op: liger_softmax
reference: torch@references.py:softmax
inputs:
  x: {shape: [5, $width], normal: [0, 3]}
matrix: {width: [64, 1000]}
