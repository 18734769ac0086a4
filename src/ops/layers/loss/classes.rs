//! Losses over the scores of classes, which lie along the input's second axis.

use super::{
    PROBABILITIES, Reduction, WEIGHTS, draw_weight, is_held, is_reduced, kept, narrowed, outputs,
};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::layers::check_number;
use crate::ops::maths::softmax::Normaliser;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Recipe, numel};

pub fn ops() -> Vec<Op> {
    let cross_entropy = Op::new(
        "cross_entropy",
        "input: Tensor, target: AnyTensor, weight: Constant = none, ignore_index: int = -100, \
         reduction: mean | sum | none = mean, label_smoothing: float = 0",
        smoothed_shape,
        |context| {
            let smoothing = context.call.float("label_smoothing");
            Ok(Loss::new(context, Scores::Logits, smoothing).model(context))
        },
    )
    .probe(|draw| {
        probe(
            draw,
            &format!("{INDICES} | probabilities: the targets are probabilities"),
        );
        draw.attr("label_smoothing", "- | 0.1 | 1.0");
    });
    let nll_loss = Op::new(
        "nll_loss",
        "input: Tensor, target: Index, weight: Constant = none, ignore_index: int = -100, \
         reduction: mean | sum | none = mean",
        shape,
        |context| Ok(Loss::new(context, Scores::LogProbabilities, 0.0).model(context)),
    )
    .probe(|draw| probe(draw, INDICES));
    let complete = |op: Op| op.rows(rows).recipe(recipe).domain(domain);
    vec![complete(cross_entropy), complete(nll_loss)]
}

fn class_axis(call: &Call) -> usize {
    usize::from(call.first().rank() > 1)
}

fn classes(call: &Call) -> usize {
    let shape = &call.first().shape;
    shape.get(class_axis(call)).copied().unwrap_or(0)
}

/// Whether the target holds a probability for every class, rather than the index of one.
fn is_soft(call: &Call) -> bool {
    call.tensor("target").dtype.is_float()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    let target = call.tensor("target");
    check::rank(input, 1..=usize::MAX, "[N, classes, ...] or [classes]")?;
    if classes(call) == 0 {
        let problem = "there are no classes";
        return Err(invalid("input", problem, "give at least one"));
    }
    let mut terms = input.shape.clone();
    terms.remove(class_axis(call));
    if is_soft(call) {
        check_soft_target(call, &terms)?;
    } else if target.dtype == DType::I64 || (target.dtype == DType::U8 && input.rank() <= 2) {
        check::shape(call, "target", &terms)?;
    } else {
        let problem = format!("class indices cannot be {}", target.dtype);
        return Err(invalid("target", problem, "use int64"));
    }
    check::shape(call, "weight", &[classes(call)])?;
    check::same_dtype(call, &["weight"])?;
    outputs(call, &terms)
}

fn check_soft_target(call: &Call, terms: &[usize]) -> Result<(), ArgumentError> {
    let shape = &call.tensor("target").shape;
    if *shape != call.first().shape {
        let problem =
            format!("a floating target holds probabilities, and {shape:?} has none for each class");
        let fix = format!(
            "for class indices, use `{{shape: {terms:?}, dtype: int64}}`; for probabilities, the \
             input's shape"
        );
        return Err(invalid("target", problem, fix));
    }
    if call.int("ignore_index") >= 0 {
        let problem = "a target of probabilities has no index to ignore";
        return Err(invalid("ignore_index", problem, "leave it out"));
    }
    check::same_dtype(call, &["target"])
}

fn smoothed_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let outputs = shape(call)?;
    let is_share = |x: f64| (0.0..=1.0).contains(&x);
    check_number(call, "label_smoothing", is_share, "a number from 0 to 1")?;
    Ok(outputs)
}

fn rows(call: &Call) -> Rows {
    let axes = if is_reduced(call) {
        0
    } else {
        class_axis(call)
    };
    Rows {
        inputs: &["input", "target"],
        axes,
    }
}

fn recipe(call: &Call, name: &str) -> Option<Recipe> {
    match name {
        "target" if is_soft(call) => Some(PROBABILITIES),
        "target" => Some(Recipe::Range(0.0, classes(call) as f64)),
        "weight" => Some(WEIGHTS),
        _ => None,
    }
}

fn domain(call: &Call, name: &str, (least, greatest): (f64, f64)) -> Result<(), ArgumentError> {
    if name != "target" || is_soft(call) {
        return Ok(());
    }
    let count = classes(call);
    let ignored = call.int("ignore_index") as f64;
    for index in [least, greatest] {
        if !(0.0..count as f64).contains(&index) && index != ignored {
            let problem = format!("{index} is not one of {count} classes, nor the `ignore_index`");
            return Err(invalid(name, problem, format!("use `range: [0, {count}]`")));
        }
    }
    Ok(())
}

/// What the input of a loss holds.
#[derive(Clone, Copy, PartialEq)]
enum Scores {
    /// The loss first takes their log-softmax.
    Logits,
    LogProbabilities,
}

/// The log-probabilities of each row, or `None` where the softmax has no limit.
type Logs = [Option<Vec<Approx>>];

/// Either loss is minus the sum, over a row's classes, of a coefficient times a log-probability.
struct Loss<'a> {
    arith: Arith,
    rows: Lanes,
    x: Operand<'a>,
    target: Operand<'a>,
    weight: Option<Operand<'a>>,
    scores: Scores,
    is_soft: bool,
    ignore_index: f64,
    smoothing: f64,
}

impl<'a> Loss<'a> {
    fn new(context: &ModelContext<'a>, scores: Scores, smoothing: f64) -> Self {
        let call = context.call;
        Self {
            arith: context.arith,
            rows: Lanes::new(&call.first().shape, &[class_axis(call)]),
            x: context.input("input"),
            target: context.input("target"),
            weight: context.optional("weight"),
            scores,
            is_soft: is_soft(call),
            ignore_index: call.int("ignore_index") as f64,
            smoothing,
        }
    }

    fn model(&self, context: &ModelContext) -> Bounds {
        let rows = &self.rows;
        let reduction = Reduction::new(context, || {
            self.arith.sum(rows.count, |row| self.weight_in_mean(row))
        });
        let logs = rows.map(|row| self.logs(row));
        let terms = rows.map(|row| match &logs[row] {
            Some(logs) => self.term(row, logs),
            None => Approx::WAIVED,
        });
        let length = match self.scores {
            Scores::Logits => rows.length,
            Scores::LogProbabilities => 1,
        };
        let mut bounds = Bounds::of(reduction.output(&terms, length));
        let Some(term_gradient) = reduction.term_gradients(context) else {
            return bounds;
        };
        if context.wants("target") {
            bounds = bounds.with("target", self.target_gradient(&logs, &term_gradient));
        }
        bounds.with("input", self.input_gradient(&logs, &term_gradient))
    }

    fn weight(&self, class: usize) -> Approx {
        match &self.weight {
            Some(weight) => weight.at(class),
            None => Approx::exact(1.0),
        }
    }

    fn is_ignored(&self, row: usize) -> bool {
        !self.is_soft && self.target.values[row] == self.ignore_index
    }

    /// What a row adds to the divisor of a mean.
    fn weight_in_mean(&self, row: usize) -> Approx {
        if self.is_soft {
            Approx::exact(1.0)
        } else if self.is_ignored(row) {
            Approx::default()
        } else {
            self.weight(self.target.values[row] as usize)
        }
    }

    /// The coefficient of a class, or `None` for one that the row's loss does not read.
    fn coefficient(&self, row: usize, class: usize) -> Option<Approx> {
        if self.is_ignored(row) {
            return None;
        }
        let wanted = if self.is_soft {
            self.target.at(self.rows.index(row, class))
        } else {
            Approx::exact(f64::from(self.target.values[row] == class as f64))
        };
        if self.smoothing == 0.0 {
            let is_read = self.is_soft || wanted.value == 1.0;
            return is_read.then(|| wanted * self.weight(class));
        }
        let stored = |x| self.arith.stored(x);
        let smoothing = Approx::constant(self.smoothing);
        let spread = stored(smoothing / self.rows.length as f64).share();
        let kept = stored(1.0 - smoothing).share();
        let smoothed = stored(stored(wanted * kept) + spread);
        Some(smoothed * self.weight(class))
    }

    /// A row's log-probabilities, which PyTorch stores. `None` if the softmax has no limit there.
    fn logs(&self, row: usize) -> Option<Vec<Approx>> {
        let score = |class| self.x.at(self.rows.index(row, class));
        let scores: Vec<_> = (0..self.rows.length).map(score).collect();
        if self.scores == Scores::LogProbabilities {
            return Some(scores);
        }
        let values = scores.iter().map(|x| x.value);
        if !values.fold(f64::NEG_INFINITY, f64::max).is_finite() {
            return None;
        }
        let normaliser = Normaliser::of(self.arith, scores.len(), |class| scores[class]);
        let log = |&x: &Approx| self.arith.stored(normaliser.log_probability(x));
        Some(scores.iter().map(log).collect())
    }

    /// A stored value times a coefficient, which is most often just 1.
    fn weighted(&self, factor: Approx, x: Approx) -> Approx {
        if factor.value == 1.0 && is_held(self.arith, factor) {
            return factor * x;
        }
        self.arith.stored(kept(self.arith, factor) * x)
    }

    /// The loss of one row.
    fn term(&self, row: usize, logs: &[Approx]) -> Approx {
        if self.is_ignored(row) {
            return Approx::default();
        }
        let product = |class: usize| match self.coefficient(row, class) {
            Some(factor) => self.weighted(factor, logs[class]),
            None => Approx::default(),
        };
        if !self.is_soft && self.smoothing == 0.0 {
            return -product(self.target.values[row] as usize);
        }
        // A class that cannot occur and is not wanted adds 0 in the limit, and NaN in arithmetic.
        let is_undefined =
            |class: usize| logs[class].value.is_infinite() && product(class).value.is_nan();
        if (0..logs.len()).any(is_undefined) {
            return Approx::WAIVED;
        }
        -narrowed(self.arith.sum(logs.len(), product))
    }

    fn input_gradient(
        &self,
        logs: &Logs,
        term_gradient: &(impl Fn(usize) -> Approx + Sync),
    ) -> Errors {
        let arith = self.arith;
        self.rows.errors(|row, lane| {
            let Some(logs) = &logs[row] else {
                return lane.fill(|_| Approx::UNKNOWN);
            };
            let of_log = |class| match self.coefficient(row, class) {
                Some(factor) => self.weighted(factor, term_gradient(row)),
                None => Approx::default(),
            };
            if self.scores == Scores::LogProbabilities {
                return lane.fill(of_log);
            }
            let total = arith.sum(logs.len(), of_log);
            lane.fill(|class| arith.stored(logs[class].exp()) * total - of_log(class));
        })
    }

    fn target_gradient(
        &self,
        logs: &Logs,
        term_gradient: &(impl Fn(usize) -> Approx + Sync),
    ) -> Errors {
        let arith = self.arith;
        let kept = arith.stored(1.0 - Approx::constant(self.smoothing));
        self.rows.errors(|row, lane| {
            let Some(logs) = &logs[row] else {
                return lane.fill(|_| Approx::UNKNOWN);
            };
            lane.fill(|class| {
                let weighted = arith.stored(term_gradient(row) * self.weight(class));
                arith.stored(weighted * logs[class]) * kept
            });
        })
    }
}

/// `targets` lists the kinds of target that the op takes.
const INDICES: &str = "indices | ignoring_a_class | ignoring_some: some targets are ignored \
    | +ignoring_the_last | +ignoring_minus_one";

fn probe(draw: &mut Draw, targets: &str) {
    let mut classes = draw.size("classes", Size::Long).max(1);
    let levels = "[3] | [] | [1] | [0] | [67] | [4099] | [70001] | [2, 5] | [2, 3, 4] | [2, 33, 65] \
        | +[2, 1, 2, 3]";
    let mut terms = draw.choose("terms", levels).sizes(1);
    let term_count = numel(&terms);
    // In a case that is too large, whichever of the two is the smaller gives way.
    if term_count * classes > 100_000 {
        if term_count > classes {
            classes = (100_000 / term_count).max(2);
        } else {
            for (axis, size) in terms.iter_mut().enumerate() {
                *size = if axis == 0 { 2 } else { 1 };
            }
        }
    }
    let mut shape = terms.clone();
    shape.insert(terms.len().min(1), classes);
    draw.input("input", &shape).multiplied();
    draw.attr("reduction", "- | none | sum");
    let kind = draw.word("target", targets);
    if kind == "probabilities" {
        let data = Data::Within(0.0, 2.0 / (classes + 1) as f64);
        draw.input("target", &shape).data(data);
    } else {
        match kind.as_str() {
            "ignoring_a_class" => draw.set("ignore_index", Attr::Int(0)),
            "ignoring_the_last" => draw.set("ignore_index", Attr::Int(classes as i64 - 1)),
            "ignoring_minus_one" => draw.set("ignore_index", Attr::Int(-1)),
            _ => {}
        }
        let data = if kind == "ignoring_some" {
            partly_ignored(draw.seed, numel(&terms), classes, -100.0)
        } else if kind == "ignoring_minus_one" {
            partly_ignored(draw.seed, numel(&terms), classes, -1.0)
        } else {
            Data::Within(0.0, classes as f64)
        };
        draw.input("target", &terms).dtype(DType::I64).data(data);
    }
    draw_weight(draw, "weight", &[classes]);
}

/// Class indices, of which every third is `ignored`.
fn partly_ignored(seed: u64, count: usize, classes: usize, ignored: f64) -> Data {
    let stream = Stream::new(seed, "target");
    let label = |i: usize| {
        if i % 3 == 1 {
            ignored
        } else {
            (stream.fraction(i) * classes as f64).floor()
        }
    };
    Data::Values((0..count).map(label).collect())
}
