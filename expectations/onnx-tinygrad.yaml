# opcheck expectations, version 1
#
# What tinygrad 0.14.0 does not pass of onnx 1.24.0's cases:
#
#     opcheck onnx -b tinygrad --models --expect expectations/onnx-tinygrad.yaml
#
# An `xfail` case still runs, and the run fails once it passes. A case is skipped only where its
# result depends on the device or the compiler. Patterns are searched in `<id>_cpu`.

# Dtypes that some devices lack

- match: [.]
  status: skip
  reason: the device has no float64
  when: {lacks: float64, dtype: float64}
- match: [DOUBLE, float64, ^test_reduce_log_sum_exp]
  status: skip
  reason: the device has no float64
  when: {lacks: float64}
- match: [.]
  status: skip
  reason: the device has no float16
  when: {lacks: float16, dtype: float16}
- match: [_FLOAT16, _float16]
  status: skip
  reason: the device has no float16
  when: {lacks: float16}
- match: [.]
  status: skip
  reason: the device or its compiler has no bfloat16
  when: {lacks: bfloat16, dtype: bfloat16}

# Faults of certain devices. CL is the device that tinygrad used to call GPU.

- match: ['^test_resize_upsample_sizes_nearest(_axes_2_3|_axes_3_2)?_cpu']
  status: skip
  reason: nearest Resize is off on OpenCL and Metal
  when: {device: [CL, METAL]}
- match: ['^test_mish(_expanded)?_cpu']
  status: skip
  reason: Mish is inexact on Apple's GPUs
  when: {device: METAL}
- match: ['^test_mish(_expanded)?_cpu']
  status: skip
  reason: Mish is inexact on Apple's GPUs
  when: {device: CL, os: macos}

# Results that depend on the device or the compiler

- match:
    - '^test_attention_4d(_causal)?_fp16(_expanded)?_cpu'
    - ^test_attention_4d_gqa_with_past_and_present_fp16_expanded_cpu
  status: skip
  reason: float16 rounding takes a few elements just past a tolerance of about one ulp
- match: [^test_dynamicquantizelinear_cpu]
  status: skip
  reason: a quotient lies on a tie, so its last bit decides the quantized value
- match: [^test_compress_bfloat16_cpu]
  status: skip
  reason: where clang calls __truncsfbf2, tinygrad's loader cannot link the kernel

# Wrong answers

- match: ['^test_attention_[34]d_gqa(_attn_mask|_causal|_scaled|_softcap|_with_past_and_present(_fp16)?)?_cpu']
  status: xfail
  reason: Attention tiles the key and value heads, where it should repeat each in place
- match:
    - '^test_attention_2[34]_.*(fullymasked.*(robustness|zero)|mode3_softmax_precision)_cpu'
    - ^test_attention_causal_boolmask_nan_robustness_cpu
  status: xfail
  reason: Attention gives NaN, not zeros, for a row that is wholly masked
- match:
    - '^test_attention_[34]d_.*qk_matmul_softcap_cpu'
    - '^test_attention_4d_softcap_neginf_mask(_poison)?_cpu'
  status: xfail
  reason: Attention applies softcap after the mask, not before it
- match:
    - ^test_attention_4d_causal_with_past_and_present_cpu
    - '^test_attention_4d_with_past_and_present_qk_matmul_bias_[34]d_mask_causal_cpu'
  status: xfail
  reason: Attention's causal mask ignores the length of the past keys
- match: [^test_averagepool_1d_dilations_same_]
  status: xfail
  reason: AveragePool's output is too short when auto_pad meets dilations
- match: [^test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True_cpu]
  status: xfail
  reason: AveragePool is wrong with dilations, ceil_mode and count_include_pad together
- match: [^test_convinteger_with_padding_cpu]
  status: xfail
  reason: ConvInteger broadcasts a per-channel zero point along the wrong axis
- match: [^test_dynamicquantizelinear_zero_input_cpu]
  status: xfail
  reason: DynamicQuantizeLinear gives a scale of 0, not 1, for an input of zeros
- match: ['^test_hammingwindow(_symmetric)?_cpu']
  status: xfail
  reason: HammingWindow uses 25/46, where the case has 0.54
- match:
    - '^test_logsoftmax_small_log_probability_.*_axis_-?\d(_expanded(_ver18)?)?_cpu'
    - ^test_sce_small_loss_
  status: xfail
  reason: log_softmax loses a log-probability that is close to 0
- match: [^test_l2normalization_axis_0_cpu]
  status: xfail
  reason: LpNormalization gives NaN, not 0, where the norm is 0
- match: [^test_lrn_float16_large_values_cpu, ^test_reduce_log_sum_exp_float16_large_sum_cpu]
  status: xfail
  reason: an intermediate result overflows float16
- match: [^test_mod_float_edge_cases_fmod_0_]
  status: xfail
  reason: Mod gives NaN for an infinite divisor
- match: ['^test_range_b?float16_type_positive_delta_cpu']
  status: xfail
  reason: Range returns float32 for 16-bit inputs
- match: [^test_scatternd_mean]
  status: xfail
  reason: ScatterND ignores the reduction `mean`

# Attributes and inputs that it refuses

- match: ['^test_attention_(3d_local|bidirectional|local)_window(_default|_ext_cache_\w+_mask|_gqa_rank4_mask|_rank1_boolean_mask|_with_past)?_cpu']
  status: xfail
  reason: Attention has no local window
- match: ['^test_attention_4d_(\w*nonpad_\w*(composition|prefill|empty|decode|fp16)|\w*padded_kv(_bf16)?)_cpu']
  status: xfail
  reason: Attention has no nonpad_kv_seqlen
- match: [^test_affine_grid_.*_expanded_cpu]
  status: xfail
  reason: Unsqueeze takes no scalar for its axes
- match: [^test_constant_pad_negative_pads_cpu]
  status: xfail
  reason: Pad cannot crop more than the axis holds
- match: [^test_gemm_high_rank_transpose_cpu]
  status: xfail
  reason: Gemm cannot transpose an input of more than two axes
- match: [^test_hammingwindow_alpha_beta_cpu]
  status: xfail
  reason: HammingWindow has no alpha or beta
- match: ['^test_mvn_(epsilon|zero_variance)_cpu']
  status: xfail
  reason: MeanVarianceNormalization has no `axes`
- match: [^test_resize_tf_crop_and_resize, ^test_resize_downsample_.*_antialias_cpu]
  status: xfail
  reason: Resize has no tf_crop_and_resize and no antialiasing
- match: [^test_scatter_elements_mean]
  status: xfail
  reason: ScatterElements has no reduction `mean`
- match: ['^test_spacetodepth_(crd|dcr)_mode_example_cpu']
  status: xfail
  reason: SpaceToDepth has no `mode`

# Types that it lacks

- match: [^test_string, ^test_strnorm, ^test_regex_, ^test_equal_string, ^test_ai_onnx_ml_label_encoder_]
  status: xfail
  reason: no strings
- match: ['_FLOAT[48]', '_U?INT[24]_', 'quantizelinear_(e4m3fn|e5m2|float4e2m1|u?int[24])_']
  status: xfail
  reason: the ONNX runner has no 8-bit floats, and no type of under a byte
- match: [^test_sequence_, ^test_split_to_sequence_, ^test_if_seq_, ^test_if_opt_]
  status: xfail
  reason: no operators on sequences, and no sequence of unequal shapes

# Operators that it lacks

- match:
    - ^test_loop
    - ^test_scan
    - ^test_range_.*_expanded_cpu
    - ^test_linear_attention_
    - ^test_logcumsumexp_
  status: xfail
  reason: no Loop or Scan, nor the operators that are defined by them
- match: [^test_gru_, ^test_lstm_, ^test_rnn_, ^test_simple_rnn_]
  status: xfail
  reason: no recurrent layers
- match: [^test_expm1, ^test_log1p, _expanded_ver29_cpu]
  status: xfail
  reason: no Expm1 or Log1p, which opset 29's definitions of other operators use
- match:
    - '^test_causal_conv_with_state_(b1_c1_degenerate|basic|decode_step|dilated_d\d_l\d_k\d|fp16|kernel_size_one)_cpu'
    - '^test_causal_conv_with_state_(\w*past_state|silu|silu_fp16|swish_alias|with_bias)_cpu'
    - '^test_geglu(_approximate_none|_b?float16|_double|_tanh)?_cpu'
    - '^test_groupedmatmul(_\w*(int32|int64|group|transB|\d|bias|input|selections|tokens)|_transB_nonzero_-1)?_cpu'
    - '^test_(un)?pack_(\w*bit|empty|empty_rows|ternary|uint32_axis)_cpu'
    - '^test_swiglu(_alpha|_float16)?_cpu'
  status: xfail
  reason: it runs this operator only when expanded into its definition
- match:
    - ^test_ai_onnx_ml_tree_ensemble_
    - ^test_bernoulli
    - ^test_bitcast_
    - ^test_bitshift_
    - ^test_col2im
    - ^test_cumprod_
    - deform_conv_
    - ^test_dequantizepacked_
    - ^test_det_
    - ^test_dft
    - ^test_flexattention
    - ^test_globallppool_
    - ^test_gridsample
    - ^test_lppool_
    - ^test_melweightmatrix
    - ^test_nonmaxsuppression_
    - ^test_reversesequence_
    - ^test_roialign_
    - ^test_stft
    - ^test_tfidfvectorizer_
    - ^test_unique_
  status: xfail
  reason: no such operator
