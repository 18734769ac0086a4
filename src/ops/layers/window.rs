//! A window that slides over the trailing axes, as in convolutions and pools.

use crate::ops::Call;
use crate::ops::check::{self, Invalid, invalid};
use crate::tensor::numel;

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
    pub fn new(call: &Call, kernel: &[usize], source: &str) -> Result<Self, Invalid> {
        let shape = &call.first().shape;
        let input = shape[shape.len() - kernel.len()..].to_vec();
        let read = |name, least, default: &[usize]| {
            let given = check::at_least(call, name, least)?;
            Ok::<_, Invalid>(if given.is_empty() { default.to_vec() } else { given })
        };
        let stride = read("stride", 1, kernel)?;
        let padding = read("padding", 0, &vec![0; kernel.len()])?;
        let dilation = read("dilation", 1, &vec![1; kernel.len()])?;
        if input.contains(&0) || kernel.contains(&0) {
            let problem = format!("a kernel of {kernel:?} cannot slide over a plane of {input:?}");
            return Err(invalid(source, problem, "make every size at least 1"));
        }
        let kernel = kernel.to_vec();
        let mut window = Self { output: input.clone(), input, kernel, stride, padding, dilation };
        if call.text("padding") != "same" {
            window.fit(call.flag("ceil_mode"), source)?;
        } else if window.stride.iter().any(|&stride| stride != 1) {
            let fix = "use a stride of 1, or give the padding in numbers";
            return Err(invalid("padding", "`padding: same` cannot be strided", fix));
        }
        Ok(window)
    }

    fn fit(&mut self, ceil: bool, source: &str) -> Result<(), Invalid> {
        for axis in 0..self.kernel.len() {
            let (stride, padding) = (self.stride[axis], self.padding[axis]);
            let (extent, padded) = (self.extent(axis), self.input[axis] + 2 * padding);
            let Some(room) = (padded + if ceil { stride - 1 } else { 0 }).checked_sub(extent)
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
        self.dilation[axis].saturating_mul(self.kernel[axis] - 1).saturating_add(1)
    }

    /// The most windows that can hold any one element.
    pub fn overlap(&self) -> usize {
        let along = |axis: usize| {
            let windows = self.extent(axis).div_ceil(self.stride[axis]);
            windows.min(self.kernel[axis]).min(self.output[axis])
        };
        (0..self.kernel.len()).map(along).product()
    }

    /// Replaces `members` with the row-major input indices under the window of an output index.
    pub fn members(&self, output: usize, members: &mut Vec<usize>) {
        let mut cells = numel(&self.output);
        members.clear();
        members.push(output / cells);
        for axis in 0..self.kernel.len() {
            cells /= self.output[axis];
            let origin = output / cells % self.output[axis] * self.stride[axis];
            let outer = members.len();
            for member in 0..outer {
                for tap in 0..self.kernel[axis] {
                    let at = (origin + tap * self.dilation[axis]).wrapping_sub(self.padding[axis]);
                    if at < self.input[axis] {
                        members.push(members[member] * self.input[axis] + at);
                    }
                }
            }
            members.drain(..outer);
        }
    }
}
