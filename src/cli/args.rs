//! The command line, as it is typed.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use regex::Regex;

use super::values::{dtype, jobs, seconds, shard};
use crate::engine::{ExpectationFiles, GateFiles, Selection, ShardRequest};
use crate::outcome::{Denial, Level};
use crate::tensor::DType;
use crate::{check, report};

const STATUSES: &str = "\
Exit status: 0 if every case passed; 1 if a kernel was wrong, raised, crashed or hung; 2 if
something could not be checked.";

/// Verifies tensor operators and their gradients against a cached float64 reference.
#[derive(Parser)]
#[command(name = "opcheck", version, max_term_width = 100, after_help = STATUSES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check spec files, or folders of them
    #[command(after_help = STATUSES)]
    Run(RunArgs),
    /// Check ops with no spec, on generated edge cases
    Probe(ProbeArgs),
    /// Run backends or devices side by side, on the same inputs
    Compare(CompareArgs),
    /// Check an ONNX runtime on ONNX's own test cases, or on a folder of others
    #[command(after_help = STATUSES)]
    Onnx(super::onnx::OnnxArgs),
    /// Find the nodes of an ONNX model, or the modules of a KernelBench solution, that are wrong
    #[command(after_help = STATUSES)]
    Locate(super::locate::LocateArgs),
    /// Judge one dump of tensors against another
    #[command(after_help = STATUSES)]
    Diff(super::diff::DiffArgs),
    /// Write the inputs of cases as files, for a board that has no worker
    Export(super::export::ExportArgs),
    /// Record the ops that a PyTorch program or an ONNX model uses, as specs
    Capture(super::capture::CaptureArgs),
    /// Join the JSON reports of shards or backends
    Merge(MergeArgs),
    /// Print the JSON Schema of a format
    Schema {
        /// The format
        #[arg(default_value = "spec")]
        of: Schema,
    },
    /// Show the cases that specs expand to, and the size of their goldens
    List(SpecArgs),
    /// List the ops of the catalog, or print a starter spec for one
    Ops {
        /// The op to print a spec for
        name: Option<String>,
    },
    /// Compute goldens again
    RegenGolden(SpecArgs),
    /// Look after the golden store
    #[command(subcommand)]
    Golden(GoldenCommand),
    /// Write a starter project
    Init {
        /// The folder to write it into
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Say what this machine has and how to get the rest, or check a worker against the protocol
    Doctor {
        /// The backend whose worker is to be checked
        #[arg(short, long)]
        backend: Option<String>,
        #[command(flatten)]
        env: EnvArgs,
    },
    /// Install PyTorch for opcheck's own use (about 6 GB, under ~/.cache/opcheck)
    Setup,
    /// Print a shell's completions
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },
    /// Be the engine of the Python package
    #[command(hide = true)]
    Serve,
}

#[derive(Subcommand)]
pub enum GoldenCommand {
    /// Show the entries: all of them, or those that these specs use
    List(SpecArgs),
    /// Check every byte of the entries, and say what these specs lack
    Verify(SpecArgs),
    /// Remove the entries that these specs do not use
    Gc {
        #[command(flatten)]
        specs: SpecArgs,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Copy entries to the bucket that --golden names: all, or those that these specs use
    Push(SpecArgs),
    /// Copy entries from that bucket
    Pull(SpecArgs),
}

#[derive(Args)]
pub struct RunArgs {
    /// The candidate: FRAMEWORK[:DEVICE][@FILE_OR_MODULE[:FUNCTION]], or a name in opcheck.toml
    #[arg(short, long)]
    pub backend: Option<String>,
    /// Time candidate and reference: the median of 5 runs after 2, with the device synchronised
    #[arg(long, help_heading = "How")]
    pub time: bool,
    /// Check N cases at a time, each on a worker with its share of the cores
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with = "time", help_heading = "How", value_parser = jobs())]
    pub jobs: u16,
    #[command(flatten)]
    pub specs: CheckSpecsArgs,
}

#[derive(Args)]
pub struct CompareArgs {
    /// A backend; give two or more. The others are held against the first
    #[arg(short, long, required = true)]
    pub backend: Vec<String>,
    /// Fail unless each backend meets this level of the dual benchmark, with the first as its peer
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub dual: Option<Level>,
    #[command(flatten)]
    pub specs: CheckSpecsArgs,
}

/// What `run` and `compare` share.
#[derive(Args)]
pub struct CheckSpecsArgs {
    /// Spec files, folders of them, or problems in KernelBench's form
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub env: EnvArgs,
    #[command(flatten)]
    pub check: CheckArgs,
    #[command(flatten)]
    pub gate: GateArgs,
    /// Write a stand-alone Python script for each failing case into this folder
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub repro: Option<PathBuf>,
    /// Save each failing case's inputs, results and golden into this folder, as .npy files
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub dump: Option<PathBuf>,
    /// Print only the failures, and a summary by op
    #[arg(short, long, help_heading = "Output")]
    pub quiet: bool,
    /// Print every row and every failure, on a terminal too
    #[arg(short, long, conflicts_with = "quiet", help_heading = "Output")]
    pub verbose: bool,
    /// Run again whenever a spec, the kernel, or a file that either uses is saved
    #[arg(long, conflicts_with_all = ["write_expect", "save_baseline"], help_heading = "How")]
    pub watch: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Gate")]
pub struct GateArgs {
    /// Apply the skips, expected failures and tolerances in this file
    #[arg(long, value_name = "FILE")]
    pub expect: Vec<PathBuf>,
    /// Add the cases that do not pass to this file of expectations
    #[arg(long, value_name = "FILE")]
    pub write_expect: Option<PathBuf>,
    /// Fail if any error has grown beyond noise since this baseline
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Record each tensor's error in this baseline
    #[arg(long, value_name = "FILE")]
    pub save_baseline: Option<PathBuf>,
}

#[derive(Args)]
pub struct MergeArgs {
    /// JSON reports
    #[arg(required = true, value_name = "REPORT")]
    pub reports: Vec<PathBuf>,
    /// Fail if any error has grown beyond noise since this baseline
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Record each tensor's error in this baseline
    #[arg(long, value_name = "FILE")]
    pub save_baseline: Option<PathBuf>,
    /// Exit 1 on these as well
    #[arg(long, value_delimiter = ',', value_name = "KIND,…")]
    pub deny: Vec<Denial>,
    /// Write a report: .json, .xml (JUnit), .md or .html
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Schema {
    Spec,
    Report,
}

#[derive(Args)]
pub struct ProbeArgs {
    /// Ops of the catalog, `all`, spec files, or problems in KernelBench's form
    #[arg(required = true, value_name = "OP")]
    pub ops: Vec<String>,
    /// The candidate: FRAMEWORK[:DEVICE][@FILE_OR_MODULE[:FUNCTION]], or a name in opcheck.toml
    #[arg(short, long)]
    pub backend: Option<String>,
    /// The dtypes to probe in [default: float32, float16, bfloat16, and the integers and bool if
    /// the op takes them]
    #[arg(long, value_delimiter = ',', value_parser = dtype, value_name = "D,…")]
    pub dtype: Vec<DType>,
    /// The same seed gives the same cases
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Search each op for this long, in place of the usual fixed set of cases
    #[arg(long, value_parser = seconds, value_name = "SECONDS")]
    pub budget: Option<Duration>,
    /// Try a pointwise op of one input on every float32 value, and give its largest error in ulp
    #[arg(long, conflicts_with = "budget")]
    pub exhaustive: bool,
    /// Check N cases at a time, each on a worker with its share of the cores
    #[arg(short, long, value_name = "N", default_value_t = 1, help_heading = "How", value_parser = jobs())]
    pub jobs: u16,
    /// Apply the skips, expected failures and tolerances in this file; patterns see `OP/`
    #[arg(long, value_name = "FILE", help_heading = "Gate")]
    pub expect: Vec<PathBuf>,
    #[command(flatten)]
    pub env: EnvArgs,
    #[command(flatten)]
    pub check: CheckArgs,
    /// Where each fault's spec and stand-alone script go
    #[arg(
        long,
        value_name = "DIR",
        default_value = "opcheck-faults",
        help_heading = "Output"
    )]
    pub repro: PathBuf,
}

#[derive(Args)]
pub struct SpecArgs {
    /// Spec files, or folders of them
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub env: EnvArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Which")]
pub struct SelectArgs {
    /// Look in subfolders too
    #[arg(short, long)]
    pub recursive: bool,
    /// Only cases in whose id this regular expression is found
    #[arg(long, value_name = "RE")]
    pub filter: Vec<Regex>,
    /// Only the case with exactly this id
    #[arg(long, value_name = "ID")]
    pub case: Vec<String>,
    /// Only cases with one of these tags
    #[arg(long, value_delimiter = ',')]
    pub tag: Vec<String>,
    /// No case with one of these tags
    #[arg(long, value_delimiter = ',', value_name = "TAG")]
    pub skip_tag: Vec<String>,
    /// Only cases that failed when they were last run
    #[arg(long)]
    pub last_failed: bool,
    /// Only the Kth of N parts of about equal cost, counting from 1; `slurm` reads both from a job array
    #[arg(long, value_name = "K/N", value_parser = shard)]
    pub shard: Option<ShardRequest>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Where")]
pub struct EnvArgs {
    /// The backend that computes goldens [default: libtorch, or else torch]
    #[arg(long, value_name = "BACKEND")]
    pub reference: Option<String>,
    /// The interpreter for Python backends
    #[arg(long, value_name = "EXE", env = "OPCHECK_PYTHON")]
    pub python: Option<std::ffi::OsString>,
    /// The golden store: a folder, or s3://BUCKET/PREFIX [default: golden]
    #[arg(long, value_name = "DIR")]
    pub golden: Option<PathBuf>,
    /// The folder that holds a bucket's goldens on this machine [default: golden]
    #[arg(long, value_name = "DIR")]
    pub golden_cache: Option<PathBuf>,
    /// Serve stored goldens whoever made them, and make none
    #[arg(long)]
    pub frozen: bool,
    /// The time that one call of a kernel may take [default: 300, or 60 in a probe]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "How")]
    pub timeout: Option<Duration>,
    /// Show what kernels print
    #[arg(long, help_heading = "Output")]
    pub show_output: bool,
}

#[derive(Args)]
#[command(next_help_heading = "How")]
pub struct CheckArgs {
    /// Check no gradients
    #[arg(long)]
    pub forward_only: bool,
    /// Run and judge each case N times, and say whether the results were bit-identical
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: u32,
    /// Demand this of every case as well
    #[arg(long, value_name = "KIND")]
    pub invariant: Option<Invariant>,
    /// Exit 1 on these as well
    #[arg(long, value_delimiter = ',', value_name = "KIND,…")]
    pub deny: Vec<Denial>,
    /// Write a report: .json, .xml (JUnit), .md or .html
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub report: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Invariant {
    /// A row gets the same bits in any batch
    Batch,
}

impl CheckSpecsArgs {
    pub fn detail(&self) -> report::Detail {
        if self.quiet {
            report::Detail::Quiet
        } else if self.verbose || !io::stdout().is_terminal() {
            report::Detail::Full
        } else {
            report::Detail::Folded
        }
    }
}

impl GateArgs {
    pub fn files(&self) -> GateFiles {
        GateFiles {
            baseline: self.baseline.clone(),
            save: self.save_baseline.clone(),
        }
    }

    /// A shard's figures may be saved when it is merged, so it measures where that matters most.
    pub fn measure(&self, select: &SelectArgs) -> check::Measure {
        if self.save_baseline.is_some() {
            check::Measure::All
        } else if select.shard.is_some() {
            check::Measure::WhereBlind
        } else {
            check::Measure::Nothing
        }
    }

    pub fn expectations(&self) -> ExpectationFiles {
        ExpectationFiles {
            read: self.expect.clone(),
            write: self.write_expect.clone(),
        }
    }
}

impl SelectArgs {
    pub fn selection(&self) -> Selection {
        Selection {
            filters: self.filter.clone(),
            ids: self.case.clone(),
            tags: self.tag.clone(),
            skipped_tags: self.skip_tag.clone(),
            last_failed: self.last_failed,
            shard: self.shard,
        }
    }
}

impl EnvArgs {
    /// An empty `OPCHECK_PYTHON` counts as none.
    pub fn python(&self) -> Option<PathBuf> {
        let python = self.python.as_ref().filter(|python| !python.is_empty());
        python.map(PathBuf::from)
    }
}

impl CheckArgs {
    pub fn is_batch_invariant(&self) -> bool {
        self.invariant == Some(Invariant::Batch)
    }

    pub fn options(&self) -> check::Options {
        check::Options {
            forward_only: self.forward_only,
            repeat: self.repeat,
            pictures: self.report.iter().any(|path| report::is_page(path)),
            ..check::Options::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_argument_has_help_and_every_flag_is_in_the_manual() {
        let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let paths = docs.map(|entry| entry.unwrap().path());
        let pages = paths.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
        let manual: String = pages
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect();
        let mut pending = vec![Cli::command()];
        let mut gaps = Vec::new();
        while let Some(command) = pending.pop() {
            for argument in command.get_arguments() {
                let flag = argument.get_long().map(|name| format!("--{name}"));
                if argument.get_help().is_none() || flag.is_some_and(|flag| !manual.contains(&flag))
                {
                    gaps.push(format!("{} {}", command.get_name(), argument.get_id()));
                }
            }
            pending.extend(command.get_subcommands().cloned());
        }
        assert_eq!(gaps, [""; 0]);
    }
}
