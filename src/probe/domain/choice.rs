//! The choices that make up a case, and how they are asked for.

use super::Pins;
use crate::ops::Attr;
use crate::ops::draw::Factor;
use crate::probe::data::Kind;

pub const DTYPE: &str = "dtype";
/// The factor that says which inputs get a gradient.
pub const GRADIENTS: &str = "gradients";
pub const NO_GRADIENTS: &str = "none";
/// In a factor's name, this stands for the upstream gradient as an input's name does for the input.
pub const UPSTREAM: &str = "upstream";

/// The factor that says how the call stands among others.
pub const CALLS: &str = "calls";
/// The level of [`CALLS`] at which the case's shape comes back after another.
pub const REVISITED: &str = "revisited";

const DATA_SUFFIX: &str = ".data";

/// The name of the factor that chooses a tensor's kind of data.
pub fn data_factor(tensor: &str) -> String {
    format!("{tensor}{DATA_SUFFIX}")
}

/// Whether this names the factor that chooses some tensor's kind of data.
pub fn is_data(factor_name: &str) -> bool {
    factor_name.ends_with(DATA_SUFFIX)
}

/// A factor that came up in a case, and the level that it took.
#[derive(Debug, Clone)]
pub struct Choice {
    pub factor: Factor,
    pub level: Attr,
    /// Whether a spec gave the factor's levels.
    pub pinned: bool,
    /// Whether every op has the factor, rather than this op alone.
    pub common: bool,
}

impl Choice {
    pub fn is_plain(&self) -> bool {
        self.level == self.factor.levels[0]
    }

    /// Whether a kernel may turn the level down.
    pub fn is_optional(&self) -> bool {
        self.factor.optional.contains(&self.level)
    }

    /// The tensor that the factor is about, if it is one of layout or data.
    pub fn tensor(&self) -> Option<&str> {
        let (tensor, _) = self.factor.name.rsplit_once('.')?;
        self.common.then_some(tensor)
    }

    /// Whether the factor is a size that may take any value, listed or not.
    pub fn is_free_size(&self) -> bool {
        self.factor.is_size && !self.pinned
    }

    pub fn offers(&self, level: &Attr) -> bool {
        self.is_free_size() || self.factor.levels.contains(level)
    }

    /// Whether this is the common factor of that name. An op's attribute may have the name too.
    pub fn is_common(&self, name: &str) -> bool {
        self.common && self.factor.name == name
    }

    /// The kind of data that was chosen, if the factor is one of data.
    pub fn data(&self) -> Option<Kind> {
        self.data_at(&self.level)
    }

    /// The kind of data that `level` would choose, if the factor is one of data.
    pub fn data_at(&self, level: &Attr) -> Option<Kind> {
        match level {
            Attr::Str(name) if self.common && is_data(&self.factor.name) => Kind::named(name),
            _ => None,
        }
    }
}

/// Gives the level of a factor that has come up. It gets the factor at its first level, and the
/// choices so far.
pub type Decide<'a> = dyn FnMut(&Choice, &[Choice]) -> Attr + 'a;

/// Makes the choices of one case, and keeps them.
pub struct Chooser<'a> {
    pins: &'a Pins,
    decide: &'a mut Decide<'a>,
    choices: Vec<Choice>,
}

impl<'a> Chooser<'a> {
    pub fn new(pins: &'a Pins, decide: &'a mut Decide<'a>) -> Self {
        Self {
            pins,
            decide,
            choices: Vec::new(),
        }
    }

    pub fn into_choices(self) -> Vec<Choice> {
        self.choices
    }

    pub fn choices(&self) -> &[Choice] {
        &self.choices
    }

    pub fn chosen(&self, name: &str) -> Option<&Choice> {
        self.choices
            .iter()
            .find(|choice| choice.factor.name == name)
    }

    /// Chooses a level of one of the op's or the spec's factors.
    pub fn level(&mut self, factor: Factor) -> Attr {
        self.choose(factor, false)
    }

    /// Chooses a level of a factor that every op has.
    pub fn common(&mut self, factor: Factor) -> Attr {
        self.choose(factor, true)
    }

    /// The same, for a factor whose levels are words.
    pub fn word(&mut self, name: &str, usual: &[&str], optional: &[&str]) -> String {
        let levels =
            |words: &[&str]| Vec::from_iter(words.iter().map(|&word| Attr::Str(word.into())));
        let factor = Factor {
            optional: levels(optional),
            ..Factor::new(name, [levels(usual), levels(optional)].concat())
        };
        self.common(factor).to_string()
    }

    pub fn data(
        &mut self,
        tensor: &str,
        kinds: &[Kind],
        is_optional: impl Fn(Kind) -> bool,
    ) -> Kind {
        let mut factor = Factor::new(&data_factor(tensor), Vec::new());
        for &kind in kinds {
            let level = Attr::Str(kind.name().into());
            if is_optional(kind) {
                factor.optional.push(level.clone());
            }
            factor.levels.push(level);
        }
        let name = self.common(factor).to_string();
        Kind::named(&name).unwrap_or(Kind::Normal)
    }

    /// A factor that comes up again keeps the level that it took.
    fn choose(&mut self, mut factor: Factor, common: bool) -> Attr {
        if let Some(known) = self.chosen(&factor.name) {
            return known.level.clone();
        }
        let pin = self.pins.get(&factor.name);
        if let Some(levels) = pin {
            factor.levels = levels.clone();
            factor.optional.clear();
        }
        let mut choice = Choice {
            level: factor.levels[0].clone(),
            factor,
            pinned: pin.is_some(),
            common,
        };
        let level = (self.decide)(&choice, &self.choices);
        choice.level = level.clone();
        self.choices.push(choice);
        level
    }
}
