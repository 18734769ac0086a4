# Each faulty call has a sound one after it, which shows that the fault has cost no more.
op: relu
grad: false
cases:
  - {name: illegal_address, inputs: {input: {shape: [101]}}}
  - {name: after_illegal_address, inputs: {input: {shape: [100]}}}
  - {name: out_of_bounds, inputs: {input: {shape: [102]}}}
  - {name: out_of_memory, inputs: {input: {shape: [103]}}}
  - {name: after_out_of_memory, inputs: {input: {shape: [100]}}}
  - {name: unwritten, inputs: {input: {shape: [104]}}}
