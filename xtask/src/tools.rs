//! The system tools that we cannot install, and what to say when one is missing.

use std::env;
use std::fs;

use crate::process::{Result, missing, works};

pub fn require_cxx() -> Result<()> {
    // CXX may hold a wrapper and flags, which the cc crate knows how to read.
    if env::var_os("CXX").is_some() || works("c++") {
        return Ok(());
    }
    Err(missing("a C++ compiler", "g++"))
}

/// Accepts `clang` and versioned names such as `clang-19`.
pub fn require_clang() -> Result<()> {
    let is_clang = |name: &str| {
        name == "clang"
            || name
                .strip_prefix("clang-")
                .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&path)
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    if programs.any(|program| program.file_name().to_str().is_some_and(is_clang)) {
        return Ok(());
    }
    Err(missing(
        "clang, with which tinygrad compiles its CPU kernels in the tests,",
        "clang-19",
    ))
}
