//! The messages between the runner and a worker, as `docs/protocol.md` describes them.
//!
//! Unknown fields are ignored on both sides: that is how a version grows without breaking its
//! peers.

mod error;
pub mod link;
mod sequence;
mod timing;
mod trace;

use serde::{Deserialize, Serialize};

pub use error::{CallError, CallErrorKind};
pub use sequence::{Sequence, SequenceRequest};
pub use timing::{PassTimes, Timing, milliseconds_since};
pub use trace::{Trace, TraceErrors, TracePass, Traced};

pub const VERSION: u32 = 1;

/// Every tensor starts at a multiple of this many bytes in its file.
pub const ALIGNMENT: usize = 64;

/// Among a worker's `layouts`: kernels see arbitrary strides.
pub const STRIDED: &str = "strided";
/// Among a worker's `layouts`: a tensor may start within its storage, and share that with others.
pub const OFFSET: &str = "offset";
/// Among a worker's `layouts`: one tensor may stand for several arguments.
pub const ALIASED: &str = "aliased";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Request {
    Hello(Hello),
    Call(CallRequest),
    Infer(Inference),
    Data(Data),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Reply {
    Ready(Ready),
    Done(Done),
    /// The backend does not implement what was asked.
    Unsupported(ErrorReply),
    /// The kernel raised, or the worker could not start.
    Error(ErrorReply),
    Data(Data),
}

/// Announces a part of a file, where no memory is shared. That many raw bytes follow the line, and
/// then a newline. Any number of these come ahead of a request or its reply.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Data {
    pub file: Side,
    pub offset: usize,
    pub bytes: usize,
}

/// One of the two files.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Inputs,
    Outputs,
}

/// The first request, which says what the worker is to be.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub framework: String,
    pub device: Option<String>,
    /// The user's kernels, as an absolute path or an importable module. At most one is set.
    pub file: Option<String>,
    pub module: Option<String>,
    /// The function to call for every op. Without it, each op calls the function of its name.
    pub function: Option<String>,
    /// A context manager to hold around every forward and backward pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Callable>,
    /// The shared files. If there are none, their contents travel as [`Data`].
    pub memory: Option<Memory>,
    /// Whether the requests will be `infer`, and not `call`.
    #[serde(default)]
    pub models: bool,
    /// How long loading the user's code may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import_seconds: Option<f64>,
}

/// A name in one of the user's files or modules.
#[derive(Debug, Serialize, Deserialize)]
pub struct Callable {
    pub file: Option<String>,
    pub module: Option<String>,
    pub function: Option<String>,
}

/// Two inherited file descriptors. The runner grows `inputs`, and the worker grows `outputs`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Memory {
    pub inputs: i32,
    pub outputs: i32,
}

/// The reply to `hello`, which says what the worker can do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ready {
    pub protocol: u32,
    pub framework: String,
    pub version: String,
    pub device: String,
    pub gradients: bool,
    /// Any of [`STRIDED`], [`OFFSET`] and [`ALIASED`], and each packed format that can be cast to.
    #[serde(default)]
    pub layouts: Vec<String>,
    /// Settings that bear on precision, such as `TF32 off`, for the header of a run.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The dtypes that the device does not have, for expectations that depend on them.
    #[serde(default)]
    pub lacks: Vec<String>,
    /// Whether the worker allocates its kernels' results, and so needs each call's `shapes`.
    #[serde(default)]
    pub buffers: bool,
    /// Whether the worker takes `infer` requests.
    #[serde(default)]
    pub models: bool,
    /// Whether the worker heeds a call's `trace`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub traces: bool,
    /// The words of the sequences that the worker can carry out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sequences: Vec<String>,
}

impl Ready {
    pub fn has_layout(&self, layout: &str) -> bool {
        self.layouts.iter().any(|known| known == layout)
    }

    pub fn has_sequence(&self, sequence: Sequence) -> bool {
        self.sequences.iter().any(|known| known == sequence.word())
    }
}

/// One run of an ONNX model.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inference {
    /// The serialized model, as uint8. If there is none, the one that was sent last runs again.
    pub model: Option<WireTensor>,
    /// The model's file, if the model keeps tensors in other files beside it.
    pub path: Option<String>,
    pub inputs: Vec<Named>,
}

/// An input of an ONNX model.
#[derive(Debug, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    pub value: Value,
}

/// One forward pass of an op, and a backward pass if `wrt` names any argument.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CallRequest {
    pub op: Step,
    /// The framework's own ops, each applied to the first output of the step before.
    #[serde(default)]
    pub then: Vec<Step>,
    /// The arguments to differentiate, as `name` or, within a list, `name.INDEX`.
    #[serde(default)]
    pub wrt: Vec<String>,
    /// One gradient per output, or `none`. Outputs past the end of the list get none.
    #[serde(default)]
    pub upstream: Vec<Value>,
    /// Fill fresh allocations with garbage, where the worker can.
    #[serde(default)]
    pub poison: bool,
    pub timing: Option<Timing>,
    /// Compute nothing, and reply with the `source` of the call if the worker can spell it.
    #[serde(default)]
    pub spell: bool,
    /// The op's results in order, where the spec names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Wanted>,
    /// The arguments that hold results after the call. If there are any, the op need return
    /// nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_place: Vec<String>,
    /// Set if the function is a spec's `prepare`: the seed to call it with. The reply then names its
    /// results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepare: Option<u64>,
    /// For a worker with `buffers`: each result of the last step, where it is known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<Option<Shaped>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<SequenceRequest>,
    /// It is never sent to a process.
    #[serde(skip)]
    pub case: Option<CaseNote>,
}

/// What a backend that keeps files for each case has to know besides the call.
#[derive(Debug, Clone)]
pub struct CaseNote {
    pub id: String,
    /// The inputs that the op updates in place.
    pub updated: Vec<String>,
}

/// A result that the worker has to allocate.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shaped {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
}

/// A result that the spec names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub name: String,
    /// The result is not judged, so the worker may reply `none` for it.
    pub ignored: bool,
}

/// An op and its arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    /// What the caller passes, in order.
    pub args: Vec<Argument>,
    /// The op's other parameters, for a binding that needs every one.
    #[serde(default)]
    pub defaults: Vec<Argument>,
    /// In a step of `then`: the parameter that takes the first output of the step before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chained: Option<String>,
}

impl Step {
    /// The parameter that takes the output of the step before. Older runners do not name it, and
    /// every op that they can put in `then` calls it `input`.
    pub fn chained_parameter(&self) -> &str {
        self.chained.as_deref().unwrap_or("input")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub value: Value,
    #[serde(default)]
    pub positional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// Decimal text, because JSON numbers cannot be `inf`, `-inf` or `nan`.
    Float(String),
    Str(String),
    Dtype(String),
    Sequence(Vec<Value>),
    Tensor(WireTensor),
}

/// A tensor's type and layout, and the place of its elements in one of the two files.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WireTensor {
    pub dtype: String,
    pub shape: Vec<usize>,
    /// The strides, in elements. A tensor without them is row-major, as all in a reply must be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strides: Option<Vec<usize>>,
    /// A packed format to cast the tensor to, if the worker listed it under `layouts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The format's block size, if it is not the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub c0: Option<usize>,
    /// Where its storage lies in the shared file. `offset` is a multiple of 64.
    pub offset: usize,
    pub bytes: usize,
    /// How many elements into its storage it starts.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub start: usize,
    /// The bytes of poison on each side of its storage.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub margin: usize,
    /// The arguments that have the same number here are one tensor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<usize>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// The results of a `call` or an `infer`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    pub outputs: Vec<Value>,
    /// In reply to `prepare`: the input that each output replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// The gradients in the order of `wrt`, with `none` where the kernel gave no gradient.
    #[serde(default)]
    pub grads: Vec<Value>,
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
    /// Arguments whose shape or strides the kernel changed. The runner checks their bytes.
    #[serde(default)]
    pub changed: Vec<String>,
    /// This op has no backward pass, though the worker has one for other ops.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forward_only: bool,
    /// Why right results would not be a pass, such as that compiled code ran eagerly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    /// The user's code called nothing but the reference's own ops.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delegated: bool,
    /// What the worker itself saw the kernel do wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defects: Vec<Defect>,
    /// Every file of the user's own that the worker has imported so far.
    #[serde(default)]
    pub modules: Vec<Module>,
    /// The other files that the user's code has read so far. One that it did not find has an empty
    /// hash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Module>,
    /// The names of the environment variables that it has read so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// The installed Python packages that it has imported so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// A Python expression for the call, in which the tensor `name` is `t["name"]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The imports and definitions that `source` needs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prelude: String,
    /// In reply to a call that has a `trace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traced: Option<Traced>,
}

/// A fault that only the worker can see, such as a write out of bounds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Defect {
    /// The tensor that fails for it, named as in a report.
    pub tensor: String,
    pub message: String,
}

/// A source file of the user's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub sha256: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorReply {
    /// What went wrong, in one line.
    pub message: String,
    /// A traceback, if there is one.
    #[serde(default)]
    pub detail: String,
    /// The worker can serve no further call, as after a device fault, and must be restarted.
    #[serde(default)]
    pub fatal: bool,
    /// Whether the kernel itself raised this, in its forward pass. Without it, an `error` counts as
    /// the kernel's and an `unsupported` does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raised: Option<bool>,
    /// The error is of a kind that nobody raises to turn a call down, such as a device's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accident: bool,
}
