//! Runs a model that comes with no expected outputs, and saves what it gives.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::attempt::path_for_external_data;
use super::case::{Case, read_values};
use super::value::Value;
use super::wire::{self, InputsFile};
use crate::backend::Backend;
use crate::protocol::{CallError, Inference, Named};
use crate::tensor::DType;

#[derive(Serialize)]
#[serde(untagged)]
pub enum SavedValue {
    None,
    /// The file has the bytes as the worker protocol has them.
    Tensor {
        dtype: DType,
        shape: Vec<usize>,
        file: PathBuf,
    },
    Sequence(Vec<SavedValue>),
}

/// Runs the first data set of the case in `folder`.
pub fn save_outputs(folder: &Path, backend: &mut Backend) -> Result<Vec<SavedValue>, CallError> {
    let case = Case {
        id: String::new(),
        folder: folder.into(),
        kind: String::new(),
    };
    let model = case.model()?;
    let graph = model.proto.graph.clone().unwrap_or_default();
    let mut file = InputsFile::default();
    let mut inputs = Vec::new();
    for input in read_values(&case.data_sets()?[0], "input", &graph.free_inputs())? {
        inputs.push(Named {
            value: file.add_value(&input.value),
            name: input.name,
        });
    }
    let request = Inference {
        model: Some(file.add_tensor(DType::U8, &[model.bytes.len()], &model.bytes)),
        path: path_for_external_data(&model)?,
        inputs,
    };
    let answer = backend.infer(request, &file.bytes)?;
    let mut saved = Vec::new();
    for (index, value) in answer.done.outputs.iter().enumerate() {
        let value = wire::receive(value, answer.results).map_err(CallError::breach)?;
        saved.push(save(value, folder, &index.to_string())?);
    }
    Ok(saved)
}

fn save(value: Value, folder: &Path, name: &str) -> Result<SavedValue, CallError> {
    Ok(match value {
        Value::None => SavedValue::None,
        Value::Tensor(array) => {
            let file = folder.join(format!("{name}.bin"));
            fs::write(&file, &array.bytes)?;
            SavedValue::Tensor {
                dtype: array.dtype,
                shape: array.shape,
                file,
            }
        }
        Value::Sequence(items) => {
            let mut saved = Vec::new();
            for (index, item) in items.into_iter().enumerate() {
                saved.push(save(item, folder, &format!("{name}.{index}"))?);
            }
            SavedValue::Sequence(saved)
        }
    })
}
