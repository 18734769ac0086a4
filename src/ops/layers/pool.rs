//! Pools.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::window::Window;
use crate::backend::Fault;
use crate::bound::linear::Linear;
use crate::bound::{Bounds, Scene, selection};
use crate::judge::kinks::{Accepted, Query, Share, share_among_ties};
use crate::ops::check::{self, Invalid, invalid};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::{DType, numel};

pub fn ops() -> Vec<Op> {
    let max = "input: AnyTensor, kernel_size: int[2], stride: int[2] = none, padding: int[2] = 0, \
        dilation: int[2] = 1, ceil_mode: bool = false, return_indices: bool = false";
    let average = "input: Tensor, kernel_size: int[2], stride: int[2] = none, padding: int[2] = 0, \
        ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: int = none";
    let planes = |call: &Call| Rows::of_input(call.first().rank() - call.ints("kernel_size").len());
    vec![
        Op::new("max_pool2d", max, shape, max_model).rows(planes).kinks(max_kinks),
        Op::new("avg_pool2d", average, shape, average_model).rows(planes),
    ]
}

fn window(call: &Call) -> Result<Window, Invalid> {
    let kernel = check::at_least(call, "kernel_size", 1)?;
    check::rank(call.first(), kernel.len() + 1..=kernel.len() + 2, "[N, C, H, W] or [C, H, W]")?;
    Window::new(call, &kernel, "kernel_size")
}

/// The window of a call that has passed its shape rule.
fn checked(call: &Call) -> Window {
    window(call).unwrap_or_else(|_| unreachable!("the shape rule accepted this call"))
}

fn shape(call: &Call) -> Result<Vec<Output>, Invalid> {
    let window = window(call)?;
    if window.padding.iter().zip(&window.kernel).any(|(padding, kernel)| 2 * padding > *kernel) {
        let problem = format!(
            "padding {:?} is more than half the kernel {:?}",
            window.padding, window.kernel
        );
        return Err(invalid("padding", problem, "pad by at most half the kernel"));
    }
    if call.maybe_int("divisor_override") == Some(0) {
        return Err(invalid("divisor_override", "the divisor cannot be 0", "leave it out"));
    }
    let outer = &call.first().shape[..call.first().rank() - window.kernel.len()];
    if outer.last() == Some(&0) {
        return Err(invalid("input", "there are no channels", "give at least one"));
    }
    let mut outputs = single(call, &[outer, &window.output].concat())?;
    if call.flag("return_indices") {
        outputs.push(Output { name: "indices".into(), dtype: DType::I64, ..outputs[0].clone() });
    }
    Ok(outputs)
}

fn average_model(scene: &mut Scene) -> Result<Bounds, Fault> {
    let window = checked(scene.call);
    let (length, overlap) = (numel(&window.kernel), Some(window.overlap()));
    Linear { factors: &["input"], length, overlap, addend: None }.model(scene)
}

fn max_model(scene: &mut Scene) -> Result<Bounds, Fault> {
    let window = checked(scene.call);
    let mut bounds = selection::model(scene, window.overlap())?;
    if let Some(reach) = scene.reach() {
        let (x, peaks) = (scene.input("input"), scene.results.outputs[0].values());
        let contested = |members: &mut Vec<usize>, output: usize| {
            window.members(output, members);
            let furthest = members.iter().map(|&i| reach(x.at(i))).fold(0.0, f64::max);
            let rivals = members
                .iter()
                .filter(|&&i| x.values[i] + reach(x.at(i)) + furthest >= peaks[output]);
            (rivals.count() > 1).then_some(output)
        };
        bounds.doubt =
            (0..peaks.len()).into_par_iter().map_init(Vec::new, contested).flatten().collect();
    }
    Ok(bounds)
}

fn max_kinks(query: &Query) -> Accepted {
    let (window, x) = (checked(query.call), query.input("input"));
    let (x, plane, cells) = (x.view(), numel(&window.input), numel(&window.output));
    // Leaves in `members` those that equal the window's maximum, which is NaN if any is.
    let winners = |output: usize, members: &mut Vec<usize>| {
        window.members(output, members);
        let larger = |peak: f64, x: f64| if x > peak || x.is_nan() { x } else { peak };
        let peak = members.iter().map(|&i| x.at(i)).fold(f64::NEG_INFINITY, larger);
        members.retain(|&i| x.at(i) == peak || x.at(i).is_nan());
    };
    let mut members = Vec::new();
    match query.tensor {
        "indices" => Accepted::where_(query, |output| {
            winners(output, &mut members);
            members.iter().any(|&i| (i % plane) as f64 == query.got.at(output))
        }),
        "grad.input" => {
            let Some(upstream) = query.upstream() else { return Accepted::default() };
            let mut planes = BTreeMap::<usize, Vec<usize>>::new();
            query.wrong.iter().for_each(|&i| planes.entry(i / plane).or_default().push(i));
            let judge = |(index, wrong): (usize, Vec<usize>)| {
                let share = |output: usize| {
                    let mut members = Vec::new();
                    winners(output, &mut members);
                    Share { amount: upstream.view().at(output), members }
                };
                let shares: Vec<_> = (index * cells..(index + 1) * cells).map(share).collect();
                share_among_ties(query, &shares, &wrong)
            };
            planes.into_par_iter().map(judge).reduce(Accepted::default, Accepted::join)
        }
        _ => Accepted::default(),
    }
}
