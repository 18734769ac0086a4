//! Cases with one very long axis, and the others small.

use std::collections::HashSet;
use std::time::Duration;

use super::domain::{Drawn, GRADIENTS, NO_GRADIENTS, Picks, Request, Stretch, Subject};
use super::plan::singles;
use super::search::Searcher;
use crate::base::words::grouped;
use crate::ops::Attr;
use crate::outcome::Status;
use crate::protocol::CallError;
use crate::tensor::numel;

/// Sizes past what 16 bits count, and what a CUDA grid has on its second and third axis. The second
/// is for an axis that has to be a multiple of something.
const LONG: [usize; 2] = [65_539, 65_544];
/// The number of elements past which float32 cannot count.
const HUGE: usize = 1 << 24;
/// A case goes this far past [`HUGE`]. It is even, for an op that halves an axis.
const EXCESS: usize = 4098;
/// A size is left out if the smaller ones before it foretell a longer time than this.
const LONGEST: Duration = Duration::from_secs(15);
/// A time below this is mostly overhead, and says little of how it grows.
const NOTICEABLE: Duration = Duration::from_millis(40);
/// The sizes by which an axis of a spec climbs. Its cost may be the square of its size.
const RUNGS: [usize; 4] = [1025, 4099, 16_387, LONG[0]];
/// A spec's other axes have at most the first of these sizes that its kernel takes.
const OTHER_SIZES: [i64; 3] = [2, 16, i64::MAX];
/// A case of the catalog with more elements than this is not stretched further.
const LARGEST_BASE: usize = 2000;

/// How a climb through ever larger cases ended.
#[derive(Clone, Copy, PartialEq)]
enum Climb {
    /// The last case got a verdict, or an earlier one failed.
    Judged,
    Refused,
    Stopped(&'static str),
}

pub fn run(searcher: &mut Searcher) -> Result<(), CallError> {
    if let Some(why) = searcher.reason_to_stop() {
        searcher
            .notes
            .push(format!("no very long axis was tried: {why}"));
        return Ok(());
    }
    let huge = match searcher.domain.subject {
        Subject::Catalog(_) => {
            stretch_each_axis(searcher)?;
            huge_of_catalog(searcher)?
        }
        Subject::Spec(_) => lengthen_each_variable(searcher)?,
    };
    note(searcher, huge, "a tensor of more than 2^24 elements");
    Ok(())
}

fn note(searcher: &mut Searcher, climb: Climb, what: &str) {
    let why = match climb {
        Climb::Judged => return,
        Climb::Refused => "no such case got a verdict",
        Climb::Stopped(why) => why,
    };
    searcher
        .notes
        .push(format!("not checked: {what}, as {why}"));
}

/// Runs cases, each of which has `factor` times the size of the one before.
fn climb(searcher: &mut Searcher, requests: &[Request], factor: u32) -> Result<Climb, CallError> {
    let mut last = Duration::ZERO;
    let mut foretold = Duration::ZERO;
    for request in requests {
        if let Some(why) = searcher.reason_to_stop() {
            return Ok(Climb::Stopped(why));
        }
        if foretold > LONGEST {
            return Ok(Climb::Stopped("it would take too long"));
        }
        let Some(drawn) = searcher.domain.build(request) else {
            return Ok(Climb::Refused);
        };
        let ran = searcher.run(drawn)?;
        match ran.outcome.status {
            Status::Pass => {}
            status if status.is_failure() => return Ok(Climb::Judged),
            _ => return Ok(Climb::Refused),
        }
        let mut growth = f64::from(factor);
        if ran.time > NOTICEABLE && !last.is_zero() {
            growth = ran
                .time
                .div_duration_f64(last)
                .clamp(growth, growth * growth);
        }
        foretold = ran.time.mul_f64(growth);
        last = ran.time;
    }
    Ok(Climb::Judged)
}

fn stretched(base: &Request, input: &str, axis: usize, size: usize) -> Request {
    let mut request = base.clone();
    request.extras.is_large = true;
    request.extras.stretch = Some(Stretch {
        input: input.into(),
        axis,
        size,
    });
    request
}

/// Stretches each axis of each input, in every rank that it has and for every `dim`.
fn stretch_each_axis(searcher: &mut Searcher) -> Result<(), CallError> {
    let domain = searcher.domain;
    let mut axes = HashSet::new();
    let mut shapes = HashSet::new();
    for picks in singles(&searcher.factors, |choice| {
        !choice.common && !choice.factor.is_size
    }) {
        let request = searcher.request(picks);
        let Some(base) = domain
            .build(&request)
            .filter(|base| base.size() <= LARGEST_BASE)
        else {
            continue;
        };
        let dim = base.draft.op.attrs.get("dim");
        for (name, input) in &base.draft.inputs {
            let rank = input.shape.len();
            for axis in (0..rank).filter(|&axis| input.shape[axis] > 1) {
                let key = format!("{name} {rank} {axis} {dim:?}");
                if axes.contains(&key) {
                    continue;
                }
                let build = |size| domain.build(&stretched(&request, name, axis, size));
                let Some(drawn) = LONG.into_iter().find_map(build) else {
                    continue;
                };
                axes.insert(key);
                if shapes.insert(format!("{:?} {dim:?}", long_axes(&drawn)))
                    && searcher.reason_to_stop().is_none()
                {
                    searcher.run(drawn)?;
                }
            }
        }
    }
    Ok(())
}

/// For each axis of each input, whether it is long.
fn long_axes(drawn: &Drawn) -> Vec<Vec<bool>> {
    let are_long = |shape: &[usize]| shape.iter().map(|&size| size >= LONG[0]).collect();
    drawn.shapes().into_iter().map(are_long).collect()
}

/// Stretches the longest axis of the plainest case that can be, forward only.
fn huge_of_catalog(searcher: &mut Searcher) -> Result<Climb, CallError> {
    let domain = searcher.domain;
    let base = searcher
        .request(Picks::new())
        .with_word(GRADIENTS, NO_GRADIENTS);
    let Some(plain) = domain.build(&base) else {
        return Ok(Climb::Refused);
    };
    let mut axes = Vec::new();
    for (name, input) in &plain.draft.inputs {
        axes.extend(
            input
                .shape
                .iter()
                .enumerate()
                .map(|(axis, size)| (size, name, axis)),
        );
    }
    axes.sort_by_key(|&(size, ..)| std::cmp::Reverse(size));
    for (_, name, axis) in axes {
        let Some(sample) = domain.build(&stretched(&base, name, axis, HUGE)) else {
            continue;
        };
        let size = huge_size(&sample, HUGE);
        let requests = [size / 32 * 2, size].map(|size| stretched(&base, name, axis, size));
        return climb(searcher, &requests, 16);
    }
    Ok(Climb::Stopped("every axis is pinned"))
}

/// The size at which the largest input has more than [`HUGE`] elements, from a case at `size`.
fn huge_size(sample: &Drawn, size: usize) -> usize {
    let largest = sample.shapes().into_iter().map(numel).max().unwrap_or(size);
    let others = (largest / size).max(1);
    (HUGE / others + EXCESS).next_multiple_of(2)
}

/// Makes each free size of a spec long, and then one of them huge. Returns how the last went.
fn lengthen_each_variable(searcher: &mut Searcher) -> Result<Climb, CallError> {
    let mut variables = Vec::new();
    for (name, choice) in &searcher.factors {
        if choice.is_free_size() {
            variables.push((name.clone(), choice.factor.levels[0].as_int().unwrap_or(0)));
        }
    }
    variables.sort_by_key(|(_, plain)| std::cmp::Reverse(*plain));
    let mut huge = Climb::Stopped("no size of the spec could be made long");
    let mut is_huge_due = true;
    for (name, _) in &variables {
        let mut ended = Climb::Refused;
        let mut tried = Vec::new();
        for most in OTHER_SIZES {
            let small = variables.iter().filter(|(other, _)| other != name);
            let small: Picks = small
                .map(|(other, plain)| (other.clone(), Attr::Int(most.min(*plain))))
                .collect();
            if ended != Climb::Refused || tried.contains(&small) {
                continue;
            }
            tried.push(small.clone());
            let mut base = searcher.request(small);
            base.extras.is_large = true;
            let at = |size: usize| base.clone().with(name, Attr::Int(size as i64));
            ended = climb(searcher, &RUNGS.map(at), 4)?;
            if ended == Climb::Judged
                && is_huge_due
                && let Some(sample) = searcher.domain.build(&at(LONG[0]))
            {
                let size = huge_size(&sample, LONG[0]);
                let forward = |size| at(size).with_word(GRADIENTS, NO_GRADIENTS);
                huge = climb(
                    searcher,
                    &[size / 64, size / 16, size / 4, size].map(forward),
                    4,
                )?;
                is_huge_due = huge != Climb::Judged;
            }
        }
        note(
            searcher,
            ended,
            &format!("`{name}` at {}", grouped(LONG[0])),
        );
    }
    Ok(huge)
}
