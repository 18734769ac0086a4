//! How a worker is reached: requests and replies, and the two files that hold their tensors.

use std::io;
use std::time::{Duration, Instant};

use super::shared::SharedFile;
use crate::case::Address;
use crate::protocol::{ALIGNMENT, CallError, Memory, Reply, Request, Value, WireTensor};
use crate::tensor::Tensor;

/// Opens a channel to a new worker whenever a backend needs one.
pub trait Connector: Send + Sync {
    /// Starts what [`Self::connect`] will wait for, if there is any such thing, and says so.
    fn begin_import(&self, _address: &Address) -> bool {
        false
    }

    /// Whether the import that [`Self::begin_import`] began is still going on.
    fn is_importing(&self, _address: &Address) -> bool {
        false
    }

    /// With `from_the_future`, the channel adds a field that no worker knows to every request.
    fn connect(
        &self,
        address: &Address,
        files: &Files,
        from_the_future: bool,
        deadline: Deadline,
    ) -> Result<Box<dyn Channel>, CallError>;
}

/// The way to one worker. It is not used again after an error, and dropping it ends the worker.
pub trait Channel: Send + Sync {
    /// The descriptors under which the worker has the two files, if it shares them with us.
    fn memory(&self) -> Option<Memory>;

    /// Delivers a request, with the inputs that it refers to.
    fn send(
        &mut self,
        request: &Request,
        files: &mut Files,
        deadline: Deadline,
    ) -> Result<(), CallError>;

    /// Waits for the reply. By then, `files` hold whatever the worker wrote.
    fn receive(&mut self, files: &mut Files, deadline: Deadline) -> Result<Reply, CallError>;

    /// Closes the channel. Returns whether the worker then exits by itself within `limit`.
    fn hang_up(&mut self, limit: Duration) -> bool;

    /// What the worker has printed of an op that fell back to the CPU, if it has.
    fn fallback(&self) -> Option<String> {
        None
    }

    /// Ends the worker, and gives what it printed last.
    fn last_words(&mut self) -> String {
        String::new()
    }
}

/// The files that the offsets in requests and replies refer to.
pub struct Files {
    pub inputs: SharedFile,
    pub results: SharedFile,
    /// How many bytes of `inputs` the current request uses.
    pub inputs_used: usize,
}

impl Files {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inputs: SharedFile::new()?,
            results: SharedFile::new()?,
            inputs_used: 0,
        })
    }

    /// Writes a result after the first `end` bytes of the results file, and moves `end` past it.
    pub fn append_result(&mut self, tensor: &Tensor, end: &mut usize) -> io::Result<Value> {
        let offset = end.next_multiple_of(ALIGNMENT);
        let bytes = tensor.bytes();
        *end = offset + bytes.len();
        self.results.grow(*end)?;
        self.results.bytes_mut()[offset..*end].copy_from_slice(bytes);
        Ok(Value::Tensor(WireTensor {
            dtype: tensor.dtype.name().into(),
            shape: tensor.shape.clone(),
            offset,
            bytes: bytes.len(),
            ..WireTensor::default()
        }))
    }

    /// The bytes of memory that the two files hold.
    pub fn size(&self) -> usize {
        self.inputs.bytes().len() + self.results.bytes().len()
    }
}

#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    pub timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self {
            started: Instant::now(),
            timeout,
        }
    }

    pub fn has_passed(self) -> bool {
        self.started.elapsed() >= self.timeout
    }
}
