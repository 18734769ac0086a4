//! The two hashes: SHA-256 names things, and XXH3 notices damage in bulk data.

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

/// XXH3-128 of the little-endian XXH3-128 digests of each MiB, so that cores can share the work.
pub const CHECKSUM_ALGORITHM: &str = "xxh3-128/1MiB";
const LEAF: usize = 1 << 20;

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn checksum(bytes: &[u8]) -> String {
    root(bytes.par_chunks(LEAF).map(XxHash3_128::oneshot).collect())
}

/// Has `fill` write each run of `bytes`, given its offset, and sums the run while it is in cache.
pub fn fill_and_checksum(bytes: &mut [u8], fill: impl Fn(usize, &mut [u8]) + Sync) -> String {
    let leaf = |(index, run): (usize, &mut [u8])| {
        fill(index * LEAF, run);
        XxHash3_128::oneshot(run)
    };
    root(bytes.par_chunks_mut(LEAF).enumerate().map(leaf).collect())
}

/// The checksum of the `len` bytes that `fill` would write, without holding them all.
pub fn checksum_of_runs(len: usize, fill: impl Fn(usize, &mut [u8]) + Sync) -> String {
    let leaf = |buffer: &mut Vec<u8>, index: usize| {
        buffer.resize(LEAF.min(len - index * LEAF), 0);
        fill(index * LEAF, buffer);
        XxHash3_128::oneshot(buffer)
    };
    root(
        (0..len.div_ceil(LEAF))
            .into_par_iter()
            .map_init(Vec::new, leaf)
            .collect(),
    )
}

fn root(leaves: Vec<u128>) -> String {
    let bytes: Vec<u8> = leaves.into_iter().flat_map(u128::to_le_bytes).collect();
    format!("{:032x}", XxHash3_128::oneshot(&bytes))
}

/// [`checksum`] of data that arrives in parts.
#[derive(Default)]
pub struct Checksum {
    leaves: Vec<u128>,
    leaf: XxHash3_128,
    filled: usize,
}

impl Checksum {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(LEAF - self.filled));
            self.leaf.write(now);
            self.filled = (self.filled + now.len()) % LEAF;
            if self.filled == 0 {
                self.leaves
                    .push(std::mem::take(&mut self.leaf).finish_128());
            }
            bytes = later;
        }
    }

    pub fn finish(mut self) -> String {
        if self.filled > 0 {
            self.leaves.push(self.leaf.finish_128());
        }
        root(self.leaves)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_give_the_checksum_of_the_whole() {
        for len in [0, 5, LEAF, 2 * LEAF + 77] {
            let bytes: Vec<u8> = (0..len).map(|i| (i * 7 % 251) as u8).collect();
            let mut parts = Checksum::default();
            bytes.chunks(300_001).for_each(|part| parts.update(part));
            assert_eq!(parts.finish(), checksum(&bytes));
        }
    }
}
