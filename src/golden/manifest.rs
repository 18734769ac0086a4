//! `manifest.json`: what an entry holds, and what it was made from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::digest::sha256;
use crate::ops::bound::BoundParams;
use crate::protocol::Module;
use crate::tensor::{DType, TensorName};

pub const FILE: &str = "manifest.json";
pub const FORMAT: &str = "opcheck-golden";
pub const VERSION: u64 = 1;
/// The field that holds the SHA-256 of all the others.
const SEAL: &str = "sha256";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    pub key: String,
    /// The id of the case that it was first made for. Others may share it.
    pub case: String,
    pub op: String,
    pub producer: Producer,
    pub bound_revision: u32,
    /// The reference's own files, relative to the first of them.
    pub modules: Vec<Module>,
    pub checksum_algorithm: String,
    /// The checksum of each generated input, which is not stored.
    pub inputs: BTreeMap<String, String>,
    pub tensors: Vec<Described>,
    /// The indices at which the upstream gradient is zeroed, to keep a chain off its kinks.
    pub doubt: Option<String>,
    /// The checksum of each file.
    pub files: BTreeMap<String, String>,
    /// The inputs that the reference gave no gradient for. A kernel may give none, or zeros.
    pub unused: Vec<String>,
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
    /// Why the gradients cannot be trusted, if they cannot.
    pub distrust: Option<String>,
    /// The file of each input that `prepare` made, and its own files, relative to the first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prepared: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prepare_modules: Vec<Module>,
    /// The version of each package in `reference.depends`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub depends: BTreeMap<String, String>,
    /// The dtype that the reference rounds to, if that is not float64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds_to: Option<DType>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Producer {
    pub framework: String,
    pub version: String,
    pub opcheck: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Described {
    pub name: TensorName,
    /// What a kernel must return. The file's is wider.
    pub dtype: DType,
    pub file: String,
    /// The files of the bound's two planes, where they are not all zero.
    pub work: Option<String>,
    pub stored: Option<String>,
    pub traits: BoundParams,
    pub coherence: f64,
    /// The largest error of the reference in the case's own dtype, if a rule needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<f64>,
}

#[derive(Debug)]
pub enum Unreadable {
    Damaged(String),
    /// A later release wrote it.
    Newer(u64),
}

impl Manifest {
    /// Whether two entries hold the same, and go stale together.
    pub fn same_as(&self, other: &Self) -> bool {
        let bare = |own: &Self| Self {
            case: String::new(),
            forward_ms: 0.0,
            backward_ms: None,
            ..own.clone()
        };
        bare(self).to_text().ok() == bare(other).to_text().ok()
    }

    pub fn to_text(&self) -> serde_json::Result<String> {
        let mut value = serde_json::to_value(self)?;
        value[SEAL] = sha256(value.to_string().as_bytes()).into();
        Ok(serde_json::to_string_pretty(&value)? + "\n")
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let damaged = |why: String| Unreadable::Damaged(format!("{FILE} {why}"));
        let mut value: Value = serde_json::from_slice(bytes)
            .map_err(|error| damaged(format!("is not valid JSON: {error}")))?;
        if let Some(version) = value["version"]
            .as_u64()
            .filter(|&version| version > VERSION)
        {
            return Err(Unreadable::Newer(version));
        }
        let seal = value.as_object_mut().and_then(|fields| fields.remove(SEAL));
        if seal != Some(sha256(value.to_string().as_bytes()).into()) {
            return Err(damaged("does not match its checksum".into()));
        }
        serde_json::from_value(value).map_err(|error| damaged(format!("is incomplete: {error}")))
    }
}
