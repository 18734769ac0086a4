//! The rules that a tensor can be judged by, and which tensor gets which.

use std::fmt;

use indexmap::IndexMap;

use crate::base::words::short;
use crate::ops::bound::precision::Precision;
use crate::tensor::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Auto(Precision),
    /// numpy's inequality.
    Close {
        rtol: f64,
        atol: f64,
    },
    /// `torch.testing.assert_close`'s table.
    Torch,
    /// torch_npu's `assertRtolEqual`.
    Ascend {
        prec: f64,
        prec16: f64,
    },
    /// At most this many times the largest error of the reference, run in the case's own dtype.
    Peer(f64),
    Ulp(f64),
    Exact,
}

#[derive(Debug, Clone, Default)]
pub struct Tolerances(IndexMap<String, Rule>);

impl Tolerances {
    /// The name under which a rule holds for every tensor that has none of its own.
    pub const ALL: &str = "default";

    pub fn set(&mut self, name: &str, rule: Rule) {
        self.0.insert(name.into(), rule);
    }

    /// Lays other rules over these. One for all tensors replaces them all.
    pub fn overlay(&mut self, other: &Self) {
        let replaced = |name: &str| {
            other
                .0
                .keys()
                .any(|new| new == Self::ALL || name.starts_with(&format!("{new}.")))
        };
        self.0.retain(|name, _| !replaced(name));
        self.0.extend(other.0.clone());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Rule)> {
        self.0.iter()
    }

    /// The most specific rule for a tensor such as `grad.tensors.0`. `declared` completes `auto`.
    pub fn of(&self, tensor: &str, dtype: DType, declared: Precision) -> Rule {
        let broader = std::iter::successors(Some(tensor), |name| Some(name.rsplit_once('.')?.0));
        // A tolerance that was meant for the floating tensors must not let a wrong index through.
        let general = self.0.get(Self::ALL).filter(|_| dtype.is_float());
        match broader
            .into_iter()
            .find_map(|name| self.0.get(name))
            .or(general)
        {
            Some(Rule::Auto(own)) => Rule::Auto(own.or(declared)),
            Some(rule) => *rule,
            None => Rule::Auto(declared),
        }
    }

    pub fn need_peer(&self) -> bool {
        self.0.values().any(|rule| matches!(rule, Rule::Peer(_)))
    }

    /// The coarsest roundoff that is declared for any tensor, or 0.
    pub fn coarsest(&self, declared: Precision) -> f64 {
        let own = self.0.values().map(|rule| {
            if let Rule::Auto(own) = rule {
                own.unit()
            } else {
                0.0
            }
        });
        own.fold(declared.unit(), f64::max)
    }
}

impl Rule {
    /// `torch`'s relative and absolute tolerance.
    pub fn torch_table(dtype: DType) -> (f64, f64) {
        match dtype {
            DType::F64 => (1e-7, 1e-7),
            DType::F32 => (1.3e-6, 1e-5),
            DType::F16 => (1e-3, 1e-5),
            DType::BF16 => (1.6e-2, 1e-5),
            _ => (0.0, 0.0),
        }
    }

    /// For the table, with the figures that apply to this dtype.
    pub fn label(self, dtype: DType) -> String {
        match self {
            Self::Auto(Precision {
                accumulate,
                compute,
                flush_to_zero,
                ..
            }) => {
                let accumulate = accumulate.map(|format| format!(", {format} sums"));
                let compute = compute.map(|format| format!(", {format}"));
                let parts = [accumulate, compute, flush_to_zero.then(|| ", ftz".into())];
                parts
                    .into_iter()
                    .flatten()
                    .fold("auto".into(), |label, part| label + &part)
            }
            Self::Close { rtol, atol } => format!("rtol {} atol {}", Brief(rtol), Brief(atol)),
            Self::Torch => "torch".into(),
            Self::Ascend { prec, prec16 } => {
                format!(
                    "ascend {}",
                    Brief(if dtype.size() == 2 && dtype.is_float() {
                        prec16
                    } else {
                        prec
                    })
                )
            }
            Self::Peer(times) => format!("{}x peer", short(times, 3)),
            Self::Ulp(count) => format!("{count} ulp"),
            Self::Exact => "exact".into(),
        }
    }
}

struct Brief(f64);

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match short(self.0, 3).parse::<f64>() {
            Ok(x) if x > 0.0 && x < 0.1 => write!(f, "{x:e}"),
            _ => f.write_str(&short(self.0, 3)),
        }
    }
}
