//! The error that the `peer` rule measures a kernel's by.

use super::Expected;
use super::scan::{Gauge, Max, Scan};
use crate::tensor::View;

/// The largest error of a peer's finite results, but no less than that of one correct rounding: a
/// peer that happens to be exact must not fail every other kernel.
pub fn peer_error(got: View, expected: &Expected) -> f64 {
    let accept_all = Gauge::close(0.0, f64::MAX);
    let scan = Scan::of(got, expected, accept_all, &[]);
    let spacing = match expected.dtype.float() {
        Some(format) => format.spacing(scan.max(Max::Expected)),
        None => 0.0,
    };
    scan.max(Max::Absolute).max(0.5 * spacing)
}
