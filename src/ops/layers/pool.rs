//! Pools with a sliding window.

use super::regions::Regions;
use super::window::{self, Window};
use super::{checked, planes};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::tensor::{DType, numel};

macro_rules! signature {
    ($input:literal, $rank:literal, $rest:expr) => {
        concat!(
            concat!("input: ", $input, ", kernel_size: int[", $rank, "], "),
            concat!(
                "stride: int[",
                $rank,
                "] = none, padding: int[",
                $rank,
                "] = 0, "
            ),
            $rest
        )
    };
}

macro_rules! max {
    ($name:literal, $input:literal, $rank:literal) => {{
        let signature = signature!(
            $input,
            $rank,
            concat!(
                concat!("dilation: int[", $rank, "] = 1, "),
                "ceil_mode: bool = false, return_indices: bool = false"
            )
        );
        let op = Op::new($name, signature, shape, |context| {
            regions(context.call).max_model(context)
        });
        Op {
            nan_as: Some(f64::NEG_INFINITY),
            ..op
        }
        .kinks(|query| regions(query.call).max_kinks(query))
        .probe(|draw| probe_max(draw, $rank))
    }};
}

macro_rules! average {
    ($name:literal, $rank:literal, $divisor:literal) => {{
        let signature = signature!(
            "Tensor",
            $rank,
            concat!(
                "ceil_mode: bool = false, count_include_pad: bool = true",
                $divisor
            )
        );
        Op::new($name, signature, shape, |context| {
            regions(context.call).average_model(context)
        })
        .probe(|draw| probe_average(draw, $rank))
    }};
}

pub fn ops() -> Vec<Op> {
    let ops = [
        max!("max_pool1d", "Tensor", 1),
        max!("max_pool2d", "AnyTensor", 2),
        max!("max_pool3d", "AnyTensor", 3),
        average!("avg_pool1d", 1, ""),
        average!("avg_pool2d", 2, ", divisor_override: int = none"),
        average!("avg_pool3d", 3, ", divisor_override: int = none"),
    ];
    let planes = |call: &Call| Rows::of_input(call.first().rank() - call.ints("kernel_size").len());
    ops.map(|op| op.rows(planes)).into()
}

fn window(call: &Call) -> Result<Window, ArgumentError> {
    let kernel = check::at_least(call, "kernel_size", 1)?;
    planes(call, kernel.len())?;
    Window::new(call, &kernel, "kernel_size")
}

fn regions(call: &Call) -> Regions {
    checked(window(call)).regions()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let window = window(call)?;
    let (kernel, input) = (&window.kernel, &window.input);
    if window
        .padding
        .iter()
        .zip(kernel)
        .any(|(padding, kernel)| 2 * padding > *kernel)
    {
        let problem = format!(
            "padding {:?} is more than half the kernel {kernel:?}",
            window.padding
        );
        return Err(invalid(
            "padding",
            problem,
            "pad by at most half the kernel",
        ));
    }
    if window.misses_input() {
        let problem = "a window steps over the whole input, and holds nothing but padding";
        return Err(invalid(
            "dilation",
            problem,
            "use a smaller dilation, or less padding",
        ));
    }
    if call.name == "avg_pool3d" && input.iter().zip(kernel).any(|(size, kernel)| size < kernel) {
        let problem =
            format!("PyTorch refuses a kernel {kernel:?} larger than its input {input:?}");
        return Err(invalid(
            "kernel_size",
            problem,
            "use a smaller kernel or a larger input",
        ));
    }
    if call.maybe_int("divisor_override") == Some(0) {
        return Err(invalid(
            "divisor_override",
            "the divisor cannot be 0",
            "leave it out",
        ));
    }
    if call.first().dtype == DType::Bool {
        return Err(invalid(
            "input",
            "a pool takes numbers, not bool",
            "use uint8",
        ));
    }
    outputs(call, &window.output)
}

/// The result of a pool with these spatial sizes, and its indices if they are asked for.
pub fn outputs(call: &Call, plane: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    let mut outputs = single(call, &[planes(call, plane.len())?, plane].concat())?;
    if call.flag("return_indices") {
        outputs.push(Output {
            name: "indices".into(),
            dtype: DType::I64,
            ..outputs[0].clone()
        });
    }
    Ok(outputs)
}

/// The channels of a pool or a resampling, which are few where the plane is large.
pub fn draw_channels(draw: &mut Draw, plane: &[usize]) -> usize {
    let channels = draw.count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 67");
    channels.min((20_000 / numel(plane).max(1)).max(2))
}

fn probe(draw: &mut Draw, rank: usize, dilation: &[usize], is_average: bool) {
    let mut plane = draw.plane("plane", rank);
    let levels = "2 | 1 | 3 | [1, 3, 2] | [2, 1, 4] | 5 | whole";
    let chosen = window::per_axis(draw, "kernel_size", levels, rank);
    let is_whole = matches!(chosen, Attr::Str(_));
    let kernel = if is_whole {
        plane.clone()
    } else {
        chosen.sizes(rank)
    };
    draw.set(
        "kernel_size",
        if is_whole {
            Attr::of_sizes(&kernel)
        } else {
            chosen
        },
    );
    window::draw_sizes(
        draw,
        ("stride", "- | 1 | 2 | 3 | [3, 2, 1] | [1, 1, 2]"),
        rank,
        1,
    );
    let wanted = window::per_axis(draw, "padding", "0 | 1 | 2 | [1, 0, 1] | [0, 1, 0]", rank);
    let padding: Vec<_> = wanted
        .sizes(rank)
        .iter()
        .zip(&kernel)
        .map(|(&pad, kernel)| pad.min(kernel / 2))
        .collect();
    if padding.iter().any(|&pad| pad > 0) {
        draw.set("padding", Attr::of_sizes(&padding));
    }
    draw.attr("ceil_mode", "- | true");
    let usable = if is_average && rank == 3 {
        vec![0; rank]
    } else {
        padding
    };
    window::make_room(&mut plane, &kernel, &usable, dilation);
    let channels = draw_channels(draw, &plane);
    let shape = [window::draw_outer(draw, channels), plane].concat();
    draw.input("input", &shape);
}

fn probe_max(draw: &mut Draw, rank: usize) {
    let dilation = window::draw_sizes(draw, ("dilation", "- | 2 | [2, 1, 3]"), rank, 1);
    probe(draw, rank, &dilation, false);
    draw.attr("return_indices", "- | true | false");
}

fn probe_average(draw: &mut Draw, rank: usize) {
    probe(draw, rank, &vec![1; rank], true);
    draw.attr("count_include_pad", "- | false");
    if rank > 1 {
        draw.attr("divisor_override", "- | 3");
    }
}
