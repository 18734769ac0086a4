//! Cutting a large call into pieces whose results, laid end to end, are the whole result.

use super::{Call, check};
use crate::tensor::numel;

/// The leading `axes` of these inputs and of every output index independent problems. Other
/// inputs go whole into every piece, and their gradients add up.
#[derive(Debug, Clone, Copy)]
pub struct Rows {
    pub inputs: &'static [&'static str],
    pub axes: usize,
}

impl Rows {
    /// The call cannot be cut.
    pub const NONE: Self = Self {
        inputs: &[],
        axes: 0,
    };

    /// Only the parameter `input` is cut.
    pub fn of_input(axes: usize) -> Self {
        Self {
            inputs: &["input"],
            axes,
        }
    }

    /// Every element is a problem of its own.
    pub fn elements(call: &Call) -> Self {
        Self::of_input(call.first().rank())
    }

    /// The axes before the first that the attribute `dim` names.
    pub fn before_dim(call: &Call) -> Self {
        let axes = check::axes(call, "dim").unwrap_or_default();
        Self::of_input(axes.first().copied().unwrap_or(0))
    }

    /// Cuts the call into pieces with about `budget` elements in their largest tensor, where the
    /// whole call has `largest`. Ranks are kept, so attributes that name a dimension still hold.
    pub fn cut(self, call: &Call, largest: usize, budget: usize) -> Vec<Call> {
        if self.axes == 0 || largest <= budget {
            return vec![call.clone()];
        }
        let rows = numel(&call.tensor(self.inputs[0]).shape[..self.axes]);
        if rows == 0 {
            return vec![call.clone()];
        }
        let step = (budget / largest.div_ceil(rows)).max(1);
        (0..rows)
            .step_by(step)
            .map(|first| self.piece(call, first, step.min(rows - first)))
            .collect()
    }

    /// The call on `count` rows, from the row `first` on.
    fn piece(self, call: &Call, first: usize, count: usize) -> Call {
        let mut piece = call.clone();
        for tensor in piece.tensors_mut() {
            if self.inputs.contains(&tensor.name.as_str()) {
                tensor.start = first * numel(&tensor.shape[self.axes..]);
                tensor.shape[..self.axes].fill(1);
                tensor.shape[self.axes - 1] = count;
            }
        }
        piece
    }
}
