//! Makes a golden: has the reference compute the case piece by piece, and writes the entry.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::chain::Chain;
use super::collect::Collector;
use super::error::{MakeError, ReferenceError};
use super::manifest::{self, Manifest, Producer};
use super::pieces::{self, Pieces};
use super::reference::RunInfo;
use super::uses::{self, Reads};
use super::writer::Sink;
use super::{Golden, References, Store, estimate, outputs, peer, places, prepare, staleness};
use crate::backend::Installed;
use crate::base::digest::CHECKSUM_ALGORITHM;
use crate::base::memory;
use crate::case::{Case, UpstreamGrad};
use crate::ops::{Call, bound};
use crate::protocol::CallError;
use crate::tensor::{DType, TensorName};

/// A golden that is made in less time is not worth its files.
const WORTH_STORING: Duration = Duration::from_millis(10);

pub struct Maker<'a> {
    /// Whether a golden is stored only if it was traced throughout, and is worth it.
    pub is_selective: bool,
    case: &'a Case,
    key: &'a str,
    references: &'a mut References,
    installed: &'a Installed,
    /// The tensors whose values have been found to need a file of the wider dtype.
    wide: HashSet<TensorName>,
}

pub struct Made {
    pub golden: Golden,
    /// Why the golden is not in the store that it was meant for.
    pub disk_error: Option<io::Error>,
}

impl<'a> Maker<'a> {
    pub fn new(
        case: &'a Case,
        key: &'a str,
        references: &'a mut References,
        installed: &'a Installed,
    ) -> Self {
        Self {
            is_selective: false,
            case,
            key,
            references,
            installed,
            wide: HashSet::new(),
        }
    }

    /// Without a store, or with one that cannot be written, the golden is held in memory.
    pub fn make(mut self, store: Option<&Store>) -> Result<Made, CallError> {
        let mut disk_error = None;
        if let Some(store) = store {
            match self.retry_wider(|maker| maker.make_in_store(store)) {
                Ok(made) => return Ok(made),
                Err(MakeError::Disk(error)) => disk_error = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        let golden = self.retry_wider(Self::make_in_memory)?;
        Ok(Made { golden, disk_error })
    }

    /// Starts again whenever another tensor turns out to need a wider file.
    fn retry_wider<T>(
        &mut self,
        attempt: impl Fn(&mut Self) -> Result<T, MakeError>,
    ) -> Result<T, MakeError> {
        loop {
            match attempt(self) {
                Err(MakeError::TooNarrow(name)) if !self.wide.contains(&name) => {
                    self.wide.insert(name);
                }
                result => return result,
            }
        }
    }

    fn make_in_store(&mut self, store: &Store) -> Result<Made, MakeError> {
        let draft = store.draft_for(estimate(self.case).unwrap_or(0))?;
        let started = Instant::now();
        let golden = self.write_entry(Some(draft.path()))?;
        let is_worth_it = golden.manifest.untraced.is_none() && started.elapsed() >= WORTH_STORING;
        if self.is_selective && !is_worth_it {
            let disk_error = None;
            return Ok(Made { golden, disk_error });
        }
        let text = golden.manifest.to_text().map_err(io::Error::from)?;
        let disk_error = store.commit(&draft, self.key, text.as_bytes()).err();
        Ok(Made { golden, disk_error })
    }

    fn make_in_memory(&mut self) -> Result<Golden, MakeError> {
        require_memory(estimate(self.case).unwrap_or(0) as usize)?;
        self.write_entry(None)
    }

    /// Writes every file but the manifest into `folder`, or holds them in memory.
    fn write_entry(&mut self, folder: Option<&Path>) -> Result<Golden, MakeError> {
        let mut sink = Sink::new(folder, self.blank_manifest());
        self.record_named(&mut sink.manifest)?;
        let case = &*prepare::run(self.case, self.references, self.installed, &mut sink)?;
        if case.has_reference() {
            self.compute(case, &mut sink)?;
        } else {
            sink.manifest.producer.framework = "the spec".into();
            outputs::write_given(case, &mut sink, &self.wide)?;
        }
        for (name, input) in &case.inputs {
            let checksum = input.source.checksum();
            sink.manifest.inputs.insert(name.clone(), checksum);
        }

        let mut golden = sink.into_golden().map_err(io::Error::other)?;
        if case.terms.tolerances.need_peer() && case.has_reference() {
            let address = self.references.address(case).clone();
            let backend = self.references.backend(address, self.installed);
            peer::measure(case, &mut golden, backend)?;
        }
        Ok(golden)
    }

    fn blank_manifest(&self) -> Manifest {
        let origin = self.case.origin.as_ref();
        Manifest {
            format: manifest::FORMAT.into(),
            version: manifest::VERSION,
            key: self.key.into(),
            case: self.case.id.clone(),
            spec: origin.map(|spec| places::in_project(spec, &self.references.project)),
            op: self.case.call().name.clone(),
            producer: Producer {
                opcheck: env!("CARGO_PKG_VERSION").into(),
                ..Producer::default()
            },
            bound_revision: bound::REVISION,
            checksum_algorithm: CHECKSUM_ALGORITHM.into(),
            uses: Some(BTreeMap::new()),
            ..Manifest::default()
        }
    }

    /// Records what the spec's `depends` names, as it is before any of it is read.
    fn record_named(&self, manifest: &mut Manifest) -> Result<(), ReferenceError> {
        let default = &self.references.default;
        let backends = uses::backends(self.case, default);
        let address = backends.first().map_or(default, |(_, address)| address);
        let surroundings = self.references.surroundings(self.installed, self.key);
        let named = surroundings.record_named(&self.case.custom.depends, address)?;
        manifest.add_uses(uses::DEPENDS, named);
        Ok(())
    }

    fn record_reads(&self, manifest: &mut Manifest, op_reads: &Reads, then_reads: &Reads) {
        let references = &*self.references;
        let surroundings = references.surroundings(self.installed, self.key);
        let address = references.address(self.case);
        manifest.modules = staleness::relative(address, &op_reads.modules);
        manifest.add_uses(uses::REFERENCE, surroundings.record(address, op_reads));
        if self.case.steps.len() > 1 {
            let used = surroundings.record(&references.default, then_reads);
            manifest.add_uses(uses::THEN, used);
        }
    }

    /// Has the reference compute the case, as `prepare` has left it.
    fn compute(&mut self, case: &Case, sink: &mut Sink) -> Result<(), MakeError> {
        record_dependencies(&mut sink.manifest, case, self.installed)?;
        let address = self.references.address(case).clone();
        let backend = self.references.backend(address, self.installed);
        let ready = backend.ready()?;
        let has_gradients = ready.gradients;
        sink.manifest.producer.framework = ready.framework.clone();
        sink.manifest.producer.version = ready.version.clone();

        let steps: Vec<_> = case.steps.iter().map(Call::resolved).collect();
        let pieces = Pieces::cut(case, &steps)?;
        require_memory(pieces.bytes_each())?;

        let mut chain = Chain {
            case,
            steps: &steps,
            upstream_grads: &[],
            references: self.references,
            installed: self.installed,
            op_reads: Reads::default(),
            then_reads: Reads::default(),
        };
        let outputs = match &case.outputs {
            Some(known) => known.clone(),
            None => chain.discover_outputs(pieces::inputs(case, &steps[0]))?,
        };
        let upstream_grads = if has_gradients {
            case.upstream_grads(&outputs)
                .map_err(ReferenceError::Upstream)?
        } else {
            Vec::new()
        };
        chain.upstream_grads = &upstream_grads;

        let wrt = if upstream_grads.is_empty() {
            &[]
        } else {
            case.wrt()
        };
        let mut collector = Collector::new(&pieces, &outputs, wrt, sink, &self.wide)?;
        let wants_self_check = case.grad.as_ref().is_some_and(|grad| grad.self_check);
        let mut unwritten = None;
        for (index, piece) in pieces.iter().enumerate() {
            let computed = collector.add_during(unwritten, || {
                let upstream = piece.upstream(&upstream_grads);
                let inputs = pieces::inputs(case, piece.call);
                let self_check = wants_self_check && index == 0;
                chain.compute(piece.call, inputs, upstream, self_check)
            })??;
            record_run(&mut sink.manifest, computed.run);
            if sink.manifest.distrust.is_none() {
                sink.manifest.distrust = computed.distrust;
            }
            unwritten = Some((piece, computed.results, computed.bounds));
        }
        if let Some(last) = unwritten {
            collector.add(last)?;
        }
        let Chain {
            op_reads,
            then_reads,
            ..
        } = chain;
        self.record_reads(&mut sink.manifest, &op_reads, &then_reads);
        let upstream_zeros = collector.finish(sink)?;
        record_upstream(sink, &upstream_grads, &upstream_zeros)?;
        Ok(())
    }
}

/// A lack of memory is the case's error, and not the disk's.
fn require_memory(bytes: usize) -> Result<(), CallError> {
    Ok(memory::require(bytes)?)
}

fn record_dependencies(
    manifest: &mut Manifest,
    case: &Case,
    installed: &Installed,
) -> Result<(), ReferenceError> {
    for (package, version) in staleness::depends(case, installed) {
        let Some(version) = version else {
            return Err(ReferenceError::MissingDependency { package });
        };
        manifest.depends.insert(package, version);
    }
    Ok(())
}

/// Adds what the reference showed on one more piece.
fn record_run(manifest: &mut Manifest, run: RunInfo) {
    let backward_so_far = manifest.backward_ms.unwrap_or(0.0);
    manifest.forward_ms += run.forward_ms;
    manifest.backward_ms = run.backward_ms.map(|ms| ms + backward_so_far);
    manifest.unused = run.unused;
    manifest.rounds_to = manifest.rounds_to.or(run.rounds_to);
    manifest.untraced = run.untraced;
    manifest.kink_terms = run.kink_terms;
}

/// Records where the upstream gradient was zeroed, or else the checksum that it has as generated.
fn record_upstream(sink: &mut Sink, grads: &[UpstreamGrad], zeros: &[i64]) -> io::Result<()> {
    if zeros.is_empty() {
        for grad in grads {
            let checksum = grad.input.source.checksum();
            sink.manifest.inputs.insert(grad.name.clone(), checksum);
        }
    } else {
        let bytes = bytemuck::cast_slice(zeros);
        let file = sink.put("upstream-zeros", DType::I64, &[zeros.len()], bytes)?;
        sink.manifest.upstream_zeros = Some(file);
    }
    Ok(())
}
