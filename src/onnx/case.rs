//! A case on disk: `model.onnx`, `test_data_set_K/{input,output}_I.pb` and perhaps `data.json`.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::proto::{self, Declared};
use super::value::{self, Value};
use crate::base::digest::Checksum;
use crate::base::words::count;

const MODEL: &str = "model.onnx";
const DATA_SET: &str = "test_data_set";
const TERMS: &str = "data.json";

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

pub struct DataSet {
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Value)>,
}

/// `data.json`. The defaults are the official runner's.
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

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Shorter names come first, so that `_10` follows `_9`.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| !name(path).starts_with('.'));
    paths.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(paths)
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot read {}: {error}", path.display())
}

/// The models, data sets and tolerance of the case in a folder.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let parts = |path: PathBuf| match name(&path) {
        name if name.starts_with(DATA_SET) && path.is_dir() => entries(&path),
        name if name == TERMS || name.ends_with(".onnx") => Ok(vec![path]),
        _ => Ok(Vec::new()),
    };
    Ok(entries(folder)?
        .into_iter()
        .map(parts)
        .collect::<io::Result<Vec<_>>>()?
        .concat())
}

/// The cases in these folders, at any depth, in the order of their ids.
pub fn find(folders: &[PathBuf]) -> Result<Vec<Case>, String> {
    let (mut cases, mut seen) = (Vec::new(), HashSet::new());
    for folder in folders {
        if folder.is_file() {
            return Err(format!(
                "{} is a file: name the folder that holds a model and its {DATA_SET}_0",
                folder.display()
            ));
        }
        let (before, known) = (cases.len(), seen.len());
        search(folder, &mut seen, &mut cases)?;
        if cases.len() == before && seen.len() > known {
            return Err(format!(
                "there is no case in {}: a case is a folder with {MODEL} and {DATA_SET}_0",
                folder.display()
            ));
        }
    }
    cases.sort_by(|a, b| a.id.cmp(&b.id));
    match cases.windows(2).find(|pair| pair[0].id == pair[1].id) {
        Some([a, b]) => Err(format!(
            "{} and {} would both have the id `{}`: run them apart",
            a.folder.display(),
            b.folder.display(),
            a.id
        )),
        _ => Ok(cases),
    }
}

fn search(folder: &Path, seen: &mut HashSet<PathBuf>, cases: &mut Vec<Case>) -> Result<(), String> {
    let absolute = fs::canonicalize(folder).map_err(unreadable(folder))?;
    if !seen.insert(absolute.clone()) {
        return Ok(());
    }
    let inside = entries(folder).map_err(unreadable(folder))?;
    // A case that has lost a part is still a case, which must not go missing in silence.
    if inside
        .iter()
        .map(|path| name(path))
        .any(|part| part == MODEL || part.starts_with(DATA_SET))
    {
        let id = name(if folder.file_name().is_some() {
            folder
        } else {
            &absolute
        });
        let kind = absolute.parent().map(name).unwrap_or_default();
        cases.push(Case {
            id,
            folder: folder.into(),
            kind,
        });
        return Ok(());
    }
    inside
        .iter()
        .filter(|path| path.is_dir())
        .try_for_each(|path| search(path, seen, cases))
}

impl Case {
    /// What upstream's patterns are searched in.
    pub fn upstream_name(&self) -> String {
        format!("{}_cpu", self.id)
    }

    /// Of the names and contents of its files.
    pub fn checksum(&self) -> io::Result<String> {
        let mut sum = Checksum::default();
        for file in files(&self.folder)? {
            let bytes = value::read_message(&file).map_err(io::Error::other)?;
            sum.update(
                file.strip_prefix(&self.folder)
                    .unwrap_or(&file)
                    .as_os_str()
                    .as_bytes(),
            );
            sum.update(&(bytes.len() as u64).to_le_bytes());
            sum.update(&bytes);
        }
        Ok(sum.finish())
    }

    /// `model.onnx`, or else the only `.onnx` file, as in ONNX's model zoo.
    pub fn model(&self) -> Result<Model, String> {
        let mut path = self.folder.join(MODEL);
        if !path.exists() {
            let mut models = entries(&self.folder).map_err(unreadable(&self.folder))?;
            models.retain(|path| path.extension().is_some_and(|end| end == "onnx"));
            let [only] = &models[..] else {
                return Err(format!("{} has no {MODEL}", self.folder.display()));
            };
            path.clone_from(only);
        }
        let about = |why: String| format!("{} {why}", path.display());
        let bytes = value::read_message(&path).map_err(about)?;
        let proto: proto::Model = value::decode(&bytes, "model").map_err(about)?;
        match proto
            .graph
            .as_ref()
            .is_some_and(|graph| !graph.outputs.is_empty())
        {
            true => Ok(Model { path, bytes, proto }),
            false => Err(about("holds no graph with outputs".into())),
        }
    }

    pub fn tolerance(&self) -> Result<Tolerance, String> {
        let path = self.folder.join(TERMS);
        if !path.is_file() {
            return Ok(Tolerance::default());
        }
        let tolerance: Tolerance =
            serde_json::from_slice(&fs::read(&path).map_err(unreadable(&path))?)
                .map_err(|error| format!("in {}: {error}", path.display()))?;
        match tolerance.rtol >= 0.0 && tolerance.atol >= 0.0 {
            true => Ok(tolerance),
            false => Err(format!(
                "in {}: a tolerance cannot be negative",
                path.display()
            )),
        }
    }

    /// There is at least one.
    pub fn data_sets(&self) -> Result<Vec<PathBuf>, String> {
        let mut sets = entries(&self.folder).map_err(unreadable(&self.folder))?;
        sets.retain(|path| name(path).starts_with(DATA_SET) && path.is_dir());
        match sets.is_empty() {
            true => Err(format!("{} has no {DATA_SET}_0", self.folder.display())),
            false => Ok(sets),
        }
    }
}

impl DataSet {
    pub fn read(folder: &Path, graph: &proto::Graph) -> Result<Self, String> {
        Ok(Self {
            inputs: values(folder, "input", &graph.free_inputs())?,
            outputs: values(folder, "output", &graph.outputs.iter().collect::<Vec<_>>())?,
        })
    }
}

/// By position, unless the files carry just the graph's names in another order.
fn values(
    folder: &Path,
    role: &str,
    declared: &[&Declared],
) -> Result<Vec<(String, Value)>, String> {
    let prefix = format!("{role}_");
    let files = entries(folder).map_err(unreadable(folder))?;
    let is_own = |file: &String| file.starts_with(&prefix) && file.ends_with(".pb");
    let files = files.iter().map(|path| name(path)).filter(is_own).count();
    if files != declared.len() {
        let (files, wanted) = (
            count(files, &format!("{role} file")),
            count(declared.len(), role),
        );
        return Err(format!(
            "{} has {files}, and the graph has {wanted}",
            folder.display()
        ));
    }
    let read = |(index, declared): (usize, &&Declared)| {
        let path = folder.join(format!("{prefix}{index}.pb"));
        Value::read(&path, &declared.kind.clone().unwrap_or_default())
            .map_err(|why| format!("{} {why}", path.display()))
    };
    let mut found = declared
        .iter()
        .enumerate()
        .map(read)
        .collect::<Result<Vec<_>, _>>()?;
    let place = |name: &str| declared.iter().position(|declared| declared.name == name);
    let places: HashSet<_> = found.iter().filter_map(|(name, _)| place(name)).collect();
    if places.len() == declared.len() {
        found.sort_by_key(|(name, _)| place(name));
    }
    Ok(declared
        .iter()
        .zip(found)
        .map(|(slot, (_, value))| (slot.name.clone(), value))
        .collect())
}
