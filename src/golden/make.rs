//! Makes a golden: cuts the case into pieces, computes each, and hands the results to writers.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::chain::{Chain, Computed};
use super::manifest::{self, Manifest, Producer};
use super::reference::References;
use super::writer::{Sink, Writer};
use super::{Golden, Trouble, staleness};
use crate::backend::{Fault, FaultKind, Installed, UPSTREAM};
use crate::bound::{self, Errors, Tensors};
use crate::case::Case;
use crate::digest::CHECKSUM_ALGORITHM;
use crate::ops::split::Rows;
use crate::ops::{Call, Meta, Output};
use crate::tensor::{DType, Tensor, numel};

/// Elements in the largest tensor of a piece. A bound depends on it a little, so it is no setting.
const PIECE: usize = 1 << 21;
/// Bytes that a piece takes for each of its elements, in all processes and copies together.
const FOOTPRINT: usize = 48;

pub struct Maker<'a> {
    pub case: &'a Case,
    pub key: &'a str,
    pub references: &'a mut References,
    pub installed: &'a Installed,
    /// The tensors whose values need the wider dtype.
    pub wide: HashSet<String>,
}

/// The gradient of an input that several pieces share.
struct Running {
    values: Vec<f64>,
    errors: Option<Errors>,
}

impl Maker<'_> {
    /// Writes the files into `folder`, or holds them in memory.
    pub fn make(&mut self, folder: Option<&Path>) -> Result<Golden, Trouble> {
        let case = self.case;
        let address = self.references.address(case).clone();
        let ready = self.references.backend(address.clone(), self.installed).ready()?.clone();
        let whole: Vec<_> = case.steps.iter().map(resolved).collect();
        let mut chain =
            Chain { case, whole: &whole, references: self.references, installed: self.installed };
        let pieces = cut(case, &whole);
        crate::memory::require(FOOTPRINT.saturating_mul(footprint(case, &pieces)))
            .map_err(Fault::from)?;
        let outputs = match &case.outputs {
            Some(known) => known.clone(),
            None => discovered(case, &chain.outputs(&whole[0], inputs(case, &whole[0]))?),
        };
        let unfit = |why| {
            Fault::new(FaultKind::Error, format!("the upstream gradient does not fit: {why}"))
        };
        let upstream = case.upstream(&outputs[0]).map_err(unfit)?.filter(|_| ready.gradients);
        let upstream = upstream.map(|input| input.source);

        let mut sink = Sink { folder, manifest: Manifest::default(), blobs: Default::default() };
        let of_input = |prefix: &str, name: &str| {
            let Meta { dtype, shape, .. } = whole[0].tensor(name).clone();
            Output { name: format!("{prefix}.{name}"), dtype, shape }
        };
        let wrt = if upstream.is_some() { case.wrt() } else { &[] };
        let after = case.updated().into_iter().map(|name| of_input("after", name));
        let tensors = outputs
            .iter()
            .cloned()
            .chain(after)
            .chain(wrt.iter().map(|name| of_input("grad", name)));
        let mut writers = IndexMap::new();
        for tensor in tensors {
            let wide = self.wide.contains(&tensor.name);
            writers.insert(tensor.name.clone(), Writer::new(&sink, tensor, wide)?);
        }
        let shared = wrt.iter().filter(|name| !is_tiled(&whole[0], &pieces, name));
        let running =
            |name| Running { values: vec![0.0; whole[0].tensor(name).len()], errors: None };
        let mut shared: IndexMap<_, _> = shared.map(|name| (name, running(name))).collect();

        let (mut done, mut doubt) = (0, Vec::new());
        for (index, piece) in pieces.iter().enumerate() {
            let shape = if pieces.len() == 1 {
                outputs[0].shape.clone()
            } else {
                output_shape(piece, &whole)
            };
            let part = upstream.as_ref().map(|source| source.part(done, &shape).widened());
            let check = index == 0 && case.grad.as_ref().is_some_and(|grad| grad.self_check);
            let Computed { results, mut bounds, seen, distrust } =
                chain.compute(piece, inputs(case, piece), part, check)?;
            if case.outputs.is_none() && discovered(case, &results.outputs) != outputs {
                return Err(
                    Fault::new(FaultKind::Error, "its outputs change from call to call").into()
                );
            }
            doubt.extend(bounds.doubt.iter().map(|index| (done + index) as i64));
            done += numel(&shape);
            bounds.outputs.resize_with(outputs.len(), Errors::default);
            for ((output, tensor), errors) in
                outputs.iter().zip(&results.outputs).zip(bounds.outputs)
            {
                writers[&output.name].push(tensor, errors)?;
            }
            for (name, tensor) in &results.after {
                writers[&format!("after.{name}")]
                    .push(tensor, bounds.after.swap_remove(name).unwrap_or_default())?;
            }
            for (name, tensor) in &results.grads {
                let errors = bounds.grads.swap_remove(name).unwrap_or_default();
                match shared.get_mut(name) {
                    Some(running) => running.add(piece.tensor(name).start, tensor, errors),
                    None => writers[&format!("grad.{name}")].push(tensor, errors)?,
                }
            }
            let manifest = &mut sink.manifest;
            manifest.forward_ms += seen.forward_ms;
            manifest.backward_ms =
                seen.backward_ms.map(|ms| ms + manifest.backward_ms.unwrap_or(0.0));
            manifest.modules = staleness::relative(&address, seen.modules);
            manifest.unused = seen.unused;
            manifest.distrust = manifest.distrust.take().or(distrust);
        }
        for (name, Running { values, errors }) in shared {
            let tensor = Tensor::from_values(&[values.len()], values);
            writers[&format!("grad.{name}")].push(&tensor, errors.unwrap_or_default())?;
        }
        writers.into_values().try_for_each(|writer| writer.finish(&mut sink))?;
        if !doubt.is_empty() {
            sink.manifest.doubt = Some(sink.put(
                "upstream-zeros",
                DType::I64,
                &[doubt.len()],
                bytemuck::cast_slice(&doubt),
            )?);
        }

        let sources = case.inputs.iter().map(|(name, input)| (name.as_str(), &input.source));
        let sources = sources
            .chain(upstream.as_ref().filter(|_| doubt.is_empty()).map(|source| (UPSTREAM, source)));
        let opcheck = env!("CARGO_PKG_VERSION").into();
        let manifest = Manifest {
            format: manifest::FORMAT.into(),
            version: manifest::VERSION,
            key: self.key.into(),
            case: case.id.clone(),
            op: whole[0].name.clone(),
            producer: Producer { framework: ready.framework, version: ready.version, opcheck },
            bound_revision: bound::REVISION,
            checksum_algorithm: CHECKSUM_ALGORITHM.into(),
            inputs: sources.map(|(name, source)| (name.into(), source.checksum())).collect(),
            ..sink.manifest
        };
        Golden::new(manifest, sink.blobs).map_err(|why| Trouble::Disk(std::io::Error::other(why)))
    }
}

impl Running {
    fn add(&mut self, start: usize, part: &Tensor, errors: Errors) {
        let len = self.values.len();
        let add = |sums: &mut Vec<f64>, terms: &[f64]| {
            if !terms.is_empty() {
                sums.resize(len, 0.0);
                sums[start..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        };
        let values = part.values();
        add(&mut self.values, &values);
        let sums = self.errors.get_or_insert(Errors { traits: errors.traits, ..Errors::default() });
        sums.traits = sums.traits.join(errors.traits);
        add(&mut sums.work, &errors.work);
        add(&mut sums.stored, &errors.stored);
        // The pieces' sums are added up in turn, which rounds even where each of them is exact.
        sums.traits.rounds = true;
        add(&mut sums.work, &values.iter().map(|&x| bound::plane::size(x)).collect::<Vec<_>>());
    }
}

/// With the defaults that depend on the dtype filled in.
fn resolved(call: &Call) -> Call {
    let mut resolved = call.clone();
    call.op.inspect(|op| (op.resolve)(&mut resolved));
    for (arg, before) in resolved.args.iter_mut().zip(&call.args) {
        arg.given |= arg.value != before.value;
    }
    resolved
}

fn inputs(case: &Case, piece: &Call) -> Tensors {
    let part = |meta: &Meta| case.inputs[&meta.name].source.part(meta.start, &meta.shape).widened();
    piece.tensors().map(|meta| (meta.name.clone(), part(meta))).collect()
}

/// The outputs that a custom op's kernel must give, from those of its reference.
fn discovered(case: &Case, outputs: &[Tensor]) -> Vec<Output> {
    let floating = if case.dtype.is_float() { case.dtype } else { DType::F32 };
    let output = |(index, tensor): (usize, &Tensor)| Output {
        name: if index == 0 { "output".into() } else { format!("output{index}") },
        dtype: if tensor.dtype.is_float() { floating } else { tensor.dtype },
        shape: tensor.shape.clone(),
    };
    outputs.iter().enumerate().map(output).collect()
}

fn cut(case: &Case, steps: &[Call]) -> Vec<Call> {
    let call = &steps[0];
    let (Some(op), Some(outputs), true) = (call.op, &case.outputs, case.updated().is_empty())
    else {
        return vec![call.clone()];
    };
    if let Some(pieces) = op.pieces.filter(|_| steps.len() == 1) {
        return pieces(call, PIECE);
    }
    let rows = (op.rows)(call);
    let later = steps[1..].iter().filter_map(|step| Some((step.op?.rows)(step).axes));
    let own =
        call.tensors().filter(|meta| rows.inputs.contains(&meta.name.as_str())).map(Meta::len);
    let between = steps[1..].iter().map(|step| step.first().len());
    let largest = own.chain(between).chain([numel(&outputs[0].shape)]).max().unwrap_or(0);
    Rows { axes: later.fold(rows.axes, usize::min), ..rows }.cut(call, largest, PIECE)
}

/// About the number of elements in all the tensors of one piece.
fn footprint(case: &Case, pieces: &[Call]) -> usize {
    let outputs = case.outputs.iter().flatten().map(|output| numel(&output.shape) / pieces.len());
    pieces[0].tensors().map(Meta::len).chain(outputs).sum()
}

/// The shape of a piece's first output, after every step.
fn output_shape(piece: &Call, whole: &[Call]) -> Vec<usize> {
    let of = |call: &Call| {
        call.op
            .and_then(|op| (op.shape)(call).ok())
            .map_or(Vec::new(), |mut all| all.swap_remove(0).shape)
    };
    whole[1..].iter().fold(of(piece), |shape, step| {
        let mut step = step.clone();
        step.tensors_mut().for_each(|meta| meta.shape = shape.clone());
        of(&step)
    })
}

/// Whether the pieces' parts of an input follow one another and make it up exactly.
fn is_tiled(whole: &Call, pieces: &[Call], name: &str) -> bool {
    let mut parts = pieces.iter().map(|piece| piece.tensor(name));
    parts.try_fold(0, |end, part| (part.start == end).then(|| end + part.len()))
        == Some(whole.tensor(name).len())
}
