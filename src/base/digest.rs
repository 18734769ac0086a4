//! The two hashes: SHA-256 names things, and XXH3 notices damage in bulk data.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

/// A checksum is the XXH3-128 of the little-endian XXH3-128 digests of each MiB, so that cores can
/// share the work.
pub const CHECKSUM_ALGORITHM: &str = "xxh3-128/1MiB";
/// The bytes in a run that has a digest of its own.
const RUN: usize = 1 << 20;

/// The SHA-256 in lower-case hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// The [`sha256`] of a file, which need not fit in memory.
pub fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut block = vec![0; 1 << 16];
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hex(&hasher.finalize())),
            count => hasher.update(&block[..count]),
        }
    }
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn checksum(bytes: &[u8]) -> String {
    let digests = bytes.par_chunks(RUN).map(XxHash3_128::oneshot);
    combine(digests.collect())
}

/// Has `fill` write each run of `bytes`, given its offset, and returns their checksum. A run is
/// hashed while it is still in the cache.
pub fn fill_and_checksum(bytes: &mut [u8], fill: impl Fn(usize, &mut [u8]) + Sync) -> String {
    let runs = bytes.par_chunks_mut(RUN).enumerate();
    let digests = runs.map(|(index, run)| {
        fill(index * RUN, run);
        XxHash3_128::oneshot(run)
    });
    combine(digests.collect())
}

/// The checksum of the `len` bytes that `fill` would write, without holding them all.
pub fn checksum_of_runs(len: usize, fill: impl Fn(usize, &mut [u8]) + Sync) -> String {
    let indices = (0..len.div_ceil(RUN)).into_par_iter();
    let digests = indices.map_init(Vec::new, |run, index| {
        let offset = index * RUN;
        run.resize(RUN.min(len - offset), 0);
        fill(offset, run);
        XxHash3_128::oneshot(run)
    });
    combine(digests.collect())
}

fn combine(digests: Vec<u128>) -> String {
    let bytes: Vec<u8> = digests.into_iter().flat_map(u128::to_le_bytes).collect();
    format!("{:032x}", XxHash3_128::oneshot(&bytes))
}

/// The [`checksum`] of data that arrives in parts.
#[derive(Default)]
pub struct Checksum {
    /// The digests of the complete runs.
    digests: Vec<u128>,
    current_run: XxHash3_128,
    current_len: usize,
}

impl Checksum {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let count = bytes.len().min(RUN - self.current_len);
            self.current_run.write(&bytes[..count]);
            self.current_len += count;
            if self.current_len == RUN {
                self.end_run();
            }
            bytes = &bytes[count..];
        }
    }

    pub fn finish(mut self) -> String {
        if self.current_len > 0 {
            self.end_run();
        }
        combine(self.digests)
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.current_run);
        self.digests.push(run.finish_128());
        self.current_len = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_give_the_checksum_of_the_whole() {
        for len in [0, 5, RUN, 2 * RUN + 77] {
            let bytes: Vec<u8> = (0..len).map(|i| (i * 7 % 251) as u8).collect();
            let mut parts = Checksum::default();
            for part in bytes.chunks(300_001) {
                parts.update(part);
            }
            assert_eq!(parts.finish(), checksum(&bytes));
        }
    }
}
