//! One case on one backend: a call for each data set, and the verdicts on what it did.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path;

use super::case::{Case, DataSet, Model};
use super::compare::{Comparison, UserRule};
use super::error::CaseError;
use super::proto::{Graph, Type};
use super::wire::{self, InputsFile};
use crate::backend::Backend;
use crate::base::words::count;
use crate::check;
use crate::judge::{Defect, Verdict};
use crate::outcome::Outcome;
use crate::protocol::{self, CallError, CallErrorKind, Named};
use crate::tensor::{DType, TensorName};

/// A graph with weights and this many nodes is a network, rather than a test of an op or two.
const NETWORK_NODES: usize = 10;

impl From<CaseError> for CallError {
    fn from(error: CaseError) -> Self {
        let message = format!("the case is malformed: {error}");
        // The runtime is not to blame, so `xfail` must not excuse it.
        Self::new(CallErrorKind::Unavailable, message)
    }
}

/// Fills in the outcome's status, verdicts and time. After an error, they are those of the data
/// sets before it.
pub fn attempt(
    case: &Case,
    backend: &mut Backend,
    rule: &UserRule,
    outcome: &mut Outcome,
) -> Result<(), CallError> {
    let model = case.model()?;
    let graph = model.proto.graph.clone().unwrap_or_default();
    check_value_types(&graph)?;
    let tolerance = case.tolerance()?;
    let folders = case.data_sets()?;
    for (index, folder) in folders.iter().enumerate() {
        let data_set = DataSet::read(folder, &graph)?;
        let folder_name = folder.file_name().map(OsStr::to_string_lossy);
        let comparison = Comparison {
            tolerance,
            rule,
            is_network: graph.nodes.len() >= NETWORK_NODES && !graph.initializers.is_empty(),
            data_set: if folders.len() > 1 {
                folder_name.as_deref()
            } else {
                None
            },
        };
        // Later data sets go to the model that is loaded, so that state left by a run shows.
        let to_load = (index == 0).then_some(&model);
        run_data_set(backend, to_load, &data_set, &comparison, outcome)?;
        outcome.status = check::status_of(&outcome.tensors);
    }
    Ok(())
}

/// Refuses a graph that takes or gives a map, a sparse tensor or an opaque value.
fn check_value_types(graph: &Graph) -> Result<(), CallError> {
    for value in graph.free_inputs_and_outputs() {
        if value.kind.as_ref().and_then(Type::element).is_none() {
            let message = format!(
                "`{}` is not a tensor, nor a sequence or optional of them, so opcheck cannot read it",
                value.name
            );
            return Err(CallError::new(CallErrorKind::Unavailable, message));
        }
    }
    Ok(())
}

/// Calls the backend once, and adds the verdicts and the time to `outcome`.
fn run_data_set(
    backend: &mut Backend,
    to_load: Option<&Model>,
    data_set: &DataSet,
    comparison: &Comparison,
    outcome: &mut Outcome,
) -> Result<(), CallError> {
    let mut file = InputsFile::default();
    let mut inputs = Vec::new();
    let mut regions = Vec::new();
    for input in &data_set.inputs {
        let start = file.bytes.len();
        inputs.push(Named {
            name: input.name.clone(),
            value: file.add_value(&input.value),
        });
        regions.push(start..file.bytes.len());
    }
    let add_model = |model: &Model| {
        let shape = [model.bytes.len()];
        file.add_tensor(DType::U8, &shape, &model.bytes)
    };
    let request = protocol::Inference {
        model: to_load.map(add_model),
        path: to_load.map(path_for_external_data).transpose()?.flatten(),
        inputs,
    };
    let answer = backend.infer(request, &file.bytes)?;

    let mut results = Vec::new();
    for value in &answer.done.outputs {
        let received = wire::receive(value, answer.results);
        results.push(received.map_err(CallError::breach)?);
    }
    for (got, expected) in results.iter().zip(&data_set.outputs) {
        comparison.judge(&expected.name, got, &expected.value, outcome);
    }
    if results.len() != data_set.outputs.len() {
        let name = comparison.scoped(TensorName::output("outputs"));
        let returned = count(results.len(), "output");
        let due = data_set.outputs.len();
        let message = format!("the backend returned {returned}, and should return {due}");
        let verdict = Verdict::broken(&name, Defect::Missing, message);
        outcome.tensors.push(verdict);
    }
    for (input, region) in data_set.inputs.iter().zip(regions) {
        if answer.inputs[region.clone()] != file.bytes[region] {
            let name = comparison.scoped(TensorName::after(&input.name));
            let message = format!("the backend changed its input `{}`", input.name);
            let verdict = Verdict::broken(&name, Defect::Changed, message);
            outcome.tensors.push(verdict);
        }
    }
    let times = outcome.time.candidate.get_or_insert_default();
    times.forward_ms += answer.done.forward_ms;
    Ok(())
}

/// A backend needs a model's path only to find the tensors that lie in files beside it.
pub(super) fn path_for_external_data(model: &Model) -> Result<Option<String>, CallError> {
    if !model.proto.has_external_data() {
        return Ok(None);
    }
    let unusable = |why: &dyn Display| {
        let path = model.path.display();
        let message = format!("cannot tell the backend where {path} has its tensors: {why}");
        CallError::new(CallErrorKind::Unavailable, message)
    };
    let absolute = path::absolute(&model.path).map_err(|error| unusable(&error))?;
    match absolute.to_str() {
        Some(text) => Ok(Some(text.into())),
        None => Err(unusable(&"the path is not UTF-8")),
    }
}
