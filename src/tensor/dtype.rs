//! Element types, and the one place that converts between them and `f64`.

use std::fmt;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum DType {
    F64,
    F32,
    F16,
    BF16,
    F8E4M3,
    F8E5M2,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
    Bool,
}

use DType::*;

/// The halves that are widened at a time.
const RUN: usize = 128;

/// Each type's name, then its aliases.
const NAMES: &[(DType, &[&str])] = &[
    (F64, &["float64", "f64", "fp64", "double"]),
    (F32, &["float32", "f32", "fp32", "float", "single"]),
    (F16, &["float16", "f16", "fp16", "half"]),
    (BF16, &["bfloat16", "bf16"]),
    (
        F8E4M3,
        &["float8_e4m3fn", "float8_e4m3", "fp8_e4m3", "e4m3"],
    ),
    (F8E5M2, &["float8_e5m2", "fp8_e5m2", "e5m2"]),
    (I64, &["int64", "i64", "long"]),
    (I32, &["int32", "i32", "int"]),
    (I16, &["int16", "i16", "short"]),
    (I8, &["int8", "i8"]),
    (U64, &["uint64", "u64"]),
    (U32, &["uint32", "u32"]),
    (U16, &["uint16", "u16"]),
    (U8, &["uint8", "u8", "byte"]),
    (Bool, &["bool", "boolean", "bool_"]),
];

/// 2 to the power `n`, for `n` in the normal range of `f64`.
pub const fn pow2(n: i32) -> f64 {
    f64::from_bits(((n + 1023) as u64) << 52)
}

/// A binary floating-point format.
#[derive(Debug, Clone, Copy)]
pub struct FloatFormat {
    /// The unit roundoff: the largest relative error of one rounding.
    pub unit: f64,
    pub min_normal: f64,
    pub max: f64,
}

impl FloatFormat {
    /// The gap between neighbouring values at `x`.
    #[inline(always)]
    pub fn spacing(self, x: f64) -> f64 {
        let binade = f64::from_bits(x.to_bits() & (0x7ff << 52));
        (if binade > self.min_normal {
            binade
        } else {
            self.min_normal
        }) * (2.0 * self.unit)
    }

    /// Rounds to nearest, ties to even, in one step. A detour through `f32` would round twice.
    #[inline(always)]
    pub fn round(self, x: f64) -> f64 {
        if self.unit < pow2(-52) {
            x
        } else {
            self.round_narrow(x)
        }
    }

    /// The same for a format narrower than float64, without a branch.
    #[inline(always)]
    pub fn round_narrow(self, x: f64) -> f64 {
        let size = if x.abs() > pow2(200) {
            pow2(200)
        } else {
            x.abs()
        };
        // Adding a number whose last place is the spacing makes the hardware do the rounding.
        let shift = self.spacing(size) * (1.5 * pow2(52));
        let rounded = (size + shift) - shift;
        if rounded > self.max {
            f64::INFINITY
        } else {
            rounded
        }
        .copysign(x)
    }
}

impl DType {
    /// Accepts any letter case, and a `torch.`, `np.` or similar prefix.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let prefixes = ["torch.", "np.", "numpy.", "jnp.", "dtypes.", "tl."];
        let bare = prefixes
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(&text);
        NAMES
            .iter()
            .find(|(_, names)| names.contains(&bare))
            .map(|(dtype, _)| *dtype)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().map(|(_, names)| names[0])
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    pub fn size(self) -> usize {
        match self {
            F64 | I64 | U64 => 8,
            F32 | I32 | U32 => 4,
            F16 | BF16 | I16 | U16 => 2,
            F8E4M3 | F8E5M2 | I8 | U8 | Bool => 1,
        }
    }

    pub fn is_float(self) -> bool {
        self.float().is_some()
    }

    pub fn float(self) -> Option<FloatFormat> {
        let (digits, min_exponent, max) = match self {
            F64 => (53, -1022, f64::MAX),
            F32 => (24, -126, f64::from(f32::MAX)),
            F16 => (11, -14, 65504.0),
            BF16 => (8, -126, 255.0 * pow2(120)),
            F8E4M3 => (4, -6, 448.0),
            F8E5M2 => (3, -14, 57344.0),
            _ => return None,
        };
        Some(FloatFormat {
            unit: pow2(-digits),
            min_normal: pow2(min_exponent),
            max,
        })
    }

    /// The unit roundoff, which is 0 for an integer type.
    pub fn unit(self) -> f64 {
        self.float().map_or(0.0, |format| format.unit)
    }

    /// The least and greatest value of an integer type.
    pub fn limits(self) -> Option<(i128, i128)> {
        let bits = self.size() * 8;
        match self {
            I64 | I32 | I16 | I8 => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            U64 | U32 | U16 | U8 => Some((0, (1 << bits) - 1)),
            Bool => Some((0, 1)),
            _ => None,
        }
    }

    /// The nearest value of a floating type. An integer type leaves `x` alone.
    pub fn round(self, x: f64) -> f64 {
        self.float().map_or(x, |format| format.round(x))
    }

    pub fn decode(self, bytes: &[u8], out: &mut [f64]) {
        decode(self, bytes, out);
    }

    /// Floats round to nearest. Integers round and saturate.
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        encode(self, values, bytes);
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn decode(dtype: DType, bytes: &[u8], out: &mut [f64]) {
    macro_rules! each {
        ($type:ty, $convert:expr) => {
            for (value, raw) in out.iter_mut().zip(bytes.as_chunks().0) {
                *value = $convert(<$type>::from_le_bytes(*raw));
            }
        };
    }
    match dtype {
        F64 => each!(f64, |x| x),
        F32 => each!(f32, f64::from),
        F16 => match bytemuck::try_cast_slice::<u8, f16>(bytes) {
            Ok(halves) => {
                for (halves, out) in halves.chunks(RUN).zip(out.chunks_mut(RUN)) {
                    let singles = &mut [0.0; RUN][..halves.len()];
                    halves.convert_to_f32_slice(singles);
                    out.iter_mut()
                        .zip(singles)
                        .for_each(|(value, x)| *value = f64::from(*x));
                }
            }
            Err(_) => each!(f16, f64::from),
        },
        BF16 => each!(u16, |bits| f64::from(f32::from_bits(u32::from(bits) << 16))),
        F8E4M3 => each!(u8, decode_e4m3),
        F8E5M2 => each!(u8, |bits| f16::from_bits(u16::from(bits) << 8).to_f64()),
        I64 => each!(i64, |x| x as f64),
        I32 => each!(i32, f64::from),
        I16 => each!(i16, f64::from),
        I8 => each!(i8, f64::from),
        U64 => each!(u64, |x| x as f64),
        U32 => each!(u32, f64::from),
        U16 => each!(u16, f64::from),
        U8 => each!(u8, f64::from),
        Bool => each!(u8, |x| f64::from(x != 0)),
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn encode(dtype: DType, values: &[f64], bytes: &mut [u8]) {
    macro_rules! each {
        ($convert:expr) => {
            for (raw, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *raw = $convert(value).to_le_bytes();
            }
        };
    }
    let narrow = |x: f64| dtype.round(x) as f32;
    match dtype {
        F64 => each!(|x: f64| x),
        F32 => each!(|x| x as f32),
        F16 => each!(|x| f16::from_f32(narrow(x))),
        BF16 => each!(|x| bf16::from_f32(narrow(x))),
        F8E4M3 => each!(|x| encode_e4m3(narrow(x))),
        F8E5M2 => each!(|x| (f16::from_f32(narrow(x)).to_bits() >> 8) as u8),
        I64 => each!(|x: f64| x.round_ties_even() as i64),
        I32 => each!(|x: f64| x.round_ties_even() as i32),
        I16 => each!(|x: f64| x.round_ties_even() as i16),
        I8 => each!(|x: f64| x.round_ties_even() as i8),
        U64 => each!(|x: f64| x.round_ties_even() as u64),
        U32 => each!(|x: f64| x.round_ties_even() as u32),
        U16 => each!(|x: f64| x.round_ties_even() as u16),
        U8 => each!(|x: f64| x.round_ties_even() as u8),
        Bool => each!(|x: f64| u8::from(x > 0.0)),
    }
}

// E4M3 is float16 scaled by 2^8 with fewer bits, except that it has no infinity and one NaN.
fn decode_e4m3(bits: u8) -> f64 {
    let wide = u16::from(bits & 0x80) << 8 | u16::from(bits & 0x7f) << 7;
    if bits & 0x7f == 0x7f {
        f64::NAN
    } else {
        f16::from_bits(wide).to_f64() * 256.0
    }
}

fn encode_e4m3(rounded: f32) -> u8 {
    let wide = f16::from_f32(rounded / 256.0).to_bits();
    if rounded.is_finite() {
        (wide >> 8 & 0x80 | wide >> 7 & 0x7f) as u8
    } else {
        0x7f
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<DType> for String {
    fn from(dtype: DType) -> Self {
        dtype.name().into()
    }
}

impl TryFrom<String> for DType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("unknown dtype `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_order_of_the_variants() {
        for (dtype, names) in NAMES {
            assert_eq!(dtype.name(), names[0]);
        }
        assert_eq!(DType::parse("np.Float32"), Some(F32));
    }

    #[test]
    fn every_narrow_float_survives_a_round_trip() {
        for dtype in [F16, BF16, F8E4M3, F8E5M2] {
            for bits in 0..1_u32 << (8 * dtype.size()) {
                let raw = &bits.to_le_bytes()[..dtype.size()];
                let (mut value, mut back) = ([0.0], vec![0; dtype.size()]);
                dtype.decode(raw, &mut value);
                dtype.encode(&value, &mut back);
                assert!(value[0].is_nan() || back == raw, "{dtype} {bits:#x}");
            }
        }
    }

    #[test]
    fn rounding_is_single_and_overflows_to_infinity() {
        assert_eq!(F16.round(1.0 + pow2(-11) + pow2(-40)), 1.0 + pow2(-10));
        assert_eq!(F16.round(1.0 + pow2(-11)), 1.0);
        assert_eq!(F16.round(65519.0), 65504.0);
        assert_eq!(F16.round(-65520.0), f64::NEG_INFINITY);
        assert_eq!(F32.round(0.1), f64::from(0.1_f32));
        assert_eq!(F32.round(1e300), f64::INFINITY);
    }
}
