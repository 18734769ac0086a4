//! What fills the memory around a tensor, and the gaps in it.

use super::DType;

/// The elements after which the pattern of a margin repeats.
const PERIOD: usize = 4;
/// The periods that are filled or compared at a time.
const RUN: usize = 128;

/// The poison of one storage. Each storage of a call has its own bits where the dtype allows, so
/// that a kernel that copies one margin onto another is seen.
#[derive(Clone, Copy)]
pub struct Poison {
    dtype: DType,
    salt: u64,
}

impl Poison {
    /// `place` is the index of the storage among those of its call.
    pub fn new(dtype: DType, place: usize) -> Self {
        let salt = place as u64 % 16;
        Self { dtype, salt }
    }

    /// For the gaps. In a floating dtype it is a NaN, so that a stray read spoils the result. Where
    /// it can, it is a signalling one, whose bits change even if a kernel only scales it in place.
    pub fn of_gaps(self) -> Pattern {
        self.pattern([self.bits(); PERIOD])
    }

    /// For the margins. It has the infinities too, as a maximum may drop a NaN.
    pub fn of_margins(self) -> Pattern {
        let [high, low] = match self.dtype {
            DType::F64 => [0x7ff0 << 48, 0xfff0 << 48],
            DType::F32 | DType::BF16 => [0x7f80, 0xff80].map(|top| top << (self.dtype.bits() - 16)),
            DType::F16 => [0x7c00, 0xfc00],
            _ => [self.bits(); 2],
        };
        self.pattern([self.bits(), high, low, self.bits()])
    }

    fn bits(self) -> u64 {
        match self.dtype {
            DType::F64 => 0xfff5_5555_5555_5555 ^ self.salt,
            DType::F32 => 0xffa5_5555 ^ self.salt,
            DType::F16 => 0xfd55 ^ self.salt,
            DType::BF16 => 0xffa5 ^ self.salt,
            DType::F8E4M3Fnuz | DType::F8E5M2Fnuz => 0x80,
            DType::F8E8M0 => 0xff,
            // The sign is all that the NaNs of some 8-bit floats differ in.
            dtype if dtype.is_float() => 0xff ^ ((self.salt % 2) << 7),
            _ => !self.salt,
        }
    }

    fn pattern(self, elements: [u64; PERIOD]) -> Pattern {
        let size = self.dtype.size();
        let mut period = Vec::new();
        for element in elements {
            period.extend(&element.to_le_bytes()[..size]);
        }
        Pattern { period }
    }
}

pub struct Pattern {
    period: Vec<u8>,
}

impl Pattern {
    /// The bytes of one period, in hexadecimal.
    pub fn hex(&self) -> String {
        let bytes = self.period.iter();
        bytes.map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn fill(&self, bytes: &mut [u8]) {
        let pattern = self.period.repeat(RUN);
        for run in bytes.chunks_mut(pattern.len()) {
            run.copy_from_slice(&pattern[..run.len()]);
        }
    }

    /// The indices of the elements that no longer hold the pattern.
    pub fn overwritten(&self, bytes: &[u8]) -> Vec<usize> {
        let size = self.period.len() / PERIOD;
        let pattern = self.period.repeat(RUN);
        let mut indices = Vec::new();
        for (number, run) in bytes.chunks(pattern.len()).enumerate() {
            if *run == pattern[..run.len()] {
                continue;
            }
            let pairs = run.chunks(size).zip(pattern.chunks(size));
            for (index, (found, element)) in pairs.enumerate() {
                if found != element {
                    indices.push(number * RUN * PERIOD + index);
                }
            }
        }
        indices
    }
}
