//! What would account for a failure, or for a check that cannot fail, and what to do about it.

use super::check::TensorCheck;
use super::leaning::Leaning;
use super::scan::{Gauge, Max, Scan, Sum};
use super::suspect::{Declaration, Suspect};
use super::whole::WholeTests;
use crate::base::words::{count, short};
use crate::case::{Case, NanRule, Rule, Upstream};
use crate::ops::bound::precision::{Format, Precision};
use crate::tensor::{DType, Role, View};

/// Rounding errors are spread out: none is this many times the size of a typical one.
const SPIKE: f64 = 40.0;
/// Errors that use less of a declaration's room than this are too small for it to explain them.
const LEAST_USED: f64 = 0.005;
/// Under `ascend`, an element that is this many times over its tolerance is worth a warning.
const OUTLIER: f64 = 10.0;

/// Advice to declare `flush_to_zero`, if the tensor would then pass.
pub fn flushed_subnormals(check: &TensorCheck) -> Option<String> {
    let format = check.expected.dtype.float()?;
    let mut worst = check.scan.worst.iter();
    if !worst.any(|miss| miss.got == 0.0 && miss.expected.abs() < 2.0 * format.min_normal) {
        return None;
    }
    let declaration = Precision {
        flush_to_zero: true,
        ..Precision::default()
    };
    passing_scan(check, declaration)?;
    Some(
        "subnormal values come out as zero; if that is meant, declare `flush_to_zero: true`".into(),
    )
}

/// Each `compute` or `accumulate` whose errors have the size of these, the mildest first. If there
/// is none, it is the finest format that a kernel of this dtype might round to.
pub fn suspects(case: &Case, check: &TensorCheck) -> Vec<Suspect> {
    let dtype = check.expected.dtype;
    let bound = &check.expected.bound;
    let formats: &[Format] = match dtype {
        DType::F64 => &[Format::Of(DType::F32)],
        DType::F32 => &[Format::Tf32, Format::Of(DType::BF16)],
        _ => &[Format::Of(dtype)],
    };
    let mut suspects = Vec::new();
    for &format in formats {
        let mut declarations = vec![Declaration::Compute(format)];
        if bound.traits.length > 1 {
            // Nothing accumulates in TF32, and float16 has the same digits.
            declarations.push(Declaration::Accumulate(match format {
                Format::Tf32 => Format::Of(DType::F16),
                Format::Fp22 | Format::Of(_) => format,
            }));
        }
        // A 16-bit kernel's operands are narrow already, so its accumulator is the first suspect.
        if dtype.size() <= 2 {
            declarations.reverse();
        }
        for declaration in declarations {
            if accounts_for_errors(check, declaration.precision()) {
                suspects.push(Suspect::of(declaration, bound));
            }
        }
    }
    // An accumulator leaves its result in its own format, unless more arithmetic follows.
    suspects.sort_by_key(|suspect| match suspect.declaration {
        Some(Declaration::Accumulate(Format::Of(format))) => !is_held_by(check.got, format),
        _ => false,
    });
    let designed =
        designed_arithmetic(case).filter(|one| accounts_for_errors(check, one.precision()));
    suspects.splice(0..0, designed.map(|one| Suspect::of(one, bound)));
    if suspects.is_empty() {
        suspects.push(Suspect::undeclared(formats[0]));
    }
    suspects
}

/// What hardware or libraries are known to do in a case of this kind.
fn designed_arithmetic(case: &Case) -> Option<Declaration> {
    let mut inputs = case.inputs.values();
    if inputs.any(|input| input.source.dtype.is_floating_code()) {
        return Some(Declaration::Accumulate(Format::Fp22));
    }
    let mut ops = case.steps.iter().filter_map(|call| call.op);
    ops.any(|op| op.has_winograd)
        .then_some(Declaration::Winograd)
}

/// Whether `dtype` holds the first of these values exactly.
fn is_held_by(values: View, dtype: DType) -> bool {
    let mut first = (0..values.len().min(64)).map(|index| values.at(index));
    first.all(|value| dtype.round(value) == value)
}

/// Whether the tensor passes with `declaration`, and its errors look like that format's rounding.
fn accounts_for_errors(check: &TensorCheck, declaration: Precision) -> bool {
    let Some(scan) = passing_scan(check, declaration) else {
        return false;
    };
    let typical = (scan.sum(Sum::Squares) / scan.sum(Sum::Counted)).sqrt();
    scan.max(Max::Used) > LEAST_USED && scan.max(Max::Spike) < SPIKE * typical
}

/// Scans the tensor as if the case declared `declaration` too. Returns the scan if it then passes.
fn passing_scan(check: &TensorCheck, declaration: Precision) -> Option<Scan> {
    let Rule::Auto(declared) = check.rule else {
        return None;
    };
    if !check.expected.dtype.is_float() || check.scan.wrong_special > 0 {
        return None;
    }
    let gauge = Gauge::new(Rule::Auto(declaration.or(declared)), &check.expected);
    let scan = Scan::of(check.got, &check.expected, gauge, &check.replaced);
    let whole_share = match WholeTests::of(&scan, check.distinct) {
        Some(tests) => tests.shares.rms.0.max(tests.shares.bias.0),
        None => 0.0,
    };
    (scan.mismatched == 0 && whole_share <= 1.0).then_some(scan)
}

/// Advice to declare `nan: drop`, if the only errors are NaNs that the op lost, as it does in some
/// frameworks.
pub fn dropped_nans(case: &Case, check: &TensorCheck) -> Option<String> {
    let mut steps = case.steps.iter();
    let call = steps.find(|call| call.op.is_some_and(|op| op.nan_as.is_some()))?;
    if check.scan.mismatched == 0 || case.terms.nan != NanRule::Propagate {
        return None;
    }
    let should_be_nan = |index| check.expected.values.at(index).is_nan();
    if !check.scan.wrong().all(should_be_nan) {
        return None;
    }
    Some(format!(
        "{} drops NaN here, as fmax does, where PyTorch's passes it on; if that is meant, declare `nan: drop`",
        call.name
    ))
}

/// A warning if a tensor has passed with gross errors, which only `ascend` allows.
pub fn outliers(scan: &Scan) -> Option<String> {
    let worst = scan.worst.first().filter(|miss| miss.used > OUTLIER)?;
    let outliers = count(scan.mismatched, "outlier");
    let got = short(worst.got, 4);
    let expected = short(worst.expected, 4);
    Some(format!(
        "the ascend rule lets {outliers} through, the worst being {got} for {expected}. `tolerance: auto` lets none"
    ))
}

/// A warning, with the remedy, if most elements were not judged, or if half the true values would
/// have passed too.
pub fn weakness(case: &Case, check: &TensorCheck) -> Option<String> {
    if 2 * check.scan.unjudged > check.got.len() {
        return Some(
            "most elements have no verdict: they are undefined, at a tie, or may overflow. Choose milder inputs"
                .into(),
        );
    }
    let is_empty = check.got.len() == 0;
    if halves_fail(check) || check.scan.right_special > 0 || is_empty {
        return None;
    }
    let what = if zeros_fail(check) {
        "a result that is off by half would pass"
    } else {
        "all zeros would pass"
    };
    Some(format!("{what}: {}", cause_of_weakness(case, check)))
}

fn halves_fail(check: &TensorCheck) -> bool {
    let scan = &check.scan;
    if let Gauge::Ascend { prec, .. } = check.gauge {
        return scan.ascend.halves.are_too_many(check.got.len(), prec);
    }
    let leans = |leaning: &Leaning| leaning.sharpness < 0.5;
    scan.max(Max::Sharpness) > 2.0
        || check.whole_tests().is_some_and(|tests| tests.halves_fail)
        || check.leaning.as_ref().is_some_and(leans)
}

/// Whether zeros would fail, given that halves would not.
fn zeros_fail(check: &TensorCheck) -> bool {
    let scan = &check.scan;
    if let Gauge::Ascend { prec, .. } = check.gauge {
        return scan.ascend.zeros.are_too_many(check.got.len(), prec);
    }
    scan.max(Max::Sharpness) > 1.0
}

fn cause_of_weakness(case: &Case, check: &TensorCheck) -> String {
    let largest = check.scan.max(Max::Expected);
    let size = short(largest, 2);
    let upstream = match (check.expected.name.role(), &case.grad) {
        (Role::Gradient, Some(grad)) => Some(&grad.upstream),
        _ => None,
    };
    let upstream_is_constant = matches!(upstream, Some(Upstream::Ones | Upstream::Mean));
    let is_auto = matches!(check.rule, Rule::Auto(_));

    if upstream_is_constant && (largest < 1e-9 || is_auto) {
        return format!(
            "a constant upstream gradient cancels out here (the largest true value is {size}). Use `upstream: random`"
        );
    }
    if largest == 0.0 {
        return "every true value is 0. Choose inputs that give other results".into();
    }
    if matches!(upstream, Some(Upstream::Mean)) {
        return format!(
            "`upstream: mean` shrinks it to {size} at most, which the tolerance swamps. Use `upstream: random`, or `tolerance: auto`"
        );
    }
    let traced = check.expected.bound.traits.traced;
    if is_auto && traced.is_some_and(|params| params.near_kinks > 0) {
        return "its elements have room for ties and other kinks. Choose inputs with fewer ties, or a wider dtype".into();
    }
    match check.rule {
        Rule::Auto(declared) if declared.is_coarse() => {
            "the declared precision can lose the whole result. Use shorter sums, or declare less"
                .into()
        }
        Rule::Auto(_) => format!(
            "rounding alone can be as large as the true values ({size} at most). Choose inputs that cancel less, or a wider dtype"
        ),
        _ => format!(
            "the tolerance swamps the true values ({size} at most). Tighten it, or use `tolerance: auto`"
        ),
    }
}
