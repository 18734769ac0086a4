//! What a Rust worker's function takes and gives.

use std::collections::HashMap;

use super::Error;
use crate::protocol::Value;

/// A row-major tensor.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    dtype: String,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    /// `dtype` is as in a spec, such as `float16`, and `bytes` are in the machine's order.
    pub fn new(dtype: &str, shape: &[usize], bytes: Vec<u8>) -> Self {
        Self {
            dtype: dtype.into(),
            shape: shape.into(),
            bytes,
        }
    }

    pub fn from_f32(shape: &[usize], values: &[f32]) -> Self {
        Self::new("float32", shape, bytemuck::cast_slice(values).into())
    }

    pub fn dtype(&self) -> &str {
        &self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Any other dtype than float32 is unsupported.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        match self.dtype() {
            "float32" => Ok(self
                .bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_ne_bytes)
                .collect()),
            other => Err(Error::unsupported(format!("this kernel takes no {other}"))),
        }
    }
}

/// One op and its arguments, which have PyTorch's names. Those at their default are there too.
///
/// An argument of another kind than the one asked for makes the case unsupported.
#[derive(Debug, Clone, Default)]
pub struct Call {
    /// In a step of `then`: the parameter that takes the output of the step before.
    pub(super) chained: Option<String>,
    pub(super) op: String,
    pub(super) tensors: HashMap<String, Tensor>,
    pub(super) attrs: HashMap<String, Value>,
    pub(super) wrt: Vec<String>,
    pub(super) upstream: Vec<Option<Tensor>>,
}

impl Call {
    pub fn op(&self) -> &str {
        &self.op
    }

    /// Whether the argument is there, and is not `None`.
    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
            || self.attrs.get(name).is_some_and(|own| *own != Value::None)
    }

    /// Within a list, a tensor's name is `NAME.INDEX`.
    pub fn tensor(&self, name: &str) -> Result<&Tensor, Error> {
        self.tensors
            .get(name)
            .ok_or_else(|| self.not(name, "a tensor"))
    }

    /// A list of integers, or a single one.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>, Error> {
        let int = |value: &Value| {
            if let Value::Int(n) = value {
                Some(*n)
            } else {
                None
            }
        };
        let ints = self.attrs.get(name).and_then(|value| match value {
            Value::Sequence(items) => items.iter().map(int).collect(),
            single => Some(vec![int(single)?]),
        });
        ints.ok_or_else(|| self.not(name, "integers"))
    }

    /// One integer, or a list that repeats one.
    pub fn int(&self, name: &str) -> Result<i64, Error> {
        let ints = self.ints(name)?;
        let only = ints
            .first()
            .filter(|first| ints.iter().all(|n| n == *first));
        only.copied().ok_or_else(|| self.not(name, "one integer"))
    }

    pub fn float(&self, name: &str) -> Result<f64, Error> {
        match self.attrs.get(name) {
            Some(Value::Float(text)) => Ok(text.parse()?),
            Some(Value::Int(n)) => Ok(*n as f64),
            _ => Err(self.not(name, "a number")),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.attrs.get(name) {
            Some(Value::Bool(flag)) => Ok(*flag),
            _ => Err(self.not(name, "a boolean")),
        }
    }

    /// A string, or the name of a dtype.
    pub fn text(&self, name: &str) -> Result<&str, Error> {
        match self.attrs.get(name) {
            Some(Value::Str(text) | Value::Dtype(text)) => Ok(text),
            _ => Err(self.not(name, "a string")),
        }
    }

    /// The tensors whose gradients are wanted. It is empty in a forward call.
    pub fn wrt(&self) -> &[String] {
        &self.wrt
    }

    /// The gradient to send back through an output, if it has one.
    pub fn upstream(&self, output: usize) -> Option<&Tensor> {
        self.upstream.get(output)?.as_ref()
    }

    fn not(&self, name: &str, wanted: &str) -> Error {
        Error::unsupported(format!("this {} needs `{name}` to be {wanted}", self.op))
    }
}

/// An op's outputs, and its gradients.
#[derive(Debug, Clone)]
pub struct Results {
    pub(super) outputs: Vec<Tensor>,
    pub(super) grads: HashMap<String, Tensor>,
}

impl Results {
    pub fn new(outputs: impl IntoIterator<Item = Tensor>) -> Self {
        Self {
            outputs: outputs.into_iter().collect(),
            grads: HashMap::new(),
        }
    }

    /// Adds the gradient of one of [`Call::wrt`].
    pub fn with_grad(mut self, name: &str, grad: Tensor) -> Self {
        self.grads.insert(name.into(), grad);
        self
    }
}
