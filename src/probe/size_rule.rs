//! What the sizes at which a kernel fails have in common.

use crate::protocol::CallError;

/// The largest vector or tile that a size is held against.
const LARGEST_TILE: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SizeRule {
    NoMultipleOf(usize),
    NoPowerOfTwo,
    /// Larger sizes fail as well.
    OrMore,
}

/// How a case fares when it is changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    /// It fails in the way that is being followed.
    Fails,
    Passes,
    /// It is no valid case, gets no verdict, or fails in another way.
    Unknown,
}

/// Runs the case at another size.
pub type Try<'a> = dyn FnMut(usize) -> Result<Fate, CallError> + 'a;

impl SizeRule {
    /// The rule for a case that fails at `size`, if larger sizes bear one out.
    pub fn find(size: usize, at: &mut Try) -> Result<Option<Self>, CallError> {
        if size == 0 {
            return Ok(None);
        }
        let mut all_fail = true;
        for tile in (1..=LARGEST_TILE.ilog2()).map(|power| 1 << power) {
            // An odd multiple is no multiple of the next tile, and from 3 on no power of two.
            let multiple = tile * ((size / tile + 1) | 1).max(3);
            let fate = at(multiple)?;
            all_fail &= fate != Fate::Passes;
            if fate != Fate::Passes || size.is_multiple_of(tile) {
                continue;
            }
            let trials = [
                (multiple + tile, Fate::Passes),
                (multiple + 1, Fate::Fails),
                (multiple + tile / 2, Fate::Fails),
            ];
            if bear_out(&trials, at)? {
                return Ok(Some(Self::NoMultipleOf(tile)));
            }
        }
        let power = (size + 1).next_power_of_two();
        let trials = [
            (power, Fate::Passes),
            (2 * power, Fate::Passes),
            (power + 1, Fate::Fails),
            (3 * power, Fate::Fails),
        ];
        if !size.is_power_of_two() && bear_out(&trials, at)? {
            return Ok(Some(Self::NoPowerOfTwo));
        }
        let is_threshold =
            all_fail && at(size + 1)? != Fate::Passes && at(2 * size)? == Fate::Fails;
        Ok(is_threshold.then_some(Self::OrMore))
    }
}

fn bear_out(trials: &[(usize, Fate)], at: &mut Try) -> Result<bool, CallError> {
    for &(size, fate) in trials {
        if at(size)? != fate {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(size: usize, fails: fn(usize) -> bool) -> Option<SizeRule> {
        let mut at = |size| {
            Ok(if fails(size) {
                Fate::Fails
            } else {
                Fate::Passes
            })
        };
        SizeRule::find(size, &mut at).unwrap()
    }

    #[test]
    fn a_rule_is_named_only_if_larger_sizes_bear_it_out() {
        assert_eq!(rule(5, |n| n % 8 != 0), Some(SizeRule::NoMultipleOf(8)));
        assert_eq!(
            rule(65, |n| n > 64 && n % 64 != 0),
            Some(SizeRule::NoMultipleOf(64))
        );
        assert_eq!(rule(5, |n| n % 2 != 0), Some(SizeRule::NoMultipleOf(2)));
        assert_eq!(
            rule(1000, |n| !n.is_power_of_two()),
            Some(SizeRule::NoPowerOfTwo)
        );
        assert_eq!(rule(129, |n| n > 128), Some(SizeRule::OrMore));
        assert_eq!(rule(17, |n| n == 17), None);
    }
}
