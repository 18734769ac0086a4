//! Changes the size of one axis in a catalog op's case. The op's shape rule tells which other axes
//! have to follow.

use super::Pins;
use crate::case::Draft;
use crate::ops::Attr;
use crate::ops::draw::{Data, Slot};
use crate::tensor::{DType, Recipe, numel};

/// Other axes give way until the inputs have no more elements than this.
const ROOM: usize = 300_000;
/// The most axes that are considered as having to follow one.
const MOST_COMPANIONS: usize = 8;
/// When an axis grows, the indices into it are among its last this many.
const LAST_INDICES: f64 = 3.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Stretch {
    pub input: String,
    pub axis: usize,
    pub size: usize,
}

/// Where a size is written in a draft.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Axis { input: usize, axis: usize },
    Item { attr: usize, index: usize },
}

struct Resizer<'a> {
    draft: &'a mut Draft,
    slots: &'a mut [Slot],
    /// An axis of one of these sizes may be one that a spec has pinned.
    pinned: Vec<usize>,
}

impl Stretch {
    /// Returns whether the case can have that size. The inputs have no layout or data yet.
    pub(super) fn apply(&self, draft: &mut Draft, slots: &mut [Slot], pins: &Pins) -> bool {
        let Some(input) = draft.inputs.get_index_of(&self.input) else {
            return false;
        };
        let is_literal =
            |slot: &Slot| matches!(slot.data, Data::Values(_) | Data::Fixed(Recipe::Data(_)));
        if self.axis >= slots[input].shape.len() || slots.iter().any(is_literal) {
            return false;
        }
        let pinned = pins.values().flatten().flat_map(|level| level.sizes(1));
        let mut resizer = Resizer {
            draft,
            slots,
            pinned: pinned.collect(),
        };
        if !resizer.resize(input, self.axis, self.size) {
            return false;
        }
        resizer.make_room(self.size, 2, ROOM);
        resizer.make_room(self.size, 1, ROOM);
        true
    }
}

impl Resizer<'_> {
    /// Cuts the axes that are not `long` down towards `least`, while there is more than `room`.
    fn make_room(&mut self, long: usize, least: usize, room: usize) {
        for input in 0..self.slots.len() {
            for axis in 0..self.slots[input].shape.len() {
                let elements: usize = self.slots.iter().map(|slot| numel(&slot.shape)).sum();
                let size = self.slots[input].shape[axis];
                if elements > room && size != long {
                    (least..size.min(least + 3)).any(|smaller| self.resize(input, axis, smaller));
                }
            }
        }
    }

    /// Changes an axis, and as few others of its size as it takes for the case to be valid.
    fn resize(&mut self, input: usize, axis: usize, size: usize) -> bool {
        let old = self.slots[input].shape[axis];
        if self.pinned.contains(&old) {
            return false;
        }
        let target = Place::Axis { input, axis };
        let mut companions = self.places_of(old);
        companions.retain(|place| *place != target);
        companions.truncate(MOST_COMPANIONS);
        let mut subsets: Vec<u32> = (0..1 << companions.len()).collect();
        subsets.sort_by_key(|subset| subset.count_ones());
        for subset in subsets {
            let mut places = vec![target];
            for (bit, &place) in companions.iter().enumerate() {
                if subset & (1 << bit) != 0 {
                    places.push(place);
                }
            }
            self.write(&places, size);
            if self.is_valid() {
                self.update_slots(old, size);
                return true;
            }
            self.write(&places, old);
        }
        false
    }

    fn places_of(&self, size: usize) -> Vec<Place> {
        let mut places = Vec::new();
        for (input, slot) in self.slots.iter().enumerate() {
            let axes = (0..slot.shape.len()).filter(|&axis| slot.shape[axis] == size);
            places.extend(axes.map(|axis| Place::Axis { input, axis }));
        }
        for (attr, value) in self.draft.op.attrs.values().enumerate() {
            if let Attr::List(items) = value {
                let indices =
                    (0..items.len()).filter(|&index| items[index] == Attr::Int(size as i64));
                places.extend(indices.map(|index| Place::Item { attr, index }));
            }
        }
        places
    }

    fn write(&mut self, places: &[Place], size: usize) {
        for place in places {
            match *place {
                Place::Axis { input, axis } => self.draft.inputs[input].shape[axis] = size,
                Place::Item { attr, index } => {
                    if let Attr::List(items) = &mut self.draft.op.attrs[attr] {
                        items[index] = Attr::Int(size as i64);
                    }
                }
            }
        }
    }

    fn is_valid(&self) -> bool {
        let outputs = self
            .draft
            .outline()
            .ok()
            .and_then(|outline| outline.outputs);
        outputs.is_some_and(|outputs| numel(&outputs[0].shape) > 0)
    }

    /// Gives the slots their new shapes. Indices into an axis that has changed follow it.
    fn update_slots(&mut self, old: usize, new: usize) {
        let inputs = &self.draft.inputs;
        let holds_indices = |slot: &Slot| {
            let dtype = inputs[&slot.name].dtype;
            matches!(dtype, DType::I32 | DType::I64) && slot.data == Data::Within(0.0, old as f64)
        };
        let mut indexed = self.slots.iter().filter(|slot| !holds_indices(slot));
        let has_changed = indexed.any(|slot| slot.shape != inputs[&slot.name].shape);
        for slot in self.slots.iter_mut() {
            if has_changed && holds_indices(slot) {
                let end = new as f64;
                slot.data = Data::Within((end - LAST_INDICES).max(0.0), end);
            }
            slot.shape = inputs[&slot.name].shape.clone();
        }
    }
}
