//! `opcheck capture`: the calls of a real program or graph, as specs. See `docs/capture.md`.

mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use indexmap::IndexMap;
use record::{Call, Record};
use tempfile::TempDir;

use crate::base::files;
use crate::base::interrupt::{self, Guard, Litter};
use crate::tensor::View;
use crate::{ops, repro};

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../python/capture/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = sources![
    "sitecustomize.py",
    "opcheck_record.py",
    "opcheck_torch_calls.py",
    "opcheck_onnx_nodes.py",
    "opcheck_onnx_ops.py"
];

/// A temporary folder with the recorders in it, where they also leave their records.
pub struct Recording {
    folder: TempDir,
    _guard: Guard,
}

#[derive(Default)]
pub struct Captured {
    /// Each file, and the number of its cases.
    pub written: Vec<(PathBuf, usize)>,
    /// By op, why some of its calls are in no spec. With no reason, the catalog lacks it.
    pub missed: BTreeMap<String, BTreeSet<String>>,
}

impl Recording {
    pub fn new() -> io::Result<Self> {
        let (folder, _guard) = interrupt::guarded(|| {
            let folder = TempDir::with_prefix("opcheck-capture-")?;
            let litter = Litter::Folder(folder.path().into());
            Ok::<_, io::Error>((folder, litter))
        })?;
        SOURCES
            .iter()
            .try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let names = |op: &ops::Op| op.params.iter().map(|param| param.name).collect::<Vec<_>>();
        let catalog: BTreeMap<_, _> = ops::all().iter().map(|op| (op.name, names(op))).collect();
        fs::write(
            folder.path().join("catalog.json"),
            serde_json::to_vec(&catalog)?,
        )?;
        Ok(Self { folder, _guard })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn records(&self) -> io::Result<Vec<Record>> {
        let files = fs::read_dir(self.path())?.map(|entry| Ok(entry?.path()));
        let mut files = files.collect::<io::Result<Vec<_>>>()?;
        files.retain(|file| file.extension().is_some_and(|end| end == "jsonl"));
        files.sort();
        let texts = files
            .iter()
            .map(fs::read_to_string)
            .collect::<io::Result<Vec<_>>>()?;
        // A process that was killed may have left half a line.
        let lines = texts.iter().flat_map(|text| text.lines());
        Ok(lines
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    /// Writes a spec for each op into `out`, with a case for each distinct call.
    pub fn write(&self, out: &Path, origin: &str) -> Result<Captured, String> {
        let (mut captured, mut calls) = (Captured::default(), IndexMap::<String, Call>::new());
        for record in self
            .records()
            .map_err(|error| format!("cannot read the records: {error}"))?
        {
            match record {
                Record::Missed { op, why } => captured.miss(&op, why),
                Record::Call(call) => {
                    calls
                        .entry(call.kind())
                        .and_modify(|known| known.widen(&call))
                        .or_insert(call);
                }
            }
        }
        let mut specs = BTreeMap::<&str, Vec<String>>::new();
        for call in calls.values() {
            let draft = match call.draft(self.path()) {
                Ok(draft) => draft,
                Err(why) => {
                    captured.miss(&call.op, why);
                    continue;
                }
            };
            let cases = specs.entry(&call.op).or_default();
            let shape = draft.inputs[0]
                .shape
                .iter()
                .map(usize::to_string)
                .collect::<Vec<_>>();
            let shape = if shape.is_empty() {
                "scalar".into()
            } else {
                shape.join("x")
            };
            let name = format!("{}-{shape}", cases.len() + 1);
            let id = format!("{}/{name}", call.op);
            let save = &mut |input: &str, view: View| repro::save_if_large(out, &id, input, view);
            let text = crate::spec::write::text(&draft, save)?;
            let keys = text.split_once('\n').unwrap_or_default().1;
            cases.push(format!(
                "  - name: {name}\n{}",
                textwrap::indent(keys, "    ")
            ));
        }
        for (op, cases) in specs {
            let (path, heading) = (
                out.join(format!("{op}.yaml")),
                format!("Captured from {origin}"),
            );
            let text = format!(
                "{}op: {op}\ncases:\n{}",
                crate::spec::literal::comment(&heading),
                cases.concat()
            );
            files::write(&path, text.as_bytes())?;
            captured.written.push((path, cases.len()));
        }
        Ok(captured)
    }
}

impl Captured {
    fn miss(&mut self, op: &str, why: String) {
        self.missed
            .entry(op.into())
            .or_default()
            .extend(Some(why).filter(|why| !why.is_empty()));
    }
}
