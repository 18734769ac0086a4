//! Normalisations.

mod model;

use model::Norm;

use super::number;
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape};
use crate::tensor::{DType, Recipe, numel};

const RUNNING: [&str; 2] = ["running_mean", "running_var"];

pub fn ops() -> Vec<Op> {
    let batch = "input: Tensor, running_mean: Constant = none, running_var: Constant = none, /, \
        weight: Tensor = none, bias: Tensor = none, training: bool = false, \
        momentum: float = 0.1, eps: float = 1e-5";
    let instance = "input: Tensor, running_mean: Constant = none, running_var: Constant = none, \
        weight: Tensor = none, bias: Tensor = none, use_input_stats: bool = true, \
        momentum: float = 0.1, eps: float = 1e-5";
    let group = "input: Tensor, num_groups: int, weight: Tensor = none, bias: Tensor = none, \
        eps: float = 1e-5";
    let layer = "input: Tensor, normalized_shape: int[], weight: Tensor = none, \
        bias: Tensor = none, eps: float = 1e-5";
    let rms = "input: Tensor, normalized_shape: int[], weight: Tensor = none, eps: float = none";
    let per_channel = |name, signature| Op {
        recipe: |_, name| (name == "running_var").then_some(Recipe::Range(0.5, 2.0)),
        domain,
        updates: |call| if tracks(call) { &RUNNING } else { &[] },
        ..Op::new(name, signature, channel_shape, |context| {
            Ok(channel_model(context))
        })
        .rows(channel_rows)
    };
    let trailing = |name, signature| {
        Op::new(name, signature, layer_shape, |context| {
            Ok(layer_model(context))
        })
        .rows(layer_rows)
    };
    vec![
        per_channel("batch_norm", batch).probe(|draw| probe_channels(draw, true)),
        per_channel("instance_norm", instance).probe(|draw| probe_channels(draw, false)),
        Op {
            pieces: Some(group_pieces),
            ..Op::new("group_norm", group, group_shape, |context| {
                Ok(group_model(context))
            })
            .rows(|_| Rows::of_input(1))
            .probe(probe_groups)
        },
        trailing("layer_norm", layer).probe(|draw| probe_trailing(draw, &["weight", "bias"])),
        Op {
            resolve: resolve_eps,
            ..trailing("rms_norm", rms)
        }
        .probe(|draw| probe_trailing(draw, &["weight"])),
    ]
}

/// Whether a batch or instance norm takes its statistics from the input.
fn measures(call: &Call) -> bool {
    call.flag("training") || call.flag("use_input_stats")
}

/// Whether it also updates running statistics.
fn tracks(call: &Call) -> bool {
    measures(call) && call.optional("running_mean").is_some()
}

fn channel_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, is_batch) = (call.first(), call.name == "batch_norm");
    check::rank(input, 2..=usize::MAX, "[N, C, ...]")?;
    let switch = if is_batch {
        "training"
    } else {
        "use_input_stats"
    };
    let (mut missing, mut present) = (None, false);
    for name in RUNNING {
        present |= call.optional(name).is_some();
        missing = missing.or(call.optional(name).is_none().then_some(name));
    }
    if let Some(name) = missing.filter(|_| present || !measures(call)) {
        let fix = format!("give both running statistics, or neither and `{switch}: true`");
        return Err(invalid(switch, format!("`{name}` is missing"), fix));
    }
    if input.shape[1] == 0 || (!is_batch && tracks(call) && input.len() == 0) {
        let problem = format!("there are no statistics of an empty {:?}", input.shape);
        return Err(invalid("input", problem, "make every size at least 1"));
    }
    let inner = numel(&input.shape[2..]);
    if measures(call) && inner == 1 && (!is_batch || input.shape[0] == 1) {
        let problem = format!("in {:?}, each variance would be of one value", input.shape);
        return Err(invalid("input", problem, "give it more values per channel"));
    }
    number(call, "momentum", |_| true, "a number from 0 to 1")?;
    if call.flag("training") {
        number(call, "eps", |eps| eps > 0.0, "a small positive number")?;
    }
    affine(call, &input.shape[1..2])
}

fn domain(_: &Call, name: &str, (least, _): (f64, f64)) -> Result<(), ArgumentError> {
    match name == "running_var" && least < 0.0 {
        true => Err(invalid(
            name,
            "a variance cannot be negative",
            "use `range: [0.5, 2]`",
        )),
        false => Ok(()),
    }
}

fn channel_rows(call: &Call) -> Rows {
    if call.flag("training") || tracks(call) {
        Rows::NONE
    } else {
        Rows::of_input(1)
    }
}

fn group_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 2..=usize::MAX, "[N, C, ...]")?;
    let (channels, groups) = (
        call.first().shape[1],
        check::at_least(call, "num_groups", 1)?[0],
    );
    if channels % groups != 0 {
        let divisors: Vec<_> = (1..=channels.min(4096))
            .filter(|n| channels % n == 0)
            .take(12)
            .collect();
        let problem = format!("{groups} groups do not divide the {channels} channels");
        return Err(invalid(
            "num_groups",
            problem,
            format!("use a divisor of {channels}: {divisors:?}"),
        ));
    }
    affine(call, &[channels])
}

fn layer_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (shape, normalized) = (
        &call.first().shape,
        check::at_least(call, "normalized_shape", 0)?,
    );
    if normalized.is_empty() || !shape.ends_with(&normalized) {
        let problem = format!("the input's shape {shape:?} does not end in {normalized:?}");
        return Err(invalid(
            "normalized_shape",
            problem,
            "list the input's last sizes",
        ));
    }
    affine(call, &normalized)
}

fn layer_rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - call.ints("normalized_shape").len())
}

fn affine(call: &Call, shape: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    let parameters: Vec<_> = call.tensors().skip(1).collect();
    let names: Vec<_> = parameters
        .iter()
        .map(|tensor| tensor.name.as_str())
        .collect();
    names
        .iter()
        .try_for_each(|name| check::shape(call, name, shape))?;
    // Mixed precision keeps all of these in float32 beside a narrower input.
    if call.first().dtype.size() > 4 || parameters.iter().any(|t| t.dtype != DType::F32) {
        check::same_dtype(call, &names)?;
    }
    number(call, "eps", |eps| eps >= 0.0, "a small positive number")?;
    same_shape(call)
}

/// The default is the machine epsilon of the format in which PyTorch computes.
fn resolve_eps(call: &mut Call) {
    let is_double = call.first().dtype == DType::F64;
    if call.maybe_float("eps").is_none() {
        call.set(
            "eps",
            Attr::Float(if is_double {
                f64::EPSILON
            } else {
                f32::EPSILON.into()
            }),
        );
    }
}

/// One sample of a large group norm is itself too large, so it is cut between its groups.
fn group_pieces(call: &Call, budget: usize) -> Vec<Call> {
    let (input, groups) = (call.first(), call.int("num_groups") as usize);
    let sample = numel(&input.shape[1..]);
    if sample <= budget || input.len() == 0 {
        return Rows::of_input(1).cut(call, input.len(), budget);
    }
    let (step, width) = ((budget / (sample / groups)).max(1), input.shape[1] / groups);
    let piece = |batch: usize, first: usize| {
        let (mut piece, count) = (call.clone(), step.min(groups - first));
        piece.set("num_groups", Attr::Int(count as i64));
        for tensor in piece.tensors_mut() {
            if tensor.name == "input" {
                tensor.start = batch * sample + first * (sample / groups);
                tensor.shape[..2].copy_from_slice(&[1, count * width]);
            } else {
                (tensor.start, tensor.shape) = (first * width, vec![count * width]);
            }
        }
        piece
    };
    (0..input.shape[0])
        .flat_map(|n| (0..groups).step_by(step).map(move |g| piece(n, g)))
        .collect()
}

fn channel_model(context: &ModelContext) -> Bounds {
    let (call, shape) = (context.call, &context.call.first().shape);
    let is_batch = call.name == "batch_norm";
    let sizes = [shape[0], shape[1], numel(&shape[2..])];
    let lanes = Lanes::new(&sizes, if is_batch { &[0, 2] } else { &[2] });
    let norm = Norm::new(lanes, shape[1], 1);
    Norm {
        measures: measures(call),
        tracks: tracks(call),
        staged: !is_batch,
        ..norm
    }
    .model(context)
}

fn group_model(context: &ModelContext) -> Bounds {
    let (shape, groups) = (
        &context.call.first().shape,
        context.call.int("num_groups") as usize,
    );
    let lanes = Lanes::new(&[shape[0] * groups, numel(&shape[1..]) / groups], &[1]);
    Norm::new(lanes, groups, shape[1] / groups).model(context)
}

fn layer_model(context: &ModelContext) -> Bounds {
    let (outer, inner) = context
        .call
        .first()
        .shape
        .split_at(layer_rows(context.call).axes);
    let norm = Norm::new(
        Lanes::new(&[numel(outer), numel(inner)], &[1]),
        1,
        numel(inner),
    );
    Norm {
        centres: context.call.name != "rms_norm",
        staged: true,
        ..norm
    }
    .model(context)
}

/// `[N, C, ...]`, with `groups` times as many channels as are chosen.
fn draw_image(draw: &mut Draw, groups: usize) -> Vec<usize> {
    let levels = "[4, 5] | [] | [1] | [2] | [67] | [4099] | [1, 1] | [8, 8] | [9, 17] | [33, 15] \
        | [64, 64] | [96, 96] | [259, 257] | [3, 4, 5] | [17, 16, 15]";
    let plane = draw.choose("plane", levels).sizes(1);
    let room = (40_000 / numel(&plane) / groups).max(1);
    let channels = draw
        .count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 65")
        .min(room);
    let batch = draw
        .count("batch", "2 | 1 | 0 | 3 | 9 | 300")
        .min((room / channels).max(2));
    [&[batch, groups * channels], &plane[..]].concat()
}

fn draw_affine(draw: &mut Draw, names: &[&str], shape: &[usize]) {
    for name in names {
        draw.optional(name, shape);
    }
    draw.attr("eps", "- | 0.1 | 1e-8");
}

fn probe_channels(draw: &mut Draw, is_batch: bool) {
    let mut shape = draw_image(draw, 1);
    // PyTorch's instance norm has no backward pass for an empty batch.
    shape[0] = shape[0].max(usize::from(!is_batch));
    draw.input("input", &shape).multiplied();
    let statistics = draw.word("statistics", "measured | tracked | running");
    match (is_batch, statistics == "running") {
        (true, false) => draw.set("training", Attr::Bool(true)),
        (false, true) => draw.set("use_input_stats", Attr::Bool(false)),
        _ => {}
    }
    if statistics != "measured" {
        draw.input("running_mean", &shape[1..2]);
        draw.input("running_var", &shape[1..2])
            .data(Data::Within(0.0, 2.0));
    }
    if statistics == "tracked" {
        draw.attr("momentum", "- | 0.7 | 1.0 | 0.0");
    }
    draw_affine(draw, &["weight", "bias"], &shape[1..2]);
}

fn probe_groups(draw: &mut Draw) {
    let groups = draw.attr("num_groups", "2 | 1 | 3 | 32").sizes(1)[0];
    let shape = draw_image(draw, groups);
    draw.input("input", &shape).multiplied();
    draw_affine(draw, &["weight", "bias"], &shape[1..2]);
}

fn probe_trailing(draw: &mut Draw, parameters: &[&str]) {
    let length = draw.size("length", Size::Long);
    let mut outer = draw
        .choose("rows", "[2] | [] | [1] | [0] | [2, 3] | [67] | [4099]")
        .sizes(1);
    if let Some(rows) = outer.last_mut() {
        *rows = (40_000 / length.max(1)).max(1).min(*rows);
    }
    let normalized = match draw.count("normalized axes", "1 | 2 | 3") {
        1 => vec![length],
        2 => vec![3, length.div_ceil(3)],
        _ => vec![2, length.div_ceil(4), 2],
    };
    draw.input("input", &[&outer[..], &normalized].concat())
        .multiplied();
    draw.set("normalized_shape", Attr::of_sizes(&normalized));
    draw_affine(draw, parameters, &normalized);
}
