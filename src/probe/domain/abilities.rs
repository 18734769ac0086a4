//! What a backend's worker can do with a case. A probe draws nothing else.

use crate::base::words::list;
use crate::protocol::{ALIASED, OFFSET, Ready, STRIDED, Sequence};

#[derive(Debug, Clone)]
pub struct Abilities {
    layouts: Vec<&'static str>,
    sequences: Vec<Sequence>,
    gradients: bool,
}

/// Each of a worker's `layouts`, and what cannot be tried without it.
const LAYOUTS: [(&str, &str); 3] = [
    (STRIDED, "rows with gaps"),
    (OFFSET, "storage offsets"),
    (ALIASED, "one tensor for two inputs"),
];

impl Abilities {
    pub fn all() -> Self {
        Self {
            layouts: LAYOUTS.map(|(layout, _)| layout).into(),
            sequences: Sequence::ALL.into(),
            gradients: true,
        }
    }

    /// `gradients` says whether backward passes are run.
    pub fn of(ready: &Ready, gradients: bool) -> Self {
        let mut abilities = Self::all();
        abilities.gradients = gradients;
        abilities.layouts.retain(|layout| ready.has_layout(layout));
        // The runner itself can refill the memory of any worker.
        let sequences = &mut abilities.sequences;
        sequences.retain(|&kind| kind == Sequence::Refilled || ready.has_sequence(kind));
        abilities
    }

    pub fn has_layout(&self, layout: &str) -> bool {
        self.layouts.contains(&layout)
    }

    /// `gradients` says whether the case has any.
    pub fn has_sequence(&self, sequence: Sequence, gradients: bool) -> bool {
        self.sequences.contains(&sequence)
            && (!sequence.needs_gradients() || (gradients && self.gradients))
    }

    /// Says what is left out, if anything is.
    pub fn note(&self) -> Option<String> {
        let mut lacking = Vec::new();
        for (layout, what) in LAYOUTS {
            if !self.has_layout(layout) {
                lacking.push(what.to_owned());
            }
        }
        for sequence in Sequence::ALL {
            let applies = self.gradients || !sequence.needs_gradients();
            if applies && !self.sequences.contains(&sequence) {
                lacking.push(format!("`calls: {}`", sequence.word()));
            }
        }
        let note = format!(
            "not tried, as this backend lacks them: {}",
            list(&lacking, "and")
        );
        (!lacking.is_empty()).then_some(note)
    }
}
