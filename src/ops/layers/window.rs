//! A window that slides over the trailing axes, as in convolutions and pools.

use super::regions::{Regions, Span};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::{Attr, Call};

#[derive(Debug)]
pub struct Window {
    /// The sizes of the axes that it slides over.
    pub input: Vec<usize>,
    pub output: Vec<usize>,
    pub kernel: Vec<usize>,
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
}

impl Window {
    /// Reads `stride`, `padding`, `dilation` and `ceil_mode`, where the op has them. A mistake in
    /// the kernel's size is blamed on the parameter `source`.
    pub fn new(call: &Call, kernel: &[usize], source: &str) -> Result<Self, ArgumentError> {
        let shape = &call.first().shape;
        let input = shape[shape.len() - kernel.len()..].to_vec();
        let read = |name, least, default: &[usize]| {
            let given = check::at_least(call, name, least)?;
            Ok::<_, ArgumentError>(if given.is_empty() {
                default.to_vec()
            } else {
                given
            })
        };
        let stride = read("stride", 1, kernel)?;
        let padding = read("padding", 0, &vec![0; kernel.len()])?;
        let dilation = read("dilation", 1, &vec![1; kernel.len()])?;
        if input.contains(&0) || kernel.contains(&0) {
            let problem = format!("a kernel of {kernel:?} cannot slide over a plane of {input:?}");
            return Err(invalid(source, problem, "make every size at least 1"));
        }
        let kernel = kernel.to_vec();
        let mut window = Self {
            output: input.clone(),
            input,
            kernel,
            stride,
            padding,
            dilation,
        };
        if call.text("padding") != "same" {
            window.fit(call.flag("ceil_mode"), source)?;
        } else if window.stride.iter().any(|&stride| stride != 1) {
            let fix = "use a stride of 1, or give the padding in numbers";
            return Err(invalid("padding", "`padding: same` cannot be strided", fix));
        }
        Ok(window)
    }

    fn fit(&mut self, ceil: bool, source: &str) -> Result<(), ArgumentError> {
        for axis in 0..self.kernel.len() {
            let (stride, padding) = (self.stride[axis], self.padding[axis]);
            let (extent, padded) = (
                self.extent(axis),
                self.input[axis].saturating_add(2 * padding),
            );
            let Some(room) = padded
                .saturating_add(if ceil { stride - 1 } else { 0 })
                .checked_sub(extent)
            else {
                let (kernel, input) = (&self.kernel, &self.input);
                return Err(invalid(
                    source,
                    format!(
                        "the kernel {kernel:?} is larger than its input {input:?}: it spans \
                         {extent} where the padded input has {padded}"
                    ),
                    "use a smaller kernel or dilation, a larger input, or more padding",
                ));
            };
            // With `ceil_mode`, a last window that would start in the padding is dropped.
            let dropped = ceil && room / stride * stride >= self.input[axis] + padding;
            self.output[axis] = room / stride + 1 - usize::from(dropped);
        }
        Ok(())
    }

    fn extent(&self, axis: usize) -> usize {
        self.dilation[axis]
            .saturating_mul(self.kernel[axis] - 1)
            .saturating_add(1)
    }

    /// Whether some window has all of its taps in the padding, as a dilated one can.
    pub fn misses_input(&self) -> bool {
        (0..self.kernel.len())
            .filter(|&axis| self.dilation[axis] > self.input[axis])
            .any(|axis| {
                let in_padding = self.padding[axis]
                    .div_ceil(self.stride[axis])
                    .min(self.output[axis]);
                (0..in_padding).any(|output| self.span(axis, output).count == 0)
            })
    }

    fn span(&self, axis: usize, output: usize) -> Span {
        let (origin, padding) = (output * self.stride[axis], self.padding[axis]);
        let step = self.dilation[axis];
        let taps_before = |at: usize| {
            at.saturating_sub(origin)
                .div_ceil(step)
                .min(self.kernel[axis])
        };
        let (skipped, end) = (
            taps_before(padding),
            taps_before(padding + self.input[axis]),
        );
        let first = (origin + skipped * step).saturating_sub(padding);
        Span {
            first,
            step,
            count: end - skipped,
        }
    }

    pub fn regions(&self) -> Regions {
        Regions::new(&self.input, &self.output, |axis, output| {
            self.span(axis, output)
        })
    }
}

/// Chooses an attribute with a value per axis. Its levels are written for three axes, and an op
/// with fewer takes the last values.
pub fn per_axis(draw: &mut Draw, name: &str, levels: &str, rank: usize) -> Attr {
    match draw.choose(name, levels) {
        Attr::List(items) => Attr::List(items[items.len() - rank..].to_vec()),
        other => other,
    }
}

/// Sets such an attribute, and gives its sizes, or `default` on every axis.
pub fn draw_sizes(
    draw: &mut Draw,
    (name, levels): (&str, &str),
    rank: usize,
    default: usize,
) -> Vec<usize> {
    let value = per_axis(draw, name, levels, rank);
    let sizes = value.sizes(rank);
    draw.set(name, value);
    if sizes.is_empty() {
        vec![default; rank]
    } else {
        sizes
    }
}

/// Grows a plane until a window fits, so that no pair of choices goes untried for lack of room.
pub fn make_room(plane: &mut [usize], kernel: &[usize], padding: &[usize], dilation: &[usize]) {
    for (axis, size) in plane.iter_mut().enumerate() {
        let extent = dilation[axis] * (kernel[axis] - 1) + 1;
        *size = extent.saturating_sub(2 * padding[axis]).max(*size);
    }
}

/// The sizes before the spatial ones: a batch or none, and the channels.
pub fn draw_outer(draw: &mut Draw, channels: usize) -> Vec<usize> {
    let batch = draw.choose("batch", "2 | 1 | - | 0 | 3").sizes(1);
    [&batch[..], &[channels]].concat()
}
