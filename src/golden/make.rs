//! Makes a golden: cuts the case into pieces, computes each, and hands the results to writers.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::chain::{Chain, Computed};
use super::manifest::{self, Manifest, Producer};
use super::reference::References;
use super::writer::{Sink, Writer};
use super::{Golden, MakeError, outputs, peer, prepare, staleness};
use crate::backend::Installed;
use crate::base::digest::CHECKSUM_ALGORITHM;
use crate::case::{Case, Mutation, UpstreamGrad};
use crate::ops::bound::{self, Errors, Tensors};
use crate::ops::split::Rows;
use crate::ops::{Call, Meta, Output};
use crate::protocol::{CallError, CallErrorKind};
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
    pub fn make(&mut self, folder: Option<&Path>) -> Result<Golden, MakeError> {
        let manifest = Manifest {
            format: manifest::FORMAT.into(),
            version: manifest::VERSION,
            key: self.key.into(),
            case: self.case.id.clone(),
            op: self.case.call().name.clone(),
            bound_revision: bound::REVISION,
            checksum_algorithm: CHECKSUM_ALGORITHM.into(),
            ..Manifest::default()
        };
        let mut sink = Sink {
            folder,
            manifest,
            blobs: Default::default(),
        };
        let case = &*prepare::run(self.case, self.references, self.installed, &mut sink)?;
        if case.has_reference() {
            self.compute(case, &mut sink)?;
        } else {
            sink.manifest.producer.framework = "the spec".into();
            outputs::write_given(case, &mut sink, |name| self.wide.contains(name))?;
        }
        sink.manifest.producer.opcheck = env!("CARGO_PKG_VERSION").into();
        let sums = case
            .inputs
            .iter()
            .map(|(name, input)| (name.clone(), input.source.checksum()));
        sink.manifest.inputs.extend(sums);
        let golden = Golden::new(sink.manifest, sink.blobs);
        let mut golden = golden.map_err(|why| MakeError::Disk(std::io::Error::other(why)))?;
        if case.terms.tolerances.need_peer() && case.has_reference() {
            let address = self.references.address(case).clone();
            peer::measure(
                case,
                &mut golden,
                self.references.backend(address, self.installed),
            )?;
        }
        Ok(golden)
    }

    fn compute(&mut self, case: &Case, sink: &mut Sink) -> Result<(), MakeError> {
        let wrong = |why: String| CallError::new(CallErrorKind::Error, why);
        for (name, version) in staleness::depends(case, self.installed) {
            let absent = || wrong(format!("it depends on {name}, which is not installed"));
            sink.manifest
                .depends
                .insert(name.clone(), version.ok_or_else(absent)?);
        }
        let address = self.references.address(case).clone();
        let ready = self
            .references
            .backend(address.clone(), self.installed)
            .ready()?
            .clone();
        let whole: Vec<_> = case.steps.iter().map(Call::resolved).collect();
        let (references, installed) = (&mut *self.references, self.installed);
        let mut chain = Chain {
            case,
            whole: &whole,
            upstream_grads: &[],
            references,
            installed,
        };
        let pieces = cut(case, &whole);
        crate::base::memory::require(FOOTPRINT.saturating_mul(footprint(case, &pieces)))
            .map_err(CallError::from)?;
        let outputs = match &case.outputs {
            Some(known) => known.clone(),
            None => chain.discover(inputs(case, &whole[0]))?,
        };
        let unfit = |why| wrong(format!("the upstream gradient does not fit: {why}"));
        let upstream_grads = if ready.gradients {
            case.upstream_grads(&outputs).map_err(unfit)?
        } else {
            Vec::new()
        };
        chain.upstream_grads = &upstream_grads;

        let of_input = |prefix: &str, name: &str| {
            let Meta { dtype, shape, .. } = whole[0].tensor(name).clone();
            Output {
                name: format!("{prefix}.{name}"),
                dtype,
                shape,
            }
        };
        let wrt = if upstream_grads.is_empty() {
            &[]
        } else {
            case.wrt()
        };
        let after = case
            .updated()
            .into_iter()
            .map(|name| of_input("after", name));
        let tensors = (outputs.iter().enumerate())
            .filter(|(position, _)| !case.custom.ignores(*position))
            .map(|(_, output)| output.clone())
            .chain(after)
            .chain(wrt.iter().map(|name| of_input("grad", name)));
        let mut writers = IndexMap::new();
        for tensor in tensors {
            let wide = self.wide.contains(&tensor.name);
            writers.insert(tensor.name.clone(), Writer::new(sink, tensor, wide)?);
        }
        let shared = wrt
            .iter()
            .filter(|name| !is_tiled(&whole[0], &pieces, name));
        let running = |name| Running {
            values: vec![0.0; whole[0].tensor(name).len()],
            errors: None,
        };
        let mut shared: IndexMap<_, _> = shared.map(|name| (name, running(name))).collect();

        let (mut done, mut doubt) = (0, Vec::new());
        for (index, piece) in pieces.iter().enumerate() {
            let shape = (pieces.len() > 1).then(|| output_shape(piece, &whole));
            let part = upstream(&upstream_grads, done, shape.as_deref());
            let check = index == 0 && case.grad.as_ref().is_some_and(|grad| grad.self_check);
            let Computed {
                results,
                mut bounds,
                seen,
                distrust,
            } = chain.compute(piece, inputs(case, piece), part, check)?;
            let shapes = results.outputs.iter().map(|tensor| &tensor.shape);
            if case.outputs.is_none() && !shapes.eq(outputs.iter().map(|output| &output.shape)) {
                return Err(wrong("its outputs change from call to call".into()).into());
            }
            doubt.extend(bounds.doubt.iter().map(|index| (done + index) as i64));
            done += shape.map_or(0, |shape| numel(&shape));
            let mut push = |name: &str, tensor: &Tensor, mut errors| {
                let Some(writer) = writers.get_mut(name) else {
                    return Ok(());
                };
                outputs::rescale(case, writer.dtype(), &mut errors);
                writer.push(tensor, errors)
            };
            bounds.outputs.resize_with(outputs.len(), Errors::default);
            for (position, (tensor, errors)) in
                results.outputs.iter().zip(bounds.outputs).enumerate()
            {
                let given = case
                    .custom
                    .outputs
                    .get(position)
                    .and_then(|own| own.values.as_deref());
                push(&outputs[position].name, given.unwrap_or(tensor), errors)?;
            }
            for (name, tensor) in &results.after {
                if is_unwritten(case, name, tensor) {
                    return Err(wrong(format!("it did not write to its buffer `{name}`")).into());
                }
                let errors = bounds.after.swap_remove(name).unwrap_or_default();
                push(&format!("after.{name}"), tensor, errors)?;
            }
            for (name, tensor) in &results.grads {
                let errors = bounds.grads.swap_remove(name).unwrap_or_default();
                match shared.get_mut(name) {
                    Some(running) => running.add(piece.tensor(name).start, tensor, errors),
                    None => push(&format!("grad.{name}"), tensor, errors)?,
                }
            }
            let manifest = &mut sink.manifest;
            manifest.forward_ms += seen.forward_ms;
            manifest.backward_ms = seen
                .backward_ms
                .map(|ms| ms + manifest.backward_ms.unwrap_or(0.0));
            manifest.modules = staleness::relative(&address, seen.modules);
            manifest.unused = seen.unused;
            manifest.rounds_to = manifest.rounds_to.or(seen.rounds_to);
            manifest.distrust = manifest.distrust.take().or(distrust);
        }
        for (name, Running { values, errors }) in shared {
            let tensor = Tensor::from_values(&[values.len()], values);
            writers[&format!("grad.{name}")].push(&tensor, errors.unwrap_or_default())?;
        }
        writers
            .into_values()
            .try_for_each(|writer| writer.finish(sink))?;
        if !doubt.is_empty() {
            sink.manifest.doubt = Some(sink.put(
                "upstream-zeros",
                DType::I64,
                &[doubt.len()],
                bytemuck::cast_slice(&doubt),
            )?);
        }
        let unchanged = upstream_grads.iter().filter(|_| doubt.is_empty());
        sink.manifest
            .inputs
            .extend(unchanged.map(|own| (own.name.clone(), own.input.source.checksum())));
        let (framework, version) = (ready.framework, ready.version);
        sink.manifest.producer = Producer {
            framework,
            version,
            ..Producer::default()
        };
        Ok(())
    }
}

/// The part of this shape from `start` on, or else all of every flow. Several are laid end to end.
fn upstream(
    upstream_grads: &[UpstreamGrad],
    start: usize,
    shape: Option<&[usize]>,
) -> Option<Tensor> {
    let source = &upstream_grads.first()?.input.source;
    Some(match upstream_grads.len() {
        1 => source.part(start, shape.unwrap_or(&source.shape)).widened(),
        _ => Tensor::joined(
            &upstream_grads
                .iter()
                .map(|own| own.input.source.tensor())
                .collect::<Vec<_>>(),
        ),
    })
}

fn is_unwritten(case: &Case, name: &str, after: &Tensor) -> bool {
    case.custom.mutations.get(name) == Some(&Mutation::Out) && after.len() > 0 && {
        let (poison, values) = (
            case.inputs[name].source.part(0, &[]).view().at(0),
            after.values(),
        );
        after.dtype != DType::Bool && values.iter().all(|&x| x == poison || x.is_nan())
    }
}

impl Running {
    fn add(&mut self, start: usize, part: &Tensor, errors: Errors) {
        let len = self.values.len();
        let add = |sums: &mut Vec<f64>, terms: &[f64]| {
            if !terms.is_empty() {
                sums.resize(len, 0.0);
                sums[start..]
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(sum, term)| *sum += term);
            }
        };
        let values = part.values();
        add(&mut self.values, &values);
        let sums = self.errors.get_or_insert(Errors {
            traits: errors.traits,
            ..Errors::default()
        });
        sums.traits = sums.traits.join(errors.traits);
        add(&mut sums.work, &errors.work);
        add(&mut sums.stored, &errors.stored);
        // The pieces' sums are added up in turn, which rounds even where each of them is exact.
        sums.traits.rounds = true;
        add(
            &mut sums.work,
            &values
                .iter()
                .map(|&x| bound::plane::size(x))
                .collect::<Vec<_>>(),
        );
    }
}

fn inputs(case: &Case, piece: &Call) -> Tensors {
    let part = |meta: &Meta| {
        case.inputs[&meta.name]
            .source
            .part(meta.start, &meta.shape)
            .widened()
    };
    piece
        .tensors()
        .map(|meta| (meta.name.clone(), part(meta)))
        .collect()
}

fn cut(case: &Case, steps: &[Call]) -> Vec<Call> {
    let call = &steps[0];
    let is_given = case.custom.outputs.iter().any(|own| own.values.is_some());
    let is_separable = case.updated().is_empty() && !is_given;
    let (Some(op), Some(outputs), true) = (call.op, &case.outputs, is_separable) else {
        return vec![call.clone()];
    };
    if let Some(pieces) = op.pieces.filter(|_| steps.len() == 1) {
        return pieces(call, PIECE);
    }
    let rows = (op.rows)(call);
    let later = steps[1..]
        .iter()
        .filter_map(|step| Some((step.op?.rows)(step).axes));
    let own = call
        .tensors()
        .filter(|meta| rows.inputs.contains(&meta.name.as_str()))
        .map(Meta::len);
    let between = steps[1..].iter().map(|step| step.first().len());
    let largest = own
        .chain(between)
        .chain([numel(&outputs[0].shape)])
        .max()
        .unwrap_or(0);
    Rows {
        axes: later.fold(rows.axes, usize::min),
        ..rows
    }
    .cut(call, largest, PIECE)
}

/// About the number of elements in all the tensors of one piece.
fn footprint(case: &Case, pieces: &[Call]) -> usize {
    let outputs = case
        .outputs
        .iter()
        .flatten()
        .map(|output| numel(&output.shape) / pieces.len());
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
        step.tensors_mut()
            .for_each(|meta| meta.shape = shape.clone());
        of(&step)
    })
}

/// Whether the pieces' parts of an input follow one another and make it up exactly.
fn is_tiled(whole: &Call, pieces: &[Call], name: &str) -> bool {
    let mut parts = pieces.iter().map(|piece| piece.tensor(name));
    parts.try_fold(0, |end, part| (part.start == end).then(|| end + part.len()))
        == Some(whole.tensor(name).len())
}
