//! Properties that hold for every layer.

use super::FAMILIES;
use crate::case::{Draft, InputDraft, StepDraft};
use crate::ops::draw::{Draw, Factor};
use crate::ops::{Attr, Op};
use crate::tensor::DType;
use crate::tensor::generate::Stream;

const DRAWS: u64 = 400;

fn layers() -> impl Iterator<Item = Op> {
    FAMILIES.iter().flat_map(|family| (family.ops)())
}

/// Picks from `count` things, differently each time.
fn dice(seed: u64, name: &str) -> impl FnMut(usize) -> usize + use<> {
    let (stream, mut throws) = (Stream::new(seed, name), 0);
    move |count| {
        throws += 1;
        stream.word(throws) as usize % count
    }
}

/// The shapes and attributes of a random probe case.
fn drawn(op: &Op, seed: u64) -> Draft {
    let mut throw = dice(seed, op.name);
    let mut choose = |factor: Factor| factor.levels[throw(factor.levels.len())].clone();
    let mut draw = Draw::new(DType::F32, seed, &mut choose);
    (op.probe)(&mut draw);
    let inputs = draw.inputs.into_iter().map(|slot| {
        let dtype = slot
            .dtype
            .unwrap_or(InputDraft::usual_dtype(op.name, &slot.name, DType::F32));
        (
            slot.name,
            InputDraft {
                shape: slot.shape,
                dtype,
                recipe: None,
                layout: Default::default(),
            },
        )
    });
    let step = StepDraft {
        name: op.name.into(),
        attrs: draw.attrs,
    };
    Draft {
        inputs: inputs.collect(),
        ..Draft::new(step, DType::F32)
    }
}

/// A refused case is dropped in silence, and with it the pairs of choices that it was to cover.
#[test]
fn nearly_every_probe_case_is_valid() {
    for op in layers() {
        let refused: Vec<_> = (0..DRAWS)
            .filter_map(|seed| drawn(&op, seed).finish().err())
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

#[test]
fn absurd_arguments_never_panic() {
    let ints = [0, -1, 1, 2, 7, 1000, i32::MAX.into(), i64::MAX, i64::MIN];
    let floats = [0.0, -1.0, 1e-300, 1e300, f64::NAN, f64::INFINITY];
    for (op, seed) in layers().flat_map(|op| (0..DRAWS).map(move |seed| (op.name, seed))) {
        let op = crate::ops::find(op).unwrap();
        let (mut draft, mut throw) = (drawn(op, seed), dice(seed, "absurd"));
        for _ in 0..=throw(2) {
            let name = op.params[throw(op.params.len())].name;
            let Some(input) = draft.inputs.get_mut(name) else {
                let value = match throw(3) {
                    0 => Attr::Int(ints[throw(ints.len())]),
                    1 => Attr::Float(floats[throw(floats.len())]),
                    _ => Attr::List(
                        (0..throw(5))
                            .map(|_| Attr::Int(ints[throw(ints.len())]))
                            .collect(),
                    ),
                };
                draft.op.attrs.insert(name.into(), value);
                continue;
            };
            let (axis, size) = (throw(input.shape.len() + 1), [0, 1, 3, 1 << 20][throw(4)]);
            match throw(3) {
                0 => input.shape.truncate(axis),
                1 if axis < input.shape.len() => input.shape[axis] = size,
                _ => input.shape.insert(axis, size),
            }
        }
        match draft.finish() {
            Ok(case) => assert!((op.rows)(case.call()).axes <= 8),
            Err(invalid) => assert!(!invalid.problem.is_empty() && !invalid.fix.is_empty()),
        }
    }
}
