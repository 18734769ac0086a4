# Non-maximum suppression, whose result has a length that depends on the data.
op: nms
inputs:
  boxes: {shape: [300, 4]}
  scores: {shape: [300], range: [0, 1]}
attrs: {threshold: 0.5}
grad: false
cases:
  - name: crowd
    reference: torch@references.py:nms
    prepare: numpy@structured.py:crowded_boxes
    outputs: [kept]
  - name: by_hand
    inputs:
      boxes: {shape: [3, 4], values: [[0, 0, 4, 4], [0, 0, 4, 5], [3, 3, 8, 8]]}
      scores: {shape: [3], values: [0.6, 0.9, 0.7]}
    outputs:
      kept: {dtype: int64, values: [1, 2]}
