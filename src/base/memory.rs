//! Memory: keeping the pages that we have, and refusing work that would end in the OOM killer.

use std::path::Path;
use std::{fs, io};

use rustix::process::{Resource, getrlimit};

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

/// The bytes that this process can still have: the least of what the machine, its control groups and
/// `ulimit -v` leave. Only Linux tells.
pub fn available() -> Option<u64> {
    let limits = [
        in_machine(),
        in_address_space(),
        in_control_groups(Path::new("/")),
    ];
    limits.into_iter().flatten().min()
}

/// The number that follows `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

fn in_machine() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let memory = field(&meminfo, "MemAvailable:")?;
    let swap = field(&meminfo, "SwapFree:").unwrap_or(0);
    Some((memory + swap) * 1024)
}

fn in_address_space() -> Option<u64> {
    let limit = getrlimit(Resource::As).current?;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(limit.saturating_sub(field(&status, "VmSize:")? * 1024))
}

/// Where a version of control groups keeps its figures.
struct GroupFiles {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for cached files, which count as used but give way when need be.
    cache: [&'static str; 2],
}

const GROUPS_V1: GroupFiles = GroupFiles {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file ", "total_inactive_file "],
};
const GROUPS_V2: GroupFiles = GroupFiles {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cache: ["active_file ", "inactive_file "],
};

/// The least that this process's group, or one above it, leaves. Docker and Slurm set such limits.
fn in_control_groups(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mut rooms = Vec::new();
    for line in memberships.lines() {
        let (files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (GROUPS_V2, group),
            [_, "memory", group] => (GROUPS_V1, group),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            rooms.extend(files.room(&root.join(files.mount).join(ancestor)));
        }
    }
    rooms.into_iter().min()
}

impl GroupFiles {
    /// `None` if the group has no limit.
    fn room(&self, group: &Path) -> Option<u64> {
        let read = |name: &str| fs::read_to_string(group.join(name)).ok();
        let limit: u64 = read(self.limit)?.trim().parse().ok()?;
        let usage: u64 = read(self.usage)?.trim().parse().ok()?;
        let statistics = read("memory.stat")?;
        let cached: u64 = self
            .cache
            .iter()
            .filter_map(|name| field(&statistics, name))
            .sum();
        Some(limit.saturating_sub(usage.saturating_sub(cached)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        in_control_groups(root.path())
    }

    #[test]
    fn the_limit_of_a_group_above_counts_and_cached_files_do_not() {
        let slurm = room_with(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.current", "900\n"),
            (
                "sys/fs/cgroup/job/memory.stat",
                "anon 300\ninactive_file 500\nactive_file 100\n",
            ),
        ]);
        assert_eq!(slurm, Some(700));

        // A container sees its own group at the root of the mount.
        let docker = room_with(&[
            ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "400\n"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "total_inactive_file 100\n",
            ),
        ]);
        assert_eq!(docker, Some(700));
        assert_eq!(room_with(&[("proc/self/cgroup", "0::/\n")]), None);
    }
}
