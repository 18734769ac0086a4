//! Element types. One table describes them all, and everything else about a type follows from it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::convert;
pub use super::float::{FloatFormat, pow2};

/// Declares [`DType`] and its [`TABLE`] together, so that neither can lack a row.
macro_rules! dtypes {
    ($($variant:ident: $bits:literal, $encoding:expr, $scope:ident, $names:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub enum DType {
            $($variant,)*
        }

        const TABLE: &[Row] = {
            use Encoding::*;
            use Specials::*;
            &[$(Row::new(DType::$variant, $bits, $encoding, Scope::$scope, &$names),)*]
        };
    };
}

// The columns are the bits, the encoding, the scope, and the name followed by its aliases.
dtypes! {
    F64:         64, float(52, Ieee),     Ops,  ["float64", "f64", "fp64", "double"];
    F32:         32, float(23, Ieee),     Ops,  ["float32", "f32", "fp32", "float", "single"];
    F16:         16, float(10, Ieee),     Ops,  ["float16", "f16", "fp16", "half"];
    BF16:        16, float(7, Ieee),      Ops,  ["bfloat16", "bf16"];
    F8E4M3:       8, float(3, NanOnly),   Ops,  ["float8_e4m3fn", "float8_e4m3",
                                                 "fp8_e4m3", "e4m3"];
    F8E5M2:       8, float(2, Ieee),      Ops,  ["float8_e5m2", "fp8_e5m2", "e5m2"];
    I64:         64, Signed,              Ops,  ["int64", "i64", "long"];
    I32:         32, Signed,              Ops,  ["int32", "i32", "int"];
    I16:         16, Signed,              Ops,  ["int16", "i16", "short"];
    I8:           8, Signed,              Ops,  ["int8", "i8"];
    U64:         64, Unsigned,            Ops,  ["uint64", "u64"];
    U32:         32, Unsigned,            Ops,  ["uint32", "u32"];
    U16:         16, Unsigned,            Ops,  ["uint16", "u16"];
    U8:           8, Unsigned,            Ops,  ["uint8", "u8", "byte"];
    Bool:         8, Boolean,             Ops,  ["bool", "boolean", "bool_"];
    F8E4M3Fnuz:   8, float(3, Fnuz),      Ops,  ["float8_e4m3fnuz", "e4m3fnuz"];
    F8E5M2Fnuz:   8, float(2, Fnuz),      Ops,  ["float8_e5m2fnuz", "e5m2fnuz"];
    F8E8M0:       8, Exponent,            Ops,  ["float8_e8m0fnu", "e8m0"];
    F6E2M3:       6, float(3, Finite),    Onnx, ["float6_e2m3fn"];
    F6E3M2:       6, float(2, Finite),    Onnx, ["float6_e3m2fn"];
    F4E2M1:       4, float(1, Finite),    Ops,  ["float4_e2m1fn", "float4_e2m1fn_x2",
                                                 "fp4", "e2m1"];
    F4Pair:       8, Unsigned,            Wire, ["float4_e2m1fn_x2"];
    I4:           4, Signed,              Ops,  ["int4"];
    I2:           2, Signed,              Onnx, ["int2"];
    U4:           4, Unsigned,            Ops,  ["uint4"];
    U2:           2, Unsigned,            Onnx, ["uint2"];
    C128:       128, Complex(DType::F64), Onnx, ["complex128"];
    C64:         64, Complex(DType::F32), Onnx, ["complex64"];
    String:       0, Text,                Onnx, ["string"];
}

/// How an element's bits stand for a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// A sign, an exponent, and `fraction` bits after the binary point.
    Float {
        fraction: u32,
        specials: Specials,
    },
    /// Two's complement.
    Signed,
    Unsigned,
    /// Every code but 0 is true.
    Boolean,
    /// An exponent alone, which makes a power of two. The greatest code is NaN.
    Exponent,
    /// A real and an imaginary part of this dtype.
    Complex(DType),
    /// Any number of bytes, so an element has no size of its own.
    Text,
}

/// The codes of a floating type that are not numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Specials {
    /// The greatest exponent marks infinities and NaNs.
    Ieee,
    /// There is no infinity. The greatest code of either sign is NaN.
    NanOnly,
    /// There is no infinity, NaN takes the place of negative zero, and the bias is greater by one.
    Fnuz,
    /// Every code is a number.
    Finite,
}

/// Where a dtype can be used.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Everywhere: in specs, on the command line, in the calls of ops and in goldens.
    Ops,
    /// Only in the data of ONNX cases.
    Onnx,
    /// Only between the runner and a worker.
    Wire,
}

const fn float(fraction: u32, specials: Specials) -> Encoding {
    Encoding::Float { fraction, specials }
}

struct Row {
    dtype: DType,
    bits: u32,
    encoding: Encoding,
    scope: Scope,
    names: &'static [&'static str],
    /// It follows from the bits and the encoding, and is kept because hot loops ask for it.
    format: Option<FloatFormat>,
}

impl Row {
    const fn new(
        dtype: DType,
        bits: u32,
        encoding: Encoding,
        scope: Scope,
        names: &'static [&'static str],
    ) -> Self {
        let format = match encoding {
            Encoding::Float { fraction, specials } => Some(float_format(bits, fraction, specials)),
            Encoding::Exponent => Some(exponent_format(bits)),
            _ => None,
        };
        Self {
            dtype,
            bits,
            encoding,
            scope,
            names,
            format,
        }
    }
}

const fn float_format(bits: u32, fraction: u32, specials: Specials) -> FloatFormat {
    let exponents = 1 << (bits - 1 - fraction);
    let bias = match specials {
        Specials::Fnuz => exponents / 2,
        _ => exponents / 2 - 1,
    };
    let top_exponent = exponents - 1 - bias;
    let last_place = pow2(-(fraction as i32));
    let max = match specials {
        Specials::Ieee => (2.0 - last_place) * pow2(top_exponent - 1),
        Specials::NanOnly => (2.0 - 2.0 * last_place) * pow2(top_exponent),
        Specials::Fnuz | Specials::Finite => (2.0 - last_place) * pow2(top_exponent),
    };
    FloatFormat {
        unit: last_place / 2.0,
        min_normal: pow2(1 - bias),
        max,
    }
}

const fn exponent_format(bits: u32) -> FloatFormat {
    let bias = (1 << (bits - 1)) - 1;
    FloatFormat {
        unit: 0.5,
        min_normal: pow2(-bias),
        max: pow2(bias),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown dtype `{name}`")]
pub struct UnknownDType {
    pub name: String,
}

impl DType {
    #[inline]
    const fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// Reads the name or an alias of a dtype that ops take. It may be in any letter case, and have a
    /// prefix such as `torch.`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let prefixes = ["torch.", "np.", "numpy.", "jnp.", "dtypes.", "tl."];
        let bare = prefixes
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or(&text);
        Self::for_ops().find(|dtype| dtype.row().names.contains(&bare))
    }

    /// The names of the dtypes that [`Self::parse`] reads.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::for_ops().map(Self::name)
    }

    /// Reads a name in a worker's message, where `float4_e2m1fn_x2` is a byte of two elements.
    pub fn on_wire(name: &str) -> Option<Self> {
        if name == Self::F4Pair.name() {
            Some(Self::F4Pair)
        } else {
            Self::parse(name)
        }
    }

    /// The dtype of exactly this name, even if only ONNX cases have it.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|dtype| dtype.name() == name)
    }

    /// Every dtype of elements, with those that only ONNX cases have.
    pub fn all() -> impl Iterator<Item = Self> {
        let of_elements = TABLE.iter().filter(|row| row.scope != Scope::Wire);
        of_elements.map(|row| row.dtype)
    }

    fn for_ops() -> impl Iterator<Item = Self> {
        Self::all().filter(|dtype| dtype.is_for_ops())
    }

    /// Whether ops take it, so that specs, goldens and the rules of the judge know it.
    pub fn is_for_ops(self) -> bool {
        self.row().scope == Scope::Ops
    }

    pub fn name(self) -> &'static str {
        self.row().names[0]
    }

    /// The bits that an element needs. It is 0 for strings, whose lengths vary.
    #[inline]
    pub fn bits(self) -> u32 {
        self.row().bits
    }

    /// The bytes that an element takes, in memory and on the wire. An element of fewer than eight
    /// bits has a byte to itself.
    #[inline]
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    #[inline]
    pub fn encoding(self) -> Encoding {
        self.row().encoding
    }

    #[inline]
    pub fn is_float(self) -> bool {
        self.float().is_some()
    }

    /// Whether values are quantised to it: it holds numbers, in at most eight bits.
    pub fn is_code(self) -> bool {
        (1..=8).contains(&self.bits()) && self != Self::Bool
    }

    pub fn is_floating_code(self) -> bool {
        self.is_code() && self.is_float()
    }

    pub fn has_nan(self) -> bool {
        match self.encoding() {
            Encoding::Float { specials, .. } => specials != Specials::Finite,
            other => other == Encoding::Exponent,
        }
    }

    pub fn has_infinity(self) -> bool {
        matches!(
            self.encoding(),
            Encoding::Float {
                specials: Specials::Ieee,
                ..
            }
        )
    }

    /// The finite value of a floating type that is nearest to `x`. A NaN stays one.
    #[inline]
    pub fn saturate(self, x: f64) -> f64 {
        let Some(format) = self.float() else {
            return x;
        };
        let least = if self.encoding() == Encoding::Exponent {
            format.min_normal
        } else {
            -format.max
        };
        format.round(x.clamp(least, format.max))
    }

    /// The precision and range of a floating type.
    #[inline]
    pub const fn float(self) -> Option<FloatFormat> {
        self.row().format
    }

    /// The unit roundoff, which is 0 for an integer type.
    #[inline]
    pub fn unit(self) -> f64 {
        self.float().map_or(0.0, |format| format.unit)
    }

    /// The least and greatest value of an integer type, or of bool.
    #[inline]
    pub fn limits(self) -> Option<(i128, i128)> {
        let bits = self.bits();
        match self.encoding() {
            Encoding::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Encoding::Unsigned => Some((0, (1 << bits) - 1)),
            Encoding::Boolean => Some((0, 1)),
            _ => None,
        }
    }

    /// The nearest value of a floating type. An integer type leaves `x` alone.
    #[inline]
    pub fn round(self, x: f64) -> f64 {
        self.float().map_or(x, |format| format.round(x))
    }

    /// Reads little-endian elements. It panics for complex numbers and strings, which no `f64` holds.
    pub fn decode(self, bytes: &[u8], out: &mut [f64]) {
        convert::decode(self, bytes, out);
    }

    /// Writes little-endian elements. Floats round to nearest. Integers round and saturate.
    /// It panics for complex numbers and strings.
    pub fn encode(self, values: &[f64], bytes: &mut [u8]) {
        convert::encode(self, values, bytes);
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
    type Error = UnknownDType;

    fn try_from(name: String) -> Result<Self, UnknownDType> {
        Self::on_wire(&name).ok_or(UnknownDType { name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dtype_has_its_name_but_only_those_of_ops_are_parsed() {
        for row in TABLE.iter().filter(|row| row.scope != Scope::Wire) {
            for name in row.names {
                let expected = row.dtype.is_for_ops().then_some(row.dtype);
                assert_eq!(DType::parse(name), expected);
            }
            assert_eq!(DType::named(row.names[0]), Some(row.dtype));
        }
        assert_eq!(DType::parse("np.Float32"), Some(DType::F32));
    }

    #[test]
    fn floating_types_have_their_published_formats() {
        let published = [
            (DType::F64, 53, -1022, f64::MAX),
            (DType::F32, 24, -126, f64::from(f32::MAX)),
            (DType::F16, 11, -14, 65504.0),
            (DType::BF16, 8, -126, 255.0 * pow2(120)),
            (DType::F8E4M3, 4, -6, 448.0),
            (DType::F8E5M2, 3, -14, 57344.0),
            (DType::F8E4M3Fnuz, 4, -7, 240.0),
            (DType::F8E5M2Fnuz, 3, -15, 57344.0),
            (DType::F8E8M0, 1, -127, pow2(127)),
            (DType::F6E2M3, 4, 0, 7.5),
            (DType::F6E3M2, 3, -2, 28.0),
            (DType::F4E2M1, 2, 0, 6.0),
        ];
        for (dtype, digits, min_exponent, max) in published {
            let format = dtype.float().unwrap();
            assert_eq!(format.unit, pow2(-digits), "{dtype}");
            assert_eq!(format.min_normal, pow2(min_exponent), "{dtype}");
            assert_eq!(format.max, max, "{dtype}");
        }
    }
}
