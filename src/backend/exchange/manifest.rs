//! What an export says of itself, and of each case.

use std::fs;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::base::digest::checksum;
use crate::protocol::{CallError, CallErrorKind, CallRequest, CaseNote, Step, Value, WireTensor};
use crate::tensor::packed::Packing;
use crate::tensor::{DType, TensorName};

pub const EXPORT: &str = "export.json";
pub const MANIFEST: &str = "manifest.json";
pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Npy,
    Raw,
}

impl Encoding {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Raw => "bin",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Export {
    pub version: u32,
    pub encoding: Encoding,
}

impl Export {
    pub fn read(root: &Path) -> Result<Self, CallError> {
        read_json(&root.join(EXPORT)).map_err(|mut error| {
            error.message += "; name the folder that `opcheck export` wrote";
            error
        })
    }
}

pub fn unavailable(message: String) -> CallError {
    CallError::new(CallErrorKind::Unavailable, message)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, CallError> {
    let unreadable = |why: String| unavailable(format!("cannot read {}: {why}", path.display()));
    let bytes = fs::read(path).map_err(|error| unreadable(error.to_string()))?;
    let json: Json =
        serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
    if json["version"].as_u64() > Some(VERSION.into()) {
        return Err(unreadable("it is from a later opcheck".into()));
    }
    serde_json::from_value(json).map_err(|error| unreadable(error.to_string()))
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub case: String,
    /// The op, and then the steps of `then`.
    pub steps: Vec<Call>,
    pub inputs: Vec<Entry>,
    pub upstream: Vec<Entry>,
    /// What has to be brought back.
    pub results: Vec<Entry>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Call {
    op: String,
    attrs: IndexMap<String, Json>,
}

/// One tensor, and how its file holds it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub file: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In elements. Without them or a format, the tensor is row-major.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strides: Option<Vec<usize>>,
    /// How many elements into the file it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The shape in a packed format, whose last axis is C0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_shape: Option<Vec<usize>>,
    /// Of an input's elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// Where an input lies in the inputs file.
    #[serde(skip)]
    pub place: Option<WireTensor>,
}

impl Entry {
    pub fn packing(&self) -> Option<Packing> {
        let c0 = self.stored_shape.as_ref()?.last().copied();
        Packing::new(self.format.as_deref()?, &self.shape, self.dtype, c0)
    }

    fn set_packing(&mut self, format: Option<&str>, c0: Option<usize>) {
        let packing = format.and_then(|format| Packing::new(format, &self.shape, self.dtype, c0));
        self.format = packing.as_ref().map(|packing| packing.format.into());
        self.stored_shape = packing.map(|packing| packing.stored);
    }

    fn pack_like(&mut self, other: Option<&Self>) {
        let packing = other.and_then(Self::packing);
        let c0 = packing.as_ref().map(|packing| packing.c0);
        self.set_packing(packing.map(|packing| packing.format), c0);
    }

    /// Whether the two describe the same file, wherever their tensors lie in memory.
    pub fn is_like(&self, other: &Self) -> bool {
        let place = other.place.clone();
        Self {
            place,
            ..self.clone()
        } == *other
    }
}

/// Makes the entries of one call.
struct Namer<'a> {
    encoding: Encoding,
    inputs_file: &'a [u8],
}

impl Namer<'_> {
    fn plain(
        &self,
        name: &str,
        stem: &str,
        dtype: &str,
        shape: &[usize],
    ) -> Result<Entry, CallError> {
        Ok(Entry {
            name: name.into(),
            file: format!("{stem}.{}", self.encoding.extension()),
            dtype: DType::try_from(dtype.to_owned()).map_err(CallError::breach)?,
            shape: shape.into(),
            strides: None,
            offset: None,
            format: None,
            stored_shape: None,
            checksum: None,
            place: None,
        })
    }

    fn input(&self, name: &str, stem: &str, wire: &WireTensor) -> Result<Entry, CallError> {
        let mut entry = Entry {
            strides: wire.strides.clone(),
            offset: (wire.start > 0).then_some(wire.start),
            checksum: Some(checksum(&self.inputs_file[wire.offset..][..wire.bytes])),
            place: Some(wire.clone()),
            ..self.plain(name, stem, &wire.dtype, &wire.shape)?
        };
        entry.set_packing(wire.format.as_deref(), wire.c0);
        Ok(entry)
    }

    /// A result that belongs to an input has that one's packed format, but never its strides.
    fn like_input(&self, name: &TensorName, inputs: &[Entry]) -> Result<Entry, CallError> {
        let input = inputs.iter().find(|input| input.name == name.subject());
        let input = input.ok_or_else(|| CallError::breach("a result has no input"))?;
        let stem = format!("got.{name}");
        let mut entry = self.plain(name.as_str(), &stem, input.dtype.name(), &input.shape)?;
        entry.pack_like(Some(input));
        Ok(entry)
    }
}

impl Manifest {
    pub fn of(
        call: &CallRequest,
        case: &CaseNote,
        encoding: Encoding,
        inputs_file: &[u8],
    ) -> Result<Self, CallError> {
        let namer = Namer {
            encoding,
            inputs_file,
        };
        let mut inputs = Vec::new();
        for (name, wire) in tensors(&call.op) {
            inputs.push(namer.input(&name, &format!("input.{name}"), wire)?);
        }
        let mut upstream = Vec::new();
        let mut results = Vec::new();
        for (position, output) in call.shapes.iter().enumerate() {
            let Some(output) = output else { continue };
            let stem = format!("got.{}", output.name);
            let mut result = namer.plain(&output.name, &stem, &output.dtype, &output.shape)?;
            result.pack_like(inputs.first());
            if let Some(Value::Tensor(wire)) = call.upstream.get(position) {
                let name = match position {
                    0 => "upstream".into(),
                    _ => format!("upstream{position}"),
                };
                let mut entry = namer.input(&name, &name, wire)?;
                if wire.format.is_none() && wire.strides.is_none() && wire.start == 0 {
                    entry.pack_like(Some(&result));
                }
                upstream.push(entry);
            }
            results.push(result);
        }
        let updates = case.updated.iter().map(|name| TensorName::after(name));
        let gradients = call.wrt.iter().map(|name| TensorName::gradient(name));
        for name in updates.chain(gradients) {
            results.push(namer.like_input(&name, &inputs)?);
        }
        Ok(Self {
            version: VERSION,
            case: case.id.clone(),
            steps: [&call.op]
                .into_iter()
                .chain(&call.then)
                .map(Call::of)
                .collect(),
            inputs,
            upstream,
            results,
        })
    }
}

/// The tensors of a step, as `name` or, within a list, `name.INDEX`.
fn tensors(step: &Step) -> Vec<(String, &WireTensor)> {
    let mut found = Vec::new();
    for argument in step.args.iter().chain(&step.defaults) {
        match &argument.value {
            Value::Tensor(wire) => found.push((argument.name.clone(), wire)),
            Value::Sequence(items) => {
                for (index, item) in items.iter().enumerate() {
                    if let Value::Tensor(wire) = item {
                        found.push((format!("{}.{index}", argument.name), wire));
                    }
                }
            }
            _ => {}
        }
    }
    found
}

impl Call {
    fn of(step: &Step) -> Self {
        let arguments = step.args.iter().chain(&step.defaults);
        let attrs = arguments.filter_map(|arg| Some((arg.name.clone(), attribute(&arg.value)?)));
        Self {
            op: step.name.clone(),
            attrs: attrs.collect(),
        }
    }
}

/// Gives `None` for tensors. A number that is not finite stays text.
fn attribute(value: &Value) -> Option<Json> {
    Some(match value {
        Value::Tensor(_) => return None,
        Value::None => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(text) => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => number.into(),
            _ => text.to_lowercase().into(),
        },
        Value::Str(text) | Value::Dtype(text) => text.as_str().into(),
        Value::Sequence(items) => Json::Array(items.iter().map(attribute).collect::<Option<_>>()?),
    })
}
