//! Refuses work that cannot fit in memory, which would otherwise end in the kernel's OOM killer.

use std::{fs, io};

use crate::words;

/// Smaller needs are not worth a look.
const SMALL: usize = 1 << 28;

pub fn require(bytes: usize) -> io::Result<()> {
    match (bytes > SMALL).then(available).flatten() {
        Some(available) if bytes as u64 > available => {
            let (needed, available) = (words::bytes(bytes as u64), words::bytes(available));
            let message = format!("this case needs {needed} of memory, and {available} is free");
            Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
        }
        _ => Ok(()),
    }
}

/// Known on Linux alone.
fn available() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((field("MemAvailable:")? + field("SwapFree:").unwrap_or(0)) * 1024)
}
