//! Runs every part of every op's entry on the op's own probe cases. No backend is needed, so a
//! misspelt parameter is found here: reading one panics.

use rayon::prelude::*;

use super::bound::{Arith, Errors, ModelContext, Results, Tensors};
use super::draw::{Data, Draw, Factor, Slot};
use super::kinks::Query;
use super::signature::{Elements, Param};
use super::{Arg, Attr, Call, Meta, Op, Output};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Recipe, Tensor, TensorName, numel};

const DRAWS: u64 = 100;
const DTYPES: [DType; 5] = [DType::F32, DType::F16, DType::F32, DType::I32, DType::F64];

/// Error models and kinks are run on the cases that have at most this many elements.
const SMALL: usize = 1000;

/// A source of numbers below a given count, which are the same in every run.
pub fn dice(seed: u64, name: &str) -> impl FnMut(usize) -> usize + use<> {
    let stream = Stream::new(seed, name);
    let mut throws = 0;
    move |count| {
        throws += 1;
        stream.word(throws) as usize % count
    }
}

/// A probe case, and the inputs that the probe asked for.
struct Drawn {
    call: Call,
    slots: Vec<Slot>,
    seed: u64,
}

/// A random probe case, or `None` if the op does not take the dtype that was drawn.
fn drawn(op: &'static Op, seed: u64) -> Option<Drawn> {
    let mut throw = dice(seed, op.name);
    // First levels are favoured, because they make small cases.
    let mut choose = |factor: Factor| {
        let count = 1 + throw(factor.levels.len());
        let count = if seed.is_multiple_of(2) {
            count
        } else {
            factor.levels.len()
        };
        factor.levels[throw(count)].clone()
    };
    let mut draw = Draw::new(DTYPES[seed as usize % DTYPES.len()], seed, &mut choose);
    (op.probe)(&mut draw);
    let slots = draw.inputs.iter().map(|slot| parameter(&slot.name));
    for name in slots.chain(draw.attrs.keys().map(String::as_str)) {
        assert!(op.param(name).is_some(), "{} draws `{name}`", op.name);
    }
    let args = op.params.iter().map(|param| argument(param, &draw));
    let call = Call {
        name: op.name.into(),
        op: Some(op),
        args: args.collect::<Option<_>>()?,
    };
    Some(Drawn {
        call,
        slots: draw.inputs,
        seed,
    })
}

fn parameter(input: &str) -> &str {
    input.split('.').next().unwrap()
}

fn argument(param: &Param, draw: &Draw) -> Option<Arg> {
    let mut tensors = Vec::new();
    for slot in &draw.inputs {
        if parameter(&slot.name) != param.name {
            continue;
        }
        let usual = match param.elements().unwrap() {
            Elements::Index => DType::I64,
            Elements::Mask => DType::Bool,
            Elements::Floating | Elements::Constant if !draw.dtype.is_float() => return None,
            _ => draw.dtype,
        };
        let meta = Meta::new(&slot.name, slot.dtype.unwrap_or(usual), &slot.shape);
        tensors.push(Attr::Tensor(meta));
    }
    let is_alone = draw.inputs.iter().any(|slot| slot.name == param.name);
    let given = if is_alone {
        tensors.pop()
    } else if tensors.is_empty() {
        draw.attrs.get(param.name).cloned()
    } else {
        Some(Attr::List(tensors))
    };
    let value = match &given {
        Some(value) => param.admit(value)?,
        None => param.default.clone()?,
    };
    Some(Arg {
        name: param.name.into(),
        value,
        given: given.is_some(),
        positional: param.positional,
    })
}

/// Elements that suit the slot. Wild ones tie often, and fall on the usual kinks.
fn filled(slot: &Slot, dtype: DType, seed: u64) -> Tensor {
    let wild = [0.0, 1.0, -1.0, 0.5, -3.0, 6.0, 0.3, f64::INFINITY, f64::NAN];
    let kinds = wild.len() - if seed.is_multiple_of(3) { 0 } else { 2 };
    let mut throw = dice(seed, &slot.name);
    let element = |index: usize| match slot.data {
        Data::Values(ref values) => values[index],
        Data::Fixed(Recipe::Constant(value)) => value,
        Data::Within(start, _) | Data::Fixed(Recipe::Range(start, _)) if !dtype.is_float() => start,
        Data::Within(start, end) | Data::Fixed(Recipe::Range(start, end)) => {
            start + (end - start) * throw(8) as f64 / 8.0
        }
        Data::Wild if dtype.is_float() => wild[throw(kinds)],
        _ => throw(2) as f64,
    };
    let values = (0..numel(&slot.shape)).map(element).collect();
    Tensor::from_values(&slot.shape, values)
        .cast(dtype)
        .widened()
}

fn ones(shape: &[usize]) -> Tensor {
    Tensor::from_values(shape, vec![1.0; numel(shape)])
}

/// What stands in for the reference: results of the right shapes, which are all ones.
fn results(call: &Call, inputs: &Tensors, upstream: Option<&Tensor>) -> Results {
    let op = call.op.unwrap();
    let mut results = Results::default();
    for output in (op.shape)(call).unwrap() {
        let tensor = ones(&output.shape).cast(output.dtype).widened();
        results.outputs.push(tensor);
    }
    for (name, input) in inputs {
        let elements = op.param(parameter(name)).unwrap().elements();
        let has_gradient = matches!(elements, Some(Elements::Floating | Elements::Any));
        if upstream.is_some() && has_gradient && input.dtype.is_float() {
            results.grads.insert(name.clone(), ones(&input.shape));
        }
        if (op.updates)(call).contains(&name.as_str()) {
            results.after.insert(name.clone(), ones(&input.shape));
        }
    }
    results
}

/// Runs the parts of the entry that look at no data.
fn run_rules(op: &Op, call: &Call) {
    let rows = (op.rows)(call);
    if rows.axes > 0 {
        let rank = call.tensor(rows.inputs[0]).rank();
        assert!(rows.axes <= rank, "{} cuts too many axes", op.name);
    }
    for name in (op.updates)(call) {
        assert!(op.param(name).is_some(), "{} updates `{name}`", op.name);
    }
    if let Some(pieces) = op.pieces {
        assert!(!pieces(call, 1 << 16).is_empty(), "{}", op.name);
    }
    (op.differentiable)(call);
    (op.true_gradient)(call);
    for tensor in call.tensors() {
        (op.recipe)(call, &tensor.name);
        for extent in [(0.0, 0.0), (-1.0, 1e9)] {
            if let Err(error) = (op.domain)(call, &tensor.name, extent) {
                assert!(!error.fix.is_empty(), "{}: {}", op.name, error.problem);
            }
        }
    }
}

/// Runs the error model, for a single op and for a step of a chain.
fn run_model(op: &Op, call: &Call, inputs: &Tensors, upstream: Option<&Tensor>) {
    let first = call.first();
    let inherited = Errors::new(vec![2.0; first.len()], vec![0.5; first.len()], 1);
    for in_chain in [false, true] {
        let mut context = ModelContext {
            call,
            whole: call,
            arith: Arith::of(first.dtype),
            inputs,
            input_errors: (in_chain && first.dtype.is_float()).then_some(&inherited),
            upstream,
            upstream_errors: None,
            results: &results(call, inputs, upstream),
            margin: in_chain.then_some(1e-7),
            rounds_to: DType::F64,
            rerun: &mut |call, inputs, upstream| Ok(results(call, inputs, upstream)),
        };
        let bounds = (op.model)(&mut context).unwrap();
        for name in bounds.grads.keys().chain(bounds.after.keys()) {
            assert!(inputs.contains_key(name), "{}: `{name}`", op.name);
        }
    }
}

/// Asks about every result of a kernel, as if all of its elements differed from the golden.
fn run_kinks(op: &Op, call: &Call, inputs: &Tensors, upstream: Option<&Tensor>, seed: u64) {
    let Some(kinks) = op.kinks else {
        return;
    };
    let mut got = results(call, inputs, upstream);
    let mut throw = dice(seed, "results");
    for tensor in got.outputs.iter_mut().chain(got.grads.values_mut()) {
        let values = (0..tensor.len()).map(|_| [0.0, 1.0, 0.5][throw(3)]);
        *tensor = Tensor::from_values(&tensor.shape, values.collect()).cast(tensor.dtype);
    }
    let mut judged = Vec::new();
    let mut outputs = Vec::new();
    let mut grads = Vec::new();
    for (output, tensor) in (op.shape)(call).unwrap().iter().zip(&got.outputs) {
        judged.push((TensorName::output(&output.name), tensor));
        outputs.push(Some(tensor.view()));
    }
    for (name, tensor) in &got.grads {
        judged.push((TensorName::gradient(name), tensor));
        grads.push((name.as_str(), tensor.view()));
    }
    for (name, tensor) in judged {
        let wrong: Vec<_> = (0..tensor.len()).collect();
        if wrong.is_empty() {
            continue;
        }
        let accepted = kinks(&Query {
            call,
            tensor: &name,
            got: tensor.view(),
            wrong: &wrong,
            outputs: &outputs,
            grads: &grads,
            make: &|name| name.map_or(upstream, |name| inputs.get(name)).cloned(),
        });
        let is_inside = |&(index, _): &(usize, f64)| index < tensor.len();
        assert!(accepted.values.iter().all(is_inside), "{}", op.name);
    }
}

/// Runs the parts of the entry that look at data, and says whether the case was small enough.
fn run_on_data(op: &Op, drawn: &Drawn, outputs: &[Output]) -> bool {
    let call = &drawn.call.resolved();
    let size: usize = call.tensors().map(Meta::len).sum();
    if size + numel(&outputs[0].shape) > SMALL {
        return false;
    }
    let mut inputs = Tensors::new();
    for meta in call.tensors() {
        let slot = drawn.slots.iter().find(|slot| slot.name == meta.name);
        let tensor = filled(slot.unwrap(), meta.dtype, drawn.seed);
        inputs.insert(meta.name.clone(), tensor);
    }
    let has_gradient = outputs[0].dtype.is_float()
        && call.tensors().any(|meta| meta.dtype.is_float())
        && (op.differentiable)(call);
    let upstream = has_gradient.then(|| ones(&outputs[0].shape));
    run_model(op, call, &inputs, upstream.as_ref());
    run_kinks(op, call, &inputs, upstream.as_ref(), drawn.seed);
    true
}

#[test]
fn every_entry_reads_only_what_its_op_declares() {
    super::all().par_iter().for_each(|op| {
        let mut modelled = 0;
        for drawn in (0..DRAWS).filter_map(|seed| drawn(op, seed)) {
            let Ok(outputs) = (op.shape)(&drawn.call) else {
                continue;
            };
            run_rules(op, &drawn.call);
            modelled += usize::from(run_on_data(op, &drawn, &outputs));
        }
        assert!(modelled > 0, "no probe case of {} is small", op.name);
    });
}

#[test]
fn no_two_ops_have_one_name() {
    for op in super::all() {
        assert!(
            std::ptr::eq(super::find(op.name).unwrap(), op),
            "{}",
            op.name
        );
    }
}

#[test]
fn every_default_is_of_a_kind_that_its_parameter_takes() {
    for op in super::all() {
        for param in &op.params {
            if let Some(default) = &param.default
                && *default != Attr::None
            {
                let admitted = param.admit(default);
                assert_eq!(
                    admitted.as_ref(),
                    Some(default),
                    "{} {}",
                    op.name,
                    param.name
                );
            }
        }
    }
}
