//! How much a tensor's error may grow by chance.

use crate::judge::Verdict;
use crate::tensor::DType;

/// Growth that is put down to a harmless change, even in a deterministic kernel.
const SLACK: f64 = 1.25;
/// The RMS error of one correct rounding, as a share of the roundoff times the RMS value.
const ONE_ROUNDING: f64 = 0.4;
/// Chance keeps an error within this many of its measured standard deviations above its mean. It
/// allows for a deviation that 16 runs have underestimated.
const DEVIATIONS: f64 = 8.0;
/// The gate is blind on a tensor whose error could grow by more than this unseen.
pub const BLIND: f64 = 2.0;

/// The least RMS error that the gate credits a tensor with, since an exact result may be mere luck.
/// It is that of one rounding, and rises to a whole step for a single element.
pub fn floor(verdict: &Verdict) -> f64 {
    let unit = DType::parse(&verdict.dtype).map_or(0.0, DType::unit);
    let luck = 1.0 + 4.0 / verdict.elements.max(1) as f64;
    ONE_ROUNDING * luck * unit * verdict.scale.0
}

/// The ratio between two RMS errors, each over `count` independent ones, that chance exceeds about
/// once in a million. It follows the tail of the F distribution.
pub fn assumed_limit(count: f64) -> f64 {
    let count = count.max(1.0);
    SLACK * libm::exp(5.0 / count.sqrt() + 7.0 / count)
}

/// The growth that chance could explain in an error whose standard deviation from run to run is
/// `spread` times its mean.
pub fn measured_limit(spread: f64) -> f64 {
    SLACK * (1.0 + DEVIATIONS * spread)
}

pub fn is_blind_unless_measured(verdict: &Verdict) -> bool {
    verdict.scale.0 > 0.0 && assumed_limit(verdict.independent.0) > BLIND
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::generate::Stream;
    use crate::tensor::{Recipe, Source};

    #[test]
    fn chance_stays_within_the_limit() {
        let source = Source {
            dtype: DType::F64,
            shape: vec![1 << 18],
            recipe: Recipe::Normal(0.0, 1.0),
            stream: Stream::new(0, "errors"),
            broadcast: Vec::new(),
        };
        let errors = source.tensor().values().into_owned();
        let norm = |errors: &[f64]| errors.iter().map(|e| e * e).sum::<f64>().sqrt();
        for count in [2, 4, 16, 256] {
            let norms: Vec<_> = errors.chunks(count).map(norm).collect();
            for pair in norms.windows(2) {
                assert!(pair[1] / pair[0] < assumed_limit(count as f64), "{count}");
            }
        }
        assert!(assumed_limit(256.0) < 2.0);
    }
}
