//! `manifest.json`: what an entry holds, and what it was made from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::Damage;
use super::tracing::KinkTerms;
use super::uses::Uses;
use crate::base::digest::sha256;
use crate::ops::bound::BoundParams;
use crate::protocol::Module;
use crate::tensor::{DType, TensorName};

pub const FILE: &str = "manifest.json";
pub const FORMAT: &str = "opcheck-golden";
pub const VERSION: u64 = 2;
/// The field that holds the SHA-256 of all the others.
const SEAL: &str = "sha256";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    pub key: String,
    /// The id of the case that it was first made for. Others may share it.
    pub case: String,
    /// The path of that case's spec in the project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    pub op: String,
    pub producer: Producer,
    /// The revision of the error models that made the bounds.
    pub bound_revision: u32,
    /// The user's files that the reference imported, relative to the folder of its own file.
    pub modules: Vec<Module>,
    pub checksum_algorithm: String,
    /// The checksum of each generated input, which is not stored.
    pub inputs: BTreeMap<String, String>,
    pub tensors: Vec<TensorRecord>,
    /// The file of the indices at which the upstream gradient is zeroed, to keep a chain off its
    /// kinks.
    #[serde(rename = "doubt")]
    pub upstream_zeros: Option<String>,
    /// The checksum of each file.
    pub files: BTreeMap<String, String>,
    /// The inputs that the reference gave no gradient for. A kernel may give none, or zeros.
    pub unused: Vec<String>,
    /// The time that the reference took, over all the pieces.
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
    /// Why the gradients cannot be trusted, if they cannot.
    pub distrust: Option<String>,
    /// The file of each input that `prepare` made.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prepared: BTreeMap<String, String>,
    /// As `modules`, for `prepare`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prepare_modules: Vec<Module>,
    /// The version of each package in `reference.depends`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub depends: BTreeMap<String, String>,
    /// The dtype that the reference rounds to, if that is not float64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds_to: Option<DType>,
    /// What of the reference could not be traced, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untraced: Option<String>,
    /// If the reference was traced and has kinks, the declarations that their room is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kink_terms: Option<KinkTerms>,
    /// What each backend used, by its part. Where it is `None`, only the modules are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<BTreeMap<String, Uses>>,
}

/// The reference that made an entry, and the release of opcheck that ran it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Producer {
    pub framework: String,
    pub version: String,
    pub opcheck: String,
}

/// One judged tensor, and the files of its values and its bound.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TensorRecord {
    pub name: TensorName,
    /// The dtype that a kernel must return. The file may have another.
    pub dtype: DType,
    pub file: String,
    /// The files of the bound's two planes, where they are not all zero.
    pub work: Option<String>,
    pub stored: Option<String>,
    /// The file of the room that single elements get, if any does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<String>,
    pub traits: BoundParams,
    /// How far the elements share a sign, from 0 to 1.
    pub coherence: f64,
    /// The largest error of the reference in the case's own dtype, if a rule needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<f64>,
}

/// Why some bytes are not a manifest that this release can use.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("it has format {0}, from a later opcheck")]
    Newer(u64),
}

impl Manifest {
    /// Records what the backend with this part used, if it used anything.
    pub(super) fn add_uses(&mut self, role: &str, uses: Uses) {
        if uses != Uses::default() {
            self.uses.get_or_insert_default().insert(role.into(), uses);
        }
    }

    /// Whether two entries hold the same, and go stale together.
    pub fn same_as(&self, other: &Self) -> bool {
        self.essentials().to_text().ok() == other.essentials().to_text().ok()
    }

    /// A copy without what differs each time that the same golden is made.
    fn essentials(&self) -> Self {
        Self {
            case: String::new(),
            spec: None,
            forward_ms: 0.0,
            backward_ms: None,
            ..self.clone()
        }
    }

    pub fn to_text(&self) -> serde_json::Result<String> {
        let mut value = serde_json::to_value(self)?;
        value[SEAL] = seal_of(&value);
        Ok(serde_json::to_string_pretty(&value)? + "\n")
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut value: Value = serde_json::from_slice(bytes).map_err(Damage::ManifestSyntax)?;
        if let Some(version) = value["version"].as_u64()
            && version > VERSION
        {
            return Err(Unreadable::Newer(version));
        }
        let seal = value.as_object_mut().and_then(|fields| fields.remove(SEAL));
        if seal != Some(seal_of(&value)) {
            return Err(Damage::Checksum { file: FILE.into() }.into());
        }
        Ok(serde_json::from_value(value).map_err(Damage::ManifestFields)?)
    }
}

fn seal_of(unsealed: &Value) -> Value {
    sha256(unsealed.to_string().as_bytes()).into()
}
