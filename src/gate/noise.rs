//! How much a tensor's error may grow by chance, when only the order of its sums has changed.

use crate::tensor::DType;

/// Growth that is put down to a harmless change, however many elements there are.
const SLACK: f64 = 1.25;
/// The RMS error of one correct rounding, as a share of the roundoff times the RMS value.
const ONE_ROUNDING: f64 = 0.4;

/// The least RMS error that the gate credits a tensor with, which is that of one rounding. An
/// exact result may be mere luck. `scale` is the RMS of the expected values.
pub fn floor(dtype: &str, scale: f64) -> f64 {
    ONE_ROUNDING * DType::parse(dtype).map_or(0.0, DType::unit) * scale
}

/// The ratio between two RMS errors, each over `count` independent ones, that chance exceeds about
/// once in a million. It follows the tail of the F distribution.
pub fn limit(count: f64) -> f64 {
    let count = count.max(1.0);
    SLACK * libm::exp(5.0 / count.sqrt() + 7.0 / count)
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
                assert!(pair[1] / pair[0] < limit(count as f64), "{count}");
            }
        }
        assert!(limit(256.0) < 2.0);
    }
}
