//! How a worker times a kernel.

use std::time::Instant;

use serde::{Deserialize, Serialize};

/// Run `warmup` times unmeasured, then report the median of `runs` more.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    pub warmup: u32,
    pub runs: u32,
}

/// How long the two passes of one run took.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PassTimes {
    pub forward_ms: f64,
    pub backward_ms: f64,
}

impl Timing {
    /// The medians of the times that `run` gives. The run that gave the call's results has been
    /// made already, and counts as the first warm-up.
    pub fn measure<E>(self, mut run: impl FnMut() -> Result<PassTimes, E>) -> Result<PassTimes, E> {
        for _ in 1..self.warmup {
            run()?;
        }
        let mut forward = Vec::new();
        let mut backward = Vec::new();
        for _ in 0..self.runs.max(1) {
            let times = run()?;
            forward.push(times.forward_ms);
            backward.push(times.backward_ms);
        }
        Ok(PassTimes {
            forward_ms: median(forward),
            backward_ms: median(backward),
        })
    }
}

pub fn milliseconds_since(start: Instant) -> f64 {
    1e3 * start.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    let count = samples.len();
    samples[(count - 1) / 2].midpoint(samples[count / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_leaves_out_the_warm_up() {
        let mut samples = [1000.0, 4.0, 1.0, 90.0, 2.0].into_iter();
        let timing = Timing { warmup: 2, runs: 4 };
        let times = timing.measure(|| {
            let sample = samples.next().ok_or("too many runs")?;
            Ok::<_, &str>(PassTimes {
                forward_ms: sample,
                backward_ms: 2.0 * sample,
            })
        });
        let medians = PassTimes {
            forward_ms: 3.0,
            backward_ms: 6.0,
        };
        assert_eq!(times, Ok(medians));
    }
}
