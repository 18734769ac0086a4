//! Accelerators, as far as mocks and emulations can stand for them.

use crate::support::{Ran, Scratch, python, repo};

const RELU: &str = "op: relu\ngrad: false\ninputs: {input: {shape: [$n]}}\nmatrix: {n: [20, 3, 5]}";
const FAULTS: &str = "%/tests/kernels/device_faults.py";
const ARITHMETIC: &str = "torch@%/tests/kernels/gpu_arithmetic.py";

/// Runs a kernel on a mock of the device, with these further variables.
fn on_mock(spec: &str, device: &str, kernel: &str, variables: &str) -> Ran {
    let config = format!(
        "[backends.mock]\nuse = 'torch:{device}{}'\nenv = {{PYTHONPATH = '{}'{variables}}}",
        kernel.replace("%/", &repo("")),
        repo("tests/kernels/mock_devices"),
    );
    let scratch = Scratch::with(&[("s.yaml", spec), ("opcheck.toml", &config)]);
    scratch.report("run s.yaml -b mock --time")
}

fn only_the_second(ran: Ran, status: &str) -> Ran {
    ran.statuses(&[("s[n=20]", "pass"), ("s[n=3]", status), ("s[n=5]", "pass")])
}

#[test]
fn a_dead_context_costs_one_case_and_keeps_its_stderr() {
    let scratch = Scratch::with(&[("s.yaml", RELU)]);
    let line = format!("run s.yaml -b torch@{FAULTS}:dead_context");
    only_the_second(scratch.report(&line), "error");

    scratch.compile("tests/kernels/dead_context.c", "libdead.so.1");
    only_the_second(scratch.report("run s.yaml -b c:cuda@libdead.so.1"), "error");

    let ran = on_mock(RELU, "cuda", &format!("@{FAULTS}:failed_assertion"), "");
    only_the_second(ran, "error").says("Assertion `index < size` failed");
}

#[test]
fn a_device_out_of_memory_or_a_fallback_to_the_cpu_is_unchecked() {
    let scratch = Scratch::with(&[("s.yaml", RELU)]);
    let line = format!("run s.yaml -b torch@{FAULTS}:out_of_memory");
    only_the_second(scratch.report(&line), "unchecked");

    let ran = scratch.report(&format!("run s.yaml -b torch@{FAULTS}:falls_back"));
    let ran = ran.says("the device did not do all the work");
    ran.statuses(&[
        ("s[n=20]", "unchecked"),
        ("s[n=3]", "unchecked"),
        ("s[n=5]", "pass"),
    ]);
}

#[test]
fn cuda_runs_at_full_precision_says_so_and_is_timed_by_events() {
    let stock = on_mock(RELU, "cuda", "", "").exits(0);
    let stock = stock
        .says("TF32 off, 16-bit reductions off")
        .says("PYTHONPATH=");
    assert_eq!(
        stock.case("s[n=3]")["time"]["candidate"]["forward_ms"],
        42.0
    );

    let own = on_mock(
        RELU,
        "cuda",
        &format!("@{FAULTS}:expects_full_precision"),
        "",
    );
    let own = own.exits(0).says("PyTorch's ops without TF32");
    assert!(!own.has("TF32 off"));
}

#[test]
fn memory_is_poisoned_under_each_allocator() {
    for (kernel, variables) in [
        ("expects_poisoned_streams", ""),
        ("expects_emptied_cache", ", ASYNC_ALLOCATOR = '1'"),
    ] {
        on_mock(RELU, "cuda", &format!("@{FAULTS}:{kernel}"), variables).exits(0);
    }
}

#[test]
fn an_npu_tensor_has_its_packed_format_or_the_case_is_refused() {
    let spec = "op: relu\ngrad: false\ninputs: {input: {shape: [2, 3, 4, 5], format: NC1HWC0}}";
    let kernel = format!("@{FAULTS}:expects_packed");
    on_mock(spec, "npu", &kernel, "")
        .exits(0)
        .says("without HF32");
    let refused = on_mock(spec, "npu", &kernel, ", NO_FORMATS = '1'");
    refused
        .statuses(&[("s", "unsupported")])
        .says("did not give this tensor NC1HWC0");
}

#[test]
fn a_script_has_the_backends_variables_and_the_devices_settings() {
    let config = format!(
        "[backends.mock]\nuse = 'torch:cuda@{}:negates'\nenv = {{PYTHONPATH = '{}', MODE = 'a\"b'}}",
        repo("tests/kernels/device_faults.py"),
        repo("tests/kernels/mock_devices"),
    );
    let scratch = Scratch::with(&[("s.yaml", RELU), ("opcheck.toml", &config)]);
    let ran = scratch.report("run s.yaml -b mock --repro out").exits(1);
    let script = scratch.read(ran.case("s[n=3]")["script"].as_str().unwrap());
    assert!(script.contains("allow_bf16_reduced_precision_reduction = False"));
    let variable = script.find(r#"os.environ["MODE"] = "a\"b""#).unwrap();
    assert!(variable < script.find("import torch").unwrap());
}

#[test]
fn a_provider_that_fails_to_load_says_why_and_ends_the_run() {
    let mock = "import sys, onnxruntime as ort
ort.get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']
ort.preload_dlls = lambda: print('preloaded', file=sys.stderr)
real = ort.InferenceSession
def session(model, **options):
    print('Failed to load library libcublasLt.so', file=sys.stderr)
    return real(model, providers=['CPUExecutionProvider'])
ort.InferenceSession = session";
    let scratch = Scratch::with(&[("s.yaml", RELU), ("mock/sitecustomize.py", mock)]);
    let mut command = scratch.command("run s.yaml -b onnxruntime:CUDA");
    let ran = Ran::of(command.env("PYTHONPATH", scratch.path("mock"))).exits(2);
    let ran = ran.says("could not start CUDAExecutionProvider");
    ran.says("preloaded").says("libcublasLt.so");
}

/// The sound kernel fails with a hint, and passes with it. The faulty one fails even so.
fn needs_declaration(spec: &str, declaration: &str, sound: &str, faulty: &str) {
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    let run = |kernel: &str| scratch.report(&format!("run s.yaml -b {ARITHMETIC}:{kernel}"));
    run(sound)
        .exits(1)
        .says(&format!("declare `{declaration}`"));
    scratch.write("s.yaml", &format!("{spec}\n{declaration}"));
    run(sound).exits(0);
    let ran = run(faulty).exits(1);
    assert!(
        ran.cases().iter().all(|case| case["status"] == "fail"),
        "{}",
        ran.out
    );
}

#[test]
fn hoppers_float8_sums_can_be_declared() {
    let example = std::fs::read_to_string(repo("examples/fused/scaled_mm.yaml")).unwrap();
    let spec = example.replace("accumulate: fp22", "");
    let spec = spec.replace("references.py", &repo("examples/fused/references.py"));
    for sound in ["scaled_mm", "scaled_mm_promoted"] {
        needs_declaration(
            &spec,
            "accumulate: fp22",
            sound,
            "scaled_mm_without_last_term",
        );
    }
}

#[test]
fn winograd_can_be_declared() {
    let spec = "op: conv2d\nattrs: {padding: 1}\nmatrix: {c: [3, 64]}
inputs: {input: {shape: [2, $c, 16, 16]}, weight: {shape: [16, $c, 3, 3], normal: [0, 0.1]}}
cases: [{name: normal}, {name: positive, inputs: {input: {range: [0, 1]}}}]";
    needs_declaration(
        spec,
        "algorithm: winograd",
        "winograd",
        "winograd_with_edge_repeated",
    );
}

#[test]
fn fast_transcendentals_can_be_declared() {
    let common = "dtype: $dtype\nmatrix: {dtype: [float32, float16, bfloat16]}";
    let tensor = "{shape: [8, 500], normal: [0, 2]}";
    let gelu =
        format!("op: gelu\nattrs: {{approximate: tanh}}\ninputs: {{input: {tensor}}}\n{common}");
    needs_declaration(&gelu, "transcendentals: fast", "gelu", "gelu_without_cube");
    let swiglu = format!(
        "op: swiglu\nreference: torch@{}:swiglu_reference\ninputs: {{gate: {tensor}, up: {tensor}}}\n{common}",
        repo("tests/kernels/gpu_arithmetic.py")
    );
    needs_declaration(
        &swiglu,
        "transcendentals: fast",
        "swiglu",
        "swiglu_with_gelu",
    );
}

#[test]
fn tensor_cores_and_flash_attention_need_no_declaration() {
    let matmul = "op: matmul\ngrad: false\ndtype: $dtype
matrix: {dtype: [float16, bfloat16], low: [-1, 0]}
inputs: {input: {shape: [8, 4096], range: [$low, 1]}, other: {shape: [4096, 8], range: [$low, 1]}}";
    let attention =
        "op: scaled_dot_product_attention\ndtype: float16\nseed: 240\nattrs: {scale: 0.05}
inputs:
  query: {shape: [2, 2, 3, 4]}
  key: {shape: [2, 2, 1100, 4], range: [0, 1]}
  value: {shape: [2, 2, 1100, 4], range: [0, 1]}";
    let scratch = Scratch::with(&[("matmul.yaml", matmul), ("attention.yaml", attention)]);
    scratch
        .run(&format!("run matmul.yaml -b {ARITHMETIC}"))
        .exits(0);
    scratch.run("run attention.yaml -b torch").exits(0);
}

#[test]
fn a_c_kernel_gets_float4_as_dlpack_has_it_beside_any_other_header() {
    let spec = "op: halves\ninputs: {x: {dtype: float4_e2m1fn, values: [0.5, 6, 3, 0]}}
outputs: {y: {values: [0.5, 6, 3, 0]}}";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    scratch.compile("tests/kernels/dead_context.c", "libk.so");
    scratch.run("run s.yaml -b c@libk.so").exits(0);

    let find =
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    let torch = scratch.python(&["-c", find]).exits(0).out;
    scratch.write(
        "both.c",
        "#include <opcheck.h>\n#include <ATen/dlpack.h>\nint code = kDLFloat8_e5m2;",
    );
    let mut cc = scratch.program("cc".as_ref());
    cc.args(["-fsyntax-only", "both.c", "-I", &repo("include"), "-I"]);
    Ran::of(cc.arg(format!("{}/include", torch.trim()))).exits(0);
}

#[test]
fn the_script_for_a_gpu_runs_its_faults_on_the_cpu() {
    let scratch = Scratch::new();
    let mut command = scratch.program(python().as_ref());
    command.arg(repo("tests/gpu/check.py"));
    command.args([
        "--opcheck",
        env!("CARGO_BIN_EXE_opcheck"),
        "--device",
        "cpu",
    ]);
    Ran::of(command.args(["--only", "triton", "python", "faults"])).exits(0);
    assert!(
        scratch
            .read("gpu-report.md")
            .contains("3 of 3 steps went as they should")
    );
}
