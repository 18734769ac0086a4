//! Reading the values of flags.

use std::env;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValue, RangedI64ValueParser};

use crate::base::words;
use crate::engine::ShardRequest;
use crate::outcome::{Denial, Level};
use crate::tensor::DType;

const MOST_JOBS: i64 = 1024;
/// A longer time is as good as no limit, and would overflow a deadline.
const MOST_SECONDS: f64 = 1e9;

/// clap names the flag and the value, so each message says only what to do.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{}", words::choices(.0, DType::names()))]
    DType(String),
    #[error("give a number of seconds above 0")]
    Seconds,
    #[error("give a number from 0 up")]
    Negative,
    #[error("write it as in batch=8")]
    Dimension,
    #[error("write it as in 2/8, with K from 1 to N, or as `slurm`")]
    Shard,
    #[error("{0} is not set: run this under `sbatch --array`")]
    NoJobArray(String),
    #[error("the job array has gaps: give K/N instead")]
    JobArrayGaps,
}

impl ValueEnum for Denial {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl ValueEnum for Level {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::L0, Self::L1, Self::L2]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::L0 => "L0",
            Self::L1 => "L1",
            Self::L2 => "L2",
        }))
    }
}

pub fn jobs() -> RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=MOST_JOBS)
}

pub fn dtype(text: &str) -> Result<DType, ValueError> {
    DType::parse(text).ok_or_else(|| ValueError::DType(text.into()))
}

pub fn not_negative(text: &str) -> Result<f64, ValueError> {
    match text.parse::<f64>() {
        Ok(number) if number >= 0.0 && number.is_finite() => Ok(number),
        _ => Err(ValueError::Negative),
    }
}

/// Checks the form `NAME=SIZE`.
pub fn dimension(text: &str) -> Result<String, ValueError> {
    match text.rsplit_once('=') {
        Some((_, size)) if size.parse::<u32>().is_ok() => Ok(text.into()),
        _ => Err(ValueError::Dimension),
    }
}

pub fn seconds(text: &str) -> Result<Duration, ValueError> {
    let number = text.strip_suffix('s').unwrap_or(text);
    duration(number.parse().map_err(|_| ValueError::Seconds)?)
}

pub fn duration(seconds: f64) -> Result<Duration, ValueError> {
    if seconds > 0.0 {
        Ok(Duration::from_secs_f64(seconds.min(MOST_SECONDS)))
    } else {
        Err(ValueError::Seconds)
    }
}

pub fn shard(text: &str) -> Result<ShardRequest, ValueError> {
    if text == "slurm" {
        return slurm_shard();
    }
    if let Some((index, count)) = text.split_once('/')
        && let Ok(index) = index.parse()
        && let Ok(count) = count.parse()
        && (1..=count).contains(&index)
    {
        return Ok(ShardRequest { index, count });
    }
    Err(ValueError::Shard)
}

/// This task's place in a Slurm job array, whose indices have to be evenly spaced.
fn slurm_shard() -> Result<ShardRequest, ValueError> {
    let id = slurm_number("ID")?;
    let first = slurm_number("MIN")?;
    let last = slurm_number("MAX")?;
    let count = slurm_number("COUNT")?;
    let step = slurm_number("STEP").unwrap_or(1).max(1);
    let place = |id: usize| {
        let offset = id.checked_sub(first)?;
        (offset % step == 0).then_some(offset / step + 1)
    };
    match place(id) {
        Some(index) if index <= count && place(last) == Some(count) => {
            Ok(ShardRequest { index, count })
        }
        _ => Err(ValueError::JobArrayGaps),
    }
}

fn slurm_number(suffix: &str) -> Result<usize, ValueError> {
    let name = format!("SLURM_ARRAY_TASK_{suffix}");
    match env::var(&name).unwrap_or_default().parse::<u32>() {
        Ok(number) => Ok(number as usize),
        Err(_) => Err(ValueError::NoJobArray(name)),
    }
}
