//! Tests that hold the source to its structure, where clippy cannot.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may import only those that come before it.
const LAYERS: [&str; 21] = [
    "base", "setup", "tensor", "protocol", "worker", "ops", "case", "spec", "judge", "backend",
    "golden", "outcome", "gate", "check", "repro", "engine", "onnx", "probe", "report", "capture",
    "cli",
];
/// What stands above all layers: the crate's roots, and tests.
const ROOTS: [&str; 6] = ["lib", "main", "bin", "build", "fuzz", "structure"];

struct Source {
    /// From the repository's root.
    path: PathBuf,
    /// With its lines of comments left empty.
    code: String,
}

impl Source {
    fn new(path: &Path, text: &str) -> Self {
        let is_comment = |line: &str| line.trim_start().starts_with("//");
        let lines = text
            .lines()
            .map(|line| if is_comment(line) { "" } else { line });
        Self {
            path: path.into(),
            code: lines.collect::<Vec<_>>().join("\n"),
        }
    }

    /// The names of its module, from the crate's root down.
    fn module(&self) -> Vec<String> {
        let path = self.path.with_extension("");
        let names = path.iter().skip(1).filter(|name| *name != "mod");
        names.map(|name| name.to_string_lossy().into()).collect()
    }

    /// The top-level modules that it names, by way of `crate` or of enough `super`.
    fn imports(&self) -> Vec<String> {
        let depth = self.module().len();
        let root = Regex::new(&format!(r"\b(crate::|(super::){{{depth},}})")).unwrap();
        let mut names = Vec::new();
        for found in root.find_iter(&self.code) {
            names.extend(first_segments(&self.code[found.end()..]));
        }
        names.retain(|name| LAYERS.contains(&name.as_str()));
        names
    }

    /// Each place at which the pattern is found, as `path:line`.
    fn places(&self, pattern: &Regex) -> Vec<String> {
        let place = |end: usize| {
            let line = self.code[..end].lines().count();
            format!("{}:{line}", self.path.display())
        };
        pattern
            .find_iter(&self.code)
            .map(|found| place(found.end()))
            .collect()
    }
}

/// The first name of the path that `text` begins with, or of each path in its leading braces.
fn first_segments(text: &str) -> Vec<String> {
    let name = |text: &str| {
        let letters = text.trim_start().chars();
        letters
            .take_while(|&c| c.is_alphanumeric() || c == '_')
            .collect()
    };
    if !text.starts_with('{') {
        return vec![name(text)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (index, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(c, '{' | ',') {
            names.push(name(&text[index + 1..]));
        }
    }
    names
}

/// The Rust files under these folders, but for this one.
fn sources(folders: &[&str]) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pending: Vec<_> = folders.iter().map(PathBuf::from).collect();
    let mut sources = Vec::new();
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(root.join(&folder)).unwrap() {
            let path = folder.join(entry.unwrap().file_name());
            if root.join(&path).is_dir() {
                pending.push(path);
            } else if path.extension().is_some_and(|end| end == "rs") && path != Path::new(file!())
            {
                let text = fs::read_to_string(root.join(&path)).unwrap();
                sources.push(Source::new(&path, &text));
            }
        }
    }
    sources
}

/// A sentence for each import that goes the wrong way.
fn upward_imports(source: &Source) -> Vec<String> {
    let module = source.module().swap_remove(0);
    if ROOTS.contains(&module.as_str()) {
        return Vec::new();
    }
    let Some(layer) = LAYERS.iter().position(|name| *name == module) else {
        return vec![format!("`{module}` has no place among the layers")];
    };
    let mut imports = source.imports();
    imports.retain(|name| LAYERS[layer + 1..].contains(&name.as_str()));
    let describe = |name| format!("{} imports `{name}`", source.path.display());
    imports.into_iter().map(describe).collect()
}

#[track_caller]
fn forbid(folders: &[&str], pattern: &str, advice: &str) {
    let pattern = Regex::new(pattern).unwrap();
    let places: Vec<_> = sources(folders)
        .iter()
        .flat_map(|source| source.places(&pattern))
        .collect();
    assert!(places.is_empty(), "{advice}:\n{}", places.join("\n"));
}

#[test]
fn imports_go_one_way() {
    let upward: Vec<_> = sources(&["src"]).iter().flat_map(upward_imports).collect();
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}

#[test]
fn an_import_that_goes_back_is_seen_however_it_is_spelled() {
    let count = |path: &str, code| upward_imports(&Source::new(Path::new(path), code)).len();
    assert_eq!(count("src/ops/call.rs", "use crate::judge::Verdict;"), 1);
    assert_eq!(
        count("src/ops/call.rs", "use crate::{tensor::{a, cli}, cli};"),
        1
    );
    assert_eq!(
        count("src/ops/call.rs", "let x = super::super::engine::f();"),
        1
    );
    assert_eq!(count("src/ops/mod.rs", "use super::engine;"), 1);
    assert_eq!(
        count("src/ops/call.rs", "use super::check; use crate::tensor;"),
        0
    );
    assert_eq!(count("src/stray.rs", ""), 1);
}

#[test]
fn no_code_is_shared_by_path() {
    forbid(
        &["src", "xtask/src", "tests"],
        r"#\[path\b",
        "share code through a module",
    );
}

#[test]
fn the_engine_knows_no_command_line_and_no_terminal() {
    let folders = [
        "src/outcome",
        "src/gate",
        "src/check",
        "src/repro",
        "src/engine",
        "src/onnx",
        "src/probe",
    ];
    forbid(
        &folders,
        r"\b(clap::|console::|indicatif::|e?print(ln)?!|std(out|err)\(\))",
        "emit an event",
    );
}

#[test]
fn nothing_dispatches_on_the_name_of_an_op() {
    let dispatch = r"(call|op)\.name(\.as_str\(\))?\s*(\{\s*\x22|[=!]=\s*\x22|\.(starts_with|ends_with|contains)\()";
    forbid(
        &["src/ops"],
        dispatch,
        "put what differs into the op's entry",
    );
}

#[test]
fn statements_are_unpacked_and_errors_are_typed() {
    let folders = ["src", "xtask/src"];
    let tuples = r"(?m)^\s*(let )?\([^=;{}]*,[^=;{}]*\) =\s*\(([^()]|\([^()]*\))*,";
    forbid(&folders, tuples, "give each variable a statement");
    forbid(&folders, r"\.filter\(\|_\|", "write an `if`");
    forbid(
        &folders,
        r"Result<([^<>;]|<[^<>;]*>)*, String>",
        "give the error a type",
    );
}
