//! Choices that the probes of several layers share.

use crate::ops::Attr;
use crate::ops::draw::Draw;
use crate::tensor::numel;

/// Makes a choice with a value per axis. Its levels are written for three axes, and an op with
/// fewer takes the last values.
pub fn per_axis(draw: &mut Draw, name: &str, levels: &str, rank: usize) -> Attr {
    match draw.choose(name, levels) {
        Attr::List(items) => Attr::List(items[items.len().saturating_sub(rank)..].to_vec()),
        other => other,
    }
}

/// An attribute with a size per axis, and the levels to try it at, as [`per_axis`] takes them.
pub struct SizesAttr<'a> {
    pub name: &'a str,
    pub levels: &'a str,
    /// The size on every axis where the level gives no numbers.
    pub default: usize,
}

impl SizesAttr<'_> {
    /// Chooses and sets the attribute, and gives its size on each axis.
    pub fn draw(&self, draw: &mut Draw, rank: usize) -> Vec<usize> {
        let value = per_axis(draw, self.name, self.levels, rank);
        let sizes = value.sizes(rank);
        draw.set(self.name, value);
        if sizes.is_empty() {
            vec![self.default; rank]
        } else {
            sizes
        }
    }
}

/// Grows a plane until a window fits, so that no pair of choices goes untried for lack of room.
pub fn make_room(plane: &mut [usize], kernel: &[usize], padding: &[usize], dilation: &[usize]) {
    for (axis, size) in plane.iter_mut().enumerate() {
        let extent = dilation[axis] * (kernel[axis] - 1) + 1;
        *size = extent.saturating_sub(2 * padding[axis]).max(*size);
    }
}

/// The channels of a pool or a resampling, which are few where the plane is large.
pub fn channels(draw: &mut Draw, plane: &[usize]) -> usize {
    let wanted = draw.count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 67");
    let room = 20_000 / numel(plane).max(1);
    wanted.min(room.max(2))
}

/// The shape of an input with these channels and this plane, and with or without a batch.
pub fn image_shape(draw: &mut Draw, channels: usize, plane: &[usize]) -> Vec<usize> {
    let batch = draw.choose("batch", "2 | 1 | - | 0 | 3").sizes(1);
    [&batch[..], &[channels], plane].concat()
}

/// Adds the `input` of an op that treats each plane by itself.
pub fn input_of_planes(draw: &mut Draw, plane: &[usize]) {
    let channels = channels(draw, plane);
    let shape = image_shape(draw, channels, plane);
    draw.input("input", &shape);
}
