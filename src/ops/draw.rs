//! How an op describes the cases that `opcheck probe` tries.
//!
//! Its `probe` function builds one case out of named choices. The first level of each choice is
//! the plainest: the prober crosses the levels pairwise, and shrinks a failure by going back to
//! first levels. A case that the shape rule refuses, or that is too big, is simply dropped. The
//! prober adds the choices that every op has: dtype, data, layouts and the upstream gradient.

use indexmap::IndexMap;

use super::Attr;
use crate::tensor::{DType, Recipe};

const USUAL_LIMIT: f64 = 1e30;
/// The elements in all the tensors of one case. Larger cases cost much, and set off no more faults,
/// so they are dropped, and need no data.
pub const MOST_ELEMENTS: usize = 600_000;

/// One named choice.
#[derive(Debug, Clone, Default)]
pub struct Factor {
    pub name: String,
    pub levels: Vec<Attr>,
    /// Whether the levels are sizes, of which neighbours count as alike when crossed.
    pub is_size: bool,
    /// The levels that a kernel may turn down with any clear exception. Every level that is added
    /// has to be one, or it would fail the probes that users already run.
    pub optional: Vec<Attr>,
    /// What some levels mean, in words that can follow "only when".
    pub phrases: Vec<(Attr, String)>,
}

impl Factor {
    pub fn new(name: &str, levels: Vec<Attr>) -> Self {
        Self {
            name: name.into(),
            levels,
            ..Self::default()
        }
    }

    /// Reads levels as [`Draw::choose`] takes them.
    fn parse(name: &str, levels: &str) -> Self {
        let mut factor = Self::new(name, Vec::new());
        for text in levels.split('|').map(str::trim) {
            let mut parts = text.splitn(2, ": ");
            let spelled = parts.next().unwrap_or(text);
            let level = parse_level(spelled.trim_start_matches('+'));
            if spelled.starts_with('+') {
                factor.optional.push(level.clone());
            }
            if let Some(phrase) = parts.next() {
                factor.phrases.push((level.clone(), phrase.into()));
            }
            factor.levels.push(level);
        }
        factor
    }
}

/// The sizes worth trying on an axis, by its role.
#[derive(Debug, Clone, Copy)]
pub enum Size {
    /// An axis that kernels loop over plainly. It may be empty.
    Batch,
    /// An axis that kernels vectorise or tile. Never 0.
    Width,
    /// An axis that is reduced or scanned, or a flat tensor: also empty, and very long.
    Long,
}

impl Size {
    pub fn levels(self) -> &'static [i64] {
        match self {
            Self::Batch => &[2, 1, 0, 3, 9],
            Self::Width => &[
                4, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 129, 257,
            ],
            Self::Long => &[
                5, 1, 0, 2, 3, 8, 9, 15, 17, 31, 33, 63, 64, 65, 127, 129, 255, 257, 513, 1023,
                1025, 2049, 4099, 8200, 33000, 70001,
            ],
        }
    }
}

/// What an input may be filled with.
#[derive(Debug, Clone, PartialEq)]
pub enum Data {
    /// Every kind: negative, offset, large, tiny, tied, zero, NaN and infinite.
    Wild,
    /// Finite and of ordinary size, as weights are.
    Mild,
    /// From the first number up to the second, which is excluded. For a floating input, also
    /// exactly the first and close to the second. For an integer one, also all alike.
    Within(f64, f64),
    /// Only this recipe.
    Fixed(Recipe),
    /// Exactly these elements, row-major.
    Values(Vec<f64>),
}

/// An input that a probe asks for. The prober chooses its layout, and fills it.
#[derive(Debug, Clone)]
pub struct Slot {
    /// The parameter's name, followed by `.INDEX` within a list.
    pub name: String,
    pub shape: Vec<usize>,
    /// With `None`, the input has the dtype that its parameter implies, or else the case's.
    pub dtype: Option<DType>,
    pub data: Data,
    /// The largest finite size that wild data may have. Sound kernels may overflow beyond it.
    pub limit: f64,
}

impl Slot {
    pub fn data(&mut self, data: Data) -> &mut Self {
        self.data = data;
        self
    }

    pub fn dtype(&mut self, dtype: DType) -> &mut Self {
        self.dtype = Some(dtype);
        self
    }

    pub fn limit(&mut self, limit: f64) -> &mut Self {
        self.limit = limit;
        self
    }

    /// Limits an input that is squared, or multiplied by another.
    pub fn multiplied(&mut self) -> &mut Self {
        self.limit(1e15)
    }

    pub fn is_limited(&self) -> bool {
        self.limit < USUAL_LIMIT
    }
}

/// A probe case that is being built.
pub struct Draw<'a> {
    /// Picks one of a factor's levels.
    choose: &'a mut dyn FnMut(Factor) -> Attr,
    pub dtype: DType,
    /// The seed of whatever an op makes up for [`Data::Values`].
    pub seed: u64,
    pub inputs: Vec<Slot>,
    pub attrs: IndexMap<String, Attr>,
}

impl<'a> Draw<'a> {
    pub fn new(dtype: DType, seed: u64, choose: &'a mut dyn FnMut(Factor) -> Attr) -> Self {
        Self {
            choose,
            dtype,
            seed,
            inputs: Vec::new(),
            attrs: IndexMap::new(),
        }
    }

    /// Chooses one of `levels`, which are written as in `- | 2 | [3, 1] | 0.5 | same | true`.
    /// A dash is none. A `+` in front makes a level optional, and `: ` brings in its phrase.
    pub fn choose(&mut self, name: &str, levels: &str) -> Attr {
        (self.choose)(Factor::parse(name, levels))
    }

    /// Chooses an attribute, and sets it unless it is none.
    pub fn attr(&mut self, name: &str, levels: &str) -> Attr {
        let value = self.choose(name, levels);
        self.set(name, value.clone());
        value
    }

    /// Sets an attribute, unless the value is none.
    pub fn set(&mut self, name: &str, value: Attr) {
        if value != Attr::None {
            self.attrs.insert(name.into(), value);
        }
    }

    /// Chooses between false, which is the first level, and true.
    pub fn flag(&mut self, name: &str) -> bool {
        self.choose(name, "false | true").is_true()
    }

    /// The same, with what it means for the flag to be true.
    pub fn flag_for(&mut self, name: &str, phrase: &str) -> bool {
        self.choose(name, &format!("false | true: {phrase}"))
            .is_true()
    }

    /// Chooses one of several words, as in `same | valid`.
    pub fn word(&mut self, name: &str, levels: &str) -> String {
        match self.choose(name, levels) {
            Attr::Str(word) => word,
            _ => String::new(),
        }
    }

    /// Chooses one of several counts, as in `1 | 2 | 4`.
    pub fn count(&mut self, name: &str, levels: &str) -> usize {
        first_size(&self.choose(name, levels))
    }

    /// Chooses the size of an axis.
    pub fn size(&mut self, name: &str, size: Size) -> usize {
        let levels = size.levels().iter().map(|&n| Attr::Int(n)).collect();
        let chosen = (self.choose)(Factor {
            is_size: true,
            ..Factor::new(name, levels)
        });
        first_size(&chosen)
    }

    /// Chooses the sizes of `rank` spatial axes, from one element to more than 16 bits can index.
    pub fn plane(&mut self, name: &str, rank: usize) -> Vec<usize> {
        let levels = match rank {
            1 => "[7] | [1] | [2] | [16] | [33] | [67] | [120] | [257] | [4099] | [66000]",
            2 => {
                "[5, 6] | [1, 1] | [2, 3] | [1, 9] | [7, 1] | [8, 8] | [9, 17] | [2, 120] \
                  | [33, 15] | [64, 64] | [96, 96] | [259, 257]"
            }
            _ => {
                "[3, 4, 5] | [1, 1, 1] | [2, 1, 3] | [4, 4, 4] | [5, 9, 17] | [7, 2, 33] \
                  | [1, 64, 64] | [17, 16, 15] | [2, 181, 183]"
            }
        };
        self.choose(name, levels).sizes(rank)
    }

    /// Adds an input. The first has wild data, and the others mild, unless they are told otherwise.
    pub fn input(&mut self, name: &str, shape: &[usize]) -> &mut Slot {
        let index = self.inputs.len();
        let data = if index == 0 { Data::Wild } else { Data::Mild };
        self.inputs.push(Slot {
            name: name.into(),
            shape: shape.to_vec(),
            dtype: None,
            data,
            limit: USUAL_LIMIT,
        });
        &mut self.inputs[index]
    }

    /// Adds an input or leaves it out, as a choice of the input's name.
    pub fn optional(&mut self, name: &str, shape: &[usize]) -> Option<&mut Slot> {
        self.flag(name).then(|| self.input(name, shape))
    }
}

/// A spec may pin a choice to a level that is no size at all, which then counts as 1.
fn first_size(level: &Attr) -> usize {
    level.sizes(1).first().copied().unwrap_or(1)
}

fn parse_level(text: &str) -> Attr {
    let text = text.trim();
    if let Some(opened) = text.strip_prefix('[')
        && let Some(items) = opened.strip_suffix(']')
    {
        Attr::List(items.split_terminator(',').map(parse_level).collect())
    } else if text == "-" {
        Attr::None
    } else if let Ok(flag) = text.parse() {
        Attr::Bool(flag)
    } else if let Ok(n) = text.parse() {
        Attr::Int(n)
    } else if let Ok(x) = text.parse() {
        Attr::Float(x)
    } else {
        Attr::Str(text.into())
    }
}
