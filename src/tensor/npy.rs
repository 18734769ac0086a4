//! `.npy` files: users' inputs, and the tensors of a golden entry.

use std::io;

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::{DType, Tensor, View, numel, shape};

/// The dtype of numpy's that holds every value of this one.
pub fn holding(dtype: DType) -> DType {
    if matches!(dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2) {
        DType::F32
    } else {
        dtype
    }
}

/// What precedes the data in a file of a row-major, little-endian array.
pub fn header(dtype: DType, shape: &[usize]) -> io::Result<Vec<u8>> {
    let kind = match dtype {
        DType::F64 | DType::F32 | DType::F16 => 'f',
        DType::I64 | DType::I32 | DType::I16 | DType::I8 => 'i',
        DType::U64 | DType::U32 | DType::U16 | DType::U8 => 'u',
        DType::Bool => 'b',
        _ => return Err(io::Error::other(format!("numpy has no {dtype}"))),
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let text = format!("{order}{kind}{}", dtype.size());
    let mut bytes = Vec::new();
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(text.parse().map_err(io::Error::other)?))
        .shape(&shape.iter().map(|&size| size as u64).collect::<Vec<_>>())
        .writer(&mut bytes)
        .write_header_only()?;
    Ok(bytes)
}

/// A file's array, as it lies in the file.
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
    pub fn parse(file: &[u8]) -> Result<Self, String> {
        if !file.starts_with(b"\x93NUMPY") {
            return Err("it is not a .npy file".into());
        }
        if let Some(array) = Self::plain(file) {
            return Ok(array);
        }
        let mut rest = file;
        let header = NpyHeader::from_reader(&mut rest)
            .map_err(|error| format!("its header is damaged: {error}"))?;
        if header.uses_pickled_array() {
            return Err("it holds pickled objects, which opcheck never loads".into());
        }
        let unsupported = || {
            format!(
                "its element type {} is not supported",
                header.dtype().descr()
            )
        };
        let npyz::DType::Plain(element) = header.dtype() else {
            return Err(unsupported());
        };
        let bits = element.size_field().saturating_mul(8);
        let name = match element.type_char() {
            TypeChar::Float => format!("float{bits}"),
            TypeChar::Int => format!("int{bits}"),
            TypeChar::Uint => format!("uint{bits}"),
            TypeChar::Bool => "bool".into(),
            _ => return Err(unsupported()),
        };
        let dtype = DType::parse(&name).ok_or_else(unsupported)?;
        let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
        let needed = numel(&shape).saturating_mul(dtype.size());
        if rest.len() < needed {
            return Err(format!(
                "it is cut short: {} of {needed} bytes of data",
                rest.len()
            ));
        }
        Ok(Self {
            dtype,
            shape,
            offset: file.len() - rest.len(),
            fortran: header.order() == Order::Fortran,
            big_endian: element.endianness() == Endianness::Big,
        })
    }

    /// The commonest files of a golden. The general parser would take longer than a small case.
    fn plain(file: &[u8]) -> Option<Self> {
        let (length, rest) = file
            .strip_prefix(b"\x93NUMPY\x01\x00")?
            .split_first_chunk()?;
        let (text, data) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        let text = str::from_utf8(text).ok()?.strip_prefix("{'descr': '<")?;
        let (element, text) = text.split_once("', 'fortran_order': False, 'shape': (")?;
        let sizes = text
            .trim_end()
            .strip_suffix("), }")?
            .split(',')
            .map(str::trim);
        let sizes = sizes
            .filter(|size| !size.is_empty())
            .map(|size| size.parse().ok());
        let shape: Vec<usize> = sizes.collect::<Option<_>>()?;
        let dtype = match element {
            "f4" => DType::F32,
            "u2" => DType::U16,
            _ => return None,
        };
        let offset = file.len() - data.len();
        (numel(&shape).checked_mul(dtype.size()) == Some(data.len())).then_some(Self {
            dtype,
            shape,
            offset,
            fortran: false,
            big_endian: false,
        })
    }

    /// The data in place. Right only for files that [`header`] began.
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
            tensor
                .bytes_mut()
                .chunks_mut(self.dtype.size())
                .for_each(<[u8]>::reverse);
        }
        tensor
    }
}
