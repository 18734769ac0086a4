//! One forward and backward pass of a native kernel, on fresh buffers.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::time::Instant;

use super::abi::{Kernel, OpcheckArg, OpcheckTensor};
use super::argument::ArgumentArrays;
use super::buffer::Buffer;
use super::float_environment;
use super::form::Form;
use super::guard::{self, Pattern};
use super::library::Library;
use crate::protocol::{Argument, CallRequest, PassTimes, Value, WireTensor, milliseconds_since};
use crate::worker::Error;
use crate::worker::files::Files;

/// A request, and the kernels that serve it.
pub struct Plan<'a> {
    pub library: &'a Library,
    pub request: &'a CallRequest,
    /// The op's name.
    pub op: CString,
    pub forward: Kernel,
    /// It is `None` if the library has none, or the request wants no gradients.
    pub backward: Option<Kernel>,
}

/// The buffers of a pass, as the kernels left them.
#[derive(Default)]
pub struct Pass<'a> {
    /// The op's tensors, and then the upstream gradients.
    pub inputs: Vec<Input<'a>>,
    /// An output that the spec ignores has no buffer.
    pub outputs: Vec<Option<Buffer>>,
    /// The gradients, in the order of `wrt`.
    pub grads: Vec<Buffer>,
    /// For each input that has a gradient, what it has in common with those of the same tensor.
    pub identities: HashMap<String, Option<usize>>,
    pub times: PassTimes,
}

pub struct Input<'a> {
    /// Where the tensor lies in the inputs file.
    pub place: &'a WireTensor,
    pub buffer: Buffer,
}

impl Pass<'_> {
    /// The buffers that the kernels have to fill.
    pub fn results(&self) -> impl Iterator<Item = &Buffer> {
        self.outputs.iter().flatten().chain(&self.grads)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        let inputs = self.inputs.iter().map(|input| &input.buffer);
        self.results().chain(inputs)
    }
}

impl<'a> Plan<'a> {
    /// Runs the kernels once. Their results hold `poison` beforehand.
    pub fn run(&self, files: &Files, poison: Pattern) -> Result<Pass<'a>, Error> {
        let mut frame = Frame {
            plan: self,
            files,
            poison,
            pass: Pass::default(),
            arguments: Vec::new(),
            outputs: Vec::new(),
            upstream: Vec::new(),
        };
        frame.add_arguments()?;
        frame.add_outputs()?;
        let _environment = float_environment::Saved::now();
        frame.pass.times.forward_ms = frame.forward()?;
        if let Some(kernel) = self.backward {
            frame.pass.times.backward_ms = frame.backward(kernel)?;
        }
        Ok(frame.pass)
    }
}

/// All that the kernels of one pass are given. Each pointer is null, or leads to a buffer of `pass`.
struct Frame<'a, 'b> {
    plan: &'b Plan<'a>,
    files: &'b Files,
    poison: Pattern,
    pass: Pass<'a>,
    arguments: Vec<ArgumentArrays>,
    outputs: Vec<*mut OpcheckTensor>,
    /// The gradient of each of `outputs`.
    upstream: Vec<*mut OpcheckTensor>,
}

impl<'a> Frame<'a, '_> {
    fn add_arguments(&mut self) -> Result<(), Error> {
        let request = self.plan.request;
        for argument in request.op.args.iter().chain(&request.op.defaults) {
            if argument.value != Value::None {
                self.add_argument(argument)?;
            }
        }
        self.pass.grads.sort_by_key(|grad| {
            let mut wrt = request.wrt.iter();
            wrt.position(|input| grad.form.name.is_gradient_of(input))
        });
        Ok(())
    }

    fn add_argument(&mut self, argument: &'a Argument) -> Result<(), Error> {
        let name = &argument.name;
        let is_list = matches!(argument.value, Value::Sequence(_));
        let items = match &argument.value {
            Value::Sequence(items) => items,
            single => std::slice::from_ref(single),
        };
        let mut arrays = ArgumentArrays {
            name: CString::new(name.as_str())?,
            count: items.len(),
            ..ArgumentArrays::default()
        };
        for (index, item) in items.iter().enumerate() {
            match item {
                Value::Bool(flag) => arrays.ints.push(i64::from(*flag)),
                Value::Int(n) => {
                    arrays.ints.push(*n);
                    arrays.floats.push(*n as f64);
                }
                Value::Float(text) => arrays.floats.push(text.parse()?),
                Value::Str(text) | Value::Dtype(text) if !is_list => {
                    arrays.text = Some(CString::new(text.as_str())?);
                }
                Value::Tensor(place) if is_list => {
                    self.add_tensor(&format!("{name}.{index}"), place, &mut arrays)?;
                }
                Value::Tensor(place) => self.add_tensor(name, place, &mut arrays)?,
                _ => {
                    let message = format!("C has no type for the list `{name}`");
                    return Err(Error::unsupported(message));
                }
            }
        }
        self.arguments.push(arrays);
        Ok(())
    }

    /// Adds one of the op's tensors, and a buffer for its gradient if that is wanted.
    fn add_tensor(
        &mut self,
        name: &str,
        place: &'a WireTensor,
        arrays: &mut ArgumentArrays,
    ) -> Result<(), Error> {
        let plan = self.plan;
        let demanded = plan.library.demanded_format(&plan.op, name);
        let form = Form::of_input(name, place, demanded.as_deref(), None)?;
        let is_differentiated = plan.request.wrt.iter().any(|input| input == name);
        if is_differentiated && plan.backward.is_some() {
            let mut grad = Buffer::poisoned(form.gradient(), self.poison)?;
            arrays.grads.push(grad.pointer());
            self.pass.grads.push(grad);
            self.pass.identities.insert(name.into(), place.identity);
        } else {
            arrays.grads.push(ptr::null_mut());
        }
        arrays.tensors.push(self.add_input(form, place)?);
        Ok(())
    }

    fn add_input(
        &mut self,
        form: Form,
        place: &'a WireTensor,
    ) -> Result<*mut OpcheckTensor, Error> {
        let is_same = |input: &&mut Input| input.place.identity == place.identity;
        if place.identity.is_some()
            && let Some(earlier) = self.pass.inputs.iter_mut().find(is_same)
        {
            return Ok(earlier.buffer.pointer());
        }
        let mut buffer = Buffer::filled(form, &self.files.read(place)?)?;
        let pointer = buffer.pointer();
        self.pass.inputs.push(Input { place, buffer });
        Ok(pointer)
    }

    /// Adds the outputs and their upstream gradients. The arguments must have been added.
    fn add_outputs(&mut self) -> Result<(), Error> {
        let plan = self.plan;
        let first_input = self.pass.inputs.first();
        let first_packing = first_input.and_then(|input| input.buffer.form.packing.clone());
        for (position, output) in plan.request.shapes.iter().enumerate() {
            let Some(output) = output else {
                self.outputs.push(ptr::null_mut());
                self.upstream.push(ptr::null_mut());
                self.pass.outputs.push(None);
                continue;
            };
            let demanded = plan.library.demanded_format(&plan.op, &output.name);
            let form = Form::of_output(output, demanded.as_deref(), first_packing.as_ref())?;
            let mut buffer = Buffer::poisoned(form, self.poison)?;
            let upstream = self.add_upstream(position, &buffer.form)?;
            self.outputs.push(buffer.pointer());
            self.upstream.push(upstream);
            self.pass.outputs.push(Some(buffer));
        }
        Ok(())
    }

    /// Adds the upstream gradient of an output, in that output's format. Returns null if it has none.
    fn add_upstream(
        &mut self,
        position: usize,
        output: &Form,
    ) -> Result<*mut OpcheckTensor, Error> {
        if self.plan.backward.is_none() {
            return Ok(ptr::null_mut());
        }
        let Some(Value::Tensor(place)) = self.plan.request.upstream.get(position) else {
            return Ok(ptr::null_mut());
        };
        let name = match position {
            0 => "upstream".into(),
            _ => format!("upstream{position}"),
        };
        let format = output.packing.as_ref().map(|packing| packing.format);
        let c0 = output.packing.as_ref().map(|packing| packing.c0);
        self.add_input(Form::of_input(&name, place, format, c0)?, place)
    }

    fn forward(&self) -> Result<f64, Error> {
        let args = self.arguments.iter().map(ArgumentArrays::for_forward);
        let no_upstream = vec![ptr::null_mut(); self.outputs.len()];
        self.call(self.plan.forward, args.collect(), &no_upstream)
    }

    fn backward(&self, kernel: Kernel) -> Result<f64, Error> {
        let args = self.arguments.iter().map(ArgumentArrays::for_backward);
        self.call(kernel, args.collect(), &self.upstream)
    }

    /// Calls a kernel, and returns the milliseconds that it took.
    fn call(
        &self,
        kernel: Kernel,
        args: Vec<OpcheckArg>,
        upstream: &[*mut OpcheckTensor],
    ) -> Result<f64, Error> {
        let watched = self.pass.buffers().map(Buffer::watched).collect();
        let start = Instant::now();
        guard::watch(watched, || {
            // SAFETY: `self` owns all that the pointers lead to, on the heap. Both callers pass an
            // entry of `upstream` for each output.
            unsafe { kernel.call(&self.plan.op, &args, &self.outputs, upstream) }
        })?;
        Ok(milliseconds_since(start))
    }
}
