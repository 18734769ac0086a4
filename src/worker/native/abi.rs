//! The types of `include/opcheck.h`, and the library that takes them.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use crate::tensor::DType;
use crate::worker::Error;

const UNSUPPORTED: i32 = 2;

/// A `DLTensor`, and then the logical shape.
#[repr(C)]
pub struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    stored_rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    stored: *const i64,
    strides: *const i64,
    byte_offset: u64,
    format: *const c_char,
    shape: *const i64,
    rank: i64,
}

#[repr(C)]
pub struct Arg {
    pub name: *const c_char,
    pub count: i64,
    pub tensors: *const *mut Tensor,
    pub grads: *const *mut Tensor,
    pub ints: *const i64,
    pub floats: *const f64,
    pub text: *const c_char,
}

#[repr(C)]
pub struct Call {
    op: *const c_char,
    arg_count: i64,
    args: *const Arg,
    output_count: i64,
    outputs: *const *mut Tensor,
    upstream: *const *mut Tensor,
    message: [u8; 256],
}

impl Tensor {
    /// `sizes` are the stored shape, its strides, and the logical shape.
    pub fn new(
        data: &mut [u8],
        dtype: DType,
        sizes: &[Vec<i64>; 3],
        format: Option<&CStr>,
    ) -> Self {
        let code = match dtype {
            DType::I64 | DType::I32 | DType::I16 | DType::I8 => 0,
            DType::U64 | DType::U32 | DType::U16 | DType::U8 => 1,
            DType::F64 | DType::F32 | DType::F16 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::F8E4M3 => 10,
            DType::F8E5M2 => 12,
        };
        Self {
            data: data.as_mut_ptr(),
            device: [1, 0],
            stored_rank: sizes[0].len() as i32,
            code,
            bits: 8 * dtype.size() as u8,
            lanes: 1,
            stored: sizes[0].as_ptr(),
            strides: sizes[1].as_ptr(),
            byte_offset: 0,
            format: format.map_or(ptr::null(), CStr::as_ptr),
            shape: sizes[2].as_ptr(),
            rank: sizes[2].len() as i64,
        }
    }
}

/// A function of the library's, which stays loaded to the end of the process.
#[derive(Clone, Copy)]
pub struct Kernel(unsafe extern "C" fn(*mut Call) -> i32);

impl Kernel {
    /// # Safety
    ///
    /// Every pointer in the arguments must be null, or valid until this returns. `upstream` is as
    /// long as `outputs`.
    pub unsafe fn call(
        self,
        op: &CStr,
        args: &[Arg],
        outputs: &[*mut Tensor],
        upstream: &[*mut Tensor],
    ) -> Result<(), Error> {
        let mut call = Call {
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
        let text = call
            .message
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        let message = match text {
            [] => format!("the kernel returned {status}"),
            text => String::from_utf8_lossy(text).into(),
        };
        match status {
            0 => Ok(()),
            UNSUPPORTED => Err(Error::unsupported(message)),
            _ => Err(Error::failed(message)),
        }
    }
}

pub struct Library {
    handle: &'static libloading::Library,
    pub path: PathBuf,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let path = path
            .canonicalize()
            .map_err(|_| Error::failed(format!("there is no file {}", path.display())))?;
        // SAFETY: loading runs the user's code, as they asked, in a process that is there for it.
        let handle = unsafe { libloading::Library::new(&path) }.map_err(|error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Error::failed(format!("cannot load it: {cause}"))
        })?;
        Ok(Self {
            handle: Box::leak(Box::new(handle)),
            path,
        })
    }

    /// A symbol of the library itself. A search would also find those of libm, such as `exp`.
    fn own(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: the symbol is taken as an address alone. `dladdr` fills `info` with a C string
        // where it succeeds.
        let (address, home) = unsafe {
            let address = *self.handle.get::<*const c_void>(name).ok()?;
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0)
                .then(|| (address, CStr::from_ptr(info.dli_fname)))?
        };
        (Path::new(home.to_str().ok()?) == self.path).then_some(address)
    }

    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        let address = self
            .own(&format!("opcheck_{name}"))
            .or_else(|| self.own(name))?;
        // SAFETY: the header gives the functions of these names this type.
        Some(Kernel(unsafe {
            std::mem::transmute::<*const c_void, unsafe extern "C" fn(*mut Call) -> i32>(address)
        }))
    }

    pub fn layouts(&self) -> Vec<String> {
        type Layouts = unsafe extern "C" fn() -> *const c_char;
        // SAFETY: the header gives it this type, and has it return null or a C string.
        let text = self.own("opcheck_layouts").and_then(|address| unsafe {
            text(std::mem::transmute::<*const c_void, Layouts>(address)())
        });
        text.unwrap_or_default()
            .split([' ', ','])
            .filter(|own| !own.is_empty())
            .map(Into::into)
            .collect()
    }

    /// The packed format that the library demands of a tensor.
    pub fn format(&self, op: &CStr, tensor: &str) -> Option<String> {
        type Format = unsafe extern "C" fn(*const c_char, *const c_char) -> *const c_char;
        let (address, tensor) = (self.own("opcheck_format")?, CString::new(tensor).ok()?);
        // SAFETY: the header gives it this type, and has it return null or a C string.
        unsafe {
            text(std::mem::transmute::<*const c_void, Format>(address)(
                op.as_ptr(),
                tensor.as_ptr(),
            ))
        }
    }
}

/// # Safety
///
/// `pointer` is null, or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller promised it.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}
