//! Makes the cases of spec files, and gathers all the mistakes in them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::error::{Diagnostic, Span, SpecError};
use super::matrix::{Combination, MOST_COMBINATIONS, UsedNames};
use super::node::{Node, Result};
use super::template::CaseId;
use super::{Document, DocumentError, Template, read};
use crate::base::words::grouped;
use crate::case::Case;

/// The number of mistakes that are shown for one file. More are usually the same one again.
const MOST_SHOWN: usize = 5;
/// The most cases that one command takes, before `exclude` and any selection.
const MOST_CASES: usize = 1_000_000;

#[derive(Default)]
pub struct Loaded {
    pub cases: Vec<Case>,
    pub errors: Vec<DocumentError>,
    pub warnings: Vec<Diagnostic>,
}

impl Loaded {
    /// Reads and validates every file, and goes on past mistakes so as to report them together.
    pub fn from_files(files: &[PathBuf]) -> Self {
        let mut loaded = Self::default();
        let documents: Vec<_> = files.iter().map(|path| Document::open(path)).collect();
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
        let mut expansion = Expansion {
            document,
            ids,
            cases: Vec::new(),
            errors: Vec::new(),
        };
        match expansion.run() {
            Ok(warnings) => self.warnings.extend(warnings),
            Err(error) => expansion.report(error),
        }
        for error in expansion.errors.into_iter().take(MOST_SHOWN) {
            self.errors.push(document.mistake(error));
        }
        self.cases.extend(expansion.cases);
    }
}

/// Counts the cases without making them, so that too many are refused at once. Any other mistake is
/// left to the expansion, which reports it.
fn check_total<'a>(
    documents: impl Iterator<Item = &'a Document>,
) -> std::result::Result<(), DocumentError> {
    let mut total = 0;
    for document in documents {
        for template in Template::all(&document.root).unwrap_or_default() {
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
            let fix = "give each case its own `name`, and each matrix value once";
            Err(SpecError::new(span, message, fix))
        } else {
            let message = format!("{} has a case `{id}` too", other.display());
            let fix = "give one of the files a top-level `name`";
            Err(SpecError::new(span, message, fix))
        }
    }
}

/// The making of one document's cases.
struct Expansion<'a> {
    document: &'a Document,
    ids: &'a mut TakenIds,
    cases: Vec<Case>,
    /// The mistakes that spoil only some of the cases.
    errors: Vec<SpecError>,
}

impl Expansion<'_> {
    /// Makes the cases, and returns the warnings. An error is a mistake that ends the reading.
    fn run(&mut self) -> Result<Vec<Diagnostic>> {
        let Document { path, root, .. } = self.document;
        let templates = Template::all(root)?;
        let has_several = templates.len() > 1;
        let used = UsedNames::default();
        for (index, template) in templates.iter().enumerate() {
            let number = has_several.then_some(index + 1);
            for values in template.combinations(&used)? {
                let id = template.id(&values, path, number)?;
                if let Err(mut error) = self.add_case(template, &values, &id) {
                    if has_several || template.has("matrix") {
                        error.case = Some(id.text);
                    }
                    self.report(error);
                }
            }
        }
        let mut warnings = Vec::new();
        // The remaining checks need all the cases.
        if self.errors.is_empty() {
            for level in templates.iter().map(Template::case_level).chain([root]) {
                read::check_tensor_names(level, &self.cases)?;
                for unused in unused_names(level, &used)? {
                    warnings.push(self.document.warning(unused));
                }
            }
        }
        Ok(warnings)
    }

    fn add_case(&mut self, template: &Template, values: &Combination, id: &CaseId) -> Result<()> {
        let path = &self.document.path;
        self.ids.take(&id.text, path, id.span)?;
        let case = read::case(&template.spec(values), &id.text, path)?;
        self.cases.push(case);
        Ok(())
    }

    /// Keeps one error for each place, however many cases run into it.
    fn report(&mut self, error: SpecError) {
        if !self.errors.iter().any(|known| known.span == error.span) {
            self.errors.push(error);
        }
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
