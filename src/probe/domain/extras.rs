//! What sets some cases apart, besides their choices.

use std::sync::Arc;

use super::Stretch;
use crate::case::Draft;
use crate::ops::draw::{Data, Slot};
use crate::probe::special::Special;
use crate::tensor::{Recipe, Tensor, numel};

#[derive(Clone, Default)]
pub struct Extras {
    pub stretch: Option<Stretch>,
    /// The case may have far more elements than those of the plan.
    pub is_large: bool,
    pub listed: Option<Listed>,
    pub removals: Vec<Removal>,
    /// The call is the first of its process.
    pub is_first: bool,
    /// The call itself comes before another, and so has none before it.
    pub is_earlier: bool,
    /// The calls that come before it.
    pub before: Vec<Draft>,
}

impl Extras {
    pub fn is_optional(&self) -> bool {
        self.is_large || self.listed.is_some()
    }
}

/// An input has ordinary values in place of those that are special in this way.
#[derive(Clone, PartialEq)]
pub struct Removal {
    pub input: String,
    pub special: Special,
}

/// The elements of a pointwise op's inputs: a flat tensor for each input that it reads.
#[derive(Clone)]
pub struct Listed(Arc<Vec<Tensor>>);

impl Listed {
    pub fn new(columns: Vec<Tensor>) -> Self {
        Self(Arc::new(columns))
    }

    pub fn len(&self) -> usize {
        self.0[0].len()
    }

    /// What each input holds at one place.
    pub fn row(&self, index: usize) -> Vec<f64> {
        let columns = self.0.iter();
        columns.map(|column| column.view().at(index)).collect()
    }

    /// The list of the rows at these places.
    pub fn select(&self, places: &[usize]) -> Self {
        let mut columns = Vec::new();
        for column in self.0.iter() {
            let mut selected = Tensor::zeros(column.dtype, &[places.len()]);
            let elements = selected.bytes_mut().chunks_mut(column.dtype.size());
            for (element, &place) in elements.zip(places) {
                element.copy_from_slice(column.view().raw(place, 1));
            }
            columns.push(selected);
        }
        Self::new(columns)
    }

    /// Gives every input a shape that holds the list, and those that are read their elements.
    pub(super) fn apply(&self, draft: &mut Draft, slots: &mut [Slot]) {
        let shape = self.shape_like(&slots[0].shape);
        let mut columns = self.0.iter();
        for slot in slots {
            let input = &mut draft.inputs[&slot.name];
            input.shape = shape.clone();
            slot.shape = shape.clone();
            if draft.custom.is_output_buffer(&slot.name) {
                continue;
            }
            let Some(column) = columns.next() else {
                continue;
            };
            // A cast, even to the same dtype, would make all NaNs alike.
            let mut bytes = if column.dtype == input.dtype {
                column.bytes().to_vec()
            } else {
                column.cast(input.dtype).bytes().to_vec()
            };
            bytes.extend_from_within(..(numel(&shape) - self.len()) * input.dtype.size());
            slot.data = Data::Fixed(Recipe::Data(bytes.into()));
        }
    }

    /// A shape of the same rank, with the same rows if the list can fill one.
    fn shape_like(&self, usual: &[usize]) -> Vec<usize> {
        let row = usual.get(1..).unwrap_or_default();
        if (1..=self.len()).contains(&numel(row)) {
            return [&[self.len().div_ceil(numel(row))], row].concat();
        }
        let mut shape = vec![1; row.len()];
        shape.push(self.len());
        shape
    }
}
