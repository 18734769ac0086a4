//! Elements of four bits. Within opcheck each has a byte to itself. A kernel has two in a byte, as
//! PyTorch packs them: neighbours along one axis, the first in the low bits.

use super::{DType, Tensor, View, numel};

/// The dtype of the bytes that hold pairs of these elements, if they are packed.
pub fn carrier(dtype: DType) -> Option<DType> {
    match dtype {
        DType::F4E2M1 => Some(DType::F4Pair),
        DType::I4 | DType::U4 => Some(DType::U8),
        _ => None,
    }
}

/// The shape of the bytes of a tensor that is packed along `axis`.
pub fn halved(shape: &[usize], axis: usize) -> Vec<usize> {
    let mut halved = shape.to_vec();
    halved[axis] /= 2;
    halved
}

/// For each byte in row-major order, the row-major indices of its two elements.
fn pairs(shape: &[usize], axis: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
    let step = numel(&shape[axis + 1..]);
    (0..numel(shape) / 2).map(move |byte| {
        let first = byte / step * 2 * step + byte % step;
        [first, first + step]
    })
}

/// The bytes of a tensor whose size along `axis` is even.
pub fn pack(tensor: View, axis: usize) -> Vec<u8> {
    let byte = |[low, high]: [usize; 2]| tensor.bytes[low] & 0xf | tensor.bytes[high] << 4;
    pairs(tensor.shape, axis).map(byte).collect()
}

/// The tensor of this dtype and shape that the bytes hold, if they can be such a one.
pub fn unpack(packed: View, dtype: DType, shape: &[usize]) -> Option<Tensor> {
    let holds_pairs = [carrier(dtype)?, DType::U8, DType::I8].contains(&packed.dtype);
    let is_packed =
        |&axis: &usize| shape[axis].is_multiple_of(2) && halved(shape, axis) == packed.shape;
    let axis = (0..shape.len()).rev().find(is_packed)?;
    if !holds_pairs {
        return None;
    }
    let mut tensor = Tensor::zeros(dtype, shape);
    let elements = tensor.bytes_mut();
    for ([low, high], byte) in pairs(shape, axis).zip(packed.bytes) {
        elements[low] = byte & 0xf;
        elements[high] = byte >> 4;
    }
    Some(tensor)
}

/// The same, for bytes that are packed along their last axis.
pub fn unpack_rows(packed: View, dtype: DType) -> Option<Tensor> {
    let mut shape = packed.shape.to_vec();
    *shape.last_mut()? *= 2;
    unpack(packed, dtype, &shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_two_neighbours_has_the_low_bits() {
        let tensor = Tensor::from_values(&[2, 2], vec![1.0, -2.0, 3.0, 7.0]).cast(DType::I4);
        for (axis, expected) in [(1, [0xe1, 0x73]), (0, [0x31, 0x7e])] {
            let bytes = pack(tensor.view(), axis);
            assert_eq!(bytes, expected);
            let packed = View {
                dtype: DType::U8,
                shape: &halved(&tensor.shape, axis),
                bytes: &bytes,
            };
            let back = unpack(packed, DType::I4, &tensor.shape).unwrap();
            assert_eq!(back.values(), tensor.values());
        }
    }
}
