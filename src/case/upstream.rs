//! The gradients that are sent back through a case's outputs.

use super::{Case, Grad, Input};
use crate::ops::Output;
use crate::tensor::generate::Stream;
use crate::tensor::layout::LayoutError;
use crate::tensor::source::RecipeError;
use crate::tensor::{DType, Layout, Recipe, Source, numel};

/// The values of an upstream gradient, as a spec asks for them.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Upstream {
    #[default]
    Random,
    Ones,
    /// What a loss that is the mean of the output would send back.
    Mean,
    Recipe(Recipe),
    /// The values are row-major, and not yet rounded to the output's dtype.
    Values(Vec<f64>),
}

/// The upstream gradient of one output.
#[derive(Debug, Clone)]
pub struct UpstreamGrad {
    /// The output's place among the kernel's results.
    pub position: usize,
    /// The name from [`upstream_name`].
    pub name: String,
    pub input: Input,
}

/// Why the upstream gradient that a spec describes does not fit an output.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("{count} values cannot fill the shape {shape:?}")]
    ValueCount { count: usize, shape: Vec<usize> },
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error(transparent)]
    Recipe(#[from] RecipeError),
}

/// Whether a tensor of this dtype can have a gradient. A float8 one cannot.
pub(super) fn takes_gradient(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() > 8
}

impl UpstreamGrad {
    /// The name that users see, in reports and scripts.
    pub fn label(&self) -> String {
        if self.position == 0 {
            "upstream".into()
        } else {
            format!("upstream{}", self.position)
        }
    }
}

impl Case {
    /// The place among the kernel's results of the output that is `index`th among those judged.
    pub fn position(&self, name: &str, index: usize) -> usize {
        let mut declared = self.custom.outputs.iter();
        let position = declared.position(|output| output.name == name);
        position.unwrap_or(index)
    }

    /// The upstream gradient of each output that is differentiated.
    pub fn upstream_grads(&self, outputs: &[Output]) -> Result<Vec<UpstreamGrad>, UpstreamError> {
        let Some(grad) = &self.grad else {
            return Ok(Vec::new());
        };
        let mut upstream_grads = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            let position = self.position(&output.name, index);
            let is_differentiated = match self.custom.outputs.get(position) {
                Some(declared) => declared.wants_upstream() && takes_gradient(output.dtype),
                None => position == 0 && output.dtype.is_float(),
            };
            if !is_differentiated {
                continue;
            }
            let name = upstream_name(position);
            let stream = Stream::new(self.seed, &name);
            let input = if upstream_grads.is_empty() {
                grad.of_first_output(output, stream)?
            } else {
                grad.of_later_output(output, stream)?
            };
            upstream_grads.push(UpstreamGrad {
                position,
                name,
                input,
            });
        }
        Ok(upstream_grads)
    }
}

impl Grad {
    fn of_first_output(&self, output: &Output, stream: Stream) -> Result<Input, UpstreamError> {
        let layout = self.layout.fit(&output.shape)?.clone();
        let recipe = self.upstream.recipe(output)?;
        Ok(Input {
            offset: self.layout.offset,
            ..checked_input(output, recipe, stream, layout)?
        })
    }

    /// A list of values and a layout describe one tensor, so they are for the first output alone.
    fn of_later_output(&self, output: &Output, stream: Stream) -> Result<Input, UpstreamError> {
        let upstream = match &self.upstream {
            Upstream::Values(_) => &Upstream::Random,
            other => other,
        };
        let recipe = upstream.recipe(output)?;
        checked_input(output, recipe, stream, Layout::Contiguous)
    }
}

impl Upstream {
    fn recipe(&self, output: &Output) -> Result<Recipe, UpstreamError> {
        let elements = numel(&output.shape);
        match self {
            Self::Random => Ok(Recipe::Normal(0.0, 1.0)),
            Self::Ones => Ok(Recipe::Constant(1.0)),
            Self::Mean => Ok(Recipe::Constant(1.0 / elements.max(1) as f64)),
            Self::Recipe(recipe) => Ok(recipe.clone()),
            Self::Values(values) if values.len() == elements => {
                Ok(Recipe::of_values(output.dtype, values))
            }
            Self::Values(values) => Err(UpstreamError::ValueCount {
                count: values.len(),
                shape: output.shape.clone(),
            }),
        }
    }
}

/// An input with the dtype and shape of `output`.
fn checked_input(
    output: &Output,
    recipe: Recipe,
    stream: Stream,
    layout: Layout,
) -> Result<Input, UpstreamError> {
    let source = Source {
        dtype: output.dtype,
        shape: output.shape.clone(),
        recipe,
        stream,
        broadcast: layout.broadcast_axes(&output.shape),
    };
    source.check()?;
    Ok(Input {
        source,
        layout,
        offset: 0,
    })
}

/// The name under which the upstream gradient of an output is sent to a worker and recorded.
pub fn upstream_name(position: usize) -> String {
    if position == 0 {
        "<upstream>".into()
    } else {
        format!("<upstream{position}>")
    }
}

/// The inverse of [`upstream_name`].
pub fn upstream_position(name: &str) -> Option<usize> {
    let digits = name.strip_prefix("<upstream")?.strip_suffix('>')?;
    if digits.is_empty() {
        return Some(0);
    }
    digits.parse().ok()
}
