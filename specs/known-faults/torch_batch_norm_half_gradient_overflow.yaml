# On a channels_last float16 input in the thousands, the backward pass overflows. It gives
# infinities for gradients of about 0.0005.
op: batch_norm
dtype: float16
inputs:
  input: {shape: [2, 2, 67], range: [-5000, 5000], format: channels_last}
attrs: {training: true}
seed: 545
