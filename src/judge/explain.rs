//! What would account for a failure, or for a check that cannot fail, and what to do about it.

use super::scan::{Gauge, Max, Scan, Sum};
use super::{TensorCheck, whole};
use crate::base::words::short;
use crate::case::{Rule, Upstream};
use crate::ops::bound::precision::{Format, Precision};
use crate::tensor::DType;

/// Rounding errors are spread out: none is this many times the size of a typical one.
const SPIKE: f64 = 40.0;
/// Errors that use less of a declaration's room than this are not of its size.
const LEAST_USED: f64 = 0.005;

/// The mildest declaration under which the tensor would pass.
pub fn declaration(
    trial: &TensorCheck,
    scan: &Scan,
    replaced: &[(usize, f64)],
    may_be_rounding: bool,
) -> Option<String> {
    let (Rule::Auto(declared), dtype) = (trial.rule, trial.expected.dtype) else {
        return None;
    };
    let passes = |more: Precision| {
        let gauge = Gauge::new(Rule::Auto(more.or(declared)), &trial.expected);
        let scan = Scan::of(trial.got, &trial.expected, gauge, replaced);
        let whole = whole::tests(&scan, whole::distinct(&trial.expected))
            .map_or(0.0, |t| t.shares.rms.0.max(t.shares.bias.0));
        (scan.mismatched == 0 && whole <= 1.0).then_some(scan)
    };
    let format = dtype.float().filter(|_| scan.wrong_special == 0)?;
    let lost = scan
        .worst
        .iter()
        .any(|miss| miss.got == 0.0 && miss.expected.abs() < 2.0 * format.min_normal);
    if lost
        && passes(Precision {
            flush_to_zero: true,
            ..Precision::default()
        })
        .is_some()
    {
        return Some(
            "subnormal values come out as zero; if that is meant, declare `flush_to_zero: true`"
                .into(),
        );
    }
    let narrower: &[Format] = match dtype {
        _ if !may_be_rounding => &[],
        DType::F64 => &[Format::Of(DType::F32)],
        DType::F32 => &[Format::Tf32, Format::Of(DType::BF16)],
        _ => &[Format::Of(dtype)],
    };
    let of_its_size = |scan: Scan| {
        let typical = (scan.sum(Sum::Squares) / scan.sum(Sum::Counted)).sqrt();
        scan.max(Max::Used) > LEAST_USED && scan.max(Max::Spike) < SPIKE * typical
    };
    let sums = trial.expected.bound.traits.length > 1;
    narrower.iter().find_map(|&format| {
        let compute = Precision { compute: Some(format), ..Precision::default() };
        let summed = if format == Format::Tf32 { Format::Of(DType::F16) } else { format };
        let accumulate = Precision { accumulate: Some(summed), ..Precision::default() };
        let by_compute = || {
            let name = if format == Format::Tf32 { "TF32".into() } else { format.to_string() };
            let advice = format!("errors are the size of {name} rounding; if that is meant, declare `compute: {format}`");
            passes(compute).is_some_and(of_its_size).then_some(advice)
        };
        let by_sums = || {
            let advice = format!("errors are the size of {summed} accumulation; if that is meant, declare `accumulate: {summed}`");
            (sums && passes(accumulate).is_some_and(of_its_size)).then_some(advice)
        };
        // A 16-bit kernel's operands are narrow already, so its accumulator is the first suspect.
        if dtype.size() <= 2 { by_sums().or_else(by_compute) } else { by_compute().or_else(by_sums) }
    })
}

/// Names the convention by which some frameworks lose a NaN in this op.
pub fn convention(trial: &TensorCheck, scan: &Scan) -> Option<String> {
    let call = trial
        .case
        .steps
        .iter()
        .find(|call| call.op.is_some_and(|op| op.nan_as.is_some()))?;
    let dropped = |i: usize| trial.expected.values.at(i).is_nan();
    (scan.mismatched > 0 && !trial.case.terms.drops_nan && scan.wrong().all(dropped)).then(|| {
        format!(
            "{} drops NaN here, as fmax does, where PyTorch's passes it on; if that is meant, declare `nan: drop`",
            call.name
        )
    })
}

/// Why zeros or half the value would pass, and the remedy.
pub fn weakness(trial: &TensorCheck, scan: &Scan, zeros_pass: bool) -> String {
    let (case, name, largest) = (trial.case, trial.expected.name, scan.max(Max::Expected));
    let upstream = case
        .grad
        .as_ref()
        .filter(|_| name.starts_with("grad."))
        .map(|grad| &grad.upstream);
    let what = if zeros_pass {
        "all zeros would pass"
    } else {
        "a result that is off by half would pass"
    };
    let size = short(largest, 2);
    let cause = match (upstream, trial.rule) {
        (Some(Upstream::Ones | Upstream::Mean), rule)
            if largest < 1e-9 || matches!(rule, Rule::Auto(_)) =>
        {
            format!(
                "a constant upstream gradient cancels out here (the largest true value is {size}). Use `upstream: random`"
            )
        }
        _ if largest == 0.0 => {
            "every true value is 0. Choose inputs that give other results".into()
        }
        (Some(Upstream::Mean), _) => {
            format!(
                "`upstream: mean` shrinks it to {size} at most, which the tolerance swamps. Use `upstream: random`, or `tolerance: auto`"
            )
        }
        (_, Rule::Auto(declared)) if declared.unit() > 0.0 => {
            "the declared precision can lose the whole result. Use shorter sums, or declare less"
                .into()
        }
        (_, Rule::Auto(_)) => {
            format!(
                "rounding alone can be as large as the true values ({size} at most). Choose inputs that cancel less, or a wider dtype"
            )
        }
        _ => format!(
            "the tolerance swamps the true values ({size} at most). Tighten it, or use `tolerance: auto`"
        ),
    };
    format!("{what}: {cause}")
}
