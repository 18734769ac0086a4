//! The command that runs a case again, as this run ran it.

use std::path::Path;

use crate::base::words::quoted;

#[derive(Debug, Clone)]
pub struct Rerun {
    /// opcheck, as a shell reads it.
    pub program: String,
    /// The flags that bear on a verdict, each as [`flag`] spells it.
    pub flags: Vec<String>,
}

impl Rerun {
    /// `subject` names the cases, and is already quoted.
    pub fn command(&self, verb: &str, subject: &str, backend: Option<&str>) -> String {
        let mut words = vec![self.program.clone(), verb.into(), subject.into()];
        if let Some(backend) = backend {
            words.push(flag("-b", backend));
        }
        words.extend(self.flags.iter().cloned());
        words.join(" ")
    }

    /// The command for a spec file, or for one case of it.
    pub fn of_spec(
        &self,
        spec: &Path,
        case: Option<&str>,
        backend: Option<&str>,
        repeat: u32,
    ) -> String {
        let mut words = vec![self.command("run", &path_argument(spec), backend)];
        if let Some(id) = case {
            words.push(flag("--case", id));
        }
        if repeat > 1 {
            words.push(format!("--repeat {repeat}"));
        }
        words.join(" ")
    }
}

/// A flag with its value, which is quoted and cannot be taken for another flag.
pub fn flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("{name}{separator}{}", quoted(value))
}

/// A path that is quoted, and cannot be taken for a flag.
pub fn path_argument(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.starts_with('-') {
        quoted(&format!("./{path}"))
    } else {
        quoted(&path)
    }
}
