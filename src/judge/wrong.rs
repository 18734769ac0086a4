//! Which elements of a tensor are outside their tolerance.

use super::Expected;
use super::scan::{Gauge, Scan};
use crate::case::Case;
use crate::tensor::View;

/// The indices of at most `most` wrong elements, spread evenly over all that are wrong.
pub fn wrong_places(case: &Case, got: View, expected: &Expected, most: usize) -> Vec<usize> {
    let terms = &case.terms;
    let name = expected.name.as_str();
    let rule = terms.tolerances.of(name, expected.dtype, terms.precision);
    let scan = Scan::of(got, expected, Gauge::new(rule, expected), &[]);
    let step = scan.mismatched.div_ceil(most).max(1);
    scan.wrong().step_by(step).collect()
}
