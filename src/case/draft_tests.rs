//! Properties of the check of a draft that hold for every op.

use super::{Draft, InputDraft, StepDraft};
use crate::ops::draw::{Draw, Factor};
use crate::ops::{self, Attr, Op};
use crate::tensor::DType;
use crate::tensor::generate::Stream;

const DRAWS: u64 = 400;

/// A repeatable source of random choices.
struct Random {
    stream: Stream,
    used: u64,
}

impl Random {
    fn new(seed: u64, name: &str) -> Self {
        Self {
            stream: Stream::new(seed, name),
            used: 0,
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.used += 1;
        self.stream.word(self.used) as usize % count
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// The shapes and attributes of a random probe case.
fn random_case(op: &Op, seed: u64) -> Draft {
    let mut random = Random::new(seed, op.name);
    let mut choose = |factor: Factor| random.pick(&factor.levels).clone();
    let mut draw = Draw::new(DType::F32, seed, &mut choose);
    (op.probe)(&mut draw);
    let step = StepDraft {
        name: op.name.into(),
        attrs: draw.attrs,
    };
    let mut draft = Draft::new(step, DType::F32);
    for slot in draw.inputs {
        let usual_dtype = InputDraft::usual_dtype(op.name, &slot.name, DType::F32);
        let input = InputDraft {
            shape: slot.shape,
            dtype: slot.dtype.unwrap_or(usual_dtype),
            recipe: None,
            layout: Default::default(),
        };
        draft.inputs.insert(slot.name, input);
    }
    draft
}

/// A refused case is dropped in silence, and with it the pairs of choices that it was to cover.
#[test]
fn nearly_every_probe_case_is_valid() {
    for op in ops::all() {
        let refused: Vec<_> = (0..DRAWS)
            .filter_map(|seed| random_case(op, seed).finish().err())
            .collect();
        assert!(
            refused.len() as u64 <= DRAWS / 4,
            "{}: {} like {:?}",
            op.name,
            refused.len(),
            refused[0]
        );
    }
}

fn absurd_attr(random: &mut Random) -> Attr {
    let ints = [0, -1, 1, 2, 7, 1000, i32::MAX.into(), i64::MAX, i64::MIN];
    let floats = [0.0, -1.0, 1e-300, 1e300, f64::NAN, f64::INFINITY];
    match random.below(3) {
        0 => Attr::Int(*random.pick(&ints)),
        1 => Attr::Float(*random.pick(&floats)),
        _ => {
            let length = random.below(5);
            Attr::List(
                (0..length)
                    .map(|_| Attr::Int(*random.pick(&ints)))
                    .collect(),
            )
        }
    }
}

fn spoil_shape(shape: &mut Vec<usize>, random: &mut Random) {
    let axis = random.below(shape.len() + 1);
    let size = *random.pick(&[0, 1, 3, 1 << 20]);
    match random.below(3) {
        0 => shape.truncate(axis),
        1 if axis < shape.len() => shape[axis] = size,
        _ => shape.insert(axis, size),
    }
}

#[test]
fn absurd_arguments_never_panic() {
    for op in ops::all() {
        for seed in 0..DRAWS {
            let mut draft = random_case(op, seed);
            let mut random = Random::new(seed, "absurd");
            for _ in 0..=random.below(2) {
                let name = random.pick(&op.params).name;
                if let Some(input) = draft.inputs.get_mut(name) {
                    spoil_shape(&mut input.shape, &mut random);
                } else {
                    draft.op.attrs.insert(name.into(), absurd_attr(&mut random));
                }
            }
            match draft.finish() {
                Ok(case) => assert!((op.rows)(case.call()).axes <= 8),
                Err(invalid) => assert!(!invalid.problem.is_empty() && !invalid.fix.is_empty()),
            }
        }
    }
}
