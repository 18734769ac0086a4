//! `opcheck ops`.

use indexmap::IndexMap;

use super::error::CliError;
use crate::base::words::{self, count, list};
use crate::ops::signature::{Kind, Param};
use crate::ops::{self, Attr, Op};
use crate::outcome::Exit;
use crate::probe::{self, Domain, Picks};
use crate::report::text::{print, wrapped};
use crate::spec;
use crate::tensor::{DType, Recipe};

/// The columns that a comment's text may take, after its `# `.
const COMMENT_WIDTH: usize = 98;

#[derive(Debug, thiserror::Error)]
pub enum OpError {
    #[error("there is no op `{name}`: did you mean `{near}`?")]
    Misspelt { name: String, near: String },
    #[error("there is no op `{0}`: `opcheck ops` lists them")]
    Unknown(String),
    #[error("{0} has no plain case")]
    NoPlainCase(&'static str),
}

pub fn find(name: &str) -> Result<&'static Op, OpError> {
    if let Some(op) = ops::find(name) {
        return Ok(op);
    }
    match words::nearest(name, ops::all().iter().map(|op| op.name)) {
        Some(near) => Err(OpError::Misspelt {
            name: name.into(),
            near: near.into(),
        }),
        None => Err(OpError::Unknown(name.into())),
    }
}

pub fn ops(name: Option<&str>) -> Result<Exit, CliError> {
    let text = match name {
        Some(name) => starter_spec(find(name)?)?,
        None => catalog(),
    };
    print(&text)?;
    Ok(Exit::Clean)
}

fn catalog() -> String {
    let mut families = IndexMap::<_, Vec<_>>::new();
    for op in ops::all() {
        families.entry(op.family).or_default().push(op.name);
    }
    let mut text = String::new();
    for (family, names) in families {
        text += &wrapped(0, &format!("{family}: {}", names.join(" ")));
    }
    let total = count(ops::all().len(), "op");
    format!("{text}\n{total}. `opcheck ops NAME` prints a starter spec.\n")
}

/// The op's plainest probe case, under comments that say what else the op takes.
fn starter_spec(op: &'static Op) -> Result<String, OpError> {
    let domain = Domain::of(op, vec![DType::F32]);
    let plainest = domain.pick(&Picks::new(), 0);
    let mut draft = plainest.ok_or(OpError::NoPlainCase(op.name))?.draft;
    for input in draft.inputs.values_mut() {
        // This is the default, which the spec need not state.
        if input.recipe == Some(Recipe::Normal(0.0, 1.0)) {
            input.recipe = None;
        }
    }

    let mut about = format!("Parameters of {}:\n", op.name);
    for param in op.params.iter() {
        about += &wrapped(2, &describe(param));
    }
    let factors: Vec<_> = probe::survey(&domain).into_keys().collect();
    let pinnable = format!("Choices that `probe:` can pin: {}", factors.join(", "));
    about += &textwrap::fill(&pinnable, COMMENT_WIDTH);
    let comments: String = about.lines().map(|line| format!("# {line}\n")).collect();
    Ok(comments + &spec::write::inline(&draft))
}

fn describe(param: &Param) -> String {
    let kinds = list(param.kinds.iter().map(Kind::to_string), "or");
    let default = match &param.default {
        None => String::new(),
        Some(Attr::None) => " (optional)".into(),
        Some(value) => format!(" (default {value})"),
    };
    format!("{}: {kinds}{default}", param.name)
}
