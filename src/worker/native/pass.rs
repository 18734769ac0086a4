//! One forward and backward pass of a native kernel, on fresh buffers.

use std::ffi::CString;
use std::ptr;
use std::time::Instant;

use super::abi::{self, Kernel, Library};
use super::buffer::{Buffer, Form};
use super::guard::{self, Pattern};
use crate::protocol::{self, Argument, CallRequest, Value};
use crate::tensor::DType;
use crate::tensor::packed::Packing;
use crate::worker::Error;
use crate::worker::serve::Files;

pub struct Pass<'a> {
    /// The inputs and the upstream gradients, with their places in the inputs file.
    pub given: Vec<(&'a protocol::WireTensor, Buffer)>,
    pub outputs: Vec<Option<Buffer>>,
    /// In the order of `wrt`.
    pub grads: Vec<Buffer>,
    pub milliseconds: [f64; 2],
}

/// What an [`abi::Arg`] points to.
#[derive(Default)]
struct Held {
    name: CString,
    count: usize,
    tensors: Vec<*mut abi::Tensor>,
    grads: Vec<*mut abi::Tensor>,
    ints: Vec<i64>,
    floats: Vec<f64>,
    text: Option<CString>,
}

impl Held {
    fn arg(&self, backward: bool) -> abi::Arg {
        fn all<T>(items: &[T], count: usize) -> *const T {
            if items.len() == count {
                items.as_ptr()
            } else {
                ptr::null()
            }
        }
        abi::Arg {
            name: self.name.as_ptr(),
            count: self.count as i64,
            tensors: all(&self.tensors, self.count.max(1)),
            grads: if backward {
                all(&self.grads, self.count.max(1))
            } else {
                ptr::null()
            },
            ints: all(&self.ints, self.count),
            floats: all(&self.floats, self.count),
            text: self.text.as_ref().map_or(ptr::null(), |text| text.as_ptr()),
        }
    }
}

pub struct Plan<'a> {
    pub library: &'a Library,
    pub call: &'a CallRequest,
    pub op: CString,
    pub forward: Kernel,
    pub backward: Option<Kernel>,
}

impl<'a> Plan<'a> {
    pub fn run(&self, files: &Files, pattern: Pattern) -> Result<Pass<'a>, Error> {
        let mut pass = Pass {
            given: Vec::new(),
            outputs: Vec::new(),
            grads: Vec::new(),
            milliseconds: [0.0; 2],
        };
        let arguments = self.call.op.args.iter().chain(&self.call.op.defaults);
        let arguments = arguments.filter(|argument| argument.value != Value::None);
        let held = arguments.map(|argument| self.hold(argument, files, pattern, &mut pass));
        let held = held.collect::<Result<Vec<_>, _>>()?;
        let wanted = |grad: &Buffer| {
            self.call
                .wrt
                .iter()
                .position(|name| grad.form.name[5..] == *name)
        };
        pass.grads.sort_by_key(wanted);

        let like = pass
            .given
            .first()
            .and_then(|(_, first)| first.form.packing.clone());
        let (mut outputs, mut upstream) = (Vec::new(), Vec::new());
        for (position, shaped) in self.call.shapes.iter().enumerate() {
            let output = shaped
                .as_ref()
                .map(|own| self.output(own, like.as_ref(), pattern));
            let mut output = output.transpose()?;
            outputs.push(output.as_mut().map_or(ptr::null_mut(), Buffer::pointer));
            upstream.push(ptr::null_mut());
            if let (Some(output), Some(Value::Tensor(place)), Some(_)) =
                (&output, self.call.upstream.get(position), self.backward)
            {
                let name = if position == 0 {
                    "after.upstream".into()
                } else {
                    format!("after.upstream{position}")
                };
                let packing = output.form.packing.as_ref();
                let form = given(
                    name,
                    place,
                    packing.map(|own| own.format.into()),
                    packing.map(|own| own.c0),
                )?;
                let mut buffer = Buffer::filled(form, &files.read(place)?)?;
                upstream[position] = buffer.pointer();
                pass.given.push((place, buffer));
            }
            pass.outputs.push(output);
        }

        let none = vec![ptr::null_mut(); outputs.len()];
        for (index, kernel) in [self.forward].into_iter().chain(self.backward).enumerate() {
            let args: Vec<_> = held.iter().map(|own| own.arg(index == 1)).collect();
            let fence = |own: &Buffer| {
                let name = own.form.name.trim_start_matches("after.");
                (
                    own.memory.reach(),
                    format!("the kernel read or wrote far out of the bounds of `{name}`\n"),
                )
            };
            let (watched, upstream) = (
                pass.buffers().map(fence).collect(),
                [&none, &upstream][index],
            );
            let started = Instant::now();
            // SAFETY: `held` and `pass` own all that the pointers lead to, on the heap, and there
            // is an entry of `upstream` for each output.
            guard::watch(watched, || unsafe {
                kernel.call(&self.op, &args, &outputs, upstream)
            })?;
            pass.milliseconds[index] = 1e3 * started.elapsed().as_secs_f64();
        }
        Ok(pass)
    }

    fn hold(
        &self,
        Argument { name, value, .. }: &'a Argument,
        files: &Files,
        pattern: Pattern,
        pass: &mut Pass<'a>,
    ) -> Result<Held, Error> {
        let (items, is_list) = match value {
            Value::Sequence(items) => (&items[..], true),
            single => (std::slice::from_ref(single), false),
        };
        let mut held = Held {
            name: CString::new(name.as_str())?,
            count: items.len(),
            ..Held::default()
        };
        for (index, item) in items.iter().enumerate() {
            match item {
                Value::Bool(flag) => held.ints.push((*flag).into()),
                Value::Int(n) => {
                    held.ints.push(*n);
                    held.floats.push(*n as f64);
                }
                Value::Float(text) => held.floats.push(text.parse()?),
                Value::Str(text) | Value::Dtype(text) if !is_list => {
                    held.text = Some(CString::new(text.as_str())?)
                }
                Value::Tensor(place) => {
                    let name = if is_list {
                        format!("{name}.{index}")
                    } else {
                        name.clone()
                    };
                    let form = given(
                        format!("after.{name}"),
                        place,
                        self.library.format(&self.op, &name),
                        None,
                    )?;
                    let wanted = self.backward.is_some() && self.call.wrt.contains(&name);
                    let grad = Form {
                        name: format!("grad.{name}"),
                        strides: None,
                        ..form.clone()
                    };
                    let mut grad = wanted
                        .then(|| Buffer::poisoned(grad, pattern))
                        .transpose()?;
                    let mut buffer = Buffer::filled(form, &files.read(place)?)?;
                    held.tensors.push(buffer.pointer());
                    held.grads
                        .push(grad.as_mut().map_or(ptr::null_mut(), Buffer::pointer));
                    pass.given.push((place, buffer));
                    pass.grads.extend(grad);
                }
                _ => {
                    return Err(Error::unsupported(format!(
                        "C has no type for the list `{name}`"
                    )));
                }
            }
        }
        Ok(held)
    }

    /// Unless the library demands a format, it has that of the first input where its rank allows.
    fn output(
        &self,
        own: &protocol::Shaped,
        like: Option<&Packing>,
        pattern: Pattern,
    ) -> Result<Buffer, Error> {
        let dtype = DType::try_from(own.dtype.clone()).map_err(Error::failed)?;
        let c0 = like.map(|like| like.c0);
        let packing = match self.library.format(&self.op, &own.name) {
            Some(format) => Some(packed(&format, &own.shape, dtype, c0)?),
            None => like.and_then(|like| Packing::new(like.format, &own.shape, dtype, c0)),
        };
        let form = Form {
            name: own.name.clone(),
            dtype,
            shape: own.shape.clone(),
            strides: None,
            packing,
        };
        Buffer::poisoned(form, pattern)
    }
}

fn packed(
    format: &str,
    shape: &[usize],
    dtype: DType,
    c0: Option<usize>,
) -> Result<Packing, Error> {
    Packing::new(format, shape, dtype, c0)
        .ok_or_else(|| Error::unsupported(format!("a tensor of {shape:?} has no format {format}")))
}

/// The form of a tensor that the runner laid out, in the format that the kernel needs, if any.
fn given(
    name: String,
    place: &protocol::WireTensor,
    needed: Option<String>,
    c0: Option<usize>,
) -> Result<Form, Error> {
    let dtype = DType::try_from(place.dtype.clone()).map_err(Error::failed)?;
    let is_other = |needed: &&String| {
        place.strides.is_some() || place.format.as_ref().is_some_and(|own| own != *needed)
    };
    if let Some(needed) = needed.as_ref().filter(is_other) {
        return Err(Error::unsupported(format!(
            "this kernel takes `{}` in {needed} alone",
            &name[6..]
        )));
    }
    let format = needed.as_ref().or(place.format.as_ref());
    let packing = format
        .map(|format| packed(format, &place.shape, dtype, c0.or(place.c0)))
        .transpose()?;
    Ok(Form {
        name,
        dtype,
        shape: place.shape.clone(),
        strides: place.strides.clone(),
        packing,
    })
}

impl Pass<'_> {
    /// Those that the kernel has to fill.
    pub fn results(&self) -> impl Iterator<Item = &Buffer> {
        self.outputs.iter().flatten().chain(&self.grads)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.results().chain(self.given.iter().map(|own| &own.1))
    }
}
