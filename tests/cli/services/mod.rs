//! Tests against real servers, which they start on loopback: `cargo xtask services`.

mod daemon;
mod s3;
mod slurm;
mod ssh;
