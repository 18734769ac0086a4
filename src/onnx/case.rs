//! A case on disk: `model.onnx`, `test_data_set_K/{input,output}_I.pb` and perhaps `data.json`.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::error::{CaseError, FileError};
use super::proto::{self, ValueInfo};
use super::read;
use super::value::NamedValue;
use crate::base::digest::Checksum;

pub const MODEL: &str = "model.onnx";
pub const DATA_SET: &str = "test_data_set";
const TOLERANCE_FILE: &str = "data.json";

#[derive(Debug, Clone)]
pub struct Case {
    pub id: String,
    pub folder: PathBuf,
    /// The name of the folder above it, such as `node`. It serves as the case's tag.
    pub kind: String,
}

pub struct Model {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub proto: proto::Model,
}

/// The values of one call, in the order of the graph and under its names.
pub struct DataSet {
    pub inputs: Vec<NamedValue>,
    pub outputs: Vec<NamedValue>,
}

/// What `data.json` holds. The defaults are the official runner's.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self {
            rtol: 1e-3,
            atol: 1e-7,
        }
    }
}

pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into()
}

/// The visible entries of a folder. Shorter names come first, so that `_10` follows `_9`.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if !file_name(&path).starts_with('.') {
            paths.push(path);
        }
    }
    let length = |path: &PathBuf| path.as_os_str().len();
    paths.sort_by(|a, b| length(a).cmp(&length(b)).then_with(|| a.cmp(b)));
    Ok(paths)
}

fn is_data_set(path: &Path) -> bool {
    file_name(path).starts_with(DATA_SET) && path.is_dir()
}

/// The files of the case in a folder: its models, its data sets and its tolerance.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(folder)? {
        let name = file_name(&path);
        if is_data_set(&path) {
            files.extend(entries(&path)?);
        } else if name == TOLERANCE_FILE || name.ends_with(".onnx") {
            files.push(path);
        }
    }
    Ok(files)
}

impl Case {
    /// The name that ONNX's own runner gives the case, and searches its patterns in.
    pub fn upstream_name(&self) -> String {
        format!("{}_cpu", self.id)
    }

    /// The checksum of the names and contents of its files.
    pub fn checksum(&self) -> io::Result<String> {
        let mut sum = Checksum::default();
        for file in files(&self.folder)? {
            let bytes = read::bytes(&file).map_err(io::Error::other)?;
            let name = file.strip_prefix(&self.folder).unwrap_or(&file);
            sum.update(name.as_os_str().as_bytes());
            sum.update(&(bytes.len() as u64).to_le_bytes());
            sum.update(&bytes);
        }
        Ok(sum.finish())
    }

    /// Reads the model, which is then known to have a graph with outputs.
    pub fn model(&self) -> Result<Model, CaseError> {
        let path = self.model_path()?;
        Model::read(&path).map_err(CaseError::in_file(&path))
    }

    /// `model.onnx`, or else the only `.onnx` file, as in ONNX's model zoo.
    fn model_path(&self) -> Result<PathBuf, CaseError> {
        let usual = self.folder.join(MODEL);
        if usual.exists() {
            return Ok(usual);
        }
        let mut models = entries(&self.folder).map_err(CaseError::unreadable(&self.folder))?;
        models.retain(|path| path.extension().is_some_and(|end| end == "onnx"));
        match &models[..] {
            [only] => Ok(only.clone()),
            _ => Err(CaseError::NoModel {
                folder: self.folder.clone(),
            }),
        }
    }

    pub fn tolerance(&self) -> Result<Tolerance, CaseError> {
        let path = self.folder.join(TOLERANCE_FILE);
        if !path.is_file() {
            return Ok(Tolerance::default());
        }
        let bytes = fs::read(&path).map_err(CaseError::unreadable(&path))?;
        match serde_json::from_slice::<Tolerance>(&bytes) {
            Ok(tolerance) if tolerance.rtol >= 0.0 && tolerance.atol >= 0.0 => Ok(tolerance),
            Ok(_) => Err(CaseError::NegativeTolerance { path }),
            Err(source) => Err(CaseError::BadTolerance { path, source }),
        }
    }

    /// The folders of its data sets. There is at least one.
    pub fn data_sets(&self) -> Result<Vec<PathBuf>, CaseError> {
        let mut folders = entries(&self.folder).map_err(CaseError::unreadable(&self.folder))?;
        folders.retain(|path| is_data_set(path));
        if folders.is_empty() {
            return Err(CaseError::NoDataSet {
                folder: self.folder.clone(),
            });
        }
        Ok(folders)
    }
}

impl Model {
    fn read(path: &Path) -> Result<Self, FileError> {
        let bytes = read::bytes(path)?;
        let proto: proto::Model = read::decode(&bytes, "model")?;
        let graph = proto.graph.as_ref();
        if graph.is_none_or(|graph| graph.outputs.is_empty()) {
            return Err(FileError::NoGraph);
        }
        Ok(Self {
            path: path.into(),
            bytes,
            proto,
        })
    }
}

impl DataSet {
    pub fn read(folder: &Path, graph: &proto::Graph) -> Result<Self, CaseError> {
        let outputs: Vec<_> = graph.outputs.iter().collect();
        Ok(Self {
            inputs: read_values(folder, "input", &graph.free_inputs())?,
            outputs: read_values(folder, "output", &outputs)?,
        })
    }
}

/// Reads `{role}_0.pb` and those after it. They are matched with the graph's values by position,
/// unless the files carry just the graph's names in another order.
pub(super) fn read_values(
    folder: &Path,
    role: &'static str,
    declared: &[&ValueInfo],
) -> Result<Vec<NamedValue>, CaseError> {
    let prefix = format!("{role}_");
    let mut files = entries(folder).map_err(CaseError::unreadable(folder))?;
    files.retain(|path| {
        let name = file_name(path);
        name.starts_with(&prefix) && name.ends_with(".pb")
    });
    if files.len() != declared.len() {
        return Err(CaseError::FileCount {
            folder: folder.into(),
            role,
            found: files.len(),
            wanted: declared.len(),
        });
    }
    let mut values = Vec::new();
    for (index, info) in declared.iter().enumerate() {
        let path = folder.join(format!("{prefix}{index}.pb"));
        let kind = info.kind.clone().unwrap_or_default();
        values.push(read::value(&path, &kind).map_err(CaseError::in_file(&path))?);
    }
    let position = |value: &NamedValue| declared.iter().position(|info| info.name == value.name);
    let positions: HashSet<_> = values.iter().filter_map(position).collect();
    if positions.len() == declared.len() {
        values.sort_by_key(position);
    }
    for (value, info) in values.iter_mut().zip(declared) {
        value.name.clone_from(&info.name);
    }
    Ok(values)
}
