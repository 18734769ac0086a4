//! The one place that converts between elements and `f64`.

use half::{bf16, f16};
use multiversion::multiversion;

use super::dtype::{DType, Encoding, Specials, pow2};

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn decode(dtype: DType, bytes: &[u8], out: &mut [f64]) {
    macro_rules! each {
        ($type:ty, $convert:expr) => {
            for (value, raw) in out.iter_mut().zip(bytes.as_chunks().0) {
                *value = $convert(<$type>::from_le_bytes(*raw));
            }
        };
    }
    match dtype {
        DType::F64 => each!(f64, |x| x),
        DType::F32 => each!(f32, f64::from),
        DType::F16 => each!(u16, |bits| f64::from(widen_half(bits))),
        DType::BF16 => each!(u16, |bits| f64::from(f32::from_bits(u32::from(bits) << 16))),
        DType::F8E4M3 => each!(u8, decode_e4m3),
        DType::F8E5M2 => each!(u8, |bits| f16::from_bits(u16::from(bits) << 8).to_f64()),
        DType::I64 => each!(i64, |x| x as f64),
        DType::I32 => each!(i32, f64::from),
        DType::I16 => each!(i16, f64::from),
        DType::I8 => each!(i8, f64::from),
        DType::U64 => each!(u64, |x| x as f64),
        DType::U32 => each!(u32, f64::from),
        DType::U16 => each!(u16, f64::from),
        DType::U8 => each!(u8, f64::from),
        DType::Bool => each!(u8, |x| f64::from(x != 0)),
        _ => each!(u8, |byte| decode_byte(dtype, byte)),
    }
}

/// The value of an element of at most eight bits, worked out from its encoding. Such a dtype needs
/// no code of its own to be read, though that is faster.
fn decode_byte(dtype: DType, byte: u8) -> f64 {
    assert_eq!(dtype.size(), 1, "{dtype} cannot be read as numbers");
    let code = i32::from(byte) % (1 << dtype.bits());
    let top_bit = 1 << (dtype.bits() - 1);
    match dtype.encoding() {
        Encoding::Float { fraction, specials } => decode_float(dtype, fraction, specials, code),
        Encoding::Exponent if code == 2 * top_bit - 1 => f64::NAN,
        Encoding::Exponent => pow2(code - (top_bit - 1)),
        Encoding::Signed if code >= top_bit => f64::from(code - 2 * top_bit),
        Encoding::Signed | Encoding::Unsigned => f64::from(code),
        Encoding::Boolean => f64::from(code != 0),
        Encoding::Complex(_) | Encoding::Text => unreachable!("{dtype} does not fit in a byte"),
    }
}

fn decode_float(dtype: DType, fraction: u32, specials: Specials, code: i32) -> f64 {
    let format = dtype.float().expect("the encoding is a floating one");
    let sign_bit = 1 << (dtype.bits() - 1);
    if specials == Specials::Fnuz && code == sign_bit {
        return f64::NAN;
    }
    let exponent = (code % sign_bit) >> fraction;
    let digits = code % (1 << fraction);
    let after_point = f64::from(digits) * pow2(-(fraction as i32));
    let mut magnitude = if exponent == 0 {
        after_point * format.min_normal
    } else {
        (1.0 + after_point) * format.min_normal * pow2(exponent - 1)
    };
    // The codes beyond the greatest number are the special ones.
    if magnitude > format.max {
        let is_infinity = specials == Specials::Ieee && digits == 0;
        magnitude = if is_infinity { f64::INFINITY } else { f64::NAN };
    }
    if code >= sign_bit {
        -magnitude
    } else {
        magnitude
    }
}

/// Reads elements of float32, float16 or bfloat16, with the instruction set of its caller.
#[inline(always)]
pub fn widen_to_singles(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    let halves = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    match dtype {
        DType::F16 => {
            for (value, bits) in out.iter_mut().zip(halves) {
                *value = widen_half(bits);
            }
        }
        DType::BF16 => {
            for (value, bits) in out.iter_mut().zip(halves) {
                *value = f32::from_bits(u32::from(bits) << 16);
            }
        }
        _ => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
    }
}

/// The value of a float16. Unlike the `half` crate's, a loop over this is vectorised in place.
#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    const OTHER_BIAS: u32 = (127 - 15) << 23;
    let sign = u32::from(bits & 0x8000) << 16;
    let size = u32::from(bits & 0x7fff);
    let subnormal = (size as i32 as f32 * pow2(-24) as f32).to_bits();
    let normal = (size << 13) + OTHER_BIAS;
    let finite = if size < 0x400 { subnormal } else { normal };
    let special = normal + OTHER_BIAS;
    f32::from_bits(sign | if size < 0x7c00 { finite } else { special })
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn encode(dtype: DType, values: &[f64], bytes: &mut [u8]) {
    macro_rules! each {
        ($convert:expr) => {
            for (raw, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *raw = $convert(value).to_le_bytes();
            }
        };
    }
    // Each value is rounded once, to the narrow type. The steps after that are exact.
    macro_rules! each_rounded {
        ($dtype:expr, $convert:expr) => {{
            let format = const { $dtype.float().unwrap() };
            each!(|x| $convert(format.round_narrow(x) as f32))
        }};
    }
    match dtype {
        DType::F64 => each!(|x: f64| x),
        DType::F32 => each!(|x| x as f32),
        DType::F16 => each_rounded!(DType::F16, f16::from_f32),
        DType::BF16 => each_rounded!(DType::BF16, bf16::from_f32),
        DType::F8E4M3 => each_rounded!(DType::F8E4M3, encode_e4m3),
        DType::F8E5M2 => each_rounded!(DType::F8E5M2, encode_e5m2),
        DType::I64 => each!(|x: f64| x.round_ties_even() as i64),
        DType::I32 => each!(|x: f64| x.round_ties_even() as i32),
        DType::I16 => each!(|x: f64| x.round_ties_even() as i16),
        DType::I8 => each!(|x: f64| x.round_ties_even() as i8),
        DType::U64 => each!(|x: f64| x.round_ties_even() as u64),
        DType::U32 => each!(|x: f64| x.round_ties_even() as u32),
        DType::U16 => each!(|x: f64| x.round_ties_even() as u16),
        DType::U8 => each!(|x: f64| x.round_ties_even() as u8),
        DType::Bool => each!(|x: f64| u8::from(x > 0.0)),
        _ => each!(|x| encode_byte(dtype, x)),
    }
}

/// The inverse of [`decode_byte`]. What the dtype cannot hold becomes NaN, or else saturates.
fn encode_byte(dtype: DType, x: f64) -> u8 {
    assert_eq!(dtype.size(), 1, "{dtype} cannot be written from numbers");
    let all_bits = u8::MAX >> (8 - dtype.bits());
    let sign_bit = 1 << (dtype.bits() - 1);
    let Some(format) = dtype.float() else {
        let (least, most) = dtype.limits().unwrap_or_default();
        return (x.round_ties_even() as i128).clamp(least, most) as u8 & all_bits;
    };
    let is_fnuz = matches!(dtype, DType::F8E4M3Fnuz | DType::F8E5M2Fnuz);
    if dtype.has_nan() && !format.round(x).is_finite() {
        return if is_fnuz { sign_bit } else { all_bits };
    }
    let size = dtype.saturate(x.abs().min(format.max));
    let binades_above_least = (size / format.min_normal).max(1.0).log2() as u8;
    let Encoding::Float { fraction, .. } = dtype.encoding() else {
        return binades_above_least;
    };
    // The leading digit of a normal number carries into the exponent.
    let code = (binades_above_least << fraction) + (size / format.spacing(size)) as u8;
    let has_sign = x.is_sign_negative() && !(is_fnuz && code == 0);
    if has_sign { code | sign_bit } else { code }
}

/// E4M3 is float16 scaled by 2^8 with fewer bits, except that it has no infinity and one NaN.
fn decode_e4m3(bits: u8) -> f64 {
    if bits & 0x7f == 0x7f {
        return f64::NAN;
    }
    let half = u16::from(bits & 0x80) << 8 | u16::from(bits & 0x7f) << 7;
    f16::from_bits(half).to_f64() * 256.0
}

fn encode_e4m3(rounded: f32) -> u8 {
    if !rounded.is_finite() {
        return 0x7f;
    }
    let half = f16::from_f32(rounded / 256.0).to_bits();
    (half >> 8 & 0x80 | half >> 7 & 0x7f) as u8
}

/// E5M2 is the upper byte of float16.
fn encode_e5m2(rounded: f32) -> u8 {
    (f16::from_f32(rounded).to_bits() >> 8) as u8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Tensor;

    fn value_of(dtype: DType, byte: u8) -> f64 {
        let mut value = [0.0];
        dtype.decode(&[byte], &mut value);
        value[0]
    }

    #[test]
    fn small_types_have_their_published_ranges() {
        let ranges = [
            (DType::F8E4M3Fnuz, pow2(-10), 240.0),
            (DType::F8E5M2Fnuz, pow2(-17), 57344.0),
            (DType::F8E8M0, pow2(-127), pow2(127)),
            (DType::F6E2M3, 0.125, 7.5),
            (DType::F6E3M2, 0.0625, 28.0),
            (DType::F4E2M1, 0.5, 6.0),
            (DType::I4, 1.0, 7.0),
            (DType::U2, 1.0, 3.0),
        ];
        for (dtype, least, greatest) in ranges {
            let values = (0..=255).map(|byte| value_of(dtype, byte));
            let positive = values.filter(|x| *x > 0.0);
            assert_eq!(positive.clone().reduce(f64::min), Some(least), "{dtype}");
            assert_eq!(positive.reduce(f64::max), Some(greatest), "{dtype}");
        }
        assert!(value_of(DType::F8E4M3Fnuz, 0x80).is_nan());
        assert_eq!(value_of(DType::I2, 0b10), -2.0);
    }

    #[test]
    fn the_fast_decoders_agree_with_the_encodings_in_the_table() {
        for dtype in DType::all().filter(|dtype| dtype.size() == 1) {
            for byte in 0..=255 {
                let fast = value_of(dtype, byte);
                let general = decode_byte(dtype, byte);
                let both_nan = fast.is_nan() && general.is_nan();
                assert!(
                    both_nan || fast.to_bits() == general.to_bits(),
                    "{dtype} {byte:#x}"
                );
            }
        }
    }

    #[test]
    fn every_float16_is_widened_to_its_value() {
        for bits in 0..=u16::MAX {
            let own = widen_half(bits);
            let theirs = f16::from_bits(bits).to_f32();
            assert!(own.to_bits() == theirs.to_bits() || (own.is_nan() && theirs.is_nan()));
        }
    }

    #[test]
    fn every_dtype_that_ops_take_can_be_written() {
        for dtype in DType::all().filter(|dtype| dtype.is_for_ops()) {
            let one = Tensor::from_values(&[1], vec![1.0]).cast(dtype);
            assert_eq!(one.view().at(0), 1.0, "{dtype}");
        }
    }

    #[test]
    fn every_narrow_float_survives_a_round_trip() {
        for dtype in DType::all().filter(|dtype| dtype.is_float() && dtype.bits() <= 16) {
            for code in 0..1_u32 << dtype.bits() {
                let raw = &code.to_le_bytes()[..dtype.size()];
                let mut value = [0.0];
                dtype.decode(raw, &mut value);
                let mut back = vec![0; dtype.size()];
                dtype.encode(&value, &mut back);
                assert!(value[0].is_nan() || back == raw, "{dtype} {code:#x}");
            }
        }
    }
}
