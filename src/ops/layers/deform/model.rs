//! The error model of a deformable convolution: that of a plain one, widened for the sampling.

use rayon::prelude::*;

use super::geometry::{Geometry, reach};
use crate::ops::bound::linear::{Computed, map_floats};
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Bounds, Errors, ModelContext, NO_VERDICT, Results, Tensors};
use crate::ops::layers::conv;
use crate::protocol::CallError;
use crate::tensor::Tensor;

pub fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut linear = conv::linear(context.call);
    linear.factors = &["input", "weight", "mask"];
    let geometry = Geometry::new(context.call);
    let sizes = term_sizes(context, &geometry)?;
    let mut bounds = linear.bounds(context, &sizes);

    let extent = largest_coordinate(&geometry);
    let texture = linear.texture(context, Computed::Output);
    add_sampling(&mut bounds.outputs[0], &sizes.outputs[0], texture, extent);
    for (name, errors) in &mut bounds.grads {
        if name != "bias" {
            let texture = linear.texture(context, Computed::Gradient(name));
            add_sampling(errors, &sizes.grads[name], texture, extent);
        }
    }
    linear.inherit(context, &mut bounds)?;
    waive_on_pixels(context, &geometry, &sizes.outputs[0], &mut bounds);
    Ok(bounds)
}

/// The summed sizes of the terms behind every element of the output and of each gradient.
///
/// A rounded coordinate shifts weight between a sample's four corners, however small their own
/// weights are. So the sizes are taken with every sample at the middle of its cell, where four
/// times the sample is the sum of its corners.
fn term_sizes(context: &mut ModelContext, geometry: &Geometry) -> Result<Results, CallError> {
    let mut inputs = map_floats(context.inputs, |tensor| tensor.map(|_, x| x.abs()));
    inputs["offset"] = context.inputs["offset"].map(|_, x| x.floor() + 0.5);
    inputs["input"] = inputs["input"].map(|_, x| 4.0 * x);
    let upstream = context.upstream.map(|tensor| tensor.map(|_, g| g.abs()));
    let mut sizes = (context.rerun)(context.call, &inputs, upstream.as_ref())?;
    if let Some(grad) = sizes.grads.get_mut("input") {
        *grad = grad.map(|_, size| 4.0 * size);
    }
    if let Some(grad) = sizes.grads.get_mut("offset") {
        *grad = slope_sizes(geometry, &inputs, upstream.as_ref());
    }
    Ok(sizes)
}

/// A bound on the size of any coordinate at which a sample is not zero.
fn largest_coordinate(geometry: &Geometry) -> usize {
    let window = &geometry.window;
    let along = |axis: usize| window.input[axis] + window.padding[axis] + 1;
    along(0).max(along(1))
}

/// Adds the errors of rounded coordinates, up to `extent` in size, and of stored samples.
fn add_sampling(errors: &mut Errors, sizes: &Tensor, texture: Texture, extent: usize) {
    let root = (errors.traits.length as f64).sqrt();
    let surviving = (4.0 / root + texture.coherence()).min(1.0);
    let factor = 0.5 * extent as f64 * surviving;
    let sizes = sizes.values();
    for (error, size) in errors.work.iter_mut().zip(&*sizes) {
        *error += factor * size;
    }
    // Samples may be stored before the product, as an im2col buffer is.
    errors.stored.resize(sizes.len(), 0.0);
    for (error, size) in errors.stored.iter_mut().zip(&*sizes) {
        *error += 0.5 * surviving * size;
    }
    errors.traits.independent = false;
}

/// Takes the verdict off what depends on the side of a pixel that a sample is seen on.
fn waive_on_pixels(
    context: &ModelContext,
    geometry: &Geometry,
    output_sizes: &Tensor,
    bounds: &mut Bounds,
) {
    let offsets = context.input("offset").values;
    let is_on_pixel = |index: usize| {
        let sample = geometry.sample(index, &offsets);
        let at = sample.at[sample.axis];
        (at - at.round()).abs() <= reach(context.arith, at, offsets[index])
    };
    // A chain is not asked about its kinks.
    if context.margin.is_some()
        && let Some(grad) = bounds.grads.get_mut("offset")
    {
        let errors = grad.work.par_iter_mut().enumerate();
        errors.for_each(|(index, error)| {
            if is_on_pixel(index) {
                *error = NO_VERDICT;
            }
        });
    }
    // A kernel may skip a corner of no weight, and may blend by differences, which turn an
    // infinity into NaN.
    let x = context.input("input").values;
    let has_nan = x.iter().any(|x| x.is_nan());
    let has_infinity = x.iter().any(|x| x.is_infinite());
    if has_infinity || (has_nan && (0..offsets.len()).any(is_on_pixel)) {
        let errors = &mut bounds.outputs[0].work;
        for (error, size) in errors.iter_mut().zip(&*output_sizes.values()) {
            if !size.is_finite() {
                *error = NO_VERDICT;
            }
        }
    }
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|x| x * x).sum::<f64>().sqrt()
}

/// Bounds the summed sizes of the terms in each offset's gradient, by Cauchy and Schwarz.
/// `inputs` holds sizes, with the input multiplied by four.
fn slope_sizes(geometry: &Geometry, inputs: &Tensors, upstream: Option<&Tensor>) -> Tensor {
    let [x, offsets, weight] = ["input", "offset", "weight"].map(|name| inputs[name].values());
    let mask = inputs.get("mask").map(Tensor::values);
    let g = upstream.map(Tensor::values).unwrap_or_default();
    let taps = geometry.taps();
    let mut weight_norms = Vec::new();
    for channel in 0..geometry.channel_count() {
        for tap in 0..taps {
            let of_filter = |filter| weight[geometry.weight_index(filter, channel, tap)];
            weight_norms.push(norm(geometry.filters(channel).map(of_filter)));
        }
    }
    inputs["offset"].map(|index, _| {
        let sample = geometry.sample(index, &offsets);
        let [row, column] = sample.at.map(f64::floor);
        let corners = [
            [row, column],
            [row, column + 1.0],
            [row + 1.0, column],
            [row + 1.0, column + 1.0],
        ];
        let mut total = 0.0;
        // The channels of a group share their filters, and so this norm.
        let mut upstream_norm = 0.0;
        let mut normed_filter = None;
        for channel in geometry.channels(&sample) {
            let filters = geometry.filters(channel);
            if normed_filter != Some(filters.start) {
                normed_filter = Some(filters.start);
                upstream_norm = norm(filters.map(|f| g[geometry.output_index(&sample, f)]));
            }
            let pixels = corners.map(|at| geometry.pixel(&x, &sample, channel, at));
            let sample_size: f64 = pixels.iter().sum();
            total += 0.25 * sample_size * weight_norms[channel * taps + sample.tap] * upstream_norm;
        }
        total * geometry.mask(mask.as_deref(), index)
    })
}
