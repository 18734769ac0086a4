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

    /// The elements of a float32 tensor. Any other dtype makes the case unsupported.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        let dtype = self.dtype();
        if dtype != "float32" {
            return Err(Error::unsupported(format!("this kernel takes no {dtype}")));
        }
        let (elements, _) = self.bytes.as_chunks();
        Ok(elements.iter().copied().map(f32::from_ne_bytes).collect())
    }
}

/// One op and its arguments, under PyTorch's names. Arguments left at their default are there too.
///
/// Asking for an argument as a kind that it is not makes the case unsupported.
#[derive(Debug, Clone, Default)]
pub struct Call {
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
        let attr = self.attrs.get(name);
        self.tensors.contains_key(name) || attr.is_some_and(|value| *value != Value::None)
    }

    /// A tensor argument. Within a list, a tensor's name is `NAME.INDEX`.
    pub fn tensor(&self, name: &str) -> Result<&Tensor, Error> {
        let tensor = self.tensors.get(name);
        tensor.ok_or_else(|| self.mistyped(name, "a tensor"))
    }

    /// A list of integers, or a single one.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>, Error> {
        let int = |value: Option<&Value>| match value {
            Some(Value::Int(n)) => Ok(*n),
            _ => Err(self.mistyped(name, "integers")),
        };
        match self.attrs.get(name) {
            Some(Value::Sequence(items)) => items.iter().map(Some).map(int).collect(),
            single => Ok(vec![int(single)?]),
        }
    }

    /// One integer, or a list that repeats one.
    pub fn int(&self, name: &str) -> Result<i64, Error> {
        match self.ints(name)?.as_slice() {
            [first, rest @ ..] if rest.iter().all(|n| n == first) => Ok(*first),
            _ => Err(self.mistyped(name, "one integer")),
        }
    }

    /// A number, which may have been given as an integer.
    pub fn float(&self, name: &str) -> Result<f64, Error> {
        match self.attrs.get(name) {
            Some(Value::Float(text)) => Ok(text.parse()?),
            Some(Value::Int(n)) => Ok(*n as f64),
            _ => Err(self.mistyped(name, "a number")),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.attrs.get(name) {
            Some(Value::Bool(flag)) => Ok(*flag),
            _ => Err(self.mistyped(name, "a boolean")),
        }
    }

    /// A string, or the name of a dtype.
    pub fn text(&self, name: &str) -> Result<&str, Error> {
        match self.attrs.get(name) {
            Some(Value::Str(text) | Value::Dtype(text)) => Ok(text),
            _ => Err(self.mistyped(name, "a string")),
        }
    }

    /// The names of the tensors whose gradients are wanted. There are none in a forward call.
    pub fn wrt(&self) -> &[String] {
        &self.wrt
    }

    /// The gradient to send back through an output, if it has one.
    pub fn upstream(&self, output: usize) -> Option<&Tensor> {
        self.upstream.get(output)?.as_ref()
    }

    fn mistyped(&self, name: &str, wanted: &str) -> Error {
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
