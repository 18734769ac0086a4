//! Makes the cases of spec files, and gathers all the mistakes in them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use miette::Severity;

use super::error::{Diagnostic, Span, SpecError};
use super::matrix::{Combination, MOST_COMBINATIONS, UsedNames};
use super::node::{Node, Result};
use super::rule_names::RuleNames;
use super::template::CaseId;
use super::{Document, DocumentError, Spec, Template, attr, read};
use crate::base::watched;
use crate::base::words::grouped;
use crate::case::Case;

/// The number of mistakes that are shown for one file. More are usually the same one again.
const MOST_SHOWN: usize = 5;
/// The number of warnings that are shown for one file.
const MOST_WARNINGS: usize = 20;
/// The most cases that one command takes, before `exclude` and any selection.
const MOST_CASES: usize = 1_000_000;

#[derive(Default)]
pub struct Loaded {
    pub cases: Vec<Case>,
    /// The files that the cases take values from.
    pub data_files: BTreeSet<PathBuf>,
    pub errors: Vec<DocumentError>,
    pub warnings: Vec<Diagnostic>,
}

impl Loaded {
    /// Reads and validates every file, and goes on past mistakes so as to report them together.
    pub fn from_files(files: &[PathBuf]) -> Self {
        Self::from_documents(files.iter().map(|path| Document::open(path)).collect())
    }

    /// The same, for files that have been opened.
    pub fn from_documents(documents: Vec<std::result::Result<Document, DocumentError>>) -> Self {
        let mut loaded = Self::default();
        if let Err(error) = check_total(documents.iter().flatten()) {
            loaded.errors.push(error);
            return loaded;
        }
        let mut ids = TakenIds::default();
        for document in documents {
            match document {
                Ok(document) => loaded.add(&document, &mut ids),
                Err(error) => loaded.errors.push(error),
            }
        }
        loaded
    }

    /// Adds the cases of a document, whose ids must not be among those taken so far.
    pub fn add(&mut self, document: &Document, ids: &mut TakenIds) {
        let specs = match document.specs() {
            Ok(specs) => specs,
            Err(error) => return self.errors.push(error),
        };
        let mut errors = Vec::new();
        let mut warnings = document.doubts.clone();
        for spec in &specs {
            let mut expansion = Expansion {
                spec,
                ids,
                cases: Vec::new(),
                rule_names: RuleNames::default(),
                data_files: &mut self.data_files,
                errors: &mut errors,
                warnings: &mut warnings,
            };
            if let Err(error) = expansion.run() {
                add_once(expansion.errors, error);
            }
            self.cases.extend(expansion.cases);
        }
        for error in errors.into_iter().take(MOST_SHOWN) {
            self.errors.push(document.mistake(error));
        }
        for warning in warnings.into_iter().take(MOST_WARNINGS) {
            self.warnings.push(document.warning(warning));
        }
    }

    /// All that is amiss in a document, for a reader that goes on without the cases at fault.
    pub fn warnings_about(document: &Document) -> Vec<Diagnostic> {
        let mut loaded = Self::default();
        loaded.add(document, &mut TakenIds::default());
        for error in loaded.errors {
            if let DocumentError::Mistake(mut mistake) = error {
                mistake.severity = Severity::Warning;
                loaded.warnings.push(*mistake);
            }
        }
        loaded.warnings
    }
}

/// Keeps one message for each place, however many cases run into it.
fn add_once(known: &mut Vec<SpecError>, new: SpecError) {
    if !known.iter().any(|known| known.span == new.span) {
        known.push(new);
    }
}

/// Counts the cases without making them, so that too many are refused at once. Any other mistake is
/// left to the expansion, which reports it.
fn check_total<'a>(
    documents: impl Iterator<Item = &'a Document>,
) -> std::result::Result<(), DocumentError> {
    let mut total = 0;
    for document in documents {
        for template in document.roots.iter().flat_map(Template::all).flatten() {
            let axes = template.axes().unwrap_or_default();
            let sizes = axes.iter().map(|(_, levels)| levels.len());
            total += sizes.fold(1, usize::saturating_mul).min(MOST_COMBINATIONS);
            if total > MOST_CASES {
                let message = format!(
                    "with these, the specs have over {} cases",
                    grouped(MOST_CASES)
                );
                let fix = "use fewer values, or check the specs in several runs";
                return Err(document.mistake(template.case_level().problem(message, fix)));
            }
        }
    }
    Ok(())
}

/// The ids of the cases so far, each with the file that it is in.
#[derive(Default)]
pub struct TakenIds(HashMap<String, PathBuf>);

impl TakenIds {
    /// Takes an id for a case of the file at `path`. An error points at `span`.
    fn take(&mut self, id: &str, path: &Path, span: Span) -> Result<()> {
        if id.chars().any(char::is_control) {
            let message = "a case's id cannot hold control characters";
            return Err(SpecError::new(span, message, "rename it"));
        }
        let Some(other) = self.0.insert(id.into(), path.into()) else {
            return Ok(());
        };
        if other == path {
            let message = format!("two cases have the id `{id}`");
            let fix = "give each spec and case its own `name`, and each matrix value once";
            Err(SpecError::new(span, message, fix))
        } else {
            let message = format!("{} has a case `{id}` too", other.display());
            let fix = "give one of the files a top-level `name`";
            Err(SpecError::new(span, message, fix))
        }
    }
}

/// The making of one spec's cases.
struct Expansion<'a> {
    spec: &'a Spec<'a>,
    ids: &'a mut TakenIds,
    cases: Vec<Case>,
    rule_names: RuleNames,
    data_files: &'a mut BTreeSet<PathBuf>,
    /// The mistakes that spoil only some of the cases.
    errors: &'a mut Vec<SpecError>,
    warnings: &'a mut Vec<SpecError>,
}

impl Expansion<'_> {
    /// Makes the cases. An error is a mistake that ends the reading.
    fn run(&mut self) -> Result<()> {
        let root = self.spec.root;
        let templates = Template::all(root)?;
        let has_several = templates.len() > 1;
        let used = UsedNames::default();
        for (index, template) in templates.iter().enumerate() {
            let number = has_several.then_some(index + 1);
            for values in template.combinations(&used)? {
                let id = template.id(&values, &self.spec.usual_name, number)?;
                if let Err(mut error) = self.add_case(template, &values, &id) {
                    if has_several || template.has("matrix") {
                        error.case = Some(id.text);
                    }
                    add_once(self.errors, error);
                }
            }
            self.warnings.extend(template.idle_removals());
        }
        // The remaining checks need all the cases.
        if self.errors.is_empty() {
            self.warnings.extend(self.rule_names.check(&self.cases)?);
            for level in templates.iter().map(Template::case_level).chain([root]) {
                self.warnings.extend(unused_names(level, &used)?);
            }
        }
        Ok(())
    }

    fn add_case(&mut self, template: &Template, values: &Combination, id: &CaseId) -> Result<()> {
        self.ids.take(&id.text, self.spec.path, id.span)?;
        let tree = template.spec(values);
        let data_files = read::data_files(&tree, self.spec.path);
        watched::note(&data_files);
        self.data_files.extend(data_files);
        let case = read::case(&tree, &id.text, self.spec.path)?;
        self.rule_names.add(&tree, &case)?;
        if case.call().op.is_none() && self.warnings.len() < MOST_WARNINGS {
            for doubt in attr::doubts(&tree)? {
                add_once(self.warnings, doubt);
            }
        }
        self.cases.push(case);
        Ok(())
    }
}

/// A warning for each name in the `matrix` of `level` that nothing mentions.
fn unused_names(level: &Node, used: &UsedNames) -> Result<Vec<SpecError>> {
    let mut warnings = Vec::new();
    for (name, entry) in level.entries_under("matrix")? {
        if name != "exclude" && !used.borrow().contains(name) {
            let message = format!("nothing uses `${name}`, so its cases are all alike");
            let fix = format!("write `${name}` where its value belongs");
            warnings.push(SpecError::new(entry.key, message, fix));
        }
    }
    Ok(warnings)
}
