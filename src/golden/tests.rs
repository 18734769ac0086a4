//! Obtaining goldens, with a fake reference that counts its calls.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use super::{Attempt, Goldens, Obtained, Policy, ahead};
use crate::backend::Installed;
use crate::backend::fake::{self, FakeCall, FakeResults};
use crate::case::Case;
use crate::protocol::{CallError, CallErrorKind};
use crate::spec::{Document, Loaded};
use crate::tensor::TensorName;

/// A negation of four elements, whose golden differs with the seed.
fn case(seed: u64) -> Case {
    let text = "op: neg\ndtype: float32\ninputs:\n  input: {shape: [4]}\n";
    let document = Document::parse(Path::new("neg.yaml"), text.into()).unwrap();
    let mut loaded = Loaded::default();
    loaded.add(&document, &mut Default::default());
    Case {
        id: format!("neg-{seed}"),
        seed,
        ..loaded.cases.remove(0)
    }
}

fn negate(call: &FakeCall) -> FakeResults {
    assert_eq!(call.op, "neg");
    assert!(call.wrt.is_empty());
    let input = &call.inputs[0];
    FakeResults {
        outputs: vec![input.map(|_, x| -x).cast(input.dtype)],
        ..FakeResults::default()
    }
}

struct Fixture {
    goldens: Goldens,
    calls: Arc<AtomicUsize>,
    folder: TempDir,
}

impl Fixture {
    fn new(policy: Policy) -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        let reference = fake::backend("reference", false, move |call| {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(negate(call))
        });
        let folder = TempDir::new().unwrap();
        let mut goldens = Goldens::in_memory(reference);
        goldens.store.root = folder.path().join("golden");
        goldens.policy = policy;
        Self {
            goldens,
            calls,
            folder,
        }
    }

    fn obtain(&mut self, case: &Case) -> Result<Obtained, CallError> {
        self.goldens.obtain(case, &Installed::default())
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    /// Whether the case's golden has been read ahead, which a later `obtain` then no longer finds.
    fn was_read_ahead(&mut self, case: &Case) -> bool {
        let key = self.goldens.key(case);
        let ahead = self.goldens.ahead.as_mut().unwrap();
        ahead.take(case, &key).is_some()
    }
}

#[test]
fn a_stored_golden_is_served_without_the_reference() {
    let mut fixture = Fixture::new(Policy::Cache);
    assert!(!fixture.obtain(&case(0)).unwrap().cached);
    let calls = fixture.calls();
    assert!(fixture.obtain(&case(0)).unwrap().cached);
    assert_eq!(fixture.calls(), calls);
}

#[test]
fn a_damaged_entry_is_recomputed() {
    let mut fixture = Fixture::new(Policy::Cache);
    let key = fixture.obtain(&case(0)).unwrap().golden.manifest.key;
    let file = fixture.goldens.store.folder(&key).join("output.npy");
    fs::write(file, "damage").unwrap();

    let again = fixture.obtain(&case(0)).unwrap();
    assert!(!again.cached);
    assert_eq!(
        again.note.unwrap(),
        "the stored golden is damaged (output.npy does not match its checksum), so it was recomputed"
    );
    assert!(fixture.obtain(&case(0)).unwrap().cached);
}

#[test]
fn a_frozen_store_makes_no_golden() {
    let mut fixture = Fixture::new(Policy::Frozen);
    let error = fixture.obtain(&case(0)).err().unwrap();
    assert_eq!(error.kind, CallErrorKind::Unavailable);
    assert!(error.message.contains("--frozen makes none"), "{error}");
    assert_eq!(fixture.calls(), 0);
}

#[test]
fn a_store_that_cannot_be_written_costs_a_warning() {
    let mut fixture = Fixture::new(Policy::Cache);
    fs::write(fixture.folder.path().join("golden"), "not a folder").unwrap();
    let obtained = fixture.obtain(&case(0)).unwrap();
    assert!(obtained.unstored.unwrap().starts_with("cannot write to"));
    assert_eq!(obtained.golden.tensors().count(), 1);
}

#[test]
fn announced_cases_may_be_skipped_repeated_or_mixed_with_others() {
    let mut fixture = Fixture::new(Policy::Cache);
    let cases: Vec<_> = (0..300).map(|seed| Arc::new(case(seed))).collect();
    let unannounced = case(1000);
    for stored in [&*cases[0], &cases[5], &cases[6], &cases[299], &unannounced] {
        fixture.obtain(stored).unwrap();
    }
    fixture.goldens.announce(cases[..3].to_vec());
    fixture.goldens.announce(cases[3..].to_vec());

    assert!(fixture.was_read_ahead(&cases[0]));
    assert!(fixture.was_read_ahead(&cases[5]));
    assert!(fixture.obtain(&cases[5]).unwrap().cached);
    assert!(fixture.obtain(&unannounced).unwrap().cached);
    assert!(fixture.was_read_ahead(&cases[6]));
    assert!(!fixture.obtain(&cases[7]).unwrap().cached);
    assert!(fixture.was_read_ahead(&cases[299]));
    assert_eq!(fixture.goldens.ahead.unwrap().waiting(), 0);
}

#[test]
fn a_case_that_changed_after_its_announcement_gets_its_own_golden() {
    let mut fixture = Fixture::new(Policy::Cache);
    fixture.obtain(&case(0)).unwrap();
    fixture.goldens.announce(vec![Arc::new(case(0))]);
    let changed = Case { seed: 1, ..case(0) };
    let golden = fixture.obtain(&changed).unwrap().golden;
    assert_eq!(golden.manifest.key, fixture.goldens.key(&changed));
}

#[test]
fn cases_that_are_never_asked_for_do_not_pile_up() {
    let mut fixture = Fixture::new(Policy::Cache);
    let case = Arc::new(case(0));
    let cases = vec![case; 1000];
    for _ in 0..100 {
        fixture.goldens.announce(cases.clone());
    }
    let waiting = fixture.goldens.ahead.unwrap().waiting();
    assert!(waiting <= ahead::MOST_WAITING + cases.len());
}

#[test]
fn a_candidate_is_restarted_after_a_crash_and_its_changes_to_inputs_show() {
    let case = case(0);
    let golden = Fixture::new(Policy::Memory).obtain(&case).unwrap().golden;
    let mut has_crashed = false;
    let mut candidate = fake::backend("candidate", false, move |call| {
        if !has_crashed {
            has_crashed = true;
            return Err(CallError::new(CallErrorKind::Crash, "it crashed"));
        }
        let results = negate(call);
        call.inputs[0].bytes_mut().fill(0);
        Ok(results)
    });
    let attempt = Attempt::new(&case, &golden, false).unwrap();
    let error = attempt.call(&mut candidate, None).err().unwrap();
    assert_eq!(error.kind, CallErrorKind::Crash);

    let answer = attempt.call(&mut candidate, None).unwrap();
    let output = attempt.result(&answer, &TensorName::output("output"));
    let expected = golden.tensors().next().unwrap().values;
    assert_eq!(output.unwrap().values(), expected.to_values());
    assert!(answer.changed("input"));
}
