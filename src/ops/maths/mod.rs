//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod binary;
mod cases;
mod dtypes;
mod gated;
mod index;
mod movement;
mod order;
mod product;
pub mod reduce;
mod select;
pub mod softmax;
mod ties;
mod unary;
mod vector_norm;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    Family {
        name: "softmaxes",
        ops: softmax::ops,
    },
    Family {
        name: "reductions",
        ops: reduce::ops,
    },
    Family {
        name: "reductions",
        ops: product::ops,
    },
    Family {
        name: "reductions",
        ops: vector_norm::ops,
    },
    Family {
        name: "order",
        ops: order::ops,
    },
    Family {
        name: "activations",
        ops: activation::ops,
    },
    Family {
        name: "activations",
        ops: gated::ops,
    },
    Family {
        name: "unary maths",
        ops: unary::ops,
    },
    Family {
        name: "binary maths",
        ops: binary::ops,
    },
    Family {
        name: "selections",
        ops: select::ops,
    },
    Family {
        name: "indexing",
        ops: index::ops,
    },
    Family {
        name: "movement",
        ops: movement::ops,
    },
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::signature::Param;
    use crate::ops::{Arg, Attr, Call, Meta};
    use crate::tensor::DType;
    use crate::tensor::generate::Stream;

    /// A value that the parameter admits, however little sense it makes, or else its default.
    fn absurd(param: &Param, below: &mut impl FnMut(usize) -> usize) -> Option<Attr> {
        let dtypes = [
            DType::F32,
            DType::F16,
            DType::I64,
            DType::U8,
            DType::Bool,
            DType::F8E5M2,
        ];
        let ints = [0, 1, -1, 2, -3, 5, i64::MAX, i64::MIN];
        let floats = [0.0, -0.5, 1e300, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        let mut tensor = |name: &str| {
            let shape: Vec<_> = (0..below(4))
                .map(|_| [0, 1, 2, 3, 1 << 62][below(5)])
                .collect();
            Attr::Tensor(Meta::new(name, dtypes[below(6)], &shape))
        };
        let values = [
            tensor(param.name),
            Attr::List(
                (0..3)
                    .map(|i| tensor(&format!("{}.{i}", param.name)))
                    .collect(),
            ),
            Attr::Int(ints[below(8)]),
            Attr::List((0..below(4)).map(|_| Attr::Int(ints[below(8)])).collect()),
            Attr::Float(floats[below(6)]),
            Attr::Bool(below(2) == 0),
            Attr::DType(dtypes[below(6)]),
        ];
        let admitted = values.iter().filter_map(|value| param.admit(value));
        let choices: Vec<_> = admitted.chain(param.default.clone()).collect();
        choices.get(below(choices.len())).cloned()
    }

    #[test]
    fn no_arguments_make_a_shape_rule_panic() {
        let (stream, mut counter) = (Stream::new(0, "arguments"), 0);
        let mut below = |count: usize| {
            counter += 1;
            stream.word(counter) as usize % count
        };
        for name in FAMILIES
            .iter()
            .flat_map(|family| (family.ops)())
            .map(|op| op.name)
        {
            let op = crate::ops::find(name).unwrap();
            let mut accepted = 0;
            for _ in 0..5000 {
                let arg = |param: &Param| {
                    let value = absurd(param, &mut below).unwrap();
                    Arg {
                        name: param.name.into(),
                        value,
                        given: true,
                        positional: false,
                    }
                };
                let args = op.params.iter().map(arg).collect();
                let call = Call {
                    name: name.into(),
                    op: Some(op),
                    args,
                };
                if (op.shape)(&call).is_ok() {
                    accepted += 1;
                    (op.rows)(&call);
                    call.tensors()
                        .for_each(|tensor| drop((op.recipe)(&call, &tensor.name)));
                }
            }
            assert!(accepted > 0, "{name} accepted nothing");
        }
    }
}
