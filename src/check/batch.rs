//! `invariant: batch`: a row has to get the same bits, whatever other rows it comes with.

use indexmap::IndexMap;

use super::answer::add_failure;
use crate::backend::Backend;
use crate::base::words::{count, grouped, short};
use crate::case::Case;
use crate::golden::Attempt;
use crate::judge::Defect;
use crate::outcome::{Circumstance, Outcome, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::{Role, Tensor, TensorName, shape};

/// The other batches that the rows are tried in. Kernels tend to change their way just below these.
const BATCHES: [usize; 7] = [1, 2, 5, 17, 65, 257, 1025];
/// A larger batch is left out if its inputs would have more elements than this, and more than twice
/// the case's.
const MOST_ELEMENTS: usize = 1 << 22;
/// Of a custom op's inputs, at most this many are considered as holding the batch.
const MOST_CANDIDATES: usize = 6;
/// Rows that move by more than this share of their size are other results, not other roundings.
const GROSS: f64 = 0.1;

const NO_BATCH: &str = "the batch invariant cannot be checked: the case has no first axis along \
    which its results are independent";

/// The forward results that have a row for each row of the batch.
type RowResults = IndexMap<TensorName, Tensor>;

struct Batches<'a> {
    attempt: &'a Attempt<'a>,
    backend: &'a mut Backend,
    /// The number of rows in the case.
    size: usize,
    /// The inputs that hold them.
    batched: Vec<String>,
}

/// Changes an outcome that has passed, unless the invariant holds.
pub fn check(
    attempt: &Attempt,
    backend: &mut Backend,
    outcome: &mut Outcome,
) -> Result<(), CallError> {
    let first = attempt.golden.tensors().next();
    let size = first.and_then(|first| first.values.shape.first().copied());
    if size == Some(0) {
        return Ok(());
    }
    let mut batches = Batches {
        attempt,
        backend,
        size: size.unwrap_or(0),
        batched: Vec::new(),
    };
    match batches.compare(outcome) {
        Err(error) if error.kind != CallErrorKind::Setup => {
            let message = format!("in another batch: {}", error.message);
            outcome.end(CallError { message, ..error });
            Ok(())
        }
        other => other,
    }
}

impl Batches<'_> {
    fn compare(&mut self, outcome: &mut Outcome) -> Result<(), CallError> {
        let Some(usual) = self.find_batched()? else {
            outcome.status = Status::Unchecked;
            outcome.message = Some(NO_BATCH.into());
            return Ok(());
        };
        let inputs = &self.attempt.case.inputs;
        let lengths = self.batched.iter().map(|name| inputs[name].source.len());
        let elements: usize = lengths.sum();
        let most_rows = MOST_ELEMENTS.max(2 * elements) / (elements / self.size).max(1);
        for batch in [self.size + 1].into_iter().chain(BATCHES) {
            if batch > most_rows {
                continue;
            }
            let rows = self.rows(batch);
            for (name, other) in self.run(&rows)? {
                let change = usual
                    .get(&name)
                    .and_then(|usual| change(usual, &other, &rows));
                if let Some(message) = change {
                    add_failure(&name, Defect::Batch, message, &mut outcome.tensors);
                    outcome.status = Status::Fail;
                }
            }
            if outcome.status == Status::Fail {
                let batched = self.batched.clone();
                outcome.circumstance = Some(Circumstance::Batch { batched, rows });
                break;
            }
        }
        Ok(())
    }

    /// A batch of the case's rows, over and over. It starts at the second, so that each row moves.
    fn rows(&self, batch: usize) -> Vec<usize> {
        (1..=batch).map(|row| row % self.size).collect()
    }

    /// Settles which inputs hold the batch, and gives the results of the case's own rows. For a
    /// custom op, they are the most inputs whose rows can be moved so that the results move along.
    fn find_batched(&mut self) -> Result<Option<RowResults>, CallError> {
        let case = self.attempt.case;
        let in_order: Vec<_> = (0..self.size).collect();
        if self.size == 0 {
            return Ok(None);
        }
        if let [call] = &case.steps[..]
            && let Some(op) = call.op
        {
            let rows = (op.rows)(call);
            if rows.axes == 0 {
                return Ok(None);
            }
            let given = rows
                .inputs
                .iter()
                .filter(|name| case.inputs.contains_key(**name));
            self.batched = given.map(|&name| name.into()).collect();
            return self.run(&in_order).map(Some);
        }
        let moved_rows = self.rows(self.size + 1);
        for batched in guesses(case, self.size) {
            self.batched = batched;
            let usual = self.run(&in_order)?;
            let moved = match self.run(&moved_rows) {
                Ok(moved) => moved,
                Err(error) if error.may_be_refusal => continue,
                Err(error) => return Err(error),
            };
            let follows = |(name, moved): (&TensorName, &Tensor)| {
                let usual = usual.get(name);
                usual.is_some_and(|usual| is_near(usual, moved, &moved_rows))
            };
            if !moved.is_empty() && moved.iter().all(follows) {
                return Ok(Some(usual));
            }
        }
        Ok(None)
    }

    fn run(&mut self, rows: &[usize]) -> Result<RowResults, CallError> {
        let case = self.attempt.case.on_rows(&self.batched, rows);
        let attempt = Attempt::new(&case, self.attempt.golden, false)?;
        let mut job = attempt.job(self.backend)?;
        for shaped in job.shapes.iter_mut().flatten() {
            if shaped.shape.first() == Some(&self.size) {
                shaped.shape[0] = rows.len();
            }
        }
        let answer = self.backend.call(&job)?;
        let mut results = RowResults::new();
        for expected in attempt.golden.tensors() {
            if expected.name.role() != Role::Gradient
                && let Some((&first, rest)) = expected.values.shape.split_first()
                && first == self.size
                && let Some(result) = attempt.result(&answer, expected.name)
                && result.shape.split_first() == Some((&rows.len(), rest))
            {
                results.insert(expected.name.clone(), result);
            }
        }
        Ok(results)
    }
}

/// Each set of the inputs whose first axis has this size, the largest first.
fn guesses(case: &Case, size: usize) -> Vec<Vec<String>> {
    let mut candidates: Vec<_> = case.inputs.keys().cloned().collect();
    candidates.retain(|name| case.inputs[name].source.shape.first() == Some(&size));
    let doubtful = candidates.split_off(candidates.len().saturating_sub(MOST_CANDIDATES));
    let mut sets = vec![candidates];
    for name in doubtful {
        for mut set in sets.clone() {
            set.push(name.clone());
            sets.push(set);
        }
    }
    sets.retain(|set| !set.is_empty());
    sets.sort_by_key(|set| std::cmp::Reverse(set.len()));
    sets
}

/// For each element of a batch of these rows, its index in the case's own batch.
fn origins<'a>(usual: &Tensor, rows: &'a [usize]) -> impl Iterator<Item = usize> + use<'a> {
    let width = usual.len() / usual.shape[0];
    rows.iter()
        .flat_map(move |row| row * width..(row + 1) * width)
}

fn is_near(usual: &Tensor, other: &Tensor, rows: &[usize]) -> bool {
    let values = usual.values();
    let mut differences = 0.0;
    let mut sizes = 0.0;
    for (origin, moved) in origins(usual, rows).zip(other.values().iter()) {
        if (moved - values[origin]).is_finite() {
            differences += (moved - values[origin]).powi(2);
            sizes += values[origin].powi(2);
        }
    }
    differences <= GROSS * GROSS * sizes
}

/// Says how the bits of a result have changed in another batch, if they have.
fn change(usual: &Tensor, other: &Tensor, rows: &[usize]) -> Option<String> {
    let before = usual.values();
    let after = other.values();
    let differs = |&(index, origin): &(usize, usize)| {
        let both_nan = before[origin].is_nan() && after[index].is_nan();
        !both_nan && usual.view().raw(origin, 1) != other.view().raw(index, 1)
    };
    let mut changed = origins(usual, rows).enumerate().filter(differs);
    let (index, origin) = changed.next()?;
    let place = shape::coordinates(origin, &usual.shape);
    Some(format!(
        "{} of {} have other bits in a batch of {} than in this one of {}: {place:?} is {} there, \
         and {} here",
        grouped(changed.count() + 1),
        count(other.len(), "element"),
        grouped(rows.len()),
        grouped(usual.shape[0]),
        short(after[index], 9),
        short(before[origin], 9),
    ))
}
