//! Where a deformable convolution samples its input, and which elements meet each sample.

use std::ops::Range;

use crate::ops::Call;
use crate::ops::bound::Arith;
use crate::ops::layers::window::Window;
use crate::ops::layers::{checked, conv};
use crate::tensor::{numel, shape};

/// How far rounding may move a coordinate that has this offset in it.
pub fn reach(arith: Arith, at: f64, offset: f64) -> f64 {
    4.0 * arith.working.unit * (at.abs() + offset.abs() + 1.0)
}

/// The sampling position that an element of `offset` moves.
pub struct Sample {
    batch: usize,
    offset_group: usize,
    pub tap: usize,
    /// The index of the output within its plane.
    cell: usize,
    /// The coordinates that are sampled, by axis: the row, then the column.
    pub at: [f64; 2],
    /// The axis along which that element moves it.
    pub axis: usize,
}

pub struct Geometry<'a> {
    pub window: Window,
    input_shape: &'a [usize],
    weight_shape: &'a [usize],
    offset_shape: &'a [usize],
}

impl<'a> Geometry<'a> {
    pub fn new(call: &'a Call) -> Self {
        let weight_shape = &call.tensor("weight").shape;
        Self {
            window: checked(Window::new(call, &weight_shape[2..], conv::WINDOW)),
            input_shape: &call.tensor("input").shape,
            weight_shape,
            offset_shape: &call.tensor("offset").shape,
        }
    }

    pub fn taps(&self) -> usize {
        numel(&self.window.kernel)
    }

    pub fn channel_count(&self) -> usize {
        self.input_shape[1]
    }

    /// The number of outputs in a plane.
    fn cells(&self) -> usize {
        numel(&self.window.output)
    }

    /// The sample that the element `index` of `offsets` moves.
    pub fn sample(&self, index: usize, offsets: &[f64]) -> Sample {
        let window = &self.window;
        let cells = self.cells();
        // The channels of `offset` are laid out as `[offset group, tap, axis]`.
        let place = shape::coordinates(index, self.offset_shape);
        let moved_axis = place[1] % 2;
        let tap = place[1] / 2 % self.taps();
        let tap_position = [tap / window.kernel[1], tap % window.kernel[1]];
        let row_offset_index = index - moved_axis * cells;
        let coordinate = |axis: usize| {
            let base =
                place[2 + axis] * window.stride[axis] + tap_position[axis] * window.dilation[axis];
            base as f64 - window.padding[axis] as f64 + offsets[row_offset_index + axis * cells]
        };
        Sample {
            batch: place[0],
            offset_group: place[1] / 2 / self.taps(),
            tap,
            cell: index % cells,
            at: [coordinate(0), coordinate(1)],
            axis: moved_axis,
        }
    }

    /// The input channels that a sample reads.
    pub fn channels(&self, sample: &Sample) -> Range<usize> {
        let offset_groups = self.offset_shape[1] / 2 / self.taps();
        let count = self.channel_count() / offset_groups;
        sample.offset_group * count..(sample.offset_group + 1) * count
    }

    /// The element of `x` at whole coordinates, or 0 outside the image.
    pub fn pixel(&self, x: &[f64], sample: &Sample, channel: usize, at: [f64; 2]) -> f64 {
        let [row, column] = at;
        let height = self.input_shape[2];
        let width = self.input_shape[3];
        if !(0.0..height as f64).contains(&row) || !(0.0..width as f64).contains(&column) {
            return 0.0;
        }
        let plane = sample.batch * self.channel_count() + channel;
        x[(plane * height + row as usize) * width + column as usize]
    }

    /// The filters that read a channel.
    pub fn filters(&self, channel: usize) -> Range<usize> {
        let channels_per_group = self.weight_shape[1];
        let count = self.weight_shape[0] / (self.channel_count() / channels_per_group);
        let group = channel / channels_per_group;
        group * count..(group + 1) * count
    }

    pub fn weight_index(&self, filter: usize, channel: usize, tap: usize) -> usize {
        let channels_per_group = self.weight_shape[1];
        (filter * channels_per_group + channel % channels_per_group) * self.taps() + tap
    }

    pub fn output_index(&self, sample: &Sample, filter: usize) -> usize {
        (sample.batch * self.weight_shape[0] + filter) * self.cells() + sample.cell
    }

    /// The mask's value for the sample that the element `index` of `offset` moves.
    pub fn mask(&self, mask: Option<&[f64]>, index: usize) -> f64 {
        let cells = self.cells();
        mask.map_or(1.0, |mask| mask[index / cells / 2 * cells + index % cells])
    }
}
