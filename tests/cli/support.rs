//! Drives the real binary in a scratch folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// The interpreter that has the pinned packages. `cargo xtask test` names it.
pub fn python() -> String {
    std::env::var("OPCHECK_TEST_PYTHON").expect("run the tests with `cargo xtask test`")
}

/// A path in the repository.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A program that cargo has built from an `[[example]]` of Cargo.toml.
pub fn example(name: &str) -> PathBuf {
    let opcheck = Path::new(env!("CARGO_BIN_EXE_opcheck"));
    let path = opcheck.with_file_name("examples").join(name);
    assert!(
        path.is_file(),
        "the example `{name}` has not been built: run `cargo xtask build`"
    );
    path
}

/// A temporary folder, in which commands run.
pub struct Scratch(TempDir);

/// What a command did.
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
    /// The JSON report, if [`Scratch::report`] asked for one and it was written.
    pub json: Value,
}

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A new folder with these files in it, each a name and its text.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Self::new();
        for (name, text) in files {
            scratch.write(name, text);
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The names in a folder, sorted. A folder that does not exist has none.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// `line` is split as a shell would split it, and `%/` stands for the repository.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line)
            .unwrap()
            .into_iter()
            .map(|word| word.replace("%/", &repo("")));
        let mut command = self.program(Path::new(env!("CARGO_BIN_EXE_opcheck")));
        command.args(words);
        command
    }

    pub fn program(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("OPCHECK_PYTHON", python());
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        // A developer's own settings would hide what a new machine lacks.
        for name in ["CLICOLOR_FORCE", "OPCHECK_PROGRAM", "PYTHONPATH"] {
            command.env_remove(name);
        }
        // tinygrad would take the user's C compiler for the clang that xtask provides.
        command.env_remove("CC");
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// Runs with `--report`, and reads the report.
    pub fn report(&self, line: &str) -> Ran {
        let _ = fs::remove_file(self.path(".report.json"));
        let mut ran = self.run(&format!("{line} --report .report.json"));
        if let Ok(bytes) = fs::read(self.path(".report.json")) {
            ran.json = serde_json::from_slice(&bytes).unwrap();
        }
        ran
    }

    /// Builds a shared library in this folder from a C file of the repository's.
    pub fn compile(&self, source: &str, library: &str) {
        let mut cc = self.program(Path::new("cc"));
        cc.args([
            "-shared",
            "-fPIC",
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-I",
            &repo("include"),
        ]);
        Ran::of(cc.args([&repo(source), "-o", library, "-lm"])).exits(0);
    }

    /// Runs the test interpreter in this folder.
    pub fn python(&self, args: &[&str]) -> Ran {
        Ran::of(self.program(Path::new(&python())).args(args))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let out = String::from_utf8_lossy(&output.stdout).into_owned();
        let err = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!err.contains("panicked at"), "{err}");
        Self {
            code: output.status.code().unwrap_or(-1),
            out,
            err,
            json: Value::Null,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.out, self.err);
        self
    }

    /// Whether stdout or stderr has this text, wherever their lines were wrapped.
    pub fn has(&self, text: &str) -> bool {
        let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        flat(&self.out).contains(&flat(text)) || flat(&self.err).contains(&flat(text))
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.has(text),
            "no `{text}` in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    pub fn cases(&self) -> &[Value] {
        self.json["cases"]
            .as_array()
            .unwrap_or_else(|| panic!("no report:\n{}\n{}", self.out, self.err))
    }

    #[track_caller]
    pub fn case(&self, id: &str) -> &Value {
        self.cases()
            .iter()
            .find(|case| case["id"] == id)
            .unwrap_or_else(|| panic!("no case {id} in:\n{}", self.out))
    }

    #[track_caller]
    pub fn tensor(&self, id: &str, name: &str) -> &Value {
        let mut tensors = self.case(id)["tensors"].as_array().unwrap().iter();
        tensors
            .find(|tensor| tensor["name"] == name)
            .unwrap_or_else(|| panic!("{id} has no {name}:\n{}", self.out))
    }

    /// Asserts the status of each of these cases.
    #[track_caller]
    pub fn statuses(self, expected: &[(&str, &str)]) -> Self {
        for (id, status) in expected {
            assert_eq!(self.case(id)["status"], *status, "{id}:\n{}", self.out);
        }
        self
    }
}
