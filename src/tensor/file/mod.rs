//! Users' files of tensors: `.npy`, `.npz`, `.safetensors`, `.pt` and raw `.bin`.

mod archive;
mod pickle;
mod torch;

use std::path::{Path, PathBuf};
use std::{fs, io};

use archive::Archive;
use indexmap::IndexMap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use torch::StoredTensor;

use super::npy::{self, NpyError};
use super::{DType, Tensor, View, nibbles, numel};
use crate::base::{memory, words};

/// The name of the tensor in a file that holds one, and names none.
pub const UNNAMED: &str = "";
const NAMES_SHOWN: usize = 6;

/// Why a file cannot be read. The text is meant to follow the file's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a file")]
    NotAFile,
    #[error("it needs {}, which is more memory than is free", words::bytes(*.0 as u64))]
    TooLarge(usize),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error("it is damaged, or is not a zip archive as numpy and PyTorch write them ({0})")]
    Zip(#[from] zip::result::ZipError),
    #[error("it is damaged, or is not a .safetensors file ({0})")]
    SafeTensors(#[from] SafeTensorError),
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it holds a pickled `{0}`, which opcheck never loads: save only tensors")]
    Pickled(String),
    #[error("its element type {0} is not supported")]
    Unsupported(String),
    #[error("{0} is read only from a .npy file, where it is not packed: take its bytes as uint8")]
    Packed(DType),
    #[error("it does not say what dtype it holds, so state one")]
    NoDType,
    #[error("it has {} bytes, and {dtype} {shape:?} takes {}", words::grouped(*.found), words::grouped(*.needed))]
    Length {
        found: usize,
        needed: usize,
        dtype: DType,
        shape: Vec<usize>,
    },
    #[error("it holds no tensor")]
    Empty,
    #[error("it holds several tensors ({0}): name one, as in FILE:NAME")]
    Several(String),
    #[error("it has no tensor `{name}`, but {known}")]
    NoSuchTensor { name: String, known: String },
}

/// What the user says of a file that does not say it itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stated<'a> {
    pub dtype: Option<DType>,
    /// Without it, a raw file is flat.
    pub shape: Option<&'a [usize]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Npy,
    Npz,
    SafeTensors,
    Torch,
    Raw,
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::SafeTensors),
            "pt" | "pth" => Some(Self::Torch),
            "bin" | "raw" => Some(Self::Raw),
            _ => None,
        }
    }
}

/// A file, or with `FILE:NAME`, one tensor in it.
#[derive(Debug, Clone)]
pub struct Place {
    pub path: PathBuf,
    pub name: Option<String>,
}

impl Place {
    pub fn parse(folder: &Path, text: &str) -> Self {
        let whole = folder.join(text);
        if !whole.exists() {
            for (colon, _) in text.match_indices(':') {
                let path = folder.join(&text[..colon]);
                if Kind::of(&path).is_some() {
                    let name = Some(text[colon + 1..].into());
                    return Self { path, name };
                }
            }
        }
        Self {
            path: whole,
            name: None,
        }
    }

    /// Reads the tensor that it names, or else the file's only one.
    pub fn read(&self, stated: Stated) -> Result<Tensor, FileError> {
        let mut file = TensorFile::open(&self.path)?;
        let names = file.names();
        match (&self.name, &names[..]) {
            (Some(name), _) | (None, [name]) => file.read(name, stated),
            (None, []) => Err(FileError::Empty),
            (None, _) => Err(FileError::Several(first_names(&names))),
        }
    }
}

pub enum TensorFile {
    Npy(Vec<u8>),
    Raw(Vec<u8>),
    Npz(Archive),
    SafeTensors {
        bytes: Vec<u8>,
        /// Where the data begins.
        start: usize,
        tensors: IndexMap<String, TensorInfo>,
    },
    Torch {
        archive: Archive,
        tensors: IndexMap<String, StoredTensor>,
    },
}

impl TensorFile {
    /// A file with an unknown extension is taken to be `.npy`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(FileError::NotAFile);
        }
        let whole = || {
            require_memory(metadata.len() as usize)?;
            Ok::<_, FileError>(fs::read(path)?)
        };
        Ok(match Kind::of(path).unwrap_or(Kind::Npy) {
            Kind::Npy => Self::Npy(whole()?),
            Kind::Raw => Self::Raw(whole()?),
            Kind::Npz => Self::Npz(Archive::open(path)?),
            Kind::SafeTensors => Self::of_safetensors(whole()?)?,
            Kind::Torch => {
                let mut archive = Archive::open(path)?;
                let tensors = torch::list(&mut archive)?;
                Self::Torch { archive, tensors }
            }
        })
    }

    fn of_safetensors(bytes: Vec<u8>) -> Result<Self, FileError> {
        let (header, metadata) = SafeTensors::read_metadata(&bytes)?;
        let listed = metadata.tensors().into_iter();
        let mut tensors: IndexMap<_, _> = listed.map(|(name, info)| (name, info.clone())).collect();
        tensors.sort_keys();
        Ok(Self::SafeTensors {
            bytes,
            start: size_of::<u64>() + header,
            tensors,
        })
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Npy(_) | Self::Raw(_) => vec![UNNAMED.into()],
            Self::Npz(archive) => {
                let stem = |name: &String| name.strip_suffix(".npy").map(String::from);
                archive.names().iter().filter_map(stem).collect()
            }
            Self::SafeTensors { tensors, .. } => tensors.keys().cloned().collect(),
            Self::Torch { tensors, .. } => tensors.keys().cloned().collect(),
        }
    }

    pub fn read(&mut self, name: &str, stated: Stated) -> Result<Tensor, FileError> {
        let names = self.names();
        if !names.iter().any(|known| known == name) {
            let known = match &names[..] {
                [only] if only == UNNAMED => "one without a name".into(),
                _ => first_names(&names),
            };
            let name = name.into();
            return Err(FileError::NoSuchTensor { name, known });
        }
        match self {
            Self::Npy(bytes) => of_npy(bytes, stated),
            Self::Raw(bytes) => of_raw(bytes, stated),
            Self::Npz(archive) => of_npy(&archive.read(&format!("{name}.npy"))?, stated),
            Self::SafeTensors {
                bytes,
                start,
                tensors,
            } => {
                let info = &tensors[name];
                let (begin, end) = info.data_offsets;
                let stated = Stated {
                    dtype: Some(safetensors_dtype(info.dtype)?),
                    shape: Some(&info.shape),
                };
                of_raw(&bytes[*start..][begin..end], stated)
            }
            Self::Torch { archive, tensors } => tensors[name].read(archive),
        }
    }
}

fn first_names(names: &[String]) -> String {
    let quoted = names.iter().map(|name| format!("`{name}`"));
    words::list_first(quoted, NAMES_SHOWN)
}

/// A tensor is copied once on its way out of its file.
fn require_memory(bytes: usize) -> Result<(), FileError> {
    let needed = bytes.saturating_mul(2);
    if needed > isize::MAX as usize || memory::require(needed).is_err() {
        return Err(FileError::TooLarge(needed));
    }
    Ok(())
}

/// A tensor has a byte for each element, so the second of a packed pair would go unread.
fn refuse_packed(dtype: DType) -> Result<(), FileError> {
    if nibbles::carrier(dtype).is_some() {
        return Err(FileError::Packed(dtype));
    }
    Ok(())
}

fn of_npy(bytes: &[u8], stated: Stated) -> Result<Tensor, FileError> {
    Ok(npy::Array::parse_as(bytes, stated.dtype)?.load(bytes))
}

fn of_raw(bytes: &[u8], stated: Stated) -> Result<Tensor, FileError> {
    let dtype = stated.dtype.ok_or(FileError::NoDType)?;
    refuse_packed(dtype)?;
    let flat = [bytes.len().div_ceil(dtype.size())];
    let shape = stated.shape.unwrap_or(&flat);
    let needed = numel(shape).saturating_mul(dtype.size());
    if bytes.len() != needed {
        return Err(FileError::Length {
            found: bytes.len(),
            needed,
            dtype,
            shape: shape.into(),
        });
    }
    let view = View {
        dtype,
        shape,
        bytes,
    };
    Ok(view.to_tensor())
}

fn safetensors_dtype(dtype: Dtype) -> Result<DType, FileError> {
    let name = match dtype {
        Dtype::F8_E4M3 => "float8_e4m3fn".into(),
        Dtype::F8_E5M2 => "float8_e5m2".into(),
        Dtype::F8_E4M3FNUZ => "float8_e4m3fnuz".into(),
        Dtype::F8_E5M2FNUZ => "float8_e5m2fnuz".into(),
        Dtype::F8_E8M0 => "float8_e8m0fnu".into(),
        other => other.to_string(),
    };
    DType::parse(&name).ok_or(FileError::Unsupported(name))
}

/// Runs the reader of PyTorch's pickles on any bytes.
#[cfg(any(test, fuzzing))]
pub fn read_pickle(bytes: &[u8]) {
    let _ = pickle::tensors(bytes, "");
}
