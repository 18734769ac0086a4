//! Backends: child processes behind one protocol.

/// Why a call gave no results.
#[derive(Debug, Clone)]
pub struct Fault {
    pub kind: FaultKind,
    /// One line.
    pub message: String,
    /// A traceback, or the end of the worker's stderr.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FaultKind {
    Unsupported,
    Error,
    Crash,
    Timeout,
    /// The worker would not start, or the machine refused us something. It ends the run.
    Setup,
}
