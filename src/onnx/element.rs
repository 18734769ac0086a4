//! ONNX's element types, which are more than a spec's dtypes.

use crate::tensor::DType;
use crate::tensor::dtype::pow2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Element {
    Plain(DType),
    /// Pairs of this type.
    Complex(DType),
    String,
    /// In memory and on the wire, each element has a byte to itself.
    Small(Small),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Small {
    name: &'static str,
    pub bits: u32,
    coding: Coding,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Coding {
    Unsigned,
    Signed,
    /// A sign, an exponent and this many bits of fraction. Every code is a number.
    Finite {
        fraction: u32,
    },
    /// The same with a bias greater by one, and NaN in the place of negative zero.
    Fnuz {
        fraction: u32,
    },
    /// A power of two, or NaN.
    Exponent,
}

const fn small(name: &'static str, bits: u32, coding: Coding) -> Element {
    Element::Small(Small { name, bits, coding })
}

/// In the order of `TensorProto.DataType`, which counts from 1.
const ALL: [Element; 28] = [
    Element::Plain(DType::F32),
    Element::Plain(DType::U8),
    Element::Plain(DType::I8),
    Element::Plain(DType::U16),
    Element::Plain(DType::I16),
    Element::Plain(DType::I32),
    Element::Plain(DType::I64),
    Element::String,
    Element::Plain(DType::Bool),
    Element::Plain(DType::F16),
    Element::Plain(DType::F64),
    Element::Plain(DType::U32),
    Element::Plain(DType::U64),
    Element::Complex(DType::F32),
    Element::Complex(DType::F64),
    Element::Plain(DType::BF16),
    Element::Plain(DType::F8E4M3),
    small("float8_e4m3fnuz", 8, Coding::Fnuz { fraction: 3 }),
    Element::Plain(DType::F8E5M2),
    small("float8_e5m2fnuz", 8, Coding::Fnuz { fraction: 2 }),
    small("uint4", 4, Coding::Unsigned),
    small("int4", 4, Coding::Signed),
    small("float4_e2m1fn", 4, Coding::Finite { fraction: 1 }),
    small("float8_e8m0fnu", 8, Coding::Exponent),
    small("uint2", 2, Coding::Unsigned),
    small("int2", 2, Coding::Signed),
    small("float6_e2m3fn", 6, Coding::Finite { fraction: 3 }),
    small("float6_e3m2fn", 6, Coding::Finite { fraction: 2 }),
];

impl Element {
    pub fn of_code(code: i32) -> Option<Self> {
        ALL.get(usize::try_from(code).ok()?.checked_sub(1)?)
            .copied()
    }

    pub fn named(name: &str) -> Option<Self> {
        ALL.into_iter().find(|element| element.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain(dtype) => dtype.name(),
            Self::Complex(DType::F32) => "complex64",
            Self::Complex(_) => "complex128",
            Self::String => "string",
            Self::Small(small) => small.name,
        }
    }

    /// In bytes. Strings have none of their own.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Plain(dtype) => Some(dtype.size()),
            Self::Complex(part) => Some(2 * part.size()),
            Self::String => None,
            Self::Small(_) => Some(1),
        }
    }
}

impl Small {
    /// A type that holds each of its values exactly.
    pub fn wider(self) -> DType {
        match self.coding {
            Coding::Unsigned | Coding::Signed => DType::I8,
            _ => DType::F32,
        }
    }

    /// The value of a byte's low bits.
    pub fn decode(self, byte: u8) -> f64 {
        let (code, top) = (i32::from(byte) % (1 << self.bits), 1 << (self.bits - 1));
        let float = |fraction: u32, extra_bias: i32| {
            let (exponent, digits) = ((code % top) >> fraction, code % (1 << fraction));
            let bias = (top >> fraction) / 2 - 1 + extra_bias;
            let whole = digits + if exponent > 0 { 1 << fraction } else { 0 };
            let size = f64::from(whole) * pow2(exponent.max(1) - bias - fraction as i32);
            if code >= top { -size } else { size }
        };
        match self.coding {
            Coding::Signed if code >= top => f64::from(code - 2 * top),
            Coding::Unsigned | Coding::Signed => f64::from(code),
            Coding::Finite { fraction } => float(fraction, 0),
            Coding::Fnuz { .. } if code == top => f64::NAN,
            Coding::Fnuz { fraction } => float(fraction, 1),
            Coding::Exponent if code == 0xff => f64::NAN,
            Coding::Exponent => pow2(code - 127),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str) -> Small {
        let Some(Element::Small(small)) = Element::named(name) else {
            panic!("{name}")
        };
        small
    }

    #[test]
    fn small_types_have_their_published_ranges() {
        let ranges = [
            ("float8_e4m3fnuz", pow2(-10), 240.0),
            ("float8_e5m2fnuz", pow2(-17), 57344.0),
            ("float8_e8m0fnu", pow2(-127), pow2(127)),
            ("float6_e2m3fn", 0.125, 7.5),
            ("float6_e3m2fn", 0.0625, 28.0),
            ("float4_e2m1fn", 0.5, 6.0),
            ("int4", 1.0, 7.0),
            ("uint2", 1.0, 3.0),
        ];
        for (name, least, greatest) in ranges {
            let positive = (0..=255)
                .map(|byte| of(name).decode(byte))
                .filter(|x| *x > 0.0);
            assert_eq!(positive.clone().reduce(f64::min), Some(least), "{name}");
            assert_eq!(positive.reduce(f64::max), Some(greatest), "{name}");
        }
        assert!(of("float8_e4m3fnuz").decode(0x80).is_nan());
        assert_eq!(of("int2").decode(0b10), -2.0);
    }
}
