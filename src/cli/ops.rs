//! `opcheck ops`.

use indexmap::IndexMap;

use super::error::CliError;
use crate::base::words::{self, count, list};
use crate::ops::signature::{Kind, Param};
use crate::ops::{self, Attr, Op};
use crate::outcome::Exit;
use crate::probe::{self, Domain, Picks};
use crate::report::text::{print, wrapped};
use crate::tensor::{DType, Recipe};

pub fn find(name: &str) -> Result<&'static Op, String> {
    ops::find(name).ok_or_else(
        || match words::nearest(name, ops::all().iter().map(|op| op.name)) {
            Some(near) => format!("there is no op `{name}`: did you mean `{near}`?"),
            None => format!("there is no op `{name}`: `opcheck ops` lists them"),
        },
    )
}

pub fn ops(name: Option<&str>) -> Result<Exit, CliError> {
    print(&name.map_or_else(|| Ok(catalog()), |name| starter(find(name)?))?)?;
    Ok(Exit::Clean)
}

fn catalog() -> String {
    let mut families = IndexMap::<_, Vec<_>>::new();
    ops::all()
        .iter()
        .for_each(|op| families.entry(op.family).or_default().push(op.name));
    let listed: String = families
        .iter()
        .map(|(family, names)| wrapped(0, &format!("{family}: {}", names.join(" "))))
        .collect();
    format!(
        "{listed}\n{}. `opcheck ops NAME` prints a starter spec.\n",
        count(ops::all().len(), "op")
    )
}

/// The op's plainest probe case, under comments that say what else it takes.
fn starter(op: &'static Op) -> Result<String, String> {
    let domain = Domain::of(op, vec![DType::F32]);
    let mut draft = domain
        .pick(&Picks::new(), 0)
        .ok_or(format!("{} has no plain case", op.name))?
        .draft;
    draft.inputs.values_mut().for_each(|input| {
        drop(
            input
                .recipe
                .take_if(|recipe| *recipe == Recipe::Normal(0.0, 1.0)),
        )
    });
    let describe = |param: &Param| {
        let default = match &param.default {
            None => String::new(),
            Some(Attr::None) => " (optional)".into(),
            Some(value) => format!(" (default {value})"),
        };
        wrapped(
            2,
            &format!(
                "{}: {}{default}",
                param.name,
                list(param.kinds.iter().map(Kind::to_string), "or")
            ),
        )
    };
    let choices = probe::survey(&domain)
        .into_keys()
        .collect::<Vec<_>>()
        .join(", ");
    let parameters: String = op.params.iter().map(describe).collect();
    let about = format!(
        "Parameters of {}:\n{parameters}{}",
        op.name,
        textwrap::fill(&format!("Choices that `probe:` can pin: {choices}"), 98)
    );
    Ok(about
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect::<String>()
        + &crate::spec::write::text(&draft, &mut |_, _| Ok(None))?)
}
