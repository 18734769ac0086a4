//! The verdict on one tensor.
//!
//! There are two ways in. [`Judge`] holds a kernel's result against a golden, and [`given`] holds
//! one against values that came with the case. Both get their verdict from `check::TensorCheck`.

mod block;
mod check;
mod codes;
mod diagnose;
mod dumped;
mod expected;
mod explain;
mod given;
mod in_case;
mod leaning;
mod miscoding;
mod peer;
mod picture;
mod places;
mod scan;
mod screen;
#[cfg(test)]
mod screen_tests;
mod suspect;
mod tally;
mod ties;
mod verdict;
mod whole;
mod wrong;

pub use dumped::dumped;
pub use expected::Expected;
pub use given::given;
pub use in_case::Judge;
pub use peer::peer_error;
pub use suspect::{Suspect, Suspicion};
pub use verdict::{
    BoundSource, Defect, Element, Figure, TensorStatus, UlpError, Variation, Verdict,
};
pub use wrong::wrong_places;

/// A verdict, and the warnings that go with it.
pub struct Judged {
    pub verdict: Verdict,
    /// Why the check could not have failed.
    pub weak: Option<String>,
    /// Gross errors that the rule lets through.
    pub outliers: Option<String>,
}

impl From<Verdict> for Judged {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            weak: None,
            outliers: None,
        }
    }
}
