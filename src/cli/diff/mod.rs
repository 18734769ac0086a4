//! `opcheck diff`.

mod dump;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use dump::Dump;

use super::config::Config;
use super::error::CliError;
use super::protect::Files;
use super::{output, values};
use crate::base::words::count;
use crate::case::Rule;
use crate::check::status_of;
use crate::engine::{Recorder, RecorderOptions};
use crate::judge;
use crate::ops::bound::precision::Precision;
use crate::outcome::{BackendInfo, Denial, Exit, Header, Outcome};
use crate::spec::{Document, tolerance};
use crate::tensor::file::{FileError, Stated, UNNAMED};
use crate::tensor::npy::NpyError;
use crate::tensor::{DType, Tensor, TensorName};

/// What a diff's one candidate, op and tensor are called.
const GOT: &str = "got";
const OP: &str = "diff";
const DEFAULT_RULE: &str = "with no op to derive a bound from, the rule is `torch`, which has the \
    tolerances of torch.testing.assert_close; --tolerance sets another";

#[derive(Args)]
pub struct DiffArgs {
    /// The results to judge: a .npy, .npz, .safetensors, .pt or .bin file, FILE:NAME, or a folder
    got: String,
    /// The right ones
    want: String,
    /// A rule as a spec writes it, such as exact, '{ulp: 4}' or '{rtol: 1e-3}' [default: torch]
    #[arg(long, value_name = "RULE")]
    tolerance: Option<String>,
    /// The relative tolerance, as in numpy
    #[arg(long, value_name = "X", conflicts_with = "tolerance", value_parser = values::not_negative)]
    rtol: Option<f64>,
    /// The absolute tolerance, as in numpy
    #[arg(long, value_name = "X", conflicts_with = "tolerance", value_parser = values::not_negative)]
    atol: Option<f64>,
    /// The dtype of a file that names none [default: that of the other file]
    #[arg(long, value_parser = values::dtype)]
    dtype: Option<DType>,
    /// The shape of a raw file [default: that of the other file]
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    shape: Option<Vec<usize>>,
    /// Exit 1 on these as well
    #[arg(long, value_delimiter = ',', value_name = "KIND,…")]
    deny: Vec<Denial>,
    /// Write a report: .json, .xml (JUnit), .md, or .html with heat maps
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error("cannot read {}: {source}{}", path.display(), flag_for(source))]
    Unreadable { path: PathBuf, source: FileError },
    #[error("{0} holds no tensor")]
    Empty(String),
    #[error("{} and {} would have one name: move one away", .0.display(), .1.display())]
    SameName(PathBuf, PathBuf),
    #[error("{0} holds several tensors, and the other file one: name one, as in FILE:NAME")]
    Several(String),
    #[error("`auto` and `peer` need an op: give --tolerance another rule, or write a spec")]
    NeedsOp,
    #[error("--tolerance takes one rule for all tensors")]
    NotOneRule,
}

fn flag_for(error: &FileError) -> &'static str {
    match error {
        FileError::NoDType | FileError::Npy(NpyError::Ambiguous) => " with --dtype",
        FileError::Length { .. } => " (see --dtype and --shape)",
        _ => "",
    }
}

pub fn diff(args: &DiffArgs) -> Result<Exit, CliError> {
    let started = Instant::now();
    let rule = args.rule()?;
    let mut got = Dump::open(&args.got)?;
    let mut want = Dump::open(&args.want)?;
    args.pair_single_tensors(&mut got, &mut want)?;

    let mut files = Files::default();
    let places = got.places.values().chain(want.places.values());
    files.reads(places.map(|place| &place.path));
    files.writes("--report", &args.report);
    files.check()?;
    let options = RecorderOptions {
        denied: Config::find()?.denied(&args.deny),
        ..RecorderOptions::since(started)
    };
    let mut recorder = Recorder::new(options, output::table_and_files(&args.report)?)?;

    let names = got.places.keys().chain(want.places.keys());
    let names: BTreeSet<_> = names.cloned().collect();
    let header = Header {
        candidates: vec![side(&args.got)],
        references: vec![side(&args.want)],
        ..Header::default()
    };
    recorder.start(header, None)?;
    for name in &names {
        let mut outcome = Outcome {
            id: name.clone(),
            op: OP.into(),
            backend: args.got.clone(),
            ..Outcome::default()
        };
        match args.read_pair(name, &mut got, &mut want) {
            Ok(pair) => pair.judge(rule.unwrap_or(Rule::Torch), args, &mut outcome),
            Err(error) if names.len() == 1 => return Err(error.into()),
            Err(error) => outcome.message = Some(error.to_string()),
        }
        recorder.record(outcome);
    }

    let mut notes = Vec::from_iter(rule.is_none().then(|| DEFAULT_RULE.to_owned()));
    let others = [got.passed_over, want.passed_over].concat();
    if let Some(first) = others.iter().min() {
        let files = count(others.len(), "file");
        let first = first.display();
        notes.push(format!(
            "passed over {files} of no known kind, such as {first}"
        ));
    }
    let run = recorder.conclude(notes, false);
    Ok(output::exit_status(recorder.finish(run)))
}

fn side(path: &str) -> BackendInfo {
    BackendInfo {
        name: path.into(),
        framework: path.into(),
        ..BackendInfo::default()
    }
}

struct Pair {
    got: Option<Tensor>,
    want: Option<Tensor>,
}

impl Pair {
    fn judge(&self, rule: Rule, args: &DiffArgs, outcome: &mut Outcome) {
        let Some(want) = &self.want else {
            outcome.message = Some(format!("{} has no tensor of this name", args.want));
            return;
        };
        // A tolerance that was meant for the floating tensors must not let a wrong index through.
        let rule = if want.dtype.is_float() {
            rule
        } else {
            Rule::Exact
        };
        let name = TensorName::output(GOT);
        let mut judged = judge::dumped(&name, self.got.as_ref(), want, rule);
        if self.got.is_none() {
            judged.verdict.message = Some(format!("{} has no tensor of this name", args.got));
        }
        outcome.dtype.clone_from(&judged.verdict.dtype);
        if let Some(got) = &self.got
            && got.dtype != want.dtype
        {
            outcome.reason = Some(format!("{} against {}", got.dtype, want.dtype));
        }
        outcome.add(judged);
        outcome.status = status_of(&outcome.tensors);
    }
}

impl DiffArgs {
    /// The rule that the flags ask for, if any.
    fn rule(&self) -> Result<Option<Rule>, CliError> {
        if self.rtol.is_some() || self.atol.is_some() {
            return Ok(Some(Rule::Close {
                rtol: self.rtol.unwrap_or(0.0),
                atol: self.atol.unwrap_or(0.0),
            }));
        }
        let Some(text) = &self.tolerance else {
            return Ok(None);
        };
        let document = Document::parse(Path::new("--tolerance"), text.clone());
        let document = document.map_err(CliError::Spec)?;
        let root = match &document.roots[..] {
            [root] if tolerance::is_rule(root) => root,
            _ => return Err(DiffError::NotOneRule.into()),
        };
        let rules = tolerance::tolerances(root);
        let rules = rules.map_err(|error| CliError::Spec(document.mistake(error)))?;
        match rules.of(GOT, DType::F32, Precision::default()) {
            Rule::Auto(_) | Rule::Peer(_) => Err(DiffError::NeedsOp.into()),
            rule => Ok(Some(rule)),
        }
    }

    /// A tensor without a name is held against the other side's only one.
    fn pair_single_tensors(&self, got: &mut Dump, want: &mut Dump) -> Result<(), DiffError> {
        let is_unnamed = |dump: &Dump| !dump.is_folder && dump.places.contains_key(UNNAMED);
        if !is_unnamed(got) && !is_unnamed(want) {
            return Ok(());
        }
        for (dump, text) in [(got, &self.got), (want, &self.want)] {
            if dump.places.len() > 1 {
                return Err(DiffError::Several(text.clone()));
            }
            dump.rename(&self.got);
        }
        Ok(())
    }

    /// A raw file takes from the other side what the flags do not state.
    fn read_pair(&self, name: &str, got: &mut Dump, want: &mut Dump) -> Result<Pair, DiffError> {
        let stated = Stated {
            dtype: self.dtype,
            shape: self.shape.as_deref(),
        };
        if want.is_raw(name) && !got.is_raw(name) {
            let got = got.read(name, stated)?;
            let want = want.read(name, completed(stated, got.as_ref()))?;
            return Ok(Pair { got, want });
        }
        let want = want.read(name, stated)?;
        if want.is_none() {
            return Ok(Pair { got: None, want });
        }
        let got = got.read(name, completed(stated, want.as_ref()))?;
        Ok(Pair { got, want })
    }
}

fn completed<'a>(stated: Stated<'a>, other: Option<&'a Tensor>) -> Stated<'a> {
    Stated {
        dtype: stated.dtype.or(other.map(|tensor| tensor.dtype)),
        shape: stated.shape.or(other.map(|tensor| &tensor.shape[..])),
    }
}
