//! Spec files: from text to validated cases. `docs/specs.md` describes the format.

mod arithmetic;
mod custom;
pub mod files;
pub mod literal;
mod matrix;
mod merge;
pub mod node;
mod parse;
mod problem;
pub mod read;
pub mod schema;
mod template;
pub mod tensor;
pub mod tolerance;
pub mod write;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use miette::Severity;
use node::Node;
use problem::Span;
pub use problem::SpecError;
pub use template::Template;

use crate::case::Case;

/// The mistakes that are shown for one file. More are usually the same one again.
const MOST_SHOWN: usize = 5;

/// A YAML or JSON file, read.
#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    text: String,
    pub root: Node,
}

impl Document {
    /// An error is ready to print.
    pub fn open(path: &Path) -> Result<Self, String> {
        let unreadable = |why: String| format!("error: cannot read {}: {why}\n", path.display());
        let bytes = fs::read(path).map_err(|error| unreadable(error.to_string()))?;
        let text = String::from_utf8(bytes)
            .map_err(|_| unreadable("it is not UTF-8 text; save it as UTF-8".into()))?;
        Self::parse(path, text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, String> {
        match parse::parse(&text) {
            Ok(root) => Ok(Self {
                path: path.into(),
                text,
                root,
            }),
            Err(problem) => Err(problem.render(path, &text, Severity::Error)),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn error(&self, problem: &SpecError) -> String {
        problem.render(&self.path, &self.text, Severity::Error)
    }
}

#[derive(Default)]
pub struct Loaded {
    pub cases: Vec<Case>,
    /// Ready to print.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// Reads and validates every file, and goes on past mistakes so as to report them together.
pub fn load(files: &[PathBuf]) -> Loaded {
    let (mut loaded, mut owners) = (Loaded::default(), HashMap::new());
    for path in files {
        match Document::open(path) {
            Ok(document) => loaded.add(&document, &mut owners),
            Err(error) => loaded.errors.push(error),
        }
    }
    loaded
}

impl Loaded {
    /// `owners` holds the file of each id so far.
    pub fn add(&mut self, document: &Document, owners: &mut HashMap<String, PathBuf>) {
        let mut file = File {
            document,
            cases: Vec::new(),
            problems: Vec::new(),
        };
        match file.expand(owners) {
            Ok(warnings) => self.warnings.extend(warnings),
            Err(problem) => file.complain(problem),
        }
        self.errors.extend(
            file.problems
                .iter()
                .take(MOST_SHOWN)
                .map(|p| document.error(p)),
        );
        self.cases.append(&mut file.cases);
    }
}

struct File<'a> {
    document: &'a Document,
    cases: Vec<Case>,
    problems: Vec<SpecError>,
}

impl File<'_> {
    fn complain(&mut self, problem: SpecError) {
        if !self.problems.iter().any(|known| known.span == problem.span) {
            self.problems.push(problem);
        }
    }

    /// Makes the file's cases, and returns its warnings. `owners` holds each id's file.
    fn expand(&mut self, owners: &mut HashMap<String, PathBuf>) -> node::Result<Vec<String>> {
        let Document { path, text, root } = self.document;
        let (templates, used) = (Template::all(root)?, RefCell::default());
        let several = templates.len() > 1;
        for (index, template) in templates.iter().enumerate() {
            for values in template.combinations(&used)? {
                let (id, place) = template.id(&values, path, several.then_some(index + 1))?;
                match claim(owners, &id, path, place)
                    .and_then(|()| read::case(&template.spec(&values), &id, path))
                {
                    Ok(case) => self.cases.push(case),
                    Err(problem) => {
                        self.complain(SpecError {
                            case: (several || template.has("matrix")).then_some(id),
                            ..problem
                        });
                    }
                }
            }
        }
        if !self.problems.is_empty() {
            return Ok(Vec::new());
        }
        let mut warnings = Vec::new();
        for level in templates.iter().map(|template| &template.own).chain([root]) {
            read::check_tensor_names(level, &self.cases)?;
            for (name, entry) in level
                .get("matrix")
                .map(Node::entries)
                .transpose()?
                .into_iter()
                .flatten()
            {
                if name != "exclude" && !used.borrow().contains(name) {
                    let message = format!("nothing uses `${name}`, so its cases are all alike");
                    let problem = SpecError::new(
                        entry.key,
                        message,
                        format!("write `${name}` where its value belongs"),
                    );
                    warnings.push(problem.render(path, text, Severity::Warning));
                }
            }
        }
        Ok(warnings)
    }
}

fn claim(
    owners: &mut HashMap<String, PathBuf>,
    id: &str,
    path: &Path,
    at: Span,
) -> node::Result<()> {
    if id.chars().any(char::is_control) {
        return Err(SpecError::new(
            at,
            "a case's id cannot hold control characters",
            "rename it",
        ));
    }
    match owners.insert(id.into(), path.into()) {
        None => Ok(()),
        Some(other) if other == path => {
            let fix = "give each case its own `name`, and each matrix value once";
            Err(SpecError::new(
                at,
                format!("two cases have the id `{id}`"),
                fix,
            ))
        }
        Some(other) => {
            let message = format!("{} has a case `{id}` too", other.display());
            Err(SpecError::new(
                at,
                message,
                "give one of the files a top-level `name`",
            ))
        }
    }
}
