//! Losses over the scores of classes, which lie along the input's second axis.

use super::{Reduction, is_reduced, outputs};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Approx, Arith, Bounds, ModelContext, Operand};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::layers::{WAIVED, number};
use crate::ops::maths::softmax::Normaliser;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Recipe, numel};

pub fn ops() -> Vec<Op> {
    let entropy = "input: Tensor, target: AnyTensor, weight: Constant = none, \
        ignore_index: int = -100, reduction: mean | sum | none = mean, label_smoothing: float = 0";
    let likelihood = "input: Tensor, target: Index, weight: Constant = none, \
        ignore_index: int = -100, reduction: mean | sum | none = mean";
    let op = |name, signature| Op {
        recipe,
        domain,
        ..Op::new(name, signature, shape, |context| Ok(model(context))).rows(rows)
    };
    vec![
        op("cross_entropy", entropy).probe(|draw| probe(draw, true)),
        op("nll_loss", likelihood).probe(|draw| probe(draw, false)),
    ]
}

fn class_axis(call: &Call) -> usize {
    usize::from(call.first().rank() > 1)
}

fn classes(call: &Call) -> usize {
    call.first()
        .shape
        .get(class_axis(call))
        .copied()
        .unwrap_or(0)
}

/// Whether the target holds a probability for every class, rather than the index of one.
fn is_soft(call: &Call) -> bool {
    call.tensor("target").dtype.is_float()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, target) = (call.first(), call.tensor("target"));
    check::rank(input, 1..=usize::MAX, "[N, classes, ...] or [classes]")?;
    if classes(call) == 0 {
        return Err(invalid(
            "input",
            "there are no classes",
            "give at least one",
        ));
    }
    let mut terms = input.shape.clone();
    terms.remove(class_axis(call));
    if is_soft(call) {
        if target.shape != input.shape {
            let problem = format!(
                "a floating target holds probabilities, and {:?} has none for each class",
                target.shape
            );
            let fix = format!(
                "for class indices, use `{{shape: {terms:?}, dtype: int64}}`; for probabilities, the input's shape"
            );
            return Err(invalid("target", problem, fix));
        }
        if call.int("ignore_index") >= 0 {
            let problem = "a target of probabilities has no index to ignore";
            return Err(invalid("ignore_index", problem, "leave it out"));
        }
        check::same_dtype(call, &["target"])?;
    } else if target.dtype == DType::I64 || (target.dtype == DType::U8 && input.rank() <= 2) {
        check::shape(call, "target", &terms)?;
    } else {
        let problem = format!("class indices cannot be {}", target.dtype);
        return Err(invalid("target", problem, "use int64"));
    }
    check::shape(call, "weight", &[classes(call)])?;
    check::same_dtype(call, &["weight"])?;
    number(
        call,
        "label_smoothing",
        |x| (0.0..=1.0).contains(&x),
        "a number from 0 to 1",
    )?;
    outputs(call, &terms)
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
        "target" if is_soft(call) => Some(Recipe::Range(0.0, 1.0)),
        "target" => Some(Recipe::Range(0.0, classes(call) as f64)),
        "weight" => Some(Recipe::Range(0.5, 2.0)),
        _ => None,
    }
}

fn domain(call: &Call, name: &str, (least, greatest): (f64, f64)) -> Result<(), ArgumentError> {
    let count = classes(call);
    let is_valid =
        |x: &f64| (0.0..count as f64).contains(x) || *x == call.int("ignore_index") as f64;
    match [least, greatest].into_iter().find(|x| !is_valid(x)) {
        Some(index) if name == "target" && !is_soft(call) => {
            let problem = format!("{index} is not one of {count} classes, nor the `ignore_index`");
            Err(invalid(name, problem, format!("use `range: [0, {count}]`")))
        }
        _ => Ok(()),
    }
}

/// Either loss is minus the sum, over a row's classes, of a coefficient times a log-probability.
struct Loss<'a> {
    arith: Arith,
    rows: Lanes,
    x: Operand<'a>,
    target: Operand<'a>,
    weight: Option<Operand<'a>>,
    is_soft: bool,
    ignored: f64,
    smoothing: f64,
}

impl Loss<'_> {
    fn weight(&self, class: usize) -> Approx {
        self.weight
            .as_ref()
            .map_or(Approx::exact(1.0), |weight| weight.at(class))
    }

    fn is_ignored(&self, row: usize) -> bool {
        !self.is_soft && self.target.values[row] == self.ignored
    }

    /// `None` for a class that the row's loss does not read.
    fn coefficient(&self, row: usize, class: usize) -> Option<Approx> {
        let wanted = match self.is_soft {
            true => self.target.at(self.rows.index(row, class)),
            false => Approx::exact(f64::from(self.target.values[row] == class as f64)),
        };
        let stored = |x| self.arith.stored(x);
        if self.is_ignored(row) {
            None
        } else if self.smoothing == 0.0 {
            (self.is_soft || wanted.value == 1.0).then(|| wanted * self.weight(class))
        } else {
            let smoothing = Approx::constant(self.smoothing);
            let spread = stored(smoothing / self.rows.length as f64).share();
            Some(
                stored(stored(wanted * stored(1.0 - smoothing).share()) + spread)
                    * self.weight(class),
            )
        }
    }

    /// A row's log-probabilities, which PyTorch stores. `None` if the softmax has no limit there.
    fn logs(&self, row: usize, normalises: bool) -> Option<Vec<Approx>> {
        let scores = (0..self.rows.length).map(|class| self.x.at(self.rows.index(row, class)));
        let scores: Vec<_> = scores.collect();
        if !normalises {
            return Some(scores);
        }
        let normaliser = Normaliser::of(self.arith, scores.len(), |class| scores[class]);
        let peak = scores
            .iter()
            .map(|x| x.value)
            .fold(f64::NEG_INFINITY, f64::max);
        let log = |&x: &Approx| self.arith.stored(normaliser.log_probability(x));
        peak.is_finite().then(|| scores.iter().map(log).collect())
    }

    fn term(&self, row: usize, logs: Option<&[Approx]>) -> Approx {
        let (Some(logs), length) = (logs, self.rows.length) else {
            return WAIVED;
        };
        if self.is_ignored(row) {
            return Approx::default();
        }
        let product = |class: usize| match self.coefficient(row, class) {
            Some(factor) => self.arith.stored(self.arith.stored(factor) * logs[class]),
            None => Approx::default(),
        };
        if !self.is_soft && self.smoothing == 0.0 {
            return -product(self.target.values[row] as usize);
        }
        // A class that cannot occur and is not wanted adds 0 in the limit, and NaN in arithmetic.
        let is_void =
            |class: usize| logs[class].value.is_infinite() && product(class).value.is_nan();
        if (0..length).any(is_void) {
            WAIVED
        } else {
            -super::narrowed(self.arith.sum(length, product))
        }
    }
}

fn model(context: &ModelContext) -> Bounds {
    let (call, arith) = (context.call, context.arith);
    let loss = Loss {
        arith,
        rows: Lanes::new(&call.first().shape, &[class_axis(call)]),
        x: context.input("input"),
        target: context.input("target"),
        weight: context.optional("weight"),
        is_soft: is_soft(call),
        ignored: call.int("ignore_index") as f64,
        smoothing: call.float("label_smoothing"),
    };
    let (rows, normalises) = (&loss.rows, call.name == "cross_entropy");
    let reduction = Reduction::new(context, || {
        arith.sum(rows.count, |row| {
            match (loss.is_soft, loss.is_ignored(row)) {
                (true, _) => Approx::exact(1.0),
                (false, true) => Approx::default(),
                (false, false) => loss.weight(loss.target.values[row] as usize),
            }
        })
    });
    let logs = rows.map(|row| loss.logs(row, normalises));
    let terms = rows.map(|row| loss.term(row, logs[row].as_deref()));
    let mut bounds = Bounds::of(reduction.output(&terms, if normalises { rows.length } else { 1 }));
    let Some(pull) = reduction.pull(context) else {
        return bounds;
    };
    let grad = rows.errors(|row, lane| {
        let Some(logs) = &logs[row] else {
            return lane.fill(|_| Approx::UNKNOWN);
        };
        let direct = |class| {
            let factor = loss.coefficient(row, class);
            factor.map_or(Approx::default(), |factor| {
                arith.stored(arith.stored(factor) * pull(row))
            })
        };
        if !normalises {
            return lane.fill(direct);
        }
        let total = arith.sum(rows.length, direct);
        lane.fill(|class| arith.stored(logs[class].exp()) * total - direct(class));
    });
    if context.wants("target") {
        let grad = rows.errors(|row, lane| {
            let Some(logs) = &logs[row] else {
                return lane.fill(|_| Approx::UNKNOWN);
            };
            let kept = arith.stored(1.0 - Approx::constant(loss.smoothing));
            lane.fill(|class| {
                arith.stored(arith.stored(pull(row) * loss.weight(class)) * logs[class]) * kept
            });
        });
        bounds = bounds.with("target", grad);
    }
    bounds.with("input", grad)
}

fn probe(draw: &mut Draw, normalises: bool) {
    let classes = draw.size("classes", Size::Long).max(1);
    let levels =
        "[3] | [] | [1] | [0] | [67] | [4099] | [70001] | [2, 5] | [2, 3, 4] | [2, 33, 65]";
    let terms = draw.choose("terms", levels).sizes(1);
    // Whichever of the two is the smaller gives way.
    let (classes, terms) = match numel(&terms) {
        count if count * classes <= 100_000 => (classes, terms),
        count if count > classes => ((100_000 / count).max(2), terms),
        _ => (
            classes,
            terms
                .iter()
                .enumerate()
                .map(|(i, _)| if i == 0 { 2 } else { 1 })
                .collect(),
        ),
    };
    let mut shape = terms.clone();
    shape.insert(terms.len().min(1), classes);
    draw.input("input", &shape).multiplied();
    draw.attr("reduction", "- | none | sum");
    let kinds = "indices | ignoring_a_class | ignoring_some | probabilities";
    let kinds = if normalises {
        kinds
    } else {
        kinds.trim_end_matches(" | probabilities")
    };
    let stream = Stream::new(draw.seed, "target");
    let label = |i: usize| {
        if i % 3 == 1 {
            -100.0
        } else {
            (stream.fraction(i) * classes as f64).floor()
        }
    };
    match draw.word("target", kinds).as_str() {
        "probabilities" => draw
            .input("target", &shape)
            .data(Data::Within(0.0, 2.0 / (classes + 1) as f64)),
        "ignoring_some" => {
            let labels = (0..numel(&terms)).map(label).collect();
            draw.input("target", &terms)
                .dtype(DType::I64)
                .data(Data::Values(labels))
        }
        kind => {
            draw.set(
                "ignore_index",
                if kind == "indices" {
                    Attr::None
                } else {
                    Attr::Int(0)
                },
            );
            draw.input("target", &terms)
                .dtype(DType::I64)
                .data(Data::Within(0.0, classes as f64))
        }
    };
    if let Some(slot) = draw.optional("weight", &[classes]) {
        slot.data(Data::Fixed(Recipe::Range(0.25, 3.0)));
    }
    if normalises {
        draw.attr("label_smoothing", "- | 0.1 | 1.0");
    }
}
