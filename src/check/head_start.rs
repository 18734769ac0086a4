//! Gets the goldens of the first cases while the kernel's framework is being imported.

use std::collections::VecDeque;
use std::time::Instant;

use super::Checker;
use crate::backend::Backend;
use crate::case::Case;
use crate::golden::Obtained;
use crate::protocol::CallError;

/// A case of more bytes than this could keep a kernel's error waiting for long.
const LARGEST_CASE: usize = 1 << 20;
/// Goldens are held for cases of this many bytes together.
const MOST_HELD: usize = 64 << 20;

/// What the first cases will be given when they ask for their goldens, in their order.
#[derive(Default)]
pub struct HeadStart(VecDeque<Early>);

struct Early {
    key: String,
    has_gradients: bool,
    timed: TimedGolden,
}

pub struct TimedGolden {
    pub obtained: Result<Obtained, CallError>,
    pub milliseconds: f64,
}

impl Checker {
    /// Each of `cases` has to be checked next, in this order and as it is.
    pub fn use_import_time(&mut self, cases: &[&Case], backend: &Backend, forward_only: bool) {
        let has_gradients = backend.address.has_gradients() && !forward_only;
        backend.begin_import();
        let mut held = 0;
        for case in cases {
            if !backend.is_importing() || held > MOST_HELD {
                return;
            }
            let bytes = case.bytes(has_gradients).total();
            if bytes > LARGEST_CASE {
                return self.begin_reference_import(case);
            }
            held += bytes;
            let timed = self.timed_golden(case, has_gradients);
            let has_failed = timed.obtained.is_err();
            self.head_start.0.push_back(Early {
                key: self.goldens.key(case),
                has_gradients,
                timed,
            });
            if has_failed {
                return;
            }
        }
    }

    /// The case's golden, from the head start if it is next there.
    pub(super) fn next_golden(&mut self, case: &Case, has_gradients: bool) -> TimedGolden {
        let is_own = |early: &Early| {
            early.key == self.goldens.key(case) && early.has_gradients == has_gradients
        };
        match self.head_start.0.pop_front().filter(is_own) {
            Some(early) => early.timed,
            None => self.timed_golden(case, has_gradients),
        }
    }

    fn timed_golden(&mut self, case: &Case, has_gradients: bool) -> TimedGolden {
        let started = Instant::now();
        let obtained = self.golden(case, has_gradients);
        TimedGolden {
            obtained,
            milliseconds: 1e3 * started.elapsed().as_secs_f64(),
        }
    }

    fn begin_reference_import(&mut self, case: &Case) {
        if self.can_make_golden(case) && !self.goldens.has(case) {
            let references = &mut self.goldens.references;
            let address = references.address(case).clone();
            references.backend(address, &self.installed).begin_import();
        }
    }
}
