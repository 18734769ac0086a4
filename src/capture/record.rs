//! One recorded call, and the case that stands for it.

use std::path::Path;
use std::{fs, io};

use indexmap::IndexMap;
use serde::Deserialize;

use crate::case::{Draft, GradDraft, InputDraft, StepDraft};
use crate::ops::{ArgumentError, Attr};
use crate::tensor::layout::Requested;
use crate::tensor::npy::{self, NpyError};
use crate::tensor::{DType, Recipe, UnknownDType};

/// Why no case can stand for a call.
#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error("it has no tensor")]
    NoTensor,
    #[error("the catalog's op of that name gives another shape")]
    OtherShape,
    #[error("{}", .0.problem)]
    Arguments(ArgumentError),
    #[error(transparent)]
    DType(#[from] UnknownDType),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Npy(#[from] NpyError),
}

/// A line that a recorder wrote.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Record {
    /// A call that the recorder could not express. `why` is empty if the catalog lacks the op.
    Missed {
        op: String,
        why: String,
    },
    Call(RecordedCall),
}

impl Record {
    /// A line that cannot be read stands for a call that was missed. A process that was killed may
    /// have left half of one.
    pub fn parse(line: &str) -> Self {
        serde_json::from_str(line).unwrap_or_else(|error| {
            let named = line.split_once(r#""op": ""#);
            let named = named.and_then(|(_, rest)| rest.split_once('"'));
            let why = if error.is_eof() {
                "the record of a call was cut short"
            } else {
                "a call has an argument that no spec can hold"
            };
            Self::Missed {
                op: named.map_or("an unknown op", |(op, _)| op).into(),
                why: why.into(),
            }
        })
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct RecordedCall {
    pub op: String,
    args: IndexMap<String, Argument>,
    /// The shape of the first result.
    shape: Vec<usize>,
    /// The modules or nodes that made it.
    #[serde(default)]
    pub modules: Vec<String>,
    /// It has the values of all its tensors, and is larger than any earlier call of its process.
    #[serde(default)]
    whole: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
enum Argument {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Argument>),
    NotFinite { float: String },
    DType { dtype: String },
    Tensor { tensor: RecordedTensor },
}

#[derive(Debug, Clone, Deserialize)]
struct RecordedTensor {
    dtype: String,
    shape: Vec<usize>,
    strides: Option<Vec<usize>>,
    /// Whether it required a gradient.
    grad: bool,
    /// Its least and its greatest value.
    #[serde(default)]
    range: Vec<Argument>,
    /// The file that holds its values, where a range cannot stand for them.
    data: Option<String>,
}

/// A range whose ends are both finite.
#[derive(Clone, Copy)]
struct Extent {
    least: f64,
    most: f64,
}

impl Argument {
    fn tensors(&self) -> Vec<&RecordedTensor> {
        match self {
            Self::Tensor { tensor } => vec![tensor],
            Self::List(items) => items.iter().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }

    fn tensors_mut(&mut self) -> Vec<&mut RecordedTensor> {
        match self {
            Self::Tensor { tensor } => vec![tensor],
            Self::List(items) => items.iter_mut().flat_map(Self::tensors_mut).collect(),
            _ => Vec::new(),
        }
    }

    fn attr(&self) -> Result<Attr, UnknownDType> {
        Ok(match self {
            Self::None | Self::Tensor { .. } => Attr::None,
            Self::Bool(flag) => Attr::Bool(*flag),
            Self::Int(n) => Attr::Int(*n),
            Self::Float(x) => Attr::Float(*x),
            Self::NotFinite { float } => Attr::Float(float.parse().unwrap_or(f64::NAN)),
            Self::Text(text) => Attr::Str(text.clone()),
            Self::DType { dtype } => Attr::DType(dtype.clone().try_into()?),
            Self::List(items) => {
                Attr::List(items.iter().map(Self::attr).collect::<Result<_, _>>()?)
            }
        })
    }
}

impl RecordedCall {
    /// Calls that differ only in their tensors' values have the same key.
    pub fn key(&self) -> String {
        let mut bare = self.clone();
        for tensor in bare.args.values_mut().flat_map(Argument::tensors_mut) {
            tensor.range.clear();
            tensor.data = None;
        }
        bare.args.sort_keys();
        bare.modules.clear();
        bare.whole = false;
        format!("{bare:?}")
    }

    /// Takes in the ranges of another call that has the same key.
    pub fn widen(&mut self, other: &Self) {
        for (name, argument) in &other.args {
            let tensors = self.args[name].tensors_mut();
            for (tensor, other_tensor) in tensors.into_iter().zip(argument.tensors()) {
                tensor.widen(other_tensor);
                if other.whole {
                    tensor.data.clone_from(&other_tensor.data);
                }
            }
        }
        for module in &other.modules {
            if !self.modules.contains(module) {
                self.modules.push(module.clone());
            }
        }
    }

    /// A valid case for this call. The files of tensors' values are in `folder`.
    pub fn draft(&self, folder: &Path) -> Result<Draft, DraftError> {
        let step = StepDraft {
            name: self.op.clone(),
            ..StepDraft::default()
        };
        let mut draft = Draft::new(step, DType::F32);
        let mut wrt = Vec::new();
        for (name, argument) in &self.args {
            let tensors = argument.tensors();
            if tensors.is_empty() {
                draft.op.attrs.insert(name.clone(), argument.attr()?);
            }
            for (index, tensor) in tensors.into_iter().enumerate() {
                let name = match argument {
                    Argument::List(_) => format!("{name}.{index}"),
                    _ => name.clone(),
                };
                if tensor.grad {
                    wrt.push(name.clone());
                }
                draft.inputs.insert(name, tensor.input(folder)?);
            }
        }

        let dtypes: Vec<_> = draft.inputs.values().map(|input| input.dtype).collect();
        let first_float = dtypes.iter().find(|dtype| dtype.is_float());
        draft.dtype = *first_float.or(dtypes.first()).ok_or(DraftError::NoTensor)?;

        // The spec names the inputs that get a gradient only if some that could do not.
        let differentiable = draft.outline().map_err(DraftError::Arguments)?.wrt;
        wrt.retain(|name| differentiable.contains(name));
        draft.grad = Some(GradDraft {
            wrt: (wrt.len() < differentiable.len()).then_some(wrt),
            ..GradDraft::default()
        });

        let case = draft.finish().map_err(DraftError::Arguments)?;
        let first_output = case.outputs.as_ref().and_then(|outputs| outputs.first());
        if first_output.is_none_or(|output| output.shape != self.shape) {
            return Err(DraftError::OtherShape);
        }
        Ok(draft)
    }
}

impl RecordedTensor {
    fn extent(&self) -> Option<Extent> {
        match self.range[..] {
            [Argument::Float(least), Argument::Float(most)] => Some(Extent { least, most }),
            _ => None,
        }
    }

    fn widen(&mut self, other: &Self) {
        if let Some(extent) = self.extent()
            && let Some(other_extent) = other.extent()
        {
            self.range = vec![
                Argument::Float(extent.least.min(other_extent.least)),
                Argument::Float(extent.most.max(other_extent.most)),
            ];
        }
        if self.range.is_empty() {
            self.range.clone_from(&other.range);
        }
        if self.data.is_none() {
            self.data = other.data.clone();
        }
    }

    fn input(&self, folder: &Path) -> Result<InputDraft, DraftError> {
        let dtype = DType::try_from(self.dtype.clone())?;
        let recipe = match &self.data {
            Some(file) => {
                let bytes = fs::read(folder.join(file))?;
                let tensor = npy::Array::parse(&bytes)?.load(&bytes);
                Some(Recipe::of_values(dtype, &tensor.values()))
            }
            None => self.extent().and_then(|extent| extent.recipe(dtype)),
        };
        Ok(InputDraft {
            shape: self.shape.clone(),
            dtype,
            recipe,
            layout: self.layout(),
        })
    }

    /// The layout by its name, if it has one. Strides that no spec can give are dropped.
    fn layout(&self) -> Requested {
        let Some(strides) = &self.strides else {
            return Requested::default();
        };
        for name in ["channels_last", "transposed"] {
            if let Some(named) = Requested::format(name)
                && let Ok(layout) = named.fit(&self.shape)
                && layout.strides(&self.shape).as_ref() == Some(strides)
            {
                return named;
            }
        }
        let exact = Requested::strides(strides.clone());
        if exact.fit(&self.shape).is_ok() {
            exact
        } else {
            Requested::default()
        }
    }
}

impl Extent {
    /// Random values that cover this range. A tensor of zeros gets the op's default instead.
    fn recipe(self, dtype: DType) -> Option<Recipe> {
        let Self { least, most } = self;
        if !dtype.is_float() {
            return Some(Recipe::Range(least, most + 1.0));
        }
        if least < most {
            return Some(Recipe::Range(-rounded_up(-least), rounded_up(most)));
        }
        if least == 0.0 {
            return None;
        }
        // A weight that is still all ones would let a kernel pass that never reads it.
        let half = rounded_up(0.5 * least);
        let three_halves = rounded_up(1.5 * least);
        Some(Recipe::Range(
            half.min(three_halves),
            half.max(three_halves),
        ))
    }
}

/// The least number of two significant digits that is not below `x`.
fn rounded_up(x: f64) -> f64 {
    let two_digits = |x: f64| format!("{x:.1e}").parse().unwrap_or(x);
    let mut rounded: f64 = two_digits(x);
    if rounded < x {
        let step = 10_f64.powf(x.abs().log10().floor() - 1.0);
        rounded = two_digits(rounded + step);
    }
    // This turns -0 into 0.
    0.0 + rounded
}
