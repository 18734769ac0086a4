//! Steps of shrinking that put a failure in other terms, so that one cause ends in one case.

use super::domain::{Choice, Listed, Request};
use super::shrink::{SMALL_ENOUGH, Shrinker};
use super::size_rule::Fate;
use crate::ops::Attr;
use crate::protocol::CallError;
use crate::tensor::Tensor;

/// A value that is special to no op.
const ORDINARY: f64 = 0.7;

impl Shrinker<'_, '_> {
    /// Drops one of the op's own choices, such as the rank, and keeps the number of elements.
    pub(super) fn keep_only_the_count(&mut self) -> Result<bool, CallError> {
        let inputs = self.drawn().case.inputs.values();
        let count = inputs.map(|input| input.source.len()).max().unwrap_or(0);
        if count <= SMALL_ENOUGH {
            return Ok(false);
        }
        for dropped in &self.unusual() {
            if dropped.common || dropped.factor.is_size {
                continue;
            }
            for request in self.with_count(dropped, count) {
                if self.try_request(&request)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The cases without that choice that have one free size, set to `count`. If another choice
    /// goes with it, as `transposed` does with the rank, its factor's other levels stand in.
    fn with_count(&self, dropped: &Choice, count: usize) -> Vec<Request> {
        let request = self.request().without(&dropped.factor.name);
        let Some(plainer) = self.domain.build(&request) else {
            return Vec::new();
        };
        let sizes = plainer
            .choices
            .iter()
            .filter(|choice| choice.is_free_size());
        let [size] = sizes.collect::<Vec<_>>()[..] else {
            return Vec::new();
        };
        let request = request.with(&size.factor.name, Attr::Int(count as i64));
        let mut requests = vec![request.clone()];
        let unusual = self.unusual();
        for choice in plainer.choices.iter().filter(|choice| choice.is_plain()) {
            let name = &choice.factor.name;
            if unusual
                .iter()
                .any(|lost| lost.common && lost.factor.name == *name)
            {
                let levels = choice.factor.levels[1..].iter();
                requests.extend(levels.map(|level| request.clone().with(name, level.clone())));
            }
        }
        requests
    }

    /// A failure that seems to need a size may only need room for a rare value. If so, moves to the
    /// worst element alone.
    pub(super) fn keep_only_the_worst(&mut self) -> Result<bool, CallError> {
        let drawn = self.drawn();
        let shapes = drawn.shapes();
        let may_be_listed = drawn.extras.listed.is_none()
            && drawn.draft.custom.prepare.is_none()
            && self.domain.pinned_sizes.is_empty()
            && shapes.iter().all(|shape| *shape == shapes[0]);
        let is_number = |choice: &Choice| matches!(choice.level, Attr::Int(_));
        let needs_size = drawn.size() > SMALL_ENOUGH && self.unusual().iter().any(is_number);
        if !may_be_listed || !needs_size {
            return Ok(false);
        }
        let Some(place) = self.failure.worst_place() else {
            return Ok(false);
        };
        let names = drawn.read_inputs().into_iter();
        let columns: Vec<_> = names
            .map(|name| drawn.case.inputs[name].source.tensor())
            .collect();
        let ordinary = Tensor::from_values(&[1], vec![ORDINARY]);
        let mut control = self.request();
        control.extras.listed = Some(Listed::new(vec![ordinary; columns.len()]));
        let mut alone = self.request();
        alone.extras.listed = Some(Listed::new(columns).select(&[place]));
        Ok(self.fate(&control)? == Fate::Passes && self.try_request(&alone)?)
    }
}
