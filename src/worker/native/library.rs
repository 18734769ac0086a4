//! The user's shared library, and the functions that `include/opcheck.h` lets it export.

use std::error::Error as _;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::transmute;
use std::path::{Path, PathBuf};

use super::abi::Kernel;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("there is no file {}", path.display())]
    NoFile {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("cannot load it: {}", loader_message(.0))]
    Load(#[source] libloading::Error),
}

/// libloading keeps the words of the system's loader in its error's source.
fn loader_message(error: &libloading::Error) -> String {
    match error.source() {
        Some(cause) => cause.to_string(),
        None => error.to_string(),
    }
}

pub struct Library {
    /// It is never unloaded, so a [`Kernel`] needs no lifetime.
    handle: &'static libloading::Library,
    pub path: PathBuf,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let path = path.canonicalize().map_err(|source| OpenError::NoFile {
            path: path.into(),
            source,
        })?;
        // SAFETY: loading runs the user's code, as they asked, in a process that is there for it.
        let handle = unsafe { libloading::Library::new(&path) }.map_err(OpenError::Load)?;
        Ok(Self {
            handle: Box::leak(Box::new(handle)),
            path,
        })
    }

    /// The function `opcheck_NAME`, or else `NAME`.
    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        let prefixed = self.symbol(&format!("opcheck_{name}"));
        let address = prefixed.or_else(|| self.symbol(name))?;
        // SAFETY: the header gives the functions of these names a kernel's type, and the library is
        // never unloaded.
        Some(unsafe { Kernel::at(address) })
    }

    pub fn backward_kernel(&self, name: &str) -> Option<Kernel> {
        self.kernel(&format!("{name}_backward"))
    }

    /// The layouts that the library's kernels take, other than row-major.
    pub fn layouts(&self) -> Vec<String> {
        type Layouts = unsafe extern "C" fn() -> *const c_char;
        let Some(address) = self.symbol("opcheck_layouts") else {
            return Vec::new();
        };
        // SAFETY: the header gives the function this type, and has it return null or a C string.
        let list = unsafe {
            let layouts = transmute::<*const c_void, Layouts>(address);
            copy_text(layouts())
        };
        let list = list.unwrap_or_default();
        let names = list.split([' ', ',']).filter(|name| !name.is_empty());
        names.map(String::from).collect()
    }

    /// The packed format that the library demands of a tensor, whatever the spec says.
    pub fn demanded_format(&self, op: &CStr, tensor: &str) -> Option<String> {
        type Format = unsafe extern "C" fn(*const c_char, *const c_char) -> *const c_char;
        let address = self.symbol("opcheck_format")?;
        let tensor = CString::new(tensor).ok()?;
        // SAFETY: the header gives the function this type, and has it return null or a C string.
        unsafe {
            let format = transmute::<*const c_void, Format>(address);
            copy_text(format(op.as_ptr(), tensor.as_ptr()))
        }
    }

    /// The address of a symbol that the library itself defines. The loader also finds those of the
    /// libraries that it links to, such as libm's `exp`, and these are left out.
    fn symbol(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: the symbol is taken only as an address.
        let address = *unsafe { self.handle.get::<*const c_void>(name) }.ok()?;
        // SAFETY: a zeroed `Dl_info` is valid, and `dladdr` puts a C string in it if it succeeds.
        let defining_file = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(address, &mut info) == 0 {
                return None;
            }
            CStr::from_ptr(info.dli_fname)
        };
        let is_ours = Path::new(defining_file.to_str().ok()?) == self.path;
        is_ours.then_some(address)
    }
}

/// # Safety
///
/// `pointer` must be null, or a C string.
unsafe fn copy_text(pointer: *const c_char) -> Option<String> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: the caller promised it.
    let text = unsafe { CStr::from_ptr(pointer) };
    Some(text.to_string_lossy().into())
}
