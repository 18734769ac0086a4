# Shapes and tolerances as torch_npu's tests have them. With an upstream of ones and no weight,
# the true gradient is zero: these would pass a backward that returns zeros.
name: large/groupnorm
op: group_norm
inputs:
  input: {shape: $shape, range: [-100, 100], format: ND}
attrs: {num_groups: 32}
grad: {upstream: ones}
tolerance: {rule: ascend}
cases:
  - name: batch48
    matrix:
      shape:
        - [48, 32, 160, 160]
        - [48, 32, 320, 320]
        - [48, 64, 80, 80]
        - [48, 64, 160, 160]
        - [48, 128, 40, 40]
        - [48, 128, 80, 80]
        - [48, 256, 20, 20]
        - [48, 256, 40, 40]
        - [48, 512, 20, 20]
  - name: batch48_again         # Those tests draw this shape twice.
    seed: 1
    matrix:
      shape:
        - [48, 512, 20, 20]
  - name: batch4
    matrix:
      shape:
        - [4, 128, 384, 384]
        - [4, 128, 768, 768]
        - [4, 256, 192, 192]
        - [4, 256, 384, 384]
        - [4, 320, 48, 48]
        - [4, 320, 96, 96]
        - [4, 512, 96, 96]
        - [4, 512, 192, 96]
        - [4, 512, 9216]
        - [4, 640, 24, 24]
        - [4, 640, 48, 48]
        - [4, 640, 96, 96]
        - [4, 960, 48, 48]
        - [4, 1280, 12, 12]
        - [4, 1280, 24, 24]
        - [4, 1280, 48, 48]
        - [4, 1920, 24, 24]
        - [4, 1920, 48, 48]
        - [4, 2560, 12, 12]
        - [4, 2560, 24, 24]
  - name: batch1
    matrix:
      shape:
        - [1, 256, 100, 152]
