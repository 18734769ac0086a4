//! One recorded call, and the case that stands for it.

use std::fs;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::case::{Draft, GradDraft, InputDraft, StepDraft};
use crate::ops::Attr;
use crate::tensor::layout::Requested;
use crate::tensor::{DType, Layout, Recipe, npy};

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Record {
    Missed { op: String, why: String },
    Call(Call),
}

#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    pub op: String,
    args: IndexMap<String, Argument>,
    /// That of the first result.
    shape: Vec<usize>,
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
    Tensor { tensor: Seen },
}

#[derive(Debug, Clone, Deserialize)]
struct Seen {
    dtype: String,
    shape: Vec<usize>,
    strides: Option<Vec<usize>>,
    grad: bool,
    /// The least and the greatest value.
    #[serde(default)]
    range: Vec<Argument>,
    /// The file of its values, where a range may not stand for them.
    data: Option<String>,
}

impl Argument {
    fn tensors(&mut self) -> Vec<&mut Seen> {
        match self {
            Self::Tensor { tensor } => vec![tensor],
            Self::List(items) => items.iter_mut().flat_map(Self::tensors).collect(),
            _ => Vec::new(),
        }
    }

    fn attr(&self) -> Result<Attr, String> {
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

impl Call {
    fn tensors(&mut self) -> impl Iterator<Item = &mut Seen> {
        self.args.values_mut().flat_map(Argument::tensors)
    }

    /// What calls have in common that differ only in their tensors' values.
    pub fn kind(&self) -> String {
        let mut bare = self.clone();
        bare.tensors()
            .for_each(|seen| (seen.range, seen.data) = (Vec::new(), None));
        bare.args.sort_keys();
        format!("{bare:?}")
    }

    /// Takes in the ranges of another call of the same kind.
    pub fn widen(&mut self, other: &Self) {
        for (name, other) in &mut other.args.clone() {
            for (own, other) in self.args[name].tensors().into_iter().zip(other.tensors()) {
                if let Some((a, b)) = own.extent().zip(other.extent()) {
                    own.range = vec![Argument::Float(a.0.min(b.0)), Argument::Float(a.1.max(b.1))];
                }
                own.data = own.data.take().or(other.data.take());
            }
        }
    }

    /// A valid case, or why there is none. Files are in `folder`.
    pub fn draft(&self, folder: &Path) -> Result<Draft, String> {
        let mut draft = Draft::new(
            StepDraft {
                name: self.op.clone(),
                ..StepDraft::default()
            },
            DType::F32,
        );
        let mut wanted = Vec::new();
        for (name, argument) in &mut self.args.clone() {
            let is_list = matches!(argument, Argument::List(_));
            if argument.tensors().is_empty() {
                draft.op.attrs.insert(name.clone(), argument.attr()?);
            }
            for (index, seen) in argument.tensors().into_iter().enumerate() {
                let name = if is_list {
                    format!("{name}.{index}")
                } else {
                    name.clone()
                };
                wanted.extend(seen.grad.then(|| name.clone()));
                draft.inputs.insert(name, seen.input(folder)?);
            }
        }
        let dtypes = || draft.inputs.values().map(|input| input.dtype);
        let dtype = dtypes().find(|dtype| dtype.is_float()).or(dtypes().next());
        draft.dtype = dtype.ok_or("it has no tensor")?;
        let possible = draft.outline().map_err(|invalid| invalid.problem)?.wrt;
        wanted.retain(|name| possible.contains(name));
        let wrt = (wanted.len() < possible.len()).then_some(wanted);
        draft.grad = Some(GradDraft {
            wrt,
            ..GradDraft::default()
        });
        let case = draft.finish().map_err(|invalid| invalid.problem)?;
        match case
            .outputs
            .iter()
            .flatten()
            .next()
            .is_some_and(|own| own.shape == self.shape)
        {
            true => Ok(draft),
            false => Err("the catalog's op of that name gives another shape".into()),
        }
    }
}

impl Seen {
    fn extent(&self) -> Option<(f64, f64)> {
        match self.range[..] {
            [Argument::Float(least), Argument::Float(most)] => Some((least, most)),
            _ => None,
        }
    }

    fn input(&self, folder: &Path) -> Result<InputDraft, String> {
        let dtype = DType::try_from(self.dtype.clone())?;
        let recipe = match (&self.data, self.extent()) {
            (Some(file), _) => {
                let bytes = fs::read(folder.join(file)).map_err(|error| error.to_string())?;
                Some(Recipe::of_values(
                    dtype,
                    &npy::Array::parse(&bytes)?.load(&bytes).values(),
                ))
            }
            (_, Some((least, most))) if !dtype.is_float() => Some(Recipe::Range(least, most + 1.0)),
            (_, Some((least, most))) if least < most => {
                Some(Recipe::Range(-rounded_up(-least), rounded_up(most)))
            }
            // A weight that is still all ones would let a kernel pass that never reads it.
            (_, Some((only, _))) if only != 0.0 => {
                let (a, b) = (rounded_up(0.5 * only), rounded_up(1.5 * only));
                Some(Recipe::Range(a.min(b), a.max(b)))
            }
            _ => None,
        };
        Ok(InputDraft {
            shape: self.shape.clone(),
            dtype,
            recipe,
            layout: self.layout(),
        })
    }

    /// By its name, if it has one. Strides that no spec can give are dropped.
    fn layout(&self) -> Requested {
        let Some(strides) = &self.strides else {
            return Requested::default();
        };
        let has = |layout: &Layout| layout.strides(&self.shape).as_ref() == Some(strides);
        let mut named = ["channels_last", "transposed"]
            .into_iter()
            .filter_map(Requested::format);
        let exact =
            Some(Requested::strides(strides.clone())).filter(|own| own.fit(&self.shape).is_ok());
        named
            .find(|own| own.fit(&self.shape).is_ok_and(has))
            .or(exact)
            .unwrap_or_default()
    }
}

/// To two digits.
fn rounded_up(x: f64) -> f64 {
    let two_digits = |x: f64| format!("{x:.1e}").parse().unwrap_or(x);
    let step = 10_f64.powf(x.abs().log10().floor() - 1.0);
    0.0 + if two_digits(x) >= x {
        two_digits(x)
    } else {
        two_digits(two_digits(x) + step)
    }
}
