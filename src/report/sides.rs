//! The table of `opcheck compare`: a column for each backend.

use std::collections::HashMap;

use console::style;
use indexmap::{IndexMap, IndexSet};

use super::table::{PASSES, notes};
use super::text::{aligned, coloured, duration, share, wrapped};
use crate::base::words::{figure, printable, short};
use crate::engine::Run;
use crate::judge::TensorStatus;
use crate::outcome::{Comparison, Outcome, Pair, Status};

/// What a cell holds when its backend has nothing to show there.
const BLANK: &str = "-";

type Row = Vec<String>;

impl Pair {
    /// The largest difference between the two results.
    pub fn difference(&self) -> String {
        if self.identical {
            "bit-identical".into()
        } else {
            figure(self.max_abs.0)
        }
    }

    /// The level of the dual benchmark that the pair reaches, and the ratios behind that.
    pub fn grade(&self) -> String {
        let level = match self.level {
            Some(level) => format!("{level:?}"),
            None => "below L0".into(),
        };
        let ratios = self.ratios.map(|ratio| short(ratio.0, 2));
        format!("{level} ({})", ratios.join("/"))
    }
}

/// What the table calls the backend at this position: a letter, or past Z the position itself.
pub fn letter(index: usize) -> String {
    match ('A'..='Z').nth(index) {
        Some(letter) => letter.into(),
        None => index.to_string(),
    }
}

/// One case on every backend.
struct CaseColumns<'a> {
    id: &'a str,
    /// By column. A backend that did not run the case has none.
    outcomes: Vec<Option<&'a Outcome>>,
}

struct Table<'a> {
    /// The backends' names, by column.
    backends: Vec<&'a str>,
    /// By the case's id and the tensor's name.
    comparisons: HashMap<(&'a str, &'a str), &'a Comparison>,
}

pub fn table(run: &Run) -> String {
    let table = Table::of(run);
    let cases = table.cases(&run.outcomes);

    // All rows are aligned together, and each case's title then goes above its first row.
    let mut rows = vec![table.headings()];
    let mut row_counts = Vec::new();
    for case in &cases {
        let case_rows = table.case_rows(case);
        row_counts.push(case_rows.len());
        rows.extend(case_rows);
    }
    let mut lines = aligned(rows, &[]).into_iter();
    let mut text = format!("{}\n", style(lines.next().unwrap_or_default()).bold());
    for (case, row_count) in cases.iter().zip(row_counts) {
        text += &table.title(case);
        for line in lines.by_ref().take(row_count) {
            text += &format!("{line}\n");
        }
    }
    text
}

impl CaseColumns<'_> {
    fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().flatten().copied()
    }

    /// A label, then a cell for each backend.
    fn row(&self, label: &str, cell: impl Fn(&Outcome) -> Option<String>) -> Row {
        let mut row = vec![format!("  {label}")];
        for outcome in &self.outcomes {
            row.push(outcome.and_then(&cell).unwrap_or_else(|| BLANK.into()));
        }
        row
    }
}

impl<'a> Table<'a> {
    fn of(run: &'a Run) -> Self {
        let backends = run.backends().into_iter();
        let mut comparisons = HashMap::new();
        for comparison in &run.comparisons {
            let key = (comparison.id.as_str(), comparison.tensor.as_str());
            comparisons.insert(key, comparison);
        }
        Self {
            backends: backends.map(|backend| backend.name.as_str()).collect(),
            comparisons,
        }
    }

    fn column(&self, backend: &str) -> usize {
        self.backends
            .iter()
            .position(|&name| name == backend)
            .unwrap_or(0)
    }

    fn letter_of(&self, backend: &str) -> String {
        letter(self.column(backend))
    }

    fn cases(&self, outcomes: &'a [Outcome]) -> Vec<CaseColumns<'a>> {
        let mut cases = IndexMap::new();
        for outcome in outcomes {
            let case = cases.entry(&outcome.id).or_insert_with(|| CaseColumns {
                id: &outcome.id,
                outcomes: vec![None; self.backends.len()],
            });
            case.outcomes[self.column(&outcome.backend)] = Some(outcome);
        }
        cases.into_values().collect()
    }

    fn headings(&self) -> Row {
        let mut row = vec!["max abs (used)".to_owned()];
        row.extend((0..self.backends.len()).map(letter));
        row.extend(["closest", "against A", "dual benchmark"].map(String::from));
        row
    }

    /// The case's id, in the colour of its worst status, and each backend's notes.
    fn title(&self, case: &CaseColumns) -> String {
        let worst = case
            .outcomes()
            .map(|outcome| outcome.status)
            .max_by_key(|&status| (status.is_failure(), status != Status::Pass))
            .unwrap_or_default();
        let mut text = format!("{}\n", coloured(worst, printable(case.id)));
        for outcome in case.outcomes() {
            let letter = self.letter_of(&outcome.backend);
            for note in notes(outcome) {
                text += &style(wrapped(2, &format!("{letter}: {note}")))
                    .dim()
                    .to_string();
            }
        }
        text
    }

    /// The statuses, then the tensors, then the times.
    fn case_rows(&self, case: &CaseColumns) -> Vec<Row> {
        let mut rows = vec![case.row("status", |outcome| Some(outcome.status.to_string()))];
        let tensors: IndexSet<_> = case
            .outcomes()
            .flat_map(|outcome| &outcome.tensors)
            .map(|tensor| tensor.name.as_str())
            .collect();
        for name in tensors {
            rows.extend(self.tensor_rows(case, name));
        }
        for pass in PASSES {
            let row = case.row(pass.name, |outcome| {
                pass.ms(outcome.time.candidate).map(duration)
            });
            if row[1..].iter().any(|cell| cell != BLANK) {
                rows.push(row);
            }
        }
        rows
    }

    /// Each backend's error, and how the others compare with the first backend. The second
    /// backend's comparison is in the same row, and each later one has a row to itself.
    fn tensor_rows(&self, case: &CaseColumns, name: &str) -> Vec<Row> {
        let mut rows = vec![case.row(name, |outcome| error_cell(outcome, name))];
        let Some(comparison) = self.comparisons.get(&(case.id, name)) else {
            return rows;
        };
        rows[0].push(match &comparison.closest {
            Some(backend) => self.letter_of(backend),
            None => "tie".into(),
        });
        let width = rows[0].len();
        let against_first = comparison.pairs.iter().filter(|pair| pair.benchmark);
        for (index, pair) in against_first.enumerate() {
            if index > 0 {
                rows.push(vec![String::new(); width]);
            }
            let mut difference = pair.difference();
            if self.backends.len() > 2 {
                difference = format!("{}: {difference}", self.letter_of(&pair.backend));
            }
            let mut grade = pair.grade();
            if pair.level < comparison.required {
                grade += " FAIL";
            }
            rows[index].extend([difference, grade]);
        }
        rows
    }
}

fn error_cell(outcome: &Outcome, name: &str) -> Option<String> {
    let tensor = outcome
        .tensors
        .iter()
        .find(|tensor| tensor.name.as_str() == name && tensor.status != TensorStatus::Unchecked)?;
    if tensor.max_abs.0.is_nan() {
        return Some("wrong".into());
    }
    Some(format!(
        "{} ({})",
        figure(tensor.max_abs.0),
        share(tensor.share())
    ))
}
