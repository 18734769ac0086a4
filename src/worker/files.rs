//! The two files through which a worker gets its inputs and returns its results.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;

use crate::protocol::{ALIGNMENT, Memory, Value, WireTensor};

pub struct Files {
    inputs: File,
    outputs: File,
    /// How many bytes of `outputs` the current call has filled.
    filled: usize,
}

impl Files {
    pub fn inherit(memory: Option<Memory>) -> io::Result<Self> {
        let memory = memory.ok_or_else(no_memory)?;
        Ok(Self {
            inputs: duplicate(memory.inputs)?,
            outputs: duplicate(memory.outputs)?,
            filled: 0,
        })
    }

    /// Lets the next call's results take the place of the last one's.
    pub fn clear_outputs(&mut self) {
        self.filled = 0;
    }

    /// The storage of an input.
    pub fn read(&self, input: &WireTensor) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; input.bytes];
        self.inputs.read_exact_at(&mut bytes, input.offset as u64)?;
        Ok(bytes)
    }

    /// Shows the runner what a kernel has done to an input.
    pub fn write_back(&self, input: &WireTensor, bytes: &[u8]) -> io::Result<()> {
        self.inputs.write_all_at(bytes, input.offset as u64)
    }

    /// Adds a row-major result, and returns the value that stands for it in a reply.
    pub fn put(&mut self, dtype: &str, shape: &[usize], bytes: &[u8]) -> io::Result<Value> {
        let offset = if bytes.is_empty() {
            0
        } else {
            self.filled.next_multiple_of(ALIGNMENT)
        };
        self.outputs.write_all_at(bytes, offset as u64)?;
        self.filled = self.filled.max(offset + bytes.len());
        Ok(Value::Tensor(WireTensor {
            dtype: dtype.into(),
            shape: shape.into(),
            offset,
            bytes: bytes.len(),
            ..WireTensor::default()
        }))
    }
}

fn duplicate(fd: RawFd) -> io::Result<File> {
    if fd < 0 {
        return Err(no_memory());
    }
    // SAFETY: the number is not -1, and is borrowed only to duplicate it, which fails cleanly if it
    // is not open.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    Ok(borrowed.try_clone_to_owned()?.into())
}

fn no_memory() -> io::Error {
    io::Error::other("there is no memory to share")
}
