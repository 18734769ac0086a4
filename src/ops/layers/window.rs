//! A window that slides over the trailing axes, as in convolutions and pools.

use super::regions::{Regions, Span};
use crate::ops::Call;
use crate::ops::check::{self, ArgumentError, invalid};

/// The parameters in which an op describes its window, besides `stride` and `padding`.
#[derive(Debug, Clone, Copy)]
pub struct WindowParams {
    /// The parameter that gives the kernel's size, and is blamed for a mistake in it.
    pub kernel_source: &'static str,
    pub has_dilation: bool,
    pub has_ceil_mode: bool,
}

/// Each field has one number for each axis that the window slides over.
#[derive(Debug)]
pub struct Window {
    pub input: Vec<usize>,
    pub output: Vec<usize>,
    pub kernel: Vec<usize>,
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
}

/// The sizes that an attribute gives, or `default` if it holds no numbers.
fn sizes_or(
    call: &Call,
    name: &str,
    least: usize,
    default: &[usize],
) -> Result<Vec<usize>, ArgumentError> {
    let given = check::at_least(call, name, least)?;
    if given.is_empty() {
        return Ok(default.to_vec());
    }
    Ok(given)
}

impl Window {
    pub fn new(call: &Call, kernel: &[usize], params: WindowParams) -> Result<Self, ArgumentError> {
        let rank = kernel.len();
        let shape = &call.first().shape;
        let input = shape[shape.len() - rank..].to_vec();
        let stride = sizes_or(call, "stride", 1, kernel)?;
        let padding = sizes_or(call, "padding", 0, &vec![0; rank])?;
        let mut dilation = vec![1; rank];
        if params.has_dilation {
            dilation = sizes_or(call, "dilation", 1, &dilation)?;
        }
        if input.contains(&0) || kernel.contains(&0) {
            let problem = format!("a kernel of {kernel:?} cannot slide over a plane of {input:?}");
            let fix = "make every size at least 1";
            return Err(invalid(params.kernel_source, problem, fix));
        }
        let mut window = Self {
            output: input.clone(),
            input,
            kernel: kernel.to_vec(),
            stride,
            padding,
            dilation,
        };
        if call.get("padding").as_text() == Some("same") {
            if window.stride.iter().any(|&stride| stride != 1) {
                let fix = "use a stride of 1, or give the padding in numbers";
                return Err(invalid("padding", "`padding: same` cannot be strided", fix));
            }
            return Ok(window);
        }
        let ceil_mode = params.has_ceil_mode && call.flag("ceil_mode");
        for axis in 0..rank {
            window.output[axis] = window.output_size(axis, ceil_mode, params.kernel_source)?;
        }
        Ok(window)
    }

    fn output_size(
        &self,
        axis: usize,
        ceil_mode: bool,
        kernel_source: &str,
    ) -> Result<usize, ArgumentError> {
        let stride = self.stride[axis];
        let padding = self.padding[axis];
        let extent = self.extent(axis);
        let padded = self.input[axis].saturating_add(2 * padding);
        let overhang = if ceil_mode { stride - 1 } else { 0 };
        let Some(room) = padded.saturating_add(overhang).checked_sub(extent) else {
            let problem = format!(
                "the kernel {:?} is larger than its input {:?}: it spans {extent} where the \
                 padded input has {padded}",
                self.kernel, self.input
            );
            let fix = "use a smaller kernel or dilation, a larger input, or more padding";
            return Err(invalid(kernel_source, problem, fix));
        };
        // With `ceil_mode`, a last window that would start in the padding is dropped.
        let last_start = room / stride * stride;
        let drops_last = ceil_mode && last_start >= self.input[axis] + padding;
        Ok(room / stride + 1 - usize::from(drops_last))
    }

    /// The number of positions from the first tap to the last.
    fn extent(&self, axis: usize) -> usize {
        self.dilation[axis]
            .saturating_mul(self.kernel[axis] - 1)
            .saturating_add(1)
    }

    /// Whether some window has all of its taps in the padding, as a dilated one can.
    pub fn misses_input(&self) -> bool {
        (0..self.kernel.len()).any(|axis| self.misses_input_along(axis))
    }

    fn misses_input_along(&self, axis: usize) -> bool {
        if self.dilation[axis] <= self.input[axis] {
            return false;
        }
        let starting_in_padding = self.padding[axis]
            .div_ceil(self.stride[axis])
            .min(self.output[axis]);
        (0..starting_in_padding).any(|output| self.span(axis, output).count == 0)
    }

    /// The positions in the input that an output reads on one axis.
    fn span(&self, axis: usize, output: usize) -> Span {
        let origin = output * self.stride[axis];
        let padding = self.padding[axis];
        let step = self.dilation[axis];
        let taps_before = |position: usize| {
            let distance = position.saturating_sub(origin);
            distance.div_ceil(step).min(self.kernel[axis])
        };
        let skipped = taps_before(padding);
        let end = taps_before(padding + self.input[axis]);
        Span {
            first: (origin + skipped * step).saturating_sub(padding),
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
