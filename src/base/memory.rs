//! Memory: keeping the pages that we have, and refusing work that would end in the OOM killer.

use std::{fs, io};

use crate::base::words;

/// A need of no more bytes than this is not checked.
const ALWAYS_AVAILABLE: usize = 1 << 28;

// With these two settings of glibc, the pieces of a golden reuse their pages, which costs a tenth
// of what fresh ones do.
/// Blocks of up to this many bytes come from the heap.
const MMAP_THRESHOLD: i32 = 32 << 20;
/// The heap keeps up to this many free bytes.
const TRIM_THRESHOLD: i32 = 512 << 20;

/// Has this process keep its pages.
pub fn reuse_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes two integers, and is called before any other thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, TRIM_THRESHOLD);
    }
}

/// Gives back the pages that this process has kept.
pub fn release_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only free memory, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The variables that have another process keep its pages.
pub fn reusing_environment() -> impl Iterator<Item = (String, String)> {
    let variables = [
        ("MALLOC_MMAP_THRESHOLD_".into(), MMAP_THRESHOLD.to_string()),
        ("MALLOC_TRIM_THRESHOLD_".into(), TRIM_THRESHOLD.to_string()),
    ];
    variables.into_iter()
}

/// Fails with `OutOfMemory` if the machine is known to have fewer bytes available.
pub fn require(bytes: usize) -> io::Result<()> {
    if bytes > ALWAYS_AVAILABLE
        && let Some(available) = available()
        && bytes as u64 > available
    {
        let needed = words::bytes(bytes as u64);
        let available = words::bytes(available);
        let message = format!("this case needs {needed} of memory, and {available} is free");
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, message));
    }
    Ok(())
}

/// The bytes of memory and swap that are available. Only Linux tells.
pub fn available() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |field: &str| {
        let value = meminfo.lines().find_map(|line| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let memory = kibibytes("MemAvailable:")?;
    let swap = kibibytes("SwapFree:").unwrap_or(0);
    Some((memory + swap) * 1024)
}
