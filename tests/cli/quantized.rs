//! Quantised results are judged by their codes, and `quantize` makes codes and scales.

use crate::support::{Ran, Scratch, repo};

const EXAMPLES: &str = "%/examples/quantized";

/// A folder with a spec whose reference is this function of the tests' kernels.
fn with_spec(reference: &str, rest: &str) -> Scratch {
    let file = repo("tests/kernels/quantized.py");
    let spec = format!("op: quantize\nreference: torch@{file}:{reference}\ngrad: false\n{rest}");
    Scratch::with(&[("s.yaml", &spec)])
}

fn run(scratch: &Scratch, kernel: &str) -> Ran {
    scratch.report(&format!(
        "run s.yaml -b torch@%/tests/kernels/quantized.py:{kernel}"
    ))
}

#[test]
fn each_example_tells_its_sound_kernel_from_its_faulty_ones() {
    let scratch = Scratch::new();
    let sound = format!("run {EXAMPLES} -b torch@{EXAMPLES}/quant_kernels.py");
    scratch.run(&sound).exits(0).says("11 cases: 11 pass");
    for (spec, fault, finding) in [
        ("mxfp4", "truncates", "the kernel truncates"),
        ("mxfp4", "ties_away", "all at exact ties"),
        ("mxfp4", "swaps_nibbles", "are swapped"),
        ("mxfp4", "scale_off", "only the last 32 of 256 columns"),
        ("nvfp4", "truncates", "the kernel truncates"),
        ("nvfp4", "ties_away", "FAIL nvfp4[scale=0.00390625]"),
        ("nvfp4", "swaps_nibbles", "are swapped"),
        ("nvfp4", "scale_off", "only the last 16 of 256 columns"),
        ("block_matmul", "scale_off", "2 fail"),
        ("int4_matmul", "swaps_nibbles", "2 fail"),
        ("int4_matmul", "scale_off", "2 fail"),
    ] {
        let line = format!(
            "run {EXAMPLES}/{spec}.yaml -b torch@{EXAMPLES}/quant_faults.py:{spec}_{fault}"
        );
        scratch.run(&line).exits(1).says(finding);
    }
}

#[test]
fn float8_codes_are_judged_however_the_reference_ends() {
    let rest = "dtype: bfloat16\ninputs: {x: {shape: [32, 512]}}
outputs: {q: {dtype: float8_e4m3fn}, s: {dtype: float32}}";
    for reference in ["plain", "with_cast", "untraceable"] {
        let scratch = with_spec(reference, rest);
        run(&scratch, "by_reciprocal").exits(0).says("), codes");
        run(&scratch, "zeros").exits(1).says("all zeros");
        run(&scratch, "truncates").exits(1);
    }
}

#[test]
fn a_value_beyond_the_format_has_to_saturate() {
    let rest = "inputs: {x: {shape: [999], normal: [0, 200]}}\noutputs: {q: {dtype: e4m3fnuz}}";
    let scratch = with_spec("identity", rest);
    run(&scratch, "saturates").exits(0);
    run(&scratch, "overflows").exits(1).says("should saturate");
}

#[test]
fn where_a_scale_may_round_either_way_the_codes_must_follow_the_kernels() {
    let rest = "inputs: {x: {values: [[6.375, 5.1, 4.4, 3.3, 2.9, 2.2, 1.3, 0.9]]}}
outputs: {scale: {dtype: float8_e4m3fn}, codes: {dtype: float8_e4m3fn}}";
    let scratch = with_spec("scaled_reference", rest);
    run(&scratch, "scale_down").exits(0);
    run(&scratch, "scale_up").exits(0);
    let mixed = run(&scratch, "scale_up_and_codes_down");
    mixed.exits(1).says("judged by the kernel's own");
    let later = run(&scratch, "scale_doubled_later");
    later.exits(1).says("its second was not");
    let frozen = run(&scratch, "scale_up_and_codes_down --frozen --deny weak");
    frozen.exits(1).says("may round either way");
}

#[test]
fn codes_must_fit_the_kernels_16_bit_scale_and_its_zero_point() {
    let x = "inputs: {x: {shape: [16, 128]}}";
    let outputs = "outputs: {q: {dtype: int8}, scale: {dtype: bfloat16}}";
    let scratch = with_spec("half_scale", &format!("{x}\n{outputs}"));
    run(&scratch, "half_scale").exits(0);
    run(&scratch, "half_scale_unused").exits(1);
    // This reference itself divides by the scale before it is rounded.
    let scratch = with_spec("half_scale_unused", &format!("{x}\n{outputs}"));
    run(&scratch, "half_scale_unused").exits(0);

    let outputs = "outputs: {q: {dtype: uint8}, zero: {dtype: uint8}}";
    let scratch = with_spec("zero_point", &format!("{x}\n{outputs}"));
    run(&scratch, "zero_point_down").exits(0);
    run(&scratch, "zero_point_up").exits(0);
    run(&scratch, "zero_point_mixed").exits(1);
}

#[test]
fn integers_of_four_bits_are_packed_both_ways() {
    let x = "dtype: bfloat16\ninputs:\n  x: {shape: [16, 64], normal: [0, 2]}";
    let scratch = with_spec(
        "int4_reference",
        &format!("{x}\noutputs: {{q: {{dtype: int4}}}}"),
    );
    run(&scratch, "int4_packed").exits(0);
    run(&scratch, "int4_ties_away").exits(1);
    let unpacked = run(&scratch, "int4_reference").exits(1);
    unpacked.says("should be uint8 [16, 32], with two int4 in a byte");

    let buffer = format!("{x}\n  out: {{shape: [16, 64], dtype: int4, mutate: out}}");
    run(&with_spec("int4_into_reference", &buffer), "int4_into").exits(0);

    let transposed = "inputs: {w: {shape: [6, 5], dtype: uint4, format: transposed}}";
    run(&with_spec("columns_reference", transposed), "columns").exits(0);
}

#[test]
fn torchao_passes_with_its_own_dtypes_and_agrees_with_quantize() {
    let references = repo("examples/quantized/quant_references.py");
    let spec = format!(
        "op: to_mx\nreference: torch@{references}:mxfp4\ndtype: $dtype\ngrad: false
matrix: {{dtype: [bfloat16, float32]}}
inputs: {{x: {{shape: [32, 256]}}}}
attrs: {{elem_dtype: {{dtype: float4_e2m1fn_x2}}, block_size: 32}}
outputs: {{scale: {{dtype: float8_e8m0fnu}}, codes: {{dtype: float4_e2m1fn_x2}}}}"
    );
    let scratch = Scratch::with(&[("s.yaml", &spec)]);
    let line = "run s.yaml -b torch@torchao.prototype.mx_formats.mx_tensor:to_mx --deny weak";
    scratch.run(line).exits(0).says("2 pass");

    let values = "import numpy as np; random = np.random.default_rng(0)
np.save('x.npy', (random.normal(size=(64, 256)) * random.uniform(0.1, 9, (64, 1))).astype('f4'))";
    scratch.python(&["-c", values]).exits(0);
    for (format, kernel) in [
        ("mxfp4", "mx_by_torchao"),
        ("mxfp8", "mx_by_torchao"),
        ("nvfp4", "nvfp4_by_torchao"),
    ] {
        let spec = format!(
            "op: agree\ninputs: {{w: {{file: x.npy, quantize: {format}}}, x: {{file: x.npy}}}}
outputs: {{agree: {{values: true}}}}"
        );
        scratch.write("s.yaml", &spec);
        run(&scratch, kernel).exits(0);
    }
}

#[test]
fn mistakes_in_quantised_inputs_are_named() {
    for (inputs, message) in [
        ("w: {shape: [4, 7], dtype: int4}", "needs an even size"),
        ("w: {shape: [4, 32], quantize: mxfp6}", "did you mean"),
        ("w: {shape: [4, 32], block: 8}", "add `quantize`"),
        (
            "w: {shape: [32], quantize: fp8, block: [2, 2]}",
            "each of the last axes",
        ),
        (
            "w: {shape: [32], quantize: int8, block: 0}",
            "each of the last axes",
        ),
        ("w: {shape: [32], quantize: int4, dtype: int8}", "are int4"),
        (
            "w: {values: [1, .inf], quantize: fp8}",
            "only finite values",
        ),
        (
            "w: {shape: [2], range: [1.00000001, 1.00000002], quantize: fp8}",
            "no float32 value",
        ),
        ("w: {shape: [65536, 65536], quantize: fp8}", "2^27"),
        (
            "w: {shape: [2], quantize: fp8}, w_scale: {shape: [1]}",
            "also the scale",
        ),
    ] {
        let scratch = with_spec("identity", &format!("inputs: {{{inputs}}}"));
        run(&scratch, "identity").exits(2).says(message);
    }
}
