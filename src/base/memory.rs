//! Memory: keeping the pages that we have, and refusing work that would end in the OOM killer.

use std::{fs, io};

use crate::base::words;

/// Smaller needs are not worth a look.
const SMALL: usize = 1 << 28;

/// glibc serves blocks up to the first size from its heap, and keeps the second when it is free.
/// A golden's slices then reuse their pages, which costs a tenth of what fresh ones do.
const HEAP: [(&str, i32); 2] = [
    ("MALLOC_MMAP_THRESHOLD_", 32 << 20),
    ("MALLOC_TRIM_THRESHOLD_", 512 << 20),
];

/// Has this process keep its pages.
pub fn reuse_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes two integers, and is called before any other thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, HEAP[0].1);
        libc::mallopt(libc::M_TRIM_THRESHOLD, HEAP[1].1);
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
    HEAP.into_iter()
        .map(|(name, size)| (name.into(), size.to_string()))
}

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
pub fn available() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((field("MemAvailable:")? + field("SwapFree:").unwrap_or(0)) * 1024)
}
