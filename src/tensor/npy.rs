//! `.npy` files: users' inputs, and the tensors of a golden entry.

use std::io;

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriterBuilder};

use super::dtype::Encoding;
use super::{DType, Tensor, View, numel, shape};

/// Where the text of a header of version 1 begins.
const HEADER_TEXT: usize = 10;

/// Why a file cannot be read. The text is meant to follow the file's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum NpyError {
    #[error("it is not a .npy file")]
    NotNpy,
    #[error("its header is damaged: {0}")]
    Header(#[source] io::Error),
    #[error("it holds pickled objects, which opcheck never loads")]
    Pickled,
    #[error("its element type {descr} is not supported")]
    Unsupported { descr: String },
    #[error("it does not say which one-byte dtype of ml_dtypes it holds, so state that")]
    Ambiguous,
    #[error("it is cut short: {found} of {needed} bytes of data")]
    CutShort { found: usize, needed: usize },
}

/// The dtype itself if numpy has it, and otherwise one of numpy's that holds all its values.
pub fn holding(dtype: DType) -> DType {
    match dtype {
        DType::F64 | DType::F16 => dtype,
        _ if dtype.is_float() => DType::F32,
        DType::I4 | DType::I2 => DType::I8,
        DType::U4 | DType::U2 => DType::U8,
        _ => dtype,
    }
}

/// What precedes the data in a file of a row-major, little-endian array.
pub fn header(dtype: DType, shape: &[usize]) -> io::Result<Vec<u8>> {
    let kind = match dtype.encoding() {
        Encoding::Float { .. } if holding(dtype) == dtype => 'f',
        Encoding::Signed => 'i',
        Encoding::Unsigned => 'u',
        Encoding::Boolean => 'b',
        _ => return Err(io::Error::other(format!("numpy has no {dtype}"))),
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let descr = format!("{order}{kind}{}", dtype.size());
    let element = descr.parse().map_err(io::Error::other)?;
    let sizes: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    let mut bytes = Vec::new();
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(element))
        .shape(&sizes)
        .writer(&mut bytes)
        .write_header_only()?;
    Ok(bytes)
}

/// A whole file. A dtype that numpy lacks is widened to one that holds its values.
pub fn file_of(view: View) -> io::Result<Vec<u8>> {
    let dtype = holding(view.dtype);
    let mut bytes = header(dtype, view.shape)?;
    if dtype == view.dtype {
        bytes.extend(view.bytes);
    } else {
        bytes.extend(view.to_tensor().cast(dtype).bytes());
    }
    Ok(bytes)
}

/// What a file's header says of the array in it.
#[derive(Debug, Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Where the data starts.
    pub offset: usize,
    fortran: bool,
    big_endian: bool,
}

impl Array {
    /// Reads the header, and checks that the file holds all the data.
    pub fn parse(file: &[u8]) -> Result<Self, NpyError> {
        Self::parse_as(file, None)
    }

    /// `stated` is the dtype of elements that the file knows only as bytes.
    pub fn parse_as(file: &[u8], stated: Option<DType>) -> Result<Self, NpyError> {
        if !file.starts_with(b"\x93NUMPY") {
            return Err(NpyError::NotNpy);
        }
        if let Some(array) = Self::parse_common(file) {
            return Ok(array);
        }
        // ml_dtypes calls float8_e5m2 `f1`, which is no type of numpy's.
        if let Some(rest) = file.get(HEADER_TEXT..)
            && let Some(rest) = rest.strip_prefix(b"{'descr': '<f1'")
        {
            let as_bytes = [&file[..HEADER_TEXT], b"{'descr': '|V1'", rest].concat();
            return Self::parse_as(&as_bytes, Some(DType::F8E5M2));
        }
        let mut data = file;
        let header = NpyHeader::from_reader(&mut data).map_err(NpyError::Header)?;
        if header.uses_pickled_array() {
            return Err(NpyError::Pickled);
        }
        let unsupported = || NpyError::Unsupported {
            descr: header.dtype().descr(),
        };
        let npyz::DType::Plain(element) = header.dtype() else {
            return Err(unsupported());
        };
        // This is how numpy saves the types of ml_dtypes.
        let dtype = match (element.type_char(), element.size_field(), stated) {
            (TypeChar::RawData, 2, _) => DType::BF16,
            (TypeChar::RawData, 1, Some(dtype)) if dtype.size() == 1 => dtype,
            (TypeChar::RawData, 1, _) => return Err(NpyError::Ambiguous),
            _ => dtype_of(&element).ok_or_else(unsupported)?,
        };
        let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
        let needed = numel(&shape).saturating_mul(dtype.size());
        if data.len() < needed {
            return Err(NpyError::CutShort {
                found: data.len(),
                needed,
            });
        }
        Ok(Self {
            dtype,
            shape,
            offset: file.len() - data.len(),
            fortran: header.order() == Order::Fortran,
            big_endian: element.endianness() == Endianness::Big,
        })
    }

    /// A fast path for the commonest files of a golden, as the general parser would take longer
    /// than a small case. It gives `None` for any other file.
    fn parse_common(file: &[u8]) -> Option<Self> {
        let rest = file.strip_prefix(b"\x93NUMPY\x01\x00")?;
        let (length, rest) = rest.split_first_chunk()?;
        let (text, data) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        let text = str::from_utf8(text).ok()?.strip_prefix("{'descr': '<")?;
        let (element, text) = text.split_once("', 'fortran_order': False, 'shape': (")?;
        let dtype = match element {
            "f4" => DType::F32,
            "u2" => DType::U16,
            _ => return None,
        };
        let sizes = text.trim_end().strip_suffix("), }")?;
        let mut shape = Vec::new();
        for size in sizes.split(',').map(str::trim) {
            if !size.is_empty() {
                shape.push(size.parse().ok()?);
            }
        }
        if numel(&shape).checked_mul(dtype.size()) != Some(data.len()) {
            return None;
        }
        Some(Self {
            dtype,
            shape,
            offset: file.len() - data.len(),
            fortran: false,
            big_endian: false,
        })
    }

    /// The data in place. That is right only for a row-major, little-endian file, such as one that
    /// begins with [`header`].
    pub fn view<'a>(&'a self, file: &'a [u8]) -> View<'a> {
        let bytes = &file[self.offset..][..numel(&self.shape) * self.dtype.size()];
        View {
            dtype: self.dtype,
            shape: &self.shape,
            bytes,
        }
    }

    /// A row-major, little-endian copy.
    pub fn load(&self, file: &[u8]) -> Tensor {
        let stored = self.view(file);
        let mut tensor = stored.to_tensor();
        if self.fortran {
            let reversed: Vec<_> = self.shape.iter().rev().copied().collect();
            let strides: Vec<_> = shape::strides(&reversed).into_iter().rev().collect();
            for (i, bytes) in tensor.bytes_mut().chunks_mut(self.dtype.size()).enumerate() {
                bytes.copy_from_slice(stored.raw(shape::locate(i, &self.shape, &strides), 1));
            }
        }
        if self.big_endian {
            for bytes in tensor.bytes_mut().chunks_mut(self.dtype.size()) {
                bytes.reverse();
            }
        }
        tensor
    }
}

fn dtype_of(element: &TypeStr) -> Option<DType> {
    let bits = element.size_field().saturating_mul(8);
    let name = match element.type_char() {
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Bool => "bool".into(),
        _ => return None,
    };
    DType::parse(&name)
}
