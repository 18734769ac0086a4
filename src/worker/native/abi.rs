//! The types of `include/opcheck.h`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use crate::tensor::DType;
use crate::worker::Error;

const OPCHECK_OK: i32 = 0;
const OPCHECK_UNSUPPORTED: i32 = 2;
/// DLPack's `kDLCPU`.
const CPU: i32 = 1;

#[repr(C)]
struct DLDevice {
    device_type: i32,
    device_id: i32,
}

#[repr(C)]
struct DLDataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DLDataType {
    fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::I64 | DType::I32 | DType::I16 | DType::I8 => 0,
            DType::U64 | DType::U32 | DType::U16 | DType::U8 => 1,
            DType::F64 | DType::F32 | DType::F16 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::F8E4M3 => 10,
            DType::F8E4M3Fnuz => 11,
            DType::F8E5M2 => 12,
            DType::F8E5M2Fnuz => 13,
            DType::F8E8M0 => 14,
            DType::F4Pair => 17,
            _ => unreachable!("no kernel gets {dtype}"),
        };
        let lanes = if dtype == DType::F4Pair { 2 } else { 1 };
        Self {
            code,
            bits: 8 * dtype.size() as u8 / lanes,
            lanes: lanes.into(),
        }
    }
}

#[repr(C)]
struct DLTensor {
    data: *mut u8,
    device: DLDevice,
    ndim: i32,
    dtype: DLDataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
pub struct OpcheckTensor {
    /// The tensor as it is stored.
    dl: DLTensor,
    format: *const c_char,
    /// The logical shape.
    shape: *const i64,
    ndim: i64,
}

#[repr(C)]
pub struct OpcheckArg {
    pub name: *const c_char,
    pub count: i64,
    pub tensors: *const *mut OpcheckTensor,
    pub grads: *const *mut OpcheckTensor,
    pub ints: *const i64,
    pub floats: *const f64,
    pub text: *const c_char,
}

#[repr(C)]
struct OpcheckCall {
    op: *const c_char,
    arg_count: i64,
    args: *const OpcheckArg,
    output_count: i64,
    outputs: *const *mut OpcheckTensor,
    upstream: *const *mut OpcheckTensor,
    message: [u8; 256],
}

/// The arrays and the string that an [`OpcheckTensor`] points to, other than its data.
pub struct Geometry {
    /// The logical shape, which differs from the stored one only in a packed format.
    pub shape: Vec<i64>,
    pub stored_shape: Vec<i64>,
    pub stored_strides: Vec<i64>,
    pub format: Option<CString>,
}

impl OpcheckTensor {
    /// The result points into `data` and `geometry`, and is valid only while they live.
    pub fn new(data: &mut [u8], dtype: DType, geometry: &Geometry) -> Self {
        Self {
            dl: DLTensor {
                data: data.as_mut_ptr(),
                device: DLDevice {
                    device_type: CPU,
                    device_id: 0,
                },
                ndim: geometry.stored_shape.len() as i32,
                dtype: DLDataType::of(dtype),
                shape: geometry.stored_shape.as_ptr(),
                strides: geometry.stored_strides.as_ptr(),
                byte_offset: 0,
            },
            format: geometry.format.as_deref().map_or(ptr::null(), CStr::as_ptr),
            shape: geometry.shape.as_ptr(),
            ndim: geometry.shape.len() as i64,
        }
    }
}

type KernelFunction = unsafe extern "C" fn(*mut OpcheckCall) -> i32;

/// A forward or a backward function of the user's library.
#[derive(Clone, Copy)]
pub struct Kernel(KernelFunction);

impl Kernel {
    /// # Safety
    ///
    /// `address` must be that of a function of the header's type for kernels, which stays loaded
    /// until the process ends.
    pub unsafe fn at(address: *const c_void) -> Self {
        // SAFETY: the caller promised it.
        Self(unsafe { std::mem::transmute::<*const c_void, KernelFunction>(address) })
    }

    /// # Safety
    ///
    /// Every pointer in the arguments must be null, or valid until this returns. `upstream` must be
    /// as long as `outputs`.
    pub unsafe fn call(
        self,
        op: &CStr,
        args: &[OpcheckArg],
        outputs: &[*mut OpcheckTensor],
        upstream: &[*mut OpcheckTensor],
    ) -> Result<(), Error> {
        let mut call = OpcheckCall {
            op: op.as_ptr(),
            arg_count: args.len() as i64,
            args: args.as_ptr(),
            output_count: outputs.len() as i64,
            outputs: outputs.as_ptr(),
            upstream: upstream.as_ptr(),
            message: [0; 256],
        };
        // SAFETY: the caller vouches for the pointers. The function itself is what is under test,
        // which is why this is a process of its own.
        let status = unsafe { self.0(&raw mut call) };
        match status {
            OPCHECK_OK => Ok(()),
            OPCHECK_UNSUPPORTED => Err(Error::unsupported(call.reason(status))),
            _ => Err(Error::failed(call.reason(status))),
        }
    }
}

impl OpcheckCall {
    /// The kernel's message, which need not end in a zero, or else its status.
    fn reason(&self, status: i32) -> String {
        let end = self.message.iter().position(|&byte| byte == 0);
        let text = &self.message[..end.unwrap_or(self.message.len())];
        if text.is_empty() {
            format!("the kernel returned {status}")
        } else {
            String::from_utf8_lossy(text).into()
        }
    }
}
