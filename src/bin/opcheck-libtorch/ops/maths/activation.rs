//! Activations.

use std::ffi::CStr;

use crate::args::Args;
use crate::ops::{Binding, Outputs, one};
use crate::shim::call_with_scalars;

pub const OPS: &[Binding] = &[
    ("relu", |a| one(a.input()?.f_relu())),
    ("relu6", |a| one(a.input()?.f_relu6())),
    ("leaky_relu", |a| {
        with_scalars(a, c"aten::leaky_relu", &["negative_slope"])
    }),
    ("prelu", |a| one(a.input()?.f_prelu(a.tensor("weight")?))),
    ("elu", |a| with_scalars(a, c"aten::elu", &["alpha"])),
    ("selu", |a| one(a.input()?.f_selu())),
    ("celu", |a| with_scalars(a, c"aten::celu", &["alpha"])),
    ("gelu", |a| one(a.input()?.f_gelu(a.str("approximate")?))),
    ("silu", |a| one(a.input()?.f_silu())),
    ("mish", |a| one(a.input()?.f_mish())),
    ("sigmoid", |a| one(a.input()?.f_sigmoid())),
    ("logsigmoid", |a| one(a.input()?.f_log_sigmoid())),
    ("tanh", |a| one(a.input()?.f_tanh())),
    ("softplus", |a| {
        with_scalars(a, c"aten::softplus", &["beta", "threshold"])
    }),
    ("softsign", softsign),
    ("hardtanh", |a| {
        with_scalars(a, c"aten::hardtanh", &["min_val", "max_val"])
    }),
    ("hardsigmoid", |a| one(a.input()?.f_hardsigmoid())),
    ("hardswish", |a| one(a.input()?.f_hardswish())),
    ("hardshrink", |a| {
        with_scalars(a, c"aten::hardshrink", &["lambd"])
    }),
    ("softshrink", |a| {
        with_scalars(a, c"aten::softshrink", &["lambd"])
    }),
    ("tanhshrink", tanhshrink),
    ("threshold", |a| {
        with_scalars(a, c"aten::threshold", &["threshold", "value"])
    }),
    ("glu", |a| one(a.input()?.f_glu(a.int("dim")?))),
];

fn softsign(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_div(&input.f_abs()?.f_add_scalar(1)?))
}

fn tanhshrink(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_sub(&input.f_tanh()?))
}

/// Calls an operator on the input and the numbers of these names, which tch has no way to pass.
fn with_scalars(args: &Args, operator: &CStr, names: &[&str]) -> Outputs {
    let mut scalars = Vec::new();
    for name in names {
        scalars.push(args.float(name)?);
    }
    one(call_with_scalars(operator, args.input()?, &scalars))
}
