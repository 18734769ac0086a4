//! How a case's call stands among other calls.

use super::{Case, Input, Sharing};
use crate::protocol::Sequence;
use crate::tensor::generate::Stream;
use crate::tensor::{Layout, Recipe};

/// A spec's `calls`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Calls {
    #[default]
    Once,
    /// The worker is a new process.
    First,
    Among(Sequence),
}

impl Calls {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Once, Self::First]
            .into_iter()
            .chain(Sequence::ALL.map(Self::Among))
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::First => "first",
            Self::Among(sequence) => sequence.word(),
        }
    }

    pub fn sequence(self) -> Option<Sequence> {
        match self {
            Self::Once | Self::First => None,
            Self::Among(sequence) => Some(sequence),
        }
    }
}

impl Input {
    /// The same tensor with other values that are as valid. Given integers stay as they are, since
    /// they may be offsets that have to rise.
    pub fn with_other_contents(&self, name: &str) -> Self {
        let mut other = self.clone();
        let source = &mut other.source;
        source.stream = Stream::new(source.stream.word(0), &format!("<other> {name}"));
        if let Recipe::Data(bytes) = &source.recipe
            && source.dtype.is_float()
        {
            let reversed = bytes.rchunks(source.dtype.size()).flatten().copied();
            source.recipe = Recipe::Data(reversed.collect());
        }
        other
    }
}

impl Case {
    /// The calls that come before this one, and then this one. Each has a golden.
    pub fn with_earlier(mut self) -> Vec<Self> {
        let mut all = std::mem::take(&mut self.before);
        all.push(self);
        all
    }

    /// The forward call in which an input's tensor is passed for an output buffer as well.
    pub fn aliased(&self, buffer: &str, input: &str) -> Self {
        let mut case = self.clone();
        case.grad = None;
        case.calls = Calls::Once;
        case.sharing.buffers.shift_remove(buffer);
        case.sharing.same_as.insert(buffer.into(), input.into());
        case.inputs[buffer] = self.inputs[input].clone();
        case
    }

    /// The forward call on these rows of the `batched` inputs, in this order.
    pub fn on_rows(&self, batched: &[String], rows: &[usize]) -> Self {
        let mut case = self.clone();
        case.grad = None;
        case.calls = Calls::Once;
        case.sharing = Sharing::default();
        for name in batched {
            let input = &mut case.inputs[name];
            if !input.layout.suits_any_batch() {
                input.layout = Layout::Contiguous;
            }
            let source = &mut input.source;
            let whole = source.tensor();
            let row_bytes = whole.bytes().len() / source.shape[0];
            let mut bytes = Vec::with_capacity(rows.len() * row_bytes);
            for row in rows {
                bytes.extend_from_slice(&whole.bytes()[row * row_bytes..][..row_bytes]);
            }
            source.recipe = Recipe::Data(bytes.into());
            source.shape[0] = rows.len();
            source.broadcast.clear();
        }
        for meta in case.steps[0].tensors_mut() {
            if batched.contains(&meta.name) {
                meta.shape[0] = rows.len();
            }
        }
        case
    }
}
