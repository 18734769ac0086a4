op: interpolate
inputs:
  input: {shape: [2, 3, 9, 14]}
cases:
  - name: scaled                # Coordinates come from the scale, not from the two sizes.
    attrs: {scale_factor: [1.3, 0.7], mode: $mode}
    matrix:
      mode: [nearest, nearest-exact, bilinear, bicubic, area]
  - name: sized
    attrs: {size: [4, 17], mode: bilinear, align_corners: true}
  - name: antialiased
    attrs: {size: [4, 5], mode: $mode, antialias: true}
    matrix:
      mode: [bilinear, bicubic]
  - name: grid                  # By default, some of the grid's points fall outside the image.
    op: grid_sample
    inputs:
      grid: {shape: [2, 5, 7, 2]}
    attrs: {mode: $mode, padding_mode: $padding}
    matrix:
      mode: [bilinear, nearest, bicubic]
      padding: [zeros, border, reflection]
  - name: pad
    op: pad
    attrs: {pad: [2, 3, -1, 4], mode: $mode}
    matrix:
      mode: [constant, reflect, replicate, circular]
