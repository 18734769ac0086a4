//! A backend whose kernel is a closure, for unit tests.
//!
//! Only the channel is fake. Inputs are placed, results poisoned and checked, and workers
//! restarted by the code that does so in a real run. The worker takes row-major tensors alone, and
//! leaves the steps of `then` to its kernel.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexMap;

use super::Backend;
use super::channel::{Channel, Connector, Deadline, Files};
use crate::case::{Address, Framework};
use crate::protocol::{
    self, CallError, CallErrorKind, CallRequest, Done, ErrorReply, Memory, Ready, Reply, Request,
    Value, WireTensor,
};
use crate::tensor::{DType, Tensor, View};

/// What a kernel is called with. Its changes to the tensors are written back to the inputs file.
pub struct FakeCall {
    pub op: String,
    /// The op's tensors, as `name` or, within a list, `name.INDEX`.
    pub inputs: IndexMap<String, Tensor>,
    pub wrt: Vec<String>,
    /// The gradient of the first output that has one.
    pub upstream: Option<Tensor>,
}

#[derive(Default)]
pub struct FakeResults {
    pub outputs: Vec<Tensor>,
    /// The gradients, by the name of their input.
    pub grads: IndexMap<String, Tensor>,
}

type Kernel = dyn FnMut(&mut FakeCall) -> Result<FakeResults, CallError> + Send;

/// A backend that calls `kernel`. An error of any kind but `Error` and `Unsupported` ends its
/// worker, which is started again for the next call.
pub fn backend(
    label: &str,
    gradients: bool,
    kernel: impl FnMut(&mut FakeCall) -> Result<FakeResults, CallError> + Send + 'static,
) -> Backend {
    let address = Address {
        label: label.into(),
        ..Address::of(Framework::Exec)
    };
    let connector = FakeConnector {
        ready: Ready {
            protocol: protocol::VERSION,
            framework: label.into(),
            version: "1.0".into(),
            device: "cpu".into(),
            gradients,
            ..Ready::default()
        },
        kernel: Arc::new(Mutex::new(kernel)),
    };
    Backend::with_connector(address, Box::new(connector), Duration::from_secs(60))
}

struct FakeConnector {
    ready: Ready,
    /// The kernel outlives each worker, so that a test can count its calls.
    kernel: Arc<Mutex<Kernel>>,
}

impl Connector for FakeConnector {
    fn connect(
        &self,
        _address: &Address,
        _files: &Files,
        _from_the_future: bool,
        _deadline: Deadline,
    ) -> Result<Box<dyn Channel>, CallError> {
        Ok(Box::new(FakeChannel {
            ready: self.ready.clone(),
            kernel: Arc::clone(&self.kernel),
            call: None,
            stage: Stage::Starting,
        }))
    }
}

#[derive(PartialEq)]
enum Stage {
    Starting,
    Serving,
    Ended,
}

struct FakeChannel {
    ready: Ready,
    kernel: Arc<Mutex<Kernel>>,
    /// The call that has been sent and not yet answered.
    call: Option<CallRequest>,
    stage: Stage,
}

impl Channel for FakeChannel {
    fn memory(&self) -> Option<Memory> {
        None
    }

    fn send(&mut self, request: &Request, _: &mut Files, _: Deadline) -> Result<(), CallError> {
        assert!(self.stage != Stage::Ended, "an ended worker got a request");
        if let Request::Call(call) = request {
            self.call = Some(call.clone());
        }
        Ok(())
    }

    fn receive(&mut self, files: &mut Files, _: Deadline) -> Result<Reply, CallError> {
        if self.stage == Stage::Starting {
            self.stage = Stage::Serving;
            return Ok(Reply::Ready(self.ready.clone()));
        }
        let request = self.call.take().expect("a fake worker takes only calls");
        if request.spell {
            return Ok(Reply::Done(Done::default()));
        }
        let error = match self.run(&request, files) {
            Ok(done) => return Ok(Reply::Done(done)),
            Err(error) => error,
        };
        let reply = ErrorReply {
            raised: None,
            message: error.message.clone(),
            detail: error.detail.clone(),
            fatal: false,
            accident: false,
        };
        match error.kind {
            CallErrorKind::Unsupported => Ok(Reply::Unsupported(reply)),
            CallErrorKind::Error => Ok(Reply::Error(reply)),
            _ => {
                self.stage = Stage::Ended;
                Err(error)
            }
        }
    }

    fn hang_up(&mut self, _limit: Duration) -> bool {
        self.stage = Stage::Ended;
        true
    }
}

impl FakeChannel {
    fn run(&self, request: &CallRequest, files: &mut Files) -> Result<Done, CallError> {
        let mut wires = IndexMap::new();
        for argument in request.op.args.iter().chain(&request.op.defaults) {
            collect_tensors(argument.name.clone(), &argument.value, &mut wires);
        }
        let upstream_wire = request.upstream.iter().find_map(|value| match value {
            Value::Tensor(wire) => Some(wire),
            _ => None,
        });
        let mut call = FakeCall {
            op: request.op.name.clone(),
            inputs: IndexMap::new(),
            wrt: request.wrt.clone(),
            upstream: upstream_wire.map(|wire| read(wire, files)),
        };
        for (name, wire) in &wires {
            call.inputs.insert(name.clone(), read(wire, files));
        }

        let results = self.kernel.lock().expect("the kernel panicked")(&mut call)?;

        let mut done = Done::default();
        for (name, wire) in &wires {
            if let Some(tensor) = call.inputs.get(name)
                && !write_back(tensor, wire, files)
            {
                done.changed.push(name.clone());
            }
        }
        if let Some((tensor, wire)) = call.upstream.as_ref().zip(upstream_wire) {
            write_back(tensor, wire, files);
        }
        let mut end = 0;
        for output in &results.outputs {
            done.outputs.push(files.append_result(output, &mut end)?);
        }
        for name in &request.wrt {
            done.grads.push(match results.grads.get(name) {
                Some(grad) => files.append_result(grad, &mut end)?,
                None => Value::None,
            });
        }
        Ok(done)
    }
}

fn collect_tensors<'a>(
    name: String,
    value: &'a Value,
    found: &mut IndexMap<String, &'a WireTensor>,
) {
    match value {
        Value::Tensor(wire) => {
            found.insert(name, wire);
        }
        Value::Sequence(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_tensors(format!("{name}.{index}"), item, found);
            }
        }
        _ => {}
    }
}

fn read(wire: &WireTensor, files: &Files) -> Tensor {
    let view = View {
        dtype: DType::parse(&wire.dtype).expect("a request has only dtypes that we know"),
        shape: &wire.shape,
        bytes: &files.inputs.bytes()[wire.offset..][..wire.bytes],
    };
    view.to_tensor()
}

/// Stores an input where it came from. Returns false, and stores nothing, if the kernel has changed
/// its shape or dtype.
fn write_back(tensor: &Tensor, wire: &WireTensor, files: &mut Files) -> bool {
    let fits = tensor.shape == wire.shape && tensor.dtype.name() == wire.dtype;
    if fits {
        files.inputs.bytes_mut()[wire.offset..][..wire.bytes].copy_from_slice(tensor.bytes());
    }
    fits
}
