//! The kinks in the gradient of a deformable convolution's offsets.

use rayon::prelude::*;

use super::geometry::{Geometry, Sample, reach};
use crate::ops::bound::Arith;
use crate::ops::kinks::{Accepted, Query};
use crate::tensor::Tensor;

/// At an integer coordinate, or within rounding of one, a sample has a slope on either side, and
/// anything between them is right. At the edge of the image, so is zero.
pub fn kinks(query: &Query) -> Accepted {
    if !query.tensor.is_gradient_of("offset") {
        return Accepted::default();
    }
    let Some(upstream) = query.upstream() else {
        return Accepted::default();
    };
    let geometry = Geometry::new(query.call);
    let tensors = ["input", "offset", "weight"].map(|name| query.input(name).widened());
    let [x, offsets, weight] = tensors.each_ref().map(Tensor::values);
    let has_mask = query.call.optional("mask").is_some();
    let mask = has_mask.then(|| query.input("mask").view().to_values());
    let g = upstream.view().to_values();
    let arith = Arith::of(query.got.dtype);

    let nearest_valid = |&index: &usize| {
        let sample = geometry.sample(index, &offsets);
        let edge = sample.at[sample.axis].round();
        let reach = reach(arith, edge, offsets[index]);
        if (sample.at[sample.axis] - edge).abs() > reach {
            return None;
        }
        let mut left_slope = 0.0_f64;
        let mut right_slope = 0.0;
        let mut size = 0.0;
        for channel in geometry.channels(&sample) {
            let term = |filter| {
                g[geometry.output_index(&sample, filter)]
                    * weight[geometry.weight_index(filter, channel, sample.tap)]
            };
            let sample_grad = geometry.filters(channel).map(term).sum::<f64>()
                * geometry.mask(mask.as_deref(), index);
            let [before, here, after] = [edge - 1.0, edge, edge + 1.0]
                .map(|position| value_at(&geometry, &x, &sample, channel, position));
            left_slope += sample_grad * (here - before);
            right_slope += sample_grad * (after - here);
            size = libm::hypot(
                size,
                sample_grad * (before.abs() + here.abs() + after.abs()),
            );
        }
        let slack = size * (4.0 * arith.storage.unit + 8.0 * reach);
        let least = left_slope.min(right_slope) - slack;
        let most = left_slope.max(right_slope) + slack;
        Some((index, query.got.at(index).max(least).min(most)))
    };
    Accepted {
        values: query.wrong.par_iter().filter_map(nearest_valid).collect(),
        note: None,
    }
}

/// The value of a sample that is moved along its axis to a whole `position`.
fn value_at(geometry: &Geometry, x: &[f64], sample: &Sample, channel: usize, position: f64) -> f64 {
    let pixel = |across: f64| {
        let mut at = [across; 2];
        at[sample.axis] = position;
        geometry.pixel(x, sample, channel, at)
    };
    let across = sample.at[1 - sample.axis];
    let fraction = across - across.floor();
    pixel(across.floor()) * (1.0 - fraction) + pixel(across.floor() + 1.0) * fraction
}
