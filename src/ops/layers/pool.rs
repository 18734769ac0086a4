//! Pools with a sliding window.

use super::drawing::{self, SizesAttr};
use super::regions::Regions;
use super::window::{Window, WindowParams};
use super::{checked, outer_sizes};
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    vec![
        max_pool(
            "max_pool1d",
            "input: Tensor, kernel_size: int[1], stride: int[1] | [] = none, padding: int[1] = 0, \
             dilation: int[1] = 1, ceil_mode: bool = false, return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 1)),
        max_pool(
            "max_pool2d",
            "input: AnyTensor, kernel_size: int[2], stride: int[2] | [] = none, padding: int[2] = 0, \
             dilation: int[2] = 1, ceil_mode: bool = false, return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 2)),
        max_pool(
            "max_pool3d",
            "input: AnyTensor, kernel_size: int[3], stride: int[3] | [] = none, padding: int[3] = 0, \
             dilation: int[3] = 1, ceil_mode: bool = false, return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 3)),
        Op::new(
            "avg_pool1d",
            "input: Tensor, kernel_size: int[1], stride: int[1] | [] = none, padding: int[1] = 0, \
             ceil_mode: bool = false, count_include_pad: bool = true",
            |call| AVERAGE_1D.shape(call),
            |context| AVERAGE_1D.model(context),
        )
        .rows(rows)
        .probe(|draw| AVERAGE_1D.probe(draw)),
        Op::new(
            "avg_pool2d",
            "input: Tensor, kernel_size: int[2], stride: int[2] | [] = none, padding: int[2] = 0, \
             ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: int = none",
            |call| AVERAGE_2D.shape(call),
            |context| AVERAGE_2D.model(context),
        )
        .rows(rows)
        .probe(|draw| AVERAGE_2D.probe(draw)),
        Op::new(
            "avg_pool3d",
            "input: Tensor, kernel_size: int[3], stride: int[3] | [] = none, padding: int[3] = 0, \
             ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: int = none",
            |call| AVERAGE_3D.shape(call),
            |context| AVERAGE_3D.model(context),
        )
        .rows(rows)
        .probe(|draw| AVERAGE_3D.probe(draw)),
    ]
}

const MAX_WINDOW: WindowParams = WindowParams {
    kernel_source: "kernel_size",
    has_dilation: true,
    has_ceil_mode: true,
};

const AVERAGE_WINDOW: WindowParams = WindowParams {
    has_dilation: false,
    ..MAX_WINDOW
};

fn rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - call.ints("kernel_size").len())
}

fn window(call: &Call, params: WindowParams) -> Result<Window, ArgumentError> {
    let kernel = check::at_least(call, "kernel_size", 1)?;
    outer_sizes(call, kernel.len())?;
    let window = Window::new(call, &kernel, params)?;
    let padding = &window.padding;
    if (0..kernel.len()).any(|axis| 2 * padding[axis] > kernel[axis]) {
        let problem = format!("padding {padding:?} is more than half the kernel {kernel:?}");
        let fix = "pad by at most half the kernel";
        return Err(invalid("padding", problem, fix));
    }
    if window.misses_input() {
        let problem = "a window steps over the whole input, and holds nothing but padding";
        let fix = "use a smaller dilation, or less padding";
        return Err(invalid("dilation", problem, fix));
    }
    Ok(window)
}

/// The result of a pool with these spatial sizes.
pub fn outputs(call: &Call, plane: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    let outer = outer_sizes(call, plane.len())?;
    single(call, &[outer, plane].concat())
}

/// The result of a max pool with these spatial sizes, and its indices if they are asked for.
pub fn max_outputs(call: &Call, plane: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    let mut outputs = outputs(call, plane)?;
    if call.flag("return_indices") {
        outputs.push(Output {
            name: "indices".into(),
            dtype: DType::I64,
            ..outputs[0].clone()
        });
    }
    Ok(outputs)
}

fn max_pool(name: &'static str, signature: &'static str) -> Op {
    Op::new(name, signature, max_shape, |context| {
        max_regions(context.call).max_model(context)
    })
    .optional_outputs(&["indices"])
    .nan_as(f64::NEG_INFINITY)
    .kinks(|query| max_regions(query.call).max_kinks(query))
    .rows(rows)
}

fn max_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let window = window(call, MAX_WINDOW)?;
    if call.first().dtype == DType::Bool {
        let problem = "a pool takes numbers, not bool";
        return Err(invalid("input", problem, "use uint8"));
    }
    max_outputs(call, &window.output)
}

fn max_regions(call: &Call) -> Regions {
    checked(window(call, MAX_WINDOW)).regions()
}

/// What differs between the average pools.
struct AveragePool {
    rank: usize,
    has_divisor_override: bool,
    /// Whether PyTorch takes a kernel that fits only once the input is padded.
    padding_makes_room: bool,
}

const AVERAGE_1D: AveragePool = AveragePool {
    rank: 1,
    has_divisor_override: false,
    padding_makes_room: true,
};

const AVERAGE_2D: AveragePool = AveragePool {
    rank: 2,
    has_divisor_override: true,
    padding_makes_room: true,
};

const AVERAGE_3D: AveragePool = AveragePool {
    rank: 3,
    has_divisor_override: true,
    padding_makes_room: false,
};

impl AveragePool {
    fn shape(&self, call: &Call) -> Result<Vec<Output>, ArgumentError> {
        let window = window(call, AVERAGE_WINDOW)?;
        let Window { input, kernel, .. } = &window;
        let needs_padding = (0..kernel.len()).any(|axis| input[axis] < kernel[axis]);
        if needs_padding && !self.padding_makes_room {
            let problem =
                format!("PyTorch refuses a kernel {kernel:?} larger than its input {input:?}");
            let fix = "use a smaller kernel or a larger input";
            return Err(invalid("kernel_size", problem, fix));
        }
        if self.has_divisor_override && call.maybe_int("divisor_override") == Some(0) {
            let problem = "the divisor cannot be 0";
            return Err(invalid("divisor_override", problem, "leave it out"));
        }
        outputs(call, &window.output)
    }

    fn model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        let regions = checked(window(context.call, AVERAGE_WINDOW)).regions();
        if self.has_divisor_override {
            regions.average_model(context, &["divisor_override"])
        } else {
            regions.average_model(context, &[])
        }
    }

    fn probe(&self, draw: &mut Draw) {
        let mut drawn = DrawnWindow::new(draw, self.rank);
        if !self.padding_makes_room {
            drawn.padding.fill(0);
        }
        drawn.add_input(draw, &vec![1; self.rank]);
        draw.attr("count_include_pad", "- | false");
        if self.has_divisor_override {
            draw.attr("divisor_override", "- | 3 | +-2");
        }
    }
}

fn probe_max(draw: &mut Draw, rank: usize) {
    const DILATION: SizesAttr = SizesAttr {
        name: "dilation",
        levels: "- | 2 | [2, 1, 3]",
        default: 1,
    };
    let dilation = DILATION.draw(draw, rank);
    DrawnWindow::new(draw, rank).add_input(draw, &dilation);
    draw.attr("return_indices", "- | true | false");
}

/// The window of a probe case, and a plane that may still be too small for it.
struct DrawnWindow {
    plane: Vec<usize>,
    kernel: Vec<usize>,
    padding: Vec<usize>,
}

impl DrawnWindow {
    /// Chooses and sets the attributes that all pools have.
    fn new(draw: &mut Draw, rank: usize) -> Self {
        const STRIDE: SizesAttr = SizesAttr {
            name: "stride",
            levels: "- | 1 | 2 | 3 | [3, 2, 1] | [1, 1, 2] | +[]",
            default: 1,
        };
        let plane = draw.plane("plane", rank);
        let levels = "2 | 1 | 3 | [1, 3, 2] | [2, 1, 4] | 5 | whole";
        let kernel_size = match drawing::per_axis(draw, "kernel_size", levels, rank) {
            Attr::Str(_) => Attr::of_sizes(&plane),
            sizes => sizes,
        };
        let kernel = kernel_size.sizes(rank);
        draw.set("kernel_size", kernel_size);
        STRIDE.draw(draw, rank);

        let levels = "0 | 1 | 2 | [1, 0, 1] | [0, 1, 0]";
        let mut padding = drawing::per_axis(draw, "padding", levels, rank).sizes(rank);
        for (padding, kernel) in padding.iter_mut().zip(&kernel) {
            *padding = (kernel / 2).min(*padding);
        }
        if padding.iter().any(|&padding| padding > 0) {
            draw.set("padding", Attr::of_sizes(&padding));
        }
        draw.attr("ceil_mode", "- | true");
        Self {
            plane,
            kernel,
            padding,
        }
    }

    fn add_input(mut self, draw: &mut Draw, dilation: &[usize]) {
        drawing::make_room(&mut self.plane, &self.kernel, &self.padding, dilation);
        drawing::input_of_planes(draw, &self.plane);
    }
}
