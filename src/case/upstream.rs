//! The gradients that are sent back through a case's outputs.

use super::{Case, Grad, Input};
use crate::ops::Output;
use crate::tensor::generate::Stream;
use crate::tensor::{Layout, Recipe, Source, numel};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Upstream {
    #[default]
    Random,
    Ones,
    /// As if the loss were the mean of the output.
    Mean,
    Recipe(Recipe),
    /// Row-major, and not yet rounded to the output's dtype.
    Values(Vec<f64>),
}

/// The upstream gradient of one output.
#[derive(Debug, Clone)]
pub struct UpstreamGrad {
    /// The output's place among the kernel's results.
    pub position: usize,
    /// What it is placed and recorded as.
    pub name: String,
    pub input: Input,
}

impl UpstreamGrad {
    /// What users see it as.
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
        self.custom
            .outputs
            .iter()
            .position(|own| own.name == name)
            .unwrap_or(index)
    }

    /// One for each output that is differentiated, or why the spec's gradient does not fit.
    pub fn upstream_grads(&self, outputs: &[Output]) -> Result<Vec<UpstreamGrad>, String> {
        let Some(grad) = &self.grad else {
            return Ok(Vec::new());
        };
        let mut upstream_grads = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            let position = self.position(&output.name, index);
            let wanted = match self.custom.outputs.get(position) {
                Some(own) => own.grad && !own.ignored && output.dtype.size() > 1,
                None => position == 0,
            };
            if wanted && output.dtype.is_float() {
                let name = upstream_name(position);
                let input = grad.through(
                    output,
                    Stream::new(self.seed, &name),
                    upstream_grads.is_empty(),
                )?;
                upstream_grads.push(UpstreamGrad {
                    position,
                    name,
                    input,
                });
            }
        }
        Ok(upstream_grads)
    }
}

impl Grad {
    /// Values and a layout describe one tensor, so they are for the first output alone.
    fn through(&self, output: &Output, stream: Stream, is_first: bool) -> Result<Input, String> {
        let (dtype, shape) = (output.dtype, output.shape.clone());
        let layout = if is_first {
            self.layout.fit(&shape)?.clone()
        } else {
            Layout::Contiguous
        };
        let recipe = match &self.upstream {
            Upstream::Values(values) if is_first && values.len() == numel(&shape) => {
                Recipe::of_values(dtype, values)
            }
            Upstream::Values(values) if is_first => {
                return Err(format!(
                    "{} values cannot fill the shape {shape:?}",
                    values.len()
                ));
            }
            Upstream::Random | Upstream::Values(_) => Recipe::Normal(0.0, 1.0),
            Upstream::Ones => Recipe::Constant(1.0),
            Upstream::Mean => Recipe::Constant(1.0 / numel(&shape).max(1) as f64),
            Upstream::Recipe(recipe) => recipe.clone(),
        };
        let broadcast = layout.broadcast_axes(&shape);
        let source = Source {
            dtype,
            shape,
            recipe,
            stream,
            broadcast,
        };
        source.check()?;
        Ok(Input { source, layout })
    }
}

/// The name under which the upstream gradient of an output is placed and recorded.
pub fn upstream_name(position: usize) -> String {
    if position == 0 {
        "<upstream>".into()
    } else {
        format!("<upstream{position}>")
    }
}

/// The inverse of [`upstream_name`].
pub fn upstream_position(name: &str) -> Option<usize> {
    Some(
        name.strip_prefix("<upstream")?
            .strip_suffix('>')?
            .parse()
            .unwrap_or(0),
    )
}
