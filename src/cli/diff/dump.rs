//! One side of a diff: a file, an archive, or a folder of both.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::DiffError;
use crate::tensor::Tensor;
use crate::tensor::file::{FileError, Kind, Place, Stated, TensorFile, UNNAMED};

pub struct Dump {
    /// Where each tensor is. The name of a folder's tensor begins with the path of its file.
    pub places: BTreeMap<String, Place>,
    /// The files of a folder that are of no known kind.
    pub passed_over: Vec<PathBuf>,
    pub is_folder: bool,
    /// The file that was read last, since an archive's tensors follow each other.
    open: Option<(PathBuf, TensorFile)>,
}

fn unreadable<E: Into<FileError>>(path: &Path) -> impl Fn(E) -> DiffError {
    move |error| DiffError::Unreadable {
        path: path.into(),
        source: error.into(),
    }
}

impl Dump {
    pub fn open(text: &str) -> Result<Self, DiffError> {
        let place = Place::parse(Path::new(""), text);
        let mut dump = Self {
            places: BTreeMap::new(),
            passed_over: Vec::new(),
            is_folder: place.path.is_dir(),
            open: None,
        };
        if dump.is_folder {
            dump.add_folder(&place.path, Path::new(""))?;
        } else if place.name.is_some() {
            dump.places.insert(UNNAMED.into(), place);
        } else {
            dump.add_file(&place.path, UNNAMED)?;
        }
        if dump.places.is_empty() {
            return Err(DiffError::Empty(text.into()));
        }
        Ok(dump)
    }

    fn add_folder(&mut self, root: &Path, within: &Path) -> Result<(), DiffError> {
        let folder = root.join(within);
        for entry in fs::read_dir(&folder).map_err(unreadable(&folder))? {
            let entry = entry.map_err(unreadable(&folder))?;
            let path = entry.path();
            let relative = within.join(entry.file_name());
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if path.is_dir() {
                self.add_folder(root, &relative)?;
            } else if Kind::of(&path).is_some() {
                self.add_file(&path, &relative.with_extension("").to_string_lossy())?;
            } else {
                self.passed_over.push(path);
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, prefix: &str) -> Result<(), DiffError> {
        let names = match Kind::of(path) {
            None | Some(Kind::Npy | Kind::Raw) => vec![UNNAMED.into()],
            Some(_) => self.file(path)?.names(),
        };
        for name in names {
            let slash = if prefix.is_empty() || name.is_empty() {
                ""
            } else {
                "/"
            };
            let whole = format!("{prefix}{slash}{name}");
            let place = Place {
                path: path.into(),
                name: Some(name),
            };
            if let Some(other) = self.places.insert(whole, place) {
                return Err(DiffError::SameName(other.path, path.into()));
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<&mut TensorFile, DiffError> {
        let file = match self.open.take().filter(|(open, _)| open == path) {
            Some((_, file)) => file,
            None => TensorFile::open(path).map_err(unreadable(path))?,
        };
        Ok(&mut self.open.insert((path.into(), file)).1)
    }

    pub fn is_raw(&self, name: &str) -> bool {
        let place = self.places.get(name);
        place.is_some_and(|place| Kind::of(&place.path) == Some(Kind::Raw))
    }

    /// Gives `None` if it has no tensor of this name.
    pub fn read(&mut self, name: &str, stated: Stated) -> Result<Option<Tensor>, DiffError> {
        let Some(Place { path, name }) = self.places.get(name).cloned() else {
            return Ok(None);
        };
        let tensor = self.file(&path)?.read(&name.unwrap_or_default(), stated);
        tensor.map(Some).map_err(unreadable(&path))
    }

    /// Gives its only tensor this name.
    pub fn rename(&mut self, name: &str) {
        if let Some((_, place)) = self.places.pop_first() {
            self.places.insert(name.into(), place);
        }
    }
}
