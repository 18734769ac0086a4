//! Normalisations.

mod model;
mod probe;

use model::Norm;

use super::check_number;
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape};
use crate::tensor::{DType, Recipe, numel};

const RUNNING: [&str; 2] = ["running_mean", "running_var"];

pub fn ops() -> Vec<Op> {
    vec![
        batch_norm(),
        instance_norm(),
        group_norm(),
        layer_norm(),
        rms_norm(),
    ]
}

fn batch_norm() -> Op {
    let op = Op::new(
        "batch_norm",
        "input: Tensor, running_mean: Constant = none, running_var: Constant = none, /, \
         weight: Tensor = none, bias: Tensor = none, training: bool = false, \
         momentum: float = 0.1, eps: float = 1e-5",
        |call| ChannelNorm::Batch.shape(call),
        |context| Ok(ChannelNorm::Batch.model(context)),
    )
    .rows(|call| ChannelNorm::Batch.rows(call))
    .recipe(variance_recipe)
    .domain(variance_domain)
    .probe(|draw| probe::channels(draw, ChannelNorm::Batch));
    Op {
        updates: |call| ChannelNorm::Batch.updates(call),
        ..op
    }
}

fn instance_norm() -> Op {
    let op = Op::new(
        "instance_norm",
        "input: Tensor, running_mean: Constant = none, running_var: Constant = none, \
         weight: Tensor = none, bias: Tensor = none, use_input_stats: bool = true, \
         momentum: float = 0.1, eps: float = 1e-5",
        |call| ChannelNorm::Instance.shape(call),
        |context| Ok(ChannelNorm::Instance.model(context)),
    )
    .rows(|call| ChannelNorm::Instance.rows(call))
    .recipe(variance_recipe)
    .domain(variance_domain)
    .probe(|draw| probe::channels(draw, ChannelNorm::Instance));
    Op {
        updates: |call| ChannelNorm::Instance.updates(call),
        ..op
    }
}

fn group_norm() -> Op {
    let op = Op::new(
        "group_norm",
        "input: Tensor, num_groups: int, weight: Tensor = none, bias: Tensor = none, \
         eps: float = 1e-5",
        group_shape,
        |context| Ok(group_model(context)),
    )
    .rows(|_| Rows::of_input(1))
    .probe(probe::groups);
    Op {
        pieces: Some(group_pieces),
        ..op
    }
}

fn layer_norm() -> Op {
    Op::new(
        "layer_norm",
        "input: Tensor, normalized_shape: int[], weight: Tensor = none, bias: Tensor = none, \
         eps: float = 1e-5",
        trailing_shape,
        |context| Ok(trailing_norm(context.call).model(context)),
    )
    .rows(trailing_rows)
    .probe(|draw| probe::trailing(draw, &["weight", "bias"]))
}

fn rms_norm() -> Op {
    let op = Op::new(
        "rms_norm",
        "input: Tensor, normalized_shape: int[], weight: Tensor = none, eps: float = none",
        trailing_shape,
        |context| {
            let mut norm = trailing_norm(context.call);
            norm.centres = false;
            norm.has_bias = false;
            Ok(norm.model(context))
        },
    )
    .rows(trailing_rows)
    .probe(|draw| probe::trailing(draw, &["weight"]));
    Op {
        resolve: resolve_eps,
        ..op
    }
}

/// A norm that has statistics for each channel, and may keep running ones.
#[derive(Clone, Copy, PartialEq)]
enum ChannelNorm {
    /// The statistics are taken over the whole batch.
    Batch,
    /// Each sample has its own.
    Instance,
}

impl ChannelNorm {
    /// The flag that has the op take its statistics from the input.
    fn measuring_flag(self) -> &'static str {
        match self {
            Self::Batch => "training",
            Self::Instance => "use_input_stats",
        }
    }

    fn measures(self, call: &Call) -> bool {
        call.flag(self.measuring_flag())
    }

    /// Whether the call updates running statistics.
    fn tracks(self, call: &Call) -> bool {
        self.measures(call) && call.optional("running_mean").is_some()
    }

    fn updates(self, call: &Call) -> &'static [&'static str] {
        if self.tracks(call) { &RUNNING } else { &[] }
    }

    fn shape(self, call: &Call) -> Result<Vec<Output>, ArgumentError> {
        let input = call.first();
        check::rank(input, 2..=usize::MAX, "[N, C, ...]")?;
        self.check_running(call)?;
        let tracks_nothing = self == Self::Instance && self.tracks(call) && input.len() == 0;
        if input.shape[1] == 0 || tracks_nothing {
            let problem = format!("there are no statistics of an empty {:?}", input.shape);
            return Err(invalid("input", problem, "make every size at least 1"));
        }
        let has_one_sample = self == Self::Instance || input.shape[0] == 1;
        if self.measures(call) && has_one_sample && numel(&input.shape[2..]) == 1 {
            let problem = format!("in {:?}, each variance would be of one value", input.shape);
            return Err(invalid("input", problem, "give it more values per channel"));
        }
        check_number(call, "momentum", |_| true, "a number from 0 to 1")?;
        if self == Self::Batch && self.measures(call) {
            check_number(call, "eps", |eps| eps > 0.0, "a small positive number")?;
        }
        check_parameters(call, &input.shape[1..2])?;
        same_shape(call)
    }

    /// The running statistics come as a pair, and only a call that measures can do without them.
    fn check_running(self, call: &Call) -> Result<(), ArgumentError> {
        let is_given = |name: &str| call.optional(name).is_some();
        let needs_both = RUNNING.into_iter().any(is_given) || !self.measures(call);
        if needs_both && let Some(name) = RUNNING.into_iter().find(|name| !is_given(name)) {
            let flag = self.measuring_flag();
            let fix = format!("give both running statistics, or neither and `{flag}: true`");
            return Err(invalid(flag, format!("`{name}` is missing"), fix));
        }
        Ok(())
    }

    fn rows(self, call: &Call) -> Rows {
        let mixes_samples = match self {
            Self::Batch => self.measures(call),
            Self::Instance => self.tracks(call),
        };
        if mixes_samples {
            Rows::NONE
        } else {
            Rows::of_input(1)
        }
    }

    fn model(self, context: &ModelContext) -> Bounds {
        let call = context.call;
        let shape = &call.first().shape;
        let sizes = [shape[0], shape[1], numel(&shape[2..])];
        let rows = match self {
            Self::Batch => Lanes::new(&sizes, &[0, 2]),
            Self::Instance => Lanes::new(&sizes, &[2]),
        };
        let norm = Norm {
            measures: self.measures(call),
            tracks: self.tracks(call),
            staged: self == Self::Instance,
            ..Norm::new(rows, shape[1], 1)
        };
        norm.model(context)
    }
}

fn variance_recipe(_: &Call, name: &str) -> Option<Recipe> {
    (name == "running_var").then_some(Recipe::Range(0.5, 2.0))
}

fn variance_domain(_: &Call, name: &str, (least, _): (f64, f64)) -> Result<(), ArgumentError> {
    if name == "running_var" && least < 0.0 {
        let problem = "a variance cannot be negative";
        return Err(invalid(name, problem, "use `range: [0.5, 2]`"));
    }
    Ok(())
}

/// Checks `eps`, and that every tensor after the input has this shape and a fitting dtype.
fn check_parameters(call: &Call, shape: &[usize]) -> Result<(), ArgumentError> {
    let parameters = || call.tensors().skip(1);
    let names: Vec<_> = parameters().map(|tensor| tensor.name.as_str()).collect();
    for name in &names {
        check::shape(call, name, shape)?;
    }
    // Mixed precision keeps all of these in float32 beside a narrower input.
    let is_mixed =
        call.first().dtype != DType::F64 && parameters().all(|tensor| tensor.dtype == DType::F32);
    if !is_mixed {
        check::same_dtype(call, &names)?;
    }
    check_number(call, "eps", |eps| eps >= 0.0, "a small positive number")
}

fn group_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 2..=usize::MAX, "[N, C, ...]")?;
    let channels = call.first().shape[1];
    let groups = check::at_least(call, "num_groups", 1)?[0];
    if !channels.is_multiple_of(groups) {
        let divisors: Vec<_> = (1..=channels.min(4096))
            .filter(|&n| channels.is_multiple_of(n))
            .take(12)
            .collect();
        let problem = format!("{groups} groups do not divide the {channels} channels");
        let fix = format!("use a divisor of {channels}: {divisors:?}");
        return Err(invalid("num_groups", problem, fix));
    }
    check_parameters(call, &[channels])?;
    same_shape(call)
}

/// One sample of a large group norm is itself too large, so it is cut between its groups.
fn group_pieces(call: &Call, budget: usize) -> Vec<Call> {
    let input = call.first();
    let groups = call.int("num_groups") as usize;
    let sample_size = numel(&input.shape[1..]);
    if sample_size <= budget || input.len() == 0 {
        return Rows::of_input(1).cut(call, input.len(), budget);
    }
    let group_size = sample_size / groups;
    let channels_per_group = input.shape[1] / groups;
    let groups_per_piece = (budget / group_size).max(1);
    let mut pieces = Vec::new();
    for sample in 0..input.shape[0] {
        for first_group in (0..groups).step_by(groups_per_piece) {
            let count = groups_per_piece.min(groups - first_group);
            let channels = count * channels_per_group;
            let mut piece = call.clone();
            piece.set("num_groups", Attr::Int(count as i64));
            for tensor in piece.tensors_mut() {
                if tensor.name == "input" {
                    tensor.start = sample * sample_size + first_group * group_size;
                    tensor.shape[..2].copy_from_slice(&[1, channels]);
                } else {
                    tensor.start = first_group * channels_per_group;
                    tensor.shape = vec![channels];
                }
            }
            pieces.push(piece);
        }
    }
    pieces
}

fn group_model(context: &ModelContext) -> Bounds {
    let shape = &context.call.first().shape;
    let groups = context.call.int("num_groups") as usize;
    let rows = Lanes::new(&[shape[0] * groups, numel(&shape[1..]) / groups], &[1]);
    Norm::new(rows, groups, shape[1] / groups).model(context)
}

/// The shape rule of a norm over the axes of `normalized_shape`.
fn trailing_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let shape = &call.first().shape;
    let normalized = check::at_least(call, "normalized_shape", 0)?;
    if normalized.is_empty() || !shape.ends_with(&normalized) {
        let problem = format!("the input's shape {shape:?} does not end in {normalized:?}");
        let fix = "list the input's last sizes";
        return Err(invalid("normalized_shape", problem, fix));
    }
    check_parameters(call, &normalized)?;
    same_shape(call)
}

fn trailing_rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - call.ints("normalized_shape").len())
}

fn trailing_norm(call: &Call) -> Norm {
    let (outer, inner) = call.first().shape.split_at(trailing_rows(call).axes);
    let rows = Lanes::new(&[numel(outer), numel(inner)], &[1]);
    Norm {
        staged: true,
        ..Norm::new(rows, 1, numel(inner))
    }
}

/// The default is the machine epsilon of the format in which PyTorch computes.
fn resolve_eps(call: &mut Call) {
    if call.maybe_float("eps").is_some() {
        return;
    }
    let eps = if call.first().dtype == DType::F64 {
        f64::EPSILON
    } else {
        f32::EPSILON.into()
    };
    call.set("eps", Attr::Float(eps));
}
