//! The table of `opcheck compare`: a column for each backend.

use std::collections::HashMap;

use console::style;
use indexmap::{IndexMap, IndexSet};

use super::text::{aligned, coloured, duration, share, wrapped};
use crate::base::words::{figure, printable, short};
use crate::engine::Run;
use crate::judge::TensorStatus;
use crate::outcome::{Comparison, Outcome, Pair, Status, Times};

/// A row's label, and its time.
type Pass = (&'static str, fn(Times) -> Option<f64>);

impl Pair {
    pub fn difference(&self) -> String {
        if self.identical {
            "bit-identical".into()
        } else {
            figure(self.max_abs.0)
        }
    }

    /// The level that it reaches, and the ratios behind that.
    pub fn grade(&self) -> String {
        let level = self
            .level
            .map_or("below L0".into(), |level| format!("{level:?}"));
        format!(
            "{level} ({})",
            self.ratios.map(|ratio| short(ratio.0, 2)).join("/")
        )
    }
}

/// What the table calls the backend at this position.
pub fn letter(index: usize) -> String {
    char::from_u32('A' as u32 + index as u32)
        .filter(char::is_ascii_uppercase)
        .map_or(index.to_string(), String::from)
}

pub fn table(run: &Run) -> String {
    let names: Vec<_> = run
        .backends()
        .iter()
        .map(|party| party.name.as_str())
        .collect();
    let letter_of = |name: &str| letter(names.iter().position(|known| *known == name).unwrap_or(0));
    let mut cases = IndexMap::<&str, Vec<Option<&Outcome>>>::new();
    for outcome in &run.outcomes {
        let column = names
            .iter()
            .position(|name| *name == outcome.backend)
            .unwrap_or(0);
        cases
            .entry(&outcome.id)
            .or_insert_with(|| vec![None; names.len()])[column] = Some(outcome);
    }
    let compared: HashMap<_, _> = run
        .comparisons
        .iter()
        .map(|all| ((all.id.as_str(), all.tensor.as_str()), all))
        .collect();

    let heading = ["max abs (used)".into()]
        .into_iter()
        .chain((0..names.len()).map(letter))
        .chain([
            "closest".into(),
            "against A".into(),
            "dual benchmark".into(),
        ]);
    let (mut rows, mut starts) = (vec![heading.collect::<Vec<String>>()], HashMap::new());
    for (id, outcomes) in &cases {
        starts.insert(rows.len(), (*id, outcomes));
        let across = |label: &str, cell: &dyn Fn(&Outcome) -> Option<String>| {
            let cells = outcomes
                .iter()
                .map(|outcome| outcome.and_then(cell).unwrap_or("-".into()));
            [format!("  {label}")]
                .into_iter()
                .chain(cells)
                .collect::<Vec<_>>()
        };
        rows.push(across("status", &|outcome| {
            Some(outcome.status.to_string())
        }));
        let tensors: IndexSet<_> = outcomes
            .iter()
            .flatten()
            .flat_map(|outcome| &outcome.tensors)
            .map(|tensor| tensor.name.as_str())
            .collect();
        for name in tensors {
            let mut row = across(name, &|outcome| {
                let tensor = outcome.tensors.iter().find(|tensor| {
                    tensor.name.as_str() == name && tensor.status != TensorStatus::Unchecked
                })?;
                Some(if tensor.max_abs.0.is_nan() {
                    "wrong".into()
                } else {
                    format!("{} ({})", figure(tensor.max_abs.0), share(tensor.share()))
                })
            });
            let all: Option<&Comparison> = compared.get(&(*id, name)).copied();
            row.extend(all.map(|all| all.closest.as_deref().map_or("tie".into(), letter_of)));
            for (index, pair) in all
                .iter()
                .flat_map(|all| &all.pairs)
                .filter(|pair| pair.benchmark)
                .enumerate()
            {
                if index > 0 {
                    rows.push(std::mem::replace(
                        &mut row,
                        vec![String::new(); names.len() + 2],
                    ));
                }
                let who = if names.len() > 2 {
                    format!("{}: ", letter_of(&pair.backend))
                } else {
                    String::new()
                };
                let missed = if all.is_some_and(|all| pair.level < all.required) {
                    " FAIL"
                } else {
                    ""
                };
                row.extend([who + &pair.difference(), pair.grade() + missed]);
            }
            rows.push(row);
        }
        let passes: [Pass; 2] = [
            ("forward", |t| Some(t.forward_ms)),
            ("backward", |t| t.backward_ms),
        ];
        for (label, of) in passes {
            let row = across(label, &|outcome| {
                Some(duration(of(outcome.time.candidate?)?))
            });
            rows.extend(row[1..].iter().any(|cell| cell != "-").then_some(row));
        }
    }

    let mut text = String::new();
    for (index, line) in aligned(rows, &[]).into_iter().enumerate() {
        if let Some((id, outcomes)) = starts.get(&index) {
            let statuses = outcomes.iter().flatten().map(|outcome| outcome.status);
            let worst = statuses
                .max_by_key(|status| (status.is_failure(), *status != Status::Pass))
                .unwrap_or_default();
            text += &format!("{}\n", coloured(worst, printable(id)));
            for outcome in outcomes.iter().flatten() {
                let notes = super::table::notes(outcome)
                    .into_iter()
                    .map(|note| format!("{}: {note}", letter_of(&outcome.backend)));
                text.extend(notes.map(|note| style(wrapped(2, &note)).dim().to_string()));
            }
        }
        text += &format!(
            "{}\n",
            if index == 0 {
                style(line).bold()
            } else {
                style(line)
            }
        );
    }
    text
}
