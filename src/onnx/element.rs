//! The codes by which ONNX knows the element types.

use crate::tensor::DType;

/// In the order of `TensorProto.DataType`, which counts from 1.
const BY_CODE: [DType; 28] = [
    DType::F32,
    DType::U8,
    DType::I8,
    DType::U16,
    DType::I16,
    DType::I32,
    DType::I64,
    DType::String,
    DType::Bool,
    DType::F16,
    DType::F64,
    DType::U32,
    DType::U64,
    DType::C64,
    DType::C128,
    DType::BF16,
    DType::F8E4M3,
    DType::F8E4M3Fnuz,
    DType::F8E5M2,
    DType::F8E5M2Fnuz,
    DType::U4,
    DType::I4,
    DType::F4E2M1,
    DType::F8E8M0,
    DType::U2,
    DType::I2,
    DType::F6E2M3,
    DType::F6E3M2,
];

pub fn dtype_of(code: i32) -> Option<DType> {
    let index = usize::try_from(code).ok()?.checked_sub(1)?;
    BY_CODE.get(index).copied()
}
