//! The kinds of fault that a probe finds, and the words in which it names their causes.

use crate::probe::{confirm, findings};
use crate::support::{Ran, Scratch};

/// The probe has found one fault, which has this trigger.
#[track_caller]
fn has_one_fault(ran: &Ran, trigger: &str) {
    let triggers: Vec<_> = findings(ran).iter().map(|it| &it["trigger"]).collect();
    assert_eq!(triggers, [trigger], "{}", ran.out);
}

/// Probes a numpy kernel, and confirms its one fault with the spec and the script.
#[track_caller]
fn finds(probed: &str, kernel: &str, trigger: &str) -> Ran {
    let code = format!("import numpy as np\n{kernel}");
    let scratch = Scratch::with(&[("k.py", &code)]);
    let ran = scratch.report(&format!("probe {probed} -b numpy@k.py:f"));
    has_one_fault(&ran, trigger);
    confirm(&scratch, findings(&ran)[0], "numpy@k.py:f");
    ran.exits(1)
}

#[test]
fn sequences_and_places_are_named_as_one_fault_each() {
    let scratch = Scratch::new();
    for (kernel, trigger) in [
        ("first_call", "only on the first call of a process"),
        ("new_shape", "only on the first call at a new shape"),
        (
            "cached_on_tensor",
            "only when the same tensors come back with new contents",
        ),
        (
            "saved_in_global",
            "only when a second forward pass comes before the backward pass",
        ),
        (
            "needs_alignment",
            "only when `input` starts at an address that is not aligned",
        ),
    ] {
        let backend = format!("torch@%/tests/kernels/situations.py:{kernel}");
        let ran = scratch.report(&format!("probe tanh --dtype float32 -b {backend}"));
        has_one_fault(&ran, trigger);
        confirm(&scratch, findings(&ran)[0], &backend);
    }
}

#[test]
fn a_threshold_is_one_fault_along_whichever_axis() {
    let kernel = "def f(x, dim): return x.cumsum(dim).byte().long()";
    let scratch = Scratch::with(&[("k.py", kernel)]);
    let ran = scratch.report("probe cumsum -b torch@k.py:f --dtype bool");
    assert_eq!(findings(&ran).len(), 1, "{}", ran.out);
}

#[test]
fn halves_are_named() {
    let kernel = "def f(x): return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), \
                  np.round(x)).astype(x.dtype)";
    finds("round", kernel, "only for inputs that end in .5");
}

#[test]
fn a_tail_is_named() {
    let kernel = "def f(x): return np.abs(x) * x.dtype.type(x.ndim != 1 or len(x) % 8 == 0)";
    finds("abs", kernel, "only when the length is no multiple of 8");
}

#[test]
fn one_wrong_value_of_a_16_bit_dtype_is_found() {
    let kernel = "def f(x): return np.where(x == np.float16(1234), 0, np.abs(x)).astype(x.dtype)";
    let ran = finds(
        "abs --dtype float16",
        kernel,
        "only for some inputs, such as 1234",
    );
    ran.says("ulp in float16, at 1234");
}

#[test]
fn an_intermediate_that_overflows_is_found() {
    let kernel = "def f(a, b): return (a + b + abs(a - b)) / 2";
    let scratch = Scratch::new();
    let spec = "op: larger\nreference: numpy@k.py:f\ndtype: float16\n\
                inputs: {a: {shape: [8]}, b: {shape: [8]}}";
    scratch.write("s.yaml", spec);
    let wide = "def g(a, b): return f(a.astype('float64'), b.astype('float64')).astype(a.dtype)";
    let naive = "def h(a, b): return ((a.astype('float64') + b + abs(a.astype('float64') - b))\
                 .astype(a.dtype) / 2)";
    scratch.write("k.py", &format!("{kernel}\n{wide}\n{naive}"));
    scratch.run("probe s.yaml -b numpy@k.py:g").exits(0);
    scratch
        .run("probe s.yaml -b numpy@k.py:h")
        .exits(1)
        .says("only for some inputs, such as");
}

#[test]
fn integers_are_probed_by_default() {
    let kernel = "def f(x): return np.abs(x.astype('float32') if x.dtype == 'int32' else x)\
                  .astype(x.dtype)";
    finds(
        "abs",
        kernel,
        "only in int32, for values near the top of the range",
    );
}

#[test]
fn a_long_inner_axis_and_a_huge_tensor_are_tried() {
    let run = |condition: &str| {
        let code = format!("def f(x): return -x * x.dtype.type(not ({condition}))");
        let scratch = Scratch::with(&[("k.py", &code)]);
        scratch.run("probe neg --dtype float32 -b numpy@k.py:f")
    };
    run("x.ndim == 3 and x.shape[1] > 65535")
        .exits(1)
        .says("65,536");
    run("x.size > 2**24").exits(1).says("16,777,217");
}

#[test]
fn a_nan_in_an_unused_slot_may_not_leak() {
    let code = "
import numpy as np
def wide(x, f): return f(x.astype('float64')).astype(x.dtype)
def sound(x): return wide(x, lambda x: x[:, :-1].sum(1))
def leaks(x): return wide(x, lambda x: x[:, :-1].sum(1) + 0 * x[:, -1])
";
    let spec =
        "op: head\nreference: numpy@k.py:sound\ndtype: float32\ninputs: {x: {shape: [8, 3]}}";
    let scratch = Scratch::with(&[("k.py", code), ("s.yaml", spec)]);
    scratch.run("probe s.yaml -b numpy@k.py:sound").exits(0);
    let ran = scratch.report("probe s.yaml -b numpy@k.py:leaks").exits(1);
    has_one_fault(&ran, "only for a NaN");
    confirm(&scratch, findings(&ran)[0], "numpy@k.py:leaks");
}

#[test]
fn a_kernel_may_refuse_an_optional_level_unless_it_is_pinned() {
    let code = "
def refuses(x):
    if x.ctypes.data % 16 or x.dtype.kind != 'f':
        raise ValueError('only aligned floats')
    return -x
def trips(x): return [-x][x.ctypes.data % 16]
";
    let pinned = "op: neg\nprobe: {input.offset: [0, 1]}";
    let scratch = Scratch::with(&[("k.py", code), ("p.yaml", pinned)]);
    scratch
        .run("probe neg -b numpy@k.py:refuses")
        .exits(0)
        .says("unsupported: ValueError: only aligned floats");
    scratch.run("probe p.yaml -b numpy@k.py:refuses").exits(1);
    scratch
        .run("probe neg -b numpy@k.py:trips")
        .exits(1)
        .says("IndexError");
}

#[test]
fn exhaustive_is_refused_for_an_op_that_is_not_pointwise() {
    Scratch::new()
        .run("probe cumsum --dtype float32 --exhaustive -b torch")
        .exits(2)
        .says("it needs a pointwise op of one input");
}
