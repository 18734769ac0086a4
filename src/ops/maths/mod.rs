//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod binary;
mod division;
mod dtypes;
mod extremes;
mod index;
mod movement;
mod operands;
mod probes;
mod product;
pub mod reduce;
mod select;
pub mod softmax;
mod sort;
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
        ops: extremes::ops,
    },
    Family {
        name: "order",
        ops: sort::ops,
    },
    Family {
        name: "activations",
        ops: activation::ops,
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
    use crate::ops::tests::dice;
    use crate::ops::{Arg, Attr, Call, Meta, Op};
    use crate::tensor::DType;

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

    fn absurd_call(op: &'static Op, below: &mut impl FnMut(usize) -> usize) -> Call {
        let arg = |param: &Param| Arg {
            name: param.name.into(),
            value: absurd(param, below).unwrap(),
            given: true,
            positional: false,
        };
        Call {
            name: op.name.into(),
            op: Some(op),
            args: op.params.iter().map(arg).collect(),
        }
    }

    #[test]
    fn no_arguments_make_a_shape_rule_panic() {
        let mut below = dice(0, "arguments");
        for entry in FAMILIES.iter().flat_map(|family| (family.ops)()) {
            let op = crate::ops::find(entry.name).unwrap();
            let mut accepted = 0;
            for _ in 0..5000 {
                let call = absurd_call(op, &mut below);
                if (op.shape)(&call).is_err() {
                    continue;
                }
                accepted += 1;
                (op.rows)(&call);
                for tensor in call.tensors() {
                    (op.recipe)(&call, &tensor.name);
                }
            }
            assert!(accepted > 0, "{} accepted nothing", op.name);
        }
    }
}
