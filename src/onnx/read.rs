//! Reads values from `.pb` files.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::Message;

use super::element;
use super::error::FileError;
use super::proto::{self, Container, KeyValue, Type};
use super::value::{Array, NamedValue, Value, checked_numel, join_strings};
use crate::base::memory;
use crate::tensor::DType;

/// No protobuf message can be longer.
const LARGEST_MESSAGE: u64 = i32::MAX as u64;

/// The bytes of a file that holds one message.
pub fn bytes(path: &Path) -> Result<Vec<u8>, FileError> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(FileError::NotAFile);
    }
    let size = metadata.len();
    if size > LARGEST_MESSAGE {
        return Err(FileError::TooLarge { size });
    }
    // Decoding copies the elements.
    memory::require(2 * size as usize)?;
    Ok(fs::read(path)?)
}

/// Decodes a message. `wanted` is what an error calls it.
pub fn decode<M: Message + Default>(bytes: &[u8], wanted: &'static str) -> Result<M, FileError> {
    M::decode(bytes).map_err(|source| FileError::Undecodable { wanted, source })
}

/// The value in a file, under the name that the file gives it. A file does not say which kind of
/// message it holds, so `kind` has to.
pub fn value(path: &Path, kind: &Type) -> Result<NamedValue, FileError> {
    let bytes = bytes(path)?;
    let folder = path.parent().unwrap_or(path);
    if kind.tensor.is_some() {
        let tensor: proto::Tensor = decode(&bytes, "tensor")?;
        Ok(NamedValue {
            name: tensor.name.clone(),
            value: Value::Tensor(array(tensor, folder)?),
        })
    } else if kind.optional.is_some() {
        let container: Container = decode(&bytes, "optional")?;
        Ok(NamedValue {
            name: container.name.clone(),
            value: optional(container, folder)?,
        })
    } else {
        let container: Container = decode(&bytes, "sequence")?;
        Ok(NamedValue {
            name: container.name.clone(),
            value: Value::Sequence(items(container, folder)?),
        })
    }
}

fn items(container: Container, folder: &Path) -> Result<Vec<Value>, FileError> {
    let mut values = Vec::new();
    for tensor in container.tensors {
        values.push(Value::Tensor(array(tensor, folder)?));
    }
    for inner in container.sequences {
        values.push(Value::Sequence(items(inner, folder)?));
    }
    for inner in container.optionals {
        values.push(optional(inner, folder)?);
    }
    Ok(values)
}

fn optional(container: Container, folder: &Path) -> Result<Value, FileError> {
    let mut values = items(container, folder)?;
    if values.len() > 1 {
        return Err(FileError::SeveralValues);
    }
    Ok(values.pop().unwrap_or(Value::None))
}

/// The tensor with its elements in one form, wherever the message keeps them.
fn array(mut tensor: proto::Tensor, folder: &Path) -> Result<Array, FileError> {
    let dtype = match tensor.element {
        0 => return Err(FileError::NoElementType),
        code => element::dtype_of(code).ok_or(FileError::UnknownElementType { code })?,
    };
    let dims = std::mem::take(&mut tensor.dims);
    let impossible = || FileError::ImpossibleShape { dims: dims.clone() };
    let sizes = dims.iter().map(|&size| usize::try_from(size).ok());
    let shape: Vec<_> = sizes.collect::<Option<_>>().ok_or_else(impossible)?;
    let count = checked_numel(&shape).ok_or_else(impossible)?;

    let is_string = dtype == DType::String;
    let raw = if tensor.external {
        Some(external_data(&tensor.external_data, folder)?)
    } else if is_string {
        None
    } else {
        tensor.raw.take()
    };
    let is_raw = raw.is_some();
    let stored = raw.unwrap_or_else(|| typed_data(&tensor, dtype));
    let held = if is_string {
        tensor.strings.len()
    } else {
        stored.len()
    };
    let wrong_length = || FileError::WrongLength {
        held,
        unit: if is_string { "string" } else { "byte" },
        dtype,
        dims: dims.clone(),
    };
    let is_packed = match dtype.bits() {
        // Outside `raw_data`, 6-bit elements are not packed.
        6 => is_raw,
        bits => (1..8).contains(&bits),
    };
    let bytes = if is_packed {
        unpack(&stored, dtype.bits() as usize, count).ok_or_else(wrong_length)?
    } else {
        stored
    };
    Array::new(dtype, shape, bytes).ok_or_else(wrong_length)
}

/// Gives each element a byte to itself. In a file, they are packed from the lowest bit up.
///
/// The result is `None` unless `packed` has just the bytes that `count` elements need.
fn unpack(packed: &[u8], bits: usize, count: usize) -> Option<Vec<u8>> {
    if count.checked_mul(bits)?.div_ceil(8) != packed.len() {
        return None;
    }
    let byte = |index: usize| u16::from(packed.get(index).copied().unwrap_or(0));
    let element = |index: usize| {
        let first_bit = index * bits;
        // An element may lie across two bytes.
        let window = byte(first_bit / 8) | byte(first_bit / 8 + 1) << 8;
        ((window >> (first_bit % 8)) % (1 << bits)) as u8
    };
    Some((0..count).map(element).collect())
}

/// The elements, from whichever field holds those of this dtype when `raw_data` does not.
fn typed_data(tensor: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let low_bytes = |word: u64| word.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 | DType::C64 => bytemuck::cast_slice(&tensor.floats).into(),
        DType::F64 | DType::C128 => bytemuck::cast_slice(&tensor.doubles).into(),
        DType::I64 => bytemuck::cast_slice(&tensor.int64s).into(),
        DType::U32 | DType::U64 => {
            let words = tensor.uint64s.iter().copied();
            words.flat_map(low_bytes).collect()
        }
        DType::String => join_strings(&tensor.strings),
        _ => {
            let words = tensor.int32s.iter().map(|&word| word as u64);
            words.flat_map(low_bytes).collect()
        }
    }
}

/// The elements of a tensor that keeps them in another file of its folder.
fn external_data(fields: &[KeyValue], folder: &Path) -> Result<Vec<u8>, FileError> {
    let field = |key| {
        let found = fields.iter().find(|field| field.key == key)?;
        Some(found.value.as_str())
    };
    let location = Path::new(field("location").ok_or(FileError::NoLocation)?);
    let path = folder.join(location);
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !location.components().all(stays_inside) || !path.is_file() {
        return Err(FileError::ExternalElsewhere {
            location: location.into(),
        });
    }
    let number = |key, default: u64| match field(key) {
        Some(text) => text.parse().map_err(|_| FileError::ExternalRange {
            location: location.into(),
        }),
        None => Ok(default),
    };
    let offset = number("offset", 0)?;
    let length = number("length", u64::MAX)?;
    read_range(&path, offset, length).map_err(|source| FileError::ExternalUnreadable {
        location: location.into(),
        source,
    })
}

/// Reads `length` bytes from `offset` on, or as many of them as the file has.
fn read_range(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let available = file.metadata()?.len().saturating_sub(offset);
    let length = length.min(available);
    memory::require(length as usize)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::onnx::value::LENGTH_SIZE;
    use crate::tensor::numel;

    #[test]
    fn packing_starts_at_the_lowest_bit_and_crosses_bytes() {
        assert_eq!(unpack(&[0x21, 0x03], 4, 3), Some(vec![1, 2, 3]));
        assert_eq!(unpack(&[0x81, 0x30, 0xfc], 6, 4), Some(vec![1, 2, 3, 63]));
        assert_eq!(unpack(&[0x21, 0x03], 4, 2), None);
    }

    proptest! {
        #[test]
        fn any_tensor_is_whole_or_refused(
            dims in prop::collection::vec(prop_oneof![-1..4_i64, any::<i64>()], 0..4),
            element in 0..30,
            raw in prop::option::of(prop::collection::vec(any::<u8>(), 0..9)),
            int32s in prop::collection::vec(any::<i32>(), 0..5),
        ) {
            let tensor = proto::Tensor { dims, element, raw, int32s, ..Default::default() };
            if let Ok(array) = array(tensor, Path::new("")) {
                let size = match array.dtype {
                    DType::String => LENGTH_SIZE,
                    dtype => dtype.size(),
                };
                prop_assert_eq!(array.bytes.len(), numel(&array.shape) * size);
            }
        }
    }
}
