//! One case on one backend: a call for each data set, and the verdicts on what it did.

use std::path;

use super::case::{Case, DataSet, Model};
use super::compare::Comparison;
use super::wire::{self, Parcel};
use crate::backend::Backend;
use crate::base::words::count;
use crate::case::Rule;
use crate::judge::{Defect, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status, Times};
use crate::protocol::{self, CallError, CallErrorKind, Named};
use crate::tensor::{DType, TensorName};

/// A graph with weights and this many nodes is a network, rather than a test of an op or two.
const NETWORK: usize = 10;

fn malformed(why: String) -> CallError {
    CallError::new(
        CallErrorKind::Error,
        format!("the case is malformed: {why}"),
    )
}

/// Fills in the status, the verdicts and the time. After a fault, they are those of the data sets
/// before it.
pub fn attempt(
    case: &Case,
    backend: &mut Backend,
    rule: &dyn Fn(&str, DType) -> Option<Rule>,
    outcome: &mut Outcome,
) -> Result<(), CallError> {
    let model = case.model().map_err(malformed)?;
    let graph = model.proto.graph.clone().unwrap_or_default();
    let mut ends = graph.free_inputs().into_iter().chain(&graph.outputs);
    if let Some(end) = ends.find(|end| end.kind.as_ref().and_then(|kind| kind.element()).is_none())
    {
        let why = format!(
            "`{}` is not a tensor, nor a sequence or optional of them",
            end.name
        );
        return Err(CallError::new(
            CallErrorKind::Unavailable,
            format!("{why}, so opcheck cannot read it"),
        ));
    }
    let network = graph.nodes.len() >= NETWORK && !graph.initializers.is_empty();
    let comparison = Comparison {
        tolerance: case.tolerance().map_err(malformed)?,
        rule,
        network,
    };
    let sets = case.data_sets().map_err(malformed)?;
    for (index, folder) in sets.iter().enumerate() {
        let set = DataSet::read(folder, &graph).map_err(malformed)?;
        let prefix = match (&sets[..], folder.file_name()) {
            ([_, _, ..], Some(name)) => format!("{}/", name.display()),
            _ => String::new(),
        };
        let call = Call {
            model: (index == 0).then_some(&model),
            set,
            prefix,
        };
        call.make(backend, &comparison, outcome)?;
        let failed = outcome
            .tensors
            .iter()
            .any(|tensor| tensor.status != TensorStatus::Pass);
        outcome.status = if failed { Status::Fail } else { Status::Pass };
    }
    Ok(())
}

struct Call<'a> {
    /// Later data sets go to the model that is loaded, so that state left by a run shows.
    model: Option<&'a Model>,
    set: DataSet,
    /// Tells this data set's tensors from those of others.
    prefix: String,
}

impl Call<'_> {
    fn make(
        &self,
        backend: &mut Backend,
        comparison: &Comparison,
        outcome: &mut Outcome,
    ) -> Result<(), CallError> {
        let Self {
            model,
            set: DataSet { inputs, outputs },
            prefix,
        } = self;
        let mut parcel = Parcel::default();
        let (values, regions): (Vec<_>, Vec<_>) =
            inputs.iter().map(|(_, value)| parcel.add(value)).unzip();
        let named = |((name, _), value): (&(String, _), _)| Named {
            name: name.clone(),
            value,
        };
        let path = model
            .filter(|model| model.proto.has_external_data())
            .map(|model| &model.path);
        let request = protocol::Inference {
            model: model.map(|model| parcel.tensor("uint8", &[model.bytes.len()], &model.bytes)),
            path: path.and_then(|path| Some(path::absolute(path).ok()?.to_string_lossy().into())),
            inputs: inputs.iter().zip(values).map(named).collect(),
        };
        let answer = backend.infer(request, &parcel.0)?;

        let got = answer
            .done
            .outputs
            .iter()
            .map(|value| wire::receive(value, answer.results));
        let got: Vec<_> = got.collect::<Result<_, _>>().map_err(CallError::breach)?;
        for (got, (name, expected)) in got.iter().zip(outputs) {
            comparison.judge(&format!("{prefix}{name}"), got, expected, outcome);
        }
        if got.len() != outputs.len() {
            let (returned, due) = (count(got.len(), "output"), outputs.len());
            let message = format!("the backend returned {returned}, and should return {due}");
            let name = format!("{prefix}outputs");
            outcome.tensors.push(Verdict::broken(
                &TensorName::output(&name),
                Defect::Missing,
                message,
            ));
        }
        for ((name, _), region) in inputs.iter().zip(regions) {
            if answer.inputs[region.clone()] != parcel.0[region] {
                let message = format!("the backend changed its input `{name}`");
                let name = format!("{prefix}after.{name}");
                outcome.tensors.push(Verdict::broken(
                    &TensorName::output(&name),
                    Defect::Changed,
                    message,
                ));
            }
        }
        outcome
            .time
            .candidate
            .get_or_insert(Times::default())
            .forward_ms += answer.done.forward_ms;
        Ok(())
    }
}
